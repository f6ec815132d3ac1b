//! The daemon's one loop. Nothing that a packet or a failure waits for happens here.

use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use intercrop_datapath::RESTART_ADVICE;
use intercrop_linux::memory::Trimmer;
use intercrop_linux::{kernel, privileges};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use crate::config::Config;
use crate::control::{Event, ReloadReport, Server};
use crate::operating::hook::{Hooks, Sieve};
use crate::operating::log::{self, EventLog};
use crate::operating::scrapes;
use crate::operating::service::Service;
use crate::parts::Parts;

/// Clients that have outstayed their time are dropped no later than this.
const LONGEST_SLEEP: Duration = Duration::from_secs(2);

/// What a daemon runs.
pub struct Instance {
    pub config: Config,
    pub parts: Parts,
}

impl Instance {
    /// Reads the configuration again and applies the differences, or refuses it whole. Logs which.
    pub fn reload(&mut self) -> Result<ReloadReport> {
        let outcome = self.apply_file();
        match &outcome {
            Ok(report) => log::info(report),
            Err(error) => log::warning(format_args!("not reloaded: {error:#}")),
        }
        outcome
    }

    fn apply_file(&mut self) -> Result<ReloadReport> {
        let mut config = match &self.config.path {
            Some(path) => {
                // Reading a pipe again would hold the daemon up, perhaps for ever.
                ensure!(path.is_file() || !path.exists(), "{} is not a plain file", path.display());
                Config::read(path)?
            }
            None => self.config.clone(),
        };
        config.name = self.config.name.clone();
        let (old, new) = (&self.config.daemon, &config.daemon);
        ensure!(
            old.metrics == new.metrics,
            "a reload cannot change where metrics are served; {RESTART_ADVICE}"
        );
        let mut changes = self.parts.reload(&self.config, &config)?;
        changes.extend((old.hook != new.hook).then(|| "the hook has changed".into()));
        changes.extend((old.group != new.group).then(|| "the group has changed".into()));
        self.config = config;
        Ok(ReloadReport { changes })
    }
}

/// Runs until a planned stop. With `keep`, or after SIGUSR1, that leaves the kernel side working.
pub fn run(config: Config, keep: bool) -> Result<()> {
    if config.needs_kernel() {
        kernel::require_supported()?;
        privileges::require_datapath()?;
    }
    // Blocked from here on, so that a signal cannot leave a start half done.
    let signals: SigSet =
        [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGUSR1].into_iter().collect();
    signals.thread_block()?;
    let signals = SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;

    let mut server = Server::bind(&config.name)?;
    let metrics = config.daemon.metrics.map(scrapes::listen).transpose()?;
    let parts = Parts::start(&config)?;
    metrics.into_iter().for_each(|listener| scrapes::serve(listener, config.name.clone()));
    parts.summaries().for_each(|summary| log::info(format_args!("instance {} is {summary}", config.name)));
    config.warning().iter().for_each(log::warning);
    let mut service = Service::ready(&parts.summaries().collect::<Vec<_>>().join("; "));
    let mut instance = Instance { config, parts };

    let mut audience = Audience { log: EventLog::new(), sieve: Sieve::default(), hooks: None };
    let mut trimmer = Trimmer::default();
    loop {
        let progress = instance.parts.poll();
        progress.warnings.iter().for_each(log::warning);
        for event in progress.events {
            audience.tell(&instance.config, &event);
            server.publish(event);
        }
        let mut timeout = server.serve(&mut instance).min(progress.timeout).min(service.show_life());

        let signal = signals.read_signal()?.map(|signal| signal.ssi_signo as i32);
        if signal == Some(Signal::SIGHUP as i32) {
            // The log has the outcome.
            let _ = instance.reload();
            timeout = Duration::ZERO;
        } else if signal == Some(Signal::SIGUSR1 as i32) || (signal.is_some() && keep) {
            service.stopping();
            audience.finish();
            log::info("stopped, and left the kernel side working");
            return Ok(());
        } else if signal.is_some() || progress.stopping {
            break;
        }

        trimmer.trim_if_due();
        let readers =
            instance.parts.fds().chain([signals.as_fd()]).map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let mut fds: Vec<PollFd> = readers.chain(server.poll_fds()).collect();
        match ppoll(&mut fds, Some(timeout.min(LONGEST_SLEEP).into()), None) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error).context("cannot wait for events"),
        }
    }
    service.stopping();
    for event in instance.parts.stop()? {
        audience.tell(&instance.config, &event);
        server.publish(event);
    }
    server.flush();
    audience.finish();
    log::info("stopped, and detached");
    Ok(())
}

/// Who hears of events, besides the socket's clients.
struct Audience {
    log: EventLog,
    sieve: Sieve,
    /// Started by the first event that has a hook.
    hooks: Option<Hooks>,
}

impl Audience {
    fn tell(&mut self, config: &Config, event: &Event) {
        self.log.record(event);
        if let Some(hook) = config.daemon.hook.as_ref().filter(|_| self.sieve.lets_through(event)) {
            self.hooks.get_or_insert_with(Hooks::start).offer(hook, &config.name, event);
        }
    }

    fn finish(self) {
        self.hooks.into_iter().for_each(Hooks::finish);
    }
}
