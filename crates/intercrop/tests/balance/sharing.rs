//! Beside other people's programs and the weave, and leaving nothing behind.

mod failover;
mod foreign;

use std::time::Duration;

use intercrop_datapath::{Chains, Stage};
use intercrop_linux::require_root;
use intercrop_weave::event::LinkState;
use nix::sys::signal::Signal;
use tempfile::NamedTempFile;

use self::foreign::Counter;
use crate::servers::Client;
use crate::site::*;
use crate::support::{assert_refused, eventually};

const WEAVE: &str = "[weave]\nlinks = ['eth0']\ntick = '20ms'\ndeadline = '2m'\n";

#[test]
fn a_foreign_xdp_program_is_named_and_kept() {
    require_root!();
    let site = Site::new();
    let backends = site.backends::<1>();
    let config = |hook| balancer(&list(&backends, false), &format!("hook = '{hook}'"));
    let mut gateway = site.host(true);
    Counter::in_xdp(&gateway);
    let before = gateway.configuration();
    assert_refused(
        &mut gateway.intercrop(&gateway.run_words(&config("xdp"))),
        &["eth0", "\"firewall\"", "hook = \"auto\""],
    );
    assert_eq!(gateway.configuration(), before);

    gateway.start(&config("auto"));
    site.route_to(&[&gateway]);
    assert_eq!(site.admitting(), "b1");
    gateway.end(Signal::SIGTERM);
    assert!(gateway.sh("ip link show eth0").contains("prog/xdp"));
}

#[test]
fn what_others_remove_is_reported_and_put_right() {
    require_root!();
    let site = Site::new();
    let [backend] = site.backends();
    let gateway = site.gateway(&balancer(&list([&backend], false), &format!("hook = 'xdp'\n{UNCHECKED}")));
    gateway.sh("ip link set eth0 xdp off");
    gateway.await_problem("somebody removed our XDP program");
    backend.sh(&format!("ip address del {VIP4}/32 dev lo"));
    for host in [&gateway, &backend] {
        let remove = || {
            Chains::open()
                .and_then(|mut chains| chains.survey()?.iter().try_for_each(|program| chains.detach(program)))
        };
        host.netns.run(remove).unwrap().unwrap();
        host.daemon.as_ref().unwrap().await_output("removed from eth0; attached them again");
    }
    backend.daemon.as_ref().unwrap().await_output("VIP 192.0.2.10 had been removed");
    assert_eq!(site.admitting(), "b1");

    gateway.reload(&balancer(&list([&backend], false), UNCHECKED));
    for host in [&gateway, &backend] {
        host.sh("ip link del eth0");
        host.await_problem("no Ethernet interface");
        host.plug_in(&site.router);
    }
    site.route_to(&[&gateway]);
    assert_eq!(site.admitting(), "b1");
}

#[test]
fn the_order_decides_whether_a_foreign_filter_sees_vip_traffic() {
    require_root!();
    let site = Site::new();
    let backends = site.backends::<1>();
    let config = |order| balancer(&list(&backends, false), &format!("order = '{order}'\n{UNCHECKED}"));
    let gateway = site.gateway(&config("first"));
    // A classic program that drops the IPv4 packets for this VIP, and lets the next filter judge all others.
    gateway.sh("tc qdisc add dev eth0 clsact
        tc filter add dev eth0 ingress bpf da bytecode '4,32 0 0 30,21 0 1 3221225994,6 0 0 2,6 0 0 4294967295'");
    assert_eq!(site.admitting(), "b1");
    gateway.reload(&config("last"));
    assert!(Client::connect_within(&site.client, VIP4, Duration::from_millis(200)).is_err());
    assert_eq!(Client::connect(&site.client, VIP6).backend().unwrap(), "b1");
}

#[test]
fn weave_member_and_balancer_share_an_interface_and_leave_nothing() {
    require_root!();
    for (hooks, crash) in [("", true), ("clsact", false)] {
        let site = Site::new();
        let ([other], mut host) = (site.backends(), site.host(true));
        host.node.hooks = hooks;
        let settings = "cat /proc/sys/net/ipv4/conf/eth0/arp_*";
        let before = (host.configuration(), host.sh(settings));
        let _peer = site.router.weave("g1 --tick 20ms");
        let config = |hook| {
            format!(
                "{WEAVE}{}{}",
                member(GATEWAYS),
                balancer(&list([&other, &host], false), &format!("hook = '{hook}'\n{UNCHECKED}"))
            )
        };
        let (forced, usual) = (config("xdp"), config("auto"));
        assert_refused(&mut host.intercrop(&host.run_words(&forced)), &["eth0", "woven"]);
        assert_eq!((host.configuration(), host.sh(settings)), before);

        let mut host = host.serving(&usual);
        site.route_to(&[&host]);
        eventually("both ends count", || site.router.link("g1").lost_packets, Option::is_some);
        assert_eq!(site.admitting(), "b1 g1");
        assert_eq!((site.router.link("g1").lost_packets, host.link("eth0").lost_packets), (Some(0), Some(0)));
        assert_eq!(host.gateway().interfaces.len(), 1, "the weave's clock is left alone");

        if crash {
            host.end(Signal::SIGKILL);
        }
        host.ask("detach");
        assert!(host.daemon.as_mut().is_none_or(|daemon| daemon.await_exit().success()));
        assert_eq!((host.configuration(), host.sh(settings)), before);
    }
}

#[test]
fn all_three_run_beside_a_foreign_qdisc_and_foreign_tc_and_xdp_programs() {
    require_root!();
    for hooks in ["", "clsact"] {
        let site = Site::new();
        let ([other], mut host) = (site.backends(), site.host(true));
        host.node.hooks = hooks;
        host.sh("tc qdisc add dev eth0 root handle 7: tbf rate 1gbit burst 30000 limit 300000");
        let counters = Counter::on_every_hook(&host);
        let before = host.configuration();
        let assert_undisturbed = |host: &Host, when: &str| {
            let counts = || Vec::from_iter(counters.iter().map(Counter::packets));
            let expected = Vec::from_iter(counts().iter().map(|count| count + 3));
            let queued = foreign::queued_bytes(host);
            foreign::ping(&site.router, host, 3);
            assert_eq!(counts(), expected, "{when}, under {hooks:?}");
            assert!(foreign::queued_bytes(host) >= queued + 3 * u64::from(foreign::FRAME_BYTES), "{when}");
        };
        assert_undisturbed(&host, "before the start");

        let _peer = site.router.weave("g1 --tick 20ms");
        let config =
            format!("{WEAVE}{}{}", member(GATEWAYS), balancer(&list([&other, &host], false), UNCHECKED));
        let mut host = host.serving(&config);
        site.route_to(&[&host]);
        site.router.await_state("g1", LinkState::Up);
        let (mut connections, programs) = (site.connect(20), host.programs().len());
        assert_undisturbed(&host, "after the start");

        for signal in [Signal::SIGKILL, Signal::SIGUSR1] {
            host.end(signal);
            assert_eq!(broken(&mut connections), 0);
            host.start(&config);
            assert_eq!((broken(&mut connections), &*site.admitting()), (0, "b1 g1"));
            assert_eq!(host.programs().len(), programs);
            assert_undisturbed(&host, "after a restart");
        }
        let link = site.router.await_state("g1", LinkState::Up);
        assert_eq!(link.peer.unwrap().node, host.status().node);

        host.ask("detach");
        assert!(host.daemon.as_mut().unwrap().await_exit().success());
        assert_eq!(host.configuration(), before);
        assert_undisturbed(&host, "after detach");
    }
}

#[test]
fn parts_that_share_an_interface_all_return_after_their_removal_and_after_its_own() {
    require_root!();
    let site = Site::new();
    let ([other], host, key) = (site.backends(), site.host(true), NamedTempFile::new().unwrap());
    std::fs::write(&key, "correct horse battery staple").unwrap();
    let snapshot = format!(
        "[snapshot]\nkey-file = '{}'\nvip = '{VIP4}'\ngateways = ['{own}']\nhosts = ['{own}', '{}']\ntau-min = '3ms'",
        key.path().display(),
        other.address(false),
        own = host.address(false),
    );
    let parts = member(GATEWAYS) + &balancer(&list([&other, &host], false), UNCHECKED);
    let _peer = site.router.weave("g1 --tick 20ms");
    let host = host.serving(&format!("{WEAVE}{parts}{snapshot}"));
    let stages = || Vec::from_iter(host.programs().iter().map(|program| program.stage));
    let whole = stages();
    let await_whole = || {
        let same = |now: &Vec<_>| now.len() == whole.len() && whole.iter().all(|stage| now.contains(stage));
        eventually("every program is there", stages, same);
        site.route_to(&[&host]);
        site.router.await_state("g1", LinkState::Up);
        site.await_admitting("b1 g1");
    };
    assert!(whole.contains(&Stage::SnapshotReceive), "{whole:?}");
    await_whole();

    // Frozen, so that no part is put back before another has gone.
    let daemon = host.daemon.as_ref().unwrap();
    daemon.signal(Signal::SIGSTOP);
    host.strip("eth0");
    daemon.signal(Signal::SIGCONT);
    let reports = || daemon.output().matches("removed from eth0; attached them again").count();
    eventually("all four parts report it", reports, |reports| *reports >= 4);
    await_whole();
    assert_eq!(stages(), whole, "their order has changed");

    host.sh("ip link del eth0");
    daemon.await_output("eth0 has gone");
    host.plug_in(&site.router);
    await_whole();
}

#[test]
fn a_start_removes_the_parts_that_its_file_no_longer_has() {
    require_root!();
    let site = Site::new();
    let [mut host] = site.backends();
    host.end(Signal::SIGKILL);
    host.start(&balancer("'10.0.40.2'", UNCHECKED));
    assert!(host.json("status --json").get("member").is_none());
    assert!(!host.sh("ip address").contains("192.0.2.10"));
    assert_refused(&mut host.intercrop("send topic text"), &["no [weave]"]);
}
