use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use intercrop_snapshot::store::{self, Entry};

use crate::render::counted;
use crate::render::snapshot::Whole;

const MOST_COMPLAINTS: u64 = 10;

#[derive(clap::Args)]
pub struct Args {
    /// As written by `take` or `watch`
    file: PathBuf,
    /// Only the snapshot with this number
    #[arg(long)]
    number: Option<u64>,
    /// Only the last that was accepted
    #[arg(long, conflicts_with = "number")]
    last: bool,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let (name, mut output) = (args.file.display(), BufWriter::new(io::stdout().lock()));
    let cannot_read = || format!("cannot read {name}");
    let (mut shown, mut unreadable, mut last) = (0, 0, None);
    let mut show = |snapshot: &_, line: &[u8]| {
        shown += 1;
        if args.json {
            output.write_all(line).and(writeln!(output))
        } else {
            write!(output, "{}", Whole(snapshot))
        }
    };
    for entry in store::read(File::open(&args.file).with_context(cannot_read)?) {
        match entry.with_context(cannot_read)? {
            Entry::Snapshot(snapshot, line) if args.last => {
                last = snapshot.is_accepted().then_some((snapshot, line)).or(last)
            }
            Entry::Snapshot(snapshot, line) if args.number.is_none_or(|wanted| wanted == snapshot.number) => {
                show(&snapshot, &line)?
            }
            Entry::Snapshot(..) => {}
            Entry::Torn { line } => {
                writeln!(io::stderr(), "{name}:{line}: left out a snapshot that was only half written")?
            }
            Entry::Unreadable { line, reason } => {
                unreadable += 1;
                if unreadable <= MOST_COMPLAINTS {
                    writeln!(io::stderr(), "{name}:{line}: {}", reason.replace(char::is_control, " "))?;
                }
            }
        }
    }
    last.map_or(Ok(()), |(snapshot, line)| show(&snapshot, &line))?;
    output.flush()?;
    ensure!(unreadable == 0, "{} of {name} could not be read", counted(unreadable, "line"));
    match args.number {
        _ if shown > 0 => Ok(()),
        Some(number) => bail!("{name} has no snapshot {number}"),
        None => bail!("{name} has no {}snapshot", if args.last { "accepted " } else { "" }),
    }
}
