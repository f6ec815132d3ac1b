//! A shared library that is loaded from memory.

use std::ffi::{CStr, CString, c_void};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::ptr::NonNull;

use anyhow::{Context, Result, bail};

use crate::clang::file_in_memory;

pub struct SharedObject {
    handle: NonNull<c_void>,
    /// Kept open, so that no other library gets the path by which the dynamic linker knows this one.
    _file: File,
}

// SAFETY: a library belongs to the whole process, and the dynamic linker has its own lock.
unsafe impl Send for SharedObject {}

impl SharedObject {
    /// The bytes are what clang made of our generated C.
    pub fn load(bytes: &[u8], what: &str) -> Result<Self> {
        let file = file_in_memory(bytes).with_context(|| format!("cannot hold {what}"))?;
        let path = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
        // SAFETY: the path ends in NUL, and the library has no constructors but our own.
        let handle = NonNull::new(unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL) });
        let Some(handle) = handle else {
            // SAFETY: after a failed `dlopen`, `dlerror` returns a string.
            let cause = unsafe { CStr::from_ptr(libc::dlerror()) };
            bail!("cannot load {what}: {}", cause.to_string_lossy());
        };
        Ok(Self { handle, _file: file })
    }

    pub fn symbol<T>(&self, name: &CStr) -> Result<NonNull<T>> {
        // SAFETY: the library is open, and the name ends in NUL.
        let symbol = unsafe { libc::dlsym(self.handle.as_ptr(), name.as_ptr()) };
        NonNull::new(symbol.cast()).with_context(|| format!("the library lacks {name:?}"))
    }
}

impl Drop for SharedObject {
    fn drop(&mut self) {
        // SAFETY: the library is open, and its owner uses nothing of it again.
        unsafe { libc::dlclose(self.handle.as_ptr()) };
    }
}
