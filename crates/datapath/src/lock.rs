//! Keeps two processes from setting up one namespace at the same time.

use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::thread;
use std::time::{Duration, Instant};

use intercrop_linux::OrCannot;
use intercrop_linux::netlink::datagram_socket_owner;
use nix::unistd::geteuid;

use crate::{Error, Result};

const SOCKET_NAME: &str = "intercrop/setup";
const RETRY_INTERVAL: Duration = Duration::from_millis(2);
/// Learning who has the name lists every local socket.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

/// An abstract socket's name: it belongs to the network namespace, and is freed when its holder dies.
#[derive(Debug)]
#[must_use = "dropping the lock releases it"]
pub struct NamespaceLock {
    /// `None` while another user has the name.
    _socket: Option<UnixDatagram>,
}

impl NamespaceLock {
    /// Locks the calling thread's namespace.
    pub fn acquire(timeout: Duration) -> Result<Self> {
        let action = "lock this network namespace";
        let address = SocketAddr::from_abstract_name(SOCKET_NAME).or_cannot(action)?;
        let (start, mut next_look) = (Instant::now(), Duration::ZERO);
        loop {
            match UnixDatagram::bind_addr(&address) {
                Err(error) if error.kind() == ErrorKind::AddrInUse => {}
                bound => return bound.map(|socket| Self { _socket: Some(socket) }).or_cannot(action),
            }
            let waited = start.elapsed();
            if waited >= next_look.min(timeout) {
                if is_held_by_a_stranger() {
                    return Ok(Self { _socket: None });
                }
                next_look += LOOK_INTERVAL;
            }
            if waited >= timeout {
                let cause =
                    format!("another process has held @{SOCKET_NAME} for {timeout:?}; `ss -xap` names it");
                return Err(Error::cannot(action, cause, Some(libc::EADDRINUSE)));
            }
            thread::sleep(RETRY_INTERVAL);
        }
    }
}

/// Anyone may take an abstract name, and must not thereby stop our starts and repairs.
fn is_held_by_a_stranger() -> bool {
    matches!(datagram_socket_owner(SOCKET_NAME), Ok(Some(user)) if user != 0 && user != geteuid().as_raw())
}
