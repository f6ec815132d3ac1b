//! One switch's program, compiled natively, and the agent that runs its reactions.

use std::path::PathBuf;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use anyhow::{Context, Error, Result};
use intercrop_lab::reacting::SCENARIOS;
use intercrop_lab::topology::Switch;
use intercrop_p4::Options;
use intercrop_p4::control::{Controller, TestDevice};
use intercrop_p4::emit::layout::CONTROL_PLANE;
use intercrop_p4::pipeline::Output;
use intercrop_switch::agent::Agent;
use intercrop_switch::config::MAX_COMMANDS_MIB;
use intercrop_switch::{Compiled, Loaded, Native};
use intercrop_wire::Rate;
use intercrop_wire::file::read_large_text;
use tempfile::TempDir;

use crate::Picos;

/// `program = "example:flood"` names one that is built in.
const EXAMPLE: &str = "example:";
/// Of real time, for one run of the C.
const PATIENCE: Duration = Duration::from_secs(5);
/// The machine has been up for a while, and a clock that reads 0 would be the real one.
const UPTIME_NS: u64 = 1 << 32;

type Tables = Box<Controller<Loaded<Native>>>;

pub struct Program {
    /// The agent's thread has them during a pass.
    tables: Option<Tables>,
    agent: Option<AgentThread>,
}

/// As in the daemon, C that crashes or hangs stops only its own thread. The two threads take turns.
struct AgentThread {
    passes: Sender<(Tables, u64)>,
    /// With whether the pass changed anything.
    outcomes: Receiver<Result<(Tables, bool)>>,
}

/// With the folder of its files, which must last until its C is built.
fn unpack_example(switch: &Switch) -> Result<Option<(TempDir, PathBuf)>> {
    let file = switch.program.file_name().unwrap_or_default().to_string_lossy();
    let Some(name) = file.strip_prefix(EXAMPLE) else { return Ok(None) };
    let known = SCENARIOS.map(|example| example.name).join(", ");
    let example = SCENARIOS
        .into_iter()
        .find(|example| example.name == name)
        .with_context(|| format!("there is no example {name:?}; there are {known}"))?;
    let folder = example.unpack()?;
    let program = folder.path().join(format!("{name}.p4r"));
    Ok(Some((folder, program)))
}

impl Program {
    /// `rates` are those of its ports, from port 1.
    pub fn load(switch: &Switch, rates: impl Iterator<Item = Rate>) -> Result<Self> {
        let (example, options) =
            (unpack_example(switch)?, Options { defines: switch.define.clone(), ..Options::default() });
        let compiled = Compiled::read(example.as_ref().map_or(&switch.program, |(_, path)| path), &options)?;
        let device = Native::load(&compiled)?.on_bench(0);
        (1..).zip(rates).for_each(|(port, rate)| device.set_port(port, CONTROL_PLANE, Some(rate)));
        let mut tables = Controller::new(compiled.program.clone(), device).map_err(Error::msg)?;
        if let Some(path) = &switch.commands {
            let (origin, text) = (path.display().to_string(), read_large_text(path, MAX_COMMANDS_MIB)?);
            tables.batch(|batch| batch.script(&origin, &text)).map_err(Error::msg)?;
        }
        let mut program =
            Self { tables: Some(Box::new(tables)), agent: Agent::build(&compiled)?.map(AgentThread::spawn) };
        program.pass(Picos::ZERO)?;
        Ok(program)
    }

    pub fn reacts(&self) -> bool {
        self.agent.is_some()
    }

    /// The frames that leave, with their ports.
    pub fn process(&mut self, port: u16, frame: &[u8], now: Picos) -> Result<Vec<(u16, Vec<u8>)>> {
        let tables = self.tables.as_mut().context("the program has stopped")?;
        let outputs =
            tables.device.process(port, frame, UPTIME_NS + now.whole_nanos()).map_err(Error::msg)?;
        let frame =
            |output| if let Output::Packet { port, bytes } = output { Some((port, bytes)) } else { None };
        Ok(outputs.into_iter().filter_map(frame).collect())
    }

    /// Ends one pass and begins the next: commits what the C makes of the last sample, and takes a new one.
    /// The first call runs the init blocks instead. Returns whether anything changed.
    pub fn pass(&mut self, now: Picos) -> Result<bool> {
        let Some(agent) = &self.agent else { return Ok(false) };
        let tables = self.tables.take().context("the program has stopped")?;
        // A thread that has ended has said why.
        let _ = agent.passes.send((tables, UPTIME_NS + now.whole_nanos()));
        let (tables, has_changed) = agent.outcomes.recv().context("the reactions' thread has ended")??;
        self.tables = Some(tables);
        Ok(has_changed)
    }
}

impl AgentThread {
    fn spawn(agent: Agent) -> Self {
        let ((passes, requests), (answers, outcomes)) = (channel::<(Tables, u64)>(), channel());
        let last_word = answers.clone();
        let serve = move |mut agent: Agent| {
            for (number, (mut tables, now_ns)) in requests.iter().enumerate() {
                let outcome = match number {
                    0 => agent.prologue(&mut tables, now_ns).map(|()| true),
                    _ => agent.react(&mut tables, now_ns),
                };
                agent.measure(&mut tables.device);
                let _ = answers.send(outcome.map(|has_changed| (tables, has_changed)).map_err(Error::msg));
            }
        };
        std::thread::spawn(move || {
            agent.guarded(PATIENCE, serve).or_else(|fault| last_word.send(Err(fault))).is_ok()
        });
        Self { passes, outcomes }
    }
}
