//! Dotted keys, which reach any value of a scenario: `topology.rate`, `workload.mice.load`, `faults.1.at`.
//! `workload.*.load` reaches that of every workload.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Error, Result, bail, ensure};
use intercrop_lab::topology::Shape;
use intercrop_wire::file::read_toml;
use toml::{Table, Value};

const DEEPEST: usize = 16;

#[derive(Debug, Clone, PartialEq)]
pub struct Setting {
    pub key: String,
    pub value: Value,
}

/// `KEY=VALUE`. A value that is not TOML is a string, so that `25G` needs no quotes.
impl FromStr for Setting {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (key, value) = text.split_once('=').context("write KEY=VALUE, such as topology.rate=400G")?;
        let value = value.trim().parse().unwrap_or_else(|_| Value::from(value.trim()));
        Ok(Self { key: key.trim().to_owned(), value })
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.key, self.text())
    }
}

impl Setting {
    /// The value, without the quotes of a string.
    pub fn text(&self) -> String {
        match &self.value {
            Value::String(text) => text.clone(),
            // TOML would spell out all its digits.
            Value::Float(number) if number.is_normal() && !(1e-9..1e16).contains(&number.abs()) => {
                format!("{number:e}")
            }
            other => other.to_string(),
        }
    }

    /// Each value that is no table, or an empty one, under its dotted key.
    pub(super) fn leaves(table: &Table) -> Vec<Self> {
        let leaves = |(key, value): (&String, &Value)| match value {
            Value::Table(inner) if !inner.is_empty() => {
                let prefixed = |leaf: Self| Self { key: format!("{key}.{}", leaf.key), ..leaf };
                Self::leaves(inner).into_iter().map(prefixed).collect()
            }
            _ => vec![Self { key: key.clone(), value: value.clone() }],
        };
        table.iter().flat_map(leaves).collect()
    }

    /// Replaces the value in `scenario`, whose files are in `directory`. An empty table only makes sure that there is one.
    pub(super) fn apply(&self, scenario: &mut Table, directory: &Path) -> Result<()> {
        let parts: Vec<_> = self.key.split('.').collect();
        ensure!(
            parts.len() <= DEEPEST && !parts.contains(&""),
            "{:?} is no key, such as topology.rate",
            self.key
        );
        if let (["topology", _, ..], Some(Value::String(name))) = (&parts[..], scenario.get("topology")) {
            let table = match Shape::named(name) {
                Some(_) => Table::from_iter([("shape".to_owned(), name.as_str().into())]),
                None => read_topology(directory, Path::new(name))?,
            };
            scenario.insert("topology".to_owned(), table.into());
        }
        if let [list, "*", rest @ ..] = &parts[..] {
            let items = scenario.get(*list).and_then(Value::as_array);
            let count = items.with_context(|| format!("cannot set {}: {list} is no list", self.key))?.len();
            let key = |number: usize| [&[*list, &number.to_string()], rest].concat().join(".");
            return (1..=count)
                .try_for_each(|number| Self { key: key(number), ..self.clone() }.apply(scenario, directory));
        }
        let mut place = scenario.entry(parts[0]).or_insert_with(|| Table::new().into());
        for (parent, part) in parts.iter().zip(&parts[1..]) {
            place = child(place, parent, part).with_context(|| format!("cannot set {}", self.key))?;
        }
        if !(place.is_table() && self.value.as_table().is_some_and(Table::is_empty)) {
            *place = self.value.clone();
        }
        Ok(())
    }
}

/// An item of a list goes by its name, its kind, or its number from 1.
fn child<'a>(value: &'a mut Value, name: &str, part: &str) -> Result<&'a mut Value> {
    match value {
        Value::Table(table) => Ok(table.entry(part).or_insert_with(|| Table::new().into())),
        Value::Array(items) => {
            let label = |item: &Value| {
                item.get("name").or(item.get("kind")).and_then(Value::as_str).map(String::from)
            };
            let labels: Vec<_> =
                (1..).zip(&*items).map(|(number, item)| label(item).unwrap_or(format!("{number}"))).collect();
            let count = labels.iter().filter(|label| *label == part).count();
            ensure!(count <= 1, "{name} has {count} called {part}; give the number of one, counted from 1");
            let numbered = || part.parse::<usize>().ok()?.checked_sub(1);
            let item = labels
                .iter()
                .position(|label| label == part)
                .or_else(numbered)
                .and_then(|at| items.get_mut(at));
            item.with_context(|| {
                format!("{name} has no {part:?}; it has {}", labels[..labels.len().min(12)].join(", "))
            })
        }
        _ => bail!("{name} is {value}, which has no keys"),
    }
}

/// Its switches' files lie beside it, which need not be beside the scenario that takes it in.
fn read_topology(directory: &Path, name: &Path) -> Result<Table> {
    let mut table: Table = read_toml(&directory.join(name))?;
    let switches = table.get_mut("p4").and_then(Value::as_array_mut).into_iter().flatten();
    for (key, value) in switches.filter_map(Value::as_table_mut).flatten() {
        if let ("program" | "commands", Value::String(file)) = (key.as_str(), value) {
            *file = name.with_file_name(&*file).display().to_string();
        }
    }
    Ok(table)
}
