//! Synchronised clocks on the real kernel, judged by the oscillators that the test made up.

use std::thread::sleep;
use std::time::Duration;
use std::{fs, iter};

use intercrop_lab::fault::{Effect, Place};
use intercrop_lab::topology::Family;
use intercrop_linux::require_root;
use intercrop_weave::time::{StampKind, Status, SyncState};
use intercrop_wire::{Skew, Span};
use nix::sys::signal::Signal;

use crate::support::*;

const LINE: &str = "routers = ['a', 'b', 'c']\nlinks = [['a', 'b'], ['b', 'c']]";
const TICK: &str = "--tick 1ms";

fn time(node: &Node) -> Status {
    node.status().time.expect("the daemon keeps time")
}

#[track_caller]
pub fn await_state(node: &Node, state: SyncState) -> Status {
    eventually(&format!("{}'s clock is {state}", node.name), || time(node), |time| time.state == state)
}

/// A root that runs free on a made-up oscillator, whose time is therefore known at any instant.
struct Root {
    skew: Skew,
    first: Status,
}

impl Root {
    fn start(node: &Node, words: &str) -> (Daemon, Self) {
        let skew: Skew = "offset=700s,drift=-90ppm,wander=1".parse().unwrap();
        let daemon = node.weave(&format!("{words} {TICK} --time-root --lab-clock {skew}"));
        (daemon, Self { skew, first: await_state(node, SyncState::Root) })
    }

    /// Checks the stated time against the truth, if it is one of this root's.
    #[track_caller]
    fn judge(&self, node: &Node) -> Status {
        let time = time(node);
        if time.era == self.first.era {
            let elapsed = self.skew.apply(time.raw_ns) - self.skew.apply(self.first.raw_ns);
            let error_ns = time.time_ns.unwrap().abs_diff(self.first.time_ns.unwrap() + elapsed as i64);
            assert!(error_ns <= time.bound_ns.unwrap(), "{} is out by {error_ns} ns: {time:?}", node.name);
        }
        time
    }

    /// Each look on the way is judged. The nodes' own clocks are minutes apart, and gain 100 µs a second.
    #[track_caller]
    fn await_follower(&self, node: &Node) -> Status {
        eventually(&format!("{} follows the root", node.name), || self.judge(node), |time| self.leads(time))
    }

    fn leads(&self, time: &Status) -> bool {
        time.state == SyncState::Synchronised && time.era == self.first.era && time.bound_ns < Some(100_000)
    }
}

fn follow(node: &Node, words: &str, wander: u16) -> Daemon {
    node.weave(&format!("{words} {TICK} --lab-clock offset={wander}s,drift=80ppm,wander={wander}"))
}

#[test]
fn two_hops_keep_within_their_bounds_through_a_slow_hop_and_the_loss_of_the_root() {
    require_root!();
    let net = Net::new(LINE);
    let [a, b, c] = ["a", "b", "c"].map(|name| net.node(name));
    let ((_a, root), _b, _c) = (Root::start(&a, "b"), follow(&b, "a c", 2), follow(&c, "b", 3));
    let far = root.await_follower(&c);
    assert_eq!((far.hops, far.parent.as_deref(), far.timestamps), (Some(2), Some("b"), StampKind::Software));
    assert!((far.drift_ppm.unwrap() - 170.0).abs() <= far.drift_bound_ppm.unwrap() + 2.1, "{far:?}");
    let text = c.ask("status");
    assert!(text.contains("synchronised to within") && text.contains("by software timestamps"), "{text}");

    net.lab.fault(Effect::delay(Span::from_millis(3)).unwrap(), Place::OneWay("b", "c")).unwrap();
    let look = || (root.judge(&c), c.link("b").delay.unwrap()).1;
    let delay = eventually("the slow hop shows", look, |delay| delay.inbound_ns > 2_900_000);
    assert!(delay.outbound_ns < 1_000_000 && b.link("a").delay.unwrap().inbound_ns < 1_000_000, "{delay:?}");
    net.heal();

    net.cut(Place::Node("a"));
    let successor = await_state(&b, SyncState::Root);
    let far = eventually("c follows b", || root.judge(&c), |time| time.era == successor.era);
    assert_eq!(far.hops, Some(1));
    net.heal();
    root.await_follower(&c);
}

#[test]
fn either_daemon_restarts_over_the_kernel_side_that_it_left() {
    require_root!();
    let net = Net::new(ONE_LINK);
    let [a, b] = net.pair();
    let ((mut giver, root), mut taker) = (Root::start(&a, "b"), follow(&b, "a", 2));
    root.await_follower(&b);

    taker.end(Signal::SIGKILL);
    assert!(b.status().time.is_none());
    let _taker = follow(&b, "a", 4);
    root.await_follower(&b);

    giver.end(Signal::SIGKILL);
    let held = eventually("b holds over", || root.judge(&b), |time| time.state == SyncState::Holdover);
    eventually("its bound grows", || root.judge(&b), |time| time.bound_ns > held.bound_ns);
    let (_giver, Root { skew, .. }) = Root::start(&a, "b");
    // If it hears of the older timescale it carries that on, in another era than it began with.
    let look = || {
        let root = Root { skew, first: await_state(&a, SyncState::Root) };
        Some(root.judge(&b)).filter(|time| root.leads(time))
    };
    assert!(eventually("b follows it again", look, Option::is_some).unwrap().era_changes > 0);
}

/// A veth has no hardware stamps, but its driver's take the same way as far as the NIC's clock.
#[test]
fn markers_that_the_driver_stamps_keep_within_the_bound() {
    require_root!();
    let net = Net::new(ONE_LINK);
    let [a, b] = net.pair();
    let ((_a, root), _b) = (Root::start(&a, "b --timestamps driver"), follow(&b, "a --timestamps driver", 2));
    root.await_follower(&b);
    b.await_link("a", "measured by markers", |link| link.delay.as_ref().is_some_and(|delay| delay.markers));
    let port = iter::repeat_with(|| root.judge(&b)).nth(30).unwrap().ports.remove(0);
    assert!(port.sent_markers > 0 && port.problem.is_none(), "{port:?}");
}

#[test]
fn stamps_that_never_come_are_counted_and_the_port_falls_back_without_losing_the_time() {
    require_root!();
    let net = Net::new(ONE_LINK);
    let [a, b] = net.pair();
    let ((_a, root), daemon) =
        (Root::start(&a, "b --timestamps driver"), follow(&b, "a --timestamps driver", 2));
    root.await_follower(&b);
    b.await_link("a", "measured by markers", |link| link.delay.as_ref().is_some_and(|delay| delay.markers));
    // Classic BPF: drop (2) the frames that begin 0x88b5 0x80, so that no marker reaches the driver.
    b.sh("tc qdisc replace dev a clsact
        tc filter add dev a egress bpf da bytecode '4,32 0 0 12,21 0 1 2293596160,6 0 0 2,6 0 0 4294967295'");
    let time = eventually("it gives up", || root.judge(&b), |time| time.ports[0].problem.is_some());
    assert!(time.ports[0].late_markers >= 16, "{time:?}");
    daemon.await_output("falling back on the kernel's timestamps: no transmit stamp came");
    b.await_link("a", "measured by IDLE frames", |link| {
        link.delay.as_ref().is_some_and(|delay| !delay.markers)
    });
    assert_eq!(root.await_follower(&b).era_changes, time.era_changes);
}

#[test]
fn a_nic_without_stamps_says_so_only_where_they_were_asked_for() {
    require_root!();
    let net = Net::new(ONE_LINK);
    let [a, b] = net.pair();
    let ((_a, root), daemon) = (Root::start(&a, "b"), follow(&b, "a --timestamps hardware", 2));
    assert_eq!(root.await_follower(&b).timestamps, StampKind::Software);
    daemon.await_output("falling back on the kernel's timestamps: the NIC cannot stamp every frame");
    assert_eq!([&a, &b].map(|node| time(node).ports.len()), [0, 1]);
}

#[test]
fn a_tunnel_that_stamps_nothing_falls_back_and_keeps_time_in_sealed_udp() {
    require_root!();
    let net = Net::new(ONE_LINK);
    let ([a, b], key) = (net.pair(), tempfile::NamedTempFile::new().unwrap());
    fs::write(&key, "Hn3vQ8sLw1Zc6TgRy0KdPb5E").unwrap();
    let words = [(&a, "b", 1), (&b, "a", 2)].map(|(node, port, end)| {
        node.sh(&format!(
            "ip link add name t up type vxlan id 1 dstport 4789 remote {}; ip address add 10.8.0.{end}/24 dev t",
            net.gateway(&node.name, port, Family::Ipv4)
        ));
        format!("t --peer t=10.8.0.{} --timestamps driver --key-file {}", 3 - end, key.path().display())
    });
    let ((_a, root), daemon) = (Root::start(&a, &words[0]), follow(&b, &words[1], 2));
    let time = root.await_follower(&b);
    daemon.await_output("falling back on the kernel's timestamps: the driver does not stamp");
    assert!(time.ports[0].problem.is_some() && !b.link("t").delay.unwrap().markers);
}

#[test]
fn idle_daemons_wake_for_each_beat_and_not_for_each_stamp() {
    require_root!();
    let net = Net::new(LINE);
    let [a, b, c] = ["a", "b", "c"].map(|name| net.node(name));
    // The tick is long enough for no stall to make a link suspect, which would wake them too.
    let daemons = [a.weave("b --time-root --tick 5ms"), b.weave("a c --tick 5ms"), c.weave("b --tick 5ms")];
    eventually("c is two hops away", || time(&c), |time| time.hops == Some(2));
    let wakes = |daemon: &Daemon| {
        let status = fs::read_to_string(format!("/proc/{}/status", daemon.pid())).unwrap();
        let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
        count.unwrap().trim().parse().unwrap()
    };
    sleep(Duration::from_millis(300));
    for daemon in &daemons {
        let rate = || per_second(Duration::from_secs(1), || wakes(daemon));
        eventually("it wakes some twenty times a second", rate, |rate| (1.0..28.0).contains(rate));
    }
}

#[test]
fn time_can_be_turned_off_and_bad_settings_are_refused() {
    require_root!();
    let net = Net::new(ONE_LINK);
    let [a, _] = net.pair();
    for (words, cause) in [
        ("--no-time --time-root", "turned off"),
        ("--timestamps atomic", "software, hardware or driver"),
        ("--chrony-socket /x --chrony-max-bound 2s", "chrony-max-bound must be from"),
        ("--lab-clock drift=101ppm", "-100ppm to 100ppm"),
        (&format!("--chrony-socket /{}", "x".repeat(107)), "1 to 107 bytes"),
    ] {
        assert_refused(&mut a.intercrop(&format!("weave b {words}")), &[cause]);
    }
    assert!(a.programs().is_empty());
    let _daemons = net.weave("--no-time");
    assert!(a.status().time.is_none() && !a.ask("status").contains("timestamps"));
}
