//! Source files, places in them, and the messages that point there.

use std::collections::HashSet;
use std::fmt::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use intercrop_wire::file::pasted_character;

/// Later errors mostly repeat earlier ones.
const MAX_MESSAGES: usize = 50;
const QUOTED_CHARS: usize = 120;
const NOTES: usize = 4;

/// Where a token is spelled, and the use of a macro that brought it here.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Span {
    pub(crate) file: u32,
    pub(crate) start: u32,
    pub(crate) length: u32,
    pub(crate) expansion: Option<u32>,
}

pub(crate) struct File {
    pub name: String,
    pub text: Arc<str>,
    pub included_at: Option<Span>,
}

pub(crate) struct Expansion {
    pub name: Arc<str>,
    pub used_at: Span,
}

struct Message {
    is_error: bool,
    span: Option<Span>,
    text: String,
    hint: String,
}

/// The files that were read, and all that is wrong with them.
#[derive(Default)]
pub struct Report {
    pub(crate) files: Vec<File>,
    pub(crate) includes: Vec<PathBuf>,
    pub(crate) expansions: Vec<Expansion>,
    messages: Vec<Message>,
    seen: HashSet<(Option<Span>, String)>,
    /// Counts repeats too, so that a caller can tell whether a step failed.
    failures: usize,
    errors: usize,
}

impl Report {
    /// Returns `None`, for callers that give up on what they were building.
    pub fn error<T>(&mut self, span: Span, text: impl Into<String>, hint: impl Into<String>) -> Option<T> {
        self.add(Message { is_error: true, span: Some(span), text: text.into(), hint: hint.into() });
        None
    }

    pub fn fail(&mut self, span: Span, text: impl Into<String>, hint: impl Into<String>) {
        self.error::<()>(span, text, hint);
    }

    /// An error about the program as a whole.
    pub fn refuse(&mut self, text: impl Into<String>, hint: impl Into<String>) {
        self.add(Message { is_error: true, span: None, text: text.into(), hint: hint.into() });
    }

    pub fn warn(&mut self, span: Span, text: impl Into<String>, hint: impl Into<String>) {
        self.add(Message { is_error: false, span: Some(span), text: text.into(), hint: hint.into() });
    }

    /// Reports a name that is not declared, and suggests the nearest that is.
    pub(crate) fn unknown<'a, T>(
        &mut self,
        span: Span,
        what: &str,
        name: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) -> Option<T> {
        // A search for each of thousands of mistakes would take long.
        let near = if self.failures < 10 * MAX_MESSAGES { nearest(name, known) } else { None };
        let hint =
            near.map_or("check the spelling, or declare it".into(), |near| format!("did you mean `{near}`?"));
        self.error(span, format!("there is no {what} `{name}`"), hint)
    }

    fn add(&mut self, message: Message) {
        self.failures += usize::from(message.is_error);
        let alike = if message.is_error { self.errors } else { self.messages.len() - self.errors };
        if alike < MAX_MESSAGES && self.seen.insert((message.span, message.text.clone())) {
            self.errors += usize::from(message.is_error);
            self.messages.push(message);
        }
    }

    pub fn errors(&self) -> usize {
        self.errors
    }

    /// The files that `#include` brought in from the disk, in the order of their reading.
    pub fn includes(&self) -> &[PathBuf] {
        &self.includes
    }

    /// `file:line`.
    pub fn place(&self, span: Span) -> String {
        let file = &self.files[span.file as usize];
        format!("{}:{}", file.name, file.text[..span.start as usize].matches('\n').count() + 1)
    }

    fn quote(&self, span: Span, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (before, after) = self.line_around(span);
        let lead = before.chars().count();
        let skipped = lead.saturating_sub(QUOTED_CHARS / 2);
        let shown = before.chars().chain(after.chars()).skip(skipped).take(QUOTED_CHARS);
        let line: String = shown.map(|c| if c.is_control() { ' ' } else { c }).collect();
        let marks = "^".repeat((span.length as usize).clamp(1, QUOTED_CHARS / 2));
        writeln!(f, "    {}\n    {}{marks}", line.trim_end(), " ".repeat(lead - skipped))
    }

    fn line_around(&self, span: Span) -> (&str, &str) {
        let (before, after) = self.files[span.file as usize].text.split_at(span.start as usize);
        (before.rsplit('\n').next().unwrap_or_default(), after.split('\n').next().unwrap_or_default())
    }

    fn origins(&self, mut span: Span) -> Vec<String> {
        let mut notes = Vec::new();
        while let Some(expansion) = span.expansion.map(|index| &self.expansions[index as usize]) {
            span = expansion.used_at;
            notes.push(format!("in macro `{}`, used at {}", expansion.name, self.place(span)));
        }
        while let Some(include) = self.files[span.file as usize].included_at {
            span = include;
            notes.push(format!("included from {}", self.place(span)));
        }
        // The outermost places are the user's own.
        notes.split_off(notes.len().saturating_sub(NOTES))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut messages: Vec<_> = self.messages.iter().collect();
        messages.sort_by_key(|message| (message.is_error, message.span.map(|span| (span.file, span.start))));
        for message in messages {
            let level = if message.is_error { "error" } else { "warning" };
            match (message.span, self.files.first()) {
                (Some(span), _) => {
                    write!(f, "{}:{}: ", self.place(span), self.line_around(span).0.chars().count() + 1)?
                }
                (None, Some(file)) => write!(f, "{}: ", file.name)?,
                (None, None) => {}
            }
            write!(f, "{level}: ")?;
            let mut text = message.text.chars().take(4 * QUOTED_CHARS);
            text.try_for_each(|c| f.write_char(if c.is_control() { '?' } else { c }))?;
            writeln!(f)?;
            if let Some(span) = message.span {
                self.quote(span, f)?;
                // Any kind of space is one to the lexer.
                let code = self.line_around(span).1.split("//").next().unwrap_or_default();
                let pasted = pasted_character(&code.replace(char::is_whitespace, " "));
                pasted.iter().try_for_each(|note| writeln!(f, "  {note}"))?;
                self.origins(span).iter().try_for_each(|note| writeln!(f, "  {note}"))?;
            }
            if !message.hint.is_empty() {
                writeln!(f, "  hint: {}", message.hint)?;
            }
        }
        Ok(())
    }
}

/// The known name that a few edits of `name` would give.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let reach = (name.len() / 3).clamp(1, 4);
    let close =
        known.into_iter().filter(|other| other.len() < 100 && other.len().abs_diff(name.len()) <= reach);
    let scored = close.take(5_000).map(|other| (edit_distance(name, other), other));
    scored.filter(|&(distance, _)| distance <= reach).min().map(|(_, other)| other)
}

/// Ignores case, and counts a swap of neighbours as one edit.
fn edit_distance(a: &str, b: &str) -> usize {
    let (a, b) = (a.to_ascii_lowercase().into_bytes(), b.to_ascii_lowercase().into_bytes());
    let (mut older, mut last): (Vec<usize>, Vec<usize>) = (Vec::new(), (0..=b.len()).collect());
    for i in 0..a.len() {
        let mut row = vec![i + 1];
        for j in 0..b.len() {
            let edited = (last[j] + usize::from(a[i] != b[j])).min(last[j + 1] + 1).min(row[j] + 1);
            let swapped = i > 0 && j > 0 && a[i] == b[j - 1] && a[i - 1] == b[j];
            row.push(if swapped { edited.min(older[j - 1] + 1) } else { edited });
        }
        older = std::mem::replace(&mut last, row);
    }
    last[b.len()]
}
