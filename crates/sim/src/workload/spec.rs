//! A `[[workload]]` table, and the checks that turn it into a [`Workload`].

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use intercrop_lab::scenario::{Traffic, Watch};
use intercrop_lab::topology::{Lane, Role, Topology, check_name};
use intercrop_wire::{Rate, Share, Size, Span};
use serde::Deserialize;

use super::capture::Capture;
use super::sizes::{LARGEST, Sizes};
use super::{Pairing, Shape, Workload};
use crate::engine::{NodeId, priority, wire_bytes};
use crate::transport::{ENDLESS, Protocol};
use crate::{Picos, Scenario};

const MAX_WORKLOADS: usize = 1_000;
const MAX_FLOWS: u32 = 1_000_000;
/// The engine's own figures stand under these.
const RESERVED: [&str; 3] = ["network", "port", "paths"];
/// A sender may offer this many times what its links carry.
const MOST_OVERLOAD: f64 = 100.0;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Spec {
    kind: Kind,
    name: Option<String>,
    from: Option<Nodes>,
    to: Option<Nodes>,
    #[serde(default)]
    start: Span,
    stop: Option<Span>,
    priority: Option<u8>,
    pairing: Option<Pairing>,
    transport: Option<Protocol>,
    rate: Option<Rate>,
    load: Option<Share>,
    packets_per_s: Option<f64>,
    packet_size: Option<Size>,
    flows: Option<u32>,
    new_flows: Option<Share>,
    size: Option<Size>,
    sizes: Option<String>,
    senders: Option<u32>,
    every: Option<Span>,
    file: Option<PathBuf>,
    speed: Option<f64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    #[default]
    Constant,
    Poisson,
    Bulk,
    Flows,
    Incast,
    Replay,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(untagged, expecting = r#"nodes are a name, a range such as "h1..h8", or a list of these"#)]
pub enum Nodes {
    One(String),
    Many(Vec<String>),
}

/// The file's workloads, after those that the lab's `traffic` stands for.
pub fn resolve(specs: Vec<Spec>, scenario: &Scenario, exposed: &[Lane]) -> Result<Vec<Workload>> {
    ensure!(
        specs.len() <= MAX_WORKLOADS,
        "there are {} workloads, and the limit is {MAX_WORKLOADS}",
        specs.len()
    );
    let from_lab =
        scenario.traffic.iter().flat_map(|traffic| as_in_lab(traffic, scenario.watch.unwrap_or_default()));
    let positions = scenario.topology.nodes.iter().map(|node| node.name.as_str()).zip(0..).collect();
    let mut workloads: Vec<Workload> = Vec::new();
    for (spec, across) in
        from_lab.map(|spec| (spec, exposed)).chain(specs.into_iter().map(|spec| (spec, &[][..])))
    {
        let name = spec.name.clone().unwrap_or_else(|| spec.kind.name());
        check_name("workload", &name, 40)?;
        ensure!(
            !RESERVED.contains(&name.as_str()),
            "workload name {name:?} is reserved for the engine's figures"
        );
        ensure!(
            workloads.iter().all(|other| other.name != name),
            "two workloads are called {name}; give each its own name"
        );
        let resolved =
            spec.resolve(name.clone(), scenario, &positions).with_context(|| format!("workload {name}"))?;
        workloads.push(Workload { across: across.iter().map(|&lane| lane.into()).collect(), ..resolved });
    }
    Ok(workloads)
}

/// What `intercrop lab run` sends for each `watch`.
fn as_in_lab(traffic: &Traffic, watch: Watch) -> Vec<Spec> {
    let named = |name: &str| Spec {
        name: Some(name.to_owned()),
        from: Some(Nodes::One(traffic.from.clone())),
        to: Some(Nodes::One(traffic.to.clone())),
        ..Spec::default()
    };
    let datagrams = |name, bytes, per_s| Spec {
        packet_size: Some(Size(bytes)),
        packets_per_s: Some(per_s),
        ..named(name)
    };
    let bits_per_s = traffic.rate.map_or(80e6, |rate| rate.bits_per_second() as f64);
    match watch {
        Watch::Transfer => {
            vec![
                Spec { kind: Kind::Bulk, rate: traffic.rate, ..named("transfer") },
                datagrams("probe", 44, 10_000.0),
            ]
        }
        Watch::Loss | Watch::Clocks => {
            vec![Spec { flows: Some(4), ..datagrams("traffic", 500, bits_per_s / 4_000.0) }]
        }
    }
}

impl Nodes {
    pub fn resolve(&self, topology: &Topology) -> Result<Vec<NodeId>> {
        find(Some(self), topology, &HashMap::new())
    }
}

impl Kind {
    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

impl Spec {
    fn resolve(
        self,
        name: String,
        scenario: &Scenario,
        positions: &HashMap<&str, NodeId>,
    ) -> Result<Workload> {
        self.check_keys()?;
        let nodes =
            |key, given: &Option<Nodes>| find(given.as_ref(), &scenario.topology, positions).context(key);
        let (from, to) = (nodes("from", &self.from)?, nodes("to", &self.to)?);
        // Where one side is a single node, it is left out of the other.
        let without = |nodes: &[NodeId], other: &[NodeId]| {
            nodes.iter().copied().filter(|&node| other != [node]).collect()
        };
        let (from, to): (Vec<_>, Vec<_>) = (without(&from, &to), without(&to, &from));
        ensure!(!from.is_empty(), "from and to are the same node; name two different ones");
        let (start, stop) = (Picos::from(self.start), self.stop.map_or(Picos::NEVER, Picos::from));
        ensure!(
            start < scenario.duration,
            "start {start} does not come before the end, at {}",
            scenario.duration
        );
        ensure!(start < stop, "stop {stop} does not come after start {start}");
        let priority = self.priority.unwrap_or(priority::DEFAULT);
        ensure!(
            (priority::DEFAULT..priority::ABOVE_USERS).contains(&priority),
            "priority is {priority}; it must be 1 to 6"
        );
        let protocol = self.transport.unwrap_or(scenario.transport.kind);
        let usual = if self.kind == Kind::Flows { Pairing::Random } else { Pairing::Permutation };
        let shape = self.shape(scenario, &from, &to, protocol)?;
        let pairing = self.pairing.unwrap_or(usual);
        if pairing == Pairing::InOrder {
            let same = from.iter().zip(to.iter().cycle()).find(|(sender, receiver)| sender == receiver);
            if let Some((&node, _)) = same {
                bail!("in order, {} would send to itself", scenario.topology.nodes[node as usize].name);
            }
        }
        Ok(Workload { name, shape, from, to, pairing, start, stop, priority, protocol, across: Vec::new() })
    }

    fn check_keys(&self) -> Result<()> {
        use Kind::{Bulk, Constant, Flows, Incast, Poisson, Replay};
        let keys: [(&str, bool, &[Kind]); 14] = [
            ("pairing", self.pairing.is_some(), &[Constant, Poisson, Bulk, Flows]),
            ("transport", self.transport.is_some(), &[Bulk, Flows, Incast]),
            ("rate", self.rate.is_some(), &[Constant, Poisson, Bulk, Flows]),
            ("load", self.load.is_some(), &[Constant, Poisson, Flows]),
            ("packets-per-s", self.packets_per_s.is_some(), &[Constant, Poisson]),
            ("packet-size", self.packet_size.is_some(), &[Constant, Poisson]),
            ("flows", self.flows.is_some(), &[Constant, Poisson, Bulk]),
            ("new-flows", self.new_flows.is_some(), &[Constant, Poisson]),
            ("size", self.size.is_some(), &[Bulk, Flows, Incast]),
            ("sizes", self.sizes.is_some(), &[Flows]),
            ("senders", self.senders.is_some(), &[Incast]),
            ("every", self.every.is_some(), &[Incast]),
            ("file", self.file.is_some(), &[Replay]),
            ("speed", self.speed.is_some(), &[Replay]),
        ];
        if let Some((key, _, kinds)) =
            keys.iter().find(|(_, is_given, kinds)| *is_given && !kinds.contains(&self.kind))
        {
            let kinds: Vec<_> = kinds.iter().map(|kind| kind.name()).collect();
            bail!("{key} belongs to kind = {}, not to {}", kinds.join(" or "), self.kind.name());
        }
        let size = self.size.unwrap_or(LARGEST);
        ensure!((1..=LARGEST.0).contains(&size.0), "size {size} is not within 1 B to {LARGEST}");
        Ok(())
    }

    fn shape(
        &self,
        scenario: &Scenario,
        from: &[NodeId],
        to: &[NodeId],
        protocol: Protocol,
    ) -> Result<Shape> {
        let flows = self.flows.unwrap_or(1);
        ensure!((1..=MAX_FLOWS).contains(&flows), "flows is {flows}; it must be 1 to {MAX_FLOWS}");
        let mtu = scenario.mtu;
        Ok(match self.kind {
            Kind::Constant | Kind::Poisson => {
                let size = self.packet_size.map_or(mtu.into(), |size| size.0);
                ensure!(
                    (1..=mtu.into()).contains(&size),
                    "packet-size is {size}; it must be 1 to the mtu, {mtu}"
                );
                let per_s = self.frequencies(scenario, from, wire_bytes(size as u32).into())?;
                let (is_random, new_flows) = (self.kind == Kind::Poisson, self.new_flows);
                Shape::Stream { size: size as u16, per_s, is_random, flows, new_flows }
            }
            Kind::Bulk => {
                Shape::Bulk { bytes: self.size.map_or(ENDLESS, |size| size.0), rate: self.rate, flows }
            }
            Kind::Flows => {
                let sizes = match (self.size, &self.sizes) {
                    (Some(size), None) => Sizes::fixed(size),
                    (None, Some(name)) => Sizes::load(name, &scenario.directory)?,
                    _ => bail!(
                        r#"give either size = "100KB", or sizes = "web-search", "data-mining" or a file"#
                    ),
                };
                let framed = super::framed_bytes(sizes.mean().ceil() as u64, mtu, protocol);
                Shape::Arrivals { per_s: self.frequencies(scenario, from, framed as f64)?, sizes }
            }
            Kind::Incast => {
                let bytes =
                    self.size.context(r#"say how much each sender answers, such as size = "64KB""#)?.0;
                let most = from.len() - usize::from(to.iter().any(|receiver| from.contains(receiver)));
                let senders = self.senders.map_or(most, |senders| senders as usize);
                ensure!((1..=most).contains(&senders), "senders is {senders}, and from allows 1 to {most}");
                let every = self.every.map(Picos::from);
                ensure!(
                    every.is_none_or(|every| every >= Picos::from_nanos(100)),
                    "every must be 100 ns or more"
                );
                Shape::Incast { bytes, senders, every }
            }
            Kind::Replay => {
                let file = self.file.as_ref().context(r#"name the capture, such as file = "trace.pcap""#)?;
                let (path, speed) = (scenario.directory.join(file), self.speed.unwrap_or(1.0));
                ensure!(
                    (1e-6..=1e9).contains(&speed),
                    "speed is {speed:?}; it must be 0.000001 to 1000000000"
                );
                Capture::open(&path)?
                    .next()?
                    .with_context(|| format!("{} holds no IP packet", path.display()))?;
                Shape::Replay { path, speed }
            }
        })
    }

    /// How many things a second each sender starts, if each takes `bytes` of the wire.
    fn frequencies(&self, scenario: &Scenario, senders: &[NodeId], bytes: f64) -> Result<Vec<f64>> {
        let topology = &scenario.topology;
        let mut fastest = vec![0.0f64; topology.nodes.len()];
        for lane in topology.lanes() {
            let rate = topology.link(lane).rate().map_or(0, Rate::bits_per_second);
            let fastest = &mut fastest[topology.sender(lane).node];
            *fastest = fastest.max(rate as f64);
        }
        let frequency = |&sender: &NodeId| {
            let full = fastest[sender as usize] / 8.0 / bytes;
            let per_s = match (self.rate, self.load, self.packets_per_s) {
                (Some(rate), None, None) => rate.bits_per_second() as f64 / 8.0 / bytes,
                (None, Some(load), None) => load.fraction() * full,
                (None, None, Some(per_s)) => per_s,
                _ => bail!(r#"give each sender's pace once, such as rate = "10G" or load = "60%""#),
            };
            ensure!(per_s > 0.0, "packets-per-s is {per_s:?}; it must be above 0");
            let name = &topology.nodes[sender as usize].name;
            ensure!(
                per_s <= MOST_OVERLOAD * full,
                "{name} would offer over {MOST_OVERLOAD} times what its link carries"
            );
            Ok(per_s)
        };
        senders.iter().map(frequency).collect()
    }
}

/// Without any, all hosts; or all routers if there are no hosts.
fn find(
    given: Option<&Nodes>,
    topology: &Topology,
    positions: &HashMap<&str, NodeId>,
) -> Result<Vec<NodeId>> {
    let names = match given {
        Some(Nodes::One(name)) => std::slice::from_ref(name),
        Some(Nodes::Many(names)) => names.as_slice(),
        None => {
            let with = |role| {
                (0..).zip(&topology.nodes).filter(move |(_, node)| node.role == role).map(|(at, _)| at)
            };
            let role = [Role::Host, Role::Router].into_iter().find(|&role| with(role).next().is_some());
            return Ok(with(role.context("there are no hosts or routers; name the nodes")?).collect());
        }
    };
    let position = |name: &str| match positions.get(name.trim()) {
        Some(&position) => Ok(position),
        None => topology.node(name.trim()).map(|position| position as NodeId),
    };
    let (mut nodes, mut is_named) = (Vec::new(), vec![false; topology.nodes.len()]);
    for name in names {
        let (first, last) = name.split_once("..").unwrap_or((name, name));
        let range = position(first)?..=position(last)?;
        ensure!(!range.is_empty(), "{name} runs backwards");
        for node in range {
            let is_repeat = std::mem::replace(&mut is_named[node as usize], true);
            ensure!(!is_repeat, "{} is named twice", topology.nodes[node as usize].name);
            nodes.push(node);
        }
    }
    (!nodes.is_empty()).then_some(nodes).ok_or_else(|| anyhow!("the list is empty"))
}
