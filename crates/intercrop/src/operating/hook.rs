//! Runs the operator's program on each event, in order, on a thread that the daemon never waits for.

use std::collections::BTreeSet;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use intercrop_datapath::InstanceName;
use intercrop_weave::event::LinkState;
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::unistd::Pid;
use serde_json::Value;

use super::log;
use crate::control::Event;

const MAX_WAITING: usize = 1024;
const RUNS_WITHIN: Duration = Duration::from_secs(10);
/// For the last events, when the daemon stops.
const DRAINS_WITHIN: Duration = Duration::from_secs(3);
const LOOK_INTERVAL: Duration = Duration::from_millis(2);

pub struct Hooks {
    waiting: SyncSender<Command>,
    runner: JoinHandle<()>,
    is_overflowing: bool,
}

/// Withholds passing events, but not the end of a suspicion that the hook has heard of.
#[derive(Default)]
pub struct Sieve {
    suspects: BTreeSet<String>,
}

impl Sieve {
    pub fn lets_through(&mut self, event: &Event) -> bool {
        let Event::Link(change) = event else { return !event.is_passing() };
        let passes = self.suspects.remove(&change.link) || !event.is_passing();
        if passes && change.state == LinkState::Suspect {
            self.suspects.insert(change.link.clone());
        }
        passes
    }
}

impl Hooks {
    pub fn start() -> Self {
        let (waiting, commands) = sync_channel::<Command>(MAX_WAITING);
        let runner = thread::spawn(|| {
            for mut command in commands {
                if let Err(error) = run(&mut command) {
                    log::warning(format_args!("the hook {}: {error:#}", command.get_program().display()));
                }
            }
        });
        Self { waiting, runner, is_overflowing: false }
    }

    pub fn offer(&mut self, program: &Path, instance: &InstanceName, event: &Event) {
        let mut command = Command::new(program);
        command.env("INTERCROP_INSTANCE", instance.as_str()).envs(environment(event));
        let is_lost = self.waiting.try_send(command).is_err();
        if is_lost && !self.is_overflowing {
            log::warning(format_args!("the hook is {MAX_WAITING} events behind, and misses new ones"));
        }
        self.is_overflowing = is_lost;
    }

    pub fn finish(self) {
        drop(self.waiting);
        let began = Instant::now();
        while !self.runner.is_finished() && began.elapsed() < DRAINS_WITHIN {
            thread::sleep(LOOK_INTERVAL);
        }
    }
}

/// Each field of the event's JSON. What is not text stays JSON.
fn environment(event: &Event) -> Vec<(String, String)> {
    let json = serde_json::to_value(event).expect("events are plain data");
    let fields = json.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    let text =
        |value: &Value| value.as_str().map_or_else(|| value.to_string(), |text| text.replace('\0', ""));
    let fields = fields.map(|(name, value)| (name.to_uppercase(), text(value)));
    let all = fields.chain([("KIND".into(), event.kind().into()), ("JSON".into(), json.to_string())]);
    all.map(|(name, value)| (format!("INTERCROP_{name}"), value)).collect()
}

fn run(command: &mut Command) -> Result<()> {
    command.stdin(Stdio::null()).process_group(0).env_remove("NOTIFY_SOCKET");
    // SAFETY: this is one system call. The daemon blocks the signals that it reads, and a child would inherit that.
    unsafe { command.pre_exec(|| Ok(SigSet::empty().thread_set_mask()?)) };
    let (mut child, began) = (command.spawn().context("cannot run it")?, Instant::now());
    while began.elapsed() < RUNS_WITHIN {
        if let Some(status) = child.try_wait()? {
            ensure!(status.success(), "{status}");
            return Ok(());
        }
        thread::sleep(LOOK_INTERVAL);
    }
    killpg(Pid::from_raw(child.id() as i32), Signal::SIGKILL)?;
    child.wait()?;
    bail!("ended it after {RUNS_WITHIN:?}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hook_hears_the_end_of_each_suspicion_that_it_has_heard_of() {
        let mut sieve = Sieve::default();
        let states = ["waiting", "suspect", "up", "suspect", "up", "suspect", "down"];
        let passes = |pair: &[&str]| {
            let event = serde_json::json!({
                "time": "", "monotonic_ns": 0, "link": "eth1", "previous": pair[0], "state": pair[1],
                "inbound": "up", "outbound": "up", "cause": "recovered", "message": "",
            });
            sieve.lets_through(&serde_json::from_value(event).unwrap())
        };
        assert_eq!(Vec::from_iter(states.windows(2).map(passes)), [true, true, false, false, false, true]);
    }
}
