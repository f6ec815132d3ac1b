//! The kernel side works on between two daemons, and the second takes it over.

use std::time::Instant;

use intercrop_datapath::{Attached, Chains, Stage};
use intercrop_lab::fault::Place;
use intercrop_weave::event::{Cause, LinkState};
use libbpf_rs::{MapCore, MapFlags};
use nix::sys::signal::Signal;

use crate::support::*;

under_both_hooks! {
    restarts_lose_no_packet_and_stack_no_program,
    restarts_in_the_middle_of_a_failover_lose_no_packet,
    an_upgrade_to_another_layout_keeps_a_failover_and_the_peers,
    an_upgrade_that_is_killed_halfway_is_finished,
    a_restart_can_change_the_list_of_interfaces_and_the_tick,
    a_restart_can_change_the_hooks_and_then_only_observe,
    a_refused_restart_leaves_the_kernel_side_working,
    with_no_daemon_status_reads_the_kernel_and_events_wait_for_the_next,
}

/// Replaces `a`'s daemon after a kill, and again after a stop with `--keep`.
fn restart_twice(net: &Net, daemon: &mut Daemon, flows: &Flows) {
    let a = net.node("a");
    let (identity, programs) = (a.status().node, a.programs().len());
    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        flows.assert_lossless(|| {
            daemon.end(signal);
            *daemon = a.weave("b b.2 --keep");
            eventually("a settles", || a.status(), |status| status.settled);
        });
        assert!(daemon.output().contains("adopted"));
        assert_eq!((&a.status().node, a.programs().len()), (&identity, programs));
    }
}

fn restarts_lose_no_packet_and_stack_no_program(hooks: &'static str) {
    let net = Net::with_hooks(TWO_LINKS, hooks);
    let flows = net.victims(["a", "b"], FIRST_LINK);
    let mut daemons = net.weave("");
    restart_twice(&net, &mut daemons[0], &flows);
    let mut upsets = net.node("b").events();
    upsets.retain(|event| matches!(event.state, LinkState::Down | LinkState::Waiting));
    assert_eq!(upsets, []);

    net.cut(FIRST_LINK);
    flows.await_delivery();
}

fn restarts_in_the_middle_of_a_failover_lose_no_packet(hooks: &'static str) {
    let net = Net::with_hooks(TWO_LINKS, hooks);
    let (mut daemons, flows) = net.fail_over(["a", "b"], FIRST_LINK, "");
    restart_twice(&net, &mut daemons[0], &flows);
    let link = net.node("a").link("b");
    assert_eq!((link.state, link.downs), (LinkState::Down, 1));
}

/// Only the layout's number differs here. `make bench B=chaos` upgrades to a build whose fields have moved.
fn pass_off_as_another_build(program: &Attached) {
    const LAYOUT_AT: usize = 8;
    let (maps, key) = (program.maps().unwrap(), [0; 4]);
    let owner = maps.get("intercrop_owner").unwrap();
    let mut record = owner.lookup(&key, MapFlags::ANY).unwrap().unwrap();
    record[LAYOUT_AT] ^= 1;
    owner.update(&key, &record, MapFlags::ANY).unwrap();
}

fn layouts(programs: &[Attached]) -> Vec<u64> {
    programs.iter().map(|program| program.layout).collect()
}

fn an_upgrade_to_another_layout_keeps_a_failover_and_the_peers(hooks: &'static str) {
    let net = Net::with_hooks(TWO_LINKS, hooks);
    let (mut daemons, flows) = net.fail_over(["a", "b"], FIRST_LINK, "");
    let [a, b] = net.pair();
    let (identity, before) = (a.status().node, a.programs());
    daemons[0].end(Signal::SIGKILL);
    pass_off_as_another_build(&before[0]);
    assert_refused(&mut a.intercrop("status"), &["another build"]);

    flows.assert_lossless(|| {
        daemons[0] = a.weave("b b.2");
        eventually("a settles", || a.status(), |status| status.settled);
    });
    assert_eq!((a.status().node, layouts(&a.programs())), (identity, layouts(&before)));
    assert_eq!((a.link("b").state, a.link("b").downs, b.link("a.2").downs), (LinkState::Down, 1, 0));
    assert!(b.events().iter().all(|event| event.state != LinkState::Waiting));
    net.heal();
    a.await_state("b", LinkState::Up);
}

fn an_upgrade_that_is_killed_halfway_is_finished(hooks: &'static str) {
    let net = Net::with_hooks(TWO_LINKS, hooks);
    let (mut daemons, a) = (net.weave(CALM), net.node("a"));
    let (before, down_after_ns) = (a.programs(), a.link("b.2").down_after_ns);
    daemons[0].end(Signal::SIGKILL);
    pass_off_as_another_build(&before[0]);

    let first = before.iter().find(|program| program.stage == Stage::WeaveSend).unwrap();
    let (mut upgrade, began) = (a.launch(&format!("b b.2 {CALM}")), Instant::now());
    let await_first_step = || {
        let mut chains = Chains::open().unwrap();
        while chains.attached(first.ifindex).unwrap().iter().any(|now| now.program_id == first.program_id) {
            assert!(began.elapsed() < PATIENCE, "the handover did not begin");
        }
        upgrade.signal(Signal::SIGKILL);
    };
    a.netns.run(await_first_step).unwrap();
    upgrade.await_exit();
    eventually("every program is new", || layouts(&a.programs()), |now| *now == layouts(&before));
    net.cut(FIRST_LINK);
    a.await_state("b", LinkState::Down);
    // Only now is it sure that the new clock has worked this out.
    a.await_link("b.2", "as quick as before", |link| link.down_after_ns == down_after_ns);
    assert_eq!((a.link("b.2").downs, net.node("b").link("a.2").downs), (0, 0));
}

fn a_restart_can_change_the_list_of_interfaces_and_the_tick(hooks: &'static str) {
    let net = Net::with_hooks(THREE_LINKS, hooks);
    let ([a, b], kept) = (net.pair(), Place::Link("a", "b.2"));
    let flows = net.victims(["a", "b"], kept);
    a.provide_clsact("b b.3");
    let (mut daemon, _peer) = (a.weave("b b.2"), b.weave("a a.2 a.3"));
    a.await_settled();
    let programs = a.programs().len();
    net.cut(kept);
    flows.await_delivery();

    flows.assert_lossless(|| {
        daemon.end(Signal::SIGKILL);
        daemon = a.weave("b.3 b.2 --tick 2ms");
        assert_eq!(a.await_state("b.3", LinkState::Up).tick_ns, 2_000_000);
    });
    let dropped = b.await_state("a", LinkState::Waiting);
    assert_eq!((dropped.cause, dropped.downs), (Cause::PeerStopped, 0));
    assert_eq!((a.status().links.len(), a.programs().len()), (2, programs));
    assert!(a.events().iter().all(|event| event.cause != Cause::Stopping || event.link == "b"));
}

fn a_restart_can_change_the_hooks_and_then_only_observe(hooks: &'static str) {
    let net = Net::with_hooks(TWO_LINKS, hooks);
    net.node("a").provide_clsact("b b.2");
    let (mut daemons, flows) = net.fail_over(["a", "b"], Place::OneWay("a", "b"), "");
    let a = Node { hooks: if hooks.is_empty() { "clsact" } else { "" }, ..net.node("a") };
    let programs = a.programs().len();
    flows.assert_lossless(|| {
        daemons[0].end(Signal::SIGKILL);
        daemons[0] = a.weave("b b.2");
    });
    assert_eq!(a.programs().len(), programs);

    daemons[0].end(Signal::SIGKILL);
    daemons[0] = a.weave("b b.2 --observe");
    eventually("nothing is moved", || flows.failing(), |&lost| lost == flows.flows.len());
}

fn a_refused_restart_leaves_the_kernel_side_working(hooks: &'static str) {
    let net = Net::with_hooks(TWO_LINKS, hooks);
    let (mut daemons, flows) = net.fail_over(["a", "b"], FIRST_LINK, "");
    daemons[0].end(Signal::SIGKILL);
    let a = net.node("a");
    let before = a.configuration();
    flows.assert_lossless(|| assert_refused(&mut a.intercrop("weave b.2 typo --deadline 5s"), &["typo"]));
    assert_eq!(a.configuration(), before);
}

fn with_no_daemon_status_reads_the_kernel_and_events_wait_for_the_next(hooks: &'static str) {
    let net = Net::with_hooks(TWO_LINKS, hooks);
    let (mut daemons, a) = (net.weave(""), net.node("a"));
    assert_eq!(a.json("status --json")["daemon_running"], true);
    daemons[0].end(Signal::SIGKILL);
    assert_eq!(a.json("status --json")["daemon_running"], false);
    assert!(a.link("b").protected);

    net.cut(FIRST_LINK);
    assert_eq!(a.await_state("b", LinkState::Down).downs, 1);
    assert_refused(&mut a.intercrop("events"), &["no daemon"]);
    let _next = a.weave("b b.2");
    assert!(a.events().iter().any(|event| event.link == "b" && event.state == LinkState::Down));
}
