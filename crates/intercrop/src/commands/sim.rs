//! `intercrop sim`: plays a scenario, or a sweep of it, in the simulator.

use std::fs;
use std::io::{self, IsTerminal, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use intercrop_sim::memory;
use intercrop_sim::scenario::built_in;
use intercrop_sim::sweep::{Options, Plan, Progress, Setting, Store};
use intercrop_wire::Size;

use super::output::{check_writable, print};

/// Quicker runs show no progress.
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[command(after_help = built_in_help())]
pub struct Args {
    /// A built-in scenario, or a TOML file
    scenario: String,
    /// Print every figure of every run, as JSON
    #[arg(long)]
    json: bool,
    /// Also write every figure of every point here
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Also write an HTML report here
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Replace a value of the scenario, such as topology.rate=400G, seed=7 or case=hull
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<Setting>,
    /// Runs at a time [default: every core]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// The memory that all of them together may take [default: four fifths of what is free]
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// Where finished runs are kept and resumed from [default for a sweep: SCENARIO.runs]
    #[arg(long, value_name = "DIR")]
    store: Option<PathBuf>,
    /// Neither keep runs nor resume them
    #[arg(long, conflicts_with_all = ["store", "list"])]
    no_store: bool,
    /// Play only this run of a sweep, counted from 1
    #[arg(long, value_name = "N")]
    run: Option<NonZeroUsize>,
    /// Check the scenario, and print a command for each of its runs
    #[arg(long, conflicts_with_all = ["json", "csv", "report", "run"])]
    list: bool,
    /// Print a built-in scenario's file, to start one of your own from
    #[arg(long, conflicts_with_all = ["json", "csv", "report", "run", "list", "set"])]
    print: bool,
}

pub fn run(args: Args) -> Result<()> {
    if args.print {
        let text = built_in().find(|(name, _)| *name == args.scenario);
        return print(
            text.with_context(|| format!("{:?} is not built in. {}", args.scenario, built_in_help()))?.1,
        );
    }
    let plan = Plan::load(&args.scenario, args.set.clone())?;
    let memory = args.memory.unwrap_or_else(memory::available);
    if args.list {
        plan.check(0..plan.runs(), memory)?;
        let command = args.command();
        return (1..=plan.runs()).try_for_each(|run| print(format_args!("{command} --run {run}\n")));
    }
    let runs = args.run.map_or(0..plan.runs(), |run| run.get() - 1..run.get());
    ensure!(runs.end <= plan.runs(), "there is no run {}; they go from 1 to {}", runs.end, plan.runs());
    let source = fs::canonicalize(&args.scenario).ok();
    for path in [&args.csv, &args.report].into_iter().flatten() {
        let is_source = source.is_some() && fs::canonicalize(path).ok() == source;
        ensure!(!is_source, "{} is the scenario itself; write to another file", path.display());
        check_writable(path)?;
    }
    // A mistake in the file should leave no store behind.
    plan.scenario(runs.start)?;

    let jobs = args.jobs.or(std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
    let mut display =
        Display { started: Instant::now(), is_terminal: io::stderr().is_terminal(), finished: None };
    let summary = plan
        .play(&Options { runs, jobs, memory, store: args.store(&plan)? }, |progress| display.show(progress));
    display.clear();
    let summary = summary?;

    summary.warnings.iter().for_each(|warning| say(format_args!("intercrop: warning: {warning}\n")));
    if args.json { print(format_args!("{}\n", summary.to_json())) } else { print(&summary) }?;
    let write = |path: &Path, text: String| {
        fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
    };
    args.csv.iter().try_for_each(|path| write(path, summary.to_csv()))?;
    args.report.iter().try_for_each(|path| write(path, summary.to_report().to_string()))
}

impl Args {
    fn store(&self, plan: &Plan) -> Result<Option<Store>> {
        let usual = (plan.runs() > 1 && !self.no_store).then(|| format!("{}.runs", plan.name).into());
        let directory = self.store.clone().or(usual);
        directory
            .map(|directory| Store::open(&directory).context("give another --store, or --no-store"))
            .transpose()
    }

    /// This command as a shell would read it, without `--list`.
    fn command(&self) -> String {
        let words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
        let quoted = words.filter(|word| word != "--list").map(|word| {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./=%+,:".contains(c);
            if !word.is_empty() && word.chars().all(is_plain) {
                word
            } else {
                format!("'{}'", word.replace('\'', r"'\''"))
            }
        });
        quoted.collect::<Vec<_>>().join(" ")
    }
}

/// Progress on stderr: one line that changes on a terminal, and elsewhere a line for each tenth of a sweep.
struct Display {
    started: Instant,
    is_terminal: bool,
    finished: Option<usize>,
}

impl Display {
    fn show(&mut self, Progress { runs, resumed, finished, share }: Progress) {
        let before = self.finished.replace(finished);
        if before.is_none() && resumed > 0 {
            say(format_args!("{resumed} of {runs} runs are already in the store\n"));
        }
        let elapsed = self.started.elapsed();
        let is_news = runs > 1 && before.is_some_and(|before| before * 10 / runs < finished * 10 / runs);
        if !(if self.is_terminal { elapsed > PATIENCE } else { is_news }) {
            return;
        }
        let mut line = format!("{finished} of {runs} runs done, {:.0}%", 100.0 * share);
        if share > 0.0 && finished < runs {
            let left = Duration::from_secs((elapsed.as_secs_f64() * (1.0 - share) / share).ceil() as u64);
            line += &format!(", about {} left", humantime::format_duration(left));
        }
        self.clear();
        say(format_args!("{line}{}", if self.is_terminal { "" } else { "\n" }));
    }

    fn clear(&self) {
        if self.is_terminal {
            say(format_args!("\r\x1b[K"));
        }
    }
}

/// A sweep goes on although nobody reads its progress any more.
fn say(text: std::fmt::Arguments<'_>) {
    let _ = io::stderr().write_fmt(text);
}

fn built_in_help() -> String {
    format!("Built-in scenarios: {}", built_in().map(|(name, _)| name).collect::<Vec<_>>().join(", "))
}
