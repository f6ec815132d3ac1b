//! Snapshots in a file of JSON Lines. A crash or a full disk costs at most the line being written.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use crate::Snapshot;
use crate::snapshot::VERSION;

/// How every line begins, around its version, which tells our files from others.
const LINE_START: [&[u8]; 2] = [b"{\"version\":", b",\"group\":"];
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const BARE_RETURNS: &str = "its lines end in CR alone; save it with LF";
pub const MAX_LINE_BYTES: u64 = 16 << 30;

/// Appends to a file. Only one has it at a time.
pub struct Writer {
    file: File,
    path: PathBuf,
    /// Where the last whole line ends. `None` for a pipe or a device.
    length: Option<u64>,
}

impl Writer {
    /// A new file is its owner's alone. The torn line that a crash leaves at the end is removed.
    pub fn open(path: &Path) -> Result<Self> {
        let open = || -> Result<Self> {
            let is_plain = path.is_file() || !path.exists();
            let file = OpenOptions::new().read(is_plain).append(true).create(true).mode(0o600).open(path)?;
            let mut writer = Self { file, path: path.to_owned(), length: None };
            if is_plain {
                match writer.file.try_lock() {
                    Err(TryLockError::WouldBlock) => bail!("another process is writing to it"),
                    locked => locked?,
                }
                writer.length = Some(writer.mend()?);
                // A new file's name must last too. Some file systems cannot, and need not.
                let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
                let _ = File::open(folder.unwrap_or(Path::new("."))).and_then(|folder| folder.sync_all());
            }
            Ok(writer)
        };
        open().with_context(|| format!("cannot store snapshots in {}", path.display()))
    }

    fn mend(&mut self) -> Result<u64> {
        let length = self.file.metadata()?.len();
        let mut start = vec![0; length.min(64) as usize];
        self.file.read_exact_at(&mut start, 0)?;
        start.retain(|byte| !byte.is_ascii_whitespace());
        let start = start.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&start);
        // A crash can leave a new file its length and nothing else.
        let is_blank = || BufReader::new(&self.file).bytes().all(|byte| byte.is_ok_and(|byte| byte == 0));
        ensure!(begins_a_line(start) || is_blank(), "it holds something else");
        let whole = end_of_last_line(&self.file, length)?;
        let mut tail = vec![0; (length - whole) as usize];
        self.file.read_exact_at(&mut tail, whole)?;
        ensure!(!has_bare_returns(&tail), "{BARE_RETURNS}");
        // An editor may have dropped only the line's end.
        if serde_json::from_slice::<Versioned>(tail.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&tail)).is_ok() {
            self.file.write_all(b"\n")?;
            return Ok(length + 1);
        }
        self.file.set_len(whole)?;
        Ok(whole)
    }

    /// Whole lines. Those that do not fit are taken back.
    pub fn append(&mut self, lines: &[u8]) -> Result<()> {
        let written = self.file.write_all(lines);
        if let Some(length) = &mut self.length {
            *length += lines.len() as u64;
            if written.is_err() {
                let whole = self.file.metadata().and_then(|file| end_of_last_line(&self.file, file.len()));
                // If this fails too, the next writer mends it.
                *length = whole.and_then(|whole| self.file.set_len(whole).map(|()| whole)).unwrap_or(*length);
            }
        }
        written.with_context(|| {
            format!("cannot write to {}; the snapshots before are whole", self.path.display())
        })
    }

    /// Waits until all is on the disk.
    pub fn sync(&self) -> Result<()> {
        let synced = self.length.map_or(Ok(()), |_| self.file.sync_data());
        synced.with_context(|| format!("cannot write to {}", self.path.display()))
    }
}

/// As far as it goes.
fn begins_a_line(start: &[u8]) -> bool {
    let [before, after] = LINE_START;
    let Some(rest) = start.strip_prefix(before) else { return before.starts_with(start) };
    let rest = &rest[rest.iter().take_while(|byte| byte.is_ascii_digit()).count()..];
    rest.starts_with(after) || after.starts_with(rest)
}

/// Whether this is several lines, which would pass for one that was torn.
fn has_bare_returns(line: &[u8]) -> bool {
    let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii_end();
    let mut values = serde_json::Deserializer::from_slice(line).into_iter::<Versioned>();
    values.next().is_some_and(|first| first.is_ok()) && line.get(values.byte_offset()) == Some(&b'\r')
}

fn end_of_last_line(file: &File, mut end: u64) -> io::Result<u64> {
    let mut block = vec![0; 64 << 10];
    while end > 0 {
        let start = end.saturating_sub(block.len() as u64);
        let block = &mut block[..(end - start) as usize];
        file.read_exact_at(block, start)?;
        if let Some(at) = block.iter().rposition(|byte| *byte == b'\n') {
            return Ok(start + at as u64 + 1);
        }
        end = start;
    }
    Ok(0)
}

/// Adds its line to `lines`.
pub fn encode(snapshot: &Snapshot, lines: &mut Vec<u8>) {
    serde_json::to_writer(&mut *lines, snapshot).expect("a snapshot has no map, and a vector has room");
    lines.push(b'\n');
}

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

#[derive(Debug)]
pub enum Entry {
    /// With its line, which may have fields that this release does not know.
    Snapshot(Box<Snapshot>, Vec<u8>),
    /// The file ends in the middle of a line, as after a crash or while it is being written.
    Torn {
        line: u64,
    },
    Unreadable {
        line: u64,
        reason: String,
    },
}

/// A file's entries in order. A bad line hides none of those after it.
pub fn read(input: impl Read) -> impl Iterator<Item = io::Result<Entry>> {
    let (mut input, mut line) = (BufReader::with_capacity(64 << 10, input), 0);
    let mut next = move || loop {
        let mut bytes = Vec::new();
        line += 1;
        // Looked at first, so that a large file of another kind is not read whole.
        let start = input.fill_buf()?;
        if line == 1 && (start.starts_with(&[0xff, 0xfe]) || start.starts_with(&[0xfe, 0xff])) {
            return Err(io::Error::other("it is UTF-16; save it as UTF-8"));
        }
        let start = start.strip_prefix(BYTE_ORDER_MARK).unwrap_or(start).trim_ascii_start();
        if line == 1 && start.first().is_some_and(|first| *first != b'{') {
            return Err(io::Error::other("it is not a file of snapshots"));
        }
        match (&mut input).take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes)? as u64 {
            0 => return Ok(None),
            MAX_LINE_BYTES => return Err(io::Error::other(format!("line {line} is over 16 GiB long"))),
            _ => {}
        }
        let text = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes).trim_ascii();
        if !text.is_empty() {
            return Ok(Some(parse(text, line, bytes.ends_with(b"\n"))));
        }
    };
    std::iter::from_fn(move || next().transpose())
}

fn parse(text: &[u8], line: u64, is_ended: bool) -> Entry {
    let parsed = serde_json::from_slice::<Snapshot>(text);
    let version = match &parsed {
        Ok(snapshot) => Some(snapshot.version),
        Err(_) => serde_json::from_slice::<Versioned>(text).ok().map(|other| other.version),
    };
    match (parsed, version) {
        (Ok(snapshot), Some(VERSION)) => Entry::Snapshot(Box::new(snapshot), text.to_vec()),
        (Err(_), None) if has_bare_returns(text) => {
            Entry::Unreadable { line, reason: BARE_RETURNS.to_owned() }
        }
        (Err(_), None) if !is_ended => Entry::Torn { line },
        (Err(error), None | Some(VERSION)) => {
            let reason = error.to_string();
            Entry::Unreadable {
                line,
                reason: reason.split(" at line ").next().unwrap_or_default().to_owned(),
            }
        }
        (_, version) => {
            let reason = format!("it has version {}, and this release reads {VERSION}", version.unwrap_or(0));
            Entry::Unreadable { line, reason }
        }
    }
}
