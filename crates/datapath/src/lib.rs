//! Loads, chains, adopts and removes our eBPF programs. It knows nothing of what they do.
//!
//! Programs are attached without links and nothing is pinned, so an attachment outlives the process
//! and dies with its namespace. The kernel is the only record: a program's name gives its [`Stage`],
//! and its maps give its owner.

mod chains;
mod clsact;
mod instance;
mod loader;
mod lock;
mod maps;
mod part;
mod program;
mod progress;
mod shared;
mod stage;
mod tcx;
mod translation;
mod trial;
mod xdp;

pub use chains::{Attached, Chains, Mechanism};
pub use instance::{InstanceName, InstanceNameError};
pub use intercrop_linux::netlink::Hook;
pub use intercrop_linux::{Error, Result};
pub use lock::NamespaceLock;
pub use maps::{Maps, Owner};
pub use part::Part;
pub use progress::Progress;
pub use shared::Shared;
pub use stage::Stage;
pub use translation::Translation;
pub use trial::{SkbFields, Trial};

/// Ends the refusal of a reload that only a new daemon, adopting the kernel side, can apply.
pub const RESTART_ADVICE: &str = "restart with --keep, or by SIGUSR1 if it was started without";
