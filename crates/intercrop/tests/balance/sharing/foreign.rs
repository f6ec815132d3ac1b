//! Other people's programs on a host's `eth0`. Each passes every packet on, and counts those of one length.

use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

use intercrop_datapath::{Chains, Hook, Mechanism};
use intercrop_linux::Netlink;
use intercrop_linux::netlink::FilterSlot;
use libbpf_rs::libbpf_sys::{self as sys, bpf_insn};
use libbpf_rs::{MapCore, MapFlags, MapHandle, MapType};

use crate::site::Host;
use crate::support::Node;

/// Of a ping, and of nothing else in these tests.
pub const FRAME_BYTES: u16 = 819;
const PING_HEADER_BYTES: u16 = 42;
const XDP_PASS: i32 = 2;
const TC_NEXT: i32 = -1;

pub struct Counter(MapHandle);

fn instruction(code: u32, [to, from]: [u8; 2], off: i16, imm: i32) -> bpf_insn {
    let mut instruction = bpf_insn { code: code as u8, off, imm, ..Default::default() };
    instruction.set_dst_reg(to);
    instruction.set_src_reg(from);
    instruction
}

fn open_port(host: &Host) -> (Netlink, u32) {
    let mut netlink = host.netns.run(Netlink::open).unwrap().unwrap();
    let index = netlink.link_by_name("eth0").unwrap().unwrap().index;
    (netlink, index)
}

impl Counter {
    fn load(kind: sys::bpf_prog_type) -> (Self, OwnedFd) {
        let options =
            sys::bpf_map_create_opts { sz: size_of::<sys::bpf_map_create_opts>() as _, ..Default::default() };
        let map = MapHandle::create(MapType::Array, Some("seen"), 4, 8, 1, &options).unwrap();
        let read = |to, at| instruction(sys::BPF_LDX | sys::BPF_MEM | sys::BPF_W, [to, 1], at, 0);
        let set = |to, value| instruction(sys::BPF_ALU64 | sys::BPF_MOV, [to, 0], 0, value);
        // Register 2 gets the length: `data_end - data` in XDP, and `len` in tc.
        let (mut code, verdict) = match kind {
            sys::BPF_PROG_TYPE_XDP => {
                let subtract = instruction(sys::BPF_ALU64 | sys::BPF_SUB | sys::BPF_X, [2, 3], 0, 0);
                (vec![read(2, 4), read(3, 0), subtract], XDP_PASS)
            }
            _ => (vec![read(2, 0)], TC_NEXT),
        };
        code.extend([
            instruction(sys::BPF_JMP | sys::BPF_JNE, [2, 0], 4, FRAME_BYTES.into()),
            instruction(
                sys::BPF_LD | sys::BPF_DW,
                [1, sys::BPF_PSEUDO_MAP_VALUE as u8],
                0,
                map.as_fd().as_raw_fd(),
            ),
            bpf_insn::default(),
            set(2, 1),
            instruction(sys::BPF_STX | sys::BPF_ATOMIC | sys::BPF_DW, [1, 2], 0, sys::BPF_ADD as i32),
            set(0, verdict),
            instruction(sys::BPF_JMP | sys::BPF_EXIT, [0, 0], 0, 0),
        ]);
        let (count, none) = (code.len() as _, std::ptr::null_mut());
        // SAFETY: the strings end in NUL, the count is that of `code`, and options may be null.
        let fd = unsafe {
            sys::bpf_prog_load(kind, c"firewall".as_ptr(), c"MIT".as_ptr(), code.as_ptr(), count, none)
        };
        assert!(fd >= 0);
        // SAFETY: the descriptor is new, and nothing else owns it.
        (Self(map), unsafe { OwnedFd::from_raw_fd(fd) })
    }

    pub fn in_xdp(host: &Host) -> Self {
        let ((counter, program), (mut netlink, index)) =
            (Self::load(sys::BPF_PROG_TYPE_XDP), open_port(host));
        netlink.swap_xdp(index, None, Some(program.as_fd())).unwrap();
        counter
    }

    fn in_filter(host: &Host, hook: Hook) -> Self {
        let ((counter, program), (mut netlink, index)) =
            (Self::load(sys::BPF_PROG_TYPE_SCHED_CLS), open_port(host));
        let slot = FilterSlot { index, hook, priority: 100, handle: 1 };
        netlink.add_bpf_filter(slot, program.as_fd(), "firewall").unwrap();
        counter
    }

    fn in_tcx(host: &Host, hook: sys::bpf_attach_type) -> Self {
        let ((counter, program), (_, index)) = (Self::load(sys::BPF_PROG_TYPE_SCHED_CLS), open_port(host));
        // SAFETY: the call takes no pointer.
        let attach = || unsafe { sys::bpf_prog_attach(program.as_raw_fd(), index.cast_signed(), hook, 0) };
        assert_eq!(host.netns.run(attach).unwrap(), 0);
        counter
    }

    /// XDP, and in both directions a filter and, where the kernel has it, tcx.
    pub fn on_every_hook(host: &Host) -> Vec<Self> {
        host.provide_clsact("eth0");
        let mut counters = vec![Self::in_xdp(host)];
        counters.extend(Hook::ALL.map(|hook| Self::in_filter(host, hook)));
        if Chains::with_mechanism(Mechanism::Tcx).is_ok() {
            counters.extend([sys::BPF_TCX_INGRESS, sys::BPF_TCX_EGRESS].map(|hook| Self::in_tcx(host, hook)));
        }
        counters
    }

    pub fn packets(&self) -> u64 {
        u64::from_ne_bytes(self.0.lookup(&[0; 4], MapFlags::ANY).unwrap().unwrap().try_into().unwrap())
    }
}

/// Sends `count` frames each way that the counters count.
pub fn ping(from: &Node, host: &Host, count: usize) {
    for _ in 0..count {
        from.sh(&format!("ping -q -c1 -W20 -s{} {}", FRAME_BYTES - PING_HEADER_BYTES, host.address(false)));
    }
}

/// What the root qdisc has sent.
pub fn queued_bytes(host: &Host) -> u64 {
    let qdiscs: serde_json::Value =
        serde_json::from_str(&host.sh("tc -s -j qdisc show dev eth0 root")).unwrap();
    qdiscs[0]["bytes"].as_u64().unwrap()
}
