//! Map memory that a process shares with its programs.

use std::num::NonZeroUsize;
use std::ptr::NonNull;

use intercrop_linux::OrCannot;
use libbpf_rs::{MapCore, MapHandle, libbpf_sys};
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};

use crate::{Error, Result};

/// A mapped value, which keeps its map alive.
///
/// Programs may change it at any time, so use volatile or atomic accesses and never a reference.
#[derive(Debug)]
pub struct Shared<T> {
    start: NonNull<T>,
    count: usize,
}

// SAFETY: a mapping belongs to the whole process, and this type never reads or writes through it.
unsafe impl<T> Send for Shared<T> {}

impl<T> Shared<T> {
    /// The first value of a `BPF_F_MMAPABLE` array, which must be just as large as `T`.
    pub fn first_of(map: &MapHandle) -> Result<Self> {
        Self::map(map, 1, size_of::<T>())
    }

    /// All its values. The kernel pads each to a multiple of eight bytes, so `T` must be one.
    pub fn all_of(map: &MapHandle) -> Result<Self> {
        const { assert!(size_of::<T>().is_multiple_of(8)) };
        Self::map(map, map.max_entries() as usize, size_of::<T>())
    }

    fn map(map: &MapHandle, count: usize, value_bytes: usize) -> Result<Self> {
        let action = format!("share the memory of eBPF map {}", map.name().display());
        let length =
            NonZeroUsize::new(count * size_of::<T>()).filter(|_| map.value_size() as usize == value_bytes);
        let Some(length) = length else {
            let cause = format!("its values have {} bytes, not {value_bytes}", map.value_size());
            return Err(Error::cannot(action, cause, None));
        };
        let info = map.info().map_err(|cause| Error::cannot(&action, cause, None))?.info;
        if info.map_flags & libbpf_sys::BPF_F_MMAPABLE == 0 {
            return Err(Error::cannot(action, "it is not BPF_F_MMAPABLE", None));
        }
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // The kernel holds every page already. Mapped only as they are touched, they would look like a leak.
        let flags = MapFlags::MAP_SHARED | MapFlags::MAP_POPULATE;
        // SAFETY: the kernel chooses the address, so no memory in use is replaced.
        let start = unsafe { mmap(None, length, access, flags, map, 0) }.or_cannot(action)?;
        Ok(Self { start: start.cast(), count })
    }

    /// Aligned to a page, and valid until `self` is dropped.
    pub fn as_ptr(&self) -> *mut T {
        self.start.as_ptr()
    }

    /// How many values follow each other from [`Shared::as_ptr`] on.
    pub fn count(&self) -> usize {
        self.count
    }
}

impl Shared<u8> {
    /// The first value, whatever its type.
    pub(crate) fn bytes_of(map: &MapHandle) -> Result<Self> {
        Self::map(map, map.value_size() as usize, map.value_size() as usize)
    }
}

impl<T> Drop for Shared<T> {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and nothing else unmaps it.
        let _ = unsafe { munmap(self.start.cast(), self.count * size_of::<T>()) };
    }
}
