//! Numbered UDP packets at a steady pace. They show an outage that TCP would hide.

use std::net::UdpSocket;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::prctl;
use nix::sys::socket::MsgFlags;

use super::socket::{keep_arrivals, receive};
use super::{Flow, Path};
use crate::Moment;
use crate::clock::WallClock;

/// A number and a time of sending.
const HEADER_BYTES: usize = 16;
/// A forgotten probe stops by itself.
const LONGEST_RUN: Duration = Duration::from_secs(3600);
/// How long an exercise waits for a packet: the longest delay, several hops over.
const PATIENCE: Duration = Duration::from_secs(10);
/// A flow's last packet may be waiting on a CPU that has stalled.
const STRAGGLERS_WITHIN: Duration = Duration::from_millis(200);

pub struct UdpFlow {
    pub sender: UdpSocket,
    pub receiver: UdpSocket,
}

/// Sends on some flows until it is stopped or dropped.
pub struct Probe {
    stop: Arc<AtomicBool>,
    worker: Option<JoinHandle<Result<Vec<Arrivals>>>>,
}

/// What one flow's receiver saw.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Arrivals {
    /// In order of arrival.
    pub packets: Vec<Arrival>,
    pub sent: u64,
    /// From the first sending to the last.
    pub sending: Range<Moment>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Arrival {
    pub number: u64,
    pub sent: Moment,
    /// By the kernel's timestamp, so the reader's own delays do not count.
    pub received: Moment,
}

impl UdpFlow {
    /// Of two sockets that are bound.
    pub fn between(sender: UdpSocket, receiver: UdpSocket) -> Result<Self> {
        sender.connect(receiver.local_addr()?)?;
        sender.set_nonblocking(true)?;
        receiver.set_read_timeout(Some(PATIENCE))?;
        keep_arrivals(&receiver)?;
        Ok(Self { sender, receiver })
    }

    /// The same two sockets, for a probe to own.
    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self { sender: self.sender.try_clone()?, receiver: self.receiver.try_clone()? })
    }
}

impl Flow for UdpFlow {
    fn open(path: &Path) -> Result<Self> {
        let [sender, receiver] =
            path.ends.each_ref().map(|(netns, address)| netns.run(|| UdpSocket::bind((*address, 0))));
        Self::between(sender??, receiver??).with_context(|| format!("cannot send {}", path.description))
    }

    fn exercise(&mut self, packets: u64) -> Result<()> {
        (0..packets).try_for_each(|_| self.sender.send(&[]).map(drop))?;
        for _ in 0..packets {
            let arrived = receive(&self.receiver, &mut [], MsgFlags::empty())?;
            ensure!(arrived.is_some(), "UDP packets were lost before any fault");
        }
        Ok(())
    }
}

impl Probe {
    /// Sends one packet on each of `flows` every `interval`, from a thread that inherits this one's CPUs.
    pub fn start(flows: Vec<UdpFlow>, interval: Duration) -> Self {
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = Arc::clone(&stop);
        Self { stop, worker: Some(thread::spawn(move || send_and_collect(&flows, interval, &stopped))) }
    }

    /// What arrived, for each flow in turn.
    pub fn stop(mut self) -> Result<Vec<Arrivals>> {
        self.stop.store(true, Ordering::Relaxed);
        self.worker
            .take()
            .expect("only stop and drop take the worker")
            .join()
            .expect("the probe does not panic")
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        let _ = self.worker.take().map(JoinHandle::join);
    }
}

fn send_and_collect(flows: &[UdpFlow], interval: Duration, stop: &AtomicBool) -> Result<Vec<Arrivals>> {
    prctl::set_timerslack(1)?;
    let (clock, start) = (WallClock::calibrate(), Moment::now());
    let mut arrived = vec![Vec::new(); flows.len()];
    let (mut sent, mut due, mut last_sending) = (0u64, start, start);
    while !stop.load(Ordering::Relaxed) && due - start < LONGEST_RUN {
        thread::sleep(due - Moment::now());
        for (flow, packets) in flows.iter().zip(&mut arrived) {
            last_sending = Moment::now();
            // A packet that the network refuses is a lost packet like any other.
            let _ = flow.sender.send([sent, last_sending.as_nanos()].map(u64::to_be_bytes).as_flattened());
            collect(flow, clock, packets)?;
        }
        sent += 1;
        // After a pause, go on at the usual pace: a burst would blur the times.
        due = (due + interval).max(Moment::now());
    }

    let transit = arrived.iter().flatten().map(|packet: &Arrival| packet.received - packet.sent).max();
    thread::sleep(transit.unwrap_or_default() + Duration::from_millis(20));
    let give_up_at = Moment::now() + STRAGGLERS_WITHIN;
    let finish = |(flow, mut packets): (&UdpFlow, Vec<Arrival>)| {
        collect(flow, clock, &mut packets)?;
        while packets.last().is_none_or(|last| last.number + 1 < sent) && Moment::now() < give_up_at {
            thread::sleep(Duration::from_millis(1));
            collect(flow, clock, &mut packets)?;
        }
        Ok(Arrivals { packets, sent, sending: start..last_sending })
    };
    flows.iter().zip(arrived).map(finish).collect()
}

fn collect(flow: &UdpFlow, clock: WallClock, packets: &mut Vec<Arrival>) -> Result<()> {
    let mut header = [[0; HEADER_BYTES / 2]; 2];
    while let Some(packet) = receive(&flow.receiver, header.as_flattened_mut(), MsgFlags::MSG_DONTWAIT)? {
        let [number, sent] = header.map(u64::from_be_bytes);
        if packet.bytes == HEADER_BYTES {
            packets.push(Arrival {
                number,
                sent: Moment::from_nanos(sent),
                received: clock.moment_of(packet.timestamp),
            });
        }
    }
    Ok(())
}

impl Arrivals {
    pub fn lost(&self) -> u64 {
        self.sent.saturating_sub(self.packets.len() as u64)
    }

    /// The longest silence at the receiver that overlaps `window`, whatever its cause.
    pub fn longest_gap(&self, window: Range<Moment>) -> Duration {
        let overlapping = self.gaps().filter(|(gap, _)| overlap(gap, &window));
        overlapping.map(|(gap, _)| gap.end - gap.start).max().unwrap_or_default()
    }

    /// The longest silence in which packets went missing. The sender's own pauses are left out.
    pub fn longest_outage(&self) -> Duration {
        self.longest_outage_during(&(Moment::from_nanos(0)..Moment::from_nanos(u64::MAX)))
    }

    /// The same, among the silences that overlap `window`. Zero when nothing was lost there.
    pub fn longest_outage_during(&self, window: &Range<Moment>) -> Duration {
        let outages = self.gaps().filter(|(gap, lossy)| *lossy && overlap(gap, window));
        outages.map(|(gap, _)| gap.end - gap.start).max().unwrap_or_default()
    }

    /// Each silence, and whether numbers were skipped in it. The first and last reach to the run's ends.
    fn gaps(&self) -> impl Iterator<Item = (Range<Moment>, bool)> {
        let arrivals = self.packets.iter().map(|packet| (packet.number, packet.received));
        let marks = arrivals.chain([(self.sent, self.sending.end)]);
        marks.scan((0, self.sending.start), |(expected, previous), (number, time)| {
            let gap = (*previous..time, number > *expected);
            (*expected, *previous) = ((*expected).max(number + 1), time);
            Some(gap)
        })
    }
}

fn overlap(a: &Range<Moment>, b: &Range<Moment>) -> bool {
    a.start < b.end && b.start < a.end
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn at(nanos: u64) -> Moment {
        Moment::from_nanos(nanos)
    }

    fn arrivals(sent: u64, end: u64, seen: &[(u64, u64)]) -> Arrivals {
        let packets =
            seen.iter().map(|&(number, time)| Arrival { number, sent: at(time), received: at(time) });
        Arrivals { packets: packets.collect(), sent, sending: at(0)..at(end) }
    }

    #[test]
    fn pause_of_the_sender_is_a_gap_but_no_outage() {
        let seen = arrivals(6, 140, &[(0, 0), (1, 100), (4, 130), (5, 140)]);
        assert_eq!(seen.lost(), 2);
        assert_eq!(seen.longest_gap(at(0)..at(140)), Duration::from_nanos(100));
        assert_eq!(seen.longest_gap(at(105)..at(110)), Duration::from_nanos(30));
        assert_eq!(seen.longest_outage(), Duration::from_nanos(30));
    }

    #[test]
    fn flow_that_never_returns_is_out_until_the_end() {
        assert_eq!(arrivals(100, 1000, &[(0, 0), (1, 10)]).longest_outage(), Duration::from_nanos(990));
        assert_eq!(arrivals(100, 1000, &[]).longest_outage(), Duration::from_nanos(1000));
    }
}
