//! `status`, `events`, and the socket behind them.

use std::io::{BufRead, BufReader, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::process::Command;
use std::time::{Duration, SystemTime};

use intercrop_lab::Moment;
use intercrop_lab::fault::Place;
use intercrop_linux::require_root;
use intercrop_weave::event::{Cause, LinkState};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

fn connect(node: &Node) -> UnixStream {
    let address = SocketAddr::from_abstract_name("intercrop/instance/api").unwrap();
    let stream = node.netns.run(|| UnixStream::connect_addr(&address)).unwrap().unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

fn first_answer(node: &Node, request: &[u8]) -> Value {
    let mut stream = connect(node);
    // A daemon that turns us away may have done so already.
    let _ = stream.write_all(&[request, b"\n"].concat());
    serde_json::from_str(&BufReader::new(stream).lines().next().unwrap().unwrap()).unwrap()
}

#[test]
fn status_has_the_promised_fields_under_ip_netns_exec() {
    require_root!();
    let net = Net::new(ONE_LINK);
    let _daemons = net.weave(CALM);
    net.node("a").await_link("b", "counting", |link| link.lost_packets.is_some());
    let command = format!("ip netns exec {} {BINARY} status --json", net.lab.namespace_name("a"));
    let report: Value = serde_json::from_str(&net.node("b").sh(&command)).unwrap();
    let link = report["links"][0].as_object().unwrap();
    let promised = ["name", "state", "downs", "lost_packets"].map(|key| link[key].clone());
    assert_eq!(promised, [json!("b"), json!("up"), json!(0), json!(0)]);
}

#[test]
fn status_comes_from_the_kernel_while_the_daemon_is_frozen() {
    require_root!();
    let net = Net::new(ONE_LINK);
    let daemons = net.weave(CALM);
    daemons[0].signal(Signal::SIGSTOP);
    net.cut(FIRST_LINK);
    net.node("a").await_state("b", LinkState::Down);
}

#[test]
fn events_tell_each_end_when_and_why() {
    require_root!();
    let net = Net::new(ONE_LINK);
    let (_daemons, [a, b]) = (net.weave(CALM), net.pair());
    let (wall, monotonic) = (SystemTime::now(), Moment::now());
    net.cut(Place::OneWay("a", "b"));
    a.await_state("b", LinkState::Down);
    let noticed = Moment::now();
    net.heal();

    for (node, cause) in [(a, Cause::PeerDeaf), (b, Cause::PeerSilent)] {
        node.await_settled();
        let mut events = node.events();
        events.retain(|event| {
            event.state == LinkState::Down || ![event.state, event.previous].contains(&LinkState::Suspect)
        });
        let story: Vec<_> = events.iter().map(|event| (event.state, event.cause)).collect();
        let expected =
            [(LinkState::Up, Cause::PeerFound), (LinkState::Down, cause), (LinkState::Up, Cause::Recovered)];
        assert_eq!(story, expected);

        let down = Moment::from_nanos(events[1].monotonic_ns);
        assert!((monotonic..noticed).contains(&down));
        let by_the_wall = humantime::parse_rfc3339(&events[1].time).unwrap().duration_since(wall).unwrap();
        assert!(by_the_wall.abs_diff(down - monotonic) < Duration::from_millis(70), "{events:?}");
    }
}

#[test]
fn a_port_that_refuses_our_frames_is_blamed_and_not_the_peer() {
    require_root!();
    let net = Net::new(ONE_LINK);
    let (_daemons, [a, b]) = (net.weave(CALM), net.pair());
    a.sh("tc qdisc add dev b root pfifo limit 0");
    let link = a.await_state("b", LinkState::Down);
    assert!(link.counters.unsent_frames > 0);
    let down = |node: &Node| node.events().into_iter().find(|event| event.state == LinkState::Down);
    for (node, cause) in [(&a, Cause::SendFailed), (&b, Cause::PeerSilent)] {
        assert_eq!(eventually("it tells why", || down(node), Option::is_some).unwrap().cause, cause);
    }
    a.sh("tc qdisc del dev b root");
    [a, b].iter().for_each(Node::await_settled);
}

#[test]
fn a_follower_gets_the_history_then_the_news_and_ends_with_the_daemon() {
    require_root!();
    let net = Net::new(ONE_LINK);
    let mut daemons = net.weave(CALM);
    let mut follower = net.node("a").spawn("events");
    follower.await_output("b up: found the peer");
    net.cut(FIRST_LINK);
    follower.await_output("b down: the peer is silent");
    daemons[0].end(Signal::SIGTERM);
    assert!(follower.await_exit().success());
    assert!(follower.output().trim_end().ends_with("planned stop"), "{}", follower.output());
}

#[test]
fn the_socket_refuses_bad_requests_and_goes_on_serving() {
    require_root!();
    let net = Net::new(ONE_LINK);
    let a = net.node("a");
    let _daemon = a.weave("b --name api");
    let _mute_client = connect(&a);
    let refusals: [(&[u8], &str); 6] = [
        (b"", "not a request"),
        (b"\xff\x00status", "not a request"),
        (br#"{"command": "status"}"#, "version"),
        (br#"{"version": 1, "command": "reboot"}"#, "reboot"),
        (br#"{"version": 2, "command": "status"}"#, "speaks version 1"),
        (&[b' '; 5000], "at most 4096 bytes"),
    ];
    for (request, reason) in refusals {
        let answer = first_answer(&a, request);
        assert!(answer["error"].as_str().is_some_and(|error| error.contains(reason)), "{answer}");
    }

    let status = || first_answer(&a, br#"{"version": 1, "command": "status"}"#);
    let crowd: Vec<_> = (0..40).map(|_| connect(&a)).collect();
    assert!(status()["error"].as_str().is_some_and(|error| error.contains("limit")));
    drop(crowd);
    eventually("it serves again", status, |answer| answer["links"][0]["name"] == "b");
}

#[test]
fn anyone_may_read_the_status_but_not_detach() {
    require_root!();
    let net = Net::new(ONE_LINK);
    let a = net.node("a");
    let _daemon = a.weave("b");
    let as_nobody = |words| -> Command { unprivileged(Some(&a.netns), words) };
    let status = as_nobody("status").output().unwrap();
    assert!(String::from_utf8_lossy(&status.stdout).contains("b: waiting"), "{status:?}");
    assert_refused(&mut as_nobody("detach"), &["sudo"]);
    assert_eq!(a.json("status --json")["daemon_running"], true);
}
