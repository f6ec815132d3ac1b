//! Reads the text files that people write, however their editor saved them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::de::DeserializeOwned;

/// The largest configuration, topology or scenario file.
pub const MAX_FILE_BYTES: u64 = 1 << 20;

/// One line that names the file, the place in it and the cause.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct FileError(String);

pub fn read_toml<T: DeserializeOwned>(path: &Path) -> Result<T, FileError> {
    parse_toml(&path.display().to_string(), &read_text(path)?)
}

/// Reads UTF-8, or UTF-16 with a byte-order mark, up to [`MAX_FILE_BYTES`].
pub fn read_text(path: &Path) -> Result<String, FileError> {
    read_large_text(path, MAX_FILE_BYTES >> 20)
}

/// As [`read_text`], with another limit.
pub fn read_large_text(path: &Path, most_mib: u64) -> Result<String, FileError> {
    read_with(path, most_mib, from_strict_utf8)
}

/// As [`read_text`], for a program, whose comments may be in an older encoding such as Latin-1.
pub fn read_source(path: &Path) -> Result<String, FileError> {
    read_with(path, MAX_FILE_BYTES >> 20, |bytes| match bytes.contains(&0) {
        true => from_strict_utf8(bytes),
        false => Ok(String::from_utf8_lossy(&bytes).into_owned()),
    })
}

fn read_with(
    path: &Path,
    most_mib: u64,
    from_utf8: fn(Vec<u8>) -> Result<String, String>,
) -> Result<String, FileError> {
    let refuse = |cause: String| FileError(format!("cannot read {}: {cause}", path.display()));
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take((most_mib << 20) + 1).read_to_end(&mut bytes))
        .map_err(|error| refuse(error.to_string()))?;
    if bytes.len() as u64 > most_mib << 20 {
        return Err(refuse(format!("it is larger than the limit of {most_mib} MiB")));
    }
    let text = match bytes.get(..2) {
        Some([0xff, 0xfe]) => from_utf16(&bytes, u16::from_le_bytes),
        Some([0xfe, 0xff]) => from_utf16(&bytes, u16::from_be_bytes),
        _ => from_utf8(bytes),
    };
    let text = text.and_then(|text| match text.matches('\0').count() * 4 > text.len() {
        // UTF-32, or UTF-16 with no mark, would otherwise pass for other text, and so for another key.
        true => Err("it is full of zero bytes, so it is not UTF-8 text".to_owned()),
        false => Ok(text),
    });
    let text = text.map_err(|cause| refuse(format!("{cause}; save it as UTF-8")))?;
    // Files that were joined with `cat` each bring their byte-order mark.
    Ok(if text.contains("\n\u{feff}") { text.replace("\n\u{feff}", "\n") } else { text })
}

fn from_strict_utf8(bytes: Vec<u8>) -> Result<String, String> {
    String::from_utf8(bytes).map_err(|error| {
        let before = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        format!("line {} is not UTF-8 text", before.split(|byte| *byte == b'\n').count())
    })
}

fn from_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, String> {
    let (pairs, rest) = bytes.as_chunks::<2>();
    let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>().ok();
    text.filter(|_| rest.is_empty()).ok_or_else(|| "it begins as UTF-16, and does not go on so".to_owned())
}

/// Names what pasting from a page or a word processor leaves in a line, which a quotation would not show.
pub fn pasted_character(line: &str) -> Option<String> {
    line.chars().find_map(|symbol| {
        let (what, cure) = match symbol {
            '\u{a0}' | '\u{2007}' | '\u{202f}' => ("a no-break space", "type a plain space"),
            '\u{2018}'..='\u{201f}' => ("a curly quote", "type a straight one"),
            '\u{2010}'..='\u{2015}' | '\u{2212}' => ("a typographic dash", "type a hyphen"),
            '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => {
                ("an invisible character", "delete it")
            }
            _ if symbol.is_control() && !symbol.is_whitespace() => ("a control character", "delete it"),
            _ => return None,
        };
        Some(format!("the line has {what}, U+{:04X}: {cure}", u32::from(symbol)))
    })
}

/// Parses `text`. Errors begin with `origin` and the line number, and quote the line.
pub fn parse_toml<T: DeserializeOwned>(origin: &str, text: &str) -> Result<T, FileError> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    toml::from_str(&text).map_err(|error| {
        let cause = error.message().trim().replace('\n', ", ");
        let place = error.span().filter(|span| span.end > 0).and_then(|span| text.get(..span.start));
        let Some(before) = place else { return FileError(format!("{origin}: {cause}")) };
        let number = before.matches('\n').count();
        let line = text.lines().nth(number).unwrap_or_default().trim_ascii();
        let quoted: String = line.chars().take(60).map(|c| if c.is_control() { ' ' } else { c }).collect();
        let code = line.split('#').next().unwrap_or_default();
        let hint = pasted_character(code).map(|hint| format!("; {hint}")).unwrap_or_default();
        FileError(format!("{origin}:{}: {cause} (in `{quoted}`){hint}", number + 1))
    })
}
