//! Distributions of flow sizes.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use intercrop_wire::Size;
use intercrop_wire::file::read_text;

/// The built-in distributions are in packets of this payload.
const PAYLOAD_BYTES: f64 = 1460.0;
/// The search cluster of the DCTCP paper (Alizadeh et al., SIGCOMM 2010), at the points that later studies use.
const WEB_SEARCH: [(f64, f64); 11] = [
    (6.0, 0.15),
    (13.0, 0.2),
    (19.0, 0.3),
    (33.0, 0.4),
    (53.0, 0.53),
    (133.0, 0.6),
    (667.0, 0.7),
    (1_333.0, 0.8),
    (3_333.0, 0.9),
    (6_667.0, 0.97),
    (20_000.0, 1.0),
];
/// The mining cluster of the VL2 paper (Greenberg et al., SIGCOMM 2009), likewise.
const DATA_MINING: [(f64, f64); 8] = [
    (1.0, 0.5),
    (2.0, 0.6),
    (3.0, 0.7),
    (7.0, 0.8),
    (267.0, 0.9),
    (2_107.0, 0.95),
    (66_667.0, 0.99),
    (666_667.0, 1.0),
];
pub(super) const LARGEST: Size = Size(1_000_000_000_000);

/// Sizes in bytes, each with the share of flows that are no larger. It is linear between them.
#[derive(Debug, Clone, PartialEq)]
pub struct Sizes(Vec<(f64, f64)>);

impl Sizes {
    pub fn fixed(size: Size) -> Self {
        Self(vec![(size.0 as f64, 1.0)])
    }

    pub fn web_search() -> Self {
        Self::of_packets(&WEB_SEARCH)
    }

    fn of_packets(points: &[(f64, f64)]) -> Self {
        Self(points.iter().map(|&(packets, share)| (packets * PAYLOAD_BYTES, share)).collect())
    }

    /// A built-in distribution by its name, or else the file of that name in `directory`.
    pub fn load(name: &str, directory: &Path) -> Result<Self> {
        let path = directory.join(name);
        match name {
            "web-search" => Ok(Self::web_search()),
            "data-mining" => Ok(Self::of_packets(&DATA_MINING)),
            _ if !path.exists() => {
                bail!("{path:?} is neither a file nor a built-in distribution (web-search, data-mining)")
            }
            _ => Self::parse(&read_text(&path)?).with_context(|| path.display().to_string()),
        }
    }

    /// A size and a cumulative share on each line. Lines of words may stand above them.
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let mut points: Vec<(f64, f64)> = Vec::new();
        let mut heading_unit = None;
        for (line, number) in text.split(['\n', '\r']).zip(1..) {
            let cells = cells(line.split('#').next().unwrap_or_default());
            let starts_as_number =
                |cell: &str| cell.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c));
            let has_figures = matches!(&cells[..], [size, share]
                if size.contains(|c: char| c.is_ascii_digit()) && starts_as_number(share));
            if cells.first().is_none_or(|first| points.is_empty() && !starts_as_number(first) && !has_figures)
            {
                heading_unit = if cells.is_empty() { heading_unit } else { other_unit(&cells) };
                continue;
            }
            let quoted = || format!("line {number} ({:?})", line.trim().chars().take(40).collect::<String>());
            if let Some(unit) = heading_unit.as_ref().filter(|_| cells[0].parse::<f64>().is_ok()) {
                bail!(
                    "{}: the heading says {unit}, but a bare size is bytes; write bytes, or a unit as in 10KB",
                    quoted()
                );
            }
            points.push(point(&cells, points.last()).with_context(quoted)?);
        }
        let &(_, whole) =
            points.last().context("it has no line of a size and a share, such as `10000 0.15`")?;
        ensure!(
            [1.0, 100.0].iter().any(|full| (whole / full - 1.0).abs() < 1e-3),
            "the last share is {whole:?}; shares are cumulative, and must end at 1 or at 100"
        );
        let sizes = Self(points.into_iter().map(|(size, share)| (size, share / whole)).collect());
        ensure!(sizes.mean() >= 1.0, "its flows are empty");
        Ok(sizes)
    }

    pub fn mean(&self) -> f64 {
        let steps = self.0.windows(2).map(|step| (step[0].0 + step[1].0) / 2.0 * (step[1].1 - step[0].1));
        steps.sum::<f64>() + self.0[0].0 * self.0[0].1
    }

    /// The size that this share of the flows do not exceed.
    pub fn at(&self, share: f64) -> u64 {
        let above = self.0.partition_point(|&(_, below)| below < share).min(self.0.len() - 1);
        let ((low, low_share), (high, high_share)) = (self.0[above.saturating_sub(1)], self.0[above]);
        let part = if above == 0 { 0.0 } else { (share - low_share) / (high_share - low_share) };
        ((low + (high - low) * part).round() as u64).max(1)
    }
}

/// Splits at the strongest separator that the line has, so that `1500;0,15` and `10 KB,15 %` both have two cells.
fn cells(line: &str) -> Vec<String> {
    let separator = [';', '\t', '|', ','].into_iter().find(|&separator| line.trim().contains(separator));
    let cells: Vec<_> =
        separator.map_or_else(|| line.split_whitespace().collect(), |at| line.split(at).collect());
    let bare = cells.into_iter().map(|cell| cell.trim().trim_matches('"').trim().to_owned());
    bare.filter(|cell| !cell.is_empty()).collect()
}

/// The unit that a heading such as `size (KB), share` gives, unless it is bytes.
fn other_unit(cells: &[String]) -> Option<String> {
    const UNITS: [&str; 11] =
        ["kb", "kib", "kilobytes", "mb", "mib", "megabytes", "gb", "gib", "bits", "packets", "pkts"];
    let text = about_sizes(cells);
    let words = Vec::from_iter(words_of(&text));
    // One with a figure is a title, such as "Flows up to 10 MB".
    let is_exempt = cells.concat().contains(|c: char| c.is_ascii_digit())
        || words.iter().any(|word| *word == "B" || word.eq_ignore_ascii_case("bytes"));
    words.into_iter().find(|word| !is_exempt && is_among(&UNITS, word)).map(String::from)
}

/// A heading, less what surely describes the shares, which may well be of packets or bytes.
fn about_sizes(cells: &[String]) -> String {
    const SHARES: [&str; 9] =
        ["%", "share", "fraction", "cdf", "cumulative", "percent", "percentage", "probability", "proportion"];
    let is_share = |word: &str| is_among(&SHARES, word);
    match cells {
        [size, share] if words_of(share).any(is_share) => size.clone(),
        [size @ .., share, of, _] if is_share(share) && of == "of" => size.join(" "),
        _ => cells.join(" "),
    }
}

fn words_of(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '%')
}

fn is_among(known: &[&str], word: &str) -> bool {
    known.contains(&word.to_lowercase().as_str())
}

fn point(cells: &[String], before: Option<&(f64, f64)>) -> Result<(f64, f64)> {
    let [size, share] = cells else {
        let found =
            if cells.len() == 1 { "one column".to_owned() } else { format!("{} columns", cells.len()) };
        bail!(
            "it has {found}; give a size in bytes, with no thousands marked, and a cumulative share, such as `10000 0.15`"
        )
    };
    let is_grouped = size.split_once('.').is_some_and(|(high, low)| {
        (1..=3).contains(&high.len()) && low.len() == 3 && low.bytes().all(|byte| byte.is_ascii_digit())
    });
    ensure!(
        !is_grouped,
        "the point in {size:?} may part thousands or decimals; write whole bytes, without it"
    );
    let size = size.parse::<f64>().or_else(|_| size.parse::<Size>().map(|size| size.0 as f64))?;
    let number = share.trim_end_matches('%').trim_end().replace(',', ".");
    let share: f64 = number.parse().map_err(|_| anyhow!("{share:?} is no share, such as 0.15 or 15%"))?;
    ensure!((0.0..=LARGEST.0 as f64).contains(&size), "a size must be 0 to {LARGEST}");
    ensure!((0.0..=100.1).contains(&share), "a share must be 0 to 1, or to 100, and come after its size");
    ensure!(before.is_none_or(|before| before.0 <= size), "sizes must rise from line to line");
    ensure!(
        before.is_none_or(|before| before.1 <= share),
        "shares are cumulative, and must rise from line to line"
    );
    Ok((size, share))
}
