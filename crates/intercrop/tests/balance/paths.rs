//! Packets of every size and family, from a client to a backend and back.

use std::collections::BTreeSet;
use std::time::Duration;

use intercrop_linux::require_root;
use nix::sys::socket::{setsockopt, sockopt};

use crate::servers::{Answer, Client, ask, pattern, sum, udp_client};
use crate::site::*;
use crate::support::eventually;

const BULK: usize = 1_000_000;
/// No stall of the test machine fails such a check.
const PATIENT: &str = "check = { path = '/', port = 80, interval = '200ms', rise = 1, fall = 100 }";

fn assert_all_flows_work(site: &Site, backends: &str) {
    assert_eq!(site.admitting(), backends);
    for vip in VIPS {
        Client::connect(&site.client, vip).exchange(BULK, BULK).unwrap();
        let answered: BTreeSet<_> = (0..40).map(|_| ask(&udp_client(&site.client, vip), 100)).collect();
        assert_eq!(Vec::from_iter(answered).join(" "), backends);
    }
}

#[test]
fn both_families_cross_either_underlay_with_and_without_offloads() {
    require_root!();
    let site = Site::new();
    let backends = site.backends::<2>();
    let gateway = site.gateway(&balancer(&list(&backends, false), PATIENT));
    for offloads in [true, false] {
        for ipv6 in [true, false] {
            gateway.reload(&balancer(&list(&backends, ipv6), PATIENT));
            backends.iter().for_each(|backend| gateway.await_passing(backend));
            assert_all_flows_work(&site, "b1 b2");
        }
        if offloads {
            backends.iter().chain([&gateway]).for_each(|host| site.without_offloads(host));
        }
    }
    let status = gateway.gateway();
    let drops: Vec<_> = status
        .counters
        .named()
        .into_iter()
        .filter(|(name, count)| name.starts_with("dropped") && *count > 0)
        .collect();
    assert_eq!((drops, status.problems.unwrap(), &*status.interfaces[0].hook), (vec![], vec![], "tc"));
}

#[test]
fn xdp_carries_the_traffic_once_a_veth_is_prepared_and_says_when_it_is_not() {
    require_root!();
    let site = Site::new();
    let backends = site.backends::<2>();
    let config = |ipv6| balancer(&list(&backends, ipv6), &format!("hook = 'xdp'\n{UNCHECKED}"));
    let gateway = site.gateway(&config(false));
    let socket = udp_client(&site.client, VIP4);
    eventually(
        "XDP bounces a packet",
        || socket.send(b"x").and(socket.send(b"x")).map(|_| gateway.gateway().counters.xdp_packets).unwrap(),
        |count| *count > 0,
    );
    gateway.await_problem("gro on tx off");

    site.router.sh("ethtool -K g1 gro on tx off");
    for ipv6 in [false, true] {
        gateway.reload(&config(ipv6));
        assert_all_flows_work(&site, "b1 b2");
    }
    let status = gateway.gateway();
    assert_eq!(status.interfaces[0].hook, "xdp");
    assert!(status.counters.xdp_packets > status.counters.wrapped_packets / 2, "{:?}", status.counters);

    // XDP copies the router's address, so it must learn a new one.
    site.router.sh("ip link set g1 address 02:00:00:00:00:99");
    gateway.sh("ip neighbour flush dev eth0");
    VIPS.iter().for_each(|vip| drop(ask(&udp_client(&site.client, *vip), 100)));
}

/// A frame of more than a page reaches XDP in pieces.
#[test]
fn jumbo_frames_cross_either_hook_and_a_fallback_to_tc_is_explained() {
    require_root!();
    let site = Site::new();
    let [backend, mut gateway] = [site.host(false), site.host(true)];
    for host in [&site.client, &backend, &gateway] {
        host.sh("ip link set eth0 mtu 9000");
        site.router.sh(&format!("ip link set {} mtu 9000", host.name));
    }
    site.router.sh("ethtool -K g1 gro on tx off");
    let backend = backend.serving(&member(GATEWAYS));
    let config = |hook| balancer(&list([&backend], false), &format!("hook = '{hook}'\n{UNCHECKED}"));
    gateway.start(&config("auto"));
    site.route_to(&[&gateway]);
    let sockets = VIPS.map(|vip| udp_client(&site.client, vip));
    let send_jumbos = || sockets.iter().for_each(|socket| assert_eq!(ask(socket, 8000), "b1"));
    send_jumbos();
    let status = gateway.gateway();
    assert_eq!((&*status.interfaces[0].hook, status.counters.wrapped_packets), ("tc", 2));
    assert_eq!(status.interfaces[0].reason.as_deref(), Some("it is a virtual device (veth)"));

    gateway.reload(&config("xdp"));
    let bounced = || {
        send_jumbos();
        gateway.gateway().counters.xdp_packets
    };
    eventually("XDP carries them", bounced, |count| *count >= 4);
}

/// The member's `mtu` turns the lowering of the MSS off, so only "too big" can save the upload.
#[test]
fn a_real_client_heeds_too_big_and_stalls_without_it() {
    require_root!();
    let site = Site::new();
    let backend = site.host(false).serving(&member(&format!("{GATEWAYS}\nmtu = 9000")));
    let gateway = site.gateway(&balancer(&list([&backend], false), UNCHECKED));
    // The gateway's port finishes what the client left unfinished, and the router's verifies it.
    gateway.sh("ethtool -K eth0 tx off");
    site.client.sh("ethtool -K eth0 rx off");
    site.router.sh("nft add table inet t; nft add chain inet t c '{ type filter hook forward priority 0; }'
        nft add rule inet t c icmp type destination-unreachable drop; nft add rule inet t c icmpv6 type packet-too-big drop");
    for vip in VIPS {
        let mut client = Client::connect(&site.client, vip);
        client.set_patience(Duration::from_millis(300));
        assert!(client.exchange(20_000, 0).is_err());
    }
    site.router.sh("nft flush ruleset");
    for vip in VIPS {
        Client::connect(&site.client, vip).exchange(BULK, 0).unwrap();
        assert!(site.client.sh(&format!("ip route get {vip}")).contains("mtu 1452"));
    }
    assert!(gateway.gateway().counters.too_big_sent >= 4);
}

#[test]
fn a_routers_too_big_reaches_the_backend_by_any_gateway() {
    require_root!();
    let site = Site::new();
    let backends = site.backends::<3>();
    let gateways = [(); 2].map(|()| site.gateway(&balancer(&list(&backends, false), UNCHECKED)));
    site.route_to(&[&gateways[0]]);
    let mut connections = site.connect(12);
    // The errors go to a gateway that has never seen these flows.
    for (vip, family) in VIPS.into_iter().zip(["-4", "-6"]) {
        let (via, client) = (gateways[1].address(vip.is_ipv6()), site.client.address(vip.is_ipv6()));
        site.router.sh(&format!(
            "ip route add {vip} via {via} table 9; ip {family} rule add iif lo to {vip} table 9
            ip route add {client} dev client mtu lock 1300"
        ));
    }
    backends.iter().for_each(|backend| site.without_offloads(backend));
    connections.iter_mut().for_each(|(client, _)| drop(client.exchange(0, 50_000).unwrap()));
    let counters = gateways[1].gateway().counters;
    assert!(
        counters.forwarded_errors >= 2 && counters.forwarded_errors == counters.wrapped_packets,
        "{counters:?}"
    );
}

#[test]
fn a_narrow_underlay_is_named_with_its_cure() {
    require_root!();
    let site = Site::new();
    let backends = site.backends::<1>();
    let gateway = site.gateway(&balancer(&list(&backends, false), UNCHECKED));
    site.router.sh("ip link set b1 mtu 1300");
    udp_client(&site.client, VIP4).send(&pattern(1350)).unwrap();
    gateway.await_problem("set mtu = 1300");
    gateway.reload(&balancer(&list(&backends, false), &format!("mtu = 1300\n{UNCHECKED}")));
    gateway.await_problem("IPv6 clients need 1328");
    ask(&udp_client(&site.client, VIP4), 1350);
}

#[test]
fn all_fragments_of_a_datagram_reach_its_flows_backend() {
    require_root!();
    let site = Site::new();
    let backends = site.backends::<3>();
    let _gateway = site.gateway(&balancer(&list(&backends, true), UNCHECKED));
    for socket in VIPS.repeat(8).into_iter().map(|vip| udp_client(&site.client, vip)) {
        assert_eq!(ask(&socket, 10), ask(&socket, 9000));
    }
}

/// As QUIC libraries send them. Only over virtual links can they reach a member still merged.
#[test]
fn merged_datagrams_arrive_one_by_one_or_the_cure_is_named() {
    require_root!();
    let site = Site::new();
    let [backend] = site.backends();
    let gateway = site.gateway(&balancer(&list([&backend], false), UNCHECKED));
    let arrive = |vip| {
        let socket = udp_client(&site.client, vip);
        ask(&socket, 10);
        setsockopt(&socket, sockopt::UdpGsoSegment, &1004).unwrap();
        let before = backend.member().counters.dropped_merged;
        socket.send(&pattern(4 * 1004)).unwrap();
        let mut count = 0;
        let answers = || std::iter::from_fn(|| Answer::receive(&socket).ok());
        let look = || {
            count += answers().filter(|answer| answer.sum == sum(&pattern(1004))).take(4 - count).count();
            (count, backend.member().counters.dropped_merged > before)
        };
        eventually("they arrive, or are counted", look, |seen| seen.0 == 4 || seen.1).0 == 4
    };
    if !VIPS.into_iter().all(arrive) {
        backend.await_problem("tx-udp-segmentation off");
    }
    gateway.sh("ethtool -K eth0 tx-udp-segmentation off");
    assert!(VIPS.into_iter().all(arrive));
}

#[test]
fn gateways_can_be_each_others_backends_and_their_own() {
    require_root!();
    let site = Site::new();
    let hosts = [site.host(true), site.host(true)];
    let config = balancer(&list(&hosts, false), PATIENT) + &member(GATEWAYS);
    let hosts = hosts.map(|host| host.serving(&config));
    for gateway in &hosts {
        hosts.iter().for_each(|backend| gateway.await_passing(backend));
    }
    site.route_to(&[&hosts[0], &hosts[1]]);
    assert_all_flows_work(&site, "g1 g2");
    let counters = hosts[0].gateway().counters;
    assert!(counters.local_packets > 0 && counters.wrapped_packets > 0, "{counters:?}");
}

#[test]
fn a_member_unwraps_only_from_its_gateways_and_for_its_vips() {
    require_root!();
    let site = Site::new();
    let backend = site.host(false).serving(&member("gateways = ['10.9.9.9']"));
    let gateway = site.gateway(&balancer(&list([&backend], false), UNCHECKED));
    assert!(Client::connect_within(&site.client, VIP4, Duration::from_millis(200)).is_err());
    backend.await_problem(&format!("come from {}", gateway.address(false)));

    gateway.reload(&balancer(&list([&backend], false), "source = '10.9.9.9'"));
    gateway.await_passing(&backend);
    assert_eq!(site.admitting(), "b1");

    backend.reload(&format!("[member]\nvip = '{VIP6}'\ngateways = ['10.9.9.9']"));
    backend.await_problem(&format!("are for {VIP4}"));
    assert!(!backend.sh("ip address").contains(&VIP4.to_string()));
}

#[test]
fn a_member_keeps_the_vip_out_of_arp_and_names_a_strict_reverse_path_filter() {
    require_root!();
    let site = Site::new();
    let mut backend = site.host(false);
    let (vip, neighbours) = ("10.0.33.77", "ip neighbour show dev b1");
    backend.sh("ip link add x up type veth peer y; ip address add 10.7.0.1/24 dev x; echo 1 > /proc/sys/net/ipv4/conf/eth0/rp_filter");
    backend.start(&format!("[member]\nvip = '{vip}'\n{GATEWAYS}"));
    backend.await_problem("net.ipv4.conf.eth0.rp_filter");
    let router_learns_the_vip = || {
        site.router.sh("ip neighbour flush dev b1");
        backend.sh(&format!("ip neighbour flush dev eth0; ping -c1 -W0.1 -I {vip} 10.0.33.1 || true"));
        site.router.sh(neighbours).lines().any(|line| line.starts_with(vip) && line.contains("lladdr"))
    };
    assert!(!router_learns_the_vip());
    backend.daemon.as_ref().unwrap().signal(nix::sys::signal::Signal::SIGSTOP);
    backend.sh("cd /proc/sys/net/ipv4/conf/eth0; echo 0 | tee arp_announce arp_ignore");
    assert!(router_learns_the_vip());
}
