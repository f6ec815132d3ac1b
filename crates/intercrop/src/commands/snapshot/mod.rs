//! `intercrop snapshot`: this process is the controller.

mod show;
mod sink;
mod take;
mod watch;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use intercrop_snapshot::config::{Config, Group, Keys};
use intercrop_snapshot::store::Writer;
use intercrop_snapshot::{Client, Control, Plan, calibrate};
use intercrop_wire::Span;
use nix::libc;

use super::{Target, status};
use crate::control::StatusReport;
use crate::render::snapshot::Calibrated;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Try until one snapshot is consistent, and print it
    Take(take::Args),
    /// Take snapshots at a steady rate, and print each, accepted or not
    Watch(watch::Args),
    /// Measure the shortest round trip to an outside party, and suggest tau-min
    Calibrate(CalibrateArgs),
    /// Print stored snapshots
    Show(show::Args),
}

#[derive(clap::Args)]
struct Choice {
    /// A file with the [snapshot] section; by default, that of the daemon in this namespace
    #[arg(long, value_name = "CONFIG.toml")]
    config: Option<PathBuf>,
    #[command(flatten)]
    target: Target,
    /// The snapshot group, where there are several
    #[arg(long)]
    group: Option<String>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

/// What `take` and `watch` share.
#[derive(clap::Args)]
struct Taking {
    #[command(flatten)]
    choice: Choice,
    /// Also append to this file of JSON Lines
    #[arg(long, visible_alias = "output", value_name = "FILE")]
    out: Option<PathBuf>,
    /// The shortest time from a member, by an outside party, to a gateway [default: the group's]
    #[arg(long, value_name = "TIME")]
    tau_min: Option<Span>,
    /// For comparison only: leave out the safeguards, and mark the snapshots as unchecked
    #[arg(long, value_name = "METHOD")]
    control: Option<ControlName>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ControlName {
    /// Hosts mark what they send each other, and gateways do nothing
    LaiYang,
    /// Nobody marks or holds
    Polling,
}

#[derive(clap::Args)]
struct CalibrateArgs {
    #[command(flatten)]
    choice: Choice,
    /// How long to look at the hosts' connections
    #[arg(long = "for", value_name = "TIME", default_value = "3s")]
    length: Span,
}

pub fn run(args: Args) -> Result<()> {
    match args.command {
        Command::Take(args) => take::run(args),
        Command::Watch(args) => watch::run(args),
        Command::Calibrate(args) => run_calibrate(args),
        Command::Show(args) => show::run(args),
    }
}

impl Choice {
    fn read(self) -> Result<(Group, Keys)> {
        let path = self.config.map_or_else(|| daemons_file(self.target).context("give --config"), Ok)?;
        let config = Config::read(&path)?;
        Ok((config.group(self.group.as_deref())?.clone(), config.keys()?))
    }
}

fn daemons_file(target: Target) -> Result<PathBuf> {
    let instance = target.find()?;
    let report: StatusReport = serde_json::from_str(&status::fetch(&instance, false)?)?;
    let file = report.snapshot.and_then(|status| status.config_file);
    file.map(PathBuf::from)
        .with_context(|| format!("instance {instance} has no daemon with a [snapshot] section"))
}

impl Taking {
    /// The file is opened first, so that no snapshot is taken in vain.
    fn begin(self, plan: Plan) -> Result<(Client, Option<Writer>)> {
        let (group, keys) = self.choice.read()?;
        let control = self.control.map(|name| match name {
            ControlName::LaiYang => Control::LaiYang,
            ControlName::Polling => Control::Polling,
        });
        let client = Client::new(&group, &keys, Plan { tau_min: self.tau_min, control, ..plan })?;
        Ok((client, self.out.as_deref().map(Writer::open).transpose()?))
    }
}

fn run_calibrate(args: CalibrateArgs) -> Result<()> {
    let json = args.choice.json;
    let (group, keys) = args.choice.read()?;
    let found = calibrate(&group, &keys, args.length.as_duration())?;
    match json {
        true => writeln!(io::stdout(), "{}", serde_json::to_string(&found)?),
        false => write!(io::stdout(), "{}", Calibrated(&found, group.tau_min)),
    }?;
    ensure!(
        found.suggested_tau_min_ns.is_some(),
        "there is nothing to measure; try again while the nearest clients have TCP connections open"
    );
    Ok(())
}

/// Being preempted between two INITs costs the snapshot. This needs privileges, and leaves the user's own `nice` alone.
fn ask_for_priority() {
    // SAFETY: neither takes a pointer. On Linux they concern only the calling thread.
    unsafe {
        if libc::getpriority(libc::PRIO_PROCESS, 0) == 0 {
            libc::setpriority(libc::PRIO_PROCESS, 0, -20);
        }
    }
}

/// A year stands for "never", and cannot overflow an instant.
fn bounded(span: Span) -> std::time::Duration {
    span.min(Span::from_secs(365 * 86_400)).as_duration()
}
