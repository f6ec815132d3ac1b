//! What is done to a node. Whatever a fault cuts, the trial heals.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use intercrop_datapath::Chains;
use intercrop_lab::fault::{Effect, Place};
use intercrop_lab::topology::Family;
use intercrop_lab::{interrupt, tools};
use intercrop_linux::Netlink;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::signal::Signal;

use super::daemons::PATIENCE;
use super::junk;
use super::network::{self, CONTROLLER};
use super::trial::{Fault, Trial};

/// Of a daemon's start, in which a kill may come.
const START_MS: u64 = 600;

/// Upgrades come twice, so that each node goes to the other build and back.
pub const RESTARTS: [(&str, Fault); 5] = [
    ("kill", |trial, node| replace(trial, node, Signal::SIGKILL)),
    ("upgrade", upgrade),
    ("restart", |trial, node| replace(trial, node, Signal::SIGTERM)),
    ("kill while upgrading", kill_while_upgrading),
    ("upgrade", upgrade),
];

pub const FAULTS: [(&str, Fault); 5] = [
    ("freeze", freeze),
    ("flap", flap),
    ("reload", reload),
    ("bad reload", reload_badly),
    ("junk", junk::send),
];

fn replace(trial: &mut Trial, node: &'static str, signal: Signal) -> Result<()> {
    trial.daemons.end(node, signal)?;
    interrupt::sleep(Duration::from_millis(fastrand::u64(..50)))?;
    trial.daemons.start(node)
}

fn upgrade(trial: &mut Trial, node: &'static str) -> Result<()> {
    trial.daemons.change_build(node)?;
    replace(trial, node, Signal::SIGTERM)
}

fn kill_while_upgrading(trial: &mut Trial, node: &'static str) -> Result<()> {
    trial.daemons.end(node, Signal::SIGKILL)?;
    trial.daemons.change_build(node)?;
    trial.daemons.launch(node)?;
    match fastrand::bool() {
        true => interrupt::sleep(Duration::from_millis(fastrand::u64(..START_MS)))?,
        false => await_handover(trial, node)?,
    }
    replace(trial, node, Signal::SIGKILL)
}

/// Returns as soon as a port has another program, which is the worst moment for a kill.
fn await_handover(trial: &Trial, node: &'static str) -> Result<()> {
    let ([(_, port), _], began) = (network::link_at(node), Instant::now());
    trial.lab.netns(node)?.run(|| {
        let port = Netlink::open()?.link_by_name(&port)?.context("the port has gone")?.index;
        let mut chains = Chains::open()?;
        let mut newest = || anyhow::Ok(chains.attached(port)?.iter().map(|it| it.program_id).max());
        let before = newest()?;
        while newest()? == before && began.elapsed() < PATIENCE {
            thread::sleep(Duration::from_micros(100));
        }
        Ok(())
    })?
}

/// A link fails while the daemon is frozen.
fn freeze(trial: &mut Trial, node: &'static str) -> Result<()> {
    trial.daemons.signal(node, Signal::SIGSTOP)?;
    let noticed = trial.cut(node).and_then(|ends| trial.await_down(&ends[1..]));
    trial.daemons.signal(node, Signal::SIGCONT).and(noticed)
}

/// The node's port loses its carrier, and the far end only the frames.
fn flap(trial: &mut Trial, node: &'static str) -> Result<()> {
    let ends = trial.condemn(node);
    trial.lab.set_carrier(node, &ends[0].1, false)?;
    trial.await_down(&ends).and(trial.lab.set_carrier(node, &ends[0].1, true))
}

fn try_reload(trial: &mut Trial, node: &str, text: impl AsRef<[u8]>) -> Result<bool> {
    fs::write(trial.daemons.file(node), text)?;
    let status = trial.daemons.intercrop(node)?.arg("reload").output()?.status;
    Ok(trial.daemons.judge(status))
}

/// A gateway's weights change. The other files are read again as they are.
fn reload(trial: &mut Trial, node: &'static str) -> Result<()> {
    let text = fs::read_to_string(trial.daemons.file(node))?;
    let [from, to] =
        if text.contains("weight = 1") { ["weight = 1", "weight = 2"] } else { ["weight = 2", "weight = 1"] };
    ensure!(try_reload(trial, node, text.replace(from, to))?, "a good file was refused");
    Ok(())
}

fn reload_badly(trial: &mut Trial, node: &'static str) -> Result<()> {
    let text = fs::read_to_string(trial.daemons.file(node))?;
    let cut_short = text.rfind(" = ").map_or("", |end| &text[..end]);
    let (misspelt, no_such_link) =
        (text.replace("hold =", "hodl ="), text.replace("links = [", "links = ['none', "));
    for bad in [cut_short.as_bytes(), misspelt.as_bytes(), no_such_link.as_bytes(), &junk::noise(2000), b""] {
        ensure!(
            !try_reload(trial, node, bad)?,
            "a bad file was taken: {:.200}",
            String::from_utf8_lossy(bad)
        );
    }
    Ok(fs::write(trial.daemons.file(node), text)?)
}

/// A daemon starts with its log and its temporary files on a full disk, to which commands write too.
/// Each may refuse, but no packet may suffer, and a snapshot file must stay readable.
pub fn fill_disk(trial: &mut Trial, node: &'static str) -> Result<()> {
    let (_disk, folder) = small_disk(trial)?;
    let (file, filler) = (folder.join("snapshots.jsonl"), folder.join("filler"));
    let snapshot = |trial: &mut Trial, verb| {
        let mut command = trial.site.snapshot(verb)?;
        let status = command
            .args(if verb == "watch" { &["--rate=200", "--for=2s"][..] } else { &[] })
            .arg("--out")
            .arg(&file)
            .output()?
            .status;
        anyhow::Ok(trial.daemons.judge(status))
    };
    ensure!(snapshot(trial, "take")?, "no snapshot could be taken");
    let log = File::create(folder.join("log"))?;
    let filled = io::copy(&mut io::repeat(0).take(1 << 21), &mut File::create(&filler)?);
    ensure!(filled.is_err_and(|error| error.kind() == io::ErrorKind::StorageFull), "the disk is not full");

    ensure!(!snapshot(trial, "watch")?, "`snapshot watch` did not report the full disk");
    let status = trial
        .daemons
        .intercrop(node)?
        .arg("status")
        .stdout(log.try_clone()?)
        .stderr(Stdio::null())
        .status()?;
    ensure!(!trial.daemons.judge(status), "`status` did not report the full disk");
    trial.daemons.end(node, Signal::SIGTERM)?;
    let mut command = trial.daemons.run_command(node)?;
    let mut daemon = command.env("TMPDIR", &folder).stdout(log.try_clone()?).stderr(log).spawn()?;
    let waited = interrupt::wait_for(PATIENCE, || {
        Ok(daemon.try_wait()?.is_some() || trial.lab.quick_status(node).is_ok())
    });
    match daemon.try_wait()? {
        Some(status) => drop(trial.daemons.judge(status)),
        None => daemon.kill().and_then(|()| daemon.wait()).map(drop)?,
    }
    waited?;

    fs::remove_file(filler)?;
    trial.daemons.start(node)?;
    ensure!(snapshot(trial, "take")?, "no snapshot could be added once there was room");
    tools::output(trial.lab.intercrop(CONTROLLER)?.args(["snapshot", "show"]).arg(&file), "").map(drop)
}

/// A tmpfs of 1 MiB that is mounted nowhere, so it goes with the file, however this process ends.
fn small_disk(trial: &Trial) -> Result<(File, PathBuf)> {
    let place = tempfile::tempdir_in(trial.lab.scratch_path(""))?;
    mount(Some("tmpfs"), place.path(), Some("tmpfs"), MsFlags::empty(), Some("size=1m"))?;
    let disk = File::open(place.path());
    umount2(place.path(), MntFlags::MNT_DETACH)?;
    let disk = disk?;
    let path = format!("/proc/{}/fd/{}", std::process::id(), disk.as_raw_fd());
    Ok((disk, path.into()))
}

// The controls.

pub fn start_afresh(trial: &mut Trial, node: &'static str) -> Result<()> {
    trial.daemons.end(node, Signal::SIGTERM)?;
    tools::output(trial.daemons.intercrop(node)?.arg("detach"), "")?;
    trial.daemons.start(node)
}

pub fn cut_in_secret(trial: &mut Trial, node: &'static str) -> Result<()> {
    let ends = network::link_at(node);
    trial.lab.fault(Effect::Cut, Place::Link(node, &ends[0].1))?;
    trial.await_down(&ends)
}

pub fn kill_in_secret(trial: &mut Trial, node: &'static str) -> Result<()> {
    trial.daemons.signal(node, Signal::SIGKILL)?;
    interrupt::sleep(Duration::from_millis(200))
}

pub fn add_routes(trial: &mut Trial, node: &'static str) -> Result<()> {
    let topology = trial.lab.topology();
    let hop = topology.next_hop(topology.lane(node, CONTROLLER)?, Family::Ipv4);
    let route = |number: u32| format!("route add 100.64.{}.{} {hop}", number / 256, number % 256);
    tools::batch(Some(trial.lab.netns(node)?), "ip", &Vec::from_iter((0..30_000).map(route)))
}
