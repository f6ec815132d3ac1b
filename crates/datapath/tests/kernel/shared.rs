//! The memory that a daemon shares with its programs.

use std::fs;

use intercrop_datapath::Shared;
use intercrop_linux::require_root;
use libbpf_rs::{MapHandle, MapType, libbpf_sys};

#[test]
fn all_of_a_map_is_resident_from_the_start() {
    require_root!();
    let options = libbpf_sys::bpf_map_create_opts {
        sz: size_of::<libbpf_sys::bpf_map_create_opts>() as _,
        map_flags: libbpf_sys::BPF_F_MMAPABLE,
        ..Default::default()
    };
    let map = MapHandle::create(MapType::Array, Some("words"), 4, 8, 1 << 17, &options).unwrap();
    let shared = Shared::<u64>::all_of(&map).unwrap();

    let (mappings, start) = (fs::read_to_string("/proc/self/smaps").unwrap(), shared.as_ptr().addr());
    let mut ours = mappings.lines().skip_while(|line| !line.starts_with(&format!("{start:x}-")));
    assert_eq!(ours.find_map(|line| line.strip_prefix("Rss:")).map(str::trim), Some("1024 kB"));
}
