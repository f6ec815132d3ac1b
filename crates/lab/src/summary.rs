//! A lab's nodes, links and counts at one moment, for `intercrop lab show`.

use std::fmt;
use std::net::IpAddr;

use intercrop_report::Table;
use intercrop_wire::{Rate, Share, Skew, Span};
use serde::Serialize;

use crate::topology::{Family, Lane, Link, Role};
use crate::weaving::Clocks;
use crate::{Counts, Lab, LaneFaults};

#[derive(Debug, Serialize)]
pub struct Summary {
    version: u32,
    name: String,
    clocks: Option<Clocks>,
    nodes: Vec<NodeSummary>,
    links: Vec<LinkSummary>,
}

#[derive(Debug, Serialize)]
struct NodeSummary {
    name: String,
    role: Role,
    namespace: String,
    addresses: Vec<IpAddr>,
    clock: Option<Skew>,
}

#[derive(Debug, Serialize)]
struct LinkSummary {
    woven: bool,
    rate_bps: Option<u64>,
    delay_ns: Option<u64>,
    queues: u8,
    ends: [EndSummary; 2],
    #[serde(skip)]
    description: String,
}

/// The counts and faults are those of the frames that this end sends.
#[derive(Debug, Serialize)]
struct EndSummary {
    node: String,
    port: String,
    addresses: [IpAddr; 2],
    #[serde(flatten)]
    counts: Counts,
    #[serde(flatten)]
    faults: LaneFaults,
}

impl Lab {
    pub fn summary(&self) -> Summary {
        let topology = self.topology();
        let nodes = topology.nodes.iter().enumerate().map(|(position, node)| NodeSummary {
            name: node.name.clone(),
            role: node.role,
            clock: self.skew(&node.name),
            namespace: self.namespace_name(&node.name),
            addresses: Family::BOTH
                .into_iter()
                .filter_map(|family| topology.address(position, family))
                .collect(),
        });
        let end = |lane: Lane| EndSummary {
            node: topology.lane_name(lane).0.to_owned(),
            port: topology.lane_name(lane).1.to_owned(),
            addresses: Family::BOTH.map(|family| lane.address(family).0),
            counts: self.injector().counts(lane),
            faults: self.injector().faults(lane),
        };
        let links = topology.first_lanes().zip(&topology.links).map(|(lane, link)| LinkSummary {
            woven: link.weave && self.clocks().is_some(),
            rate_bps: link.rate().map(Rate::bits_per_second),
            delay_ns: link.delay().map(Span::as_nanos),
            queues: link.queues,
            ends: [end(lane), end(lane.reversed())],
            description: describe(link, self.clocks().is_some()),
        });
        let name = self.name().to_owned();
        Summary { version: 1, name, clocks: self.clocks(), nodes: nodes.collect(), links: links.collect() }
    }
}

/// Such as `woven, 100 Mbit/s, 2 ms`.
pub(crate) fn describe(link: &Link, lab_is_woven: bool) -> String {
    let kind = if link.weave && lab_is_woven { "woven" } else { "plain" };
    let queues = (link.queues > 1).then(|| format!("{} queues", link.queues));
    let parts = [
        Some(kind.to_owned()),
        link.rate().map(|r| r.to_string()),
        link.delay().map(|d| d.to_string()),
        queues,
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

impl Summary {
    pub fn nodes_table(&self) -> Table {
        let row = |node: &NodeSummary| {
            let addresses: Vec<_> = node.addresses.iter().map(IpAddr::to_string).collect();
            let clock = node
                .clock
                .map(|skew| format!("{:+.3} s, {:+.1} ppm", skew.offset_ns() as f64 / 1e9, skew.drift_ppm()));
            [
                node.name.clone(),
                format!("{:?}", node.role).to_lowercase(),
                addresses.join("  "),
                clock.unwrap_or_default(),
            ]
        };
        let clock = if self.nodes.iter().any(|node| node.clock.is_some()) { "oscillator" } else { "" };
        Table::new(["node", "role", "addresses", clock], self.nodes.iter().map(row))
    }
}

impl EndSummary {
    fn row(&self, link: &LinkSummary) -> [String; 9] {
        let Counts { user_passed, user_dropped, idle_passed, idle_dropped, delay_overflows, .. } =
            self.counts;
        let LaneFaults {
            cut, loss_share, loss_above_bytes, added_delay_ns, reorder_share, reorder_ns, ..
        } = self.faults;
        let trouble = [
            cut.then(|| "cut".to_owned()),
            Share::nearest(loss_share).map(|share| format!("losing {share}")),
            (loss_share > 0.0 && loss_above_bytes > 0).then(|| format!("over {loss_above_bytes} bytes")),
            (added_delay_ns > 0).then(|| format!("{} late", Span::from_nanos(added_delay_ns))),
            Share::nearest(reorder_share)
                .map(|share| format!("holding back {share} for {}", Span::from_nanos(reorder_ns))),
            (delay_overflows > 0).then(|| format!("({delay_overflows} overflowed the delay line)")),
        ];
        [
            self.node.clone(),
            self.port.clone(),
            self.addresses[0].to_string(),
            link.description.clone(),
            user_passed.to_string(),
            user_dropped.to_string(),
            idle_passed.to_string(),
            idle_dropped.to_string(),
            trouble.into_iter().flatten().collect::<Vec<_>>().join(" "),
        ]
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let header =
            ["from", "to", "address", "link", "passed", "dropped", "IDLE passed", "IDLE dropped", "fault"];
        let rows = self.links.iter().flat_map(|link| link.ends.iter().map(|end| end.row(link)));
        write!(f, "{}\n{}", self.nodes_table(), Table::new(header, rows))?;
        self.clocks.map_or(Ok(()), |clocks| writeln!(f, "\n{}", clocks.note()))
    }
}
