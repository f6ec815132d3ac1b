//! One part's programs and maps, loaded into the kernel.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};

use intercrop_linux::OrCannot;
use libbpf_rs::{MapHandle, Object};

use crate::program::Program;
use crate::{Error, InstanceName, Maps, Owner, Result, Stage, Trial, loader};

/// Holds descriptors and little else. Dropping it detaches nothing.
#[derive(Debug)]
pub struct Part {
    programs: BTreeMap<String, Program>,
    maps: Maps,
    instance: InstanceName,
}

impl Part {
    /// Loads an object that includes `intercrop/datapath.h`.
    ///
    /// With `adopt`, the new programs share the named maps of old ones, which must have the same
    /// instance and layout, and are no longer stopping. Global variables start afresh.
    pub fn load(object: &[u8], instance: &InstanceName, layout: u64, adopt: Option<&Maps>) -> Result<Self> {
        Self::load_sized(object, instance, layout, adopt, &[])
    }

    /// As [`Part::load`], giving some maps their number of entries. One that had another starts empty.
    pub fn load_sized(
        object: &[u8],
        instance: &InstanceName,
        layout: u64,
        adopt: Option<&Maps>,
        sizes: &[(&str, u32)],
    ) -> Result<Self> {
        Self::load_with(object, instance, layout, [adopt, None], sizes)
    }

    /// As [`Part::load`], also sharing the maps that another part has [lent](Maps::lend).
    pub fn load_beside(
        object: &[u8],
        instance: &InstanceName,
        layout: u64,
        adopt: Option<&Maps>,
        lent: Option<&Maps>,
    ) -> Result<Self> {
        Self::load_with(object, instance, layout, [adopt, lent], &[])
    }

    fn load_with(
        object: &[u8],
        instance: &InstanceName,
        layout: u64,
        [adopt, lent]: [Option<&Maps>; 2],
        sizes: &[(&str, u32)],
    ) -> Result<Self> {
        let owner = Owner { instance: instance.clone(), layout };
        if let Some(old) = adopt.map(Maps::owner).transpose()?.filter(|old| *old != owner) {
            let action = format!("adopt the eBPF maps of instance \"{}\"", old.instance);
            let cause =
                if old.layout == layout { "they are not ours" } else { "another build laid them out" };
            return Err(Error::cannot(action, cause, None));
        }
        let shared: Vec<&Maps> = adopt.into_iter().chain(lent).collect();
        let part =
            loader::load(object, &shared, sizes).and_then(|object| Self::from_object(&object, instance));
        // Loading takes megabytes for a moment, above all for the kernel's types.
        intercrop_linux::memory::release_freed();
        let part = part?;
        part.bind_maps()?;
        part.maps.claim(&owner)?;
        Ok(part)
    }

    pub fn maps(&self) -> &Maps {
        &self.maps
    }

    pub fn instance(&self) -> &InstanceName {
        &self.instance
    }

    pub fn program(&self, name: &str) -> Result<BorrowedFd<'_>> {
        self.find(name).map(AsFd::as_fd)
    }

    pub fn program_id(&self, stage: Stage) -> Result<u32> {
        self.find(stage.program_name()).map(Program::id)
    }

    /// Runs a program once on an Ethernet frame, in the calling thread's namespace, for its verdict.
    pub fn run(&self, name: &str, packet: &[u8]) -> Result<i32> {
        Trial::run(self.program(name)?, packet, None).map(|trial| trial.verdict)
    }

    fn find(&self, name: &str) -> Result<&Program> {
        self.programs.get(name).ok_or_else(|| Error::new(format!("the eBPF object has no program {name}")))
    }

    fn from_object(object: &Object, instance: &InstanceName) -> Result<Self> {
        let mut programs = BTreeMap::new();
        for program in object.progs().filter(|program| program.autoload()) {
            let name = program.name().to_string_lossy().into_owned();
            let kept = program.as_fd().try_clone_to_owned().and_then(Program::new);
            programs.insert(name.clone(), kept.or_cannot(format_args!("keep eBPF program {name}"))?);
        }
        let handles: libbpf_rs::Result<Vec<_>> = object.maps().map(|map| MapHandle::try_from(&map)).collect();
        let maps = Maps::new(handles.map_err(|cause| Error::cannot("keep the eBPF maps", cause, None))?)?;
        Ok(Self { programs, maps, instance: instance.clone() })
    }

    /// Any one program then leads to all the maps, and keeps them alive.
    fn bind_maps(&self) -> Result<()> {
        for (name, program) in &self.programs {
            let bound = self.maps.handles().try_for_each(|map| program.bind(map));
            bound.or_cannot(format_args!("bind its maps to eBPF program {name}"))?;
        }
        Ok(())
    }
}
