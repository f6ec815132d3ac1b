//! The `[transport]` table.

use anyhow::{Result, ensure};
use intercrop_wire::{Share, Size, Span};
use serde::Deserialize;

use super::HEADER_BYTES;

/// As HPCC's header, which has room for five switches.
const TELEMETRY_BYTES: u16 = 42;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    NewReno,
    #[default]
    Dctcp,
    Hull,
    PowerTcp,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    pub kind: Protocol,
    /// In packets.
    pub initial_window: u16,
    pub max_window: Size,
    pub min_timeout: Span,
    pub small_queues: bool,
    pub base_rtt: Option<Span>,
    /// DCTCP's g.
    pub gain: f64,
    pub phantom_drain: Share,
    pub phantom_threshold: Size,
    /// By default only HULL has one.
    pub pacer: Option<bool>,
    pub pacer_interval: Option<Span>,
    /// PowerTCP's N and γ.
    pub expected_flows: u32,
    pub gamma: f64,
    /// Our one addition to its algorithm.
    pub power_floor: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            kind: Protocol::default(),
            initial_window: 10,
            max_window: Size(1 << 30),
            min_timeout: Span::from_millis(1),
            small_queues: true,
            base_rtt: None,
            gain: 1.0 / 16.0,
            phantom_drain: Share::nearest(0.95).expect("it is a share"),
            phantom_threshold: Size(1_000),
            pacer: None,
            pacer_interval: None,
            expected_flows: 100,
            gamma: 0.9,
            power_floor: true,
        }
    }
}

impl Settings {
    pub(crate) fn check(&self, mtu: u16) -> Result<()> {
        for (key, value) in [("gain", self.gain), ("gamma", self.gamma)] {
            ensure!(value > 0.0 && value <= 1.0, "{key} is {value:?}; it must be above 0 and at most 1");
        }
        let times = [
            ("min-timeout", Some(self.min_timeout)),
            ("base-rtt", self.base_rtt),
            ("pacer-interval", self.pacer_interval),
        ];
        let allowed = Span::from_nanos(100)..=Span::from_secs(60);
        for (key, time) in times.into_iter().filter_map(|(key, time)| Some((key, time?))) {
            ensure!(
                allowed.contains(&time),
                "{key} {time} is not within {} to {}",
                allowed.start(),
                allowed.end()
            );
        }
        ensure!(self.initial_window > 0, "initial-window is 0; it must be 1 packet or more");
        ensure!(self.expected_flows > 0, "expected-flows is 0; it must be 1 or more");
        let allowed = u64::from(mtu)..=1 << 30;
        ensure!(
            allowed.contains(&self.max_window.0),
            "max-window {} is not within one packet to 1 GiB",
            self.max_window
        );
        Ok(())
    }
}

impl Protocol {
    pub(crate) fn header_bytes(self) -> u16 {
        HEADER_BYTES + if self == Self::PowerTcp { TELEMETRY_BYTES } else { 0 }
    }
}
