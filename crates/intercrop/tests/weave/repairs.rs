//! The daemon puts right what others do to its interfaces and programs.

use std::thread::sleep;
use std::time::Duration;

use intercrop_linux::require_root;
use intercrop_weave::event::{Cause, LinkState};
use nix::sys::signal::Signal;

use crate::support::*;

under_both_hooks! {
    an_interface_that_is_deleted_is_woven_again_when_it_comes_back,
    detach_where_an_interface_has_moved_to_does_not_stop_its_old_instance,
    programs_that_someone_removes_are_reported_and_attached_again,
    a_clock_that_someone_deletes_is_made_again,
}

fn an_interface_that_is_deleted_is_woven_again_when_it_comes_back(hooks: &'static str) {
    let net = Net::with_hooks(ONE_LINK, hooks);
    let [a, b] = net.pair();
    a.plug_into(&b, "cable");
    let daemons = [a.weave("b cable"), b.weave("a cable")];
    a.await_settled();
    b.await_settled();
    let programs = a.programs().len();

    // The link may well be down before the daemon has heard why.
    daemons[0].signal(Signal::SIGSTOP);
    a.sh("ip link delete dev cable");
    b.await_state("cable", LinkState::Down);
    sleep(Duration::from_millis(100));
    daemons[0].signal(Signal::SIGCONT);
    daemons[0].await_output("cable has gone");
    a.await_link("cable", "down for want of carrier", |link| {
        (link.state, link.cause) == (LinkState::Down, Cause::NoCarrier)
    });
    a.plug_into(&b, "cable");
    a.await_settled();
    b.await_settled();
    assert_eq!((a.programs().len(), a.link("b").downs), (programs, 0));
}

fn detach_where_an_interface_has_moved_to_does_not_stop_its_old_instance(hooks: &'static str) {
    let net = Net::with_hooks(TWO_LINKS, hooks);
    let (daemons, [a, b]) = (net.weave(""), net.pair());
    let elsewhere = Node::alone("elsewhere", hooks);
    a.sh(&format!("ip link set dev b.2 netns {}", elsewhere.netns.path().display()));
    daemons[0].await_output("b.2 has gone");
    elsewhere.ask("detach");
    assert!(elsewhere.programs().is_empty());
    b.await_state("a.2", LinkState::Down);
    assert_eq!(a.await_state("b", LinkState::Up).downs, 0);
}

/// After `vandalism` on `a`, its daemon prints `report`, and failover works as before.
fn assert_repaired(hooks: &'static str, report: &str, vandalism: impl FnOnce(&Node)) {
    let net = Net::with_hooks(TWO_LINKS, hooks);
    let ([a, b], flows) = (net.pair(), net.victims(["a", "b"], FIRST_LINK));
    // A short hold, since the links may go down before the repair.
    let daemons = [
        a.run_file("links = ['b', 'b.2']\nhold = '50ms'"),
        b.run_file("links = ['a', 'a.2']\nhold = '50ms'"),
    ];
    a.await_settled();
    let programs = a.programs().len();

    vandalism(&a);
    daemons[0].await_output(report);
    a.await_settled();
    b.await_settled();
    assert_eq!(a.programs().len(), programs);
    net.cut(FIRST_LINK);
    flows.await_delivery();
}

fn programs_that_someone_removes_are_reported_and_attached_again(hooks: &'static str) {
    assert_repaired(hooks, "removed from b;", |node| node.strip("b"));
}

fn a_clock_that_someone_deletes_is_made_again(hooks: &'static str) {
    assert_repaired(hooks, "clock", |node| {
        drop(node.sh(&format!("ip link delete dev {}", node.clock_ports()[0])))
    });
}

#[test]
fn a_limit_is_enforced_again_when_its_program_or_its_interface_has_gone() {
    require_root!();
    let (net, guest) = (Net::new(ONE_LINK), Node::alone("guest", ""));
    let a = net.node("a");
    let plug_in = || {
        a.plug_into(&guest, "cable");
        a.sh("ip address add 10.8.0.1/24 dev cable");
        guest.sh("ip address add 10.8.0.2/24 dev cable; ping -q -c1 -w20 10.8.0.1");
    };
    let burst_passes =
        || guest.sh("ping -q -c60 -l60 -s1400 -W0.1 10.8.0.1 || true").contains(" 0% packet loss");
    let await_limit = || eventually("a burst is cut short", burst_passes, |passes| !passes);
    plug_in();
    eventually("with no limit, a burst passes", burst_passes, |passes| *passes);
    let daemon = a
        .run_file("links = ['b']\n[[weave.limit]]\nname = 'guests'\nrate = '64kbit'\ninterfaces = ['cable']");

    a.strip("cable");
    daemon.await_output("the limits' program was removed from cable");
    await_limit();
    a.sh("ip link delete dev cable");
    daemon.await_output("cable has gone");
    plug_in();
    daemon.await_output("cable is back");
    await_limit();
    assert_eq!(daemon.output().matches("was removed").count(), 1);
}
