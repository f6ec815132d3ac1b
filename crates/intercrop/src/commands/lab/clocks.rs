//! The flags that `lab up` and `lab run` share.

use anyhow::{Context, Result};
use intercrop_lab::weaving::{Oscillators, Weaving};
use intercrop_wire::Span;

#[derive(clap::Args)]
pub struct ClockOptions {
    /// The weave's tick [default: 250us, and longer in a large lab]
    #[arg(long, value_name = "TIME")]
    tick: Option<String>,
    /// Do not pin the nodes' clocks to one CPU
    #[arg(long)]
    unpinned: bool,
    /// Choose each node's made-up oscillator by this number [default: at random]
    #[arg(long, value_name = "N")]
    seed: Option<u32>,
    /// The node whose time the others take [default: they elect one]
    #[arg(long, value_name = "NODE")]
    time_root: Option<String>,
}

impl ClockOptions {
    pub fn weaving(&self, deadline: Span) -> Result<Weaving> {
        let tick = self.tick.as_deref().map(str::parse::<Span>).transpose().context("--tick")?;
        Ok(Weaving {
            tick,
            oscillators: Oscillators::drifting(self.seed),
            time_root: self.time_root.clone(),
            ..if self.unpinned { Weaving::unpinned(deadline) } else { Weaving::pinned(deadline)? }
        })
    }
}
