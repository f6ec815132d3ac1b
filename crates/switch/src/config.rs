//! The `[p4]` section, and the checks that need no kernel.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Error, Result, ensure};
use intercrop_p4::control::{self, Controller, Device, Fill, Write};
use intercrop_p4::pipeline::HOST_PORT;
use intercrop_p4::{Bits, Options};
use intercrop_wire::file::read_large_text;
use intercrop_wire::{Rate, Span};
use serde::Deserialize;

use crate::agent::{Pace, Pacing};
use crate::{Compiled, notes};

/// About 600,000 entries.
pub const MAX_COMMANDS_MIB: u64 = 32;

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Section {
    pub program: PathBuf,
    /// Interfaces, by port number.
    pub ports: BTreeMap<String, String>,
    #[serde(default)]
    pub rates: BTreeMap<String, Rate>,
    pub commands: Option<PathBuf>,
    #[serde(default)]
    pub include: Vec<PathBuf>,
    #[serde(default)]
    pub define: Vec<String>,
    #[serde(default)]
    pub xdp: bool,
    pub pace: Option<Pace>,
    pub reaction_cpu: Option<usize>,
    #[serde(default)]
    pub realtime: bool,
    pub reaction_timeout: Option<Span>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Port {
    pub number: u16,
    pub interface: String,
    /// The rate at which its virtual queue drains.
    pub rate: Option<Rate>,
}

#[derive(Clone)]
pub struct Config {
    pub path: PathBuf,
    pub compiled: Arc<Compiled>,
    pub ports: Vec<Port>,
    /// The file's name and text.
    pub commands: Option<(String, Arc<str>)>,
    pub xdp: bool,
    pub options: Options,
    /// The reactions and init blocks, built.
    pub library: Option<Arc<[u8]>>,
    pub pacing: Pacing,
}

impl Section {
    /// Compiles the program and tries the commands. Paths are relative to `folder`.
    pub fn resolve(self, folder: &Path) -> Result<Config> {
        let ports = self.resolve_ports()?;
        let path = folder.join(&self.program);
        let include_dirs = self.include.iter().map(|include| folder.join(include)).collect();
        let (pacing, options) = (self.resolve_pacing()?, Options { include_dirs, defines: self.define });
        let compiled = Arc::new(Compiled::read(&path, &options)?);
        let library = compiled.build_reactions()?.map(Arc::from);
        ensure!(
            library.is_some() || pacing == Pacing::default(),
            "{} has no reactions to pace",
            path.display()
        );
        if let Some(obstacle) = compiled.obstacle_to_xdp().filter(|_| self.xdp) {
            anyhow::bail!("{} {obstacle}; run it without XDP", path.display());
        }
        let read = |file: PathBuf| {
            anyhow::Ok((
                file.display().to_string(),
                Arc::<str>::from(read_large_text(&file, MAX_COMMANDS_MIB)?),
            ))
        };
        let commands = self.commands.map(|file| read(folder.join(file))).transpose()?;
        if let Some((origin, text)) = &commands {
            let trial = Controller::new(compiled.program.clone(), Nowhere)
                .and_then(|mut trial| trial.batch(|batch| batch.script(origin, text)));
            trial.map_err(Error::msg)?;
        }
        Ok(Config { path, compiled, ports, commands, xdp: self.xdp, options, library, pacing })
    }

    fn resolve_pacing(&self) -> Result<Pacing> {
        let usual = Pacing::default();
        let (pace, timeout) =
            (self.pace.unwrap_or(usual.pace), self.reaction_timeout.unwrap_or(usual.timeout));
        let pacing = Pacing { pace, timeout, cpu: self.reaction_cpu, is_realtime: self.realtime };
        pacing.check().map(|()| pacing)
    }

    fn resolve_ports(&self) -> Result<Vec<Port>> {
        ensure!(!self.ports.is_empty(), "a switch needs at least one port");
        let number = |text: &String| {
            let number = text.parse().ok().filter(|&number: &u16| number < HOST_PORT);
            number.with_context(|| {
                format!("{text:?} is not a port number; they go from 0 to {}", HOST_PORT - 1)
            })
        };
        let mut ports: Vec<Port> = Vec::new();
        for (text, interface) in &self.ports {
            let port = Port { number: number(text)?, interface: interface.clone(), rate: None };
            ensure!(
                ports.iter().all(|other| other.number != port.number),
                "port {} is given twice",
                port.number
            );
            ensure!(
                ports.iter().all(|other| other.interface != *interface),
                "{interface} is given for two ports"
            );
            ports.push(port);
        }
        for (text, rate) in &self.rates {
            let number = number(text)?;
            let port = ports.iter_mut().find(|port| port.number == number);
            port.with_context(|| format!("port {number} has a rate but no interface"))?.rate = Some(*rate);
        }
        ports.sort_by_key(|port| port.number);
        Ok(ports)
    }
}

impl Config {
    /// Equal for two runs of which the later can go on with the entries and cells of the earlier.
    pub(crate) fn identity(&self) -> u64 {
        let (Compiled { program, generated, .. }, mut hasher) = (&*self.compiled, DefaultHasher::new());
        (notes::FORMAT, &generated.c, self.commands.as_ref().map(|(_, text)| text)).hash(&mut hasher);
        // The rest is what the C does not show.
        for table in &program.tables {
            let keys: Vec<_> = table.keys.iter().map(|key| (&key.name, key.kind, key.value.width)).collect();
            let declared = (&table.name, table.size, &table.actions, &table.default, &table.constant_entries);
            format!("{keys:?}{declared:?}").hash(&mut hasher);
        }
        for action in &program.actions {
            action.name.hash(&mut hasher);
            action.parameters.iter().for_each(|&id| program.variables[id].width.hash(&mut hasher));
        }
        program.profiles.iter().for_each(|it| (&it.name, it.size).hash(&mut hasher));
        program.registers.iter().for_each(|it| (&it.cells.name, &it.initial).hash(&mut hasher));
        program.replicated.iter().for_each(|it| (it.register, it.merge as u8).hash(&mut hasher));
        program.counters.iter().for_each(|it| it.cells.name.hash(&mut hasher));
        program.meters.iter().for_each(|it| it.cells.name.hash(&mut hasher));
        for malleable in program.reactive.iter().flat_map(|reactive| &reactive.malleables) {
            let width = program.variables[malleable.variable].width;
            (&malleable.name, width, &malleable.alternatives).hash(&mut hasher);
            // Init blocks start from the initial values, so a program with C may bring new ones.
            self.library.is_none().then_some(malleable.initial).hash(&mut hasher);
        }
        hasher.finish()
    }
}

impl PartialEq for Config {
    fn eq(&self, other: &Self) -> bool {
        (&self.compiled.generated.c, &self.ports, &self.commands, self.xdp)
            == (&other.compiled.generated.c, &other.ports, &other.commands, other.xdp)
    }
}

/// Takes every write, so that only the checks can refuse one.
struct Nowhere;

impl Device for Nowhere {
    fn write(&mut self, _: &Write) -> control::Result<()> {
        Ok(())
    }

    fn fill(&mut self, _: Range<u32>, _: &Fill) {}

    fn counter(&self, _: usize, _: u32) -> (u64, u64) {
        (0, 0)
    }

    fn register(&self, _: usize, _: u32) -> Bits {
        Bits::zero(1)
    }

    fn losses(&self) -> Vec<u64> {
        Vec::new()
    }
}
