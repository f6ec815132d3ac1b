//! The interfaces on which shared limits are enforced. They get our ingress program, woven or not.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use intercrop_datapath::{Attached, Chains, InstanceName, Part, Stage};
use intercrop_linux::{Framing, Link, Netlink};

use super::ports::{attach_stages, require_free};
use crate::limits::{self, Limit};
use crate::state::State;

pub(super) struct Policed {
    limits: Vec<Limit>,
    /// By name. `None` while it is missing.
    indexes: BTreeMap<String, Option<u32>>,
    /// Where this daemon has attached, to tell a removal from a first attachment.
    placed: BTreeSet<u32>,
    /// For the operator, who has not heard them yet.
    pub warnings: Vec<String>,
}

fn is_fit(link: &Link) -> bool {
    link.framing == Framing::Ethernet && !link.loopback && !super::clock::is_clock(link)
}

impl Policed {
    /// Finds every interface, or says why one will not do. Changes nothing.
    pub fn resolve(
        limits: &[Limit],
        instance: &InstanceName,
        netlink: &mut Netlink,
        attached: &[Attached],
    ) -> Result<Self> {
        let mut indexes = BTreeMap::new();
        for (limit, name) in
            limits.iter().flat_map(|limit| limit.interfaces.iter().map(move |name| (limit, name)))
        {
            let mut find = || {
                let link = netlink.link_by_name(name)?.context("this namespace has no such interface")?;
                ensure!(is_fit(&link), "it is not an Ethernet interface that users' packets arrive on");
                require_free(link.index, instance, attached).map(|()| link.index)
            };
            let index =
                find().with_context(|| format!("cannot enforce limit \"{}\" on {name}", limit.name))?;
            indexes.insert(name.clone(), Some(index));
        }
        Ok(Self { limits: limits.to_vec(), indexes, placed: BTreeSet::new(), warnings: Vec::new() })
    }

    pub fn ifindexes(&self) -> BTreeSet<u32> {
        self.indexes.values().flatten().copied().collect()
    }

    pub fn attach(&mut self, chains: &mut Chains, part: &Part) -> Result<()> {
        for (name, ifindex) in self.indexes.iter().filter_map(|(name, index)| Some((name, (*index)?))) {
            let lacked = attach_stages(chains, part, ifindex, &[Stage::WeaveReceive])?;
            if !self.placed.insert(ifindex) && lacked {
                self.warnings.push(format!("the limits' program was removed from {name}; attached it again"));
            }
        }
        Ok(())
    }

    /// Looks the names up again. Returns whether any now means another interface, or none.
    pub fn follow(&mut self, netlink: &mut Netlink) -> Result<bool> {
        let mut any_moved = false;
        for (name, index) in &mut self.indexes {
            let found = netlink.link_by_name(name)?.filter(is_fit).map(|link| link.index);
            let before = std::mem::replace(index, found);
            if before != found {
                any_moved = true;
                self.placed.retain(|placed| Some(*placed) != before);
                self.warnings.push(match found {
                    Some(_) => format!("{name} is back under its limits"),
                    None => format!("{name} has gone, so its limits wait for it"),
                });
            }
        }
        Ok(any_moved)
    }

    pub fn write_rules(&self, state: &State) {
        state.set_limit_rules(&limits::rules(&self.limits, |name| self.indexes[name]), self.limits.len());
    }
}
