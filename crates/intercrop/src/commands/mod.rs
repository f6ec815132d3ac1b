//! One module for each subcommand: its arguments, and what it does with them.

pub mod check;
pub mod detach;
pub mod doctor;
pub mod events;
mod flow;
pub mod lab;
pub mod listen;
pub mod manuals;
mod output;
pub mod p4;
pub mod reload;
pub mod run;
pub mod send;
pub mod sim;
pub mod snapshot;
pub mod state;
pub mod status;
mod terminal;
mod time_flags;
pub mod top;
pub mod weave;

use anyhow::{Context, Result};
use intercrop_datapath::InstanceName;
use intercrop_linux::privileges;

use crate::control;

/// Says which instance a client means.
#[derive(clap::Args)]
struct Target {
    /// The instance, where the namespace has several
    #[arg(long)]
    name: Option<InstanceName>,
}

impl Target {
    fn find(self) -> Result<InstanceName> {
        let mut missing = self.missing();
        if privileges::require_datapath().is_err() {
            missing += ", unless without a daemon, which only root can see";
        }
        control::choose_instance(self.name)?.context(missing)
    }

    fn missing(&self) -> String {
        match &self.name {
            Some(name) => format!("this network namespace has no instance named {name}"),
            None => "intercrop is not running in this network namespace".to_owned(),
        }
    }
}
