//! Finished runs on disk, so that a sweep resumes, and can be spread over machines.
//!
//! A run's file is named for a digest of all that decides its results: the program, the scenario with the run's
//! settings, the files that it names, and its switches' sources. So nothing stale is read, and no two writers disagree.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use intercrop_lab::scenario::TopologyChoice;
use intercrop_lab::topology::Switch;
use intercrop_p4::Options;
use intercrop_switch::Compiled;
use intercrop_switch::config::MAX_COMMANDS_MIB;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;
use toml::Value;

use super::Plan;
use crate::Results;

const VERSION: u32 = 1;
/// A larger input is known by its length and by this much of each end.
const SAMPLE_BYTES: u64 = 1 << 20;
/// The program's headers, which hold its build id.
const PROGRAM_BYTES: u64 = 4 << 10;

#[derive(Debug)]
pub struct Store {
    directory: PathBuf,
    program: Sha256,
}

#[derive(Serialize, Deserialize)]
struct Stored<R> {
    version: u32,
    /// For people who look inside.
    run: String,
    results: R,
}

impl Store {
    pub fn open(directory: &Path) -> Result<Self> {
        let writable = fs::create_dir_all(directory).and_then(|()| NamedTempFile::new_in(directory));
        writable.with_context(|| format!("cannot keep finished runs in {}", directory.display()))?;
        let mut program = Sha256::new();
        digest_file(&mut program, Path::new("/proc/self/exe"), PROGRAM_BYTES)
            .context("cannot read this program")?;
        Ok(Self { directory: directory.to_owned(), program })
    }

    pub(super) fn path_of(&self, plan: &Plan, run: usize, inputs: &mut Inputs) -> Result<PathBuf> {
        let mut table = plan.table(run)?;
        table.remove("title");
        let (mut digest, table) = (self.program.clone(), Value::Table(table));
        digest.update(table.to_string());
        inputs.digest(&mut digest, &table, plan.directory());
        let name: String = digest.finalize()[..12].iter().map(|byte| format!("{byte:02x}")).collect();
        Ok(self.directory.join(name).with_extension("json"))
    }

    /// A file that is missing or damaged only means that the run is played again.
    pub(super) fn load(path: &Path) -> Option<Results> {
        let stored: Stored<Results> = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
        (stored.version == VERSION).then_some(stored.results)
    }

    pub(super) fn save(&self, path: &Path, run: String, results: &Results) -> Result<()> {
        let save = || -> Result<()> {
            let shareable = Permissions::from_mode(0o666);
            let mut file = tempfile::Builder::new().permissions(shareable).tempfile_in(&self.directory)?;
            file.write_all(&serde_json::to_vec(&Stored { version: VERSION, run, results })?)?;
            Ok(file.persist(path).map(drop)?)
        };
        save().with_context(|| format!("cannot write {}", path.display()))
    }
}

/// The files that runs read.
#[derive(Default)]
pub(super) struct Inputs {
    /// By program and macros, since a sweep has few of those and each takes a compilation.
    sources: BTreeMap<(PathBuf, Vec<String>), Vec<PathBuf>>,
}

impl Inputs {
    /// What cannot be read or compiled is left out, since it fails the run that needs it.
    fn digest(&mut self, digest: &mut Sha256, scenario: &Value, directory: &Path) {
        digest_named_files(digest, scenario, directory);
        for Switch { program, commands, define, .. } in switches(scenario, directory).unwrap_or_default() {
            let sources = self.sources.entry((program, define)).or_insert_with_key(|(program, define)| {
                let options = Options { defines: define.clone(), ..Options::default() };
                Compiled::read(program, &options).and_then(|compiled| compiled.sources()).unwrap_or_default()
            });
            for path in sources.iter().chain(&commands).filter(|path| path.is_file()) {
                let _ = digest_file(digest, path, MAX_COMMANDS_MIB << 20);
            }
        }
    }
}

/// Any string may name a file, also in an extension's table.
fn digest_named_files(digest: &mut Sha256, value: &Value, directory: &Path) {
    match value {
        Value::Table(table) => table.values().for_each(|value| digest_named_files(digest, value, directory)),
        Value::Array(items) => items.iter().for_each(|value| digest_named_files(digest, value, directory)),
        Value::String(name) if directory.join(name).is_file() => {
            let _ = digest_file(digest, &directory.join(name), SAMPLE_BYTES);
        }
        _ => {}
    }
}

fn switches(scenario: &Value, directory: &Path) -> Option<Vec<Switch>> {
    let topology: TopologyChoice = scenario.get("topology")?.clone().try_into().ok()?;
    Some(topology.load(directory).ok()?.p4)
}

fn digest_file(digest: &mut Sha256, path: &Path, each_end: u64) -> io::Result<()> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    let length = file.metadata()?.len();
    for start in [0, length.saturating_sub(each_end).max(each_end)] {
        file.seek(SeekFrom::Start(start))?;
        (&file).take(each_end).read_to_end(&mut bytes)?;
    }
    digest.update(length.to_le_bytes());
    digest.update(&bytes);
    Ok(())
}
