//! `[p4]` as a part of the daemon.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use anyhow::{Result, ensure};
use intercrop_datapath::{InstanceName, Maps, RESTART_ADVICE};
use intercrop_switch::{self as switch, Switch};

use super::{Kind, Part, Progress};
use crate::config::Config;
use crate::control::{Event, StatusReport};

/// Nothing wakes the daemon when it is detached, or when a reaction stops.
const NOTICES_DETACH_WITHIN: Duration = Duration::from_millis(250);

pub(super) const KIND: Kind = Kind {
    section: "p4",
    configured: |config| config.p4.is_some(),
    detach: switch::detach,
    describe: |instance, report| {
        Ok(switch::status_without_daemon(instance)?.map(|found| report.set_p4(found)).is_some())
    },
};

pub struct P4 {
    pub switch: Switch,
}

impl P4 {
    pub(super) fn start(
        instance: &InstanceName,
        config: &switch::config::Config,
        weave: Option<&Maps>,
    ) -> Result<Self> {
        Ok(Self { switch: Switch::start(instance, config, weave)? })
    }
}

impl Part for P4 {
    fn summary(&self) -> String {
        let config = &self.switch.config;
        let ports: Vec<_> =
            config.ports.iter().map(|port| format!("{}={}", port.number, port.interface)).collect();
        format!("running {} on {}", config.path.display(), ports.join(", "))
    }

    fn adopted(&self) -> bool {
        self.switch.adopted
    }

    /// The server takes the switch's events, since only its clients want them.
    fn poll(&mut self, progress: &mut Progress) {
        progress.add(self.switch.poll(), Event::Reactions);
        progress.timeout = progress.timeout.min(NOTICES_DETACH_WITHIN);
    }

    fn fds(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.switch.fd()]
    }

    fn describe(&mut self, report: &mut StatusReport) {
        report.set_p4(self.switch.status());
    }

    fn check_reload(&mut self, config: &Config) -> Result<()> {
        ensure!(
            config.p4.as_ref() == Some(&self.switch.config),
            "a reload cannot change [p4] or its files, but for reactions; {RESTART_ADVICE}"
        );
        Ok(())
    }

    fn reload(&mut self, config: &Config) -> Result<Vec<String>> {
        let has_changed =
            config.p4.as_ref().map_or(Ok(false), |wanted| self.switch.refresh_reactions(wanted))?;
        Ok(Vec::from_iter(has_changed.then(|| "the reactions were replaced".into())))
    }

    fn stop(self: Box<Self>) -> Result<Vec<Event>> {
        self.switch.stop().map(|()| Vec::new())
    }
}
