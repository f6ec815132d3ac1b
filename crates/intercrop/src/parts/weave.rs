//! `[weave]` as a part of the daemon.

use std::os::fd::BorrowedFd;

use anyhow::{Result, ensure};
use intercrop_datapath::{InstanceName, RESTART_ADVICE};
use intercrop_weave::config;
use intercrop_weave::kernel::{self, Weaver};

use super::{Kind, Part, Progress};
use crate::config::Config;
use crate::control::{Event, StatusReport};

pub(super) const KIND: Kind = Kind {
    section: "weave",
    configured: |config| config.weave.is_some(),
    detach: kernel::detach,
    describe: |instance, report| {
        let found = kernel::status_without_daemon(instance)?;
        Ok(found.map(|(status, hooks)| report.set_weave(status, hooks)).is_some())
    },
};

pub struct Weave {
    pub weaver: Weaver,
    config: config::Config,
}

impl Weave {
    pub(super) fn start(instance: &InstanceName, config: &config::Config) -> Result<Self> {
        Ok(Self { weaver: Weaver::start(instance, config)?, config: config.clone() })
    }
}

impl Part for Weave {
    fn summary(&self) -> String {
        let names: Vec<&str> = self.config.links.iter().map(|link| link.name.as_str()).collect();
        format!("{} {}", if self.config.observe { "observing" } else { "weaving" }, names.join(", "))
    }

    fn adopted(&self) -> bool {
        self.weaver.adopted()
    }

    fn poll(&mut self, progress: &mut Progress) {
        progress.add(self.weaver.poll(), Event::Link);
        progress
            .events
            .extend(self.weaver.applications.microbursts.take_events().into_iter().map(Event::Microburst));
    }

    fn fds(&self) -> Vec<BorrowedFd<'_>> {
        self.weaver.fds().collect()
    }

    fn describe(&mut self, report: &mut StatusReport) {
        report.set_weave(self.weaver.status(), self.weaver.mechanism());
    }

    fn check_reload(&mut self, config: &Config) -> Result<()> {
        ensure!(
            config.weave.as_ref() == Some(&self.config),
            "a reload cannot change [weave]; {RESTART_ADVICE}"
        );
        Ok(())
    }

    fn reload(&mut self, _: &Config) -> Result<Vec<String>> {
        Ok(self.weaver.reload_keys().into_iter().collect())
    }

    fn stop(self: Box<Self>) -> Result<Vec<Event>> {
        Ok(self.weaver.stop()?.into_iter().map(Event::Link).collect())
    }
}
