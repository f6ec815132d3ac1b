//! All that one instance has in the kernel: makes or adopts it, keeps it whole, and removes it.

use std::collections::BTreeSet;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use intercrop_datapath::{Attached, Chains, InstanceName, Maps, Mechanism, NamespaceLock, Part, Stage};
use intercrop_linux::{Link, Netlink, netns};

use super::handover::Handover;
use super::maps::{MappedState, send_errand};
use super::policed::Policed;
use super::ports::{self, Port};
use super::{clock, now, orphan, random_id};
use crate::abi;
use crate::config::Config;
use crate::routing::Time;
use crate::state::Slot;

const OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/weave.bpf.o"));
const EXTENDED_OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/extended.bpf.o"));

/// Its methods that attach or detach need the namespace's lock, unless they say that they take it.
pub(super) struct Installation {
    pub part: Part,
    pub state: MappedState,
    /// As the programs are really attached, which after an adoption is the predecessor's choice.
    pub mechanism: Mechanism,
    pub netlink: Netlink,
    chains: Chains,
    instance: InstanceName,
    clock_cpu: Option<usize>,
    ports: Vec<Port>,
    pub policed: Policed,
    /// Where the predecessor that we adopted had its programs.
    earlier_ifindexes: BTreeSet<u32>,
    /// Until the ports are taken, if the predecessor's maps have another layout.
    handover: Option<Handover>,
    /// For the first inspection to pass on.
    warning: Option<String>,
}

impl Installation {
    /// Checks the configuration against the machine and loads the programs. Changes nothing yet.
    pub fn load(instance: &InstanceName, config: &Config) -> Result<Self> {
        let (mut chains, mut netlink) = (Chains::open()?, Netlink::open()?);
        let attached = chains.survey()?;
        let ports = ports::resolve(&config.links, instance, &mut netlink, &attached)?;
        let policed = Policed::resolve(&config.limits, instance, &mut netlink, &attached)?;
        on_cpu(config.clock_cpu, || Ok(()))?;

        let mut earlier = orphan::programs_of(instance, attached);
        let object = if config.is_extended() { EXTENDED_OBJECT } else { OBJECT };
        let load = |adopt: Option<&Maps>, lent: Option<&Maps>| {
            anyhow::Ok(Part::load_beside(object, instance, abi::LAYOUT, adopt, lent)?)
        };
        let (mut handover, mut warning) = (None, None);
        let part = if earlier.iter().all(|program| program.layout == abi::LAYOUT) {
            load(orphan::leader(&earlier).map(Attached::maps).transpose()?.as_ref(), None)?
        } else {
            match Handover::prepare(&earlier, |shared| load(None, Some(shared))) {
                Ok((prepared, part)) => {
                    handover = Some(prepared);
                    part
                }
                Err(error) => {
                    warning = Some(format!("started afresh, in place of another build: {error:#}"));
                    earlier.clear();
                    load(None, None)?
                }
            }
        };
        Ok(Self {
            handover,
            warning,
            state: MappedState::open(part.maps())?,
            mechanism: earlier.first().map_or(chains.mechanism(), Attached::mechanism),
            part,
            chains,
            netlink,
            instance: instance.clone(),
            clock_cpu: config.clock_cpu,
            ports,
            policed,
            earlier_ifindexes: earlier.iter().map(|program| program.ifindex).collect(),
        })
    }

    /// Whether the kernel side was already running.
    pub fn adopted(&self) -> bool {
        !self.earlier_ifindexes.is_empty()
    }

    /// Attaches to the ports, and opens them. Only the clock is then left to start.
    pub fn take_ports(&mut self, config: &Config, keys: abi::keyring) -> Result<()> {
        if let Some(handover) = self.handover.take() {
            handover.carry_out(&mut self.chains, &self.part, &self.state)?;
        }
        let abi::node_settings { node, stamp_offset, .. } = self.state.settings();
        let identity = if self.adopted() { (node, stamp_offset) } else { (random_id()?, random_id()?) };
        let cpus = libbpf_rs::num_possible_cpus().context("cannot count this machine's CPUs")?;
        if !self.adopted() {
            self.remove()?;
        }
        // Before a port opens, since its peer may answer at once; and before anything else changes.
        for port in &self.ports {
            port.attach(&mut self.chains, &self.part)?;
        }
        self.policed.attach(&mut self.chains, &self.part)?;
        self.state.set_keys(keys);
        self.state.change_settings(|settings| {
            (settings.node, settings.stamp_offset) = identity;
            settings.cpus = cpus as u32;
            settings.observe = config.observe.into();
            settings.has_program = config.has_program().into();
            settings.shortest_burst_ns = config.microbursts.map_or(0, |shortest| shortest.as_nanos() as u32);
            settings.deadline_ns = config.deadline.map_or(0, |deadline| now() + deadline.as_nanos());
        });
        self.state.configure_steering(config.steering, random_id()?);
        self.state.set_stopping(false);
        ports::adopt_slots(&mut self.ports, &self.state);
        self.detach_unwanted()?;
        ports::configure(&mut self.ports, &self.state, &mut self.netlink)?;
        self.number_ports(false);
        Ok(())
    }

    /// Until the program is attached, only the ports on which its predecessor had the same number show it IDLE packets.
    pub fn number_ports(&self, is_attached: bool) {
        for (slot, config) in self.ports.iter().filter_map(|port| Some((port.slot?, &port.config))) {
            let wanted = config.program_port.map_or(0, |number| number + 1);
            self.state.change_port(slot, |settings| {
                settings.program_port =
                    if is_attached || settings.program_port == wanted { wanted } else { 0 }
            });
        }
    }

    /// Tells the peers, and removes everything under the instance's name.
    pub fn remove(&mut self) -> Result<()> {
        orphan::remove(&self.instance, &mut self.chains, &mut self.netlink)
    }

    /// Leaves a predecessor's links working, and removes all else. The first error is the one to report.
    pub fn roll_back(&mut self) {
        if !self.adopted() {
            let _ = self.remove();
            return;
        }
        let is_new = |ifindex: u32| !self.earlier_ifindexes.contains(&ifindex);
        for port in self.state.ports().filter(|port| is_new(port.settings.ifindex)) {
            self.state.close_port(port.settings.slot);
        }
        for program in orphan::programs_of(&self.instance, self.chains.survey().unwrap_or_default()) {
            if is_new(program.ifindex) {
                let _ = self.chains.detach(&program);
            }
        }
    }

    /// Takes our programs off the interfaces that are no longer ours to weave.
    fn detach_unwanted(&mut self) -> Result<()> {
        for program in orphan::programs_of(&self.instance, self.chains.survey()?) {
            let wanted = self.ports.iter().any(|port| port.ifindex() == Some(program.ifindex));
            let polices =
                program.stage == Stage::WeaveReceive && self.policed.ifindexes().contains(&program.ifindex);
            if !wanted && !polices && program.stage != Stage::Clock {
                self.chains.detach(&program)?;
                if program.stage == Stage::WeaveSend {
                    self.netlink.set_dormant(program.ifindex, false)?;
                }
            }
        }
        Ok(())
    }

    /// Sets the clock to the quickest link's tick. Returns whether it had to be started.
    pub fn wind_clock(&mut self) -> Result<bool> {
        let tick_ns = self.state.quickest_tick_ns();
        let lanes = clock::prepare(&mut self.netlink, &self.instance, tick_ns)?;
        self.state.change_settings(|settings| {
            (settings.tick_ns, settings.fast_ifindex, settings.slow_ifindex) =
                (tick_ns, lanes.fast, lanes.slow);
        });
        for lane in [lanes.fast, lanes.slow] {
            ports::attach_stages(&mut self.chains, &self.part, lane, &[Stage::Clock])?;
        }
        let clock = self.state.clock();
        let stopped = now().saturating_sub(clock.tick_wall_ns) > 100 * Time::from(abi::MILLISECOND);
        if stopped || self.clock_cpu.is_some_and(|cpu| cpu != clock.cpu as usize) {
            let part = &self.part;
            on_cpu(self.clock_cpu, || send_errand(part, abi::ERRAND_START, 0, &[]))?;
        }
        Ok(stopped && clock.ticks > 0)
    }

    /// Follows interfaces that go and come back, and replaces whatever of ours has been removed.
    /// Takes the lock. Returns whether any port is now on another interface.
    pub fn inspect(&mut self, warnings: &mut Vec<String>) -> Result<bool> {
        warnings.extend(self.warning.take());
        // Another instance's start can take a while, and our peers' adverts must not wait for it.
        let Ok(_lock) = NamespaceLock::acquire(Duration::from_millis(20)) else { return Ok(false) };
        if self.state.stopping() {
            return Ok(false);
        }
        let mut any_moved = false;
        for port in &mut self.ports {
            let (name, before) = (&port.config.name, port.ifindex());
            let link = self.netlink.link_by_name(name)?;
            port.link = link.filter(|link| crate::port::objection(&port.config, link).is_none());
            let repaired = port.attach(&mut self.chains, &self.part).unwrap_or_else(|error| {
                warnings.push(format!("{error:#}"));
                port.link = None;
                false
            });
            if let Some(slot) = port.slot.filter(|_| repaired) {
                self.state.change_port(slot, |settings| settings.recount = settings.recount.wrapping_add(1));
            }
            any_moved |= before != port.ifindex();
            match (before, port.ifindex()) {
                (Some(_), None) => warnings.push(format!("{name} has gone, or can no longer be woven")),
                (_, Some(_)) if before != port.ifindex() => warnings.push(format!("{name} is back")),
                _ if repaired => {
                    warnings.push(format!("our programs were removed from {name}; attached them again"))
                }
                _ => {}
            }
        }
        ports::configure(&mut self.ports, &self.state, &mut self.netlink)?;
        let policed_moved = self.policed.follow(&mut self.netlink)?;
        warnings.extend(
            self.policed.attach(&mut self.chains, &self.part).err().map(|error| format!("{error:#}")),
        );
        self.policed.write_rules(&self.state);
        if any_moved || policed_moved {
            self.detach_unwanted()?;
        }
        if self.wind_clock()? {
            warnings.push("the clock had stopped; started it again".into());
        }
        Ok(any_moved)
    }

    /// The gateway's own address may differ from its port's, so a guess is not left to stand.
    pub fn forget_guesses(&mut self) -> Result<()> {
        for port in self.state.ports().filter(|port| u32::from(port.link.damage) < abi::DAMAGE_DOUBTFUL) {
            let (abi::port_settings { slot, ifindex, .. }, guesses) =
                (port.settings, port.counters.neighbour_guesses);
            if guesses == 0 {
                continue;
            }
            let hops = self.state.hops().filter(|hop| hop.ifindex == ifindex && hop.stand_in != 0);
            let gateways = hops.map(|hop| abi::address_of(hop.gateway, hop.gateway_family == 6));
            for gateway in BTreeSet::from_iter(gateways) {
                self.netlink.flush_neighbour(ifindex, gateway)?;
            }
            self.state.settle_guesses(slot, guesses);
        }
        Ok(())
    }

    pub fn ifindexes(&self) -> BTreeSet<u32> {
        self.ports.iter().filter_map(Port::ifindex).collect()
    }

    /// The ports whose interfaces are there.
    pub fn links(&self) -> Vec<(Slot, &Link)> {
        self.ports.iter().filter_map(|port| Some((port.slot?, port.link.as_ref()?))).collect()
    }

    pub fn port_names(&self) -> impl Iterator<Item = (Slot, String)> {
        self.ports.iter().filter_map(|port| Some((port.slot?, port.config.name.clone())))
    }

    /// The link that an event is about. Its slot may since have passed to another.
    pub fn link_name(&mut self, event: &abi::link_event) -> String {
        let same_interface = |port: &&Port| {
            event.ifindex >= ports::MISSING_BASE || port.ifindex().is_none_or(|now| now == event.ifindex)
        };
        let port = self.ports.iter().find(|port| port.slot == Some(event.slot)).filter(same_interface);
        port.map_or_else(|| self.netlink.link_label(event.ifindex), |port| port.config.name.clone())
    }
}

/// Runs `job` on one CPU, without confining the caller to it.
fn on_cpu(cpu: Option<usize>, job: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    let Some(cpu) = cpu else { return job() };
    let pinned = || netns::pin_thread_to_cpu(cpu).context("cannot pin the clock").and_then(|()| job());
    thread::scope(|scope| scope.spawn(pinned).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
