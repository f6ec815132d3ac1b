//! The reactions of a switch on real ports: their reloading, and what they have set.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use intercrop_datapath::RESTART_ADVICE;
use nix::time::ClockId;
use serde::{Deserialize, Serialize};

use crate::agent::{Agent, State};
use crate::config::Config;
use crate::{Compiled, Switch};

/// The reactions have stopped. These fields are a released interface: add, but never change.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ReactionEvent {
    /// RFC 3339, in UTC.
    pub time: String,
    pub monotonic_ns: u64,
    pub reactions: State,
    pub message: String,
}

impl ReactionEvent {
    pub(crate) fn new(reactions: State, message: String) -> Self {
        let monotonic_ns =
            ClockId::CLOCK_MONOTONIC.now().map_or(0, |now| Duration::from(now).as_nanos() as u64);
        Self {
            time: humantime::format_rfc3339_micros(SystemTime::now()).to_string(),
            monotonic_ns,
            reactions,
            message,
        }
    }
}

impl fmt::Display for ReactionEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.time, self.message)
    }
}

impl Switch {
    /// Builds the C of the program's file afresh, and puts it in place of the running C. On failure that goes on.
    pub fn reload_reactions(&mut self, runs_init: bool) -> Result<()> {
        let config = self.reread()?;
        self.adopt_reactions(config, runs_init)
    }

    /// For a reload of the whole daemon. Returns whether anything differed.
    pub fn refresh_reactions(&mut self, wanted: &Config) -> Result<bool> {
        if self.reactions.is_none() {
            return Ok(false);
        }
        // Where there is no configuration file, `wanted` is as old as the daemon.
        let config = Config { pacing: wanted.pacing, ..self.reread()? };
        let code = |config: &Config| intercrop_p4::reaction::library(&config.compiled.program);
        let differs = config.pacing != self.config.pacing || code(&config) != code(&self.config);
        if differs {
            self.adopt_reactions(config, false)?;
        }
        Ok(differs)
    }

    fn reread(&self) -> Result<Config> {
        let (old, path) = (&self.config, self.config.path.display());
        ensure!(
            self.reactions.is_some(),
            "{path} had no reaction or init block when it started; {RESTART_ADVICE}"
        );
        // Reading a pipe again would hold the daemon up, perhaps for ever.
        ensure!(old.path.is_file() || !old.path.exists(), "{path} is not a plain file");
        let compiled = Compiled::read(&old.path, &old.options)?;
        let new = Config {
            library: compiled.build_reactions()?.map(Into::into),
            compiled: compiled.into(),
            ..old.clone()
        };
        ensure!(
            new.identity() == old.identity(),
            "a reload takes only new C, but the P4 of {path} or its reactions' arguments have changed; {RESTART_ADVICE}"
        );
        Ok(new)
    }

    fn adopt_reactions(&mut self, config: Config, runs_init: bool) -> Result<()> {
        let found = self.reactions.as_mut().zip(config.library.as_ref());
        let (reactions, library) =
            found.context("no reaction or init block is left; keep one, even if empty")?;
        reactions.replace(Agent::load(&config.compiled.program, library)?, config.pacing, runs_init)?;
        self.config = config;
        Ok(())
    }

    /// Each value, and the field that each malleable field stands for.
    pub(crate) fn malleables(&self) -> BTreeMap<String, String> {
        let (program, controller) = (&self.config.compiled.program, self.controller.lock());
        let malleables = program.reactive.iter().flat_map(|reactive| &reactive.malleables);
        let shown = malleables.zip(controller.device.values()).map(|(malleable, &value)| {
            let field =
                malleable.alternatives.get(value as usize).map(|&id| program.variables[id].name.clone());
            (malleable.name.clone(), field.unwrap_or(value.to_string()))
        });
        shown.collect()
    }
}
