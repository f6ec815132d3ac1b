//! From a P4 file to C, and through clang.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Error, Result, bail};
use intercrop_p4::emit::{self, Generated};
use intercrop_p4::ir::Program;
use intercrop_p4::{Options, Plain, Report, reaction};
use intercrop_wire::file::read_source;

use crate::clang;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Tc,
    Xdp,
    Native,
}

/// A program that has passed every check of the language and of the target.
pub struct Compiled {
    pub program: Arc<Program>,
    pub generated: Generated,
    /// As they are printed. Empty if there are none.
    pub warnings: String,
    path: PathBuf,
    includes: Vec<PathBuf>,
    options: Options,
}

impl Compiled {
    pub fn read(path: &Path, options: &Options) -> Result<Self> {
        Self::from_text(path, &read_source(path)?, options)
    }

    /// The error's first line counts the mistakes, and the rest shows them.
    pub fn from_text(path: &Path, text: &str, options: &Options) -> Result<Self> {
        Self::with_isolation(path, text, options, true)
    }

    /// A P4R program without isolation is only the control of a test or a benchmark.
    pub fn with_isolation(path: &Path, text: &str, options: &Options, is_isolated: bool) -> Result<Self> {
        let (mut program, mut report) = intercrop_p4::compile(path, text, options);
        if let Some(reactive) = program.as_mut().and_then(|program| program.reactive.as_mut()) {
            let cpus = libbpf_rs::num_possible_cpus().context("cannot count this machine's CPUs")?;
            (reactive.last_cpu, reactive.is_isolated) = (cpus as u32 - 1, is_isolated);
        }
        let generated = program.as_ref().and_then(|program| emit::generate(program, &mut report));
        match program.zip(generated) {
            Some((program, generated)) => {
                let (path, options) = (path.to_owned(), options.clone());
                Ok(Self {
                    program: Arc::new(program),
                    generated,
                    warnings: report.to_string(),
                    path,
                    includes: report.includes().to_vec(),
                    options,
                })
            }
            None => bail!(refusal(path, &report)),
        }
    }

    /// What the program does that keeps it out of XDP.
    pub fn obstacle_to_xdp(&self) -> Option<&'static str> {
        let woven =
            self.program.link_states.is_some().then_some("includes weave.p4, and XDP comes before the weave");
        self.generated.replicates.then_some("clones or multicasts, which XDP cannot").or(woven)
    }

    /// The C of a P4R program, as a shared library. `None` if it has none.
    pub fn build_reactions(&self) -> Result<Option<Vec<u8>>> {
        reaction::library(&self.program)
            .map(|c| clang::build_reactions(&c, &self.path, &self.options))
            .transpose()
    }

    /// Every file that it is built from, but for those built in and the system's C headers.
    pub fn sources(&self) -> Result<Vec<PathBuf>> {
        let mut sources = [std::slice::from_ref(&self.path), &self.includes].concat();
        if let Some(c) = reaction::library(&self.program) {
            let mut flags = vec!["-MM".to_owned()];
            let folders = self.options.include_dirs.iter().map(PathBuf::as_path);
            for folder in self.path.parent().into_iter().chain(folders) {
                flags.push(format!("-I{}", std::env::current_dir()?.join(folder).display()));
            }
            flags.extend(self.options.defines.iter().map(|define| format!("-D{define}")));
            let rule = clang::compile(&c, &Vec::from_iter(flags.iter().map(String::as_str)))?;
            sources.extend(headers_in(&String::from_utf8_lossy(&rule.map_err(Error::msg)?)));
        }
        Ok(sources)
    }

    /// An eBPF object, or a shared library. With `split`, even a small program is built as a large one is.
    pub fn build(&self, target: Target, split: bool) -> Result<Vec<u8>> {
        let flags: &[&str] = match target {
            Target::Tc => &["-target", "bpfel", "-mcpu=v3", "-O2", "-g"],
            Target::Xdp => &["-target", "bpfel", "-mcpu=v3", "-O2", "-g", "-DP4_XDP"],
            Target::Native => &["-O1", "-fPIC", "-nostdlib", "-fno-stack-protector", "-DP4_NATIVE"],
        };
        let (common, is_split) =
            (["-ffreestanding", "-fbracket-depth=8192"], split.then_some("-DP4_SPLIT=1"));
        let run = if target == Target::Native { clang::link } else { clang::compile };
        let complaint = match run(&self.generated.c, &[&common, flags, is_split.as_slice()].concat())? {
            Ok(object) => return Ok(object),
            Err(complaint) => complaint,
        };
        match complaint.lines().find(|line| line.contains("error")).unwrap_or("it gave no reason") {
            _ if !split && !self.generated.is_split && target != Target::Native => self.build(target, true),
            line if line.contains("stack limit") => bail!(
                "an expression needs more than eBPF's 512 bytes of stack; break the widest one into steps"
            ),
            line if line.contains("out of insn range") => {
                bail!("a table or control is too long for eBPF's jumps; divide its actions between tables")
            }
            line => bail!("clang cannot build the generated C: {line}"),
        }
    }
}

/// A P4R program as plain P4-14, and C for any switch's driver.
pub fn rewrite(path: &Path, text: &str, options: &Options) -> Result<Plain> {
    let (plain, report) = intercrop_p4::rewrite(path, text, options);
    plain.with_context(|| refusal(path, &report))
}

/// From a rule for `make`, whose first two words are the object and the generated C.
fn headers_in(rule: &str) -> Vec<PathBuf> {
    let rule = rule.replace("\\\n", " ").replace("\\ ", "\0").replace("\\#", "#").replace("$$", "$");
    rule.split_ascii_whitespace().skip(2).map(|name| name.replace('\0', " ").into()).collect()
}

fn refusal(path: &Path, report: &Report) -> String {
    let text = report.to_string();
    match (text.trim_end().strip_prefix("error: "), report.errors()) {
        (Some(sentence), _) => sentence.to_owned(),
        (None, 1) => format!("{} has an error\n{}", path.display(), text.trim_end()),
        (None, count) => format!("{} has {count} errors\n{}", path.display(), text.trim_end()),
    }
}
