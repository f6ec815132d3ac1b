//! Finding and running clang.

use std::env;
use std::fs::File;
use std::io::{ErrorKind, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use intercrop_p4::Options;
use intercrop_wire::file::read_text;
use nix::sys::memfd::{MFdFlags, memfd_create};

const CLANGS: [&str; 2] = ["clang-19", "clang"];
const SHOWN_ERRORS: usize = 20;

/// What clang made, or else all that it printed. Both stay in memory, so a kill leaves no file behind.
pub type Built = std::result::Result<Vec<u8>, String>;

pub fn compile(c: &str, flags: &[&str]) -> Result<Built> {
    step(c.as_bytes(), &["-x", "c", "-", "-c", "-o", "-"], flags)
}

/// Compiles, and links a shared library.
pub fn link(c: &str, flags: &[&str]) -> Result<Built> {
    // A linker seeks in its files, so it needs paths. GNU's writes in place, where others rename.
    let files = ["-shared", "-fuse-ld=bfd", "/proc/self/fd/0", "-o", "/proc/self/fd/1"];
    compile(c, flags)?.map_or_else(|complaint| Ok(Err(complaint)), |object| step(&object, &files, flags))
}

fn step(input: &[u8], files: &[&str], flags: &[&str]) -> Result<Built> {
    // It looks here first for an include, and nobody can put one here.
    let folder = Path::new("/proc/self/fdinfo");
    ensure!(folder.exists(), "cannot run clang: /proc is not mounted");
    let (source, mut object) = (file_in_memory(input)?, file_in_memory(&[])?);
    let run = |clang: &str| {
        Command::new(clang)
            .args(["-std=gnu11", "-fno-strict-aliasing", "-w", "-fdebug-compilation-dir=."])
            .args(files)
            .args(flags)
            .current_dir(folder)
            .stdin(source.try_clone()?)
            .stdout(object.try_clone()?)
            .output()
    };
    let chosen = env::var("CLANG").ok();
    let candidates = chosen.as_deref().map_or(CLANGS.to_vec(), |chosen| vec![chosen]);
    let found = candidates
        .into_iter()
        .map(run)
        .find(|result| !result.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound));
    let output = found
        .context("clang is missing: install clang-19, or name a clang in CLANG")?
        .context("cannot run clang")?;
    if !output.status.success() {
        return Ok(Err(String::from_utf8_lossy(&output.stderr).into_owned()));
    }
    let mut bytes = Vec::new();
    object.rewind().and_then(|()| object.read_to_end(&mut bytes)).context("cannot read what clang built")?;
    Ok(Ok(bytes))
}

pub(crate) fn file_in_memory(bytes: &[u8]) -> Result<File> {
    let file = memfd_create(c"p4", MFdFlags::MFD_CLOEXEC).context("cannot make a file in memory")?;
    let file = File::from(file);
    file.write_all_at(bytes, 0).context("cannot write a file in memory")?;
    Ok(file)
}

/// Whether there is a clang that builds eBPF and shared libraries.
pub fn check_clang() -> Result<()> {
    let built = compile("int f(void) { return 0; }", &["-target", "bpfel", "-mcpu=v3"])?;
    built.map_err(|_| anyhow!("this clang cannot build eBPF: install clang-19, or name a clang in CLANG"))?;
    let linked = link("#include <stdio.h>", &[])?;
    linked.map(drop).map_err(|_| anyhow!("clang cannot build reactions: install binutils and libc6-dev"))
}

/// The reactions of the program at `path`, as a shared library.
pub fn build_reactions(c: &str, path: &Path, options: &Options) -> Result<Vec<u8>> {
    const FLAGS: [&[&str]; 4] = [
        &[
            "-O2",
            "-fPIC",
            "-fwrapv",
            // So that the linker, too, can name a line. Older ones misread later versions.
            "-gdwarf-4",
            "-fno-caret-diagnostics",
            "-fno-show-column",
            "-fno-spell-checking",
        ],
        // As lenient as the compilers that published programs were written for.
        &[
            "-Wno-int-conversion",
            "-Wno-implicit-int",
            "-Wno-incompatible-function-pointer-types",
            "-Wno-return-mismatch",
        ],
        // A mistake should stop the C where it is made, before it damages anything.
        &[
            "-fsanitize=array-bounds",
            "-fno-sanitize-recover=array-bounds",
            "-fno-sanitize-link-runtime",
            "-D_FORTIFY_SOURCE=2",
        ],
        &[
            "-fstack-protector-strong",
            "-fstack-clash-protection",
            "-fno-delete-null-pointer-checks",
            "-fno-finite-loops",
        ],
    ];
    const WRAPPED: [&str; 8] =
        ["gettimeofday", "exit", "_exit", "_Exit", "malloc", "calloc", "realloc", "free"];
    let mut own = vec!["-lm".into(), format!("-Wl,-Bsymbolic,-z,defs,--wrap={}", WRAPPED.join(",--wrap="))];
    let folders = path.parent().into_iter().chain(options.include_dirs.iter().map(|folder| folder.as_path()));
    for folder in folders {
        own.push(format!("-I{}", env::current_dir()?.join(folder).display()));
    }
    own.extend(options.defines.iter().map(|define| format!("-D{define}")));
    let flags: Vec<_> = FLAGS.concat().into_iter().chain(own.iter().map(String::as_str)).collect();
    link(c, &flags)?
        .map_err(|complaint| anyhow!("the C of {} does not build\n{}", path.display(), explain(&complaint)))
}

/// Quotes the user's own lines, since clang saw them with P4R's words replaced.
fn explain(complaint: &str) -> String {
    let describe = |line: &str| {
        let unlinked = line.split_once(": undefined reference to ").map(|(place, name)| {
            let place = place.rsplit(": ").next().unwrap_or(place).trim_start_matches("./");
            let place = place.split(":(").next().unwrap_or(place);
            format!("{place}: error: no library has `{}`", name.trim_matches(['`', '\'']))
        });
        let line = unlinked.as_deref().unwrap_or(line);
        let (place, _) = line.split_once(": error: ").or(line.split_once(": fatal error: "))?;
        let (file, number) = place.rsplit_once(':').unwrap_or_default();
        let text = Some(Path::new(file)).filter(|file| file.is_file()).and_then(|file| read_text(file).ok());
        let quoted = text.and_then(|text| {
            Some(text.lines().nth(number.parse::<usize>().ok()?.checked_sub(1)?)?.to_owned())
        });
        let quoted = quoted.map(|line| format!("\n    {:.120}", line.replace(char::is_control, " ").trim()));
        Some(line.replace(char::is_control, "?") + &quoted.unwrap_or_default())
    };
    // After a failure clang tries to remove its output, which is no file on disk.
    let lines = complaint.lines().filter(|line| !line.contains("unable to remove file"));
    let mut errors: Vec<_> = lines.filter_map(describe).take(SHOWN_ERRORS).collect();
    errors.dedup();
    if errors.is_empty() { complaint.trim().to_owned() } else { errors.join("\n") }
}
