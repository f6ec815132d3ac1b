//! STF scripts: our own, and the public ones where they lie beside the checkout.

use std::fs;
use std::path::{Path, PathBuf};

use intercrop_datapath::{InstanceName, Part};
use intercrop_linux::testing::{report_skipped, require_root};
use intercrop_p4::control::{Controller, TestDevice};
use intercrop_p4::{Options, stf};
use intercrop_switch::{Compiled, Target};

use crate::{evaluator, in_parallel, kernel, native};

const HERE: &str = env!("CARGO_MANIFEST_DIR");

fn scripts_in(folder: &Path) -> Vec<PathBuf> {
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let scripts: Vec<_> =
        files.filter(|path| path.extension().is_some_and(|suffix| suffix == "stf")).collect();
    assert!(!scripts.is_empty(), "{} has no scripts", folder.display());
    scripts
}

fn own() -> Vec<PathBuf> {
    ["tests/programs", "../../examples/p4"]
        .iter()
        .flat_map(|folder| scripts_in(&Path::new(HERE).join(folder)))
        .collect()
}

fn public() -> Vec<PathBuf> {
    let beside = Path::new(HERE).join("../../../shared/p4/conformance");
    let folder = std::env::var_os("INTERCROP_P4_CONFORMANCE").map_or(beside, PathBuf::from);
    if !folder.is_dir() {
        report_skipped("the public P4 tests", "no folder of them; name one in INTERCROP_P4_CONFORMANCE");
        return Vec::new();
    }
    scripts_in(&folder)
}

fn pass<D: TestDevice>(scripts: Vec<PathBuf>, start: fn(&Compiled) -> Controller<D>) {
    in_parallel(scripts.into_iter(), |script| {
        let compiled = Compiled::read(&script.with_extension("p4"), &Options::default())
            .unwrap_or_else(|error| panic!("{error}"));
        let outcome = stf::run(
            &mut start(&compiled),
            &script.display().to_string(),
            &fs::read_to_string(&script).unwrap(),
        )
        .unwrap();
        assert!(outcome.differences.is_empty(), "{}", outcome.differences.join("\n"));
        assert!(outcome.checks > 0, "{} checks nothing", script.display());
    });
}

#[test]
fn scripts_pass_on_the_evaluator() {
    pass([own(), public()].concat(), evaluator);
}

#[test]
fn scripts_pass_natively() {
    pass([own(), public()].concat(), native);
}

#[test]
fn scripts_pass_in_the_kernel() {
    require_root!();
    pass([own(), public()].concat(), kernel);
}

/// A small program that the verifier refuses is built again as a large one, which would hide the loss of speed.
#[test]
fn the_timed_examples_load_at_the_first_attempt() {
    require_root!();
    let builds = ["router.p4", "firewall.p4"].map(|file| [(file, Target::Tc), (file, Target::Xdp)]);
    in_parallel(builds.into_iter().flatten(), |(file, target)| {
        let path = Path::new(HERE).join("../../examples/p4").join(file);
        let compiled = Compiled::read(&path, &Options::default()).unwrap();
        assert!(!compiled.generated.is_split);
        Part::load(&compiled.build(target, false).unwrap(), &InstanceName::default(), 0, None).unwrap();
    });
}

#[test]
fn every_kind_of_difference_fails_a_script() {
    let compiled =
        Compiled::read(&Path::new(HERE).join("tests/programs/registers.p4"), &Options::default()).unwrap();
    let echo = "packet 0 00 00 00000000\n";
    for (lines, complaint) in [
        ("expect 0 00 01", "they differ at byte 1"),
        ("expect 0 00 00 $", "they differ at byte 2"),
        ("expect 0 00 00 00000000 **", "they differ at byte 6"),
        ("expect 0\nexpect 1 00", "port 1 did not send this"),
        ("", "a packet that was not expected"),
        ("expect 0\ncheck_register totals(0) == 1", "totals(0) is 0, not == 1"),
        ("expect 0\ncheck_drops ingress > 0", "ingress is 0, not > 0"),
    ] {
        let differences =
            stf::run(&mut evaluator(&compiled), "t.stf", &format!("{echo}{lines}")).unwrap().differences;
        assert!(matches!(&differences[..], [only] if only.contains(complaint)), "{lines}: {differences:?}");
    }
}
