//! Types each guide's commands, from top to bottom.
//!
//! - Every line of an `sh` block runs, and every `$ ` line of a `console` block. A line whose prompt names a
//!   machine, as `leaf1$ ` does, is for a real network and does not.
//! - Output that the guide shows must be what is printed, apart from spacing and blank lines. `…` stands for any
//!   text in a line, and by itself for any lines.
//! - A block whose first line is a comment such as `# mine.toml` is added to that file.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use intercrop_lab::tools;
use intercrop_linux::require_root;
use intercrop_linux::testing::report_skipped;

use crate::page::{Page, Typed};
use crate::sandbox::Sandbox;

const ANY: &str = "…";
/// A reader types slowly enough for the network to settle. We repeat these, which only look, until it has.
const LOOKS: [&str; 4] = ["intercrop status", "intercrop events", "p4 table list", "snapshot take"];
const TIME_TO_SETTLE: Duration = Duration::from_secs(30);

#[test]
fn weave() {
    require_root!();
    walk("docs/weave.md");
}

#[test]
fn balancer() {
    require_root!();
    match ["nginx", "curl"].into_iter().find(|program| tools::find(program).is_err()) {
        Some(program) => report_skipped("guides::walks::balancer", &format!("{program} is missing")),
        None => walk("docs/balancer.md"),
    }
}

#[test]
fn snapshots() {
    require_root!();
    walk("docs/snapshots.md");
}

#[test]
fn p4() {
    require_root!();
    walk("docs/p4.md");
}

#[test]
fn p4r() {
    require_root!();
    walk("docs/p4r.md");
}

#[test]
fn lab() {
    require_root!();
    walk("docs/lab.md");
}

#[test]
fn sim() {
    walk("docs/sim.md");
}

fn walk(guide: &str) {
    let mut sandbox = Sandbox::new();
    let mut commands = Vec::new();
    for block in Page::read(Path::new(guide)).blocks {
        let is_known = ["sh", "console", "toml", "p4", "stf"].contains(&block.language.as_str());
        assert!(is_known, "{}: label this block, so that it is clear whether it runs", block.place);
        if let Some(name) = block.file_name() {
            let mut file = File::options().create(true).append(true).open(sandbox.path(name)).unwrap();
            file.write_all(block.text.as_bytes()).unwrap();
        }
        for typed in block.typed().into_iter().filter(|typed| !typed.names_a_machine) {
            type_in(&mut sandbox, &block.place, &typed);
            commands.push(typed.command);
        }
    }
    assert!(!commands.is_empty(), "{guide} has nothing to type");
    if commands.iter().any(|command| command.starts_with("sudo ")) {
        assert_eq!(sandbox.run("intercrop lab list").output, "", "{guide} leaves a lab up");
    }
}

fn type_in(sandbox: &mut Sandbox, place: &str, Typed { command, shown_output, .. }: &Typed) {
    let shown = shown_output.join("\n");
    let only_looks = LOOKS.iter().any(|look| command.contains(look));
    let started = Instant::now();
    loop {
        let outcome = sandbox.run(command);
        let printed = outcome.output;
        assert!(outcome.succeeded, "{place}: `{command}` failed:\n{printed}");
        if shown.is_empty() || is_as_shown(&shown, &printed) {
            return;
        }
        assert!(
            only_looks && started.elapsed() < TIME_TO_SETTLE,
            "{place}: `{command}` printed\n{printed}\nbut the guide shows\n{shown}"
        );
        thread::sleep(Duration::from_millis(200));
    }
}

fn is_as_shown(shown: &str, printed: &str) -> bool {
    let lines = |text: &str| -> Vec<String> {
        let folded = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
        folded.filter(|line| !line.is_empty()).collect()
    };
    lines_match(&lines(shown), &lines(printed))
}

fn lines_match(shown: &[String], printed: &[String]) -> bool {
    match (shown, printed) {
        ([any, rest @ ..], _) if any == ANY => {
            (0..=printed.len()).any(|at| lines_match(rest, &printed[at..]))
        }
        ([shown, rest @ ..], [printed, more @ ..]) => line_matches(shown, printed) && lines_match(rest, more),
        _ => shown.is_empty() && printed.is_empty(),
    }
}

fn line_matches(shown: &str, printed: &str) -> bool {
    let Some((start, rest)) = shown.split_once(ANY) else { return shown == printed };
    printed.strip_prefix(start).is_some_and(|tail| {
        (0..=tail.len()).filter_map(|at| tail.get(at..)).any(|end| line_matches(rest, end))
    })
}

#[test]
fn only_spacing_and_what_is_left_out_may_differ() {
    let printed = "eth1: up for 3 µs\n\n  peer   spine1\n  lost   0\n";
    for shown in ["eth1: up for …\npeer spine1\nlost 0", "…\npeer …1\n…", "…\nlost 0\n…"] {
        assert!(is_as_shown(shown, printed), "{shown}");
    }
    for shown in
        ["eth1: down for …\n…", "eth1: …\nlost 0", "…\npeer spine1", "…\nlost 0\nmore", "…\npeer …2\n…"]
    {
        assert!(!is_as_shown(shown, printed), "{shown}");
    }
}
