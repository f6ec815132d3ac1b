//! `intercrop lab`: networks of namespaces, with real traffic and faults.

mod clocks;
mod fault;
mod run;
mod up;

use std::ffi::OsString;
use std::{env, process};

use anyhow::{Context, Result};
use clap::Subcommand;
use intercrop_lab::{Lab, interrupt, require_privileges, snapshots};
use serde_json::json;

use super::output::print;
use fault::FaultCommand;
use run::Run;
use up::Up;

#[derive(clap::Args)]
pub struct Args {
    /// The lab's name; needed only where there are several
    #[arg(long, global = true)]
    name: Option<String>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Build a network, weave it, and leave it running
    Up(Up),
    /// Run a command on a node
    Exec {
        /// As `lab show` names it
        node: String,
        /// A program and its arguments, in which nodes' names resolve to their addresses
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
    /// Break or heal the wire, unseen by either end
    #[command(subcommand)]
    Fault(FaultCommand),
    /// Show a lab's nodes, links, faults and packet counts
    Show {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// List the labs on this machine
    List {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Remove a lab, and end every process in it
    Down,
    /// Play a scenario in a lab of its own, and write an HTML report
    Run(Run),
    /// Carry a lab's delayed links; `up` and `fault` start this
    #[command(hide = true)]
    DelayLine { detours: Vec<usize> },
    /// Be one of the members in a lab of snapshots, which starts this
    #[command(hide = true)]
    Serve { program: String },
}

pub fn run(Args { name, command }: Args) -> Result<()> {
    let binary = env::current_exe().context("cannot find this program's own path")?;
    let chosen = || require_privileges().and_then(|()| intercrop_lab::choose(name.as_deref()));
    let open = || Lab::open(&binary, &chosen()?);
    match command {
        Command::Up(up) => up.run(&binary, name.as_deref().unwrap_or("default")),
        Command::Run(run) => run.run(&binary, &name.unwrap_or_else(|| format!("run-{}", process::id()))),
        Command::Exec { node, command } => match open()?.exec(&node, &command)? {},
        Command::Fault(fault) => fault.run(&open()?),
        Command::Show { json: true } => print(format_args!("{}\n", json!(open()?.summary()))),
        Command::Show { json: false } => print(open()?.summary()),
        Command::List { json: true } => {
            print(format_args!("{}\n", json!({ "version": 1, "labs": intercrop_lab::names() })))
        }
        Command::List { json: false } => {
            intercrop_lab::names().iter().try_for_each(|lab| print(format_args!("{lab}\n")))
        }
        Command::Down => {
            require_privileges()?;
            // A clean-up script may ask twice.
            if !intercrop_lab::names().iter().any(|lab| name.as_ref().is_none_or(|name| name == lab)) {
                eprintln!(
                    "intercrop: there is no {} to remove",
                    name.map_or("lab".to_owned(), |n| format!("lab {n:?}"))
                );
                return Ok(());
            }
            interrupt::catch()?;
            Lab::down(&chosen()?)
        }
        Command::DelayLine { detours } => open()?.serve_delay_line(&detours),
        Command::Serve { program } => snapshots::serve(&program),
    }
}
