//! Drives libbpf, and keeps its complaints from reaching the user raw.

use std::cell::RefCell;
use std::env;
use std::os::fd::AsFd;
use std::sync::Once;

use libbpf_rs::{AsRawLibbpf, MapCore, Object, ObjectBuilder, OpenObject, PrintLevel, libbpf_sys};

use crate::program::check;
use crate::{Error, Maps, Result};

const LOG_VARIABLE: &str = "INTERCROP_BPF_LOG";

thread_local! {
    /// Only libbpf's messages tell which program of an object the kernel refused.
    static REFUSED_PROGRAM: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Loads `bytes`, with each map of `adopt` in place of the object's map of that name.
pub(crate) fn load(bytes: &[u8], adopt: &[&Maps], sizes: &[(&str, u32)]) -> Result<Object> {
    static LISTEN: Once = Once::new();
    LISTEN.call_once(|| {
        libbpf_rs::set_print(Some((PrintLevel::Warn, hear)));
    });

    let mut object = ObjectBuilder::default().open_memory(bytes).map_err(|_| {
        Error::cannot("load the eBPF programs", "the object is malformed", Some(libc::ENOEXEC))
    })?;
    for mut map in object.maps_mut() {
        if let Some((name, entries)) = sizes.iter().find(|(name, _)| map.name() == *name) {
            map.set_max_entries(*entries)
                .map_err(|cause| Error::cannot(format_args!("size eBPF map {name}"), cause, None))?;
        }
    }
    for maps in adopt {
        reuse(&mut object, maps, sizes)?;
    }
    REFUSED_PROGRAM.set(None);
    // `OpenObject::load` would hide the error number.
    // SAFETY: the object is open, and nothing else is using it.
    match check(unsafe { libbpf_sys::bpf_object__load(object.as_libbpf_object().as_ptr()) }) {
        // SAFETY: the object is now loaded, and `take_ptr` gives up its old owner's claim.
        Ok(_) => Ok(unsafe { Object::from_ptr(object.take_ptr()) }),
        Err(cause) => Err(match REFUSED_PROGRAM.take() {
            Some(program) if cause.raw_os_error() != Some(libc::EPERM) => Error::cannot(
                format_args!("load eBPF program {program}"),
                format_args!("this kernel's verifier refuses it; {LOG_VARIABLE}=1 shows why"),
                cause.raw_os_error(),
            ),
            _ => Error::os("load the eBPF programs", cause),
        }),
    }
}

fn reuse(object: &mut OpenObject, maps: &Maps, sizes: &[(&str, u32)]) -> Result<()> {
    for mut map in object.maps_mut() {
        let name = map.name().to_string_lossy().into_owned();
        let Ok(old) = maps.get(&name) else { continue };
        if sizes.iter().any(|(sized, entries)| *sized == name && *entries != old.max_entries()) {
            continue;
        }
        let action = format!("adopt eBPF map {name}");
        // libbpf works out a size of zero only when it creates the map.
        let same_shape = (map.map_type(), map.key_size(), map.value_size())
            == (old.map_type(), old.key_size(), old.value_size())
            && [0, old.max_entries()].contains(&map.max_entries());
        if !same_shape {
            return Err(Error::cannot(action, "this build gives it another type or size", None));
        }
        map.reuse_fd(old.as_fd()).map_err(|cause| Error::cannot(action, cause, None))?;
    }
    Ok(())
}

fn hear(_: PrintLevel, message: String) {
    let refusal =
        message.split_once("prog '").and_then(|(_, rest)| rest.split_once("': BPF program load failed"));
    if let Some((program, _)) = refusal {
        REFUSED_PROGRAM.set(Some(program.to_owned()));
    }
    if env::var_os(LOG_VARIABLE).is_some_and(|value| value == "1") {
        eprint!("{message}");
    }
}
