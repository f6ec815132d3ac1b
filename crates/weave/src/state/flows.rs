//! The daemon's side of the table of packets by flow.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{Ordering, fence};

use serde::{Deserialize, Serialize};

use super::{Slot, State};
use crate::abi;

/// Of a salt: whose it is, and above that which of its generations.
const OWNER_BITS: u32 = 10;
const OWNER_MASK: u64 = (1 << OWNER_BITS) - 1;
const GENERATION_MASK: u64 = abi::FLOW_OWNER_MASK as u64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Side {
    Sent = abi::FLOWS_SENT as isize,
    Received = abi::FLOWS_RECEIVED as isize,
}

/// Both addresses are of one family. Fragments, and protocols with no ports, have zeros for them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FlowKey {
    pub protocol: u8,
    pub source: IpAddr,
    pub source_port: u16,
    pub destination: IpAddr,
    pub destination_port: u16,
}

impl FlowKey {
    /// The protocol, the source and the destination, as people write them.
    pub fn words(&self) -> [String; 3] {
        let has_ports = (self.source_port, self.destination_port) != (0, 0);
        let end = |address: IpAddr, port| {
            if has_ports { SocketAddr::new(address, port).to_string() } else { address.to_string() }
        };
        let protocol = match self.protocol {
            1 => "icmp".into(),
            6 => "tcp".into(),
            17 => "udp".into(),
            58 => "icmpv6".into(),
            132 => "sctp".into(),
            number => number.to_string(),
        };
        [protocol, end(self.source, self.source_port), end(self.destination, self.destination_port)]
    }
}

impl fmt::Display for FlowKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [protocol, source, destination] = self.words();
        write!(f, "{protocol} {source} > {destination}")
    }
}

impl From<&abi::flow_key> for FlowKey {
    fn from(raw: &abi::flow_key) -> Self {
        Self {
            protocol: raw.protocol,
            source: abi::address_of(raw.source, raw.family == 6),
            source_port: u16::from_be(raw.source_port),
            destination: abi::address_of(raw.destination, raw.family == 6),
            destination_port: u16::from_be(raw.destination_port),
        }
    }
}

impl From<&FlowKey> for abi::flow_key {
    fn from(key: &FlowKey) -> Self {
        let words = |address| abi::address_words(intercrop_wire::Prefix::host(address).octets());
        Self {
            source: words(key.source),
            destination: words(key.destination),
            source_port: key.source_port.to_be(),
            destination_port: key.destination_port.to_be(),
            protocol: key.protocol,
            family: if key.source.is_ipv6() { 6 } else { 4 },
            padding: 0,
        }
    }
}

fn owner(slot: Slot, side: Side) -> u64 {
    1 + 2 * u64::from(slot) + side as u64
}

impl State {
    fn flow_side(&self, slot: Slot, side: Side) -> abi::flow_side {
        read!(self, ports[usize::from(slot)].signals.flows[side as usize])
    }

    /// Empties one side of a port, and counts from now.
    pub fn restart_flows(&self, slot: Slot, side: Side) {
        let generation = (self.flow_side(slot, side).salt >> OWNER_BITS) + 1;
        self.stop_flows(slot, side);
        // No outsider knows the stamps' offset, so none can aim flows at one bucket.
        let secret = (self.settings().stamp_offset ^ generation).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let secret = secret.rotate_left(slot.into()) ^ owner(slot, side) << 32;
        let salt =
            secret & !GENERATION_MASK | (generation << OWNER_BITS) & GENERATION_MASK | owner(slot, side);
        store!(self, salt => ports[usize::from(slot)].signals.flows[side as usize].salt);
    }

    /// Stops counting on one side of a port, and frees its cells.
    pub fn stop_flows(&self, slot: Slot, side: Side) {
        store!(self, 0 => ports[usize::from(slot)].signals.flows[side as usize].salt);
        fence(Ordering::SeqCst);
        if self.flow_side(slot, side).used != 0 {
            // All are found before any is freed, which gives a packet that was being counted time to finish.
            let held: Vec<usize> = self.flow_cells(OWNER_MASK, owner(slot, side)).collect();
            for cell in held {
                store!(self, abi::flow_key::default() => flows.keys[cell]);
                store!(self, 0 => flows.cells[cell].packets);
                store!(self, 0 => flows.cells[cell].fingerprint);
            }
        }
        store!(self, abi::flow_side::default() => ports[usize::from(slot)].signals.flows[side as usize]);
    }

    fn flow_cells(&self, mask: u64, wanted: u64) -> impl Iterator<Item = usize> {
        (0..abi::FLOW_CELLS as usize)
            .filter(move |&cell| read!(self, flows.cells[cell].fingerprint) & mask == wanted)
    }

    /// The packets of each flow since this side was restarted.
    pub fn flows(&self, slot: Slot, side: Side) -> Vec<(FlowKey, u64)> {
        let abi::flow_side { salt, used, .. } = self.flow_side(slot, side);
        if salt == 0 || used == 0 {
            return Vec::new();
        }
        let mut flows = Vec::new();
        for cell in self.flow_cells(GENERATION_MASK, salt & GENERATION_MASK) {
            // The key is written before the first packet is counted.
            let packets = read!(self, flows.cells[cell].packets);
            fence(Ordering::Acquire);
            let key = read!(self, flows.keys[cell]);
            if packets != 0 && key.family != 0 {
                flows.push((FlowKey::from(&key), packets));
            }
        }
        flows.sort_unstable();
        // Two CPUs that meet a new flow together may each give it a cell.
        flows.dedup_by(|(key, packets), (first_key, total)| {
            *total += if key == first_key { *packets } else { 0 };
            key == first_key
        });
        flows
    }

    /// Whether a flow has found no room. None has been admitted since, so those present are whole.
    pub fn flows_overflowed(&self, slot: Slot, side: Side) -> bool {
        self.flow_side(slot, side).overflowed != 0
    }
}
