//! The Debian package, unpacked and used away from the source tree.

use std::fs;
use std::process::Command;

use intercrop_lab::tools;

use crate::support::*;

#[test]
fn the_package_has_a_working_binary_manuals_and_a_valid_configuration() {
    require_program!("dpkg-shlibdeps");
    let home = tempfile::tempdir().unwrap();
    let run = |command: &mut Command| tools::output(command.current_dir(&home), "").unwrap();
    let package = run(Command::new(source("scripts/deb.sh")).args([BINARY, "."]));
    run(Command::new("dpkg-deb").args(["-x", package.trim(), "."]));
    let intercrop =
        |words: &str| run(Command::new(home.path().join("usr/bin/intercrop")).args(words.split(' ')));

    assert!(intercrop("sim fat-tree --print").contains("[topology]"));
    // Its includes are in the binary, and it builds with no room for temporary files.
    let mut build = Command::new(home.path().join("usr/bin/intercrop"));
    let example = "usr/share/doc/intercrop/examples/p4/router.p4";
    run(build.env("TMPDIR", "missing").args(["p4", "build", example, "-o", "built"]));
    for linked in ["packaging/alerts.yml", "crates/member/include/intercrop_member.h"] {
        assert!(home.path().join("usr/share/doc/intercrop").join(linked).is_file(), "{linked}");
    }
    let page = run(Command::new("zcat").arg("usr/share/man/man1/intercrop-weave.1.gz"));
    assert!(page.contains(r"\-\-tick"), "{page}");
    let complete =
        ". usr/share/bash-completion/completions/intercrop; COMP_WORDS=(intercrop doc) COMP_CWORD=1
        _intercrop intercrop doc intercrop; echo $COMPREPLY";
    assert_eq!(run(Command::new("bash").args(["-c", complete])), "doctor\n");

    let commented = fs::read_to_string(home.path().join("etc/intercrop/intercrop.toml")).unwrap();
    let settings = commented.lines().filter(|line| !line.starts_with("# "));
    let all: String = settings.map(|line| format!("{}\n", line.trim_start_matches('#'))).collect();
    fs::write(home.path().join("all.toml"), all).unwrap();
    let verdict = intercrop("check all.toml");
    assert!(verdict.contains("eth2"), "{verdict}");
}
