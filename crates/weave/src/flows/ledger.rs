//! Sets a link's count of missing packets against its flows' counts, for one filling of the tables.
//!
//! Our table is read after the sender's, so a flow's shortfall never exceeds its loss, provided that
//! the link reorders by no more than its window. Packets that arrive between the two readings hide as
//! many lost ones, until the flow pauses. A packet is named only while the link's own counts have
//! one to spare.
//!
//! A busy flow may never pause. So our table is also read at once, which hides far less, but takes a
//! late packet for a lost one. What only that reading misses is called likely, up to the link's own
//! estimate, and is worked out afresh at each comparison.

use std::collections::BTreeMap;

use super::findings::{Findings, Losses};
use super::{FlowKey, MAX_FLOWS};

/// What the link itself has counted so far.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct LinkCounts {
    pub lost: u64,
    pub congestion: u64,
    /// Lost besides, by its estimate.
    pub unproved: u64,
}

/// Our table at one moment.
#[derive(Debug)]
pub(super) struct Reading {
    /// Sorted.
    packets: Vec<(FlowKey, u64)>,
    overflowed: bool,
}

#[derive(Debug, Default)]
pub(super) struct Ledger {
    flows: BTreeMap<FlowKey, Tally>,
    counted: LinkCounts,
    /// Counted by the link, and not yet tied to a flow. Unclear packets are taken on credit from both.
    open_lost: u64,
    open_congestion: u64,
    open_unclear: i64,
    /// Of all flows.
    likely: u64,
    /// A count in either table has changed since the last judgement.
    stirred: bool,
}

#[derive(Debug, Default)]
struct Tally {
    sent: u64,
    /// At the last two readings, the later last. `None` where the table cannot say.
    received: [Option<u64>; 2],
    /// At the last late and prompt readings that could say.
    shortfall: u64,
    prompt_shortfall: u64,
    named: Losses,
    likely: u64,
    /// A shortfall that the link never counted, which must not claim some later loss.
    excused: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Judgement {
    /// Every packet that the link misses has its flow, and the other way round.
    Explained,
    Progress,
    /// Nothing new, but flows are running, and may be hiding something.
    Fruitless,
    /// Nothing has changed at all, so another look would show no more.
    Still,
}

impl LinkCounts {
    pub fn total(self) -> u64 {
        self.lost.saturating_add(self.congestion)
    }
}

impl Reading {
    pub fn new(mut packets: Vec<(FlowKey, u64)>, overflowed: bool) -> Self {
        packets.sort_unstable();
        Self { packets, overflowed }
    }

    /// A flow that is absent has received nothing, unless the table has overflowed.
    fn of(&self, key: &FlowKey) -> Option<u64> {
        let place = self.packets.binary_search_by_key(key, |(key, _)| *key).ok();
        place.map(|place| self.packets[place].1).or((!self.overflowed).then_some(0))
    }
}

impl Ledger {
    /// What the link has counted until now is none of its business.
    pub fn new(counted: LinkCounts) -> Self {
        Self { counted, ..Self::default() }
    }

    pub fn counted(&self) -> LinkCounts {
        self.counted
    }

    pub fn open_packets(&self) -> u64 {
        self.open_lost.saturating_add(self.open_congestion).saturating_add_signed(self.open_unclear)
    }

    /// Not even likely to be any flow's.
    pub fn unexplained_packets(&self) -> u64 {
        self.open_packets().saturating_add(self.counted.unproved).saturating_sub(self.likely)
    }

    pub fn take_sent(&mut self, key: FlowKey, packets: u64) {
        if self.flows.len() < MAX_FLOWS || self.flows.contains_key(&key) {
            self.flows.entry(key).or_default().sent = packets;
            self.stirred = true;
        }
    }

    pub fn take_received(&mut self, prompt: &Reading, late: &Reading) {
        for (key, tally) in &mut self.flows {
            let packets = late.of(key);
            self.stirred |= packets != tally.received[1];
            tally.received = [tally.received[1], packets];
            let shortfall = |received: u64| tally.sent.saturating_sub(received);
            tally.shortfall = packets.map_or(tally.shortfall, shortfall);
            tally.prompt_shortfall = packets.and(prompt.of(key)).map_or(tally.shortfall, shortfall);
        }
    }

    /// Returns whether they have moved.
    pub fn take_counts(&mut self, counts: LinkCounts) -> bool {
        let before = std::mem::replace(&mut self.counted, counts);
        let follow = |open: u64, before: u64, now: u64| open.saturating_add(now).saturating_sub(before);
        self.open_lost = follow(self.open_lost, before.lost, counts.lost);
        self.open_congestion = follow(self.open_congestion, before.congestion, counts.congestion);
        before != counts
    }

    /// The link's counts must have had time to catch up with the last reading.
    pub fn judge(&mut self, counts: LinkCounts, findings: &mut Findings) -> Judgement {
        let mut progress = self.take_counts(counts) | self.take_back(findings);
        let (mut spare, mut unmet) = (self.open_packets(), false);
        let kind: fn(u64) -> Losses = match (self.open_lost, self.open_congestion, self.open_unclear) {
            (_, 0, 0) => |lost| Losses { lost, ..Losses::default() },
            (0, _, 0) => |congestion| Losses { congestion, ..Losses::default() },
            _ => |unclear| Losses { unclear, ..Losses::default() },
        };
        for (key, tally) in &mut self.flows {
            let packets = tally.unnamed().min(spare);
            unmet |= packets < tally.unnamed();
            if packets > 0 {
                let losses = kind(packets);
                (tally.named, spare, progress) = (tally.named + losses, spare - packets, true);
                self.open_lost -= losses.lost;
                self.open_congestion -= losses.congestion;
                self.open_unclear = self.open_unclear.saturating_sub_unsigned(losses.unclear);
                findings.change(*key, |found| found + losses);
            }
        }
        self.suppose(spare.saturating_add(counts.unproved), findings);
        findings.trim();
        // The sender tells us of such a flow again if it goes on.
        self.flows.retain(|_, tally| !tally.is_closed());
        if spare == 0 {
            (self.open_lost, self.open_congestion, self.open_unclear) = (0, 0, 0);
        }
        match (
            spare == 0 && !unmet && self.likely == counts.unproved,
            progress,
            std::mem::take(&mut self.stirred),
        ) {
            (true, ..) => Judgement::Explained,
            (_, true, _) => Judgement::Progress,
            (_, _, true) => Judgement::Fruitless,
            _ => Judgement::Still,
        }
    }

    /// Shares out at most `packets` among the flows that the prompt reading found short.
    fn suppose(&mut self, packets: u64, findings: &mut Findings) {
        let claim = |tally: &Tally| u128::from(tally.unaccounted(tally.prompt_shortfall));
        let claimed = self.flows.values().map(claim).sum::<u128>().max(1);
        self.likely = 0;
        for (key, tally) in &mut self.flows {
            let likely = (claim(tally) * claimed.min(packets.into()) / claimed) as u64;
            if std::mem::replace(&mut tally.likely, likely) != likely {
                findings.change(*key, |found| Losses { likely, ..found });
            }
            self.likely += likely;
        }
    }

    /// A packet that sat in the sender's queue for long looked lost. What had arrived by the reading
    /// before last was sent before the sender's last one, which sets a limit to each flow's loss.
    fn take_back(&mut self, findings: &mut Findings) -> bool {
        let mut any = false;
        for (key, tally) in &mut self.flows {
            let at_most = tally.sent.saturating_sub(tally.received[0].unwrap_or(0));
            let wrong = tally.named.part(tally.named.total().saturating_sub(at_most));
            if wrong.total() > 0 {
                (tally.named, any) = (tally.named - wrong, true);
                self.open_lost = self.open_lost.saturating_add(wrong.lost);
                self.open_congestion = self.open_congestion.saturating_add(wrong.congestion);
                self.open_unclear = self.open_unclear.saturating_add_unsigned(wrong.unclear);
                findings.change(*key, |found| found - wrong);
            }
        }
        any
    }

    /// Gives up on what does not match, and returns how many of the link's packets that is.
    pub fn write_off(&mut self) -> u64 {
        self.flows.values_mut().for_each(|tally| tally.excused += tally.unnamed());
        let packets = self.open_packets();
        (self.open_lost, self.open_congestion, self.open_unclear) = (0, 0, 0);
        packets
    }
}

impl Tally {
    /// All of it has arrived, and none was ever missed.
    fn is_closed(&self) -> bool {
        self.received == [Some(self.sent); 2]
            && self.named.is_empty()
            && self.likely == 0
            && self.excused == 0
    }

    fn unnamed(&self) -> u64 {
        self.unaccounted(self.shortfall)
    }

    fn unaccounted(&self, shortfall: u64) -> u64 {
        shortfall.saturating_sub(self.excused).saturating_sub(self.named.total())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct Books {
        ledger: Ledger,
        findings: Findings,
        /// A sender tells only the counts that have changed.
        told: BTreeMap<FlowKey, u64>,
    }

    impl Books {
        /// Takes each flow's packets sent and received, and gives its lost, congestion and unclear ones.
        fn compare(&mut self, flows: &[[u64; 2]], lost: u64, congestion: u64) -> (Judgement, Vec<[u64; 3]>) {
            let address = [10, 0, 0, 1].into();
            let key = |port| FlowKey {
                protocol: 6,
                source: address,
                source_port: port,
                destination: address,
                destination_port: 1,
            };
            let flows = || (0..).map(key).zip(flows);
            for (key, &[sent, _]) in flows() {
                if self.told.insert(key, sent) != Some(sent) {
                    self.ledger.take_sent(key, sent);
                }
            }
            let packets = flows().map(|(key, [_, received])| (key, *received)).collect();
            let reading = Reading::new(packets, false);
            self.ledger.take_received(&reading, &reading);
            let judgement =
                self.ledger.judge(LinkCounts { lost, congestion, unproved: 0 }, &mut self.findings);
            let found: BTreeMap<_, _> = self.findings.iter().collect();
            let losses = flows().map(|(key, _)| found.get(&key).copied().unwrap_or_default());
            (judgement, losses.map(|losses| [losses.lost, losses.congestion, losses.unclear]).collect())
        }
    }

    #[test]
    fn a_missing_packet_is_of_the_kind_that_the_link_counted_meanwhile() {
        let mut books = Books::default();
        assert_eq!(books.compare(&[[10, 8]], 2, 0), (Judgement::Explained, vec![[2, 0, 0]]));
        assert_eq!(books.compare(&[[20, 15]], 2, 3), (Judgement::Explained, vec![[2, 3, 0]]));
        assert_eq!(books.compare(&[[30, 23]], 3, 4), (Judgement::Explained, vec![[2, 3, 2]]));
        assert_eq!(books.compare(&[[40, 32]], 4, 4), (Judgement::Explained, vec![[3, 3, 2]]));
    }

    #[test]
    fn a_shortfall_that_the_link_never_counted_claims_no_later_loss() {
        let mut books = Books::default();
        assert_eq!(books.compare(&[[10, 5], [10, 10]], 1, 0), (Judgement::Progress, vec![[1, 0, 0], [0; 3]]));
        assert_eq!(books.compare(&[[10, 5], [10, 10]], 1, 0).0, Judgement::Still);
        assert_eq!(books.ledger.write_off(), 0);
        assert_eq!(
            books.compare(&[[10, 5], [20, 18]], 3, 0),
            (Judgement::Explained, vec![[1, 0, 0], [2, 0, 0]])
        );
    }

    #[test]
    fn a_flow_that_has_ended_whole_is_forgotten_until_it_goes_on() {
        let mut books = Books::default();
        books.compare(&[[10, 10], [10, 9]], 1, 0);
        books.compare(&[[10, 10], [10, 9]], 1, 0);
        assert_eq!(
            books.compare(&[[10, 10], [20, 18]], 2, 0),
            (Judgement::Explained, vec![[0; 3], [2, 0, 0]])
        );
        assert_eq!(books.ledger.flows.len(), 1);
        assert_eq!(
            books.compare(&[[20, 17], [20, 18]], 5, 0),
            (Judgement::Explained, vec![[3, 0, 0], [2, 0, 0]])
        );
    }

    #[test]
    fn packets_that_were_only_queued_are_taken_back() {
        let mut books = Books::default();
        assert_eq!(books.compare(&[[10, 4], [10, 4]], 0, 3).1, [[0, 3, 0], [0; 3]]);
        assert_eq!(books.compare(&[[10, 10], [10, 7]], 0, 3).0, Judgement::Fruitless);
        assert_eq!(
            books.compare(&[[10, 10], [10, 7]], 0, 3),
            (Judgement::Explained, vec![[0; 3], [0, 3, 0]])
        );
    }
}
