//! The manual is true: the guides' commands work as written, and every page's examples and links hold.
//!
//! The binary's own tests give every page's commands to its argument parser, in `src/documented.rs`.

mod examples;
mod links;
mod page;
mod sandbox;
mod walks;

const BINARY: &str = env!("CARGO_BIN_EXE_intercrop");
