//! A direction's sender: it gives the receiver its counts, and keeps a copy of what is found.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::findings::{Losses, MAX_FINDINGS};
use super::record::{Request, Summary, encode};
use super::{FlowKey, Side, View};
use crate::routing::{MILLISECOND, SECOND, Time};

/// A request makes us walk the whole table, so a peer may not ask as often as it likes.
const REQUEST_INTERVAL: Time = 50 * MILLISECOND;
/// By then the receiver has noticed what we have, and said that it is comparing.
const RECEIVER_NOTICES_WITHIN: Time = SECOND;

#[derive(Debug, Default)]
pub(super) struct Outbound {
    started_at: Option<Time>,
    restart_wanted: bool,
    counts_wanted: bool,
    next_request: Time,
    said_full: bool,
    /// A digest of each flow and count that the receiver has had, or will. Sorted.
    told: Vec<u64>,
    /// What is left of an answer.
    untold: Option<Vec<(FlowKey, u64)>>,
    pub findings: BTreeMap<FlowKey, Losses>,
    pub summary: Summary,
    /// The link's own count, and since when.
    counted: (u64, Time),
    /// The link has counted something of which the receiver has yet to speak.
    awaiting: bool,
}

impl Outbound {
    pub fn has_started(&self) -> bool {
        self.started_at.is_some()
    }

    pub fn is_comparing(&self) -> bool {
        self.summary.comparing || self.awaiting
    }

    pub fn receive(&mut self, request: Request) {
        match request {
            Request::Restart => self.restart_wanted = true,
            Request::Ask => self.counts_wanted = true,
            Request::Summary(summary) => self.summary = summary,
            Request::Findings(findings) => {
                for (key, losses) in findings {
                    self.findings.remove(&key);
                    // New findings may come ahead of the removals that make room for them.
                    if !losses.is_empty() && self.findings.len() < 2 * MAX_FINDINGS {
                        self.findings.insert(key, losses);
                    }
                }
            }
        }
    }

    /// Returns when to call again.
    pub fn poll(&mut self, view: &View, mut post: impl FnMut(&[u8])) -> Time {
        let now = view.now;
        if let Some(total) =
            view.outbound.map(|counts| counts.total()).filter(|total| *total != self.counted.0)
        {
            self.counted = (total, now);
        }
        self.awaiting =
            self.counted.0 > self.summary.counted && now < self.counted.1 + RECEIVER_NOTICES_WITHIN;

        if self.restart_wanted || self.counts_wanted {
            if now < self.next_request {
                return self.next_request;
            }
            self.next_request = now + REQUEST_INTERVAL;
        }
        if std::mem::take(&mut self.restart_wanted) {
            view.state.restart_flows(view.slot, Side::Sent);
            (self.started_at, self.said_full, self.told, self.untold) = (Some(now), false, Vec::new(), None);
            post(encode::STARTED);
        }
        if std::mem::take(&mut self.counts_wanted) && self.has_started() && self.untold.is_none() {
            let mut changed = view.state.flows(view.slot, Side::Sent);
            let digest = |count: &(FlowKey, u64)| BuildHasherDefault::<DefaultHasher>::new().hash_one(count);
            let before = std::mem::replace(&mut self.told, changed.iter().map(digest).collect());
            self.told.sort_unstable();
            changed.retain(|count| before.binary_search(&digest(count)).is_err());
            changed.shrink_to_fit();
            self.untold = Some(changed);
        }
        if !self.said_full && self.started_at.is_some_and(|since| view.must_make_room(Side::Sent, since)) {
            self.said_full = true;
            post(encode::FULL);
        }
        Time::MAX
    }

    /// The next payload of an answer.
    pub fn next_counts(&mut self) -> Option<Vec<u8>> {
        if self.untold.take_if(|untold| untold.is_empty()).is_some() {
            return Some(encode::END.to_vec());
        }
        self.untold.as_mut().map(|untold| encode::counts(|| untold.pop()))
    }
}
