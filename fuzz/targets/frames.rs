//! Two nodes weave through a relay, which edits one's frames and mends their checks. So the edits reach the
//! per-packet logic and every application's records, with their sessions open.
#![no_main]

use intercrop_harness::Network;
use intercrop_weave::config::Section;
use intercrop_weave::messages::Outgoing;
use intercrop_wire::Span;

const RELAY: usize = 2;
const BARE_BYTES: usize = 44;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let edits = edits(input);
    let mut network = Network::new(3, 1);
    let wires = [0, 1].map(|node| network.connect(&[node, RELAY]));
    for (node, wire) in wires.into_iter().enumerate() {
        network.add_route(node, format!("10.{node}.0.0/16").parse().unwrap(), 0, &[]);
        network.add_route(node, "0.0.0.0/0".parse().unwrap(), 0, &[wire]);
        let section = "replicate = true\nload-aware = true\nmicrobursts = true";
        network.start(node, intercrop_wire::file::parse_toml::<Section>("", section).unwrap());
    }
    let mut seen = [0u8; 256];
    for step in 0..240 {
        if step % 40 == 39 {
            speak(&mut network);
        }
        for (from, to) in [(0, 1), (1, 0)] {
            for frame in network.capture(wires[from]).into_iter().filter(|frame| frame.from == from) {
                let mut payload = frame.payload;
                let kind = payload.get(BARE_BYTES).copied().unwrap_or(0);
                if from == 1 {
                    let count = &mut seen[usize::from(kind)];
                    let due = edits.iter().filter(|edit| (edit.kind, edit.turn) == (kind, *count % 8));
                    due.for_each(|edit| edit.apply(&mut payload));
                    *count = count.wrapping_add(1);
                }
                network.inject(RELAY, wires[to], payload);
            }
        }
        network.run_for(Span::from_micros(250));
    }
    serde_json::to_string(&network.status(0)).unwrap();
});

fn speak(network: &mut Network) {
    let now = network.now();
    let applications = network.applications(1);
    let message = Outgoing { topic: "t".parse().unwrap(), body: vec![1; 20], links: Vec::new(), flood: true };
    let replicas = applications.replicas.as_mut().unwrap();
    // Each is refused while there is no peer, or no time.
    let _ = applications.messages.send(now, message);
    let _ = replicas.add(now, "count".parse().unwrap(), 0, &[1, -2]);
    let _ = replicas.set(now, "value".parse().unwrap(), 3, &[7]);
}

/// It names a frame by the type of its first record, and by how many such came before.
struct Edit<'a> {
    kind: u8,
    turn: u8,
    offset: usize,
    bytes: &'a [u8],
}

/// A few, since a frame that several have damaged is refused at the first.
fn edits(mut input: &[u8]) -> Vec<Edit<'_>> {
    let next = || {
        let (&[kind, turn, offset, length], rest) = input.split_first_chunk()?;
        let bytes;
        (bytes, input) = rest.split_at(rest.len().min(usize::from(length % 32) + 1));
        Some(Edit { kind: kind % 25, turn: turn % 8, offset: offset.into(), bytes })
    };
    std::iter::from_fn(next).take(32).collect()
}

impl Edit<'_> {
    fn apply(&self, payload: &mut Vec<u8>) {
        let Self { offset, bytes, .. } = *self;
        payload.resize(payload.len().max(offset + bytes.len()).next_multiple_of(4), 0);
        payload[offset..].iter_mut().zip(bytes).for_each(|(old, change)| *old ^= change);
        payload.truncate(1400);
        let length = payload.len() as u16;
        payload[2..4].copy_from_slice(&length.to_be_bytes());
        let words = payload.as_chunks().0.iter().enumerate().filter(|(at, _)| *at != 1);
        let check = words.fold(0, |hash: u32, (_, word)| {
            let hash = (hash ^ u32::from_be_bytes(*word)).wrapping_mul(0x9e37_79b1);
            hash ^ (hash >> 15)
        });
        payload[4..8].copy_from_slice(&check.to_be_bytes());
    }
}
