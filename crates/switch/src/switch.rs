//! A program attached to real interfaces.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use intercrop_datapath::{Attached, Chains, InstanceName, Maps, Mechanism, NamespaceLock, Progress, Stage};
use intercrop_linux::Netlink;
use intercrop_linux::netlink::Link;
use intercrop_p4::control::{Controller, Device, Write};
use intercrop_p4::emit::layout::{CONTROL_PLANE, HOST};
use intercrop_p4::pipeline::{CPU_PORT, HOST_PORT, loss_names};
use nix::poll::{PollFd, PollFlags, poll};
use serde::{Deserialize, Serialize};

use crate::agent::{Agent, Loop, LoopStatus, Notice, Shared};
use crate::api::Sweeper;
use crate::config::Config;
use crate::kernel::memory_of;
use crate::notes::Notes;
use crate::ports::{Interfaces, find_link};
use crate::replicated::ReplicatedRegister;
use crate::{Event, Kernel, Loaded, ReactionEvent};

const LOCK_WITHIN: Duration = Duration::from_secs(30);

/// Dropping it leaves the program forwarding with the entries that it has.
pub struct Switch {
    pub controller: Arc<Shared<Controller<Loaded<Kernel>>>>,
    pub(crate) reactions: Option<Loop<Kernel>>,
    /// These four are kept here so that a poll need not disturb the reactions.
    events: OwnedFd,
    pub(crate) owner: Maps,
    warnings: Vec<String>,
    late_warnings: Receiver<String>,
    pub config: Config,
    /// Whether it went on with an earlier run's entries and cells.
    pub adopted: bool,
    pub(crate) sweeper: Sweeper,
    pub(crate) is_tracing: bool,
    instance: InstanceName,
    hooks: Mechanism,
    pub(crate) interfaces: Interfaces,
    /// So that one which lasts is told once.
    port_problem: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Status {
    /// Unknown without a daemon, as are the port numbers, the tables and the drops.
    pub program: Option<String>,
    pub xdp: bool,
    pub ports: Vec<PortStatus>,
    pub tables: Vec<TableStatus>,
    pub drops: BTreeMap<String, u64>,
    #[serde(default)]
    pub malleables: BTreeMap<String, String>,
    pub reactions: Option<LoopStatus>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PortStatus {
    pub port: Option<u16>,
    pub interface: String,
    pub rate_bps: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TableStatus {
    pub name: String,
    pub entries: usize,
    pub size: u32,
}

impl Switch {
    /// On each port it takes the place of the instance's earlier program, with its own entries already there.
    /// They are the earlier one's if that had the same program and commands.
    /// `weave` is what the weave lends a program that uses its stream.
    pub fn start(instance: &InstanceName, config: &Config, weave: Option<&Maps>) -> Result<Self> {
        let mut netlink = Netlink::open()?;
        let links: Vec<Link> = config
            .ports
            .iter()
            .map(|port| find_link(&mut netlink, &port.interface))
            .collect::<Result<_>>()?;
        let identity = config.identity();
        let (earlier_maps, writes) = inheritance(instance, identity)?.unzip();
        let loaded =
            Kernel::succeed(&config.compiled, instance, config.xdp, identity, earlier_maps.as_ref(), weave)?;
        loaded.forget_link_states();
        loaded.set_port(CPU_PORT, CONTROL_PLANE, None);
        loaded.set_port(HOST_PORT, HOST, None);
        loaded.plug_in(&config.ports, &Vec::from_iter(links.iter().map(|link| Some(link.index))))?;
        let (program, adopted) = (config.compiled.program.clone(), writes.is_some());
        let controller = match writes {
            Some(writes) => Controller::resume(program, loaded, writes),
            None => Controller::new(program, loaded),
        };
        let mut controller = controller.map_err(Error::msg)?;
        if let Some((origin, text)) = config.commands.as_ref().filter(|_| !adopted) {
            controller.batch(|batch| batch.script(origin, text)).map_err(Error::msg)?;
        }
        let notes = Notes::begin(controller.device.platform.tc.maps(), controller.config());
        let (warn, late_warnings) = channel();
        controller.device.platform.notes =
            Some((notes.context("cannot note the entries for a restart")?, warn));
        let events = controller.device.platform.fd().try_clone_to_owned()?;
        let shared = Arc::new(Shared::new(controller));
        let react = |library| {
            Loop::prepare(shared.clone(), Agent::load(&config.compiled.program, library)?, config.pacing)
        };
        let reactions = config.library.as_deref().map(react).transpose().map_err(|error| match adopted {
            true => {
                error.context("cannot go on from the earlier run, whose entries `intercrop detach` removes")
            }
            false => error,
        })?;

        let _lock = NamespaceLock::acquire(LOCK_WITHIN)?;
        let (mut chains, controller) = (Chains::open()?, shared.lock());
        let Kernel { tc, xdp, .. } = &controller.device.platform;
        let (stage, part) = xdp.as_ref().map_or((Stage::P4, tc), |xdp| (Stage::P4Xdp, xdp));
        let interfaces = Interfaces::new(&links, part.program_id(stage)?)?;
        let earlier = programs_of(instance, &mut chains)?;
        let attached = links.iter().try_for_each(|link| chains.attach(link.index, stage, part));
        // After a failure, a port that had an earlier program keeps the new one, since the old is gone.
        let is_wanted = |program: &Attached| match attached {
            Ok(()) => part.program_id(stage).is_ok_and(|id| id == program.program_id),
            Err(_) => earlier.iter().any(|old| (old.ifindex, old.stage) == (program.ifindex, program.stage)),
        };
        programs_of(instance, &mut chains)?
            .iter()
            .filter(|program| !is_wanted(program))
            .try_for_each(|program| chains.detach(program))?;
        let cure = if config.xdp { "; or run it without XDP" } else { "" };
        attached.map_err(|error| anyhow!("{error}{cure}"))?;
        if let Some(maps) = &earlier_maps {
            controller.device.inherit_losses(&memory_of(maps, &config.compiled.generated.layout)?);
        }

        let mut warnings: Vec<_> = config.compiled.warnings.lines().map(String::from).collect();
        warnings.extend(
            links
                .iter()
                .filter(|link| !link.admin_up)
                .map(|link| format!("{0} is down; `ip link set {0} up` lets it forward", link.name)),
        );
        if config.xdp && links.iter().any(|link| link.kind.as_deref() == Some("veth")) {
            warnings.push("under XDP, the far end of a veth needs `ethtool -K IFACE gro on tx off`, or its packets are lost".into());
        }
        if !earlier.is_empty() && !adopted {
            warnings.push("an earlier run had another program or other commands; its entries, counters and registers are gone".into());
        }
        let owner = controller.device.platform.tc.maps().only(&[])?;
        drop(controller);
        // Not before, since an earlier program's packets write the same cells and know nothing of our epochs.
        reactions.iter().for_each(Loop::begin_passes);
        Ok(Self {
            controller: shared,
            reactions,
            events,
            owner,
            warnings,
            late_warnings,
            config: config.clone(),
            adopted,
            sweeper: Sweeper::default(),
            is_tracing: false,
            instance: instance.clone(),
            hooks: chains.mechanism(),
            interfaces,
            port_problem: None,
        })
    }

    pub fn replicated_registers(&self) -> Result<Vec<ReplicatedRegister>> {
        ReplicatedRegister::all(&self.config.compiled, &self.controller.lock().device.platform.tc)
    }

    /// Readable when the program has something for the control plane.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }

    /// Withdraws a trace that nobody waits for. With nothing to do, it leaves the lock to the reactions.
    pub fn take_events(&mut self, is_tracing: bool) -> Vec<Event> {
        if std::mem::replace(&mut self.is_tracing, is_tracing) && !is_tracing {
            self.controller.lock().device.request_trace(0);
        }
        match poll(&mut [PollFd::new(self.fd(), PollFlags::POLLIN)], 0u8) {
            Ok(0) => Vec::new(),
            _ => self.controller.lock().device.events(),
        }
    }

    /// Call it several times a second, since it also stops C that hangs.
    pub fn poll(&mut self) -> Progress<ReactionEvent> {
        let (warnings, stopping) =
            (std::mem::take(&mut self.warnings), self.owner.is_stopping().unwrap_or(false));
        let mut progress = Progress { warnings, stopping, ..Progress::default() };
        progress.warnings.extend(self.late_warnings.try_iter());
        if let Err(error) = self.inspect_ports(&mut progress.warnings) {
            let problem = format!("{error:#}");
            progress.warnings.extend((self.port_problem.as_ref() != Some(&problem)).then(|| problem.clone()));
            self.port_problem = Some(problem);
        }
        match self.reactions.as_mut().and_then(Loop::watch) {
            Some(Notice::Stopped(state, message)) => progress.events.push(ReactionEvent::new(state, message)),
            Some(Notice::Refused(message)) => progress.warnings.push(message),
            None => {}
        }
        progress
    }

    /// And the mechanism of the tc hooks.
    pub fn status(&self) -> (Status, Mechanism) {
        let (malleables, controller) = (self.malleables(), self.controller.lock());
        let Controller { program, device, .. } = &*controller;
        let tables = program.tables.iter().zip(&controller.config().tables);
        let ports = self.config.ports.iter();
        let status = Status {
            program: Some(self.config.path.display().to_string()),
            xdp: self.config.xdp,
            ports: ports
                .map(|port| PortStatus {
                    port: Some(port.number),
                    interface: port.interface.clone(),
                    rate_bps: port.rate.map(|rate| rate.bits_per_second()),
                })
                .collect(),
            tables: tables
                .map(|(table, config)| TableStatus {
                    name: table.name.clone(),
                    entries: config.count(),
                    size: table.size,
                })
                .collect(),
            drops: loss_names(program).into_iter().zip(device.losses()).collect(),
            malleables,
            reactions: self.reactions.as_ref().map(Loop::status),
        };
        (status, self.hooks)
    }

    pub fn stop(self) -> Result<()> {
        // Not `detach`, which would also remove a successor's programs.
        let _lock = NamespaceLock::acquire(LOCK_WITHIN).ok();
        let controller = self.controller.lock();
        let (mut chains, Kernel { tc, xdp, .. }) = (Chains::open()?, &controller.device.platform);
        let id = xdp.as_ref().map_or(tc.program_id(Stage::P4), |xdp| xdp.program_id(Stage::P4Xdp))?;
        let ours = programs_of(&self.instance, &mut chains)?;
        Ok(ours
            .iter()
            .filter(|program| program.program_id == id)
            .try_for_each(|program| chains.detach(program))?)
    }
}

/// The maps and the writes of the instance's earlier program, if it has this identity.
fn inheritance(instance: &InstanceName, identity: u64) -> Result<Option<(Maps, Vec<Write>)>> {
    let earlier = programs_of(instance, &mut Chains::open()?)?;
    // A start that was killed halfway leaves two programs, and the later one has all that the other had.
    let Some(latest) = earlier.iter().max_by_key(|program| program.program_id) else { return Ok(None) };
    let maps = latest.maps()?;
    let writes = (maps.owner()?.layout == identity).then(|| Notes::read(&maps).ok()).flatten();
    Ok(writes.map(|writes| (maps, writes)))
}

fn programs_of(instance: &InstanceName, chains: &mut Chains) -> Result<Vec<Attached>> {
    let all = chains.survey()?.into_iter();
    Ok(all
        .filter(|program| program.instance == *instance && matches!(program.stage, Stage::P4 | Stage::P4Xdp))
        .collect())
}

/// Removes the instance's programs, and tells its daemon, if it has one.
pub fn detach(instance: &InstanceName) -> Result<()> {
    // Better to race another process than to stay attached.
    let _lock = NamespaceLock::acquire(LOCK_WITHIN).ok();
    let mut chains = Chains::open()?;
    for program in programs_of(instance, &mut chains)? {
        program.maps()?.set_stopping(true)?;
        chains.detach(&program)?;
    }
    Ok(())
}

pub fn status_without_daemon(instance: &InstanceName) -> Result<Option<(Status, Mechanism)>> {
    let (programs, mut netlink) = (programs_of(instance, &mut Chains::open()?)?, Netlink::open()?);
    let ports = programs
        .iter()
        .map(|program| PortStatus {
            port: None,
            interface: netlink.link_label(program.ifindex),
            rate_bps: None,
        })
        .collect();
    Ok(programs
        .first()
        .map(|first| (Status { xdp: first.stage.is_xdp(), ports, ..Status::default() }, first.mechanism())))
}
