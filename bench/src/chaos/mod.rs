//! `make bench B=chaos`: every part under traffic, while all that can go wrong does.
//!
//! A run has two halves. The first restarts daemons between the other faults. The second restarts none, so that
//! memory has time to grow. Then each check meets a fault that it must notice.

mod daemons;
mod faults;
mod junk;
mod leftovers;
mod network;
mod routes;
mod trial;

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use intercrop_lab::snapshots::{Drill, Method, Site};

use crate::figures::{Figures, Target};
use crate::rig::{Rig, each_part};
use faults::{FAULTS, RESTARTS};
use leftovers::Inventory;
use network::NODES;
use trial::Trial;

const CALLERS: usize = 4;
const LEAST_RESTARTS: usize = 50;
const NONE: Target = Target::AtMost(0.0);
const SOME: Target = Target::AtLeast(1.0);

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Part {
    Faults,
    Routes,
}

/// The largest of any daemon's memory.
#[derive(Default)]
struct Growth {
    ratio: f64,
    note: String,
    anonymous_mb: f64,
}

pub fn run(rig: &Rig, only: &[Part], figures: &mut Figures) -> Result<()> {
    each_part(only, |part| match part {
        Part::Faults => survive(rig, figures),
        Part::Routes => routes::measure(rig, figures),
    })
}

fn survive(rig: &Rig, figures: &mut Figures) -> Result<()> {
    let lab = rig.lab(&network::spec())?;
    let inventory = Inventory::take(&lab)?;
    let site = Site::start(&lab, &network::layout())?;
    let mut trial = Trial::start(rig, &site, inventory)?;
    let drill = Drill::start(&site, CALLERS)?;

    let (tally, growth) = thread::scope(|scope| {
        let halves = scope.spawn(|| restart(rig, &mut trial).and_then(|()| last(rig, &mut trial)));
        let tally = drill.check("--rate 100 --for 1h", |_| halves.is_finished());
        (tally, halves.join().expect("no fault panics"))
    });
    let (growth, tally) = (growth?, tally?);
    ensure!(tally.distinct > 0, "no snapshot was accepted: {:?}", tally.last_reason);
    let score = trial.take_score()?;
    let note = format!("of {} in {}", score.restart_sent, describe(&score.restarts));
    figures.add_with_target("restart_lost_packets", score.restart_lost as f64, NONE, note);
    let note = format!("of {} in {}", score.fault_sent, describe(&score.faults));
    figures.add("fault_lost_packets", score.fault_lost as f64, note);
    let note = format!("beside {} true ones", score.true_downs);
    figures.add_with_target("false_downs", score.false_downs as f64, NONE, note);
    let note =
        format!("of {} accepted, {} distinct; rejected: {}", tally.whole, tally.distinct, tally.causes());
    figures.add_with_target("inconsistent", tally.inconsistent as f64, NONE, note);
    tally.first_flaw.iter().for_each(|flaw| eprintln!("{flaw}"));
    figures.add_with_target("panics", score.panics as f64, NONE, "and any other end that was not asked for");
    figures.add_with_target("rss_growth", growth.ratio, Target::AtMost(1.05), growth.note);
    figures.add("heap_growth_mb", growth.anonymous_mb, "the most anonymous memory that a daemon gained");

    let polled = drill
        .check(&format!("{} --rate 200 --for 2s", Method::Polling.flags()), |tally| tally.inconsistent > 0)?;
    let note = format!("of {} taken by polling", polled.whole);
    figures.add_with_target("control_inconsistent", polled.inconsistent as f64, SOME, note);
    drop(drill);
    controls(&mut trial, figures)?;

    let (daemons, inventory) = trial.finish();
    let attached = inventory.in_nodes(&lab)?.len();
    figures.add_with_target("control_leftovers", attached as f64, SOME, "before `detach`");
    daemons.detach()?;
    drop(site);
    let mut left = inventory.in_nodes_at_rest(&lab)?;
    left.extend(inventory.after_lab_down(lab)?);
    left.iter().for_each(|thing| eprintln!("left over: {thing}"));
    figures.add_with_target("leftovers", left.len() as f64, NONE, "after `detach`, and after `lab down`");
    Ok(())
}

/// Every kind of restart meets every node, and every second one comes in the middle of a failover.
fn restart(rig: &Rig, trial: &mut Trial) -> Result<()> {
    let end = Instant::now() + rig.short_or_soak(Duration::ZERO, Duration::from_secs(15 * 60));
    for turn in (0..).take_while(|turn| *turn < LEAST_RESTARTS || Instant::now() < end) {
        let (node, pass) = (NODES[turn % NODES.len()], turn / NODES.len());
        let (name, restart) = RESTARTS[pass % RESTARTS.len()];
        let is_cut = (pass + turn) % 2 == 1;
        trial.restart(name, node, is_cut, restart).with_context(|| format!("{name} on {node}"))?;
        if turn % 5 == 0 {
            let (name, fault) = FAULTS[turn / 5 % FAULTS.len()];
            trial.fault(name, node, fault).with_context(|| format!("{name} on {node}"))?;
        }
    }
    for node in [network::EDGE, NODES[NODES.len() - 1]] {
        trial
            .restart("full disk", node, false, faults::fill_disk)
            .with_context(|| format!("full disk on {node}"))?;
    }
    Ok(())
}

/// A round of every fault on every node warms the daemons up, and in a soak a minute of rounds.
fn last(rig: &Rig, trial: &mut Trial) -> Result<Growth> {
    let round = |trial: &mut Trial| {
        FAULTS.iter().try_for_each(|&(name, fault)| {
            let each = |node| trial.fault(name, node, fault).with_context(|| format!("{name} on {node}"));
            NODES.into_iter().try_for_each(each)
        })
    };
    let end = Instant::now() + rig.short_or_soak(Duration::ZERO, Duration::from_secs(15 * 60));
    let warm_at = Instant::now() + rig.short_or_soak(Duration::ZERO, Duration::from_secs(60));
    let rounds_until = |trial: &mut Trial, end| loop {
        round(trial)?;
        if Instant::now() >= end {
            return anyhow::Ok(());
        }
    };
    rounds_until(trial, warm_at)?;
    let read = |trial: &Trial, node| {
        anyhow::Ok([trial.daemons.resident_mb(node)?, trial.daemons.anonymous_mb(node)?])
    };
    let (warm, began) = (NODES.map(|node| read(trial, node)), Instant::now());
    rounds_until(trial, end)?;
    let mut growth = Growth::default();
    for (node, warm) in NODES.into_iter().zip(warm) {
        let ([warm, warm_anonymous], [now, anonymous]) = (warm?, read(trial, node)?);
        growth.anonymous_mb = growth.anonymous_mb.max(anonymous - warm_anonymous);
        if now / warm > growth.ratio {
            growth.ratio = now / warm;
            growth.note =
                format!("the worst daemon, {node}: {warm:.1} to {now:.1} MB in {:.0?}", began.elapsed());
        }
    }
    Ok(growth)
}

fn controls(trial: &mut Trial, figures: &mut Figures) -> Result<()> {
    trial.restart("fresh start", network::ROUTER, true, faults::start_afresh)?;
    let lost = trial.take_score()?.restart_lost as f64;
    figures.add_with_target(
        "control_lost_packets",
        lost,
        SOME,
        "`detach` and a fresh start, with a link cut",
    );

    trial.fault("secret cut", network::EDGE, faults::cut_in_secret)?;
    let downs = trial.take_score()?.false_downs as f64;
    figures.add_with_target("control_false_downs", downs, SOME, "a cut that the count is not told of");

    let before = trial.daemons.resident_mb(network::ROUTER)?;
    trial.fault("more routes", network::ROUTER, faults::add_routes)?;
    let growth = trial.daemons.resident_mb(network::ROUTER)? / before;
    figures.add_with_target(
        "control_rss_growth",
        growth,
        Target::AtLeast(1.05),
        "a daemon is given more routes",
    );

    trial.fault("secret kill", network::ROUTER, faults::kill_in_secret)?;
    let panics = trial.take_score()?.panics as f64;
    figures.add_with_target("control_panics", panics, SOME, "a kill that the count is not told of");
    Ok(())
}

/// Such as `12 kill, 3 upgrade`.
fn describe(counts: &BTreeMap<&str, usize>) -> String {
    Vec::from_iter(counts.iter().map(|(name, count)| format!("{count} {name}"))).join(", ")
}
