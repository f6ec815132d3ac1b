//! A P4 program on woven ports.

use std::io::Write;
use std::os::fd::AsRawFd;

use intercrop_lab::fault::Place;
use intercrop_linux::require_root;
use intercrop_weave::event::LinkState;
use nix::sys::signal::Signal;
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockType};
use tempfile::NamedTempFile;

use crate::support::*;

const PROGRAM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/p4/woven.p4");
const IDLE_HEADER: &str = "000000000000 000000000000 88b6";

fn network(hooks: &'static str) -> Net {
    let net = Net::with_hooks(
        "hosts = ['h1', 'h2']\nrouters = ['a', 'b']\nlinks = [['h1', 'a'], ['a', 'b'], ['b', 'h2']]",
        hooks,
    );
    for (host, port, own) in [("h1", "a", "10.0.0.1"), ("h2", "b", "10.0.0.2")] {
        net.node(host).sh(&format!("ip route replace default dev {port} src {own}"));
    }
    net
}

fn start(net: &Net, node: &str, options: &str) -> Daemon {
    let (host, peer) = if node == "a" { ("h1", "b") } else { ("h2", "a") };
    net.node(node)
        .launch_beside(&format!("p4 run {PROGRAM} --port 1={host} --port 2={peer} --weave {peer} {options}"))
}

fn cell(node: &Node, register: &str, index: u32) -> u64 {
    let request = format!("p4 table --json register {register} {index}");
    let value = node.json(&request)["registers"][0]["value"].as_str().unwrap().to_owned();
    value.strip_prefix("0x").map_or(value.parse(), |hex| u64::from_str_radix(hex, 16)).unwrap()
}

#[track_caller]
fn await_cell(node: &Node, register: &str, index: u32, wanted: u64) {
    eventually(
        &format!("{} has {wanted} in {register}", node.name),
        || cell(node, register, index),
        |seen| *seen == wanted,
    );
}

fn send_raw(node: &Node, port: &str, frame: &[u8]) {
    let send = || {
        let mut addresses = nix::ifaddrs::getifaddrs().unwrap().filter(|it| it.interface_name == port);
        let address = addresses.find_map(|it| it.address?.as_link_addr().copied()).unwrap();
        let raw = socket::socket(AddressFamily::Packet, SockType::Raw, SockFlag::empty(), None).unwrap();
        socket::sendto(raw.as_raw_fd(), frame, &address, MsgFlags::empty()).unwrap();
    };
    node.netns.run(send).unwrap();
}

under_both_hooks!(a_program_has_its_share_of_the_stream_with_or_without_its_daemon);

fn a_program_has_its_share_of_the_stream_with_or_without_its_daemon(hooks: &'static str) {
    let net = network(hooks);
    let ([a, b], mut keys) = (net.pair(), NamedTempFile::new().unwrap());
    write!(keys, "a key of more than sixteen characters").unwrap();
    // With keys every frame goes by way of the clock, and without them few do.
    let keyed =
        if hooks.is_empty() { String::new() } else { format!("--key-file {}", keys.path().display()) };
    let options = |clock| format!("--tick 2ms {keyed} --lab-clock={clock}");
    let mut daemons = [
        start(&net, "a", &options("none --time-root")),
        start(&net, "b", &options("offset=100s,drift=80ppm")),
    ]
    .map(Daemon::started);
    [&a, &b].iter().for_each(|node| node.await_settled());
    await_cell(&b, "seen", 5, 2);
    eventually("a gap is a tick", || cell(&b, "seen", 2), |gap| (1_500_000..2_500_000).contains(gap));

    // The root's time is the machine's, and b's own clock is far from that.
    let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
    let look = || (now() - 50_000_000, cell(&b, "seen", 3), now(), cell(&b, "seen", 4));
    eventually("b has the root's time", look, |(from, time, to, error)| {
        (from..=to).contains(&time) && *error < 1_000_000
    });

    a.ask(&format!("p4 send {IDLE_HEADER} 0003 aabbccddeeff"));
    await_cell(&b, "seen", 1, 0xaabbcc << 40);
    assert_eq!(cell(&b, "seen", 0), 3);
    a.ask(&format!("p4 send {IDLE_HEADER} 0070 {}", "11".repeat(112)));
    await_cell(&b, "seen", 0, 112);
    a.ask(&format!("p4 send {IDLE_HEADER} 0071 {}", "22".repeat(113)));
    let payloads = a.link("b").program.unwrap();
    assert_eq!((payloads.port, payloads.queued, payloads.bad_length), (2, 2, 1));

    send_raw(&net.node("h1"), "a", &[&[0xff; 12][..], &[0x88, 0xb6, 0, 8], &[0x33; 44]].concat());
    let drops = || a.json("status --json")["p4"]["drops"].clone();
    let drops = eventually("a host's IDLE packet is dropped", drops, |drops| drops["forged-idle"] == 1);
    assert!(drops["ingress"] == 0 && drops["cannot-send"] == 0, "{drops}");
    assert_eq!(b.link("a").program.unwrap().received, 2);

    net.node("h1").sh("ping -q -c20 -i0.005 -W10 10.0.0.2");
    assert_eq!(b.await_counts("a").map(|way| way.at_least), [0, 0]);

    // The states reach the program in the kernel: its successor finds what it noted meanwhile.
    daemons[1].end(Signal::SIGKILL);
    net.cut(Place::Link("a", "b"));
    b.await_state("a", LinkState::Down);
    net.node("h2").sh("ping -q -c1 -W0.1 10.0.0.1 || true");
    let noted = b
        .programs()
        .into_iter()
        .find(|it| it.stage == intercrop_datapath::Stage::P4)
        .unwrap()
        .maps()
        .unwrap();
    let view = noted.map_memory::<intercrop_weave::abi::weave_view>("weave_view").unwrap();
    // SAFETY: the mapping has the struct's size.
    assert_eq!(unsafe { view.as_ptr().read_volatile() }.links[1..3], [0, 4]);
    daemons[1] = start(&net, "b", &options("offset=100s,drift=80ppm")).started();
    assert_eq!(cell(&b, "seen", 5), 4);
}

#[test]
fn a_program_that_someone_removes_is_reported_and_attached_again() {
    require_root!();
    let net = network("");
    let daemons = ["a", "b"].map(|node| start(&net, node, CALM)).map(Daemon::started);
    let (a, h1) = (net.node("a"), net.node("h1"));
    // Only the program can carry a packet now.
    a.sh("echo 0 > /proc/sys/net/ipv4/ip_forward");
    let programs = a.programs().len();
    for port in ["h1", "b"] {
        a.strip(port);
        daemons[0].await_output(&format!("the P4 program was removed from {port};"));
    }
    daemons[0].await_output("our programs were removed from b;");
    h1.sh("ping -q -c1 -i0.1 -w20 10.0.0.2");
    assert_eq!(a.programs().len(), programs);
}

#[test]
fn replicated_registers_agree_after_a_cut_and_a_crash() {
    require_root!();
    let net = network("");
    let [a, b] = net.pair();
    let mut daemons = ["a", "b"].map(|node| start(&net, node, "--tick 2ms")).map(Daemon::started);
    let ping = |count, size| net.node("h1").sh(&format!("ping -q -f -c{count} -s{size} -W10 10.0.0.2"));
    let await_both = |register, index, value| [&a, &b].map(|node| await_cell(node, register, index, value));

    // Each node adds while the other's additions are being merged into the same cell.
    ping(20_000, 100);
    await_both("pings", 1, 40_000);
    await_both("last_length", 0, 142);
    assert_eq!(b.ask("state get pings"), "1 40000\n");

    net.cut(Place::Link("a", "b"));
    a.ask("p4 table register pings 0 5");
    b.ask("state add pings 2");
    a.ask("state set last_length 7");
    await_cell(&b, "pings", 0, 2);
    net.heal();
    await_both("pings", 0, 7);
    await_both("last_length", 0, 7);

    daemons[0].end(Signal::SIGKILL);
    ping(10, 200);
    daemons[0] = start(&net, "a", "--tick 2ms").started();
    await_both("pings", 1, 40_020);
    await_both("last_length", 0, 242);

    // With no neighbour to ask, and then with one that knows no more, a successor keeps the cells.
    net.cut(Place::Link("a", "b"));
    daemons.iter_mut().for_each(|daemon| daemon.end(Signal::SIGKILL));
    let _daemons = ["a", "b"].map(|node| start(&net, node, "--tick 2ms")).map(Daemon::started);
    std::thread::sleep(std::time::Duration::from_millis(100));
    assert_eq!((cell(&a, "pings", 1), cell(&b, "last_length", 0)), (40_020, 242));
    net.heal();
    eventually("the value is shared anew", || b.ask("state get last_length"), |said| said == "0 242\n");
    a.ask("state add pings 3 --index 1");
    await_both("pings", 1, 3);
    b.ask("state clear pings");
    await_both("pings", 1, 0);
}

#[test]
fn no_other_program_meets_idle_packets_even_if_the_start_fails() {
    require_root!();
    let net = network("");
    let ([a, b], mut wire) = (net.pair(), NamedTempFile::new().unwrap());
    write!(
        wire,
        "{}",
        "header_type t { fields { first : 8; } } header t h; parser start { extract(h); return ingress; }
        action cross() { standard_metadata.egress_spec = 3 - standard_metadata.ingress_port; }
        table wire { actions { cross; } default_action : cross(); } control ingress { apply(wire); }"
            .trim()
    )
    .unwrap();
    let plain =
        format!("p4 run {} --port 1=h1 --port 2=b --keep --weave b --tick 2ms", wire.path().display());
    let (mut first, _peer) = (a.launch_beside(&plain).started(), b.weave("a --tick 2ms"));
    a.await_settled();
    first.end(Signal::SIGTERM);
    let tap = intercrop_lab::traffic::Tap::open(&net.node("h1").netns, "a").unwrap();
    let mut mistyped =
        a.launch_beside(&format!("p4 run {PROGRAM} --port 1=h9 --port 2=b --weave b --tick 2ms"));
    assert!(!mistyped.await_exit().success());
    let mut second = start(&net, "a", "--tick 2ms").started();
    await_cell(&a, "seen", 5, 2);
    assert!(tap.take_frames().unwrap().iter().all(|frame| frame.bytes[12..14] != [0x88, 0xb6]));

    second.end(Signal::SIGUSR1);
    let alone = a.spawn(&format!("p4 run {PROGRAM} --port 1=h1 --port 2=b"));
    assert!(alone.await_output("nothing is woven").contains("adopted"));
    a.ask(&format!("p4 send {IDLE_HEADER} 0000"));
    assert_eq!(cell(&a, "seen", 5), 0);
}
