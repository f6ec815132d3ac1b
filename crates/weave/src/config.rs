//! The `[weave]` section: what may be written, its limits, and the settings that it resolves to.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;

use intercrop_wire::units::quantity_text;
use intercrop_wire::{Rate, Span};
use serde::{Deserialize, Deserializer, de};

use crate::channel::{MinimumRates, RateSection};
use crate::loss::Threshold;
use crate::{abi, limits, microbursts, steering, time};

pub const DEFAULT_TICK: Span = Span::from_micros(250);
pub const DEFAULT_UDP_PORT: u16 = 8885;

const DEFAULT_THRESHOLD: Threshold = Threshold { ppm: 10_000 };
const TICKS: RangeInclusive<Span> =
    Span::from_nanos(abi::MIN_TICK_NS as u64)..=Span::from_nanos(abi::MAX_TICK_NS as u64);
const DAY: Span = Span::from_secs(86_400);
const YEAR: Span = Span::from_secs(365 * 86_400);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

impl ConfigError {
    pub(crate) fn new(cause: impl Into<String>) -> Self {
        Self(cause.into())
    }
}

/// A quantity, or the word `off`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct OrOff<T>(pub Option<T>);

impl<T: FromStr<Err: Display>> FromStr for OrOff<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().eq_ignore_ascii_case("off") {
            true => Ok(Self(None)),
            false => {
                text.parse().map(|value| Self(Some(value))).map_err(|cause| format!("{cause}, or \"off\""))
            }
        }
    }
}

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for OrOff<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        quantity_text(input)?.parse().map_err(de::Error::custom)
    }
}

/// Declares a table that takes the keys of a link beside its own. serde's `flatten` would do the
/// same, but then could not refuse a misspelt key.
macro_rules! with_link_keys {
    ($(#[$doc:meta])* $name:ident { $($own:tt)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Default, Deserialize)]
        #[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
        pub struct $name {
            $($own)*
            pub tick: Option<Span>,
            pub suspect_ticks: Option<u32>,
            pub clear_ticks: Option<u32>,
            pub down_after: Option<Span>,
            pub hold: Option<Span>,
            pub adaptive: Option<bool>,
            pub low_power_after: Option<Span>,
            pub rate: Option<Rate>,
            pub udp_port: Option<u16>,
            pub count_loss: Option<bool>,
            pub loss_threshold: Option<OrOff<Threshold>>,
            pub reorder_window: Option<Span>,
        }
    };
}

with_link_keys! {
    /// `[weave]`, as written. Its link keys are the defaults for every link.
    Section {
        pub links: Vec<String>,
        pub link: BTreeMap<String, LinkSection>,
        pub observe: bool,
        pub ignore_firewall: bool,
        pub dormant: bool,
        pub clock_cpu: Option<usize>,
        pub deadline: Option<Span>,
        pub flows: Option<bool>,
        pub key_file: Option<PathBuf>,
        pub minimum_rate: RateSection,
        pub time: time::Section,
        pub load_aware: steering::Switch,
        pub flowlet_gap: Option<Span>,
        pub ignore_anycast: bool,
        pub microbursts: microbursts::Switch,
        pub replicate: bool,
        #[serde(deserialize_with = "limits::sections")]
        pub limit: Vec<limits::Section>,
    }
}

with_link_keys! {
    /// `[weave.link.NAME]`, as written.
    LinkSection {
        pub peer: Option<IpAddr>,
        pub local: Option<IpAddr>,
        pub asymmetry: Option<time::Asymmetry>,
    }
}

/// A checked configuration with every default filled in.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Config {
    pub links: Vec<LinkConfig>,
    pub observe: bool,
    pub ignore_firewall: bool,
    /// A link that is down is made dormant, for a routing daemon to see.
    pub dormant: bool,
    pub clock_cpu: Option<usize>,
    pub deadline: Option<Span>,
    /// Whether packets are counted by flow too.
    pub flows: bool,
    pub key_file: Option<PathBuf>,
    pub time: time::Config,
    pub steering: Option<steering::Config>,
    /// The shortest that is reported.
    pub microbursts: Option<Span>,
    pub replicate: bool,
    pub limits: Vec<limits::Limit>,
}

impl Config {
    /// Whether it needs the programs that have the optional applications too.
    pub fn is_extended(&self) -> bool {
        self.steering.is_some() || !self.limits.is_empty() || self.microbursts.is_some() || self.has_program()
    }

    pub fn has_program(&self) -> bool {
        self.links.iter().any(|link| link.program_port.is_some())
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LinkConfig {
    pub name: String,
    pub tick: Span,
    pub suspect_ticks: u32,
    pub clear_ticks: u32,
    pub down_after: Span,
    pub hold: Span,
    pub adaptive: bool,
    pub low_power_after: Option<Span>,
    /// Of a circuit that is slower than the port.
    pub rate: Option<Rate>,
    pub udp: Option<Udp>,
    pub count_loss: bool,
    pub loss_threshold: Option<Threshold>,
    pub reorder_window: Span,
    pub minimum_rates: MinimumRates,
    pub asymmetry: Option<time::Asymmetry>,
    /// Its number in a P4 program that uses the stream. Whoever runs both sets it.
    pub program_port: Option<u16>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Udp {
    pub peer: IpAddr,
    /// `None` takes one of the interface's addresses.
    pub local: Option<IpAddr>,
    pub port: u16,
}

impl Section {
    /// Checks all that can be checked without looking at the machine.
    pub fn resolve(&self) -> Result<Config, ConfigError> {
        let only_in_tables = self.link.keys().filter(|name| !self.links.contains(name));
        let count = self.links.len() + self.link.len();
        // Counted roughly first, so that an absurd list is refused before it is searched.
        let names: Vec<&String> = match count <= 2 * abi::MAX_PORTS as usize {
            true => self.links.iter().chain(only_in_tables).collect(),
            false => return Err(too_many_links()),
        };
        if names.len() > abi::MAX_PORTS as usize {
            return Err(too_many_links());
        }
        if names.is_empty() {
            return Err(ConfigError(r#"[weave] names no link: add one, as in links = ["eth1"]"#.into()));
        }
        if let Some((_, name)) = names.iter().enumerate().find(|(at, name)| names[..*at].contains(name)) {
            return Err(ConfigError(format!("link {name:?} is named twice")));
        }
        if let Some(deadline) = self.deadline {
            within("deadline", deadline, Span::from_secs(1)..=YEAR)?;
        }
        if let Some(cpu) = self.clock_cpu {
            within("clock-cpu", cpu, 0..=1023)?;
        }
        if self.observe && !self.limit.is_empty() {
            return Err(ConfigError("a limit drops packets, which observe forbids: drop one of them".into()));
        }
        if self.observe && self.dormant {
            return Err(ConfigError(
                "dormant makes routes change, which observe forbids: drop one of them".into(),
            ));
        }
        // A bad default is the section's fault, not that of the first link to inherit it.
        self.resolve_link("", &LinkSection::default())?;

        let links = names.into_iter().map(|name| {
            check_interface_name(name)?;
            self.resolve_link(name, &self.link.get(name).cloned().unwrap_or_default())
                .map_err(|ConfigError(cause)| ConfigError(format!("link {name:?}: {cause}")))
        });
        let links: Vec<_> = links.collect::<Result<_, _>>()?;
        Ok(Config {
            steering: steering::Config::resolve(self, &links)?,
            microbursts: self.microbursts.resolve()?,
            replicate: self.replicate || !self.limit.is_empty(),
            limits: limits::resolve(&self.limit)?,
            links,
            observe: self.observe,
            ignore_firewall: self.ignore_firewall,
            dormant: self.dormant,
            clock_cpu: self.clock_cpu,
            deadline: self.deadline,
            flows: self.flows.unwrap_or(true),
            key_file: self.key_file.clone(),
            time: self.time.resolve()?,
        })
    }

    fn resolve_link(&self, name: &str, own: &LinkSection) -> Result<LinkConfig, ConfigError> {
        let down_after = own.down_after.or(self.down_after).unwrap_or(Span::from_millis(75));
        let hold = own.hold.or(self.hold).unwrap_or(Span::from_secs(1));
        let low_power_after = own.low_power_after.or(self.low_power_after);
        let rate = own.rate.or(self.rate);
        if rate.is_some_and(|rate| !(64_000..=10_000_000_000_000).contains(&rate.bits_per_second())) {
            return Err(ConfigError("rate must be from 64 kbit/s to 10 Tbit/s".into()));
        }
        let port = within("udp-port", own.udp_port.or(self.udp_port).unwrap_or(DEFAULT_UDP_PORT), 1..=65535)?;
        Ok(LinkConfig {
            name: name.to_owned(),
            tick: within("tick", own.tick.or(self.tick).unwrap_or(DEFAULT_TICK), TICKS)?,
            // A healthy link can be silent for just under two ticks.
            suspect_ticks: within(
                "suspect-ticks",
                own.suspect_ticks.or(self.suspect_ticks).unwrap_or(3),
                3..=1000,
            )?,
            clear_ticks: within("clear-ticks", own.clear_ticks.or(self.clear_ticks).unwrap_or(4), 1..=1000)?,
            down_after: within("down-after", down_after, Span::from_millis(1)..=Span::from_secs(3600))?,
            hold: within("hold", hold, Span::from_millis(1)..=Span::from_secs(3600))?,
            adaptive: own.adaptive.or(self.adaptive).unwrap_or(true),
            low_power_after: low_power_after
                .map(|after| within("low-power-after", after, Span::from_millis(100)..=DAY))
                .transpose()?,
            rate,
            udp: resolve_udp(own, port)?,
            count_loss: own.count_loss.or(self.count_loss).unwrap_or(true),
            loss_threshold: own
                .loss_threshold
                .or(self.loss_threshold)
                .map_or(Some(DEFAULT_THRESHOLD), |set| set.0),
            reorder_window: within(
                "reorder-window",
                own.reorder_window.or(self.reorder_window).unwrap_or(Span::from_millis(50)),
                Span::from_millis(1)..=Span::from_secs(10),
            )?,
            minimum_rates: MinimumRates::resolve(&self.minimum_rate)?,
            asymmetry: own.asymmetry,
            program_port: None,
        })
    }
}

fn resolve_udp(link: &LinkSection, port: u16) -> Result<Option<Udp>, ConfigError> {
    let Some(peer) = link.peer else {
        return match link.local.is_some() || link.udp_port.is_some() {
            true => Err(ConfigError("local and udp-port need a peer address beside them".into())),
            false => Ok(None),
        };
    };
    for address in [Some(peer), link.local].into_iter().flatten() {
        let broadcast = matches!(address, IpAddr::V4(v4) if v4.is_broadcast());
        if address.is_unspecified() || address.is_multicast() || address.is_loopback() || broadcast {
            return Err(ConfigError(format!(
                "{address} cannot be one end of a link: give a unicast address"
            )));
        }
    }
    if let Some(local) = link.local.filter(|local| local.is_ipv6() != peer.is_ipv6() || *local == peer) {
        return Err(ConfigError(format!("local {local} and peer {peer} must differ, and be of one family")));
    }
    Ok(Some(Udp { peer, local: link.local, port }))
}

/// Alternative names may be far longer than the usual 15 bytes.
pub(crate) fn check_interface_name(name: &str) -> Result<(), ConfigError> {
    let forbidden = |c: char| c.is_whitespace() || c.is_control() || c == '/';
    if name.is_empty() || name.len() > 127 || name.contains(forbidden) {
        let shown: String = name.chars().take(40).collect();
        return Err(ConfigError(format!("{shown:?} cannot be the name of an interface")));
    }
    Ok(())
}

fn too_many_links() -> ConfigError {
    ConfigError(format!("too many links: one instance weaves at most {}", abi::MAX_PORTS))
}

pub(crate) fn within<T: PartialOrd + Display>(
    key: &str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<T, ConfigError> {
    match range.contains(&value) {
        true => Ok(value),
        false => {
            Err(ConfigError(format!("{key} must be from {} to {}, not {value}", range.start(), range.end())))
        }
    }
}
