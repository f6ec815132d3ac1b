//! `intercrop p4 table`: a client of the socket.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use intercrop_datapath::InstanceName;
use intercrop_p4::control::text;
use intercrop_switch::api::{self, Answer, Reference, Request, Update};
use intercrop_switch::config::MAX_COMMANDS_MIB;
use intercrop_wire::Span;
use intercrop_wire::file::read_large_text;

use super::client::Exchange;
use crate::commands::Target;

#[derive(clap::Args)]
#[command(mut_arg("name", |name| name.global(true)))]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
    /// Print the daemon's answer, as one JSON object
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Add an entry, as in: add routes 10.0.0.0/8 forward 2 02:00:00:00:02:01
    Add {
        table: String,
        /// A value for each key, then the action and its arguments, or `member N`, or `group N`
        #[arg(required = true, allow_negative_numbers = true)]
        words: Vec<String>,
        /// For a table with ternary or range keys. The lowest wins
        #[arg(long)]
        priority: Option<u32>,
    },
    /// Change an entry's action
    Modify {
        table: String,
        handle: u32,
        #[arg(required = true, allow_negative_numbers = true)]
        action: Vec<String>,
    },
    /// Delete an entry
    Delete { table: String, handle: u32 },
    /// Have `p4 listen` report an entry that no packet has hit for this long, such as 30s
    Timeout { table: String, handle: u32, after: Span },
    /// Delete all of a table's entries
    Clear { table: String },
    /// Set the action for a miss, or restore the program's own
    Default {
        table: String,
        #[arg(allow_negative_numbers = true)]
        action: Vec<String>,
    },
    /// List the tables, or one table's entries
    List { table: Option<String> },
    /// Read one cell of a counter, or all that are not zero
    Counter { counter: String, index: Option<u32> },
    /// Read one cell of a register or all that are not zero, or write one
    Register {
        register: String,
        index: Option<u32>,
        #[arg(allow_negative_numbers = true)]
        value: Option<String>,
    },
    /// Run a file of commands in the syntax of bmv2's simple_switch_CLI: all of them, or none
    Load { file: PathBuf },
}

pub fn run(args: Args) -> Result<()> {
    let instance = args.target.find()?;
    let write = |update| Request::Write { updates: vec![update] };
    let command = |words: &[&str]| {
        write(Update::Command { words: words.iter().map(|&word| word.to_owned()).collect() })
    };

    let name = Reference::Name;
    let request = match args.verb {
        Verb::Add { table, mut words, priority } => {
            let keys = key_names(&instance, &table)?;
            if words.len() < keys.len() {
                bail!("table {table} takes a value for each of {}, and then an action", keys.join(", "));
            }
            let target = target(words.split_off(keys.len()))?;
            write(Update::Insert { table: name(table), key: words, priority, target })
        }
        Verb::Modify { table, handle, action } => {
            write(Update::Modify { table: name(table), handle, target: target(action)? })
        }
        Verb::Delete { table, handle } => write(Update::Delete { table: name(table), handle }),
        Verb::Timeout { table, handle, after } => {
            let milliseconds = after.as_duration().as_nanos().div_ceil(1_000_000);
            command(&["table_set_timeout", &table, &handle.to_string(), &milliseconds.to_string()])
        }
        Verb::Clear { table } => command(&["table_clear", &table]),
        Verb::Default { table, action } => {
            write(Update::Default { table: name(table), target: target(action)? })
        }
        Verb::List { table: None } if args.json => Request::Info,
        Verb::List { table: None } => Request::Commands { origin: None, text: "show_tables".into() },
        Verb::List { table: Some(table) } => Request::Read { table: name(table) },
        Verb::Counter { counter, index } => Request::ReadCounter { counter: name(counter), index },
        Verb::Register { register, index: Some(index), value: Some(value) } => {
            command(&["register_write", &register, &index.to_string(), &value])
        }
        Verb::Register { register, index, .. } => Request::ReadRegister { register: name(register), index },
        Verb::Load { file } => Request::Commands {
            origin: Some(file.display().to_string()),
            text: read_large_text(&file, MAX_COMMANDS_MIB)?,
        },
    };
    let answer = Exchange::open(&instance, request)?.next()?;
    let text = if args.json { serde_json::to_string(&answer)? + "\n" } else { in_words(answer) };
    Ok(io::stdout().write_all(text.as_bytes())?)
}

fn key_names(instance: &InstanceName, table: &str) -> Result<Vec<String>> {
    let Answer::Objects(mut objects) = Exchange::open(instance, Request::Info)?.next()? else {
        bail!("cannot understand the daemon's answer")
    };
    let tables = objects.remove("tables").unwrap_or_default();
    let found = tables.iter().find(|known| known.name == table || known.id.to_string() == table);
    let found = found
        .with_context(|| text::unknown("table", table, tables.iter().map(|known| known.name.as_str())))?;
    Ok(found.fields.iter().map(|key| key.name.clone()).collect())
}

fn target(words: Vec<String>) -> Result<api::Target> {
    let number = |word: &String| word.parse().with_context(|| format!("{word} is not a handle")).map(Some);
    Ok(match words.as_slice() {
        [] => api::Target::default(),
        [kind, handle] if kind == "member" => api::Target { member: number(handle)?, ..Default::default() },
        [kind, handle] if kind == "group" => api::Target { group: number(handle)?, ..Default::default() },
        [action, arguments @ ..] => api::Target {
            action: Some(Reference::Name(action.clone())),
            arguments: arguments.to_vec(),
            ..Default::default()
        },
    })
}

fn in_words(answer: Answer) -> String {
    match answer {
        Answer::Output(text) => text,
        Answer::Handles(handles) => {
            handles.into_iter().flatten().map(|handle| format!("entry {handle}\n")).collect()
        }
        Answer::Entries(entries) => entries.into_iter().map(entry_line).collect(),
        Answer::Counters(cells) => cells
            .iter()
            .map(|cell| format!("{}: {} packets, {} bytes\n", cell.index, cell.packets, cell.bytes))
            .collect(),
        Answer::Registers(cells) => {
            cells.iter().map(|cell| format!("{}: {}\n", cell.index, cell.value)).collect()
        }
        _ => String::new(),
    }
}

/// In the words that `add` takes.
fn entry_line(entry: api::Listed) -> String {
    let (mut words, api::Target { action, arguments, member, group }) = (entry.key, entry.target);
    words.extend(
        action
            .into_iter()
            .filter_map(|action| if let Reference::Name(name) = action { Some(name) } else { None })
            .chain(arguments),
    );
    words.extend(
        member.map(|member| format!("member {member}")).or(group.map(|group| format!("group {group}"))),
    );
    words.extend(entry.priority.map(|priority| format!("--priority {priority}")));
    format!("{}: {}\n", entry.handle.map_or("default".into(), |handle| handle.to_string()), words.join(" "))
}
