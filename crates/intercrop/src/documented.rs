//! Gives every `intercrop` command in the README and docs/ to the argument parser, and runs none.

#[allow(dead_code, reason = "the guides' tests use the rest")]
#[path = "../tests/guides/page.rs"]
mod page;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};

use crate::Cli;
use page::Page;

/// Text that keys are derived from, which only looks like a command.
const NOT_COMMANDS: [&str; 2] = ["intercrop key 1", "intercrop snapshot key 1"];

#[test]
fn every_command_in_a_block_parses() {
    let mut commands = Vec::new();
    for block in Page::all().iter().flat_map(|page| &page.blocks) {
        let found = block.typed().into_iter().flat_map(|typed| commands_in(&typed.command));
        commands.extend(found.map(|words| (block.place.clone(), words)));
    }
    assert_parse(&commands, |kind| kind != ErrorKind::DisplayHelp);
}

/// Prose may leave out `intercrop` and any argument, and has placeholders for values.
#[test]
fn every_subcommand_and_flag_in_prose_exists() {
    let cli = Cli::command();
    let mut commands = Vec::new();
    let codes = Page::all().into_iter().flat_map(|page| page.inline_code);
    for code in codes.filter(|code| !NOT_COMMANDS.contains(&code.text.as_str())) {
        let text = code.text.replace(['[', ']'], "").replace(" ...", "");
        let is_bare = text.split_once(' ').is_some_and(|(first, rest)| {
            cli.find_subcommand(first).is_some_and(|known| known.has_subcommands() && !rest.starts_with('='))
        });
        let found = commands_in(&if is_bare { format!("intercrop {text}") } else { text });
        commands.extend(found.into_iter().map(|words| (code.place.clone(), words)));
    }
    assert_parse(&commands, |kind| matches!(kind, ErrorKind::UnknownArgument | ErrorKind::InvalidSubcommand));
}

fn assert_parse(commands: &[(String, Vec<String>)], is_mistake: impl Fn(ErrorKind) -> bool) {
    let mistake = |(place, words): &(String, Vec<String>)| {
        let error = Cli::try_parse_from(words).err().filter(|error| is_mistake(error.kind()))?;
        Some(format!("{place}: {}\n{error}", words.join(" ")))
    };
    let mistakes: Vec<_> = commands.iter().filter_map(mistake).collect();
    assert!(!commands.is_empty());
    assert!(mistakes.is_empty(), "{}", mistakes.join("\n"));
}

/// Those that a line of shell runs, also by way of `sudo`, `lab exec` or a quoted script.
fn commands_in(line: &str) -> Vec<Vec<String>> {
    let words = shlex::split(line).unwrap_or_default();
    let simple = words.split(|word| ["|", "&&", "||", ";", "&", ">", ">>", "<"].contains(&word.as_str()));
    let scripts = words.iter().filter(|word| word.starts_with("intercrop "));
    // A variable's value is unknown, and a number suits the most flags.
    let expand = |word: &String| if word.starts_with('$') { "1".to_owned() } else { word.clone() };
    let words_of = |command: &[String]| commands_among(&command.iter().map(expand).collect::<Vec<_>>());
    simple.flat_map(words_of).chain(scripts.flat_map(|script| commands_in(script))).collect()
}

fn commands_among(words: &[String]) -> Vec<Vec<String>> {
    let inner = match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["sudo", ..] => return commands_among(&words[1..]),
        ["intercrop", "lab", "exec", _, ..] => commands_among(&words[4..]),
        ["intercrop", _, ..] => Vec::new(),
        [path, _, ..] if path.ends_with("/intercrop") => Vec::new(),
        _ => return Vec::new(),
    };
    // The words after `--weave` are parsed later, as those of `weave`.
    let woven = words.iter().position(|word| word == "--weave");
    let woven = woven.map(|at| [&["intercrop".to_owned(), "weave".to_owned()], &words[at + 1..]].concat());
    [words.to_vec()].into_iter().chain(inner).chain(woven).collect()
}
