//! A scenario: a topology, traffic across it, and faults on a timetable. Nothing here touches the kernel.

use std::fmt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use intercrop_wire::file::{parse_toml, read_text};
use intercrop_wire::{Rate, Share, Span};
use serde::de::value::MapAccessDeserializer;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::fault::{Effect, Fault, Place};
use crate::topology::{Family, Lane, Topology, TopologySpec};

pub const BUILT_IN: [(&str, &str); 5] = [
    ("failover", include_str!("../scenarios/failover.toml")),
    ("spine-death", include_str!("../scenarios/spine-death.toml")),
    ("one-way-cut", include_str!("../scenarios/one-way-cut.toml")),
    ("gray-loss", include_str!("../scenarios/gray-loss.toml")),
    ("clock", include_str!("../scenarios/clock.toml")),
];

const SHORTEST: Span = Span::from_secs(1);
const LONGEST: Span = Span::from_secs(600);
const MAX_FAULTS: usize = 100;

#[derive(Debug, Clone, PartialEq)]
pub struct Scenario {
    /// The built-in's name, or the file's without its extension.
    pub name: String,
    pub title: String,
    pub topology: Topology,
    pub duration: Span,
    pub subject: Subject,
    /// The node whose time the others take. By default they elect one.
    pub time_root: Option<String>,
    /// In order of time from the start of the traffic.
    pub faults: Vec<(Span, Fault)>,
}

/// What a run watches and judges.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Subject {
    /// One TCP transfer and numbered UDP packets, with weaving and without.
    Transfer(Traffic),
    /// The count of lost packets on the first faulty lane that some UDP flows can cross.
    Loss(Traffic, Lane),
    /// Every node's clock, beside the truth. Any traffic is only a load.
    Clocks(Option<Traffic>),
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Traffic {
    pub from: String,
    pub to: String,
    #[serde(default)]
    pub family: Family,
    /// Without one, a transfer goes as fast as it can.
    pub rate: Option<Rate>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct ScenarioSpec {
    title: Option<String>,
    #[serde(default)]
    watch: Watch,
    time_root: Option<String>,
    duration: Span,
    topology: TopologyChoice,
    traffic: Option<Traffic>,
    #[serde(default)]
    faults: Vec<FaultSpec>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Watch {
    #[default]
    Transfer,
    Loss,
    Clocks,
}

pub enum TopologyChoice {
    Named(String),
    Inline(Box<TopologySpec>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct FaultSpec {
    at: Span,
    kind: FaultKind,
    link: Option<Vec<String>>,
    node: Option<String>,
    #[serde(default)]
    one_way: bool,
    share: Option<Share>,
    larger_than: Option<u16>,
    by: Option<Span>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum FaultKind {
    Cut,
    Loss,
    Delay,
    Reorder,
    Heal,
}

impl Scenario {
    /// A built-in scenario by its name, or else the file of that name.
    pub fn load(name: &str) -> Result<Self> {
        let path = Path::new(name);
        if let Some((_, text)) = BUILT_IN.iter().find(|(known, _)| *known == name) {
            return Self::parse(path, text);
        }
        let known = BUILT_IN.map(|(known, _)| known).join(", ");
        ensure!(
            path.exists(),
            "{name:?} is neither a file nor a built-in scenario ({known}, {}, {}, {})",
            crate::balancer::NAME,
            crate::reacting::SCENARIOS.map(|scenario| scenario.name).join(", "),
            Vec::from_iter(crate::snapshots::scenarios()).join(", ")
        );
        Self::parse(path, &read_text(path)?)
    }

    /// Parses the `text` of the file at `path`. A topology file that it names is looked for beside it.
    pub fn parse(path: &Path, text: &str) -> Result<Self> {
        let origin = path.display().to_string();
        parse_toml::<ScenarioSpec>(&origin, text)?.resolve(path).context(origin)
    }
}

impl ScenarioSpec {
    fn resolve(self, path: &Path) -> Result<Scenario> {
        let Self { title, watch, time_root, duration, topology, traffic, faults } = self;
        ensure!(
            (SHORTEST..=LONGEST).contains(&duration),
            "duration {duration} is not within {SHORTEST} to {LONGEST}"
        );
        let topology = topology.resolve(path.parent().unwrap_or(path), TopologySpec::resolve)?;
        ensure!(
            topology.links.iter().any(|link| link.weave),
            "no link is woven, so there is nothing to watch; join two routers, or give a link weave = true"
        );
        traffic.iter().try_for_each(|traffic| traffic.check(&topology)).context("traffic")?;
        time_root.iter().try_for_each(|root| topology.check_woven(root)).context("time-root")?;

        let faults = timetable(&faults, &topology, duration, MAX_FAULTS)?;

        let subject = match (watch, traffic) {
            (Watch::Clocks, load) => Subject::Clocks(load),
            (_, None) => bail!(r#"there is no traffic; give traffic = {{ from = "a", to = "b" }}"#),
            (Watch::Transfer, Some(traffic)) => Subject::Transfer(traffic),
            (Watch::Loss, Some(traffic)) => {
                let lanes = traffic.first_faulty_lanes(&topology, &faults)?;
                let lane = lanes.into_iter().find(|&lane| topology.link(lane).weave);
                let need =
                    r#"watch = "loss" needs the first fault on the traffic's way to be on a woven link"#;
                Subject::Loss(traffic, lane.context(need)?)
            }
        };

        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Scenario {
            title: title.unwrap_or_else(|| name.clone()),
            name,
            topology,
            duration,
            subject,
            time_root,
            faults,
        })
    }
}

/// Checks at most `most` faults, and puts them in order of time.
pub fn timetable(
    faults: &[FaultSpec],
    topology: &Topology,
    duration: Span,
    most: usize,
) -> Result<Vec<(Span, Fault)>> {
    ensure!(faults.len() <= most, "there are {} faults, and the limit is {most}", faults.len());
    let resolve = |spec: &FaultSpec| {
        ensure!(spec.at < duration, "the fault at {} does not come before the end, at {duration}", spec.at);
        Ok((spec.at, spec.resolve(topology).with_context(|| format!("the fault at {}", spec.at))?))
    };
    let mut faults = faults.iter().map(resolve).collect::<Result<Vec<_>>>()?;
    faults.sort_by_key(|(at, _)| *at);
    Ok(faults)
}

impl TopologyChoice {
    /// Finds the topology, with its files in `directory`, and has `resolve` check it.
    pub fn resolve(
        self,
        directory: &Path,
        resolve: impl Fn(&TopologySpec) -> Result<Topology>,
    ) -> Result<Topology> {
        let outcome = resolve(&self.load(directory)?);
        match self {
            Self::Inline(_) => outcome,
            Self::Named(name) => outcome.context(name),
        }
    }

    /// Unchecked, with the paths of its files made absolute.
    pub fn load(&self, directory: &Path) -> Result<TopologySpec> {
        match self {
            Self::Inline(spec) => {
                let mut spec = TopologySpec::clone(spec);
                spec.locate_files(directory).map(|()| spec)
            }
            Self::Named(name) => TopologySpec::load(name, directory),
        }
    }
}

impl Traffic {
    /// Where its routes first meet a fault.
    pub fn first_faulty_lanes(&self, topology: &Topology, faults: &[(Span, Fault)]) -> Result<Vec<Lane>> {
        let used = topology.lanes_between(topology.node(&self.from)?, topology.node(&self.to)?);
        let harmful = faults.iter().map(|(_, fault)| fault).filter(|fault| fault.effect != Effect::Heal);
        let mut hit = harmful
            .map(|fault| fault.lanes.iter().copied().filter(|lane| used.contains(lane)).collect::<Vec<_>>());
        Ok(hit.find(|lanes| !lanes.is_empty()).unwrap_or_default())
    }

    pub fn check(&self, topology: &Topology) -> Result<()> {
        for name in [&self.from, &self.to] {
            let address = topology.address(topology.node(name)?, self.family);
            ensure!(
                address.is_some(),
                "{name} is a transit node, which has no address; use a host or a router"
            );
        }
        ensure!(self.from != self.to, "from and to are both {}; name two different nodes", self.from);
        if let Some(rate) = self.rate {
            ensure!(rate.bits_per_second() >= 1_000_000, "rate {rate} is below the least, 1 Mbit/s");
        }
        Ok(())
    }
}

impl FaultSpec {
    fn resolve(&self, topology: &Topology) -> Result<Fault> {
        let names = match (&self.link, &self.node) {
            (Some(link), None) if link.len() == 2 => link.as_slice(),
            (None, Some(node)) => std::slice::from_ref(node),
            (None, None) if self.kind == FaultKind::Heal => &[],
            _ => bail!(r#"give either link = ["a", "b"] or node = "a""#),
        };
        Fault::new(topology, self.effect()?, Place::of(names, self.one_way)?)
    }

    fn effect(&self) -> Result<Effect> {
        use FaultKind::{Cut, Delay, Heal, Loss, Reorder};
        let Self { kind, share, larger_than, by, .. } = *self;
        ensure!(
            share.is_none() || matches!(kind, Loss | Reorder),
            r#"share belongs to kind = "loss" or "reorder""#
        );
        ensure!(larger_than.is_none() || kind == Loss, r#"larger-than belongs to kind = "loss""#);
        ensure!(
            by.is_none() || matches!(kind, Delay | Reorder),
            r#"by belongs to kind = "delay" or "reorder""#
        );
        let by = || by.context(r#"say how late the packets come, such as by = "2ms""#);
        match kind {
            Cut => Ok(Effect::Cut),
            Loss => Effect::loss(share, larger_than),
            Delay => Effect::delay(by()?),
            Reorder => Effect::reorder(share.context("reorder needs a share such as 10%")?, by()?),
            Heal => Ok(Effect::Heal),
        }
    }
}

impl<'de> Deserialize<'de> for TopologyChoice {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct NameOrTable;

        impl<'de> Visitor<'de> for NameOrTable {
            type Value = TopologyChoice;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("the name of a topology or of its file, or a [topology] table")
            }

            fn visit_str<E>(self, name: &str) -> Result<TopologyChoice, E> {
                Ok(TopologyChoice::Named(name.to_owned()))
            }

            fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<TopologyChoice, A::Error> {
                Box::deserialize(MapAccessDeserializer::new(table)).map(TopologyChoice::Inline)
            }
        }

        input.deserialize_any(NameOrTable)
    }
}
