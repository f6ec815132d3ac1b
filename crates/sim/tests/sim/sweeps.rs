//! Scenario files, sweeps, their store and their output.

use std::fs;
use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use intercrop_sim::scenario::built_in;
use intercrop_sim::sweep::{Mean, Options, Plan, Store, Summary};
use intercrop_wire::Size;
use proptest::prelude::*;

use crate::{assert_near, quick};

const SWEEP: &str = "
title = '<b>loads</b>'
duration = '200us'
topology = 'pair'
workload = [{ kind = 'poisson', name = 'mice', from = 'a', load = '1%' }]
[sweep]
seeds = 3
workload.mice.load = ['20%', '60%']
case.slow = { topology.rate = '10G' }
case.'=fast,\"1\"' = { 'topology.rate' = '400G' }
";
const MEMORY: Size = Size(100_000_000);

fn plan(path: &Path, text: &str, settings: &[&str]) -> Result<Plan> {
    Plan::parse(path, text, settings.iter().map(|setting| setting.parse()).collect::<Result<_>>()?)
}

/// The summary, and how many runs came from the store.
fn play_some(plan: &Plan, runs: Range<usize>, jobs: usize, store: Option<&Path>) -> Result<(Summary, usize)> {
    let (store, mut resumed) = (store.map(Store::open).transpose()?, 0);
    let summary =
        plan.play(&Options { runs, jobs, memory: MEMORY, store }, |progress| resumed = progress.resumed)?;
    Ok((summary, resumed))
}

fn play_all(text: &str, settings: &[&str]) -> Result<Summary> {
    let plan = plan(Path::new("test.toml"), text, settings)?;
    Ok(play_some(&plan, 0..plan.runs(), 2, None)?.0)
}

#[test]
fn each_point_gets_its_own_settings_and_the_command_line_wins() {
    let summary = play_all(SWEEP, &[]).unwrap();
    for (settings, gbps) in [
        (["case=slow", "workload.mice.load=60%"], 6.0),
        (["case==fast,\"1\"", "workload.mice.load=20%"], 80.0),
    ] {
        assert_near(summary.mean(&settings, "mice.throughput_gbps").unwrap(), gbps, 0.15);
    }
    let pinned = play_all(SWEEP, &["case=slow", "topology.rate=1T", "workload.1.load=50%", "seed=9"])
        .unwrap()
        .to_json();
    assert_eq!(pinned["points"][0]["runs"][0]["seed"], 9);
    assert_near(
        pinned["points"][0]["figures"]["mice.throughput_gbps"]["mean"].as_f64().unwrap(),
        500.0,
        0.05,
    );
}

#[test]
fn runs_played_apart_and_resumed_give_the_same_output_as_one_sweep() {
    let (directory, plan) = (tempfile::tempdir().unwrap(), plan(Path::new("test.toml"), SWEEP, &[]).unwrap());
    let store = Some(directory.path());
    let whole = play_some(&plan, 0..12, 1, None).unwrap().0.to_json();
    for run in [0, 4, 9, 11] {
        play_some(&plan, run..run + 1, 1, store).unwrap();
    }
    let damaged = fs::read_dir(directory.path()).unwrap().next().unwrap().unwrap().path();
    fs::write(damaged, "{\"version\":1,\"res").unwrap();
    for stored in [3, 12] {
        let (summary, resumed) = play_some(&plan, 0..12, 3, store).unwrap();
        assert_eq!((resumed, &summary.to_json()), (stored, &whole));
    }
}

#[test]
fn a_changed_setting_or_input_file_is_never_resumed() {
    let directory = tempfile::tempdir().unwrap();
    let text = "duration = '50us'\ntopology = 'pair'\nworkload = [{ kind = 'flows', sizes = 'sizes.txt', load = '9%' }]";
    let resumed = |sizes: &str, settings: &[&str]| {
        fs::write(directory.path().join("sizes.txt"), sizes).unwrap();
        let plan = plan(&directory.path().join("test.toml"), text, settings).unwrap();
        play_some(&plan, 0..plan.runs(), 1, Some(&directory.path().join("runs"))).unwrap().1
    };
    let counts =
        [("100 1", &[][..]), ("100 1", &["sweep.seeds=2"]), ("200 1", &[]), ("200 1", &["mtu=9000"])];
    assert_eq!(counts.map(|(sizes, settings)| resumed(sizes, settings)), [0, 1, 0, 0]);
}

#[test]
fn a_switchs_sources_count_as_inputs_however_they_are_included() {
    let directory = tempfile::tempdir().unwrap();
    let home = directory.path().join("the net");
    fs::create_dir_all(home.join("parts")).unwrap();
    let write = |name: &str, text: &str| fs::write(home.join(name), text).unwrap();
    write(
        "net.toml",
        "hosts = ['a', 'b']\nrouters = ['s']\nlinks = [['a', 's'], ['s', 'b']]
        p4 = [{ node = 's', program = 'main.p4r', commands = 'commands' }]",
    );
    write("main.p4r", "// \"unused.h\"\n#include \"parts/outer.p4\"\ncontrol ingress {}");
    // Both names are found beside the program, and not beside this file.
    write("parts/outer.p4", "#include \"parts/inner.p4\"\nreaction idle() {\n#include \"outer.h\"\n}");
    write("parts/inner.p4", "parser start { return ingress; }");
    write("outer.h", "#include \"inner.h\"");
    ["inner.h", "unused.h", "commands"].iter().for_each(|name| write(name, ""));
    let resumed = |settings: &[&str]| {
        let text = "duration = '1us'\ntopology = 'the net/net.toml'";
        let plan = plan(&directory.path().join("test.toml"), text, settings).unwrap();
        play_some(&plan, 0..1, 1, Some(&directory.path().join("runs"))).unwrap().1
    };
    assert_eq!(resumed(&[]), 0);
    for (name, text, expected) in [
        ("unused.h", "// changed", 1),
        ("parts/inner.p4", "parser start { return ingress; } // changed", 0),
        ("inner.h", "// changed", 0),
        ("commands", "# changed", 0),
    ] {
        write(name, text);
        assert_eq!(resumed(&[]), expected, "{name}");
    }
    assert_eq!(resumed(&["topology.rate=1G"]), 0, "the files are still found beside the topology");
}

#[test]
fn an_absurd_number_is_shown_short() {
    let error = play_all(SWEEP, &["sweep.switch.alpha=[-1e300]"]).err().unwrap();
    assert!(format!("{error:#}").matches("-1e300").count() == 2, "{error:#}");
}

#[test]
fn a_setting_ends_a_sweep_of_its_key_however_that_is_spelt() {
    let points = |setting| plan(Path::new("test.toml"), SWEEP, &[setting]).unwrap().points();
    let settings =
        ["workload.mice.load=5%", "workload.1.load=5%", "workload.*.load=5%", "workload.1.flows=2"];
    assert_eq!(settings.map(points), [2, 2, 2, 4]);
}

#[test]
fn a_cases_name_cannot_reach_the_terminal_with_an_escape() {
    let error = plan(Path::new("test.toml"), &format!("{SWEEP}case.\"\\u001b[2J\" = {{}}"), &[]).unwrap_err();
    assert!(format!("{error:#}").contains("control character"), "{error:#}");
}

#[test]
fn intervals_are_students() {
    assert_eq!(Mean::of(&[4.0]), Mean { mean: Some(4.0), ci95: None, seeds: 1 });
    assert_near(Mean::of(&[1.0, 2.0, 3.0]).ci95.unwrap(), 4.303 / 3f64.sqrt(), 1e-9);
    assert_near(Mean::of(&[-1.0, 1.0].repeat(8)).ci95.unwrap(), 2.131 / 15f64.sqrt(), 0.001);
}

#[test]
fn a_users_text_stays_text_in_csv_and_html() {
    let summary = play_all(SWEEP, &[]).unwrap();
    let csv = summary.to_csv();
    assert!(
        csv.starts_with("case,workload.mice.load,figure,mean,ci95,seeds\n\"'=fast,\"\"1\"\"\",20%,mice."),
        "{csv}"
    );
    let html = summary.to_report().to_string();
    assert!(html.contains("&#60;b&#62;loads") && !html.contains("<b>") && html.contains("class=\"interval"));
}

#[test]
fn every_shipped_scenario_resolves_at_every_point() {
    for (name, _) in built_in() {
        let plan = Plan::load(name, Vec::new()).unwrap();
        plan.check(0..plan.runs(), Size(2_000_000_000)).unwrap_or_else(|error| panic!("{error:#}"));
    }
}

const PLAIN: &str =
    "duration = '1ms'\ntopology = 'star'\nworkload = [{ kind = 'bulk', from = 'h1', to = 'h2', size = 9 }]\n";

#[test]
fn each_mistake_gets_one_line_that_names_it() {
    for (more, setting, cause) in [
        ("[switch]\nbufer = '1MB'", "mtu=1500", "test.toml:5: unknown field `bufer`"),
        ("", "switch.buffer=32Mb", "unknown unit"),
        ("", "topology.rate=2T", "1.6 Tbit/s"),
        ("", "workload.mice.size=1", "workload has no \"mice\"; it has bulk"),
        ("", "workload.bulk.load=5%", "load belongs to kind = constant or poisson or flows, not to bulk"),
        ("", "workload.bulk.to=h1", "the same node"),
        ("", "workload.bulk.from=h3..h99", "no node \"h99\""),
        ("", "workload.bulk.start=1ms", "does not come before the end"),
        ("", "workload.bulk.name=network", "reserved"),
        ("", "duration.x=1", "has no keys"),
        ("", "case=none", "there is no case=none"),
        ("[sweep]\nmtu = [1500, 5]", "seed=1", "run 2 (mtu=5 seed=1): mtu is 5"),
        ("[sweep]\nmtu = 1500", "seed=1", "needs a list"),
        ("[sweep]\nseeds = 60000\nmtu = [1500, 9000]", "warm-up=0s", "120000 runs"),
        ("measure.ports = [['h1', 'h2']]", "seed=1", "h1 has no link to \"h2\""),
    ] {
        let error = format!("{:#}", play_all(&format!("{PLAIN}{more}"), &[setting]).unwrap_err());
        assert!(error.contains(cause) && !error.contains('\n'), "{setting}: {error}");
    }
}

#[test]
fn a_run_that_would_exhaust_memory_is_refused_with_an_estimate() {
    let refusal = |settings: &[&str]| format!("{:#}", play_all(PLAIN, settings).unwrap_err());
    // A second of 84-byte frames at 1.6 Tbit/s is 2.4 billion packets.
    let flood = "workload=[{ kind = 'constant', from = 'h1', load = '100%', packet-size = 46 }]";
    let certain = refusal(&[flood, "topology.rate=1.6T", "topology.delay=1s", "duration=2s"]);
    assert!(certain.contains("would need about 300 GB") && certain.contains("may have 100 MB"), "{certain}");
    let overload = "workload=[{ kind = 'constant', to = 'h1', load = '100%', packet-size = 46 }]";
    let found = refusal(&[overload, "switch.buffer=2GB", "duration=100ms"]);
    assert!(found.contains("filled the 100 MB") && found.contains("at that pace"), "{found}");
    play_all(PLAIN, &[overload, "switch.buffer=1MB", "duration=200us"]).unwrap();
}

proptest! {
    #![proptest_config(quick())]

    #[test]
    fn any_value_under_any_key_is_played_or_refused_in_one_line(
        kind in prop::sample::select(vec![
            "kind = 'flows', size = 900, load = '1%'", "kind = 'poisson', rate = '1G'", "kind = 'incast', size = 9", "kind = 'bulk', transport = 'hull'",
        ]),
        key in "(workload\\.1\\.(size|flows|senders|every|rate|packets-per-s|start|stop|to)|switch\\.(buffer|alpha|mark-after)|transport\\.(max-window|gain|base-rtt)|warm-up|mtu|seed|shortest-paths|topology\\.(delay|servers))",
        value in "0|1|-1|nan|inf|1e300|9223372036854775807|0s|1ns|9999999h|1bit|h1|\\[\\]|\\{\\}",
    ) {
        let text = format!("duration = '20us'\ntopology = 'star'\nworkload = [{{ {kind} }}]");
        match play_all(&text, &[&format!("{key}={value}")]).map_err(|error| format!("{error:#}")) {
            Ok(summary) => prop_assert!(summary.mean(&[], "network.hops").is_some()),
            Err(error) => prop_assert!(error.starts_with("test.toml") && !error.contains('\n'), "{error}"),
        }
    }
}
