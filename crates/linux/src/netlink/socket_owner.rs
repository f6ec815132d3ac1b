//! Whose a local socket is, from the kernel's socket diagnostics.

use super::SOCK_DIAG_BY_FAMILY;
use super::message::{Bytes, Request};
use super::socket::Socket;
use crate::{OrCannot, Result};

const UNIX_DIAG_REQ_BYTES: usize = 24;
const UNIX_DIAG_MSG_BYTES: usize = 16;
const UDIAG_SHOW_NAME: u32 = 0x01;
const UDIAG_SHOW_UID: u32 = 0x40;
const UNIX_DIAG_NAME: u16 = 0;
const UNIX_DIAG_UID: u16 = 7;

/// The user whose datagram socket has this abstract name, in the calling thread's namespace.
pub fn datagram_socket_owner(name: &str) -> Result<Option<u32>> {
    let action = "list the local sockets";
    let mut header = [0; UNIX_DIAG_REQ_BYTES];
    header[0] = libc::AF_UNIX as u8;
    // In any state.
    header[4..8].fill(0xff);
    header[12..16].copy_from_slice(&(UDIAG_SHOW_NAME | UDIAG_SHOW_UID).to_ne_bytes());
    let owner = |body: Bytes| {
        let attributes = body.after(UNIX_DIAG_MSG_BYTES);
        let is_named = attributes.get(UNIX_DIAG_NAME)?.0.strip_prefix(b"\0")? == name.as_bytes();
        (is_named && body.array_at(1)? == [libc::SOCK_DGRAM as u8]).then(|| attributes.u32(UNIX_DIAG_UID))?
    };
    let mut socket = Socket::open(libc::NETLINK_SOCK_DIAG).or_cannot(action)?;
    Ok(socket.dump(&Request::new(SOCK_DIAG_BY_FAMILY, &header), action, owner)?.pop())
}
