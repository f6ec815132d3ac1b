//! `intercrop p4`: the compiler, its packet tests and the switch.

mod client;
mod reload;
mod run;
mod table;
mod test;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use intercrop_p4::{DRIVER_HEADER, Options, reaction};
use intercrop_switch::{Compiled, Target};
use intercrop_wire::file::read_source;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Report every mistake in a P4-14 or P4R program, and every limit that it exceeds
    Check(Source),
    /// Write the program as C, as eBPF objects and as a native library
    Build {
        #[command(flatten)]
        source: Source,
        /// The folder for them
        #[arg(short, long, visible_alias = "out", value_name = "DIR")]
        output: PathBuf,
        /// Write a P4R program as plain P4-14 instead, with C for another switch's driver
        #[arg(long, value_name = "FORM")]
        emit: Option<Form>,
    },
    /// Run an STF packet test through the program, and show any difference
    Test(test::Args),
    /// Forward real traffic between interfaces with the program
    Run(Box<run::Args>),
    /// Have the running switch build its program's reactions afresh, without stopping traffic
    Reload(reload::Args),
    /// Change and read a running switch's tables, counters and registers
    Table(table::Args),
    /// Show the way of the next packet from the wire, or of this one, through the running switch
    Trace(client::Packet),
    /// Hand a packet to the running switch
    #[command(mut_arg("hex", |hex| hex.required(true)))]
    #[command(mut_arg("port", |port| port.help("The port that it comes in on [default: the CPU port]")))]
    Send(client::Packet),
    /// Print the running switch's digests, and the packets that it sends to the CPU port
    Listen(client::Listen),
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Form {
    #[value(name = "p4-14")]
    Plain,
}

#[derive(clap::Args)]
struct Source {
    #[arg(value_name = "FILE.p4")]
    file: PathBuf,
    /// Seek includes in this folder too
    #[arg(short = 'I', value_name = "DIR")]
    include: Vec<PathBuf>,
    /// Define a macro
    #[arg(short = 'D', value_name = "NAME[=VALUE]")]
    define: Vec<String>,
}

impl Source {
    fn named(&self, suffix: &str) -> String {
        format!("{}.{suffix}", self.file.file_stem().unwrap_or_default().to_string_lossy())
    }

    fn options(&self) -> Options {
        Options { include_dirs: self.include.clone(), defines: self.define.clone() }
    }

    fn compile(&self) -> Result<Compiled> {
        let compiled = Compiled::read(&self.file, &self.options())?;
        let _ = io::stderr().write_all(compiled.warnings.as_bytes());
        Ok(compiled)
    }
}

pub fn run(args: Args) -> Result<()> {
    match args.command {
        Command::Check(source) => check(&source),
        Command::Build { source, output, emit: None } => write_all(&output, build(&source)?),
        Command::Build { source, output, emit: Some(Form::Plain) } => write_all(&output, rewrite(&source)?),
        Command::Reload(args) => reload::run(args),
        Command::Test(args) => test::run(args),
        Command::Run(args) => run::run(*args),
        Command::Table(args) => table::run(args),
        Command::Trace(args) => client::trace(args),
        Command::Send(args) => client::send(args),
        Command::Listen(args) => client::listen(args),
    }
}

fn check(source: &Source) -> Result<()> {
    let compiled = source.compile()?;
    compiled.build_reactions()?;
    let Compiled { program, generated, .. } = compiled;
    let count = |number: usize, what: &str| format!("{number} {what}{}", if number == 1 { "" } else { "s" });
    let mut parts = vec![
        count(program.headers.len(), "header"),
        count(program.tables.len(), "table"),
        count(program.actions.len(), "action"),
    ];
    parts.extend(program.reactive.iter().map(|reactive| count(reactive.reactions.len(), "reaction")));
    let memory = generated.layout.bytes.div_ceil(1 << 20);
    Ok(writeln!(
        io::stdout(),
        "{} is valid: {}, {memory} MiB of memory",
        source.file.display(),
        parts.join(", ")
    )?)
}

/// Each file's name and contents.
type Files = Vec<(String, Vec<u8>)>;

fn build(source: &Source) -> Result<Files> {
    let compiled = &source.compile()?;
    let mut targets = vec![("tc.o", Target::Tc), ("so", Target::Native)];
    targets.extend(compiled.obstacle_to_xdp().is_none().then_some(("xdp.o", Target::Xdp)));
    let mut files = std::thread::scope(|scope| {
        let threads: Vec<_> = targets
            .iter()
            .map(|&(suffix, target)| scope.spawn(move || Ok((suffix, compiled.build(target, false)?))))
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().expect("building does not panic"))
            .collect::<Result<Vec<_>>>()
    })?;
    files.insert(0, ("c", compiled.generated.c.clone().into_bytes()));
    files.extend(reaction::library(&compiled.program).map(|c| ("reactions.c", c.into_bytes())));
    files.extend(compiled.build_reactions()?.map(|library| ("reactions.so", library)));
    Ok(files.into_iter().map(|(suffix, bytes)| (source.named(suffix), bytes)).collect())
}

fn rewrite(source: &Source) -> Result<Files> {
    let (text, options) = (read_source(&source.file)?, source.options());
    let plain = intercrop_switch::rewrite(&source.file, &text, &options)?;
    Compiled::from_text(&source.file, &text, &options)?.build_reactions()?;
    let files = [
        (source.named("plain.p4"), plain.p4),
        (source.named("agent.c"), plain.c),
        ("p4r_driver.h".into(), DRIVER_HEADER.into()),
    ];
    Ok(files.map(|(name, text)| (name, text.into_bytes())).into())
}

fn write_all(folder: &Path, files: Files) -> Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    let paths = files.into_iter().map(|(name, bytes)| {
        let path = folder.join(name);
        fs::write(&path, bytes).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(format!("{}\n", path.display()))
    });
    Ok(io::stdout().write_all(paths.collect::<Result<String>>()?.as_bytes())?)
}
