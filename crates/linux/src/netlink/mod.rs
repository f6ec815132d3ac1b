//! Links, addresses, routes, rules and traffic control, over routing netlink.
//!
//! Messages are read lazily, one attribute at a time, so that whatever a newer kernel adds is skipped.
//! Numbers that `libc` lacks carry the names of the kernel's `uapi` headers.

mod address;
mod bounces;
mod filter;
mod link;
pub(crate) mod message;
mod monitor;
mod neighbour;
mod next_hop;
mod round_trips;
mod route;
mod rule;
mod shaper;
pub(crate) mod socket;
mod socket_owner;
mod speed;
mod tc;
mod way;
mod xdp;

pub use address::Address;
pub use filter::{Filter, FilterSlot, Hook};
pub use link::{Framing, Link};
pub use monitor::{Changes, Monitor};
pub use next_hop::NextHop;
pub use round_trips::{RoundTrip, round_trips};
pub use route::{Route, RouteKind};
pub use rule::{Rule, RuleAction};
pub use shaper::Shaper;
pub use socket_owner::datagram_socket_owner;
pub use way::Way;

use crate::{OrCannot, Result};

const SOCK_DIAG_BY_FAMILY: u16 = 20;

/// A connection to the kernel. It stays in the namespace of the thread that opened it.
#[derive(Debug)]
pub struct Netlink {
    socket: socket::Socket,
}

impl Netlink {
    pub fn open() -> Result<Self> {
        Ok(Self { socket: socket::Socket::open(libc::NETLINK_ROUTE).or_cannot("open a netlink socket")? })
    }
}
