//! `[[weave.limit]]`: what may be written, and the rules that it becomes.

use std::fmt;

use intercrop_wire::{Prefix, Rate};
use serde::de::value::SeqAccessDeserializer;
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::abi;
use crate::config::{ConfigError, check_interface_name};
use crate::replicas::Name;

const RATES: std::ops::RangeInclusive<u64> = 64_000..=10_000_000_000_000;

/// As written.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Section {
    pub name: Name,
    pub rate: Rate,
    pub interfaces: Vec<String>,
    pub from: Option<Vec<String>>,
    pub to: Option<Vec<String>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Limit {
    pub name: Name,
    /// For all the routers together.
    pub rate: Rate,
    pub interfaces: Vec<String>,
    /// Sources and destinations, of one family each.
    pub pairs: Vec<(Prefix, Prefix)>,
}

/// Reads the list of them, and names the cure for a single table.
pub(crate) fn sections<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Section>, D::Error> {
    struct List;

    impl<'de> Visitor<'de> for List {
        type Value = Vec<Section>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a [[weave.limit]] table for each limit")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
            Vec::deserialize(SeqAccessDeserializer::new(list))
        }

        fn visit_map<A: MapAccess<'de>>(self, _: A) -> Result<Self::Value, A::Error> {
            Err(de::Error::custom(
                "there can be several limits, so each begins with [[weave.limit]], in double brackets",
            ))
        }
    }
    input.deserialize_seq(List)
}

pub(crate) fn resolve(sections: &[Section]) -> Result<Vec<Limit>, ConfigError> {
    if sections.len() > abi::MAX_LIMITS as usize {
        return Err(ConfigError::new(format!(
            "too many limits: one instance has at most {}",
            abi::MAX_LIMITS
        )));
    }
    let mut limits: Vec<Limit> = Vec::new();
    for section in sections {
        let name = section.name;
        if limits.iter().any(|limit| limit.name == name) {
            return Err(ConfigError::new(format!("limit \"{name}\" is named twice")));
        }
        limits
            .push(section.resolve().map_err(|cause| ConfigError::new(format!("limit \"{name}\": {cause}")))?);
    }
    let rules: usize = limits.iter().map(|limit| limit.interfaces.len() * limit.pairs.len()).sum();
    if rules > abi::MAX_LIMIT_RULES as usize {
        return Err(ConfigError::new(format!(
            "the limits make {rules} combinations of interface, source and destination; at most {} fit",
            abi::MAX_LIMIT_RULES
        )));
    }
    Ok(limits)
}

impl Section {
    fn resolve(&self) -> Result<Limit, String> {
        if !RATES.contains(&self.rate.bits_per_second()) {
            return Err(format!("rate must be from 64 kbit/s to 10 Tbit/s, not {}", self.rate));
        }
        if self.interfaces.is_empty() {
            return Err(r#"name where its packets arrive, as in interfaces = ["eth0"]"#.into());
        }
        self.interfaces
            .iter()
            .try_for_each(|name| check_interface_name(name))
            .map_err(|error| error.to_string())?;
        let (from, to) = (prefixes("from", &self.from)?, prefixes("to", &self.to)?);
        let pairs = from.iter().flat_map(|source| to.iter().map(move |destination| (*source, *destination)));
        let pairs: Vec<_> =
            pairs.filter(|(source, destination)| source.is_ipv6() == destination.is_ipv6()).collect();
        if pairs.is_empty() {
            return Err("from and to have no family in common, so nothing would match".into());
        }
        Ok(Limit { name: self.name, rate: self.rate, interfaces: self.interfaces.clone(), pairs })
    }
}

fn prefixes(key: &str, written: &Option<Vec<String>>) -> Result<Vec<Prefix>, String> {
    let Some(texts) = written else { return Ok([false, true].map(Prefix::everything).into()) };
    if !(1..=abi::MAX_LIMIT_RULES as usize).contains(&texts.len()) {
        return Err(format!(
            "{key} must list 1 to {} prefixes; leave it out to match all",
            abi::MAX_LIMIT_RULES
        ));
    }
    texts.iter().map(|text| text.trim().parse().map_err(|error| format!("{key}: {error}"))).collect()
}

/// In the order of the file, for those interfaces that `index_of` finds.
pub fn rules(limits: &[Limit], index_of: impl Fn(&str) -> Option<u32>) -> Vec<abi::limit_rule> {
    let mut rules = Vec::new();
    for (number, limit) in (0..).zip(limits) {
        for ifindex in limit.interfaces.iter().filter_map(|name| index_of(name)) {
            rules.extend(limit.pairs.iter().map(|(source, destination)| abi::limit_rule {
                source: abi::address_words(source.octets()),
                source_mask: abi::address_words(source.mask_octets()),
                destination: abi::address_words(destination.octets()),
                destination_mask: abi::address_words(destination.mask_octets()),
                ifindex,
                limit: number,
                ipv6: source.is_ipv6().into(),
            }));
        }
    }
    rules
}
