//! Takes over from a build whose maps have another layout, while packets and peers go on.
//!
//! The new programs get maps of their own, into which the old state is carried by its fields' names.
//! They then replace the old ones, and what follows is an ordinary adoption.

use std::io::{self, Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use intercrop_datapath::{Attached, Chains, Maps, Part, Stage, Translation};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};

use super::maps::STATE_MAP;
use super::{now, orphan};
use crate::abi;
use crate::routing::{SECOND, Time};
use crate::state::State;

/// Their keys and values are the same in every release, or else they get new names.
const SHARED_MAPS: [&str; 2] = ["weave_routes", "weave_memo"];
/// What means something only during a round.
const LEFT_OUT: [&str; 6] = ["lock", "scratch", "arrival", "inbox", "headroom", "outbox"];
const LONGEST_DEAFNESS: Time = 10 * SECOND;

pub(super) struct Handover {
    programs: Vec<Attached>,
    maps: Maps,
    translation: Translation,
}

impl Handover {
    /// `load` gives the new programs, with the maps that they are to share. Changes nothing yet.
    pub fn prepare(programs: &[Attached], load: impl FnOnce(&Maps) -> Result<Part>) -> Result<(Self, Part)> {
        let clock = orphan::leader(programs).filter(|program| program.stage == Stage::Clock);
        let clock = clock.context("it has no clock")?;
        let maps = clock.maps()?;
        let part = load(&maps.lend(&SHARED_MAPS)?)?;
        let ids = [clock.program_id, part.program_id(Stage::Clock)?];
        let translation = Translation::between(ids, "weave", &LEFT_OUT)?;
        Ok((Self { programs: programs.to_vec(), maps, translation }, part))
    }

    /// The ports' settings must be written afresh afterwards.
    pub fn carry_out(self, chains: &mut Chains, part: &Part, state: &State) -> Result<()> {
        // Halfway through, the clock is held or deaf, and the peers would take the links down.
        finish_even_if_killed(|| self.replace_programs(chains, part, state))
    }

    fn replace_programs(self, chains: &mut Chains, part: &Part, state: &State) -> Result<()> {
        let copy = self.translation.copier([self.maps.get(STATE_MAP)?, part.maps().get(STATE_MAP)?])?;
        let mut replace = |stage| {
            let mut programs = self.programs.iter().filter(|program| program.stage == stage);
            programs.try_for_each(|program| chains.attach(program.ifindex, stage, part))
        };
        let change_ports = |change: &dyn Fn(&mut abi::port_settings)| {
            state.ports().for_each(|port| state.change_port(port.settings.slot, change));
        };
        // The egress hook needs only the tables and the verdicts, so a copy that is a moment old will do.
        copy();
        replace(Stage::WeaveSend)?;

        // No round of either build runs during the second copy, so the peers see one unbroken stream.
        state.hold_rounds(true);
        let replaced = replace(Stage::Clock);
        copy();
        let before = Vec::from_iter(state.ports());
        change_ports(&|settings| {
            // The clock cannot hear a port until that has the new ingress program, which is no fault of the link.
            settings.down_ns = settings.down_ns.max(LONGEST_DEAFNESS);
            settings.recount = settings.recount.wrapping_add(1);
        });
        state.hold_rounds(false);
        replaced?;

        replace(Stage::WeaveReceive)?;
        change_ports(&|settings| settings.recount = settings.recount.wrapping_add(1));
        restore_times_to_down(state, &before);
        Ok(())
    }
}

/// Each port gets its own back once it has heard its peer again, or has had that long to.
fn restore_times_to_down(state: &State, before: &[abi::port]) {
    let heard_at = |port: &abi::port| state.port(port.settings.slot).link.heard_at;
    let (mut deaf, began) = (Vec::from_iter(before.iter().map(|port| (port, heard_at(port)))), now());
    while !deaf.is_empty() {
        thread::sleep(Duration::from_millis(1));
        let is_done = |&mut (port, last): &mut (&abi::port, u64)| {
            port.settings.down_ns >= LONGEST_DEAFNESS
                || u32::from(port.link.phase) != abi::PHASE_WOVEN
                || u32::from(port.link.inbound) == abi::DIRECTION_DOWN
                || heard_at(port) != last
                || now() - began
                    > port.link.down_after_ns.min(LONGEST_DEAFNESS) + u64::from(abi::SLOW_TICK_NS)
        };
        for (port, _) in deaf.extract_if(.., is_done) {
            state.change_port(port.settings.slot, |settings| settings.down_ns = port.settings.down_ns);
        }
    }
}

/// Runs `job` in a child process, so only what it does to the kernel and to shared memory lasts.
fn finish_even_if_killed(job: impl FnOnce() -> Result<()>) -> Result<()> {
    let (mut reader, mut writer) = io::pipe()?;
    // SAFETY: the child makes system calls and allocates, which the C library keeps safe across a fork.
    let ForkResult::Parent { child } = unsafe { fork() }.context("cannot start the handover")? else {
        let outcome =
            catch_unwind(AssertUnwindSafe(job)).unwrap_or_else(|_| Err(anyhow!("the handover panicked")));
        let _ = outcome.map_err(|error| write!(writer, "{error:#}"));
        // SAFETY: it ends the child at once, so nothing of the parent's is dropped or flushed twice.
        unsafe { libc::_exit(0) }
    };
    drop(writer);
    let mut complaint = String::new();
    reader.read_to_string(&mut complaint)?;
    // There is no status if whoever started us ignores SIGCHLD.
    let was_killed = matches!(waitpid(child, None), Ok(WaitStatus::Signaled(..)));
    ensure!(!was_killed, "the handover was killed");
    ensure!(complaint.is_empty(), complaint);
    Ok(())
}
