//! One namespace, and the `intercrop` commands that a user runs in it.

use std::fs;
use std::io::Write;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::thread;

use intercrop_datapath::{Attached, Chains};
use intercrop_linux::Netns;
use intercrop_linux::testing::shell;
use intercrop_weave::event::{Event, LinkState};
use intercrop_weave::loss::{Direction, Loss};
use intercrop_weave::status::{LinkStatus, Status};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::NamedTempFile;

use super::eventually;

pub const BINARY: &str = env!("CARGO_BIN_EXE_intercrop");
/// Of the names of the clock's interfaces.
pub const CLOCK_PREFIX: &str = "icclk";
const DEADLINE: &str = "2m";

/// Clocks that share a CPU stall together, so a busy machine takes no link down.
static CLOCK_CPU: LazyLock<usize> = LazyLock::new(|| nix::sched::sched_getcpu().unwrap());

#[derive(Clone)]
pub struct Node {
    pub name: String,
    pub netns: Netns,
    /// The value of `INTERCROP_HOOKS`.
    pub hooks: &'static str,
}

/// A command that goes on running. It is killed when dropped, and shows its output if the test failed.
pub struct Daemon {
    label: String,
    child: Child,
    output: NamedTempFile,
}

impl Node {
    /// In a namespace that ends with the last of its handles.
    pub fn alone(name: &str, hooks: &'static str) -> Self {
        Self { name: name.into(), netns: Netns::create_anonymous().unwrap(), hooks }
    }

    /// Joins this node to `other` by a veth pair, with no wire between.
    pub fn plug_into(&self, other: &Self, port: &str) {
        self.sh(&format!(
            "ip link add {port} up type veth peer {port} netns {}",
            other.netns.path().display()
        ));
        other.sh(&format!("ip link set dev {port} up"));
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        shell(&self.netns, script)
    }

    pub fn intercrop(&self, words: &str) -> Command {
        let mut command = self.netns.command(BINARY);
        command.env("INTERCROP_HOOKS", self.hooks).args(words.split_whitespace());
        command
    }

    /// What a command that must succeed prints.
    #[track_caller]
    pub fn ask(&self, words: &str) -> String {
        let output = self.intercrop(words).output().unwrap();
        assert!(output.status.success(), "{}: intercrop {words}: {output:?}", self.name);
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn spawn(&self, words: &str) -> Daemon {
        self.spawn_command(self.intercrop(words), words)
    }

    pub fn spawn_command(&self, mut command: Command, words: &str) -> Daemon {
        let output = NamedTempFile::new().unwrap();
        let log = || output.as_file().try_clone().unwrap();
        let child = command.stdin(Stdio::null()).stdout(log()).stderr(log()).spawn().unwrap();
        Daemon { label: format!("{}: intercrop {words}", self.name), child, output }
    }

    /// Starts `intercrop weave`, and does not wait for it.
    pub fn launch(&self, words: &str) -> Daemon {
        self.launch_under("", words)
    }

    /// The same, by way of a command that becomes its last arguments.
    pub fn launch_under(&self, wrapper: &str, words: &str) -> Daemon {
        self.launch_command(wrapper, &format!("weave {words}"))
    }

    /// Starts another command whose last words are `--weave` and its own.
    pub fn launch_beside(&self, words: &str) -> Daemon {
        self.launch_command("", words)
    }

    fn launch_command(&self, wrapper: &str, words: &str) -> Daemon {
        let words = format!("{words} --deadline {DEADLINE} --clock-cpu {}", *CLOCK_CPU);
        let mut command = self.netns.command("env");
        command.env("INTERCROP_HOOKS", self.hooks).args(wrapper.split_whitespace());
        command.arg(BINARY).args(words.split_whitespace());
        self.spawn_command(command, &words)
    }

    #[track_caller]
    pub fn weave(&self, words: &str) -> Daemon {
        self.launch(words).started()
    }

    /// Runs from a file with these lines under `[weave]`.
    #[track_caller]
    pub fn run_file(&self, lines: &str) -> Daemon {
        let mut file = NamedTempFile::new().unwrap();
        write!(file, "[weave]\ndeadline = '{DEADLINE}'\nclock-cpu = {}\n{lines}", *CLOCK_CPU).unwrap();
        self.spawn(&format!("run {}", file.path().display())).started()
    }

    pub fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.ask(words)).unwrap()
    }

    pub fn status(&self) -> Status {
        serde_json::from_value(self.json("status --json")).unwrap()
    }

    #[track_caller]
    pub fn link(&self, port: &str) -> LinkStatus {
        self.status().links.into_iter().find(|link| link.name == port).expect("status lists the port")
    }

    #[track_caller]
    pub fn await_link(&self, port: &str, what: &str, holds: impl Fn(&LinkStatus) -> bool) -> LinkStatus {
        eventually(&format!("{}'s port {port} is {what}", self.name), || self.link(port), holds)
    }

    #[track_caller]
    pub fn await_state(&self, port: &str, state: LinkState) -> LinkStatus {
        self.await_link(port, &state.to_string(), |link| link.state == state)
    }

    /// Until every link is up, and the failover tables are complete.
    #[track_caller]
    pub fn await_settled(&self) {
        let up = |status: &Status| status.links.iter().all(|link| link.state == LinkState::Up);
        eventually(&format!("{} settles", self.name), || self.status(), |now| now.settled && up(now));
    }

    /// The port's lost packets, inbound and outbound, once both counts have settled.
    #[track_caller]
    pub fn await_counts(&self, port: &str) -> [Direction; 2] {
        let both = |loss: &Loss| [loss.inbound.clone(), loss.outbound.clone()];
        let settled = |link: &LinkStatus| both(&link.loss).map(|way| way.is_some_and(|way| way.settled));
        both(&self.await_link(port, "counted", |link| settled(link) == [true; 2]).loss).map(Option::unwrap)
    }

    pub fn events(&self) -> Vec<Event> {
        let lines = self.ask("events --json --no-follow");
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn programs(&self) -> Vec<Attached> {
        self.netns.run(|| Chains::open()?.survey()).unwrap().unwrap()
    }

    /// Takes our programs off a port, as another network agent might.
    pub fn strip(&self, port: &str) {
        let remove = || {
            let mut chains = Chains::open()?;
            let programs = chains.attached(nix::net::if_::if_nametoindex(port).unwrap())?;
            programs.iter().try_for_each(|program| chains.detach(program))
        };
        self.netns.run(remove).unwrap().unwrap();
    }

    /// The kernel drops what a port sends while a clsact qdisc is added or deleted. With one
    /// there already we do neither, and any loss is our own.
    pub fn provide_clsact(&self, ports: &str) {
        self.sh(&format!("for port in {ports}; do tc qdisc add dev $port clsact; done"));
    }

    pub fn clock_ports(&self) -> Vec<String> {
        let listing = self.sh("ip -br link");
        let names = listing.lines().filter_map(|line| line.split(['@', ' ']).next());
        let mut names: Vec<_> =
            names.filter(|name| name.starts_with(CLOCK_PREFIX)).map(String::from).collect();
        names.sort();
        names
    }

    /// All that a guest must leave as it found it.
    pub fn configuration(&self) -> String {
        let listing = self.sh("for family in -4 -6; do
                ip $family route show table all; ip $family rule; ip $family neighbour show nud permanent
            done
            ip nexthop; ip -br address; tc qdisc
            for port in $(ip -br link | sed 's/[@ ].*//'); do
                tc filter show dev $port ingress; tc filter show dev $port egress
            done");
        format!("{listing}{} programs", self.programs().len())
    }
}

impl Daemon {
    #[track_caller]
    pub fn started(mut self) -> Self {
        let look = || (self.child.try_wait().unwrap(), self.output());
        let ready = |output: &str| output.contains(" is weaving ") || output.contains(" is observing ");
        let (exit, _) = eventually("the daemon starts", look, |(exit, said)| exit.is_some() || ready(said));
        assert_eq!(exit, None, "the daemon did not start");
        self
    }

    /// Both of its streams.
    pub fn output(&self) -> String {
        fs::read_to_string(self.output.path()).unwrap()
    }

    #[track_caller]
    pub fn await_output(&self, text: &str) -> String {
        eventually(&format!("it prints {text:?}"), || self.output(), |output| output.contains(text))
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    #[track_caller]
    pub fn await_exit(&mut self) -> ExitStatus {
        eventually("it exits", || self.child.try_wait().unwrap(), Option::is_some).unwrap()
    }

    #[track_caller]
    pub fn end(&mut self, signal: Signal) {
        self.signal(signal);
        assert_eq!(self.await_exit().success(), signal != Signal::SIGKILL);
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        if thread::panicking() {
            eprintln!("--- {}\n{}", self.label, self.output());
        }
    }
}
