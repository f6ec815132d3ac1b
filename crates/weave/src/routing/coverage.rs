//! How much of a link's traffic failover would save, and what stands in the way of the rest.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::tables::Path;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Coverage {
    /// Routes that use the link, its own subnet apart.
    pub prefixes: u64,
    /// Those of them that would have nowhere to go, in whole or in part.
    pub prefixes_without_backup: u64,
    pub limits: BTreeSet<Limit>,
}

/// A reason why some of a link's traffic would stay on it when it fails.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Limit {
    NoPeer,
    Observing,
    NoRoutes,
    OnlyPath,
    UnvouchedBackup,
    BackupDown,
    RpFilter,
    Firewall,
    Nat,
    PolicyRouting,
    Mtu,
    UnsupportedRoute,
    TablesFull,
    Bundled,
    /// From a later release.
    #[serde(other)]
    Unknown,
}

/// What keeps `path`'s traffic from moving to any of `all`, or `None` if it can move.
pub(super) fn obstacle<'a>(path: &Path, all: impl Iterator<Item = &'a Path>, ipv6: bool) -> Option<Limit> {
    let family = usize::from(ipv6);
    let mut nearest = Limit::OnlyPath;
    for other in all.filter(|other| other.hop.ifindex != path.hop.ifindex && other.hop.mtu > 0) {
        if other.hop.zones[family] != path.hop.zones[family] {
            nearest = nearest.max(Limit::Firewall);
        } else if other.hop.mtu < path.hop.mtu {
            nearest = Limit::Mtu;
        } else {
            return None;
        }
    }
    Some(nearest)
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoPeer => "a link without a peer is never rerouted",
            Self::Observing => "only observing",
            Self::NoRoutes => "no route uses it",
            Self::OnlyPath => "it is the only path, so only upstream neighbours can avoid it",
            Self::UnvouchedBackup => "no neighbour vouches that the higher-metric route avoids us",
            Self::BackupDown => "the other paths have failed",
            Self::RpFilter => "a strict rp_filter along the backup route may drop its traffic",
            Self::Firewall => "the firewall treats the other ports differently",
            Self::Nat => "masqueraded traffic is tied to its address",
            Self::PolicyRouting => "traffic that policy rules route is left alone",
            Self::Mtu => "the other paths have a smaller MTU",
            Self::UnsupportedRoute => "routes with an encapsulation, a TOS or a source are left alone",
            Self::TablesFull => "the failover tables are full",
            Self::Bundled => "it belongs to a bond, team or bridge, whose traffic is never moved",
            Self::Unknown => "a limit that this release does not know",
        })
    }
}
