//! The P4R examples' logic, natively and in virtual time. `lab run` plays them with real traffic.

use std::path::Path;

use intercrop_p4::Options;
use intercrop_p4::control::{Controller, TestDevice};
use intercrop_p4::pipeline::Output;
use intercrop_switch::agent::Agent;
use intercrop_switch::{Compiled, Loaded, Native};

use crate::native;

const TCP: u8 = 6;
const UDP: u8 = 17;

struct Example {
    switch: Controller<Loaded<Native>>,
    agent: Agent,
    now_ns: u64,
}

#[derive(Clone, Copy)]
struct Packet {
    port: u16,
    protocol: u8,
    /// The last bytes of the two addresses.
    hosts: [u8; 2],
    ports: [u16; 2],
    sequence: u32,
    ecn: u8,
}

const DATAGRAM: Packet = Packet { port: 1, protocol: UDP, hosts: [1, 2], ports: [1, 1], sequence: 0, ecn: 0 };

fn compile(name: &str) -> Compiled {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../examples/p4r/{name}.p4r"));
    Compiled::read(&path, &Options::default()).unwrap()
}

impl Example {
    fn start(name: &str) -> Self {
        let compiled = compile(name);
        let mut this = Self {
            switch: native(&compiled),
            agent: Agent::build(&compiled).unwrap().unwrap(),
            now_ns: 1 << 32,
        };
        this.agent.prologue(&mut this.switch, this.now_ns).unwrap();
        this
    }

    /// Sends 1,000 bytes, lets time go by, and makes a pass. Returns the port that they left on, and their ECN bits.
    fn send(&mut self, packet: Packet, then_us: u64) -> Option<(u16, u8)> {
        let Packet { port, protocol, hosts: [from, to], ports, sequence, ecn } = packet;
        let mut bytes = vec![0; 12];
        bytes.extend([8, 0, 0x45, ecn, 3, 218, 0, 0, 0, 0, 64, protocol, 0, 0, 10, 0, 0, from, 10, 0, 0, to]);
        bytes.extend(
            ports
                .into_iter()
                .flat_map(u16::to_be_bytes)
                .chain(sequence.to_be_bytes())
                .chain([0, 0, 0, 0, 0x50]),
        );
        bytes.resize(1000, 0);
        let outputs = self.switch.device.process(port, &bytes, self.now_ns).unwrap();
        self.now_ns += 1000 * then_us;
        self.agent.pass(&mut self.switch, self.now_ns).unwrap();
        outputs.into_iter().find_map(|it| {
            if let Output::Packet { port, bytes } = it { Some((port, bytes[15])) } else { None }
        })
    }

    fn port_of(&mut self, packet: Packet, then_us: u64) -> Option<u16> {
        self.send(packet, then_us).map(|(port, _)| port)
    }
}

#[test]
fn a_sender_is_blocked_only_once_it_floods() {
    let (mut example, packet) = (Example::start("flood"), Packet { hosts: [1, 3], ..DATAGRAM });
    assert!((0..500).all(|_| example.port_of(packet, 1000) == Some(3)));
    assert_eq!((0..500).filter(|_| example.port_of(packet, 0).is_some()).count(), 64);
    assert_eq!(example.port_of(Packet { hosts: [2, 3], ..packet }, 0), Some(3));
}

#[test]
fn new_reactions_blame_no_sender_for_what_was_counted_before_them() {
    let (mut example, packet) = (Example::start("flood"), Packet { hosts: [1, 3], ..DATAGRAM });
    assert!((0..500).all(|_| example.port_of(packet, 1000) == Some(3)));
    example.agent = Agent::build(&compile("flood")).unwrap().unwrap();
    assert!((0..10).all(|_| example.port_of(packet, 1000) == Some(3)));
}

#[test]
fn routes_leave_a_link_that_loses_heartbeats_and_come_back() {
    let mut example = Example::start("gray-failure");
    for (heard_of_ten, beats, port) in [(9, 200, 2), (6, 60, 3), (10, 500, 3), (10, 600, 2)] {
        for beat in 0..beats {
            for port in [3, 2].into_iter().take(1 + usize::from(beat % 10 < heard_of_ten)) {
                assert_eq!(example.port_of(Packet { port, ports: [1, 7777], ..DATAGRAM }, 50), None);
            }
        }
        assert_eq!(example.port_of(DATAGRAM, 0), Some(port));
    }
}

#[test]
fn a_polarised_hash_is_changed_until_every_link_is_used() {
    let mut example = Example::start("polarisation");
    let mut random = fastrand::Rng::with_seed(1);
    let flows =
        Vec::from_iter((0..1000).map(|_| Packet { ports: [random.u16(..), random.u16(..)], ..DATAGRAM }));
    // Those that a switch upstream, with the same hash and two ways, would send here.
    let flows =
        Vec::from_iter(flows.into_iter().filter(|&flow| example.port_of(flow, 1).unwrap().is_multiple_of(2)));
    let mut round =
        || std::collections::BTreeSet::from_iter(flows.iter().map(|&flow| example.port_of(flow, 1))).len();
    assert_eq!((round(), (0..20).map(|_| round()).last()), (2, Some(4)));
}

#[test]
fn only_ecn_capable_packets_behind_a_queue_are_marked() {
    let mut example = Example::start("ecn");
    example.switch.device.set_port(2, intercrop_p4::emit::layout::CONTROL_PLANE, "100Mbit".parse().ok());
    let capable = Packet { ecn: 2, ..DATAGRAM };
    assert_eq!(example.send(capable, 0), Some((2, 2)));
    assert!((0..200).all(|_| example.send(DATAGRAM, 0) == Some((2, 0))));
    assert_eq!((example.send(capable, 50_000), example.send(capable, 0)), (Some((2, 3)), Some((2, 2))));
}

#[test]
fn blink_reroutes_when_most_flows_retransmit_and_not_for_a_few() {
    let mut example = Example::start("blink");
    let mut sequences = [0; 300];
    for (stalled, port) in [(0, 2), (30, 2), (30, 2), (0, 2), (300, 3), (300, 3), (0, 3)] {
        for (flow, sequence) in (0..).zip(&mut sequences) {
            *sequence += if flow < stalled { 0 } else { 946 };
            example.send(
                Packet { protocol: TCP, ports: [flow * 211, 80], sequence: *sequence, ..DATAGRAM },
                600,
            );
        }
        assert_eq!(example.port_of(DATAGRAM, 0), Some(port));
    }
}
