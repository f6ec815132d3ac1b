//! Names the flows that lost packets, from mirrored tables at a link's two ends.
//!
//! The kernel counts every flow's packets. The daemons compare the counts only while the link's own
//! count of missing packets has something to explain, so a clean link costs no bytes.

mod findings;
mod inbound;
mod ledger;
mod outbound;
pub(crate) mod record;
mod report;

use std::cmp::Reverse;
use std::collections::BTreeMap;

pub use findings::MAX_FINDINGS;
use inbound::Inbound;
use ledger::{LinkCounts, Reading};
use outbound::Outbound;
use record::{Record, encode};
pub use report::{Finding, Heading, Report, TableState, Tables};

use crate::channel::pipe::{Outcome, Pipe, next_random};
use crate::channel::{Application, Channel, Lane, Link};
use crate::config::Config;
use crate::event::LinkState;
use crate::routing::{MILLISECOND, SECOND, Time};
use crate::state::{FlowKey, Side, Slot, State};
use crate::{abi, loss};

const SIDES: [Side; 2] = [Side::Sent, Side::Received];
const MAX_FLOWS: usize = abi::FLOW_CELLS as usize;
/// Nothing wakes us when a link's counts move, or a table overflows.
const WATCH_INTERVAL: Time = 250 * MILLISECOND;
/// All links share one table. When it overflows, sides older than this give their room back.
const TENURE: Time = 30 * SECOND;
/// Long answers are cut into payloads only as the pipe takes them.
const PAYLOADS_AHEAD: usize = 48;

#[derive(Debug)]
pub struct Flows {
    random: u64,
    wanted: bool,
    mirrors: BTreeMap<Link, Mirror>,
    /// When any side was last seen to have overflowed.
    crowded_at: Time,
    malformed_records: u64,
}

/// One link's two directions.
#[derive(Debug)]
struct Mirror {
    name: String,
    /// Tables are wanted, and the link's loss is counted, so that there is something to explain.
    enabled: bool,
    down: bool,
    pipe: Pipe<()>,
    /// The pipe has opened since the last poll.
    opened: bool,
    peer_off: bool,
    inbound: Inbound,
    outbound: Outbound,
}

/// One link, as a poll finds it.
struct View<'a> {
    now: Time,
    state: &'a State,
    slot: Slot,
    reorder_window: Time,
    inbound: Option<LinkCounts>,
    inbound_settled: bool,
    outbound: Option<LinkCounts>,
    crowded_at: Time,
}

impl<'a> View<'a> {
    fn new(channel: &Channel<'a>, slot: Slot, port: &abi::port, crowded_at: Time) -> Self {
        let (inbound, outbound) = (loss::Direction::inbound(port), loss::Direction::outbound(port));
        let counts = |way: loss::Direction| LinkCounts {
            lost: way.at_least,
            congestion: way.congestion_packets,
            unproved: way.estimate - way.at_least,
        };
        Self {
            now: channel.now,
            state: channel.state,
            slot,
            // The kernel widens the window when it proves too short.
            reorder_window: port.settings.reorder_window_ns << (port.ledger.inflow.widening & 7),
            inbound_settled: inbound.as_ref().is_none_or(|way| way.settled),
            inbound: inbound.map(counts),
            outbound: outbound.map(counts),
            crowded_at,
        }
    }

    fn read_arrivals(&self) -> Reading {
        // In this order, so that a flow which overflows meanwhile is not taken for one that never came.
        let packets = self.state.flows(self.slot, Side::Received);
        Reading::new(packets, self.state.flows_overflowed(self.slot, Side::Received))
    }

    fn must_make_room(&self, side: Side, started_at: Time) -> bool {
        self.state.flows_overflowed(self.slot, side) || self.crowded_at > started_at + TENURE
    }
}

impl Flows {
    pub fn new(seed: u64, config: &Config) -> Self {
        Self {
            random: seed,
            wanted: config.flows,
            mirrors: BTreeMap::new(),
            crowded_at: 0,
            malformed_records: 0,
        }
    }

    /// Whether the tables have started on every link where they can.
    pub fn settled(&self) -> bool {
        self.mirrors.values().all(|mirror| mirror.state(false) != TableState::Starting)
    }

    pub fn malformed_records(&self) -> u64 {
        self.malformed_records
    }

    pub fn report(&self) -> Report {
        let mut report = Report { flows_complete: true, ..Report::default() };
        for mirror in self.mirrors.values() {
            let Mirror { name, inbound, outbound, .. } = mirror;
            let found = inbound.findings.iter().map(|(key, losses)| (Heading::Inbound, key, losses));
            let told = outbound.findings.iter().map(|(key, losses)| (Heading::Outbound, *key, *losses));
            report
                .flows
                .extend(found.chain(told).map(|(way, key, losses)| Finding::new(name, way, key, losses)));
            for (direction, summary, comparing) in [
                (Heading::Inbound, inbound.summary(), inbound.summary().comparing),
                (Heading::Outbound, outbound.summary, outbound.is_comparing()),
            ] {
                let state = mirror.state(comparing);
                report.flows_complete &= !comparing && state != TableState::Starting;
                report.flow_tables.push(Tables {
                    link: name.clone(),
                    direction,
                    state,
                    unexplained_packets: summary.unexplained,
                    overflows: summary.overflows,
                    forgotten_flows: summary.forgotten,
                });
            }
        }
        report
            .flows
            .sort_by_key(|finding| Reverse(finding.missing_packets().saturating_add(finding.likely_packets)));
        report
    }

    fn mirror(&mut self, link: Link) -> &mut Mirror {
        self.mirrors.entry(link).or_insert_with(|| Mirror {
            name: String::new(),
            enabled: true,
            down: false,
            pipe: Pipe::new(next_random(&mut self.random)),
            opened: false,
            peer_off: false,
            inbound: Inbound::default(),
            outbound: Outbound::default(),
        })
    }
}

impl Mirror {
    fn state(&self, comparing: bool) -> TableState {
        match () {
            () if !self.enabled => TableState::Off,
            () if self.peer_off => TableState::PeerOff,
            () if self.down || self.pipe.is_silent() => TableState::PeerSilent,
            () if !self.inbound.has_started() || !self.outbound.has_started() => TableState::Starting,
            () if comparing => TableState::Comparing,
            () => TableState::Counting,
        }
    }

    /// Returns how many of its records were malformed.
    fn receive(&mut self, now: Time, body: &[u8]) -> u64 {
        let Some(outcomes) = self.pipe.receive(now, body) else { return 1 };
        let mut malformed = 0;
        for outcome in outcomes {
            match outcome {
                Outcome::Opened => {
                    self.pipe.withdraw(|()| true);
                    self.inbound.reopen();
                    (self.outbound, self.opened, self.peer_off) = (Outbound::default(), true, false);
                }
                Outcome::Received(payload) => match Record::decode(&payload) {
                    Some(Record::Request(request)) => self.outbound.receive(request),
                    Some(Record::Answer(answer)) => self.inbound.receive(answer),
                    Some(Record::Off) => (self.peer_off, self.inbound) = (true, Inbound::default()),
                    Some(Record::Unknown) => {}
                    None => malformed += 1,
                },
                Outcome::Acknowledged(()) | Outcome::Abandoned(()) => {}
            }
        }
        malformed
    }

    /// Returns when to call again.
    fn work(&mut self, view: &View) -> Time {
        // A peer that takes nothing gets no answers either, however much it asks.
        if !self.pipe.is_open() || self.pipe.pending().count() > 2 * PAYLOADS_AHEAD {
            return Time::MAX;
        }
        let mut post = |payload: &[u8]| self.pipe.push(payload.to_vec(), ());
        let next = self.inbound.poll(view, &mut post).min(self.outbound.poll(view, &mut post));
        while self.pipe.pending().count() < PAYLOADS_AHEAD {
            let payloads = [self.outbound.next_counts(), self.inbound.next_news()];
            if payloads.iter().all(Option::is_none) {
                break;
            }
            payloads.into_iter().flatten().for_each(|payload| self.pipe.push(payload, ()));
        }
        next
    }
}

impl Application for Flows {
    fn lane(&self) -> Lane {
        Lane::Flows
    }

    fn receive(&mut self, now: Time, link: Link, body: &[u8]) {
        self.malformed_records += self.mirror(link).receive(now, body);
    }

    fn poll(&mut self, channel: &Channel) -> Time {
        let (now, state) = (channel.now, channel.state);
        let stop = |slot| SIDES.into_iter().for_each(|side| state.stop_flows(slot, side));
        let gone =
            self.mirrors.extract_if(.., |link, _| channel.links().all(|(present, _)| present != *link));
        gone.for_each(|(link, _)| stop(link.slot));

        let mut next = Time::MAX;
        for (link, port) in channel.links() {
            if SIDES.into_iter().any(|side| state.flows_overflowed(link.slot, side)) {
                self.crowded_at = now;
            }
            let (crowded_at, enabled) = (self.crowded_at, self.wanted && port.settings.counts_loss != 0);
            let mirror = self.mirror(link);
            channel.port_name(link.slot).clone_into(&mut mirror.name);
            mirror.enabled = enabled;
            mirror.down = LinkState::from_raw(port.link.state) == LinkState::Down;
            if std::mem::take(&mut mirror.opened) && !enabled {
                mirror.pipe.push(encode::OFF.to_vec(), ());
            }
            if enabled && !mirror.peer_off {
                let view = View::new(channel, link.slot, port, crowded_at);
                next = next.min(mirror.work(&view)).min(now + WATCH_INTERVAL);
            } else if port.signals.flows.iter().any(|side| side.salt != 0) {
                stop(link.slot);
            }
            next = next
                .min(mirror.pipe.send(now, channel.waiting_bytes(link), |body| channel.offer(link, body)));
        }
        next
    }
}
