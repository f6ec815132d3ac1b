//! Tests against the running kernel. Order is judged by a real packet, which each program signs.

mod chains;
mod clsact;
mod lock;
mod parts;
mod shared;
mod xdp;

use std::net::UdpSocket;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};
use std::{ptr, thread};

use intercrop_datapath::{Chains, Hook, Maps, Mechanism, Part, Stage};
use intercrop_linux::netlink::FilterSlot;
use intercrop_linux::testing::shell;
use intercrop_linux::{Netlink, Netns};
use libbpf_rs::libbpf_sys;

const PROBE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/probe.bpf.o"));
const LAYOUT: u64 = 0x0102_0304_0506_0708;
const LOOPBACK: u32 = 1;

#[repr(C)]
#[derive(Default)]
struct Trace {
    length: u32,
    letters: [u8; 16],
}

fn load(instance: &str, adopt: Option<&Maps>) -> Part {
    Part::load(PROBE, &instance.parse().unwrap(), LAYOUT, adopt).unwrap()
}

/// The letters that the programs have written since the last call.
fn take_trace(maps: &Maps) -> String {
    let shared = maps.map_memory::<Trace>("trace").unwrap();
    // SAFETY: the mapping is alive, and no packet is under way.
    let trace = unsafe { shared.as_ptr().replace(Trace::default()) };
    String::from_utf8_lossy(&trace.letters[..trace.length as usize]).into_owned()
}

/// The kernel frees programs and namespaces a moment after their last user.
fn is_unloaded_soon(program_id: u32) -> bool {
    let deadline = Instant::now() + Duration::from_secs(20);
    while libbpf_rs::ProgramHandle::from_prog_id(program_id).is_ok() {
        if Instant::now() > deadline {
            return false;
        }
        thread::sleep(Duration::from_millis(5));
    }
    true
}

/// A namespace with its loopback up. Its chains are used from outside it.
struct Node {
    netns: Netns,
    chains: Chains,
}

impl Node {
    fn new(mechanism: Mechanism) -> Self {
        let netns = Netns::create_anonymous().unwrap();
        shell(&netns, "ip link set lo up");
        let chains = netns.run(|| Chains::with_mechanism(mechanism)).unwrap().unwrap();
        Self { netns, chains }
    }

    /// One node for each mechanism that the kernel has.
    fn of_each_mechanism() -> Vec<Self> {
        let clsact = Self::new(Mechanism::Clsact);
        let has_tcx = clsact.netns.run(|| Chains::with_mechanism(Mechanism::Tcx).is_ok()).unwrap();
        has_tcx.then(|| Self::new(Mechanism::Tcx)).into_iter().chain([clsact]).collect()
    }

    /// Forgets everything, as a new process would.
    fn restart(&mut self, mechanism: Mechanism) {
        self.chains = self.netns.run(|| Chains::with_mechanism(mechanism)).unwrap().unwrap();
    }

    fn attach(&mut self, part: &Part, stages: &[Stage]) {
        stages.iter().for_each(|stage| self.chains.attach(LOOPBACK, *stage, part).unwrap());
    }

    fn detach_all(&mut self) {
        self.chains.survey().unwrap().iter().for_each(|attached| self.chains.detach(attached).unwrap());
    }

    /// Attaches at ingress as somebody else would: last under tcx, or at `priority` under clsact.
    fn attach_foreign(&self, program: std::os::fd::BorrowedFd, priority: u16) {
        let job = || match self.chains.mechanism() {
            Mechanism::Tcx => {
                let hook = libbpf_sys::BPF_TCX_INGRESS;
                // SAFETY: the descriptor is open, and the options may be null.
                let status = unsafe {
                    libbpf_sys::bpf_prog_attach_opts(program.as_raw_fd(), LOOPBACK as i32, hook, ptr::null())
                };
                assert_eq!(status, 0);
            }
            Mechanism::Clsact => {
                shell(&self.netns, "tc qdisc replace dev lo clsact");
                let slot = FilterSlot { index: LOOPBACK, hook: Hook::Ingress, priority, handle: 1 };
                Netlink::open().unwrap().add_bpf_filter(slot, program, "foreign").unwrap();
            }
        };
        self.netns.run(job).unwrap();
    }

    /// Sends one datagram out of loopback and in again, and returns the letters of the programs that it met.
    fn trace(&self, maps: &Maps) -> String {
        let socket = self.netns.run(|| UdpSocket::bind("127.0.0.1:0")).unwrap().unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(5))).unwrap();
        socket.send_to(b"x", socket.local_addr().unwrap()).unwrap();
        socket.recv(&mut [0]).unwrap();
        take_trace(maps)
    }

    fn has_clsact(&self) -> bool {
        shell(&self.netns, "tc qdisc show dev lo").contains("clsact")
    }
}
