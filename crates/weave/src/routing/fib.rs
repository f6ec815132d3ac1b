//! The kernel's routing, reduced to what failover needs.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

use intercrop_linux::firewall::Treatment;
use intercrop_linux::{Address, Framing, Link, Route, RouteKind, Rule};
use intercrop_wire::{Prefix, PrefixTable};
use serde::{Deserialize, Serialize};

use super::exemptions::{self, Exemptions};

pub const MAIN_TABLE: u32 = 254;
pub const LOCAL_TABLE: u32 = 255;

/// One reading of a namespace.
#[derive(Debug, Default)]
pub struct Survey {
    pub links: Vec<Link>,
    pub addresses: Vec<Address>,
    pub routes: Vec<Route>,
    pub rules: Vec<Rule>,
    /// By interface index. An interface that is missing is treated like any other that is.
    pub firewall: HashMap<u32, Treatment>,
    /// A woven port drops IPv4 packets whose source is not routed by it.
    pub strict_rp_filter: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct Hop {
    pub ifindex: u32,
    pub gateway: Option<IpAddr>,
    pub mtu: u32,
    /// How the firewall treats it, for IPv4 and for IPv6.
    pub zones: [u64; 2],
    /// Its destinations are hosts on the link, so the path ends here.
    pub delivers: bool,
}

/// What the kernel does with a prefix.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Entry {
    Local,
    /// Dropped on purpose.
    Rejected,
    /// Routed in a way that we cannot repeat: by TOS or source, or with an encapsulation.
    Opaque {
        ifindexes: BTreeSet<u32>,
    },
    Routed {
        primaries: Vec<Hop>,
        /// Of the routes with a higher metric, best first.
        backups: Vec<Vec<Hop>>,
        /// The subnet of a link itself.
        connected: bool,
    },
}

#[derive(Debug, Default, PartialEq)]
pub struct Fib {
    /// Positions in `entries`, which many prefixes share.
    pub(super) routes: PrefixTable<u32>,
    pub(super) entries: Vec<Entry>,
    pub(super) exemptions: Exemptions,
    pub(super) strict_rp_filter: bool,
    /// The interfaces that are set down, or have no carrier.
    pub(super) dark: BTreeSet<u32>,
    /// The members of bonds, teams and bridges.
    pub(super) bundled: BTreeSet<u32>,
}

impl Fib {
    pub fn new(mut survey: Survey, woven: &BTreeSet<u32>) -> Self {
        let exemptions = exemptions::find(&survey, woven);
        let mut routes = std::mem::take(&mut survey.routes);
        routes.retain(|route| {
            let local = route.table == LOCAL_TABLE && route.kind == RouteKind::Local;
            let usable = route.kind != RouteKind::Unicast || route.hops.iter().any(|hop| !hop.dead);
            (local || route.table == MAIN_TABLE) && usable && crosses_links(&route.prefix)
        });
        // Stable, because among equal IPv4 metrics the kernel uses the first.
        routes.sort_by_key(|route| (route.prefix, route.table != LOCAL_TABLE, route.metric));

        let links: HashMap<u32, &Link> = survey.links.iter().map(|link| (link.index, link)).collect();
        let mut positions: HashMap<Entry, u32> = HashMap::new();
        let table = routes.chunk_by(|a, b| a.prefix == b.prefix).map(|rivals| {
            let next = positions.len() as u32;
            (rivals[0].prefix, *positions.entry(entry(rivals, &links, &survey.firewall)).or_insert(next))
        });
        let routes = table.collect();
        let mut entries: Vec<_> = positions.into_iter().collect();
        entries.sort_by_key(|(_, position)| *position);
        // A VRF is a master too, but routes name its ports.
        let is_bundled = |link: &&Link| {
            let master = link.master.and_then(|index| links.get(&index));
            master.is_some_and(|master| master.kind.as_deref() != Some("vrf"))
        };
        Self {
            routes,
            entries: entries.into_iter().map(|(entry, _)| entry).collect(),
            exemptions,
            dark: survey
                .links
                .iter()
                .filter(|link| !link.admin_up || !link.carrier)
                .map(|link| link.index)
                .collect(),
            bundled: survey.links.iter().filter(is_bundled).map(|link| link.index).collect(),
            strict_rp_filter: survey.strict_rp_filter,
        }
    }

    pub(super) fn lookup(&self, prefix: &Prefix) -> Option<(Prefix, &Entry)> {
        self.routes.lookup(prefix).map(|&(route, position)| (route, &self.entries[position as usize]))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Prefix, &Entry)> {
        self.routes.entries().iter().map(|&(prefix, position)| (prefix, &self.entries[position as usize]))
    }
}

impl Entry {
    /// On all its ports. An idle bridge's own subnet is like that for months, and so does not count.
    pub fn has_lost_carrier(&self) -> bool {
        matches!(self, Self::Routed { primaries, connected: false, .. } if primaries.iter().all(|hop| hop.mtu == 0))
    }

    pub fn is_connected(&self) -> bool {
        matches!(self, Self::Routed { connected: true, .. })
    }

    /// The interfaces that the kernel itself sends this traffic by.
    pub fn ifindexes(&self) -> BTreeSet<u32> {
        match self {
            Self::Local | Self::Rejected => BTreeSet::new(),
            Self::Opaque { ifindexes } => ifindexes.clone(),
            Self::Routed { primaries, .. } => primaries.iter().map(|hop| hop.ifindex).collect(),
        }
    }
}

fn crosses_links(prefix: &Prefix) -> bool {
    let address = prefix.address();
    let link_local = matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local());
    !(address.is_loopback() || address.is_multicast() || link_local)
}

/// `rivals` are the routes of one prefix, best first.
fn entry(rivals: &[Route], links: &HashMap<u32, &Link>, firewall: &HashMap<u32, Treatment>) -> Entry {
    let best = &rivals[0];
    let encapsulates = |route: &Route| route.hops.iter().any(|hop| hop.encapsulated);
    let opaque = || Entry::Opaque { ifindexes: best.hops.iter().map(|hop| hop.index).collect() };
    let hops = |route: &Route, is_best: bool| -> Vec<Hop> {
        // The kernel goes on using a next hop that has no carrier, but we would not choose one.
        let alive = route.hops.iter().filter(|hop| !hop.dead && (is_best || !hop.link_down));
        alive
            .filter_map(|hop| {
                let link = links.get(&hop.index)?;
                Some(Hop {
                    ifindex: hop.index,
                    gateway: hop.gateway,
                    // No packet fits an MTU of zero, so none is ever moved there.
                    mtu: if hop.link_down { 0 } else { link.mtu.min(route.mtu.unwrap_or(u32::MAX)) },
                    zones: firewall.get(&hop.index).map_or([0; 2], |zone| [zone.ipv4, zone.ipv6]),
                    delivers: hop.gateway.is_none() && link.framing == Framing::Ethernet,
                })
            })
            .collect()
    };

    match best.kind {
        RouteKind::Local => Entry::Local,
        _ if rivals.iter().any(|route| route.selective) => opaque(),
        RouteKind::Reject => Entry::Rejected,
        RouteKind::Unicast if !encapsulates(best) => {
            // The kernel would stop at a blackhole too, rather than fall through it.
            let usable =
                rivals.iter().take_while(|route| route.kind == RouteKind::Unicast && !encapsulates(route));
            // Among equal IPv6 metrics it goes by preference and reachability, and may use any.
            let (first, fallbacks): (Vec<&Route>, Vec<&Route>) = usable.partition(|route| {
                std::ptr::eq(*route, best) || (best.prefix.is_ipv6() && route.metric == best.metric)
            });
            Entry::Routed {
                primaries: first.into_iter().flat_map(|route| hops(route, true)).collect(),
                backups: fallbacks.into_iter().map(|route| hops(route, false)).collect(),
                connected: best.from_kernel,
            }
        }
        RouteKind::Unicast | RouteKind::Throw => opaque(),
    }
}
