//! Turns a link's configuration, and what the machine says of its port, into the programs' settings.

use std::net::IpAddr;

use intercrop_linux::{Address, Framing, Link, Shaper};
use intercrop_wire::{Prefix, Rate};

use crate::abi;
use crate::config::{LinkConfig, Udp};

/// Room for the longest frame that we send, in UDP over IPv6.
const MIN_MTU: u32 = 576;
/// Header, checksum, preamble and the gap between frames.
const ETHERNET_OVERHEAD_BYTES: u64 = 38;
/// IPv6, UDP, the header and a seal.
const MOST_HEADER_BYTES: u32 = 48 + abi::IDLE_HEADER_BYTES + size_of::<abi::seal>() as u32;
/// For the utilisation of a port that does not say.
const ASSUMED_BITS_PER_S: u64 = 1_000_000_000;
const PRIORITY_CONTROL: u32 = 7;

/// What the machine says of a port.
#[derive(Debug, Clone, Copy)]
pub struct PortFacts<'a> {
    pub link: &'a Link,
    pub shaper: Option<Shaper>,
    pub speed: Option<Rate>,
    /// Of all interfaces.
    pub addresses: &'a [Address],
}

/// Why this interface cannot carry a weaved stream, with the cure; or `None`.
pub fn objection(config: &LinkConfig, link: &Link) -> Option<String> {
    let name = &config.name;
    if link.loopback {
        Some("it is a loopback interface, which has no peer".into())
    } else if matches!(link.kind.as_deref(), Some("bond" | "team")) {
        Some("it is a bundle, and one stream cannot watch all its members; weave each member, to watch it without failover".into())
    } else if link.kind.as_deref() == Some("bridge") {
        Some("it is a bridge, not a point-to-point link; weave its ports".into())
    } else if link.framing == Framing::Other {
        Some("its frames are neither Ethernet nor plain IP".into())
    } else if link.framing == Framing::Headerless && config.udp.is_none() {
        Some(format!("it has no Ethernet header, so it needs its peer's address: --peer {name}=ADDRESS"))
    } else if link.mtu < MIN_MTU {
        Some(format!("its MTU of {} is below the {MIN_MTU} bytes that our frames need", link.mtu))
    } else {
        None
    }
}

/// Fills in all but the slot's identity and the fields that routing and the applications own.
pub fn apply(settings: &mut abi::port_settings, config: &LinkConfig, facts: &PortFacts) {
    let frame_bytes = u64::from(facts.link.mtu) + ETHERNET_OVERHEAD_BYTES;
    let slowest =
        [config.rate, facts.speed, facts.shaper.map(|shaper| shaper.rate)].into_iter().flatten().min();
    // A tick shorter than a full frame could find no gap sooner, and would only fill the link.
    let frame_ns = slowest.map_or(0, |rate| rate.time_to_send(frame_bytes).as_nanos());
    let burst_ns = facts.shaper.map_or(0, |shaper| {
        // A shaper charges a merged packet for the headers of all its segments.
        let merged_bytes = facts.link.gso_max_size + facts.link.gso_max_size / 16;
        let bytes = shaper.burst_bytes.unwrap_or(u32::MAX).min(merged_bytes);
        shaper.rate.time_to_send(bytes.into()).as_nanos()
    });

    settings.tick_ns = config.tick.as_nanos().max(frame_ns).min(abi::MAX_TICK_NS.into()) as u32;
    settings.burst_ns = burst_ns.max(frame_ns).min(abi::MAX_BURST_NS.into()) as u32;
    settings.circuit_ps_per_byte = config.rate.map_or(0, |rate| rate.time_to_send(1000).as_nanos() as u32);
    settings.suspect_ticks = config.suspect_ticks;
    settings.clear_ticks = config.clear_ticks;
    settings.adaptive = config.adaptive.into();
    settings.down_ns = config.down_after.as_nanos();
    settings.hold_ns = config.hold.as_nanos();
    settings.low_power_after_ns = config.low_power_after.map_or(0, |after| after.as_nanos());
    settings.news_priority =
        facts.shaper.and_then(|shaper| shaper.direct_priority).unwrap_or(PRIORITY_CONTROL);
    settings.no_carrier = (!facts.link.carrier || !facts.link.admin_up).into();
    settings.headerless = (facts.link.framing == Framing::Headerless).into();
    settings.mac = facts.link.mac.unwrap_or_default();

    settings.counts_loss = config.count_loss.into();
    settings.loss_threshold_ppm = config.loss_threshold.map_or(0, |threshold| threshold.ppm);
    settings.reorder_window_ns = config.reorder_window.as_nanos();
    settings.mtu = facts.link.mtu.min(u16::MAX.into()) as u16;
    settings.record_room = facts.link.mtu.saturating_sub(MOST_HEADER_BYTES).min(abi::MAX_RECORD_ROOM) as u16;
    let udp_bytes = config.udp.map_or(0, |udp| if udp.peer.is_ipv6() { 48 } else { 28 });
    settings.frame_overhead_bytes =
        ETHERNET_OVERHEAD_BYTES as u16 + udp_bytes + abi::IDLE_HEADER_BYTES as u16;
    settings.lanes = config.minimum_rates.terms(slowest);
    let bits_per_s = slowest.map_or(ASSUMED_BITS_PER_S, Rate::bits_per_second);
    settings.bytes_per_ms = (bits_per_s / 8_000).clamp(1, u32::MAX.into()) as u32;
    settings.rate_is_known = slowest.is_some().into();

    let words =
        |address: Option<IpAddr>| abi::address_words(address.map_or([0; 16], |a| Prefix::host(a).octets()));
    settings.udp_port = config.udp.map_or(0, |udp| udp.port.to_be());
    settings.peer_address = words(config.udp.map(|udp| udp.peer));
    settings.local_address =
        words(config.udp.and_then(|udp| udp.local.or_else(|| local_address(&udp, facts))));
    settings.transport = match config.udp.map(|udp| udp.peer) {
        None => abi::TRANSPORT_ETHERNET,
        Some(IpAddr::V4(_)) => abi::TRANSPORT_UDP4,
        Some(IpAddr::V6(_)) => abi::TRANSPORT_UDP6,
    } as u8;
}

/// The port's address on the peer's subnet, or failing that any global one of the family.
fn local_address(udp: &Udp, facts: &PortFacts) -> Option<IpAddr> {
    let shares_subnet = |own: &Address| {
        Prefix::new(own.address, own.prefix_length)
            .is_some_and(|subnet| subnet.contains(&Prefix::host(udp.peer)))
    };
    facts
        .addresses
        .iter()
        .filter(|own| own.index == facts.link.index && own.address.is_ipv6() == udp.peer.is_ipv6())
        .min_by_key(|own| (!shares_subnet(own), !own.global))
        .map(|own| own.address)
}
