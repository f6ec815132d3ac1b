use std::io::{self, Write};

use anyhow::{Context, Result};
use intercrop_datapath::InstanceName;
use intercrop_weave::replicas::{Name, Reading, Summary};

use super::Target;
use crate::control::state::{Answer, Request};
use crate::control::{Command, Connection};
use crate::render::counted;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// Print the daemon's answer, as one JSON object
    #[arg(long, global = true)]
    json: bool,
    /// The instance, where the namespace has several
    #[arg(long, global = true)]
    name: Option<InstanceName>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add to a counter, or to several in a row
    Add {
        /// Up to 32 letters, digits, '.', '_', '-' and '/'
        variable: Name,
        #[arg(required = true, allow_negative_numbers = true, value_name = "AMOUNT")]
        values: Vec<i64>,
        /// The index of the first of them
        #[arg(long, default_value_t)]
        index: u32,
    },
    /// Write a register, or several in a row
    Set {
        variable: Name,
        #[arg(required = true, allow_negative_numbers = true, value_name = "VALUE")]
        values: Vec<u64>,
        /// The index of the first of them
        #[arg(long, default_value_t)]
        index: u32,
    },
    /// Print a variable as this node knows it: an index and a value on each line
    Get {
        variable: Name,
        /// Print only this element's value, which is 0 until it is written
        #[arg(long)]
        index: Option<u32>,
    },
    /// Remove a variable from every node
    Clear { variable: Name },
    /// List the variables
    List,
}

pub fn run(args: Args) -> Result<()> {
    let instance = Target { name: args.name }.find()?;
    let wants_one = matches!(args.action, Action::Get { index: Some(_), .. });
    let request = match args.action {
        Action::Add { variable: name, index, values } => Request::Add { name, index, values },
        Action::Set { variable: name, index, values } => Request::Set { name, index, values },
        Action::Get { variable: name, index } => Request::Get { name, index, since: None },
        Action::Clear { variable: name } => Request::Clear { name },
        Action::List => Request::List {},
    };
    let line = Connection::open(&instance, Command::State(request))?
        .with_context(|| format!("instance {instance} has no daemon, and replicated state needs one"))?
        .next_line()?
        .with_context(|| format!("instance {instance} stopped before it answered"))?;
    let lines = match serde_json::from_str(&line).context("cannot understand the daemon's answer")? {
        _ if args.json => vec![line],
        Answer::Reading(reading) => elements(&reading, wants_one),
        Answer::Names { names } => names.iter().map(describe).collect(),
        Answer::Written { .. } => Vec::new(),
    };
    let mut output = io::BufWriter::new(io::stdout());
    lines.iter().try_for_each(|line| writeln!(output, "{line}"))?;
    Ok(output.flush()?)
}

fn elements(reading: &Reading, wants_one: bool) -> Vec<String> {
    let counters = reading.counters.iter().map(|counter| (counter.index, i128::from(counter.value)));
    let mut all =
        counters.chain(reading.registers.iter().map(|register| (register.index, register.value.into())));
    match wants_one {
        true => vec![all.next().map_or(0, |(_, value)| value).to_string()],
        false => all.map(|(index, value)| format!("{index} {value}")).collect(),
    }
}

fn describe(summary: &Summary) -> String {
    let kinds = [(summary.counters, "counter"), (summary.registers, "register")];
    let held: Vec<_> = kinds
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|&(count, kind)| counted(count as u64, kind))
        .collect();
    format!("{}: {}", summary.name, held.join(" and "))
}
