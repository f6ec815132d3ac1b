//! The commands that need no root. Where the test has it, they run as nobody.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use tempfile::TempDir;

use crate::{BINARY, examples, is_refused, succeeds};

const NOBODY: u32 = 65534;

fn home() -> TempDir {
    let home = TempDir::new().unwrap();
    fs::set_permissions(&home, Permissions::from_mode(0o777)).unwrap();
    for file in ["headers.p4", "router.p4", "router.stf", "learning.p4"] {
        fs::copy(examples().join(file), home.path().join(file)).unwrap();
    }
    // Another process copies it, so that no thread of ours holds it open for writing while it runs.
    succeeds(Command::new("cp").arg(BINARY).arg(home.path()));
    home
}

fn intercrop(home: &TempDir, words: &str) -> Command {
    let mut command = Command::new(home.path().join("intercrop"));
    command.current_dir(home).env("TMPDIR", home.path()).args(words.split(' '));
    if nix::unistd::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

#[test]
fn a_woven_program_builds_for_tc_alone() {
    let (home, program) = (home(), examples().join("../woven/queries.p4"));
    succeeds(Command::new(BINARY).current_dir(&home).args(["p4", "build", "-o", "."]).arg(program));
    assert_eq!(["queries.tc.o", "queries.xdp.o"].map(|file| home.path().join(file).exists()), [true, false]);
}

#[test]
fn a_user_without_root_checks_builds_and_tests() {
    let home = home();
    assert!(
        succeeds(&mut intercrop(&home, "p4 check router.p4"))
            .starts_with("router.p4 is valid: 3 headers, 3 tables")
    );
    assert_eq!(
        succeeds(&mut intercrop(&home, "p4 build router.p4 -o out")),
        "out/router.c\nout/router.tc.o\nout/router.so\nout/router.xdp.o\n"
    );
    assert!(fs::read(home.path().join("out/router.tc.o")).unwrap().starts_with(b"\x7fELF"));
    let traced = succeeds(&mut intercrop(&home, "p4 test --native --trace router.p4 router.stf"));
    assert!(
        traced.contains("  table routes ipv4.dst_addr=10.0.2.1: entry 1, forward\negress for port 2\n"),
        "{traced}"
    );
    assert!(
        is_refused(&mut intercrop(&home, "p4 test router.p4 router.stf"))
            .contains("--native needs neither root")
    );

    let script = fs::read_to_string(home.path().join("router.stf")).unwrap();
    fs::write(home.path().join("wrong.stf"), script.replacen("expect 2 02", "expect 2 03", 1)).unwrap();
    assert!(
        is_refused(&mut intercrop(&home, "p4 test --native router.p4 wrong.stf"))
            .contains("they differ at byte 0")
    );
}

#[test]
fn byte_counters_include_a_frame_checksum_on_request() {
    let home = home();
    let program = "parser start { return ingress; } counter c { type : bytes; instance_count : 1; }
        action a() { count(c, 0); drop(); } table t { actions { a; } default_action : a(); } control ingress { apply(t); }";
    fs::write(home.path().join("c.p4"), program).unwrap();
    fs::write(home.path().join("c.stf"), "packet 0 010203\r\ncheck_counter c(0) bytes == 7\r\n").unwrap();
    succeeds(&mut intercrop(&home, "p4 test --native --count-fcs c.p4 c.stf"));
    assert!(
        is_refused(&mut intercrop(&home, "p4 test --native c.p4 c.stf"))
            .contains("c.stf:2: c(0) bytes is 3, not == 7")
    );
}

#[test]
fn bad_input_is_refused_before_the_machine_is_touched() {
    let home = home();
    fs::write(home.path().join("bad.commands"), "# one\ntable_indirect_add routes 10.0.0.0/33 => 0\n")
        .unwrap();
    fs::write(
        home.path().join("good.toml"),
        "[p4]\nprogram = 'router.p4'\nports = { 1 = 'a', 2 = 'b' }\nrates = { 2 = '1Gbit' }\n",
    )
    .unwrap();
    assert_eq!(
        succeeds(&mut intercrop(&home, "check good.toml")),
        "valid: instance default would run router.p4 on 2 ports\n"
    );
    for (words, complaint) in [
        ("p4 check absent.p4", "cannot read absent.p4"),
        ("p4 check router.p4 -D ipv4=3", "router.p4 has"),
        ("p4 run router.p4 --port a", "must look like 1=eth1"),
        ("p4 run router.p4 --port 509=a", "they go from 0 to 508"),
        ("p4 run router.p4 --port 1=a --port 01=b", "port 1 is given twice"),
        ("p4 run router.p4 --port 1=a --port 2=a", "a is given for two ports"),
        ("p4 run router.p4 --port 1=a --rate 2=1Gbit", "port 2 has a rate but no interface"),
        (
            "p4 run router.p4 --port 1=a --commands bad.commands",
            "bad.commands:2: ipv4.dst_addr: the prefix length",
        ),
        ("p4 run learning.p4 --port 1=a --xdp", "which XDP cannot"),
    ] {
        let printed = is_refused(&mut intercrop(&home, words));
        assert!(printed.contains(complaint), "{words}: {printed}");
    }
}
