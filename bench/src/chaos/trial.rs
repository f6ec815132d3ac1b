//! Runs one fault at a time under numbered packets, and keeps the score.
//!
//! A `down` is false unless the trial itself has broken that link, and then only one at each end is true.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use intercrop_lab::fault::{Effect, Place};
use intercrop_lab::snapshots::Site;
use intercrop_lab::traffic::{Arrivals, Probe, UdpFlow};
use intercrop_lab::{Lab, interrupt};
use nix::sys::signal::Signal;

use super::daemons::{Daemons, PATIENCE};
use super::leftovers::Inventory;
use super::network::{self, NODES};
use crate::rig::Rig;

const PROBE_INTERVAL: Duration = Duration::from_millis(1);

pub type Fault = fn(&mut Trial, &'static str) -> Result<()>;
/// A node and its port.
pub type End = (&'static str, String);

#[derive(Default)]
pub struct Score {
    pub restarts: BTreeMap<&'static str, usize>,
    pub restart_sent: u64,
    pub restart_lost: u64,
    pub faults: BTreeMap<&'static str, usize>,
    pub fault_sent: u64,
    pub fault_lost: u64,
    pub true_downs: u64,
    pub false_downs: u64,
    pub panics: usize,
}

pub struct Trial<'a> {
    pub site: &'a Site<'a>,
    pub lab: &'a Lab,
    pub daemons: Daemons<'a>,
    inventory: Inventory,
    flows: Vec<UdpFlow>,
    downs: BTreeMap<End, u64>,
    /// The ends of the links that have been broken since `downs` was read.
    broken: Vec<End>,
    score: Score,
}

impl<'a> Trial<'a> {
    /// Takes the place of the site's daemons.
    pub fn start(rig: &Rig, site: &'a Site<'a>, inventory: Inventory) -> Result<Self> {
        network::configure(rig, site)?;
        let mut daemons = Daemons::new(rig, site.lab)?;
        for node in NODES {
            site.stop(node, Signal::SIGKILL)?;
            daemons.launch(node)?;
        }
        NODES.into_iter().try_for_each(|node| daemons.await_answer(node))?;
        let (flows, downs, score) = (network::flows(site)?, BTreeMap::new(), Score::default());
        let mut trial =
            Self { site, lab: site.lab, daemons, inventory, flows, downs, broken: Vec::new(), score };
        trial.recover("the start")?;
        let pause = |_: &mut Self| interrupt::sleep(Duration::from_millis(100));
        let flows_well = || Ok(totals(&trial.probe(pause)?).1 == 0);
        ensure!(interrupt::wait_for(PATIENCE, flows_well)?, "packets are lost before any fault");
        Ok(trial)
    }

    /// With `is_cut`, one of the node's links is down from before the first packet until after the last.
    pub fn restart(
        &mut self,
        name: &'static str,
        node: &'static str,
        is_cut: bool,
        how: Fault,
    ) -> Result<()> {
        if is_cut {
            let ends = self.cut(node)?;
            self.await_down(&ends)?;
        }
        let arrivals = self.probe(|trial| how(trial, node).and_then(|()| trial.await_settled(node)))?;
        let (sent, lost) = totals(&arrivals);
        if let Some(first) = first_loss(&arrivals) {
            let cut = if is_cut { ", with a link cut," } else { "" };
            eprintln!("{name} on {node}{cut} lost {lost} packets; {first}");
        }
        *self.score.restarts.entry(name).or_default() += 1;
        self.score.restart_sent += sent;
        self.score.restart_lost += lost;
        self.recover(&format!("{name} on {node}"))
    }

    pub fn fault(&mut self, name: &'static str, node: &'static str, fault: Fault) -> Result<()> {
        let (sent, lost) = totals(&self.probe(|trial| fault(trial, node))?);
        if lost > 0 && self.broken.is_empty() {
            eprintln!("{name} on {node} lost {lost} packets");
        }
        *self.score.faults.entry(name).or_default() += 1;
        self.score.fault_sent += sent;
        self.score.fault_lost += lost;
        self.recover(&format!("{name} on {node}"))
    }

    /// Chooses one of the node's links, which the caller will break. The node's own end is first.
    pub fn condemn(&mut self, node: &'static str) -> [End; 2] {
        let ends = network::link_at(node);
        self.broken.extend(ends.clone());
        ends
    }

    /// It heals when the fault is over.
    pub fn cut(&mut self, node: &'static str) -> Result<[End; 2]> {
        let ends = self.condemn(node);
        self.lab.fault(Effect::Cut, Place::Link(node, &ends[0].1))?;
        Ok(ends)
    }

    pub fn await_down(&self, ends: &[End]) -> Result<()> {
        for (node, port) in ends {
            let is_down = || Ok(self.lab.quick_status(node)?.link(port)?.state == "down");
            ensure!(interrupt::wait_for(PATIENCE, is_down)?, "{node} has not noticed that {port} is broken");
        }
        Ok(())
    }

    pub fn await_settled(&mut self, node: &str) -> Result<()> {
        let is_settled = || Ok(self.lab.quick_status(node).is_ok_and(|status| status.settled));
        ensure!(interrupt::wait_for(PATIENCE, is_settled)?, "{node} has not settled");
        Ok(())
    }

    /// Since the last call.
    pub fn take_score(&mut self) -> Result<Score> {
        Ok(Score { panics: self.daemons.take_panics()?, ..std::mem::take(&mut self.score) })
    }

    pub fn finish(self) -> (Daemons<'a>, Inventory) {
        (self.daemons, self.inventory)
    }

    /// What each flow delivered while `job` ran.
    fn probe(&mut self, job: impl FnOnce(&mut Self) -> Result<()>) -> Result<Vec<Arrivals>> {
        let probe =
            Probe::start(self.flows.iter().map(UdpFlow::try_clone).collect::<Result<_>>()?, PROBE_INTERVAL);
        job(self)?;
        probe.stop()
    }

    /// Heals everything, waits for every link, and counts the downs.
    fn recover(&mut self, from: &str) -> Result<()> {
        self.lab.fault(Effect::Heal, Place::Everywhere)?;
        self.daemons.revive()?;
        self.inventory.note_programs(self.lab)?;
        let (mut downs, mut obstacle) = (BTreeMap::new(), None);
        interrupt::wait_for(PATIENCE, || {
            obstacle = None;
            for node in NODES {
                let status = self.lab.quick_status(node)?;
                obstacle = obstacle.take().or((!status.settled).then(|| format!("{node} has not settled")));
                for link in status.links {
                    if link.state != "up" {
                        obstacle = Some(format!("{node}'s link {} is {}", link.name, link.state));
                    }
                    downs.insert((node, link.name), link.downs);
                }
            }
            Ok(obstacle.is_none())
        })?;
        ensure!(obstacle.is_none(), "after {from}, {}", obstacle.unwrap_or_default());
        for (end, count) in &downs {
            let new = count.saturating_sub(self.downs.get(end).copied().unwrap_or(0));
            let true_ones = new.min(self.broken.iter().filter(|broken| *broken == end).count() as u64);
            if new > true_ones {
                eprintln!("{from} took {}'s link {} down", end.0, end.1);
            }
            self.score.true_downs += true_ones;
            self.score.false_downs += new - true_ones;
        }
        (self.downs, self.broken) = (downs, Vec::new());
        Ok(())
    }
}

/// The packets sent, and those lost.
fn totals(flows: &[Arrivals]) -> (u64, u64) {
    (flows.iter().map(|flow| flow.sent).sum(), flows.iter().map(Arrivals::lost).sum())
}

/// Its time is the monotonic clock's, by which `perf record -k monotonic -e skb:kfree_skb` can name the drop.
fn first_loss(flows: &[Arrivals]) -> Option<String> {
    let (index, flow) = flows.iter().enumerate().find(|(_, flow)| flow.lost() > 0)?;
    let arrived = BTreeMap::from_iter(flow.packets.iter().map(|packet| (packet.number, packet.sent)));
    let missing = (0..flow.sent).find(|number| !arrived.contains_key(number))?;
    let after = arrived.range(..missing).next_back().map_or(flow.sending.start, |(_, sent)| *sent);
    let seconds = Duration::from_nanos(after.as_nanos()).as_secs_f64();
    Some(format!("flow {index} first missed number {missing} of {}, sent after {seconds:.6}", flow.sent))
}
