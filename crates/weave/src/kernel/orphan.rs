//! Finds, reads and removes what an instance has in the kernel, with no help from its daemon.

use std::thread::sleep;

use anyhow::Result;
use intercrop_datapath::{Attached, Chains, InstanceName, Mechanism, Stage};
use intercrop_linux::Netlink;

use super::maps::{MappedState, last_controller};
use super::ports::{GOODBYE, STAGES, await_goodbyes};
use super::{clock, lock_namespace, now};
use crate::abi;
use crate::status::Status;

pub(super) fn programs_of(instance: &InstanceName, mut attached: Vec<Attached>) -> Vec<Attached> {
    attached.retain(|program| program.instance == *instance && STAGES.contains(&program.stage));
    attached
}

/// The one whose maps have the true state: the latest clock, since a handover that was killed leaves two builds' programs.
pub(super) fn leader(programs: &[Attached]) -> Option<&Attached> {
    programs.iter().max_by_key(|program| (program.stage == Stage::Clock, program.program_id))
}

/// `None` if the instance has nothing in the kernel.
pub fn status_without_daemon(instance: &InstanceName) -> Result<Option<(Status, Mechanism)>> {
    let programs = programs_of(instance, Chains::open()?.survey()?);
    let Some(program) = leader(&programs) else { return Ok(None) };
    anyhow::ensure!(
        program.layout == abi::LAYOUT,
        "instance {instance} was left by another build of intercrop; start it again, or detach it"
    );
    let maps = program.maps()?;
    let state = MappedState::open(&maps)?;
    let mut netlink = Netlink::open()?;
    let ports = state.ports().map(|port| (port.settings.slot, netlink.link_label(port.settings.ifindex)));
    Ok(Some((Status::new(&state, &last_controller(&maps), ports, now()), program.mechanism())))
}

/// Tells the peers, and removes all that the instance has in the kernel. Its daemon then exits.
pub fn detach(instance: &InstanceName) -> Result<()> {
    // Better to race another process than to stay attached.
    let _lock = lock_namespace().ok();
    remove(instance, &mut Chains::open()?, &mut Netlink::open()?)
}

/// As [`detach`], for a caller who holds the namespace's lock.
pub(super) fn remove(instance: &InstanceName, chains: &mut Chains, netlink: &mut Netlink) -> Result<()> {
    let programs = programs_of(instance, chains.survey()?);
    if let Some(program) = leader(&programs) {
        let maps = program.maps()?;
        maps.set_stopping(true)?;
        if program.layout == abi::LAYOUT {
            let state = MappedState::open(&maps)?;
            state.set_stopping(true);
            await_goodbyes(&state, |_| true);
        } else {
            sleep(GOODBYE);
        }
    }
    // The clock goes first, so that no frame of ours leaves a port that has lost its programs.
    let clock_removed = clock::remove(netlink, instance);
    let detached: Vec<_> = programs.iter().map(|program| chains.detach(program)).collect();
    detached.into_iter().collect::<Result<(), _>>()?;
    let mut ports = programs.iter().filter(|program| program.stage == Stage::WeaveSend);
    ports.try_for_each(|program| netlink.set_dormant(program.ifindex, false))?;
    clock_removed
}

/// Removes what belongs to no instance here: programs that came with an interface from another
/// namespace, and the clock of a start that was killed before it attached anything.
pub fn remove_strays() -> Result<()> {
    // Whoever holds the lock may be in the middle of making one.
    let Ok(_lock) = lock_namespace() else { return Ok(()) };
    let (mut chains, mut netlink) = (Chains::open()?, Netlink::open()?);
    chains.detach_strays()?;
    for link in netlink.links()?.iter().filter(|link| clock::is_clock(link) && link.name.ends_with('a')) {
        if chains.attached(link.index)?.is_empty() {
            netlink.delete_link(link.index)?;
        }
    }
    Ok(())
}
