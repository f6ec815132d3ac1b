//! Wrapped frames, for the native parser and, as root, for a member's program in a namespace of its own.
#![no_main]

use std::os::fd::{AsFd, OwnedFd};
use std::process::Command;
use std::sync::LazyLock;

use intercrop_balance::config::MemberSection;
use intercrop_balance::kernel::Member;
use intercrop_datapath::{Chains, Stage, Trial};
use nix::sched::{CloneFlags, unshare};

const ETHERNET_BYTES: usize = 14;
const NEXT: i32 = -1;
const MACHINE: &str =
    "ip link set lo up; ip link add eth0 up type veth peer far; ip address add 10.0.0.1/24 dev eth0";

static PROGRAM: LazyLock<Option<OwnedFd>> = LazyLock::new(|| {
    unshare(CloneFlags::CLONE_NEWNET)
        .inspect_err(|_| eprintln!("skipped: the eBPF program, which needs root"))
        .ok()?;
    assert!(Command::new("sh").args(["-ec", MACHINE]).status().unwrap().success());
    let section = "vip = ['192.0.2.10', '2001:db8::10']\ngateways = ['10.0.0.2']";
    let config = intercrop_wire::file::parse_toml::<MemberSection>("", section).unwrap().resolve().unwrap();
    Member::start(&Default::default(), &config).unwrap();
    let attached = Chains::open().unwrap().survey().unwrap();
    Some(attached.iter().find(|program| program.stage == Stage::Member).unwrap().program().unwrap())
});

libfuzzer_sys::fuzz_target!(|frame: &[u8]| {
    let inner = intercrop_fuzz::inner_offset(frame);
    // The kernel runs no program on a frame that is too short for its headers.
    let Some(Ok(trial)) = PROGRAM.as_ref().map(|program| Trial::run(program.as_fd(), frame, None)) else {
        return;
    };
    if trial.verdict == NEXT && trial.packet != frame {
        assert_eq!(trial.packet[ETHERNET_BYTES..], frame[inner.expect("only a sound packet is unwrapped")..]);
    }
});
