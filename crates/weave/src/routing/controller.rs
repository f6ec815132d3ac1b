//! Keeps one node's failover tables in step with its routes, its peers and their adverts.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use anyhow::Result;
use intercrop_wire::{Prefix, PrefixTable};
use serde::{Deserialize, Serialize};

use super::advert::Advert;
use super::coverage::{Coverage, Limit};
use super::fib::Fib;
use super::neighbours::{Neighbours, PeerNames, peer_of};
use super::plan::{Plan, Planner, Port};
use super::record::Record;
use super::tables::Tables;
use super::withdrawn::Withdrawn;
use super::{MILLISECOND, NodeId, SECOND, Time};
use crate::abi;
use crate::state::{Slot, State};

/// Adverts that arrive together are planned together.
const PLAN_INTERVAL: Time = 5 * MILLISECOND;
const HOUSEKEEPING_INTERVAL: Time = SECOND;

/// Where the controller's decisions go, apart from the shared [`State`].
pub trait Outlet {
    /// Maps a prefix to a group, or with `None` removes it.
    fn set_route(&mut self, prefix: Prefix, group: Option<u32>) -> Result<()>;
    /// Sends records to a port's peer. They may be lost.
    fn post(&mut self, slot: Slot, records: &[u8]);
    /// Keeps a memo for [`Controller::resume`].
    fn save(&mut self, memo: &[u8]);
}

/// What a successor needs, so that it changes no number's meaning and waits for no peer.
#[derive(Debug, Serialize, Deserialize)]
struct Memory {
    epoch: u32,
    tables: Tables,
    withdrawn: Withdrawn,
    neighbours: Neighbours,
    /// By interface index.
    coverage: BTreeMap<u32, Coverage>,
    carried: BTreeMap<u16, Vec<u32>>,
}

#[derive(Debug)]
pub struct Controller {
    memory: Memory,
    fib: Fib,
    ports: BTreeMap<u32, Port>,
    /// The suspect and the down interfaces, when the withdrawn prefixes were last reviewed.
    troubled: [BTreeSet<u32>; 2],
    installed: PrefixTable<u32>,
    plan_wanted: bool,
    save_wanted: bool,
    next_plan: Time,
    next_housekeeping: Time,
    malformed_records: u64,
}

impl Controller {
    /// `epoch` must be random and not zero, and the route map empty.
    pub fn new(epoch: u32) -> Self {
        let memory = Memory {
            epoch,
            tables: Tables::new(),
            withdrawn: Withdrawn::default(),
            neighbours: Neighbours::default(),
            coverage: BTreeMap::new(),
            carried: BTreeMap::new(),
        };
        Self::with(memory, PrefixTable::default())
    }

    /// Carries on from a saved memo, with `installed` in the route map. `None` if it is unreadable.
    pub fn resume(memo: &[u8], installed: PrefixTable<u32>) -> Option<Self> {
        postcard::from_bytes(memo).ok().map(|memory| Self::with(memory, installed))
    }

    fn with(memory: Memory, installed: PrefixTable<u32>) -> Self {
        Self {
            memory,
            fib: Fib::default(),
            ports: BTreeMap::new(),
            troubled: Default::default(),
            installed,
            plan_wanted: true,
            save_wanted: true,
            next_plan: 0,
            next_housekeeping: 0,
            malformed_records: 0,
        }
    }

    /// What peers will call this node and its ports.
    pub fn set_names(&mut self, node: String, ports: BTreeMap<Slot, String>) {
        self.memory.neighbours.own_names = (node, ports);
    }

    pub fn set_fib(&mut self, fib: Fib, now: Time) {
        if fib != self.fib {
            self.memory.withdrawn.compare(&self.fib, &fib, now);
            self.fib = fib;
            self.plan_wanted = true;
        }
    }

    /// Takes the records of a frame that `node`, the peer of port `slot`, sent.
    pub fn receive(&mut self, slot: Slot, node: NodeId, records: &[u8]) {
        let Some(records) = Record::decode_all(records) else {
            self.malformed_records += 1;
            return;
        };
        let learnt = self.memory.neighbours.receive((slot, node), records);
        self.plan_wanted |= learnt.advert;
        self.save_wanted |= learnt.worth_saving;
    }

    /// Does what is due, and returns when to call again. Call it after any event or input, too.
    pub fn poll(&mut self, now: Time, state: &State, outlet: &mut impl Outlet) -> Result<Time> {
        let ports: Vec<abi::port> = state.ports().collect();
        self.follow_peers(&ports);
        self.review_withdrawn(now, &ports);
        if now >= self.next_housekeeping {
            self.next_housekeeping = now + HOUSEKEEPING_INTERVAL;
            let freed = self.memory.tables.expire(now, state);
            self.plan_wanted |= freed && self.memory.tables.full;
            self.save_wanted |= freed;
        }
        if self.plan_wanted && now >= self.next_plan {
            self.next_plan = now + PLAN_INTERVAL;
            self.replan(now, state, outlet)?;
            self.plan_wanted = false;
        }
        if state.steering().metric != 0 {
            state.renew_steering();
        }
        if self.plan_wanted {
            return Ok(self.next_plan);
        }
        if self.save_wanted {
            self.save(outlet);
        }
        Ok(self.memory.neighbours.speak(now, &ports, state, outlet).min(self.next_housekeeping))
    }

    fn review_withdrawn(&mut self, now: Time, ports: &[abi::port]) {
        let in_state = |state| -> BTreeSet<u32> {
            ports
                .iter()
                .filter(|port| u32::from(port.link.state) == state)
                .map(|port| port.settings.ifindex)
                .collect()
        };
        let troubled = [abi::LINK_SUSPECT, abi::LINK_DOWN].map(in_state);
        if self.plan_wanted || troubled != self.troubled || now >= self.next_housekeeping {
            let [suspect, down] = &troubled;
            let failed = |ifindex| down.contains(&ifindex) || self.fib.dark.contains(&ifindex);
            let doubtful = |ifindex| failed(ifindex) || suspect.contains(&ifindex);
            self.plan_wanted |= self.memory.withdrawn.review(now, failed, doubtful);
            self.troubled = troubled;
        }
    }

    fn follow_peers(&mut self, ports: &[abi::port]) {
        let port = |port: &abi::port| {
            (port.settings.ifindex, Port { slot: port.settings.slot, peer: peer_of(port) })
        };
        let planned: BTreeMap<u32, Port> = ports.iter().map(port).collect();
        self.plan_wanted |= planned != self.ports;
        self.ports = planned;
        self.memory.neighbours.follow(ports);
    }

    fn replan(&mut self, now: Time, state: &State, outlet: &mut impl Outlet) -> Result<()> {
        let Memory { epoch, tables, withdrawn, neighbours, .. } = &mut self.memory;
        let (epoch, settings) = (*epoch, state.settings());
        tables.begin_plan(now);
        let Plan { routes, seen, views, coverage, carried } = Planner {
            node: settings.node,
            fib: &self.fib,
            withdrawn: withdrawn.table(),
            ports: &self.ports,
            adverts: neighbours.adverts(),
            tables,
            steering: state.steering(),
        }
        .plan();

        // A node that only observes must not make its neighbours move traffic either.
        neighbours.offer(epoch, |node| match settings.observe {
            0 => Advert::for_reader(epoch, node, &seen, &views),
            _ => Some(Advert::empty(epoch)),
        });
        self.set_coverage(coverage);
        self.memory.carried = carried;

        // Saved first: a successor must know every number that the route map can hold.
        self.save(outlet);
        state.set_exemptions(&self.fib.exemptions.list);
        self.memory.tables.write(state);
        self.install(routes, outlet)?;
        state.change_settings(|settings| settings.epoch = epoch);
        let adverts = self.memory.neighbours.adverts();
        let steered =
            if state.steering().metric == 0 { BTreeSet::new() } else { self.memory.tables.steered_ports() };
        for port in self.ports.values() {
            let advert = port.peer.and_then(|node| adverts.get(&node));
            state.change_port(port.slot, |settings| {
                settings.peer_epoch = advert.map_or(0, |advert| advert.epoch);
                settings.steers = steered.contains(&port.slot).into();
            });
        }
        Ok(())
    }

    fn set_coverage(&mut self, mut coverage: BTreeMap<u32, Coverage>) {
        let exemptions = &self.fib.exemptions;
        let full = self.memory.tables.full || exemptions.list.len() > abi::MAX_EXEMPTIONS as usize;
        let covered = self.ports.keys().map(|ifindex| {
            let mut link = coverage.remove(ifindex).unwrap_or_default();
            let limits = [
                (link.prefixes == 0, Limit::NoRoutes),
                (exemptions.policy_ports.contains(ifindex), Limit::PolicyRouting),
                (exemptions.masquerading_ports.contains(ifindex), Limit::Nat),
                (full, Limit::TablesFull),
                (self.fib.bundled.contains(ifindex), Limit::Bundled),
            ];
            link.limits.extend(limits.into_iter().filter_map(|(applies, limit)| applies.then_some(limit)));
            (*ifindex, link)
        });
        self.memory.coverage = covered.collect();
    }

    /// Writes only the differences, and longer prefixes first, so that none falls into a shorter one.
    fn install(&mut self, routes: PrefixTable<u32>, outlet: &mut impl Outlet) -> Result<()> {
        for entry @ &(prefix, group) in routes.entries().iter().rev() {
            if self.installed.lookup(&prefix) != Some(entry) {
                outlet.set_route(prefix, Some(group))?;
            }
        }
        for &(prefix, _) in self.installed.entries() {
            if routes.lookup(&prefix).is_none_or(|(kept, _)| *kept != prefix) {
                outlet.set_route(prefix, None)?;
            }
        }
        self.installed = routes;
        Ok(())
    }

    fn save(&mut self, outlet: &mut impl Outlet) {
        self.save_wanted = false;
        outlet.save(&postcard::to_allocvec(&self.memory).unwrap_or_default());
    }

    /// Whether the tables reflect our routes and those of every peer in reach, and each of them has ours.
    pub fn settled(&self, state: &State) -> bool {
        !self.plan_wanted && self.memory.neighbours.settled(state)
    }

    /// By interface index: what was planned, less the backups that have since failed.
    pub fn coverage(&self, state: &State) -> BTreeMap<u32, Coverage> {
        let mut stranded: BTreeMap<u32, BTreeSet<u32>> = BTreeMap::new();
        for (group, ifindex) in self.memory.tables.last_paths(state) {
            stranded
                .entry(ifindex)
                .or_default()
                .extend(self.memory.carried.get(&group).into_iter().flatten());
        }
        let mut coverage = self.memory.coverage.clone();
        for (ifindex, link) in &mut coverage {
            if let Some(routes) = stranded.get(ifindex).filter(|routes| !routes.is_empty()) {
                link.prefixes_without_backup =
                    link.prefixes.min(link.prefixes_without_backup + routes.len() as u64);
                link.limits.insert(Limit::BackupDown);
            }
        }
        coverage
    }

    /// The group that carries an address, and whether that may be an anycast one.
    pub(crate) fn group_of(&self, address: IpAddr) -> Option<(u32, bool)> {
        let &(_, group) = self.installed.lookup(&Prefix::host(address))?;
        Some((group, self.memory.tables.is_anycast(group)))
    }

    pub fn peer_names(&self, slot: Slot, node: NodeId) -> Option<&PeerNames> {
        self.memory.neighbours.names((slot, node))
    }

    /// Whether this neighbour gets no news of our losses, because our advert for it is too large.
    pub fn is_untold(&self, node: NodeId) -> bool {
        self.memory.neighbours.is_untold(node)
    }

    pub fn malformed_records(&self) -> u64 {
        self.malformed_records
    }
}
