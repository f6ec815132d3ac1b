//! The nodes' daemons, each of one of two builds, and a count of those that end unasked.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use intercrop_lab::{Lab, interrupt, tools};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::network::{self, EDGE, NODES};
use crate::rig::{Rig, memory_mb};

pub const PATIENCE: Duration = Duration::from_secs(30);
/// In the lab's folder: the daemons' `TMPDIR`.
pub const TEMPORARY: &str = "tmp";

pub struct Daemons<'a> {
    lab: &'a Lab,
    /// The usual build, and one whose maps have another layout.
    builds: [PathBuf; 2],
    upgraded: BTreeSet<&'static str>,
    running: BTreeMap<&'static str, Child>,
    crashes: usize,
    /// As many as the logs had at the last count.
    logged_panics: usize,
}

impl<'a> Daemons<'a> {
    /// Starts none yet.
    pub fn new(rig: &Rig, lab: &'a Lab) -> Result<Self> {
        let other = rig.binary().with_file_name("intercrop-other-layout");
        ensure!(other.is_file(), "{} is missing; `make bench B=chaos` builds it", other.display());
        fs::create_dir(lab.scratch_path(TEMPORARY))?;
        let (builds, running) = ([rig.binary().to_owned(), other], BTreeMap::new());
        Ok(Self { lab, builds, upgraded: BTreeSet::new(), running, crashes: 0, logged_panics: 0 })
    }

    pub fn file(&self, node: &str) -> PathBuf {
        self.lab.scratch_path(&format!("{node}.toml"))
    }

    /// The node's present build.
    pub fn intercrop(&self, node: &str) -> Result<Command> {
        let build = &self.builds[usize::from(self.upgraded.contains(node))];
        let mut command = tools::command(Some(self.lab.netns(node)?), build);
        command.env("TMPDIR", self.lab.scratch_path(TEMPORARY));
        Ok(command)
    }

    pub fn run_command(&self, node: &str) -> Result<Command> {
        let mut command = self.intercrop(node)?;
        command.args(["run", "--keep"]).arg(self.file(node));
        Ok(command)
    }

    /// Its next start is of the other build.
    pub fn change_build(&mut self, node: &'static str) -> Result<()> {
        let is_upgraded = !self.upgraded.remove(node) && self.upgraded.insert(node);
        if node == EDGE { network::resize_p4_table(self.lab, is_upgraded) } else { Ok(()) }
    }

    pub fn launch(&mut self, node: &'static str) -> Result<()> {
        let child = self.lab.spawn_logged(&mut self.run_command(node)?, node)?;
        self.running.insert(node, child);
        Ok(())
    }

    /// Returns once it answers.
    pub fn start(&mut self, node: &'static str) -> Result<()> {
        self.launch(node)?;
        self.await_answer(node)
    }

    pub fn await_answer(&mut self, node: &'static str) -> Result<()> {
        let child = self.running.get_mut(node).context("it has no daemon")?;
        let answers = || self.lab.quick_status(node).is_ok();
        interrupt::wait_for(PATIENCE, || Ok(child.try_wait()?.is_some() || answers()))?;
        let log = || fs::read_to_string(self.lab.log_path(node)).unwrap_or_default();
        ensure!(answers(), "{node}'s daemon did not start: {}", log().lines().last().unwrap_or_default());
        Ok(())
    }

    pub fn signal(&self, node: &str, signal: Signal) -> Result<()> {
        Ok(kill(Pid::from_raw(self.pid(node)? as i32), signal)?)
    }

    pub fn end(&mut self, node: &'static str, signal: Signal) -> Result<()> {
        let mut child = self.running.remove(node).context("it has no daemon")?;
        let had_ended = child.try_wait()?.is_some();
        if !had_ended {
            kill(Pid::from_raw(child.id() as i32), signal)?;
        }
        let status = child.wait()?;
        self.crashes += usize::from(had_ended || signal == Signal::SIGTERM && !status.success());
        Ok(())
    }

    /// Whether a command succeeded. Anything else but a refusal is a crash.
    pub fn judge(&mut self, status: ExitStatus) -> bool {
        self.crashes += usize::from(!matches!(status.code(), Some(0 | 1)));
        status.success()
    }

    /// Counts the daemons that have ended, and starts them again.
    pub fn revive(&mut self) -> Result<()> {
        for node in NODES {
            if let Some(status) = self.running.get_mut(node).context("it has no daemon")?.try_wait()? {
                eprintln!("{node}'s daemon has ended by itself: {status}");
                self.crashes += 1;
                self.start(node)?;
            }
        }
        Ok(())
    }

    /// Since the last call. The logs also show the panic of a thread, which its daemon outlives.
    pub fn take_panics(&mut self) -> Result<usize> {
        let logs = fs::read_dir(self.lab.scratch_path(""))?.flatten().map(|entry| entry.path());
        let logs = logs.filter(|path| path.extension().is_some_and(|extension| extension == "log"));
        let text: String = logs
            .map(|path| Ok(String::from_utf8_lossy(&fs::read(path)?).into_owned()))
            .collect::<Result<_>>()?;
        let panics = Vec::from_iter(text.lines().filter(|line| line.contains("panicked at")));
        panics.iter().for_each(|line| eprintln!("{line}"));
        let earlier = std::mem::replace(&mut self.logged_panics, panics.len());
        Ok(std::mem::take(&mut self.crashes).max(panics.len().saturating_sub(earlier)))
    }

    pub fn resident_mb(&self, node: &str) -> Result<f64> {
        memory_mb(self.pid(node)?, "VmRSS")
    }

    /// The heap and stacks, where a leak would be. The rest can shrink when the kernel reclaims file pages.
    pub fn anonymous_mb(&self, node: &str) -> Result<f64> {
        memory_mb(self.pid(node)?, "RssAnon")
    }

    /// Every second node's daemon is killed first, and its `detach` is of the other build.
    pub fn detach(mut self) -> Result<()> {
        for (index, node) in NODES.into_iter().enumerate() {
            if index % 2 == 0 {
                self.end(node, Signal::SIGKILL)?;
                self.change_build(node)?;
            }
            tools::output(self.intercrop(node)?.arg("detach"), "")?;
        }
        let all_ended = || Ok(self.running.values_mut().all(|child| !matches!(child.try_wait(), Ok(None))));
        ensure!(interrupt::wait_for(PATIENCE, all_ended)?, "a daemon has outlived `detach`");
        Ok(())
    }

    fn pid(&self, node: &str) -> Result<u32> {
        Ok(self.running.get(node).context("it has no daemon")?.id())
    }
}

impl Drop for Daemons<'_> {
    fn drop(&mut self) {
        // What they have in the kernel goes with the lab's namespaces.
        self.running.values_mut().for_each(|child| drop(child.kill().and_then(|()| child.wait())));
    }
}
