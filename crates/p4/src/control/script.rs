//! Files of commands. A long one is nearly all `table_add`, so a second thread reads those lines ahead.

use std::sync::mpsc::sync_channel;
use std::thread;

use super::commands::new_entry;
use super::text::{self, Object};
use super::{Batch, Result};
use crate::ir::{Entry, Program, TableId};

const LONG_BYTES: usize = 1 << 16;
const LINES_AT_ONCE: usize = 512;

enum Line<'a> {
    Addition(TableId, Entry),
    /// Any other command, or an addition with a mistake.
    Text(&'a str),
}

impl Batch<'_> {
    /// Runs a file of commands, and returns what those that read have printed. Errors begin with `origin:line`.
    pub fn script(&mut self, origin: &str, text: &str) -> Result<String> {
        let (mut lines, mut printed) = (read_lines(self.program, text), String::new());
        let run = |(number, line)| {
            let result = match line {
                Line::Addition(table, entry) => self.add(table, entry).map(drop),
                Line::Text(line) => {
                    self.command(&Vec::from_iter(line.split_ascii_whitespace()), &mut printed).map(drop)
                }
            };
            result.map_err(|cause| text::mistake(origin, text, number, &cause))
        };
        if text.len() < LONG_BYTES {
            lines.try_for_each(run)?;
        } else {
            thread::scope(|scope| {
                let (sender, receiver) = sync_channel(16);
                let chunks =
                    std::iter::repeat_with(move || Vec::from_iter(lines.by_ref().take(LINES_AT_ONCE)));
                scope.spawn(move || {
                    chunks
                        .take_while(|chunk| !chunk.is_empty())
                        .try_for_each(|chunk| sender.send(chunk))
                        .is_ok()
                });
                receiver.into_iter().flatten().try_for_each(run)
            })?;
        }
        Ok(printed)
    }
}

fn read_lines<'a>(program: &'a Program, text: &'a str) -> impl Iterator<Item = (usize, Line<'a>)> + Send {
    let mut words = Vec::new();
    text::lines(text).map(move |(number, line)| {
        words.clear();
        words.extend(line.split_ascii_whitespace());
        let addition = || {
            let [command @ ("table_add" | "table_indirect_add"), table, rest @ ..] = &words[..] else {
                return None;
            };
            let table = Object::Table.find(program, table).ok()?;
            Some(Line::Addition(table, new_entry(program, command, table, rest).ok()??))
        };
        (number, addition().unwrap_or(Line::Text(line)))
    })
}
