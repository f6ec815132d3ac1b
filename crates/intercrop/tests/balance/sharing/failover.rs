//! What the balancer readdresses is moved like any packet of the host's own: also to the port that it came in by.

use intercrop_linux::require_root;
use intercrop_weave::event::LinkState;

use crate::servers::Client;
use crate::site::*;
use crate::support::{Daemon, Node, eventually, rise};

const WEAVE: &str = "[weave]\nlinks = ['eth0', 'eth1']\ntick = '20ms'\ndeadline = '2m'\n";
/// The host's address on its second link. Members trust it as a gateway's.
const SPARE: &str = "10.0.31.2";

/// Gives the host an `eth1` that is its backup for reaching `backend`, and weaves the router's ends.
fn add_second_link(router: &Node, host: &Host, backend: &Host) -> Daemon {
    let (netns, backend) = (host.netns.path(), backend.address(false));
    router.sh(&format!(
        "ip link add spare up type veth peer eth1 netns {}; ip address add 10.0.31.1/24 dev spare",
        netns.display()
    ));
    host.sh(&format!(
        "ip link set eth1 up; ip address add {SPARE}/24 dev eth1
        ip route add {backend} $(ip route show default | cut -d' ' -f2-); ip route add {backend} via 10.0.31.1 metric 9"
    ));
    router.weave(&format!("{} spare --tick 20ms --load-aware", host.name))
}

/// Breaks `eth0`'s outbound direction, after which only a move keeps the connections alive.
fn assert_moved(host: &Host, connections: &mut [(Client, String)]) {
    host.await_settled();
    eventually(
        "the router vouches",
        || host.link("eth0"),
        |link| link.prefixes > link.prefixes_without_backup,
    );
    host.sh("tc qdisc add dev eth0 root pfifo limit 0");
    host.node.await_state("eth0", LinkState::Down);
    assert_eq!(broken(connections), 0);
    assert!(host.link("eth0").counters.moved_packets > 0);
}

#[test]
fn a_gateway_sends_what_it_wraps_back_by_its_only_working_link() {
    require_root!();
    let site = Site::new();
    let ([backend], mut gateway) = (site.backends(), site.host(true));
    let _peer = add_second_link(&site.router, &gateway, &backend);
    gateway.start(&(WEAVE.to_owned() + &balancer(&list([&backend], false), UNCHECKED)));
    site.router.sh(&format!("ip route add {VIP4} via {SPARE}"));
    let mut connections = [(Client::connect(&site.client, VIP4), "b1".to_owned())];
    assert_moved(&gateway, &mut connections);
}

#[test]
fn a_member_sends_what_it_passes_on_back_by_its_only_working_link() {
    require_root!();
    let site = Site::new();
    let ([old], new) = (site.backends(), site.host(false));
    let _peer = add_second_link(&site.router, &new, &old);
    // A host that does not forward passes packets on by the port that they came in by, and so needs no move.
    new.sh("echo 1 > /proc/sys/net/ipv4/ip_forward");
    let new = new.serving(&(WEAVE.to_owned() + &member(GATEWAYS)));
    site.router.sh(&format!("ip route add {} via {SPARE}", new.address(false)));
    let _first = site.gateway(&balancer(&list([&old], false), UNCHECKED));
    let mut connections = site.connect(2);

    // This gateway has not seen the connections, so it offers their packets to the new backend first.
    let second = site.gateway(&balancer(&list([&old], false), UNCHECKED));
    second.reload(&balancer(&(list([&new], false) + &draining(&old, false)), UNCHECKED));
    assert_moved(&new, &mut connections);
    assert!(new.member().counters.passed_on_packets > 0);
}

#[test]
fn a_load_aware_gateway_uses_both_links_whichever_the_clients_come_by() {
    require_root!();
    let site = Site::new();
    let ([backend], mut gateway) = (site.backends(), site.host(true));
    let (_peer, to) = (add_second_link(&site.router, &gateway, &backend), backend.address(false));
    gateway.sh(&format!(
        "ip route replace {to} nexthop $(ip route show default | cut -d' ' -f2-) nexthop via 10.0.31.1"
    ));
    gateway.start(&format!("{WEAVE}load-aware = true\n{}", balancer(&list([&backend], false), UNCHECKED)));
    gateway.await_settled();
    site.router.sh("nft 'table ip t { chain c { type filter hook forward priority 0; }; }'");
    for (port, address) in [("g1", gateway.address(false).to_string()), ("spare", SPARE.into())] {
        site.router.sh(&format!(
            "ip route replace {VIP4} via {address}; nft flush chain t c; nft add rule t c iifname {port} ip daddr {to} counter"
        ));
        let returned = || {
            let rules = site.router.sh("nft list chain t c");
            rules.split_whitespace().skip_while(|word| *word != "packets").nth(1).unwrap().parse().unwrap()
        };
        let connect =
            || rise(returned, || assert_eq!(Client::connect(&site.client, VIP4).backend().unwrap(), "b1"));
        eventually(&format!("a flow that came by {port} goes back by it"), connect, |packets| *packets > 0);
    }
}
