//! `intercrop lab up`: builds a network, and leaves it running.

use std::path::Path;

use anyhow::{Context, Result};
use intercrop_lab::balancer::Farm;
use intercrop_lab::snapshots::{Layout, Site};
use intercrop_lab::topology::{Shape, TopologySpec};
use intercrop_lab::{Lab, interrupt};
use intercrop_weave::steering::Switch;
use intercrop_wire::{Rate, Span};

use super::clocks::ClockOptions;
use crate::commands::output::print;
use crate::commands::weave::parse;

#[derive(clap::Args)]
pub struct Up {
    /// pair, leaf-spine, fat-tree, star, jellyfish, balancer, snapshots, or a TOML file
    topology: String,
    /// Links of a pair [default: 1]
    #[arg(long, value_name = "N")]
    parallel_links: Option<usize>,
    /// Leaves of a leaf-spine [default: 2]
    #[arg(long, value_name = "N")]
    leaves: Option<usize>,
    /// Spines of a leaf-spine [default: 2]
    #[arg(long, value_name = "N")]
    spines: Option<usize>,
    /// Hosts on each leaf of a leaf-spine [default: 1]
    #[arg(long, value_name = "N")]
    hosts_per_leaf: Option<usize>,
    /// Pods of a fat-tree: 2, 4, 6 or 8 [default: 4]
    #[arg(long, value_name = "N")]
    pods: Option<usize>,
    /// The rate of each link that states none, such as 100Mbit
    #[arg(long)]
    rate: Option<String>,
    /// The one-way delay of each link that states none, such as 2ms
    #[arg(long, value_name = "TIME")]
    delay: Option<String>,
    /// The transmit queues of each link that states none [default: 1]
    #[arg(long, value_name = "N")]
    queues: Option<usize>,
    /// Start no daemons
    #[arg(long, conflicts_with_all = ["tick", "unpinned", "seed", "time_root", "deadline", "load_aware", "replicate", "microbursts"])]
    no_weave: bool,
    /// Route by utilisation, delay or loss on every woven node
    #[arg(long, value_name = "METRIC", num_args = 0..=1, require_equals = true, default_missing_value = "utilisation")]
    load_aware: Option<String>,
    /// Watch for microbursts on every woven node
    #[arg(long)]
    microbursts: bool,
    /// Share counters and registers between all woven nodes
    #[arg(long)]
    replicate: bool,
    #[command(flatten)]
    clocks: ClockOptions,
    /// Stop weaving after this long, in case the lab is forgotten
    #[arg(long, value_name = "TIME", default_value = "12h")]
    deadline: String,
}

impl Up {
    pub fn run(self, binary: &Path, name: &str) -> Result<()> {
        let file = TopologySpec::load(&self.topology, Path::new(""))?;
        let spec = TopologySpec {
            parallel_links: self.parallel_links.or(file.parallel_links),
            leaves: self.leaves.or(file.leaves),
            spines: self.spines.or(file.spines),
            hosts_per_leaf: self.hosts_per_leaf.or(file.hosts_per_leaf),
            pods: self.pods.or(file.pods),
            queues: self.queues.or(file.queues),
            rate: self.rate.as_deref().map(str::parse::<Rate>).transpose().context("--rate")?.or(file.rate),
            delay: self
                .delay
                .as_deref()
                .map(str::parse::<Span>)
                .transpose()
                .context("--delay")?
                .or(file.delay),
            ..file
        };
        let topology = spec.resolve().context(self.topology)?;
        let mut weaving = self.clocks.weaving(self.deadline.parse::<Span>().context("--deadline")?)?;
        weaving.options.extend(self.replicate.then(|| "--replicate".into()));
        weaving.options.extend(self.microbursts.then(|| "--microbursts".into()));
        if let Some(metric) = self.load_aware {
            parse::<Switch>("--load-aware", Some(metric.clone()))?;
            weaving.options.push(format!("--load-aware={metric}"));
        }

        interrupt::catch()?;
        let mut lab = Lab::up(binary, name, &topology)?;
        let mut farm_note = None;
        if spec.shape == Some(Shape::Balancer) && !self.no_weave {
            farm_note = Some(Farm::start(&lab)?.keep());
        } else if spec.shape == Some(Shape::Snapshots) && !self.no_weave {
            farm_note = Some(Site::start(&lab, &Layout::default())?.keep()?);
        } else if !self.no_weave {
            lab.weave(&weaving)?;
        }
        interrupt::check()?;
        print(format_args!("Lab {name} is up.\n\n{}", lab.summary().nodes_table()))?;
        if let Some(clocks) = lab.clocks() {
            let deadline = humantime::format_duration(weaving.deadline.as_duration());
            print(format_args!("\n{}\nWeaving stops by itself after {deadline}.\n", clocks.note()))?;
        }
        farm_note.map_or(Ok(()), |note| print(format_args!("\n{note}")))?;
        lab.keep();
        Ok(())
    }
}
