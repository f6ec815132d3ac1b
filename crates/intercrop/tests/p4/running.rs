//! A switch between two hosts: its clients, its hooks, and its ways of ending.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self as unix, UnixStream};
use std::process::{Child, ChildStderr, Command, Stdio};
use std::time::Duration;

use intercrop_linux::testing::shell;
use intercrop_linux::{Netns, require_root};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{BINARY, examples, is_refused, succeeds};

const WIRE: &str = r#"#include "headers.p4"
    header_type queue_t { fields { enq_qdepth : 24; } } metadata queue_t queueing_metadata;
    register depth { width : 24; instance_count : 1; }
    field_list seen { standard_metadata.ingress_port; ethernet.src_addr; }
    action send(port) { standard_metadata.egress_spec = port; }
    action report() { generate_digest(7, seen); standard_metadata.egress_spec = 510; }
    action note() { register_write(depth, 0, queueing_metadata.enq_qdepth); }
    table wire { reads { standard_metadata.ingress_port : exact; } actions { send; report; } default_action : drop(); support_timeout : true; }
    table notes { reads { standard_metadata.egress_port : exact; } actions { note; } }
    counter frames { type : packets; direct : wire; }
    control ingress { apply(wire); } control egress { apply(notes); }"#;
const BOTH_WAYS: &str = "table_add wire send 1 => 2\ntable_add wire send 2 => 1\n";

/// Sends a megabyte over TCP. With `dialled`, the client connects to that port instead of the server's.
pub fn transfer(from: &Netns, to: &Netns, address: &str, dialled: Option<u16>) -> io::Result<()> {
    transfer_within(Duration::from_secs(30), from, to, address, dialled)
}

/// A short `patience` with the connection is only for one that must fail.
pub fn transfer_within(
    patience: Duration,
    from: &Netns,
    to: &Netns,
    address: &str,
    dialled: Option<u16>,
) -> io::Result<()> {
    let listener = to.run(|| TcpListener::bind(address)).unwrap()?;
    let target =
        SocketAddr::new(listener.local_addr()?.ip(), dialled.unwrap_or(listener.local_addr()?.port()));
    let mut client = from.run(|| TcpStream::connect_timeout(&target, patience)).unwrap()?;
    let (mut server, sent) =
        (listener.accept()?.0, Vec::from_iter((0..1_000_000).map(|at| (at % 251) as u8)));
    let mut received = vec![0; sent.len()];
    client
        .set_write_timeout(Some(Duration::from_secs(10)))
        .and(server.set_read_timeout(Some(Duration::from_secs(10))))?;
    std::thread::scope(|scope| {
        scope.spawn(|| client.write_all(&sent));
        server.read_exact(&mut received)
    })?;
    assert!(received == sent);
    Ok(())
}

/// Hosts 10.0.0.1 and 10.0.0.2, on the switch's `left` and `right`.
pub struct Net {
    hosts: [Netns; 2],
    switch: Netns,
    pub home: TempDir,
}

/// Killed when dropped.
pub struct Running(Child, BufReader<ChildStderr>);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and(self.0.wait());
    }
}

impl Running {
    fn await_word(&mut self, word: &str) {
        let mut said = String::new();
        while !said.contains(word) {
            assert!(self.1.read_line(&mut said).unwrap() > 0, "it ended before {word:?}: {said}");
        }
    }

    fn printed(mut self) -> String {
        let text = io::read_to_string(self.0.stdout.take().unwrap()).unwrap();
        assert!(self.0.wait().unwrap().success(), "{}", io::read_to_string(&mut self.1).unwrap());
        text
    }
}

fn plug_in(switch: &Netns, host: &Netns, port: &str, number: u8) {
    let (path, other) = (host.path(), 3 - number);
    let peer = format!("eth0 address 02:00:00:00:00:0{number} netns {}", path.display());
    shell(switch, &format!("ip link add {port} up type veth peer {peer}"));
    shell(host, &format!("ip address add 10.0.0.{number}/24 dev eth0; ip link set eth0 up"));
    shell(host, &format!("ip neighbour add 10.0.0.{other} lladdr 02:00:00:00:00:0{other} dev eth0"));
}

impl Net {
    pub fn new(program: &str) -> Self {
        let [a, b, switch] = [(); 3].map(|()| Netns::create_anonymous().unwrap());
        [&a, &b, &switch]
            .iter()
            .for_each(|netns| drop(shell(netns, "echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6")));
        plug_in(&switch, &a, "left", 1);
        plug_in(&switch, &b, "right", 2);
        let home = TempDir::new().unwrap();
        fs::copy(examples().join("headers.p4"), home.path().join("headers.p4")).unwrap();
        fs::write(home.path().join("p.p4"), program)
            .and(fs::write(home.path().join("both"), BOTH_WAYS))
            .unwrap();
        Self { hosts: [a, b], switch, home }
    }

    pub fn intercrop(&self, words: &str) -> Command {
        let mut command = self.switch.command(BINARY);
        command.current_dir(&self.home).args(words.split(' '));
        command
    }

    /// Returns once it has said something with `word` in it.
    fn start(&self, words: &str, word: &str) -> Running {
        let mut child = self.intercrop(words).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let stderr = BufReader::new(child.stderr.take().unwrap());
        let mut running = Running(child, stderr);
        running.await_word(word);
        running
    }

    pub fn run(&self, more: &str) -> Running {
        self.start(format!("p4 run p.p4 --port 1=left --port 2=right {more}").trim_end(), "is running")
    }

    #[track_caller]
    pub fn ok(&self, words: &str) -> String {
        succeeds(&mut self.intercrop(words))
    }

    pub fn forwards(&self, expected: bool) -> bool {
        let patience = if expected { "-W10" } else { "-W0.3" };
        self.hosts[0].command("ping").args(["-c1", patience, "10.0.0.2"]).output().unwrap().status.success()
            == expected
    }

    fn ask(&self, mut request: Value) -> Value {
        let address = unix::SocketAddr::from_abstract_name("intercrop/instance/default").unwrap();
        let mut stream = self.switch.run(|| UnixStream::connect_addr(&address)).unwrap().unwrap();
        (request["version"], request["command"]) = (1.into(), "p4".into());
        stream.write_all(format!("{request}\n").as_bytes()).unwrap();
        serde_json::from_reader(BufReader::new(stream)).unwrap()
    }
}

#[test]
fn tables_steer_traffic_and_tell_what_happened() {
    require_root!();
    let net = Net::new(WIRE);
    let _daemon = net.run("");
    assert!(net.forwards(false));
    assert!(net.ok("status").contains("drops       1 ingress"));
    assert_eq!(
        net.ok("p4 table add wire 1 send 2") + &net.ok("p4 table add wire 2 send 9"),
        "entry 0\nentry 1\n"
    );
    assert!(net.forwards(false) && net.ok("status").contains("1 no-such-port"));
    net.ok("p4 table modify wire 1 send 1");

    let trace = net.start("p4 trace --port 2", "waiting");
    assert!(net.forwards(true));
    let steps = "  parser start\n  parser parse_ipv4\ningress\n  table wire standard_metadata.ingress_port=2: entry 1, send\negress for port 1\n  table notes standard_metadata.egress_port=1: miss, no action\nsent 98 bytes on port 1\n";
    let trace = trace.printed();
    assert!(trace.starts_with("packet on port 2: 020000000001") && trace.ends_with(steps), "{trace}");
    assert_eq!(net.ok("p4 table list wire"), "0: 1 send 2\n1: 2 send 1\ndefault: drop\n");
    assert_eq!(net.ok("p4 table counter frames"), "0: 2 packets, 196 bytes\n1: 2 packets, 196 bytes\n");
    transfer(&net.hosts[0], &net.hosts[1], "10.0.0.2:0", None).unwrap();

    net.ok("p4 table delete wire 0");
    fs::write(net.home.path().join("bad"), "table_add wire send 1 => 2\ntable_add wire sned 3 => 2\n")
        .unwrap();
    assert!(
        is_refused(&mut net.intercrop("p4 table load bad"))
            .contains("bad:2: there is no action sned; did you mean send?")
    );
    assert!(net.forwards(false));
    net.ok("p4 table clear wire");
    net.ok("p4 table load both");
    assert!(net.forwards(true));
}

#[test]
fn a_controller_writes_in_batches_and_trades_packets() {
    require_root!();
    let net = Net::new(WIRE);
    let _daemon = net.run("");
    let table = &net.ask(json!({"op": "info"}))["objects"]["tables"][0];
    // The id is a hash of the name, which no later release may change.
    assert_eq!((&table["name"], table["id"].as_u64()), (&json!("wire"), Some(0x0259_e198)));
    let insert = |key: u32| json!({"type": "insert", "table": table["id"], "key": [key.to_string()], "action": "send", "arguments": ["2"]});
    let refused = net.ask(json!({"op": "write", "updates": [insert(510), insert(510)]}));
    assert_eq!(refused["error"], "update 1: table wire already has this key, as entry 0");
    let many: Vec<_> = (300..=510).rev().map(insert).collect();
    assert_eq!(net.ask(json!({"op": "write", "updates": many}))["handles"][210], 210);

    // Out through the CPU port goes an ARP request, and its answer comes back in.
    net.ok("p4 table add wire 2 report");
    let listener = net.start("p4 listen --count 2", "listening");
    net.ok(
        "p4 send ffffffffffff 020000000009 0806 0001080006040001 020000000009 0a000009 000000000000 0a000002",
    );
    let heard = listener.printed();
    let digest = "digest seen ethernet.src_addr=02:00:00:00:00:02 standard_metadata.ingress_port=2\n";
    assert!(heard.starts_with(&format!("{digest}packet 0200000000090200000000020806")), "{heard}");

    net.ok("p4 table timeout wire 7 1ms");
    assert_eq!(net.ok("p4 listen --count 1"), "idle wire 7\n");
}

#[test]
fn a_port_with_a_rate_has_a_queue_depth() {
    require_root!();
    let net = Net::new(WIRE);
    let _daemon = net.run("--commands both --rate 2=1Mbit");
    let depth_on = |port: u8| {
        net.ok("p4 table clear notes");
        net.ok(&format!("p4 table add notes {port} note"));
        // Each takes 8 ms at that rate, and they come at once.
        shell(&net.hosts[0], "ping -q -c10 -l10 -s958 -W10 10.0.0.2");
        net.ok("p4 table register depth 0").trim_start_matches("0: ").trim().parse::<u32>().unwrap()
    };
    // A stall before the last of them lets the queue drain. It holds 100 ms at most.
    assert!((0..20).map(|_| depth_on(2)).find(|&depth| depth > 0).is_some_and(|depth| depth <= 14));
    assert_eq!(depth_on(1), 0);
}

#[test]
fn forwarding_outlives_a_crash_and_ends_with_a_stop_or_a_detach() {
    require_root!();
    let net = Net::new(WIRE);
    assert!(
        is_refused(&mut net.intercrop("p4 run p.p4 --port 1=left --port 2=absent"))
            .contains("no interface \"absent\"")
    );
    drop(net.run("--commands both"));
    assert!(net.forwards(true) && net.ok("status").contains("not answering"));
    assert!(is_refused(&mut net.intercrop("p4 table list")).contains("has no daemon"));
    assert!(
        is_refused(&mut net.intercrop("p4 run p.p4 --port 1=left --name other"))
            .contains("\"default\" holds it")
    );

    let daemon = net.run("--commands both");
    assert!(net.forwards(true) && shell(&net.switch, "ip -d link show left").contains("promiscuity 1"));
    shell(&net.switch, &format!("kill {}", daemon.0.id()));
    daemon.printed();
    assert!(net.forwards(false) && shell(&net.switch, "ip -d link show left").contains("promiscuity 0"));

    let daemon = net.run("--commands both");
    assert_eq!(net.ok("detach"), "detached instance default\n");
    daemon.printed();
    assert!(net.forwards(false) && net.ok("detach").starts_with("nothing to detach"));
}

#[test]
fn a_restart_keeps_entries_and_cells_unless_the_program_or_its_commands_differ() {
    require_root!();
    let net = Net::new(&WIRE.replace("report; }", "report; } size : 4096;"));
    let state = || {
        let reads = ["list wire", "list notes", "counter frames", "register depth"];
        reads.map(|read| net.ok(&format!("p4 table {read}"))).concat()
    };
    let daemon = net.run("--commands both");
    // Enough that the notes fill many pages, and are then written anew.
    let many: String = (10..500).map(|port| format!("table_add wire send {port} => 7\n")).collect();
    let gone: String = (2..492).map(|handle| format!("table_delete wire {handle}\n")).collect();
    fs::write(net.home.path().join("churn"), format!("{many}{gone}").repeat(25) + &many).unwrap();
    for change in
        ["load churn", "delete wire 5", "default notes note", "default notes", "register depth 0 77"]
    {
        net.ok(&format!("p4 table {change}"));
    }
    net.ok("p4 send 00");
    assert!(net.forwards(true));
    let before = state();
    assert!(
        before.contains("491: 499 send 7\n") && before.ends_with("1: 1 packets, 98 bytes\n0: 77\n"),
        "{before}"
    );
    drop(daemon);

    let daemon = net.run("--commands both");
    assert_eq!(state(), before);
    assert!(net.ok("status").contains("1 ingress"));
    assert_eq!(net.ok("p4 table add wire 3 send 1"), "entry 5\n");
    drop(daemon);
    assert!(net.forwards(true));
    let daemon = net.run("--commands both");
    assert!(state().contains("5: 3 send 1\n") && state().contains("1: 2 packets, 196 bytes\n"));
    drop(daemon);

    let _daemon = net.run("");
    assert_eq!(state(), "default: drop\n");
}

#[test]
fn both_hooks_add_and_remove_headers_even_on_merged_packets() {
    require_root!();
    // Each frame goes round the wire with a tag: out of `loop0`, and in at `loop1`.
    let net = Net::new(
        "header_type t { fields { addresses : 96; kind : 16; } } header t ethernet; header t tag;
        parser start { extract(ethernet); return select(latest.kind) { 0x88b5 : tagged; default : ingress; } }
        parser tagged { extract(tag); return ingress; }
        action wrap(port) { copy_header(tag, ethernet); ethernet.kind = 0x88b5; standard_metadata.egress_spec = port; }
        action unwrap(port) { copy_header(ethernet, tag); remove_header(tag); standard_metadata.egress_spec = port; }
        table wire { reads { standard_metadata.ingress_port : exact; } actions { wrap; unwrap; } } control ingress { apply(wire); }",
    );
    shell(&net.switch, "ip link add loop0 up mtu 1600 type veth peer loop1 mtu 1600; ip link set loop1 up");
    let commands = "table_add wire wrap 1 => 3\ntable_add wire unwrap 4 => 2\ntable_add wire wrap 2 => 4\ntable_add wire unwrap 3 => 1";
    fs::write(net.home.path().join("tags"), commands).unwrap();
    for hook in ["", "--xdp"] {
        let _daemon = net.run(&format!("--port 3=loop0 --port 4=loop1 --commands tags {hook}"));
        if !hook.is_empty() {
            net.hosts.iter().for_each(|host| drop(shell(host, "ethtool -K eth0 gro on tx off")));
            assert!(shell(&net.switch, "ip link show left").contains("xdp"));
        }
        transfer(&net.hosts[0], &net.hosts[1], "10.0.0.2:0", None).unwrap();
        assert!(!net.ok("status").contains("drops"), "{}", net.ok("status"));
    }
}

#[test]
fn transport_checksums_come_out_right_whether_or_not_they_are_offloaded() {
    require_root!();
    let program = |checksum: &str| {
        format!(
            "header_type ip_t {{ fields {{ ethernet : 112; a : 16; total : 16; b : 40; protocol : 8; c : 16; addresses : 64; }} }}
            header_type tcp_t {{ fields {{ source : 16; destination : 16; middle : 96; checksum : 16; }} }}
            header_type meta_t {{ fields {{ length : 16; }} }} header ip_t ip; header tcp_t tcp; metadata meta_t meta;
            parser start {{ extract(ip); extract(tcp); set_metadata(meta.length, ip.total - 20); return ingress; }}
            field_list all {{ ip.addresses; 8'0; ip.protocol; meta.length; tcp.source; tcp.destination; tcp.middle; payload; }}
            field_list_calculation sum {{ input {{ all; }} algorithm : csum16; output_width : 16; }} {checksum}
            action send(port) {{ standard_metadata.egress_spec = port; tcp.destination = port == 2 ? 8080 : tcp.destination;
                tcp.source = port == 1 ? 80 : tcp.source; }}
            table wire {{ reads {{ standard_metadata.ingress_port : exact; }} actions {{ send; }} }} control ingress {{ apply(wire); }}"
        )
    };
    let net = Net::new(&program("calculated_field tcp.checksum { verify sum; update sum; }"));
    // The switch's ports then finish any offloaded checksum, as a real device would, and the hosts check it.
    shell(&net.switch, "ethtool -K left tx off; ethtool -K right tx off");
    let attempt = || transfer(&net.hosts[0], &net.hosts[1], "10.0.0.2:8080", Some(80));
    let daemon = net.run("--commands both");
    attempt().unwrap();
    net.hosts.iter().for_each(|host| drop(shell(host, "ethtool -K eth0 tx off")));
    attempt().unwrap();
    drop(daemon);

    fs::write(net.home.path().join("p.p4"), program("")).unwrap();
    let _control = net.run("--commands both");
    transfer_within(Duration::from_secs(1), &net.hosts[0], &net.hosts[1], "10.0.0.2:8080", Some(80))
        .unwrap_err();
}

#[test]
fn a_port_whose_interface_is_made_anew_works_again() {
    require_root!();
    let net = Net::new(WIRE);
    let mut daemon = net.run("--commands both");
    assert!(net.forwards(true));
    shell(&net.switch, "ip link del right");
    daemon.await_word("right has gone");
    plug_in(&net.switch, &net.hosts[1], "right", 2);
    daemon.await_word("right is back as port 2");
    assert!(net.forwards(true));
}

#[test]
fn xdp_names_a_veths_needs_and_is_put_back_when_somebody_removes_it() {
    require_root!();
    let net = Net::new(WIRE);
    net.hosts.iter().for_each(|host| drop(shell(host, "ethtool -K eth0 gro on tx off")));
    let mut daemon =
        net.start("p4 run p.p4 --port 1=left --port 2=right --commands both --xdp", "gro on tx off");
    assert!(net.forwards(true));
    shell(&net.switch, "ip link set left xdp off");
    daemon.await_word("removed from left; attached it again");
    assert!(net.forwards(true));
}
