//! The `[switch]` table: every node's buffer and marking.

use anyhow::{Result, ensure};
use intercrop_wire::{Rate, Size, Span};
use serde::Deserialize;

use crate::engine::wire_bytes;

const MAX_BUFFER: Size = Size(2_000_000_000);

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Switch {
    /// Shared by a node's ports.
    pub buffer: Size,
    pub alpha: f64,
    pub port_limit: Option<Size>,
    pub mark_above: Option<Size>,
    /// A threshold that grows with the port's rate.
    pub mark_after: Option<Span>,
}

impl Default for Switch {
    fn default() -> Self {
        Self { buffer: Size(32_000_000), alpha: 1.0, port_limit: None, mark_above: None, mark_after: None }
    }
}

impl Switch {
    pub(super) fn check(&self) -> Result<()> {
        let Self { buffer, alpha, .. } = *self;
        ensure!(buffer <= MAX_BUFFER, "buffer {buffer} is above the limit of {MAX_BUFFER}");
        ensure!(alpha > 0.0, "alpha is {alpha:?}; it must be above 0");
        ensure!(
            self.mark_above.is_none() || self.mark_after.is_none(),
            "give mark-above or mark-after, not both"
        );
        Ok(())
    }

    /// By default a port holds what the lab's does: 10 ms, and 48 full frames at least.
    #[inline]
    pub(crate) fn port_limit(&self, rate: Rate) -> u64 {
        self.port_limit
            .map_or((rate.bits_per_second() / 800).max(48 * u64::from(wire_bytes(1500))), |size| size.0)
    }

    /// Without a threshold of its own, a network that carries DCTCP at `advised_mtu` has the one that its paper advises.
    pub(crate) fn mark_above(&self, rate: Rate, advised_mtu: Option<u16>) -> u32 {
        let bits_per_s = rate.bits_per_second();
        let sent_in = |time: Span| (time.as_duration().as_secs_f64() * bits_per_s as f64 / 8.0) as u64;
        let frames = if bits_per_s > 1_000_000_000 { 65 } else { 20 };
        let advised = advised_mtu.map(|mtu| u64::from(frames * wire_bytes(mtu.into())));
        let bytes = self.mark_above.map(|size| size.0).or(self.mark_after.map(sent_in)).or(advised);
        bytes.and_then(|bytes| bytes.try_into().ok()).unwrap_or(u32::MAX)
    }
}
