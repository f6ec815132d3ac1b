//! A failover lasts, whatever becomes of the dead link's neighbour entries or of the daemon.

use std::thread::sleep;
use std::time::Duration;

use intercrop_linux::require_root;
use intercrop_weave::event::{Direction, LinkState};
use nix::sys::signal::Signal;

use crate::support::*;

/// Several lifetimes of a neighbour entry, once [`hasten_ageing`] has run.
const AGES: Duration = Duration::from_millis(1200);

/// Makes the entries of `a`'s first link fail within half a second of its being cut.
fn hasten_ageing(net: &Net) {
    net.node("a").sh("for family in ipv4 ipv6; do
            cd /proc/sys/net/$family/neigh/b
            echo 100 > base_reachable_time_ms; echo 0 > delay_first_probe_time; echo 50 > retrans_time_ms
        done");
}

/// Every daemon gets `signal`, if there is one, before the cut.
fn failover_lasts(signal: Option<Signal>) {
    let net = Net::new(TWO_LINKS);
    hasten_ageing(&net);
    let flows = net.victims(["a", "b"], FIRST_LINK);
    let daemons = net.weave("");
    if let Some(signal) = signal {
        daemons.iter().for_each(|daemon| daemon.signal(signal));
    }
    net.cut(FIRST_LINK);
    flows.await_delivery();
    flows.assert_lossless(|| sleep(AGES));

    for node in net.pair() {
        node.sh("ip neighbour flush all");
    }
    flows.assert_delivered();
    net.spread("a", "b").assert_delivered();
    net.spread("b", "a").assert_delivered();
}

#[test]
fn failover_outlasts_ageing_a_flush_and_new_flows() {
    require_root!();
    failover_lasts(None);
}

#[test]
fn failover_begins_and_lasts_with_the_daemons_killed() {
    require_root!();
    failover_lasts(Some(Signal::SIGKILL));
}

#[test]
fn failover_begins_and_lasts_with_the_daemons_frozen() {
    require_root!();
    failover_lasts(Some(Signal::SIGSTOP));
}

/// The kernel forgets its neighbours with the carrier, and asks for them before we know of any failure.
#[test]
fn a_lost_carrier_does_not_leave_traffic_waiting_for_a_neighbour() {
    require_root!();
    let net = Net::new(TWO_LINKS);
    let flows = net.victims(["a", "b"], FIRST_LINK);
    let daemons = net.weave("--tick 100ms");
    daemons.iter().for_each(|daemon| daemon.signal(Signal::SIGKILL));
    net.node("a")
        .sh("for family in ipv4 ipv6; do echo 600000 > /proc/sys/net/$family/neigh/b/retrans_time_ms; done");
    net.lab.set_carrier("a", "b", false).unwrap();
    // IPv6 lets its own go only when the kernel next looks at its links.
    net.node("a").sh("ip neighbour flush dev b");
    flows.await_delivery();
}

/// The control for the tests above.
#[test]
fn neighbours_behind_a_cut_fail_when_it_is_only_observed() {
    require_root!();
    let net = Net::new(TWO_LINKS);
    hasten_ageing(&net);
    let flows = net.victims(["a", "b"], FIRST_LINK);
    let _daemons = net.weave("--observe");
    net.cut(FIRST_LINK);
    let failed = || {
        flows.failing();
        net.node("a").sh("ip neighbour show dev b nud failed nud incomplete")
    };
    eventually("both gateways have failed", failed, |list| {
        list.contains("10.1.0.2") && list.contains("fd00:1::2")
    });
}

#[test]
fn a_gateway_that_changed_its_mac_during_the_cut_is_reached_afterwards() {
    require_root!();
    let net = Net::new(TWO_LINKS);
    let (_daemons, flows) = net.fail_over(["a", "b"], FIRST_LINK, "");
    let [a, b] = net.pair();
    a.await_state("b", LinkState::Down);
    a.sh("ip neighbour flush all");
    flows.assert_delivered();

    b.sh("ip link set dev a address 02:00:00:00:00:0b");
    net.heal();
    a.await_settled();
    b.await_settled();
    flows.await_delivery();
}

#[test]
fn a_restart_does_not_flush_a_gateway_again_for_an_old_guess() {
    require_root!();
    let net = Net::new(TWO_LINKS);
    let (mut daemons, flows) = net.fail_over(["a", "b"], FIRST_LINK, CALM);
    let a = net.node("a");
    a.await_state("b", LinkState::Down);
    a.sh("ip neighbour flush all");
    flows.assert_delivered();
    net.heal();
    a.await_settled();
    // By its next answer the daemon has seen the recovery, and flushed.
    a.status();
    daemons[0].end(Signal::SIGUSR1);

    a.sh("ip neighbour replace 10.1.0.2 dev b lladdr 02:00:00:00:00:0b nud stale protocol 77");
    daemons[0] = a.weave(&format!("b b.2 {CALM}"));
    a.await_settled();
    assert!(a.sh("ip neighbour show 10.1.0.2").contains("proto 77"));
}

#[test]
fn multicast_from_a_box_on_a_cut_wire_does_not_revive_the_link() {
    require_root!();
    let net = Net::switched(&["a", "b", "box"]);
    let [a, b] = net.pair();
    let (_a, mut peer) = (a.weave(&format!("{CALM} switch")), b.weave(&format!("{CALM} switch")));
    a.await_settled();
    b.sh("ip link set switch down");
    a.await_state("switch", LinkState::Down);
    peer.end(Signal::SIGKILL);

    let chatter = "ping -q -b -I switch -i 0.01 -w 2 255.255.255.255 2>&1 || true";
    let received =
        || a.sh("ip -s link show switch | awk '/RX/ { getline; print $2 }'").trim().parse().unwrap();
    assert!(rise(received, || drop(net.node("box").sh(chatter))) > 50, "the chatter must arrive");
    let link = a.link("switch");
    assert_eq!((link.state, link.inbound, link.downs), (LinkState::Down, Direction::Down, 1));
}
