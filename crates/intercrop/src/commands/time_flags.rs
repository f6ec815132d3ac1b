//! The flags of `weave` that concern time.

use std::path::PathBuf;

use anyhow::Result;
use intercrop_weave::time::Section;

use super::weave::parse;

#[derive(clap::Args)]
pub struct TimeFlags {
    /// Do not synchronise the time or measure delays
    #[arg(long)]
    no_time: bool,
    /// Give the network its time, from this machine's system clock
    #[arg(long)]
    time_root: bool,
    /// Send the network's time to chronyd, which has "refclock SOCK PATH"
    #[arg(long, value_name = "PATH")]
    chrony_socket: Option<PathBuf>,
    /// Send chronyd nothing while the time's error bound is greater [default: 500us]
    #[arg(long, value_name = "TIME", requires = "chrony_socket")]
    chrony_max_bound: Option<String>,
    /// Which timestamps to use: auto, software, hardware or driver [default: auto]
    #[arg(long, value_name = "KIND")]
    timestamps: Option<String>,
    /// For labs: pretend to have this oscillator, such as offset=2s,drift=-37.5ppm,wander=7
    #[arg(long, value_name = "SKEW")]
    lab_clock: Option<String>,
}

impl TimeFlags {
    pub fn section(self) -> Result<Section> {
        Ok(Section {
            enabled: Some(!self.no_time),
            root: self.time_root,
            chrony_socket: self.chrony_socket,
            chrony_max_bound: parse("--chrony-max-bound", self.chrony_max_bound)?,
            timestamps: parse("--timestamps", self.timestamps)?.unwrap_or_default(),
            lab_clock: parse("--lab-clock", self.lab_clock)?,
            ..Section::default()
        })
    }
}
