//! Traffic whose policy routing, NAT, firewall or MTU a move would not honour stays, and `status` says so.

use intercrop_lab::fault::Place;
use intercrop_linux::require_root;
use intercrop_weave::event::LinkState;
use intercrop_weave::routing::Limit;
use intercrop_weave::status::LinkStatus;
use nix::sys::socket::{setsockopt, sockopt};

use crate::support::*;

const ENDS: [&str; 2] = ["a", "b"];
const OUTBOUND: Place<'static> = Place::OneWay("a", "b");

fn nft(net: &Net, hook: &str, rule: &str) {
    net.node("a").sh(&format!("nft 'table inet site {{ chain out {{ type {hook}; {rule}; }}; }}'"));
}

fn forbid_udp_on_the_second_link(net: &Net) {
    nft(net, "filter hook output priority 0", r#"oifname "b.2" meta l4proto udp drop"#);
}

/// Cuts the first link, once `a` has said that `limit` keeps it from being protected.
#[track_caller]
fn cut_when_limited(net: &Net, limit: Limit) -> LinkStatus {
    let a = net.node("a");
    let link = a.await_link("b", &format!("limited by {limit:?}"), |link| link.limits.contains(&limit));
    assert!(!link.protected && a.ask("status").contains(&limit.to_string()), "{link:?}");
    net.cut(OUTBOUND);
    a.await_state("b", LinkState::Down)
}

#[test]
fn traffic_that_a_policy_rule_routed_stays_and_the_rest_moves() {
    require_root!();
    let net = Net::new(TWO_LINKS);
    net.route("a", "add", "b", "table 100", &["b"]);
    net.node("a").sh("ip -4 rule add fwmark 7 lookup 100; ip -6 rule add fwmark 7 lookup 100");
    let [marked, plain] = [(); 2].map(|()| net.victims(ENDS, OUTBOUND));
    marked.flows.iter().for_each(|flow| setsockopt(&flow.sender, sockopt::Mark, &7).unwrap());
    let _daemons = net.weave("");
    cut_when_limited(&net, Limit::PolicyRouting);
    plain.await_delivery();
    marked.assert_lost();
    assert!(net.node("a").link("b").counters.left_policy >= 2);
}

#[test]
fn masqueraded_traffic_stays() {
    require_root!();
    let net = Net::new(TWO_LINKS);
    nft(&net, "nat hook postrouting priority 100", "meta l4proto udp masquerade");
    let flows = net.victims(ENDS, OUTBOUND);
    let _daemons = net.weave("");
    cut_when_limited(&net, Limit::Nat);
    flows.assert_lost();
}

#[test]
fn a_firewall_rule_on_the_other_port_is_honoured_from_when_it_is_added_until_it_goes() {
    require_root!();
    let net = Net::new(TWO_LINKS);
    let flows = net.victims(ENDS, OUTBOUND);
    let _daemons = net.weave("");
    forbid_udp_on_the_second_link(&net);
    assert_eq!(cut_when_limited(&net, Limit::Firewall).prefixes_without_backup, 2);
    flows.assert_lost();
    assert!(net.node("a").link("b").counters.left_firewall >= 2);

    net.node("a").sh("nft delete table inet site");
    flows.await_delivery();
}

#[test]
fn ignoring_the_firewall_moves_traffic_past_it() {
    require_root!();
    let net = Net::new(TWO_LINKS);
    let flows = net.victims(ENDS, OUTBOUND);
    forbid_udp_on_the_second_link(&net);
    let _daemons = net.weave("--ignore-firewall");
    assert!(net.node("a").link("b").protected);
    net.cut(OUTBOUND);
    flows.await_delivery();
}

#[test]
fn a_firewall_that_treats_both_ports_alike_is_no_obstacle() {
    require_root!();
    let net = Net::new(TWO_LINKS);
    nft(&net, "filter hook output priority 0", r#"oifname { "b", "b.2" } tcp dport 23 drop"#);
    let _running = net.fail_over(ENDS, OUTBOUND, "");
    assert!(net.node("a").link("b").protected);
}

#[test]
fn packets_too_large_for_the_other_link_stay_and_smaller_ones_move() {
    require_root!();
    let net = Net::new(TWO_LINKS);
    // b's end would still take the large ones, so a wrong move would show as an arrival.
    net.node("a").sh("ip link set dev b.2 mtu 1300");
    let mut flows = net.victims(ENDS, OUTBOUND);
    let _daemons = net.weave("");
    assert!(net.node("a").link("b.2").protected);
    assert_eq!(cut_when_limited(&net, Limit::Mtu).prefixes_without_backup, 2);

    // Exactly the MTU in IPv6, and then one byte over it in IPv4.
    flows.bytes = 1300 - 48;
    flows.await_delivery();
    flows.bytes = 1301 - 28;
    flows.assert_lost();
    assert!(net.node("a").link("b").counters.left_mtu >= 2);
}

#[test]
fn a_socket_bound_to_the_port_stays() {
    require_root!();
    let net = Net::new(TWO_LINKS);
    let (_daemons, flows) = net.fail_over(ENDS, OUTBOUND, "");
    flows.flows.iter().for_each(|flow| setsockopt(&flow.sender, sockopt::BindToDevice, &"b".into()).unwrap());
    flows.assert_lost();
}

#[test]
fn status_counts_the_prefixes_that_have_no_other_path() {
    require_root!();
    let net = Net::new(TWO_LINKS);
    let a = net.node("a");
    a.sh("for n in 1 2 3; do ip route add 10.9.$n.0/24 via 10.1.0.2; done");
    let _daemons = net.weave("");
    let summary =
        |link: LinkStatus| (link.protected, link.prefixes, link.prefixes_without_backup, link.limits);
    assert_eq!(summary(a.link("b")), (false, 5, 3, [Limit::OnlyPath].into()));
    assert_eq!(summary(a.link("b.2")), (true, 2, 0, [].into()));
}

#[test]
fn a_bridges_port_is_watched_and_counted_but_said_to_have_no_failover() {
    require_root!();
    let net = Net::new(TWO_LINKS);
    let [a, b] = net.pair();
    let _daemons = net.weave(&format!("{CALM} --loss-threshold off"));
    assert!(!a.link("b").limits.contains(&Limit::Bundled));
    for (node, port, end) in [(&a, "b", 1), (&b, "a", 2)] {
        node.sh(&format!(
            "ip link add name br0 up type bridge; ip address flush dev {port}; ip link set dev {port} master br0
            ip address add 10.8.0.{end}/24 dev br0"
        ));
    }
    a.sh("ping -q -c1 -w20 10.8.0.2");
    assert!(!cut_when_limited(&net, Limit::Bundled).protected);
    assert!(!a.link("b.2").limits.contains(&Limit::Bundled));
    assert!(a.ask("status").contains("belongs to a bond, team or bridge"));

    a.sh("ping -q -c5 -i0.01 -W0.1 10.8.0.2 || true");
    net.heal();
    b.await_link("a", "known to have lost the pings", |link| link.lost_packets >= Some(5));
    assert_eq!(a.link("b").counters.moved_packets, 0);
}
