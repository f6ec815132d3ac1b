//! A running gateway: starts or adopts it, keeps it whole, reloads it and removes it.

mod checker;
mod interfaces;
mod local_check;
mod report;
mod rings;
mod service;
mod services;
mod tables;
mod tunnel_socket;
mod ways;

use std::os::fd::BorrowedFd;

use anyhow::{Result, ensure};
use intercrop_datapath::{InstanceName, Mechanism, RESTART_ADVICE, Stage};

use super::hooks::Hooks;
use super::installation::{Blueprint, Inheritance, Installation, remove};
use super::problems::Symptom;
use super::{Progress, now, random};
use crate::status::{self, Explanation, Flow};
use crate::{abi, config};
use checker::Checker;
use interfaces::{Interfaces, STAGES};
use services::Services;
use tables::Tables;
use tunnel_socket::TunnelSocket;
use ways::Ways;

const BLUEPRINT: Blueprint = Blueprint {
    section: "balancer",
    object: include_bytes!(concat!(env!("OUT_DIR"), "/gateway.bpf.o")),
    layout: abi::GATEWAY_LAYOUT,
    stages: STAGES,
    heeds: |changes| changes != Default::default(),
};

/// Dropping it leaves the kernel side working.
pub struct Gateway {
    pub kernel: Installation,
    config: config::Gateway,
    tables: Tables,
    interfaces: Interfaces,
    services: Services,
    checker: Checker,
    /// For the log, at the next poll.
    notices: Vec<String>,
    full_table: Symptom,
    narrow_underlay: Symptom,
}

impl Gateway {
    /// Starts balancing, or adopts what an earlier run left. On failure nothing new stays attached.
    pub fn start(instance: &InstanceName, config: &config::Gateway) -> Result<Self> {
        Self::start_before(None, instance, config)
    }

    /// The same, counting on the VIPs of a member that starts before the first poll.
    pub fn start_before(
        member: Option<&config::Member>,
        instance: &InstanceName,
        config: &config::Gateway,
    ) -> Result<Self> {
        let sizes = [("flow_sets", tables::sets_for(config.max_flows))];
        let (kernel, _lock) = Installation::open(&BLUEPRINT, instance, &config.underlay, &sizes)?;
        let in_use = kernel.inheritance == Inheritance::Tables;
        let mut gateway = Self {
            config: config.clone(),
            tables: Tables::open(kernel.part.maps())?,
            checker: Checker::open(kernel.part.maps(), TunnelSocket::open(config)?)?,
            kernel,
            interfaces: Interfaces::default(),
            services: Services::default(),
            notices: Vec::new(),
            full_table: Symptom::default(),
            narrow_underlay: Symptom::default(),
        };
        let secret = random()?;
        if !in_use {
            gateway.tables.settle(config.max_flows, secret);
        }
        let is_resized = tables::sets_for(gateway.tables.max_flows()) != sizes[0].1;
        if gateway.kernel.adopted() && (!in_use || is_resized) {
            let cause = if is_resized { "max-flows has changed" } else { "another build laid it out" };
            gateway.notices.push(format!("the flow table starts empty, since {cause}"));
        }
        let applied = gateway.apply(config, in_use, member);
        // The table's size must be that of whichever programs are attached, even after a failure.
        let ours = gateway.kernel.part.program_id(Stage::Balancer)?;
        if gateway.kernel.hooks.ours().any(|program| program.program_id == ours) {
            gateway.tables.settle(config.max_flows, secret);
        }
        applied.map(|()| gateway)
    }

    /// Tables that are in use change last, when nothing can fail any more. New ones are filled before a packet meets them.
    fn apply(
        &mut self,
        config: &config::Gateway,
        in_use: bool,
        coming: Option<&config::Member>,
    ) -> Result<()> {
        let (socket, mut ways) = (TunnelSocket::open(config)?, Ways::read(&mut self.kernel.hooks, config)?);
        ways.own_vips.extend(coming.iter().flat_map(|member| &member.vips));
        let (prepared, exits) = (self.services.prepare(config, &self.tables)?, ways.ifindexes());
        let mut attach = || self.interfaces.attach(&mut self.kernel.hooks, &self.kernel.part, config, &exits);
        if in_use {
            attach()?;
        }
        self.services.commit(config, prepared, ways, &self.tables, &mut self.checker);
        if !in_use {
            attach()?;
        }
        (self.config, self.checker.socket) = (config.clone(), socket);
        let counters = self.tables.counters().unwrap_or_default();
        self.full_table = Symptom::from_count(counters.untracked_packets);
        self.narrow_underlay = Symptom::from_count(counters.underlay_too_big);
        Ok(())
    }

    /// Refuses a configuration that [`Gateway::reload`] could not apply. Changes nothing.
    pub fn check_reload(&mut self, config: &config::Gateway) -> Result<()> {
        ensure!(
            config.max_flows == self.config.max_flows,
            "a reload cannot change max-flows; {RESTART_ADVICE}"
        );
        self.kernel.check_interfaces(&config.underlay)
    }

    /// Applies the differences, and returns them in words. On failure nothing has changed.
    pub fn reload(&mut self, config: &config::Gateway) -> Result<Vec<String>> {
        let _lock = self.kernel.begin_reload()?;
        self.check_reload(config)?;
        let changes = config.changes_from(&self.config);
        self.apply(config, true, None).map(|()| changes)
    }

    /// The descriptors to wait on between polls.
    pub fn fds(&self) -> [BorrowedFd<'_>; 2] {
        [self.kernel.fd(), self.checker.fd()]
    }

    /// Does whatever is due. Nothing that goes wrong here is fatal: it is tried again.
    pub fn poll(&mut self) -> Progress {
        let (mut progress, inspection) = self.kernel.begin_poll();
        progress.warnings.append(&mut self.notices);
        if let Some(inspection) = inspection {
            let found = self.inspect(&mut progress.warnings);
            self.kernel.end(inspection, found, &mut progress);
        }
        let next_check = self.services.check(&mut self.checker, &self.tables, now());
        progress.timeout = self.kernel.timeout(next_check);
        progress.events = std::mem::take(&mut self.services.events);
        progress
    }

    fn inspect(&mut self, warnings: &mut Vec<String>) -> Result<Vec<String>> {
        self.kernel.hooks.look()?;
        self.services.follow(Ways::read(&mut self.kernel.hooks, &self.config)?, &self.tables);
        self.services.watch_drains(&self.tables, now());
        let exits = self.services.ways.ifindexes();
        let mut problems = self.interfaces.inspect(
            &mut self.kernel.hooks,
            &self.kernel.part,
            &self.config,
            &exits,
            warnings,
        )?;
        let counters = self.tables.counters()?;
        if self.full_table.shows(counters.untracked_packets) {
            problems.push(
                "some flows find no room in the flow table, and rely on hashing; raise max-flows".to_owned(),
            );
        }
        if self.narrow_underlay.shows(counters.underlay_too_big) {
            let mtu = self.tables.reported_mtu();
            problems.push(format!(
                "a router finds wrapped packets too big; set mtu = {mtu} here and on the members"
            ));
        }
        problems.extend(self.services.ways.problems(&self.config));
        Ok(problems)
    }

    pub fn status(&self) -> Result<status::Gateway> {
        let mut status = report::status(&self.kernel.hooks, &self.tables)?;
        status.problems = Some(self.kernel.problems.list());
        status.interfaces = self.interfaces();
        for (shown, service) in status.services.iter_mut().zip(self.services.running.values()) {
            for (shown, backend) in shown.backends.iter_mut().zip(&service.backends) {
                let obstacle = self.services.ways.obstacle(service.config.key.vip, backend.address);
                shown.cause = obstacle.map(String::from).or(backend.record.cause.clone());
            }
        }
        Ok(status)
    }

    pub fn interfaces(&self) -> Vec<status::Interface> {
        report::interfaces(&self.kernel.hooks, &self.interfaces.reasons)
    }

    pub fn explain(&self, flow: Flow) -> Result<Explanation> {
        report::explain(&self.kernel.hooks, &self.tables, flow)
    }

    pub fn config(&self) -> &config::Gateway {
        &self.config
    }

    pub fn stop(mut self) -> Result<()> {
        remove(&mut self.kernel.hooks, |_| Ok(()))
    }
}

/// Removes all that the instance's gateway has in the kernel. Its daemon then exits.
pub fn detach(instance: &InstanceName) -> Result<()> {
    remove(&mut Hooks::open(instance, STAGES)?, |_| Ok(()))
}

/// A gateway that no daemon answers for.
pub struct Orphan {
    hooks: Hooks,
    tables: Tables,
}

impl Orphan {
    /// `None` if the instance has no gateway in the kernel.
    pub fn find(instance: &InstanceName) -> Result<Option<Self>> {
        let hooks = Hooks::open(instance, STAGES)?;
        let Some(maps) = hooks.readable_maps(abi::GATEWAY_LAYOUT)? else { return Ok(None) };
        Ok(Some(Self { tables: Tables::open(&maps)?, hooks }))
    }

    pub fn status(&self) -> Result<(status::Gateway, Mechanism)> {
        Ok((report::status(&self.hooks, &self.tables)?, self.hooks.mechanism()))
    }

    pub fn explain(&self, flow: Flow) -> Result<Explanation> {
        report::explain(&self.hooks, &self.tables, flow)
    }
}
