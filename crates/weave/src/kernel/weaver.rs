//! One running instance: decides what to look at, and when, so that the tables follow the machine.

use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use intercrop_datapath::{InstanceName, Maps, Mechanism, Progress};

use super::dormancy::Dormancy;
use super::inbox::{Inbox, Message};
use super::installation::Installation;
use super::key_file::{KeyFile, read_keys};
use super::maps::{KernelOutlet, resume_controller};
use super::survey::Surveyor;
use super::time::TimeService;
use super::view::{VIEW_MAP, View};
use super::{lock_namespace, now, random_id};
use crate::abi;
use crate::applications::Applications;
use crate::channel::{Link, Names};
use crate::config::Config;
use crate::event::Event;
use crate::routing::{Controller, Time};
use crate::state::{FlowKey, Slot};
use crate::status::Status;
use crate::steering::Explanation;

/// Removing a tcx program, and changing legacy iptables, are announced to nobody.
const INSPECTION_INTERVAL: Time = 2 * abi::SECOND as Time;
/// However fast routes change, reading them takes at most a fifth of our time.
const REST_FACTOR: Time = 4;
/// Or half of it, for a table so large that a longer rest would leave it stale for many seconds.
const THREAD_REST_FACTOR: Time = 1;
const MIN_REST: Time = 5 * abi::MILLISECOND as Time;

pub struct Weaver {
    /// After giving one any input, call [`Weaver::poll`].
    pub applications: Applications,
    time: TimeService,
    dormancy: Dormancy,
    view: Option<View>,
    key_file: Option<KeyFile>,
    kernel: Installation,
    inbox: Inbox,
    controller: Controller,
    surveyor: Surveyor,
    routing_changed: bool,
    rested_at: Time,
    /// When the routes were last asked for, and the soonest that they may be again.
    reading: Range<Time>,
    next_inspection: Time,
    /// After a flush of guessed gateways has failed.
    next_flush: Time,
}

impl Weaver {
    /// Starts weaving, or adopts what an earlier run left. On failure nothing new stays attached.
    pub fn start(instance: &InstanceName, config: &Config) -> Result<Self> {
        let keys = config.key_file.as_deref().map(read_keys).transpose()?.unwrap_or_default();
        let time = TimeService::open(config)?;
        let _lock = lock_namespace()?;
        let surveyor = Surveyor::open(config.ignore_firewall)?;
        let kernel = Installation::load(instance, config)?;
        let mut weaver = Self {
            applications: Applications::new(random_id()?, config),
            time,
            dormancy: Dormancy::new(config.dormant),
            view: config.has_program().then(|| View::open(kernel.part.maps())).transpose()?,
            key_file: config.key_file.as_deref().map(KeyFile::new),
            inbox: Inbox::open(kernel.part.maps())?,
            controller: resume_controller(&kernel.part)?,
            kernel,
            surveyor,
            routing_changed: false,
            rested_at: 0,
            reading: 0..0,
            next_inspection: 0,
            next_flush: 0,
        };
        weaver.take_over(instance, config, keys).inspect_err(|_| weaver.kernel.roll_back())?;
        Ok(weaver)
    }

    fn take_over(&mut self, instance: &InstanceName, config: &Config, keys: abi::keyring) -> Result<()> {
        self.kernel.take_ports(config, keys)?;
        let numbers = config.links.iter().filter_map(|link| link.program_port).collect();
        self.view.iter().for_each(|view| view.forget_ports_but(&numbers));
        self.applications.open(&self.kernel.state);
        self.kernel.policed.write_rules(&self.kernel.state);
        let host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
        let node_name = if *instance == InstanceName::default() { host } else { instance.to_string() };
        let names = Names { node: node_name, ports: self.kernel.port_names().collect() };
        self.controller.set_names(names.node.clone(), names.ports.clone());
        self.applications.names = names;
        // Planned before the clock starts, so that a link is protected from the moment it is up.
        self.read_routing()?;
        self.plan()?;
        self.kernel.wind_clock().map(drop)
    }

    fn read_routing(&mut self) -> Result<()> {
        let woven = self.kernel.ifindexes();
        self.reading.start = now();
        if let Some(fib) = self.surveyor.read(&mut self.kernel.netlink, woven)? {
            self.controller.set_fib(fib, now());
        }
        Ok(())
    }

    /// Takes the routes that a thread has read, if it has. Returns whether it had.
    fn take_routing(&mut self) -> Result<bool> {
        let fib = self.surveyor.take_reading().transpose()?;
        Ok(fib.map(|fib| self.controller.set_fib(fib, now())).is_some())
    }

    fn plan(&mut self) -> Result<Time> {
        self.controller.poll(now(), &self.kernel.state, &mut KernelOutlet(&self.kernel.part))
    }

    /// The descriptors to wait on between polls.
    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.surveyor.fds().chain([self.inbox.fd()])
    }

    /// Does whatever is due. Nothing that goes wrong here is fatal: it is tried again.
    pub fn poll(&mut self) -> Progress<Event> {
        let mut progress = Progress { events: self.take_messages(), ..Progress::default() };
        let applications_due = self.poll_applications(&mut progress.warnings);
        let changes = self.surveyor.changes();
        self.routing_changed |= changes.routing;
        if changes.links || changes.qdiscs {
            self.next_inspection = 0;
            self.dormancy.look_again();
        }
        let told = self.dormancy.follow(&self.kernel.state, &mut self.kernel.netlink);

        let started = now();
        let (busy, taken) = (started >= self.next_look(), self.take_routing());
        let was_read = matches!(taken, Ok(true));
        let busy = busy && !was_read;
        let looked = if busy { self.look(started, &mut progress.warnings) } else { Ok(()) };
        if started >= self.next_flush
            && let Err(error) = self.kernel.forget_guesses()
        {
            progress.warnings.push(format!("{error:#}"));
            self.next_flush = started + INSPECTION_INTERVAL;
        }
        let next = looked.and(told).and(taken).and(self.plan());
        let finished = now();
        if busy {
            self.rested_at = finished + (REST_FACTOR * (finished - started)).max(MIN_REST);
        }
        if was_read {
            self.reading.end = finished + THREAD_REST_FACTOR * (finished - self.reading.start);
        }
        let next = next.unwrap_or_else(|error| {
            progress.warnings.push(format!("{error:#}"));
            (self.routing_changed, self.rested_at) = (true, finished + INSPECTION_INTERVAL);
            self.rested_at
        });
        progress.timeout =
            Duration::from_nanos(next.min(self.next_look()).min(applications_due).saturating_sub(finished));
        progress.stopping = self.kernel.state.stopping();
        progress
    }

    fn poll_applications(&mut self, warnings: &mut Vec<String>) -> Time {
        let state = &self.kernel.state;
        let reading = self.time.before_poll(&mut self.applications.time, state);
        if let Some(replicas) = &mut self.applications.replicas {
            let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            replicas.set_time_of_day(now(), since_1970.as_micros() as u64);
        }
        let due = self.applications.poll(now(), state);
        self.time.after_poll(&mut self.applications.time, state, warnings);
        if let Some(view) = &mut self.view {
            view.follow_time(reading, &self.applications.time);
        }
        due
    }

    /// Reads the key file again, and says what came of it. `None` if there is none.
    pub fn reload_keys(&mut self) -> Option<String> {
        self.key_file.as_mut().map(|file| file.reload(&self.kernel.state))
    }

    fn next_look(&self) -> Time {
        self.next_inspection.min(self.next_reading()).max(self.rested_at)
    }

    fn next_reading(&self) -> Time {
        if self.routing_changed && !self.surveyor.is_reading() { self.reading.end } else { Time::MAX }
    }

    fn look(&mut self, now: Time, warnings: &mut Vec<String>) -> Result<()> {
        let mut inspected = Ok(false);
        if now >= self.next_inspection {
            self.next_inspection = now + INSPECTION_INTERVAL;
            inspected = self.kernel.inspect(warnings);
            warnings.append(&mut self.kernel.policed.warnings);
            self.time.follow_ports(&self.kernel.links(), &mut self.applications.time);
            warnings.extend(self.key_file.as_mut().and_then(|file| file.follow(&self.kernel.state)));
            self.routing_changed |= matches!(inspected, Ok(true)) || self.surveyor.must_poll();
        }
        if now >= self.next_reading() {
            self.routing_changed = false;
            self.read_routing()?;
        }
        inspected.map(drop)
    }

    fn take_messages(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        let (monotonic, wall) = (now(), SystemTime::now());
        let time_of = |then: Time| wall + Duration::from_nanos(then) - Duration::from_nanos(monotonic);
        for message in self.inbox.take() {
            match message {
                Message::Records { slot, node, records } => {
                    self.controller.receive(slot, node, &records);
                    self.applications.receive(monotonic, Link { slot, peer: node }, &records);
                }
                Message::Round(raw) => self.applications.take_round(&raw),
                Message::Marker(raw) => self.applications.time.take_marker(
                    raw.slot as Slot,
                    raw.nonce,
                    raw.hardware_ns,
                    raw.received,
                ),
                Message::Event(raw) => {
                    events.push(Event::new(&raw, self.kernel.link_name(&raw), time_of(raw.monotonic_ns)));
                }
                Message::Burst(raw) => {
                    let start = time_of(raw.start_ns).duration_since(SystemTime::UNIX_EPOCH);
                    self.applications
                        .microbursts
                        .take_burst(&raw, start.unwrap_or_default().as_nanos() as u64);
                }
            }
        }
        events
    }

    pub fn status(&self) -> Status {
        let mut status = Status::new(&self.kernel.state, &self.controller, self.kernel.port_names(), now());
        status.settled &= !self.routing_changed && !self.surveyor.is_reading();
        status.describe(&self.applications, &self.kernel.state);
        let slots: Vec<Slot> = self.kernel.port_names().map(|(slot, _)| slot).collect();
        self.time.describe(&self.applications.time, &slots, &mut status);
        for (link, slot) in status.links.iter_mut().zip(slots) {
            self.applications.microbursts.describe(slot, &mut link.microbursts);
        }
        status
    }

    /// Which link a flow takes, and why. `None` without load-aware routing.
    pub fn explain(&mut self, flow: &FlowKey) -> Result<Option<Explanation>> {
        let Installation { state, part, netlink, .. } = &mut self.kernel;
        let inquire = || Ok(part.run("ic_inquiry", &[0; abi::SEED_BYTES as usize]).map(drop)?);
        let name = |ifindex| netlink.link_label(ifindex);
        let is_on = state.steering().metric != 0;
        is_on.then(|| Explanation::ask(flow, state, &self.controller, inquire, name)).transpose()
    }

    /// What a P4 program on the same ports shares, if the configuration has one.
    pub fn maps_for_program(&self) -> Result<Option<Maps>> {
        Ok(self.view.as_ref().map(|_| self.kernel.part.maps().lend(&[VIEW_MAP])).transpose()?)
    }

    /// Once that program is attached. Any other would take IDLE packets for a user's, and forward them.
    pub fn admit_program(&self) {
        self.kernel.number_ports(true);
    }

    /// Whether the kernel side was already running when this started.
    pub fn adopted(&self) -> bool {
        self.kernel.adopted()
    }

    pub fn mechanism(&self) -> Mechanism {
        self.kernel.mechanism
    }

    /// A planned stop: tells the peers, removes everything, and returns the last events.
    /// Dropping a weaver instead leaves the kernel side working.
    pub fn stop(mut self) -> Result<Vec<Event>> {
        // Better to race another process than to stay attached.
        let _lock = lock_namespace().ok();
        self.kernel.remove()?;
        Ok(self.take_messages())
    }
}
