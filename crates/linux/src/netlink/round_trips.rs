//! The shortest round trip that each TCP connection has seen, from the kernel's socket diagnostics.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::SOCK_DIAG_BY_FAMILY;
use super::message::{Bytes, Request};
use super::socket::Socket;
use crate::{OrCannot, Result};

const INET_DIAG_INFO: u16 = 2;
const INET_DIAG_REQ_V2_BYTES: usize = 56;
const INET_DIAG_MSG_BYTES: usize = 72;
/// Of `tcpi_min_rtt` in `struct tcp_info`.
const MIN_RTT_OFFSET: usize = 148;
/// Established, and the states of closing that still have a whole socket.
const STATES: u32 = 1 << 1 | 1 << 4 | 1 << 5 | 1 << 8 | 1 << 9 | 1 << 11;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RoundTrip {
    pub local: SocketAddr,
    pub remote: SocketAddr,
    /// To the microsecond.
    pub shortest: Duration,
}

/// Of the calling thread's namespace. It needs no privileges.
pub fn round_trips() -> Result<Vec<RoundTrip>> {
    let action = "list the TCP connections";
    let (mut socket, mut trips) = (Socket::open(libc::NETLINK_SOCK_DIAG).or_cannot(action)?, Vec::new());
    for family in [libc::AF_INET, libc::AF_INET6] {
        let mut header = [0; INET_DIAG_REQ_V2_BYTES];
        header[..3].copy_from_slice(&[family as u8, libc::IPPROTO_TCP as u8, 1 << (INET_DIAG_INFO - 1)]);
        header[4..8].copy_from_slice(&STATES.to_ne_bytes());
        trips.extend(socket.dump(&Request::new(SOCK_DIAG_BY_FAMILY, &header), action, parse)?);
    }
    Ok(trips)
}

fn parse(body: Bytes) -> Option<RoundTrip> {
    let end = |port: usize, address: usize| {
        let ip = match body.array_at(0)? == [libc::AF_INET as u8] {
            true => IpAddr::from(body.array_at::<4>(address)?),
            false => IpAddr::from(body.array_at::<16>(address)?).to_canonical(),
        };
        Some(SocketAddr::new(ip, u16::from_be_bytes(body.array_at(port)?)))
    };
    let info = body.after(INET_DIAG_MSG_BYTES).get(INET_DIAG_INFO)?;
    let micros = info.u32_at(MIN_RTT_OFFSET).filter(|micros| (1..u32::MAX).contains(micros))?;
    Some(RoundTrip { local: end(4, 8)?, remote: end(6, 24)?, shortest: Duration::from_micros(micros.into()) })
}
