//! Snapshots through the binary, with real members and real traffic.
//!
//! The ground truth is the workload's own order: each request is counted first by member `a` and only
//! then by `b`. So in any consistent cut `a` is level with `b` or one ahead.

mod bypass;
mod commands;
mod counters;
mod hold;
mod marking;
mod overload;
mod restarts;
mod rig;
mod tally;
