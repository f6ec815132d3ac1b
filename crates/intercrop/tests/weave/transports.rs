//! IDLE payloads in Ethernet and in UDP, on the kinds of device that can carry each.

use std::net::UdpSocket;

use intercrop_lab::fault::Place;
use intercrop_lab::topology::Family;
use intercrop_linux::require_root;
use intercrop_weave::config::DEFAULT_UDP_PORT;
use intercrop_weave::event::LinkState;

use crate::support::*;

/// Each node, and the other.
const BOTH_WAYS: [(&str, &str); 2] = [("a", "b"), ("b", "a")];

/// Gives ports `t1` and `t2` addresses, and routes all traffic between `a` and `b` over them.
fn route_over_tunnels(net: &Net) {
    for ((node, to), (near, far)) in BOTH_WAYS.into_iter().zip([(1, 2), (2, 1)]) {
        for (family, stem, length) in [(Family::Ipv4, "10.8.N.", 24), (Family::Ipv6, "fd08:N::", 64)] {
            let [one, two] = ["1", "2"].map(|number| stem.replace('N', number));
            let (source, destination) = (net.address(node, family), net.address(to, family));
            net.node(node).sh(&format!(
                "ip link set dev t1 up; ip address add {one}{near}/{length} dev t1
                ip link set dev t2 up; ip address add {two}{near}/{length} dev t2
                ip route replace {destination} src {source} \
                    nexthop via {one}{far} dev t1 nexthop via {two}{far} dev t2"
            ));
        }
    }
}

/// `cut` stops and starts the first tunnel. `words` are each node's arguments.
fn tunnels_fail_over(net: &Net, words: [String; 2], cut: impl Fn(bool)) {
    route_over_tunnels(net);
    let flows = BOTH_WAYS.map(|(from, to)| net.spread(from, to));
    flows.iter().for_each(Flows::await_delivery);
    cut(true);
    assert!(flows.iter().all(|flows| flows.failing() > 0), "the cut is harmless even with no daemon");
    cut(false);

    let nodes = net.pair();
    let _daemons = [0, 1].map(|end| nodes[end].weave(&words[end]));
    nodes.iter().for_each(Node::await_settled);
    flows.iter().for_each(Flows::assert_delivered);
    for (node, port) in nodes.iter().flat_map(|node| [(node, "t1"), (node, "t2")]) {
        assert_eq!(node.await_counts(port).map(|counts| counts.at_least), [0, 0]);
    }
    cut(true);
    for node in &nodes {
        node.await_state("t1", LinkState::Down);
        node.sh("ip neighbour flush dev t1");
    }
    flows.iter().for_each(Flows::await_delivery);
    assert!(nodes.iter().all(|node| node.link("t2").downs == 0));
}

/// Makes port `tN` at both ends of a pair's link `N`.
fn add_vxlan(net: &Net, number: u8) {
    for (node, to) in BOTH_WAYS {
        let port = if number == 1 { to.to_owned() } else { format!("{to}.{number}") };
        let remote = net.gateway(node, &port, Family::Ipv4);
        net.node(node).sh(&format!(
            "ip link add t{number} type vxlan id {number} remote {remote} dstport 4789 dev {port}"
        ));
    }
}

fn set_first_link_cut(net: &Net, cut: bool) {
    if cut { net.cut(FIRST_LINK) } else { net.heal() }
}

/// Arguments for both ends. Each of `peers` is a port and all but the end of its peer's address.
fn over_relays(peers: &[&str]) -> [String; 2] {
    [2, 1].map(|far| {
        // A relay is a thread, which a busy machine can keep waiting.
        peers.iter().fold("t1 t2 --tick 80ms".to_owned(), |words, peer| format!("{words} --peer {peer}{far}"))
    })
}

#[test]
fn vxlan_links_fail_over() {
    require_root!();
    let net = Net::new(TWO_LINKS);
    add_vxlan(&net, 1);
    add_vxlan(&net, 2);
    tunnels_fail_over(&net, ["t1 t2"; 2].map(String::from), |cut| set_first_link_cut(&net, cut));
}

#[test]
fn tun_links_fail_over_with_their_streams_in_udp_of_either_family() {
    require_root!();
    let net = Net::new(ONE_LINK);
    let relays = ["t1", "t2"].map(|name| Relay::between(&net.pair(), name));
    tunnels_fail_over(&net, over_relays(&["t1=fd08:1::", "t2=10.8.2."]), |cut| relays[0].set_cut(cut));
}

#[test]
fn traffic_moves_from_a_tun_link_to_one_with_ethernet_headers() {
    require_root!();
    let net = Net::new(TWO_LINKS);
    let relay = Relay::between(&net.pair(), "t1");
    add_vxlan(&net, 2);
    tunnels_fail_over(&net, over_relays(&["t1=10.8.1."]), |cut| relay.set_cut(cut));
}

#[test]
fn traffic_moves_from_a_link_with_ethernet_headers_to_a_tun_link() {
    require_root!();
    let net = Net::new(ONE_LINK);
    add_vxlan(&net, 1);
    let _relay = Relay::between(&net.pair(), "t2");
    tunnels_fail_over(&net, over_relays(&["t2=fd08:2::"]), |cut| set_first_link_cut(&net, cut));
}

/// Weaves both links of a pair in UDP.
fn weave_in_udp(net: &Net, node: &str, to: &str, family: Family) -> Daemon {
    let words = [to, &format!("{to}.2")]
        .map(|port| format!("{port} --peer {port}={}", net.gateway(node, port, family)));
    net.node(node).weave(&words.join(" "))
}

#[test]
fn ethernet_links_fail_over_with_their_stream_in_udp_and_come_back() {
    require_root!();
    for family in Family::BOTH {
        let net = Net::new(TWO_LINKS);
        let flows = net.victims(["a", "b"], FIRST_LINK);
        let _daemons = BOTH_WAYS.map(|(node, to)| weave_in_udp(&net, node, to, family));
        net.pair().iter().for_each(Node::await_settled);
        net.cut(FIRST_LINK);
        net.node("a").await_state("b", LinkState::Down);
        net.pair().iter().for_each(|node| drop(node.sh("ip neighbour flush all")));
        flows.await_delivery();

        net.heal();
        net.pair().iter().for_each(Node::await_settled);
        assert_eq!(net.node("a").link("b.2").downs, 0);
        assert_eq!(net.sent("a", "b").idle_passed, 0, "frames of the IDLE Ethertype crossed the wire");
    }
}

#[test]
fn a_udp_stream_that_starts_before_its_addresses_comes_up_once_they_exist() {
    require_root!();
    let [a, b] = ["a", "b"].map(|name| Node::alone(name, ""));
    for (port, subnet, length) in [("four", "10.8.0.", "24"), ("six", "fd08::", "64 nodad")] {
        a.plug_into(&b, port);
        let ends = [(&a, 1), (&b, 2)];
        let _daemons = ends.map(|(node, end)| {
            node.weave(&format!("{port} --peer {port}={subnet}{} --name {port}", 3 - end))
        });
        let state =
            |node: &Node| node.json(&format!("status --json --name {port}"))["links"][0]["state"].take();
        assert_eq!(state(&a), "waiting");
        for (node, end) in ends {
            node.sh(&format!("ip address add {subnet}{end}/{length} dev {port}"));
        }
        eventually("both ends are up", || [&a, &b].map(state), |states| *states == ["up"; 2]);
    }
}

#[test]
fn a_one_way_cut_of_a_udp_stream_is_seen_at_both_ends() {
    require_root!();
    let net = Net::new(TWO_LINKS);
    let _daemons = BOTH_WAYS.map(|(node, to)| weave_in_udp(&net, node, to, Family::Ipv4));
    net.pair().iter().for_each(Node::await_settled);
    net.cut(Place::OneWay("a", "b"));
    for (node, port) in BOTH_WAYS {
        net.node(node).await_state(port, LinkState::Down);
    }
}

#[test]
fn udp_payloads_reach_a_socket_only_until_the_port_is_woven() {
    require_root!();
    for family in Family::BOTH {
        let net = Net::new(TWO_LINKS);
        let (b, address) = (net.node("b"), net.gateway("a", "b", family));
        let socket = b.netns.run(|| UdpSocket::bind((address, DEFAULT_UDP_PORT))).unwrap().unwrap();
        socket.set_nonblocking(true).unwrap();
        let arrivals = || std::iter::from_fn(|| socket.recv(&mut [0; 2000]).ok()).count();

        // This also shows that the stack finds their checksums right.
        let _first = weave_in_udp(&net, "a", "b", family);
        eventually("a hello reaches the socket", arrivals, |&count| count > 0);
        let _second = weave_in_udp(&net, "b", "a", family);
        b.await_settled();
        arrivals();
        let crossed = || net.sent("a", "b").user_passed;
        let before = crossed();
        eventually("more payloads have crossed", crossed, |&now| now > before + 200);
        assert_eq!(arrivals(), 0);
    }
}
