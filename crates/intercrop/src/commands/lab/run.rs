//! `intercrop lab run`: plays a scenario, and reports.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use intercrop_lab::scenario::Scenario;
use intercrop_lab::{balancer, interrupt, reacting, snapshots};
use intercrop_wire::Span;

use super::clocks::ClockOptions;
use crate::commands::output::{check_writable, print, write_for_caller};

/// How long the clocks of `lab run` may outlive its traffic, should it be killed.
const RUN_MARGIN: Span = Span::from_secs(120);

#[derive(clap::Args)]
pub struct Run {
    /// failover, spine-death, one-way-cut, gray-loss, clock, balancer, flood, gray-failure, polarisation, ecn, blink,
    /// forensics, queries, compression, snapshots, bots, garbage, integration, in-flight, deadlock, or a TOML file
    scenario: String,
    /// Where to write the report [default: SCENARIO.html]
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    clocks: ClockOptions,
}

impl Run {
    pub fn run(self, binary: &Path, name: &str) -> Result<()> {
        let example = reacting::Scenario::named(&self.scenario);
        let is_scripted =
            example.is_some() || self.scenario == balancer::NAME || snapshots::is_scenario(&self.scenario);
        let scenario = (!is_scripted).then(|| Scenario::load(&self.scenario)).transpose()?;
        let (stem, nanos) = scenario
            .as_ref()
            .map_or((&self.scenario, 0), |scenario| (&scenario.name, scenario.duration.as_nanos()));
        let weaving = self.clocks.weaving(Span::from_nanos(nanos + RUN_MARGIN.as_nanos()))?;
        let path = self.report.unwrap_or_else(|| format!("{stem}.html").into());
        check_writable(&path)?;

        interrupt::catch()?;
        let outcome = match (&scenario, example) {
            _ if snapshots::is_scenario(&self.scenario) => snapshots::play(binary, name, &self.scenario)?,
            (Some(scenario), _) => intercrop_lab::run::play(binary, name, scenario, &weaving)?,
            (_, Some(example)) => example.play(binary, name)?,
            _ => balancer::play(binary, name)?,
        };
        if self.json {
            print(format_args!("{}\n", outcome.json))?;
        } else {
            print(&outcome.text)?;
        }
        write_for_caller(&path, &outcome.report.to_string())
            .with_context(|| format!("cannot write {}", path.display()))?;
        if !self.json {
            print(format_args!("Report: {}\n", path.display()))?;
        }
        outcome.failure.map_or(Ok(()), |failure| bail!(failure))
    }
}
