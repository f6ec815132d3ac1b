//! One rate limit for several routers, as in SwiSh (Zeno and others, NSDI 2022).
//!
//! Each router replicates the rate at which it is offered the limit's packets, and takes the same
//! part of the limit as it has of the demand. The kernel enforces that part.

mod config;

use serde::{Deserialize, Serialize};

pub use config::{Limit, Section, rules};
pub(crate) use config::{resolve, sections};

use crate::abi;
use crate::replicas::{Name, Replicas};
use crate::routing::record::digest;
use crate::routing::{MILLISECOND, SECOND, Time};
use crate::state::State;

const INTERVAL: Time = 10 * MILLISECOND;
const DEMAND_AVERAGED: Time = 20 * MILLISECOND;
/// Together, the routers with no demand keep at most one part in this many, so that a flow can start there.
const RESERVE: f64 = 100.0;
/// A demand is told again once it has moved by this part of itself and of the reserve.
const NOTABLE_CHANGE: f64 = 0.02;
const RETELL_AFTER: Time = SECOND / 4;
/// A restarted daemon has heard from nobody yet, and must not conclude that it is alone.
const LISTENS_FIRST: Time = SECOND / 2;
/// A bucket holds this many seconds of its own rate, and at least that many of the whole limit's.
const OWN_BURST: f64 = 0.05;
const WHOLE_BURST: f64 = 0.01;

#[derive(Debug)]
pub struct Limits {
    shares: Vec<Share>,
    /// Both are `None` before the first poll.
    started_at: Option<Time>,
    measured_at: Option<Time>,
}

#[derive(Debug)]
struct Share {
    name: Name,
    /// These four are in bytes a second.
    whole: f64,
    demand: f64,
    told: f64,
    total_demand: f64,
    retell_at: Time,
    routers: usize,
    offered_bytes: u64,
    adopted: bool,
}

/// These fields are a released interface: add, but never change.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub name: Name,
    pub bits_per_s: u64,
    /// This router's part of it just now.
    pub share_bits_per_s: u64,
    pub demand_bits_per_s: u64,
    /// Of all the routers that we hear, this one included.
    pub total_demand_bits_per_s: u64,
    pub routers: usize,
    pub passed_bytes: u64,
    pub dropped_bytes: u64,
    pub dropped_packets: u64,
}

impl Limits {
    pub fn new(limits: &[Limit]) -> Self {
        let share = |limit: &Limit| Share {
            name: limit.name,
            whole: limit.rate.bits_per_second() as f64 / 8.0,
            demand: 0.0,
            told: 0.0,
            total_demand: 0.0,
            retell_at: 0,
            routers: 1,
            offered_bytes: 0,
            adopted: false,
        };
        Self { shares: limits.iter().map(share).collect(), started_at: None, measured_at: None }
    }

    /// Takes over the buckets that a predecessor had for the same limits, and fills the others.
    pub fn open_buckets(&mut self, state: &State) {
        for (number, share) in self.shares.iter_mut().enumerate() {
            let whole = share.allowance(share.whole);
            share.adopted = state.bucket(number).allowance.identity == whole.identity;
            if !share.adopted {
                state.reset_bucket(number, whole);
            }
            share.offered_bytes = state.bucket(number).offered_bytes;
        }
    }

    /// Does what is due, and returns when to call again.
    pub fn poll(&mut self, now: Time, state: &State, replicas: &mut Replicas) -> Time {
        if self.shares.is_empty() {
            return Time::MAX;
        }
        let (started_at, measured_at) =
            (*self.started_at.get_or_insert(now), *self.measured_at.get_or_insert(now));
        if now < measured_at + INTERVAL {
            return measured_at + INTERVAL;
        }
        self.measured_at = Some(now);
        let node = state.settings().node;
        for (number, share) in self.shares.iter_mut().enumerate() {
            share.measure(state.bucket(number).offered_bytes, now - measured_at);
            if share.adopted && now < started_at + DEMAND_AVERAGED * 4 {
                continue;
            }
            if share.is_worth_telling() || now >= share.retell_at {
                replicas.tell_gauge(now, share.name, node, share.demand as u64);
                (share.told, share.retell_at) = (share.demand, now + RETELL_AFTER);
            }
            let others: Vec<f64> =
                replicas.gauges(now, share.name, node).map(|demand| demand as f64).collect();
            (share.routers, share.total_demand) =
                (others.len() + 1, share.demand + others.iter().sum::<f64>());
            if !(share.adopted && now < started_at + LISTENS_FIRST) {
                state.set_allowance(number, share.allowance(share.part()));
            }
        }
        now + INTERVAL
    }

    pub fn status(&self, state: &State) -> Vec<Status> {
        let bits = |bytes: f64| (8.0 * bytes) as u64;
        let describe = |(number, share): (usize, &Share)| {
            let bucket = state.bucket(number);
            Status {
                name: share.name,
                bits_per_s: bits(share.whole),
                share_bits_per_s: 8 * bucket.allowance.bytes_per_s,
                demand_bits_per_s: bits(share.demand),
                total_demand_bits_per_s: bits(share.total_demand),
                routers: share.routers,
                passed_bytes: bucket.offered_bytes.saturating_sub(bucket.dropped_bytes),
                dropped_bytes: bucket.dropped_bytes,
                dropped_packets: bucket.dropped_packets,
            }
        };
        self.shares.iter().enumerate().map(describe).collect()
    }
}

impl Share {
    fn measure(&mut self, offered_bytes: u64, span: Time) {
        let rate = offered_bytes.wrapping_sub(self.offered_bytes) as f64 * SECOND as f64 / span as f64;
        self.demand += (rate - self.demand) * span as f64 / (span + DEMAND_AVERAGED) as f64;
        self.offered_bytes = offered_bytes;
    }

    fn is_worth_telling(&self) -> bool {
        (self.demand - self.told).abs() > NOTABLE_CHANGE * (self.told + self.whole / RESERVE)
    }

    fn part(&self) -> f64 {
        let reserve = self.whole / RESERVE;
        self.whole * (self.demand + reserve / self.routers as f64) / (self.total_demand + reserve)
    }

    fn allowance(&self, bytes_per_s: f64) -> abi::allowance {
        abi::allowance {
            bytes_per_s: bytes_per_s as u64,
            burst_bytes: (bytes_per_s * OWN_BURST).max(self.whole * WHOLE_BURST) as u64,
            identity: digest(format!("{} {}", self.name, self.whole).as_bytes()),
        }
    }
}
