//! The parts that an instance can run, in any mix, behind one face.
//!
//! A new part needs a module here, a field in [`Parts`], a line in [`KINDS`], its section in
//! [`Config`] and its field in [`StatusReport`].

mod balance;
mod p4;
mod replication;
mod snapshot;
mod weave;

use std::collections::BTreeSet;
use std::os::fd::BorrowedFd;

use anyhow::{Result, ensure};
use intercrop_balance::kernel::{Gateway, Member};
use intercrop_datapath::{Chains, InstanceName, RESTART_ADVICE, Stage};
use intercrop_linux::privileges;

use crate::config::Config;
use crate::control::{Event, StatusReport};

/// What one round of polls found. A part may only shorten its timeout.
pub type Progress = intercrop_datapath::Progress<Event>;

/// A running part. Dropping it leaves its kernel side working.
trait Part {
    /// What it does, for the log, as in "weaving eth0".
    fn summary(&self) -> String;

    /// Whether its kernel side was already running when it started.
    fn adopted(&self) -> bool;

    /// Does whatever is due, without waiting. What goes wrong is a warning, and is tried again.
    fn poll(&mut self, progress: &mut Progress);

    /// The descriptors that become readable when it has work.
    fn fds(&self) -> Vec<BorrowedFd<'_>>;

    /// Fills in its own fields, and `hooks`.
    fn describe(&mut self, report: &mut StatusReport);

    /// Refuses a configuration that it could not take on. Changes nothing.
    fn check_reload(&mut self, config: &Config) -> Result<()>;

    /// Takes on a configuration that every part has checked. Returns a line for each difference.
    fn reload(&mut self, config: &Config) -> Result<Vec<String>>;

    /// A planned stop: removes all that it has in the kernel, and returns its last events.
    fn stop(self: Box<Self>) -> Result<Vec<Event>>;
}

/// What can be done about a part with no daemon's help.
struct Kind {
    /// Its section in the file.
    section: &'static str,
    configured: fn(&Config) -> bool,
    /// Removes all that it has in the kernel, which may be nothing. Its daemon then exits.
    detach: fn(&InstanceName) -> Result<()>,
    /// As [`Part::describe`], from the kernel. Returns whether it found anything.
    describe: fn(&InstanceName, &mut StatusReport) -> Result<bool>,
}

const KINDS: &[Kind] = &[weave::KIND, snapshot::KIND, balance::MEMBER, balance::BALANCER, p4::KIND];

#[derive(Default)]
pub struct Parts {
    pub weave: Option<weave::Weave>,
    pub member: Option<Member>,
    pub balancer: Option<Gateway>,
    pub p4: Option<p4::P4>,
    pub snapshot: Option<snapshot::Snapshots>,
    replication: Option<replication::Replication>,
}

impl Parts {
    /// Starts or adopts the configured parts, and removes any other that an earlier run left.
    /// On failure, only what was adopted stays.
    pub fn start(config: &Config) -> Result<Self> {
        let mut parts = Self::default();
        match parts.start_each(config) {
            Ok(()) => Ok(parts),
            Err(error) => {
                // The first failure is the one to report.
                parts.into_all().filter(|part| !part.adopted()).for_each(|part| drop(part.stop()));
                Err(error)
            }
        }
    }

    fn start_each(&mut self, config: &Config) -> Result<()> {
        let name = &config.name;
        self.weave = config.weave.as_ref().map(|section| weave::Weave::start(name, section)).transpose()?;
        // The gateway comes first and goes last: with a member's VIPs alone, the kernel resets other backends' connections.
        let start_gateway = |section| Gateway::start_before(config.member.as_ref(), name, section);
        self.balancer = config.balancer.as_ref().map(start_gateway).transpose()?;
        self.member = config.member.as_ref().map(|section| Member::start(name, section)).transpose()?;
        let lent = self.weave.as_ref().map_or(Ok(None), |weave| weave.weaver.maps_for_program())?;
        self.p4 =
            config.p4.as_ref().map(|section| p4::P4::start(name, section, lent.as_ref())).transpose()?;
        self.weave.iter().for_each(|weave| weave.weaver.admit_program());
        if let Some(p4::P4 { switch }) = &self.p4 {
            let registers = Some(switch.replicated_registers()?).filter(|registers| !registers.is_empty());
            self.replication =
                registers.map(|all| replication::Replication::new(all, switch.adopted)).transpose()?;
        }
        // After the balancer, to which it hands its marks.
        self.snapshot = snapshot::Snapshots::start(config)?;
        if privileges::require_datapath().is_err() {
            return Ok(());
        }
        KINDS.iter().filter(|kind| !(kind.configured)(config)).try_for_each(|kind| (kind.detach)(name))
    }

    fn all(&self) -> impl Iterator<Item = &dyn Part> {
        [
            self.weave.as_ref().map(|part| part as &dyn Part),
            self.member.as_ref().map(|part| part as _),
            self.balancer.as_ref().map(|part| part as _),
            self.p4.as_ref().map(|part| part as _),
            self.snapshot.as_ref().map(|part| part as _),
        ]
        .into_iter()
        .flatten()
    }

    fn all_mut(&mut self) -> impl Iterator<Item = &mut dyn Part> {
        [
            self.weave.as_mut().map(|part| part as &mut dyn Part),
            self.member.as_mut().map(|part| part as _),
            self.balancer.as_mut().map(|part| part as _),
            self.p4.as_mut().map(|part| part as _),
            self.snapshot.as_mut().map(|part| part as _),
        ]
        .into_iter()
        .flatten()
    }

    /// In the order in which to stop them.
    fn into_all(self) -> impl Iterator<Item = Box<dyn Part>> {
        [
            self.snapshot.map(|part| Box::new(part) as Box<dyn Part>),
            self.member.map(|part| Box::new(part) as _),
            self.p4.map(|part| Box::new(part) as _),
            self.balancer.map(|part| Box::new(part) as _),
            self.weave.map(|part| Box::new(part) as _),
        ]
        .into_iter()
        .flatten()
    }

    pub fn summaries(&self) -> impl Iterator<Item = String> {
        self.all()
            .map(|part| part.summary() + if part.adopted() { ", adopted from an earlier run" } else { "" })
    }

    pub fn poll(&mut self) -> Progress {
        let mut progress = Progress::default();
        let replicas = self.weave.as_mut().and_then(|weave| weave.weaver.applications.replicas.as_mut());
        if let Some((replication, replicas)) = self.replication.as_mut().zip(replicas) {
            replication.poll(replicas, &mut progress);
        }
        self.all_mut().for_each(|part| part.poll(&mut progress));
        progress
    }

    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.all().flat_map(Part::fds)
    }

    pub fn status(&mut self, instance: &InstanceName) -> StatusReport {
        let mut report = StatusReport::new(instance, true);
        self.all_mut().for_each(|part| part.describe(&mut report));
        report
    }

    /// Moves from the configuration `old` to `new`, or refuses it and changes nothing.
    pub fn reload(&mut self, old: &Config, new: &Config) -> Result<Vec<String>> {
        for Kind { section, configured, .. } in KINDS {
            ensure!(
                configured(old) == configured(new),
                "a reload cannot add or remove [{section}]; {RESTART_ADVICE}"
            );
        }
        self.all_mut().try_for_each(|part| part.check_reload(new))?;
        let changes: Result<Vec<_>> = self.all_mut().map(|part| part.reload(new)).collect();
        if changes.is_err() {
            // The kernel refused what the checks could not foresee. The parts before that one go back.
            self.all_mut().for_each(|part| drop(part.reload(old)));
        }
        Ok(changes?.concat())
    }

    /// Stops every part, even if one fails to.
    pub fn stop(self) -> Result<Vec<Event>> {
        let outcomes: Vec<_> = self.into_all().map(Part::stop).collect();
        Ok(outcomes.into_iter().collect::<Result<Vec<_>>>()?.concat())
    }
}

/// The instances that have programs in this namespace, with or without a daemon.
pub fn instances_in_kernel() -> Result<BTreeSet<InstanceName>> {
    let programs = Chains::open()?.survey()?.into_iter();
    Ok(programs.filter(|program| program.stage != Stage::Wire).map(|program| program.instance).collect())
}

/// `None` if the instance has nothing in the kernel.
pub fn status_without_daemon(instance: &InstanceName) -> Result<Option<StatusReport>> {
    let (mut report, mut found) = (StatusReport::new(instance, false), false);
    for kind in KINDS {
        found |= (kind.describe)(instance, &mut report)?;
    }
    Ok(found.then_some(report))
}

/// Removes every part, even if one fails to go.
pub fn detach(instance: &InstanceName) -> Result<()> {
    let outcomes: Vec<_> = KINDS.iter().map(|kind| (kind.detach)(instance)).collect();
    outcomes.into_iter().collect()
}
