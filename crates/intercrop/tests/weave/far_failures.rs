//! Failures that the node which must act cannot see, and learns of from its neighbours.

use intercrop_lab::fault::Place;
use intercrop_lab::topology::Family;
use intercrop_linux::require_root;
use intercrop_weave::event::LinkState;
use intercrop_weave::routing::Limit;
use nix::sys::signal::Signal;

use crate::support::*;

const HOSTS: [&str; 2] = ["h1", "h2"];
/// Each router of a leaf-spine network, and its fabric ports.
const FABRIC: [(&str, &str); 4] = [
    ("spine1", "leaf1 leaf2"),
    ("spine2", "leaf1 leaf2"),
    ("leaf1", "spine1 spine2"),
    ("leaf2", "spine1 spine2"),
];
const DOWNLINK: Place<'static> = Place::Link("spine1", "leaf2");

#[test]
fn a_leaf_with_only_a_default_route_avoids_a_far_cut() {
    require_root!();
    let net = Net::new(LEAF_SPINE);
    assert_eq!(net.node("leaf1").sh(&format!("ip route show {}", net.address("h2", Family::Ipv4))), "");
    let (_daemons, flows) = net.fail_over(HOSTS, DOWNLINK, "");
    assert_eq!(net.node("leaf1").link("spine1").downs, 0);

    net.heal();
    let carried = || rise(|| net.sent("spine1", "leaf2").user_passed, || flows.assert_delivered());
    eventually("the traffic is back on the link", carried, |&packets| packets >= 40);
}

#[test]
fn a_far_cut_moves_only_the_traffic_that_needed_the_link() {
    require_root!();
    let net = Net::new(&format!("{LEAF_SPINE}\nleaves = 3"));
    let others = Flows::new(net.crossing(["h1", "h3"], Place::OneWay("leaf1", "spine1")));
    let _running = net.fail_over(HOSTS, DOWNLINK, CALM);
    let carried = rise(|| net.sent("spine1", "leaf3").user_passed, || others.assert_delivered());
    assert!(carried >= others.packets_sent(), "spine1 carried {carried} of {}", others.packets_sent());
}

#[test]
fn a_far_cut_of_either_direction_alone_is_avoided() {
    require_root!();
    for lane in [Place::OneWay("spine1", "leaf2"), Place::OneWay("leaf2", "spine1")] {
        let net = Net::new(LEAF_SPINE);
        let _running = net.fail_over(HOSTS, lane, "");
        net.spread("h1", "h2").assert_delivered();
        net.spread("h2", "h1").assert_delivered();
    }
}

#[test]
fn traffic_survives_the_silent_death_of_a_spine() {
    require_root!();
    Net::new(LEAF_SPINE).fail_over(HOSTS, Place::Node("spine1"), "");
}

#[test]
fn news_of_a_cut_travels_three_hops_in_a_fat_tree() {
    require_root!();
    // h5 is in the second pod. The first pod's edge must leave a whole plane, three links before the cut.
    Net::new("shape = 'fat-tree'").fail_over(["h1", "h5"], Place::Link("agg3", "edge3"), CALM);
}

#[test]
fn a_spine_whose_routes_vanish_with_its_port_is_avoided() {
    require_root!();
    let net = Net::new(LEAF_SPINE);
    let flows = net.victims(HOSTS, DOWNLINK);
    let _daemons = net.weave("");
    let spine = net.node("spine1");
    spine.sh("echo 1 > /proc/sys/net/ipv6/conf/leaf2/keep_addr_on_down; ip link set dev leaf2 down");
    assert!(!spine.sh("ip route; ip -6 route").contains("leaf2"));
    spine.await_state("leaf2", LinkState::Down);
    // By then the spine has replaced its tables, which must not take the news with them.
    eventually("the spine has read its routes", || spine.status().settled, |&settled| settled);
    flows.await_delivery();

    // The link returns, but its routes do not: that is for their owner, and until then the spine is avoided.
    spine.sh("ip link set dev leaf2 up");
    spine.await_settled();
    let link = spine.link("leaf2");
    assert!(!link.protected && link.limits.contains(&Limit::NoRoutes), "{link:?}");
    flows.await_delivery();
    net.route("spine1", "add", "h2", "", &["leaf2"]);
    spine.await_link("leaf2", "routed again", |link| link.prefixes > 0);
    let crossing = || rise(|| net.sent("spine1", "leaf2").user_passed, || flows.await_delivery());
    eventually("the flows cross it again", crossing, |packets| *packets >= 40);
}

#[test]
fn news_travels_with_every_daemon_killed() {
    require_root!();
    let net = Net::new(LEAF_SPINE);
    let flows = net.victims(HOSTS, DOWNLINK);
    for mut daemon in net.weave("") {
        daemon.end(Signal::SIGKILL);
    }
    net.cut(DOWNLINK);
    flows.await_delivery();
}

#[test]
fn a_far_failover_loses_nothing_while_each_daemon_restarts() {
    require_root!();
    let net = Net::new(LEAF_SPINE);
    let (daemons, flows) = net.fail_over(HOSTS, DOWNLINK, "");
    drop(daemons);
    flows.assert_lossless(|| {
        let _daemons = FABRIC.map(|(node, ports)| net.node(node).weave(ports));
        eventually("leaf1 settles", || net.node("leaf1").status(), |status| status.settled);
    });
}

#[test]
fn a_far_failover_loses_nothing_while_the_spines_routes_change() {
    require_root!();
    let net = Net::new(LEAF_SPINE);
    let (_daemons, flows) = net.fail_over(HOSTS, DOWNLINK, "");
    flows.assert_lossless(|| {
        net.node("spine1").sh("for n in $(seq 20); do
                ip route add 10.9.$n.0/24 dev leaf$((n % 2 + 1)); sleep 0.02
            done");
    });
}

#[test]
fn a_far_cut_is_avoided_at_default_settings_with_no_clock_pinned() {
    require_root!();
    let net = Net::new(LEAF_SPINE);
    let flows = net.victims(HOSTS, DOWNLINK);
    let nodes = FABRIC.map(|(name, ports)| (net.node(name), ports));
    let _daemons =
        nodes.each_ref().map(|(node, ports)| node.spawn(&format!("weave {ports} --deadline 2m")).started());
    nodes.iter().chain(&nodes).for_each(|(node, _)| node.await_settled());
    net.cut(DOWNLINK);
    flows.await_delivery();
}
