//! Names, values, keys and actions, as people write them.

use std::net::{Ipv4Addr, Ipv6Addr};

use intercrop_wire::file::pasted_character;

use super::Result;
use crate::ir::{Call, Entry, Key, Match, MatchKind, Program, Table};
use crate::{Bits, nearest};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Object {
    Action = 0x01,
    Table = 0x02,
    Profile = 0x11,
    Counter = 0x12,
    Meter = 0x14,
    Register = 0x16,
    Digest = 0x17,
}

impl Object {
    pub fn names(self, program: &Program) -> Box<dyn Iterator<Item = &str> + '_> {
        match self {
            Self::Action => Box::new(program.actions.iter().map(|it| it.name.as_str())),
            Self::Table => Box::new(program.tables.iter().map(|it| it.name.as_str())),
            Self::Profile => Box::new(program.profiles.iter().map(|it| it.name.as_str())),
            Self::Counter => Box::new(program.counters.iter().map(|it| it.cells.name.as_str())),
            Self::Meter => Box::new(program.meters.iter().map(|it| it.cells.name.as_str())),
            Self::Register => Box::new(program.registers.iter().map(|it| it.cells.name.as_str())),
            Self::Digest => Box::new(program.digests.iter().map(|it| it.name.as_str())),
        }
    }

    /// Ids depend on the name alone, unless two names collide, and have P4Runtime's top byte.
    pub fn ids(self, program: &Program) -> Vec<u32> {
        let mut names: Vec<_> = self.names(program).zip(0..).collect();
        names.sort_unstable();
        let (mut ids, mut taken) = (vec![0; names.len()], std::collections::HashSet::new());
        for (name, index) in names {
            let hash = name
                .bytes()
                .fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
            let mut candidates = (0..).map(|step| (self as u32) << 24 | hash.wrapping_add(step) & 0xff_ffff);
            ids[index] = candidates.find(|&id| taken.insert(id)).unwrap_or_default();
        }
        ids
    }

    /// By name or by id.
    pub fn find(self, program: &Program, name: &str) -> Result<usize> {
        let by_id =
            || name.parse().ok().and_then(|id: u32| self.ids(program).iter().position(|&other| other == id));
        self.names(program).position(|other| other == name).or_else(by_id).ok_or_else(|| {
            let what = if self == Self::Profile {
                "action profile".into()
            } else {
                format!("{self:?}").to_lowercase()
            };
            unknown(&what, name, self.names(program))
        })
    }
}

pub fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let hint = nearest(name, known).map(|near| format!("; did you mean {near}?")).unwrap_or_default();
    format!("there is no {what} {name}{hint}")
}

pub fn number<T: TryFrom<u64>>(text: &str, what: &str) -> Result<T> {
    let value =
        Bits::parse(text).filter(|bits| bits.width() <= 64).and_then(|bits| bits.word(0).try_into().ok());
    value.ok_or_else(|| format!("{text} is not a valid {what}"))
}

pub fn port(text: &str) -> Result<u16> {
    let last = crate::pipeline::CPU_PORT;
    number(text, "")
        .ok()
        .filter(|&port| port <= last)
        .ok_or_else(|| format!("{text} is not a port; they go from 0 to {last}"))
}

/// A number, perhaps negative, or a MAC, IPv4 or IPv6 address.
pub fn value(text: &str, width: u32) -> Result<Bits> {
    let address = |bytes: &[u8]| Bits::from_wire(bytes, 0, bytes.len() as u32 * 8);
    let small = mac(text)
        .or_else(|| text.parse().ok().filter(|_| !text.starts_with('+')))
        .or_else(|| text.parse().ok().map(|ip: Ipv4Addr| ip.to_bits().into()));
    // The usual values take the short way.
    if let Some(small) = small.filter(|small| small.unbounded_shr(width) == 0) {
        return Ok(Bits::new(width, small));
    }
    let digits = text.strip_prefix('-');
    let bits = small
        .map(|small| Bits::new(64, small))
        .or_else(|| Bits::parse(digits.unwrap_or(text)))
        .or_else(|| text.parse().ok().map(|ip: Ipv6Addr| address(&ip.octets())))
        .or_else(|| text.parse().ok().map(|truth: bool| Bits::new(1, truth.into())))
        .ok_or_else(|| format!("{text} is not a number or an address"))?;
    if bits.significant() > width {
        return Err(format!("{text} does not fit in {width} bits"));
    }
    Ok(if digits.is_some() { Bits::zero(width).sub(&bits) } else { bits.resize(width) })
}

/// Six bytes of one or two digits each.
fn mac(text: &str) -> Option<u64> {
    let (mut value, mut byte, mut digits, mut colons) = (0, 0, 0, 0);
    for symbol in text.bytes() {
        match (symbol, digits) {
            (b':', 1 | 2) => (value, byte, digits, colons) = (value << 8 | byte, 0, 0, colons + 1),
            (_, 0 | 1) => {
                (byte, digits) = (byte << 4 | u64::from(char::from(symbol).to_digit(16)?), digits + 1)
            }
            _ => return None,
        }
    }
    (colons == 5 && digits > 0).then_some(value << 8 | byte)
}

/// `VALUE`, `VALUE/LENGTH`, `VALUE&&&MASK`, `LOW->HIGH` or `*`, as far as the key's kind allows.
pub fn matcher(text: &str, key: &Key) -> Result<Match> {
    let width = key.value.width;
    let read = |text| value(text, width);
    let prefix = || match text.split_once('/') {
        _ if text == "*" => Ok((Bits::zero(width), 0)),
        Some((value, length)) => match length.parse() {
            Ok(length) if length <= width => Ok((read(value)?, length)),
            _ => Err(format!("the prefix length in {text} must be from 0 to {width}")),
        },
        None => Ok((read(text)?, width)),
    };
    let found = match key.kind {
        MatchKind::Exact => read(text).map(Match::Exact),
        MatchKind::Prefix => prefix().map(|(value, length)| Match::Prefix { value, length }),
        MatchKind::Ternary => match text.split_once("&&&") {
            Some((value, mask)) => {
                // bmv2 takes whole bytes, so people write 0xffff for all of a 9-bit port.
                let mask = self::value(mask, width.next_multiple_of(8)).or_else(|_| read(mask));
                read(value).and_then(|value| Ok(Match::Ternary { value, mask: mask?.resize(width) }))
            }
            None => {
                prefix().map(|(value, length)| Match::Ternary { value, mask: Bits::prefix(width, length) })
            }
        },
        MatchKind::Range { .. } if text == "*" => Ok(anything(key)),
        MatchKind::Range { signed } => {
            let (low, high) = text.split_once("->").unwrap_or((text, text));
            let order = |bits: &Bits| if signed { bits.flip_sign() } else { bits.clone() };
            read(low).and_then(|low| Ok((low, read(high)?))).and_then(|(low, high)| {
                match order(&low).compare(&order(&high)).is_le() {
                    true => Ok(Match::Range { low, high }),
                    false => Err(format!("the range {text} is empty")),
                }
            })
        }
    };
    found.map(|found| canonical(found, key)).map_err(|cause| format!("{}: {cause}", key.name))
}

/// What an omitted key stands for. An exact one is zero.
pub fn anything(key: &Key) -> Match {
    let zero = Bits::zero(key.value.width);
    match key.kind {
        MatchKind::Exact => Match::Exact(zero),
        MatchKind::Ternary => Match::Ternary { value: zero.clone(), mask: zero },
        MatchKind::Prefix => Match::Prefix { value: zero, length: 0 },
        MatchKind::Range { signed: false } => Match::Range { high: zero.not(), low: zero },
        MatchKind::Range { signed: true } => {
            Match::Range { high: zero.not().flip_sign(), low: zero.flip_sign() }
        }
    }
}

/// Clears the bits that are not compared.
pub fn canonical(found: Match, key: &Key) -> Match {
    let cut = |bits: Bits| key.mask.as_ref().map(|mask| bits.and(mask)).unwrap_or(bits);
    match found {
        Match::Exact(value) => Match::Exact(cut(value)),
        Match::Ternary { value, mask } => Match::Ternary { value: cut(value.and(&mask)), mask },
        Match::Prefix { value, length } => {
            Match::Prefix { value: cut(value.and(&Bits::prefix(value.width(), length))), length }
        }
        range => range,
    }
}

pub fn key(table: &Table, words: &[impl AsRef<str>]) -> Result<Vec<Match>> {
    if words.len() != table.keys.len() {
        let names: Vec<_> = table.keys.iter().map(|key| key.name.as_str()).collect();
        return Err(format!(
            "table {} takes {} key values ({}), not {}",
            table.name,
            names.len(),
            names.join(", "),
            words.len()
        ));
    }
    collect_exactly(words.iter().zip(&table.keys).map(|(word, key)| matcher(word.as_ref(), key)))
}

/// `collect` would leave room for four, which triples the memory that a bulk load touches.
fn collect_exactly<T>(mut items: impl ExactSizeIterator<Item = Result<T>>) -> Result<Vec<T>> {
    let mut all = Vec::with_capacity(items.len());
    items.try_for_each(|item| item.map(|item| all.push(item))).map(|()| all)
}

pub fn call(program: &Program, action: &str, words: &[impl AsRef<str>]) -> Result<Call> {
    let id = Object::Action.find(program, action)?;
    let parameters = program.actions[id].parameters.iter().map(|&parameter| &program.variables[parameter]);
    if words.len() != parameters.len() {
        let names: Vec<_> = parameters.map(|parameter| parameter.name.as_str()).collect();
        return Err(format!(
            "{action}({}) takes {} arguments, not {}",
            names.join(", "),
            names.len(),
            words.len()
        ));
    }
    let read = parameters
        .zip(words)
        .map(|(it, word)| value(word.as_ref(), it.width).map_err(|cause| format!("{}: {cause}", it.name)));
    Ok(Call::Action(id, collect_exactly(read)?))
}

/// People write bmv2's priorities, of which the lowest wins. This turns them into the IR's, and back.
pub fn flip_priority(priority: u32) -> u32 {
    !priority
}

/// Guesses from the name and width whether it is an address.
pub fn show_value(name: &str, bits: &Bits) -> String {
    let name = name.rsplit('.').next().unwrap_or(name).to_lowercase();
    let is_address =
        ["addr", "ip", "src", "dst", "mac", "hop", "source", "dest"].iter().any(|hint| name.contains(hint));
    match bits.width() {
        32 if is_address => Ipv4Addr::from_bits(bits.word(0) as u32).to_string(),
        48 if is_address => bits.word(0).to_be_bytes()[2..]
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect::<Vec<_>>()
            .join(":"),
        128 if is_address => {
            Ipv6Addr::from_bits(u128::from(bits.word(1)) << 64 | u128::from(bits.word(0))).to_string()
        }
        _ => bits.to_string(),
    }
}

pub fn show_match(key: &Key, found: &Match) -> String {
    let show = |bits| show_value(&key.name, bits);
    match found {
        Match::Exact(value) => show(value),
        Match::Prefix { value, length } => format!("{}/{length}", show(value)),
        _ if *found == anything(key) => "*".into(),
        Match::Ternary { value, mask } if mask.not().is_zero() => show(value),
        Match::Ternary { value, mask } => format!("{}&&&{}", show(value), show(mask)),
        Match::Range { low, high } => format!("{}->{}", show(low), show(high)),
    }
}

pub fn show_call(program: &Program, call: &Call) -> String {
    match call {
        Call::Nothing => "present".into(),
        Call::Member(member) => format!("member {member}"),
        Call::Group(group) => format!("group {group}"),
        Call::Action(action, values) => {
            let names = program.actions[*action]
                .parameters
                .iter()
                .map(|&parameter| &program.variables[parameter].name);
            let arguments: Vec<_> = names
                .zip(values)
                .map(|(name, value)| format!("{name}={}", show_value(name, value)))
                .collect();
            format!("{}({})", program.actions[*action].name, arguments.join(", "))
        }
    }
}

pub fn show_entry(program: &Program, table: &Table, entry: &Entry) -> String {
    let key: Vec<_> = table.keys.iter().zip(&entry.key).map(|(key, found)| show_match(key, found)).collect();
    let priority = if table.has_priorities() {
        format!(", priority {}", flip_priority(entry.priority))
    } else {
        String::new()
    };
    format!("{} => {}{priority}", key.join(" "), show_call(program, &entry.call))
}

pub fn hex(bytes: &[u8]) -> String {
    bytes
        .iter()
        .flat_map(|byte| [byte >> 4, byte & 15])
        .filter_map(|digit| char::from_digit(digit.into(), 16))
        .collect()
}

/// Spaces mean nothing.
pub fn from_hex(text: &str) -> Result<Vec<u8>> {
    let digits: Option<Vec<_>> =
        text.chars().filter(|c| !c.is_whitespace()).map(|c| c.to_digit(16)).collect();
    let digits = digits
        .filter(|digits| digits.len() % 2 == 0)
        .ok_or("a packet is written as pairs of hexadecimal digits")?;
    Ok(digits.chunks(2).map(|pair| (pair[0] << 4 | pair[1]) as u8).collect())
}

/// What is wrong with line `number` of a script.
pub fn mistake(origin: &str, script: &str, number: usize, cause: &str) -> String {
    let hint = lines(script).nth(number - 1).and_then(|(_, line)| pasted_character(line));
    let cause = cause.replace(|symbol: char| symbol.is_control() && symbol != '\n', "?");
    format!("{origin}:{number}: {cause}{}", hint.map(|hint| format!("; {hint}")).unwrap_or_default())
}

/// Numbered lines without their `#` comments, however the file's lines end.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut rest = text.trim_start_matches('\u{feff}');
    let has_returns = rest.contains('\r');
    let line = move || {
        // A search for one character is several times quicker.
        let end = if has_returns { rest.find(['\n', '\r']) } else { rest.find('\n') };
        let (line, after) = rest.split_at(end.or((!rest.is_empty()).then_some(rest.len()))?);
        rest = after.strip_prefix("\r\n").or(after.get(1..)).unwrap_or_default();
        Some(line.split_once('#').map_or(line, |(before, _)| before).trim())
    };
    (1..).zip(std::iter::from_fn(line))
}
