//! Results, on standard output and in the files that the user names.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::fchown;
use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

/// A reader that has seen enough, as `head` does, is no failure.
pub fn print(text: impl Display) -> Result<()> {
    match write!(io::stdout(), "{text}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error).context("cannot print"),
        _ => Ok(()),
    }
}

/// Says so before a long run if its output would have nowhere to go.
pub fn check_writable(path: &Path) -> Result<()> {
    let has_folder = std::path::absolute(path)?.parent().is_some_and(Path::is_dir);
    ensure!(
        has_folder && !path.is_dir(),
        "cannot write {}: name a file in an existing folder",
        path.display()
    );
    Ok(())
}

/// Under sudo, a new file goes to the user who asked for it.
pub fn write_for_caller(path: &Path, text: &str) -> io::Result<()> {
    let id = |variable| env::var(variable).ok().and_then(|id| id.parse().ok());
    if let Ok(new) = File::create_new(path) {
        // Some file systems have no owners to change.
        let _ = fchown(&new, id("SUDO_UID"), id("SUDO_GID"));
    }
    fs::write(path, text)
}
