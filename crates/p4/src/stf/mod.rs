//! Runs packet tests in p4c's STF format on any device.

mod entries;

use std::collections::{BTreeMap, HashMap};

use intercrop_wire::Span;

use crate::control::text::{self, Object};
use crate::control::{Ageing, Controller, Result, TestDevice};
use crate::pipeline::{Output, loss_names};
use crate::{Bits, words};

/// The largest packet that a test may send.
pub const MAX_PACKET_BYTES: usize = 3000;
/// The clock starts here, and moves only with `advance`.
pub const START_NS: u64 = 1_000_000_000;
const MAX_CLOCK_NS: u64 = 1 << 56;
const MAX_PASSES: u32 = 1_000_000;
const SHOWN_DIFFERENCES: usize = 20;

#[derive(Debug, Default)]
pub struct Outcome {
    pub packets: usize,
    /// Expectations and checks.
    pub checks: usize,
    /// Each begins with the file and line. The test passed if there are none.
    pub differences: Vec<String>,
    /// What the commands that read have printed.
    pub printed: String,
}

#[derive(Default)]
struct Port {
    /// Lines and patterns.
    expected: Vec<(usize, String)>,
    /// The lines of the packets that caused them, and their bytes.
    received: Vec<(usize, Vec<u8>)>,
    is_observed: bool,
}

struct Runner<'a, D> {
    controller: &'a mut Controller<D>,
    origin: &'a str,
    line: usize,
    now_ns: u64,
    labels: HashMap<String, u32>,
    ports: BTreeMap<u16, Port>,
    digests: Vec<(usize, Vec<Bits>)>,
    ageing: Ageing,
    /// Tables and handles, not yet expected.
    idle: Vec<(usize, u32)>,
    outcome: Outcome,
    react: &'a mut Pass<'a, D>,
}

/// Makes one pass of a P4R program's reactions, at a time in nanoseconds.
pub type Pass<'a, D> = dyn FnMut(&mut Controller<D>, u64) -> Result<()> + 'a;

/// Fails if the script itself is wrong.
pub fn run<D: TestDevice>(controller: &mut Controller<D>, origin: &str, script: &str) -> Result<Outcome> {
    run_reacting(controller, origin, script, &mut |_, _| Err("this program has no reactions".into()))
}

/// As [`run`], where the script may ask for passes.
pub fn run_reacting<'a, D: TestDevice>(
    controller: &'a mut Controller<D>,
    origin: &'a str,
    script: &str,
    react: &'a mut Pass<'a, D>,
) -> Result<Outcome> {
    let (labels, ports, digests, ageing, idle, outcome) = Default::default();
    let mut runner = Runner {
        controller,
        origin,
        line: 0,
        now_ns: START_NS,
        labels,
        ports,
        digests,
        ageing,
        idle,
        outcome,
        react,
    };
    for (number, line) in text::lines(script).filter(|(_, line)| !line.is_empty()) {
        runner.line = number;
        runner.command(line).map_err(|cause| text::mistake(origin, script, number, &cause))?;
    }
    Ok(runner.finish())
}

fn first_word(line: &str) -> (&str, &str) {
    line.split_once(char::is_whitespace).map_or((line, ""), |(word, rest)| (word, rest.trim_start()))
}

impl<D: TestDevice> Runner<'_, D> {
    fn command(&mut self, line: &str) -> Result<()> {
        let (word, rest) = first_word(line);
        let program = self.controller.program.clone();
        match word.to_lowercase().as_str() {
            "wait" | "no_packet" => {}
            "packet" => self.packet(rest)?,
            "expect" => {
                let (port, pattern) = first_word(rest);
                let pattern: String = pattern.to_lowercase().split_whitespace().collect();
                if !pattern
                    .strip_suffix('$')
                    .unwrap_or(&pattern)
                    .chars()
                    .all(|c| c.is_ascii_hexdigit() || c == '*')
                {
                    return Err("a pattern has hexadecimal digits and `*`, and may end with `$`".into());
                }
                let port = self.ports.entry(text::port(port)?).or_default();
                port.expected.push((self.line, pattern));
                port.is_observed = true;
                self.outcome.checks += 1;
            }
            "add" => {
                let (rest, label) =
                    rest.rsplit_once('=').map_or((rest, None), |(rest, label)| (rest, Some(label.trim())));
                let (table, entry) = entries::entry(&program, rest)?;
                if program.tables[table].keys.is_empty() {
                    self.labels.extend(label.map(|label| (label.to_owned(), program.tables[table].size)));
                    return self.controller.batch(|batch| batch.set_default(table, Some(entry.call)));
                }
                let config = &self.controller.config().tables[table];
                // p4c's runner goes on after such an entry is refused.
                let handle = match config
                    .find(&entry.key, entry.priority)
                    .filter(|_| !program.tables[table].has_priorities())
                {
                    Some(first) => {
                        self.outcome.printed += &format!(
                            "{}:{}: this key is already present, and keeps its first entry\n",
                            self.origin, self.line
                        );
                        first
                    }
                    None => self.controller.batch(|batch| batch.add(table, entry))?,
                };
                self.labels.extend(label.map(|label| (label.to_owned(), handle)));
            }
            "setdefault" => {
                let (table, call) = entries::default(&program, rest)?;
                self.controller.batch(|batch| batch.set_default(table, Some(call)))?;
            }
            "remove" if rest.eq_ignore_ascii_case("all") => {
                self.controller
                    .batch(|batch| (0..program.tables.len()).try_for_each(|table| batch.clear(table)))?;
            }
            "advance" => {
                let span = rest.parse::<Span>().map_err(|error| error.to_string())?.as_duration();
                self.idle.extend(self.ageing.sweep(self.controller, self.now_ns));
                self.now_ns = (u128::from(self.now_ns) + span.as_nanos()).min(MAX_CLOCK_NS.into()) as u64;
                self.idle.extend(self.ageing.sweep(self.controller, self.now_ns));
            }
            "expect_idle" => self.expect_idle(rest)?,
            "react" => {
                let count = if rest.is_empty() {
                    Some(1)
                } else {
                    rest.parse().ok().filter(|&count| count <= MAX_PASSES)
                };
                for _ in
                    0..count.ok_or_else(|| format!("`react` takes a number of passes, up to {MAX_PASSES}"))?
                {
                    (self.react)(self.controller, self.now_ns)?;
                }
            }
            "expect_digest" => self.expect_digest(rest)?,
            check @ ("check_counter" | "check_register" | "check_drops") => self.check(check, rest)?,
            other => {
                let words: Vec<_> = [other].into_iter().chain(rest.split_whitespace()).collect();
                let printed = &mut self.outcome.printed;
                self.controller.batch(|batch| batch.command(&words, printed))?;
            }
        }
        Ok(())
    }

    fn packet(&mut self, rest: &str) -> Result<()> {
        let (port, digits) = first_word(rest);
        let (port, bytes) = (text::port(port)?, text::from_hex(digits)?);
        if bytes.len() > MAX_PACKET_BYTES {
            return Err(format!("this packet is longer than the limit of {MAX_PACKET_BYTES} bytes"));
        }
        self.ports.entry(port).or_default().is_observed = true;
        self.outcome.packets += 1;
        for output in self.controller.device.process(port, &bytes, self.now_ns)? {
            match output {
                Output::Packet { port, bytes } => {
                    self.ports.entry(port).or_default().received.push((self.line, bytes))
                }
                Output::Digest { digest, values, .. } => self.digests.push((digest, values)),
            }
        }
        Ok(())
    }

    fn differ(&mut self, line: usize, text: String) {
        self.outcome.differences.push(format!("{}:{line}: {text}", self.origin));
    }

    fn expect_idle(&mut self, rest: &str) -> Result<()> {
        let (name, handles) = first_word(rest);
        let table = Object::Table.find(&self.controller.program, name)?;
        let wanted = handles
            .split_whitespace()
            .map(|word| text::number(word, "handle"))
            .collect::<Result<Vec<u32>>>()?;
        let found: Vec<_> =
            self.idle.extract_if(.., |(other, _)| *other == table).map(|(_, handle)| handle).collect();
        self.outcome.checks += 1;
        if found != wanted {
            self.differ(self.line, format!("the entries of {name} that became idle are {found:?}"));
        }
        Ok(())
    }

    fn expect_digest(&mut self, rest: &str) -> Result<()> {
        let (program, (name, values)) = (&self.controller.program, first_word(rest));
        let digest = Object::Digest.find(program, name)?;
        let fields = &program.digests[digest].fields;
        if values.split_whitespace().count() != fields.len() {
            return Err(format!("digest {name} has {} fields", fields.len()));
        }
        let wanted =
            values.split_whitespace().zip(fields).map(|(word, (_, field))| text::value(word, field.width));
        let wanted = (digest, wanted.collect::<Result<Vec<_>>>()?);
        self.outcome.checks += 1;
        match (!self.digests.is_empty()).then(|| self.digests.remove(0)) {
            Some(found) if found == wanted => {}
            Some((digest, values)) => {
                let values: Vec<_> = values.iter().map(Bits::to_string).collect();
                self.differ(
                    self.line,
                    format!("the next digest is {} {}", program.digests[digest].name, values.join(" ")),
                );
            }
            None => self.differ(self.line, "no digest has come".into()),
        }
        Ok(())
    }

    fn check(&mut self, command: &str, rest: &str) -> Result<()> {
        let Controller { program, device, .. } = &*self.controller;
        let (subject, test) = rest.split_at(rest.find(['=', '!', '<', '>']).unwrap_or(rest.len()));
        let subject = subject.trim();
        let actual = if command == "check_drops" {
            let names = loss_names(program);
            let found = names.iter().position(|name| name == subject);
            Bits::new(
                64,
                device.losses()[found.ok_or_else(|| {
                    text::unknown("drop reason", subject, names.iter().map(String::as_str))
                })?],
            )
        } else {
            let parts = subject
                .split_once('(')
                .and_then(|(name, rest)| Some((name.trim().trim_matches('"'), rest.split_once(')')?)));
            let (name, (index, unit)) =
                parts.ok_or_else(|| format!("usage: {command} NAME(INDEX) ... == VALUE"))?;
            let labelled = index
                .trim()
                .strip_prefix('$')
                .map(|label| self.labels.get(label).ok_or_else(|| format!("no entry is labelled {label}")));
            let index = labelled.transpose()?.map_or(index.trim().to_owned(), u32::to_string);
            if command == "check_register" {
                let register = Object::Register.find(program, name)?;
                device.register(register, program.registers[register].cells.select(Some(&index))?.start)
            } else {
                let counter = Object::Counter.find(program, name)?;
                let (packets, bytes) =
                    device.counter(counter, program.counters[counter].cells.select(Some(&index))?.start);
                match unit.trim().to_lowercase().as_str() {
                    "packets" | "" => Bits::new(64, packets),
                    "bytes" => Bits::new(64, bytes),
                    other => return Err(format!("a counter has packets and bytes, not {other}")),
                }
            }
        };
        let test = if test.is_empty() { "== 0" } else { test };
        let (operator, wanted) = test.split_at(test.find(|c| !"=!<>".contains(c)).unwrap_or(test.len()));
        let width = if wanted.contains('-') { actual.width() } else { 64 * words(actual.width()) as u32 };
        let order = actual.compare(&text::value(wanted.trim(), width)?);
        let holds = match operator {
            "==" => order.is_eq(),
            "!=" => order.is_ne(),
            "<" => order.is_lt(),
            "<=" => order.is_le(),
            ">" => order.is_gt(),
            ">=" => order.is_ge(),
            other => return Err(format!("{other} is not a comparison")),
        };
        self.outcome.checks += 1;
        if !holds {
            self.differ(self.line, format!("{subject} is {actual}, not {test}"));
        }
        Ok(())
    }

    fn finish(mut self) -> Outcome {
        for (number, port) in std::mem::take(&mut self.ports).into_iter().filter(|(_, port)| port.is_observed)
        {
            for position in 0..port.expected.len().max(port.received.len()) {
                let received = port.received.get(position).map(|(line, bytes)| (*line, text::hex(bytes)));
                match (port.expected.get(position), received) {
                    (Some((line, pattern)), Some((cause, got))) => {
                        if let Some(digit) = mismatch(pattern, &got) {
                            let mark = " ".repeat(digit);
                            let head = format!(
                                "port {number} sent another packet, for the one of line {cause}; they differ at byte {}",
                                digit / 2
                            );
                            self.differ(
                                *line,
                                format!("{head}\n  expected {pattern}\n  received {got}\n           {mark}^"),
                            );
                        }
                    }
                    (Some((line, pattern)), None) => {
                        self.differ(*line, format!("port {number} did not send this\n  expected {pattern}"))
                    }
                    (None, Some((cause, got))) => self.differ(
                        cause,
                        format!("port {number} sent a packet that was not expected\n  received {got}"),
                    ),
                    (None, None) => {}
                }
            }
        }
        let differences = &mut self.outcome.differences;
        if let hidden @ 1.. = differences.len().saturating_sub(SHOWN_DIFFERENCES) {
            differences.splice(SHOWN_DIFFERENCES.., [format!("and {hidden} more differences")]);
        }
        self.outcome
    }
}

/// The first digit that does not fit. A pattern is a prefix, unless it ends with `$`.
fn mismatch(pattern: &str, digits: &str) -> Option<usize> {
    pattern.bytes().enumerate().position(|(at, wanted)| match (wanted, digits.as_bytes().get(at)) {
        (b'$', found) => found.is_some(),
        (_, None) => true,
        (_, Some(&found)) => wanted != b'*' && wanted != found,
    })
}
