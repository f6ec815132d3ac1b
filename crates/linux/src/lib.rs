//! What intercrop asks of Linux apart from eBPF: namespaces, netlink, the firewall and privileges.
//!
//! This crate reports and changes the kernel's state. It decides nothing and runs no commands.

mod error;
pub mod firewall;
pub mod kernel;
pub mod memory;
pub mod netlink;
pub mod netns;
pub mod phc;
pub mod privileges;
#[cfg(feature = "testing")]
pub mod testing;
pub mod timestamping;

pub use error::{Error, OrCannot, Result};
pub use netlink::{
    Address, Changes, Framing, Link, Monitor, Netlink, NextHop, Route, RouteKind, Rule, RuleAction, Shaper,
};
pub use netns::Netns;
