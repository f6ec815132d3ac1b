//! Answers clients without ever waiting for one.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use intercrop_balance::status::Flow;
use intercrop_datapath::InstanceName;
use intercrop_weave::flows::Report;
use intercrop_weave::kernel::{Weaver, now};
use intercrop_weave::messages::{Arrival, LIFETIME};
use intercrop_weave::state::FlowKey;
use nix::poll::{PollFd, PollFlags};
use nix::unistd::Gid;

use super::caller::{Caller, Stage};
use super::messages::{Heard, Listening, SendReport, SendRequest};
use super::{Command, Event, FlowReport, Refusal, address, p4, state};
use crate::daemon::Instance;
use crate::parts::Parts;

/// Of trusted users, and as many again of others, who thus cannot shut the first out.
const MAX_CLIENTS: usize = 32;
const HISTORY: usize = 1024;
/// A daemon that has just been killed still has the socket, and so has a handover that outlives it.
const PREDECESSOR_ENDS_WITHIN: Duration = Duration::from_millis(500);
/// Every message has met its fate by then.
pub const LONGEST_WAIT: Duration = Duration::from_nanos(LIFETIME + LIFETIME / 10);

pub struct Server {
    listener: UnixListener,
    clients: Vec<Caller>,
    history: VecDeque<Event>,
}

impl Server {
    /// Holding the socket is what makes a daemon the instance's only one.
    pub fn bind(instance: &InstanceName) -> Result<Self> {
        let (address, began) = (address(instance)?, Instant::now());
        let listener = loop {
            match UnixListener::bind_addr(&address) {
                Err(error) if error.kind() == ErrorKind::AddrInUse => ensure!(
                    began.elapsed() < PREDECESSOR_ENDS_WITHIN,
                    "instance {instance} is already running in this namespace; stop it, or give this one another --name"
                ),
                bound => break bound.context("cannot open the control socket")?,
            }
            thread::sleep(Duration::from_millis(5));
        };
        listener.set_nonblocking(true)?;
        Ok(Self { listener, clients: Vec::new(), history: VecDeque::new() })
    }

    pub fn publish(&mut self, event: Event) {
        for client in self.clients.iter_mut().filter(|client| matches!(client.stage, Stage::Following)) {
            client.queue(&event);
        }
        if self.history.len() == HISTORY {
            // Brief suspicions go first, so that they cannot push last night's failure out of sight.
            let oldest = self.history.iter().take(HISTORY / 2).position(Event::is_passing);
            self.history.remove(oldest.unwrap_or(0));
        }
        self.history.push_back(event);
    }

    /// Returns how soon the parts must be polled, and this called again.
    pub fn serve(&mut self, instance: &mut Instance) -> Duration {
        self.accept(instance.config.daemon.group);
        let mut timeout = Duration::MAX;
        let mut is_tracing = p4::is_tracing(&self.clients);
        for client in &mut self.clients {
            if let Some(command) = client.read() {
                // Any other may have given a part something to do.
                if !command.is_open_to_all() {
                    timeout = Duration::ZERO;
                }
                if let Err(refusal) = obey(command, client, instance, &self.history, is_tracing) {
                    client.answer(&refusal);
                }
                is_tracing |= matches!(client.stage, Stage::Tracing);
            }
            if let Stage::Waiting { receipt, until } = &client.stage {
                let left = until.saturating_duration_since(Instant::now());
                if receipt.is_final() || left.is_zero() {
                    client.answer(&SendReport::from(receipt));
                } else {
                    timeout = timeout.min(left);
                }
            }
        }
        if let Some(weave) = &mut instance.parts.weave {
            weave.weaver.applications.messages.deliver(|arrival| self.announce(arrival));
        }
        if let Some(part) = &mut instance.parts.p4 {
            p4::deliver(&mut part.switch, &mut self.clients);
        }
        self.flush();
        timeout
    }

    fn accept(&mut self, group: Option<Gid>) {
        let streams = std::iter::from_fn(|| self.listener.accept().ok()).take(MAX_CLIENTS);
        for mut client in streams.filter_map(|(stream, _)| Caller::new(stream, group)) {
            if self.clients.iter().filter(|other| other.trusted == client.trusted).count() < MAX_CLIENTS {
                self.clients.push(client);
            } else {
                let error = format!("the daemon already has its limit of {MAX_CLIENTS} clients");
                client.answer(&Refusal { error, code: "busy".into() });
                client.write();
            }
        }
    }

    /// Returns whether anyone listens to its topic.
    fn announce(&mut self, arrival: Arrival) -> bool {
        let (heard, mut wanted) = (Heard::from(arrival), false);
        for client in &mut self.clients {
            if let Stage::Listening(topic) = &client.stage
                && topic.as_ref().is_none_or(|topic| *topic == heard.topic)
            {
                client.queue(&heard);
                wanted = true;
            }
        }
        wanted
    }

    pub fn flush(&mut self) {
        self.clients.iter_mut().for_each(Caller::write);
        self.clients.retain(Caller::is_wanted);
    }

    pub fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.clients
            .iter()
            .map(Caller::poll_fd)
            .chain([PollFd::new(self.listener.as_fd(), PollFlags::POLLIN)])
    }
}

fn obey(
    command: Command,
    client: &mut Caller,
    instance: &mut Instance,
    history: &VecDeque<Event>,
    is_tracing: bool,
) -> Result<(), Refusal> {
    if !client.trusted && !command.is_open_to_all() {
        return Err(Refusal::new(
            "denied",
            "only root, the daemon's own user and its configured group may send, listen or change anything; try sudo",
        ));
    }
    let parts = &mut instance.parts;
    match command {
        Command::Status { flows } => {
            let mut report = parts.status(&instance.config.name);
            let found = || {
                parts
                    .weave
                    .as_ref()
                    .map_or_else(Report::default, |weave| weave.weaver.applications.flows.report())
            };
            report.flows = flows.then(found);
            client.answer(&report);
        }
        Command::Events { follow } => {
            history.iter().for_each(|event| client.queue(event));
            client.stage = if follow { Stage::Following } else { Stage::Answered };
        }
        Command::Send(request) => {
            client.stage = send(&mut running(&mut parts.weave, "weave")?.weaver, request)?
        }
        Command::Listen { topic } => {
            running(&mut parts.weave, "weave")?;
            client.queue(&Listening { listening: true });
            client.stage = Stage::Listening(topic);
        }
        Command::Flow(flow) => client.answer(&explain(parts, flow)?),
        Command::State(request) => {
            let replicas = running(&mut parts.weave, "weave")?.weaver.applications.replicas.as_mut();
            let off = || {
                Refusal::new(
                    "no-part",
                    "it replicates no state; start it with --replicate, or replicate = true",
                )
            };
            client.answer(&state::obey(replicas.ok_or_else(off)?, request)?);
        }
        Command::P4(request) => {
            p4::obey(&mut running(&mut parts.p4, "p4")?.switch, &request, client, is_tracing)?
        }
        Command::Reload => client
            .answer(&instance.reload().map_err(|error| Refusal::new("bad-config", format!("{error:#}")))?),
    }
    Ok(())
}

fn running<'a, P>(part: &'a mut Option<P>, section: &str) -> Result<&'a mut P, Refusal> {
    part.as_mut().ok_or_else(|| Refusal::new("no-part", format!("its configuration has no [{section}]")))
}

fn explain(parts: &mut Parts, flow: Flow) -> Result<FlowReport, Refusal> {
    let refuse = |error| Refusal::bad_request(format!("{error:#}"));
    let key = FlowKey {
        protocol: flow.protocol as u8,
        source: flow.source.ip(),
        source_port: flow.source.port(),
        destination: flow.destination.ip(),
        destination_port: flow.destination.port(),
    };
    let backend = parts.balancer.as_mut().map(|gateway| gateway.explain(flow)).transpose().map_err(refuse)?;
    let path = parts.weave.as_mut().map_or(Ok(None), |weave| weave.weaver.explain(&key)).map_err(refuse)?;
    if backend.is_none() && path.is_none() {
        return Err(Refusal::new(
            "no-part",
            "its configuration has no [balancer], and no load-aware routing",
        ));
    }
    Ok(FlowReport::new(backend, path))
}

fn send(weaver: &mut Weaver, request: SendRequest) -> Result<Stage, Refusal> {
    let until = Instant::now() + Duration::from_nanos(request.wait_ns).min(LONGEST_WAIT);
    let receipt = weaver.applications.messages.send(now(), request.try_into()?)?;
    Ok(Stage::Waiting { receipt, until })
}
