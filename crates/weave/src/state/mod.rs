//! Safe access to the memory that the daemon shares with the per-packet logic.

use std::sync::atomic::{AtomicU64, Ordering, fence};

use anyhow::{Context, Result};

use crate::abi;

/// A port's place in the shared tables.
pub type Slot = u16;

/// A view of one node's `struct weave`. The logic may be running meanwhile, so every access is a
/// volatile copy, and the counters of one reading may be a tick apart.
#[derive(Debug)]
pub struct State(*mut abi::weave);

macro_rules! read {
    ($state:expr, $($place:tt)+) => {
        // SAFETY: `State::new` requires a live `struct weave`, indexes are checked, and its
        // fields are integers that any bits fit.
        unsafe { (&raw const (*$state.0).$($place)+).read_volatile() }
    };
}

macro_rules! store {
    ($state:expr, $value:expr => $($place:tt)+) => {{
        let value = $value;
        // Whatever was written before must be there when the logic sees this.
        fence(Ordering::Release);
        // SAFETY: as in `read`; the logic tolerates a change to any setting at any time.
        unsafe { (&raw mut (*$state.0).$($place)+).write_volatile(value) }
    }};
}

mod flows;
mod lanes;
mod limits;
mod steering;

pub use flows::{FlowKey, Side};

impl State {
    /// # Safety
    /// `weave` must stay valid while this lives, and no Rust reference to it may exist.
    pub unsafe fn new(weave: *mut abi::weave) -> Self {
        Self(weave)
    }

    pub fn settings(&self) -> abi::node_settings {
        read!(self, settings)
    }

    /// Also makes the logic look again at all that depends on the tables.
    pub fn change_settings(&self, change: impl FnOnce(&mut abi::node_settings)) {
        let mut settings = self.settings();
        change(&mut settings);
        store!(self, settings => settings);
        store!(self, settings.version.wrapping_add(1) => settings.version);
    }

    pub fn keys(&self) -> abi::keyring {
        read!(self, keyrings[usize::from(self.settings().keyring & 1)])
    }

    /// Replaces the keys at one instant. Returns whether they differ.
    pub fn set_keys(&self, ring: abi::keyring) -> bool {
        let (differs, spare) = (ring != self.keys(), !self.settings().keyring & 1);
        if differs {
            store!(self, ring => keyrings[usize::from(spare)]);
            self.change_settings(|settings| settings.keyring = spare);
        }
        differs
    }

    pub fn clock(&self) -> abi::clock {
        read!(self, clock)
    }

    /// How often a seed was lost and replaced.
    pub fn seed_restarts(&self) -> u64 {
        read!(self, fast_seed.restarts) + read!(self, slow_seed.restarts)
    }

    pub fn lost_events(&self) -> u64 {
        read!(self, lost_events)
    }

    pub fn stopping(&self) -> bool {
        read!(self, stopping) != 0
    }

    /// Holds only until the clock's next round works it out again.
    pub fn set_stopping(&self, stopping: bool) {
        store!(self, stopping.into() => stopping);
    }

    /// Takes or frees the clock's lock. No round may be running when it is taken.
    pub fn hold_rounds(&self, held: bool) {
        store!(self, held.into() => lock);
    }

    /// So that a successor does not flush the port's neighbours again, which can cost a packet.
    /// A guess made since `dealt_with` was read still counts.
    pub fn settle_guesses(&self, slot: Slot, dealt_with: u64) {
        // SAFETY: as in `read`; the counter is aligned, and the logic adds to it atomically.
        let guesses = unsafe {
            AtomicU64::from_ptr(&raw mut (*self.0).ports[usize::from(slot)].counters.neighbour_guesses)
        };
        let _ = guesses.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |now| now.checked_sub(dealt_with));
    }

    pub fn port(&self, slot: Slot) -> abi::port {
        read!(self, ports[usize::from(slot)])
    }

    /// The ports in use.
    pub fn ports(&self) -> impl Iterator<Item = abi::port> {
        (0..self.settings().port_count as Slot)
            .map(|slot| self.port(slot))
            .filter(|port| port.settings.ifindex != 0)
    }

    pub fn change_port(&self, slot: Slot, change: impl FnOnce(&mut abi::port_settings)) {
        let before = read!(self, ports[usize::from(slot)].settings);
        let mut settings = before;
        change(&mut settings);
        if settings != before {
            store!(self, settings => ports[usize::from(slot)].settings);
            self.change_settings(|_| ());
        }
    }

    /// Starts weaving an interface, as a link that no peer has met before.
    pub fn open_port(&self, ifindex: u32, fill: impl FnOnce(&mut abi::port_settings)) -> Result<Slot> {
        let slot = (0..abi::MAX_PORTS as Slot)
            .find(|&slot| read!(self, ports[usize::from(slot)].settings.ifindex) == 0)
            .context("every port slot is in use")?;
        self.stop_flows(slot, Side::Sent);
        self.stop_flows(slot, Side::Received);
        let mut port = abi::port::default();
        fill(&mut port.settings);
        port.settings.slot = slot;
        port.settings.link = self.settings().last_link.wrapping_add(1);
        port.signals.frame_budget = abi::FRAME_BUDGET as i32;
        store!(self, port => ports[usize::from(slot)]);
        self.change_settings(|settings| {
            settings.last_link = port.settings.link;
            settings.port_count = settings.port_count.max(u32::from(slot) + 1);
        });
        self.move_port(slot, ifindex)?;
        Ok(slot)
    }

    /// Points a port at another interface. It keeps its peer and its counts.
    pub fn move_port(&self, slot: Slot, ifindex: u32) -> Result<()> {
        self.close_port(slot);
        let place = Self::index_places(ifindex)
            .find(|&place| read!(self, port_index[place].ifindex) == 0)
            .with_context(|| format!("too many woven interfaces have an index near {ifindex}"))?;
        store!(self, u32::from(slot) => port_index[place].port);
        store!(self, ifindex => port_index[place].ifindex);
        store!(self, ifindex => ports[usize::from(slot)].settings.ifindex);
        Ok(())
    }

    pub fn close_port(&self, slot: Slot) {
        let ifindex = self.port(slot).settings.ifindex;
        for place in Self::index_places(ifindex) {
            if read!(self, port_index[place].ifindex) == ifindex {
                store!(self, 0 => port_index[place].ifindex);
            }
        }
        store!(self, 0 => ports[usize::from(slot)].settings.ifindex);
    }

    fn index_places(ifindex: u32) -> impl Iterator<Item = usize> {
        (0..abi::PORT_INDEX_PROBES)
            .map(move |probe| (ifindex.wrapping_add(probe) % abi::PORT_INDEX_SIZE) as usize)
    }

    /// The clock must tick as often as the quickest link wants.
    pub fn quickest_tick_ns(&self) -> u32 {
        self.ports().map(|port| port.settings.tick_ns).fold(abi::SLOW_TICK_NS, u32::min)
    }

    pub fn hops(&self) -> impl Iterator<Item = abi::hop> {
        (0..self.settings().hop_count as usize).map(|id| read!(self, hops[id]))
    }

    pub fn hop(&self, id: u16) -> abi::hop {
        read!(self, hops[usize::from(id)])
    }

    pub fn set_hop(&self, id: u16, hop: abi::hop) {
        store!(self, hop => hops[usize::from(id)]);
    }

    pub fn set_group(&self, id: u16, group: abi::group) {
        // The paths go in before the counts that make the logic read them.
        store!(self, group.paths => groups[usize::from(id)].paths);
        store!(self, group => groups[usize::from(id)]);
    }

    /// Nothing is moved while the list is half written, or if it is too long.
    pub fn set_exemptions(&self, exemptions: &[abi::exemption]) {
        let settings = self.settings();
        let fits = exemptions.len() <= abi::MAX_EXEMPTIONS as usize;
        let present = (0..settings.exemption_count as usize).map(|at| read!(self, exemptions[at]));
        if settings.exempt_all == 0 && present.eq(exemptions.iter().copied()) {
            return;
        }
        self.change_settings(|settings| settings.exempt_all = 1);
        if fits {
            for (at, exemption) in exemptions.iter().enumerate() {
                store!(self, *exemption => exemptions[at]);
            }
            self.change_settings(|settings| settings.exemption_count = exemptions.len() as u32);
            self.change_settings(|settings| settings.exempt_all = 0);
        }
    }
}
