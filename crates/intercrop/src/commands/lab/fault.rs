//! `intercrop lab fault`: what goes wrong on the wire.

use anyhow::{Context, Result};
use clap::Subcommand;
use intercrop_lab::Lab;
use intercrop_lab::fault::{Effect, Fault, Place};
use intercrop_wire::{Share, Span};

use crate::commands::output::print;

#[derive(Subcommand)]
pub enum FaultCommand {
    /// Lose every frame on a link, or on all of a node's links at one instant
    #[command(mut_arg("nodes", |nodes| nodes.required(true)))]
    Cut(Target),
    /// Lose packets at random, by size, or both
    #[command(mut_arg("nodes", |nodes| nodes.required(true)))]
    Loss {
        #[command(flatten)]
        target: Target,
        /// The share to lose, such as 5%
        #[arg(long)]
        share: Option<String>,
        /// Lose only packets of more than this many bytes, counted as an MTU is
        #[arg(long, value_name = "BYTES")]
        larger_than: Option<u16>,
    },
    /// Make every frame late, as a slow hop would
    #[command(mut_arg("nodes", |nodes| nodes.required(true)))]
    Delay {
        #[command(flatten)]
        target: Target,
        /// How much later they arrive, such as 300us
        #[arg(long, value_name = "TIME")]
        by: String,
    },
    /// Hold back some user packets, so that others overtake them
    #[command(mut_arg("nodes", |nodes| nodes.required(true)))]
    Reorder {
        #[command(flatten)]
        target: Target,
        /// The share to hold back, such as 10%
        #[arg(long)]
        share: String,
        /// How much later they arrive, such as 2ms
        #[arg(long, value_name = "TIME")]
        by: String,
    },
    /// End the faults on a link, on a node's links, or everywhere
    Heal(Target),
}

#[derive(clap::Args)]
pub struct Target {
    /// Two nodes for the link between them, or one node for all its links
    #[arg(num_args = 1..=2, value_name = "NODE")]
    nodes: Vec<String>,
    /// Only the frames from the first node to the second
    #[arg(long)]
    one_way: bool,
}

impl FaultCommand {
    pub fn run(self, lab: &Lab) -> Result<()> {
        let share_of = |text: &str| text.parse::<Share>().context("--share");
        let lateness = |text: &str| text.parse::<Span>().context("--by");
        let (effect, target) = match self {
            Self::Cut(target) => (Effect::Cut, target),
            Self::Heal(target) => (Effect::Heal, target),
            Self::Loss { target, share, larger_than } => {
                (Effect::loss(share.as_deref().map(share_of).transpose()?, larger_than)?, target)
            }
            Self::Delay { target, by } => (Effect::delay(lateness(&by)?)?, target),
            Self::Reorder { target, share, by } => {
                (Effect::reorder(share_of(&share)?, lateness(&by)?)?, target)
            }
        };
        let fault = Fault::new(lab.topology(), effect, Place::of(&target.nodes, target.one_way)?)?;
        lab.inject(&fault)?;
        print(format_args!("{fault}\n"))
    }
}
