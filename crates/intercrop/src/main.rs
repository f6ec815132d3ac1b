//! The `intercrop` command: parses arguments, calls a part, and prints.

mod commands;
mod config;
mod control;
mod daemon;
#[cfg(test)]
mod documented;
mod operating;
mod parts;
mod render;

use std::io;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use commands::{
    check, detach, doctor, events, lab, listen, manuals, p4, reload, run, send, sim, snapshot, state, status,
    top, weave,
};
use operating::log::{self, Priority};

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Weave these point-to-point links, so that traffic leaves a failed one in about a millisecond
    Weave(weave::Args),
    /// Run the daemon from a configuration file
    Run(run::Args),
    /// Validate a configuration file without touching the machine
    Check(check::Args),
    /// Have the daemon read its configuration file again, and apply the differences
    Reload(reload::Args),
    /// Show the status of each link and of every other part
    Status(status::Args),
    /// Watch links, loss, time, paths, backends and reactions, live
    Top(top::Args),
    /// Print recent events, and then new ones as they happen
    Events(events::Args),
    /// Send a small message to the neighbours, or across the woven network
    Send(send::Args),
    /// Print the messages that other nodes send
    Listen(listen::Args),
    /// Read and write counters and registers that all nodes share
    State(state::Args),
    /// Stop an instance and remove all that it put on the machine, also after a crash
    Detach(detach::Args),
    /// Say what this machine lacks, and the cure
    Doctor(doctor::Args),
    /// Compile, test and run P4-14 and P4R programs
    P4(p4::Args),
    /// Take consistent snapshots of a live service
    Snapshot(snapshot::Args),
    /// Build networks of namespaces on this machine, with real traffic and faults
    Lab(lab::Args),
    /// Simulate a network packet by packet, at up to 1.6 Tbit/s a link and without root
    Sim(sim::Args),
    /// Print a shell's completion script
    Completions(manuals::Completions),
    /// Write the manual pages into a folder; the package's build runs this
    #[command(hide = true)]
    ManPages(manuals::ManPages),
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Weave(args) => weave::run(args),
        Command::Run(args) => run::run(args),
        Command::Check(args) => check::run(args),
        Command::Reload(args) => reload::run(args),
        Command::Status(args) => status::run(args),
        Command::Top(args) => top::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Completions(args) => manuals::print_completions(args, Cli::command()),
        Command::ManPages(args) => manuals::write_man_pages(args, Cli::command()),
        Command::Events(args) => events::run(args),
        Command::Send(args) => send::run(args),
        Command::Listen(args) => listen::run(args),
        Command::State(args) => state::run(args),
        Command::Detach(args) => detach::run(args),
        Command::P4(args) => p4::run(args),
        Command::Snapshot(args) => snapshot::run(args),
        Command::Lab(args) => lab::run(args),
        Command::Sim(args) => sim::run(args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // The reader has all it wanted, as with `| head`.
        Err(error)
            if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            log::write(Priority::Error, format_args!("intercrop: {error:#}"));
            ExitCode::FAILURE
        }
    }
}
