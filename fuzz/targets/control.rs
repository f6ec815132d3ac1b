//! The requests of the control socket that carry more than a flag, each as far as its effect.
#![no_main]
#![allow(dead_code)]

use intercrop_balance::status::Flow;
use intercrop_switch::api;
use intercrop_weave::messages::{Messages, Outgoing};
use intercrop_weave::replicas::Replicas;
use serde_json::from_slice;

#[path = "../../crates/intercrop/src/control/messages.rs"]
mod messages;
#[path = "../../crates/intercrop/src/control/state.rs"]
mod state;

/// The binary has no library, so those two files find this in place of its own.
pub struct Refusal {
    error: String,
    code: String,
}

impl Refusal {
    fn new(code: &str, error: String) -> Self {
        Self { error, code: code.into() }
    }

    fn bad_request(error: String) -> Self {
        Self::new("bad-request", error)
    }
}

libfuzzer_sys::fuzz_target!(|lines: &[u8]| {
    let mut replicas = Replicas::new(1);
    replicas.set_time_of_day(intercrop_weave::kernel::now(), 1 << 50);
    for line in lines.split(|byte| *byte == b'\n') {
        let _ = from_slice::<Flow>(line);
        if let Ok(Ok(message)) = from_slice::<messages::SendRequest>(line).map(Outgoing::try_from) {
            let _ = Messages::new(1).send(0, message);
        }
        if let Ok(Ok(answer)) = from_slice(line).map(|request| state::obey(&mut replicas, request)) {
            serde_json::to_string(&answer).unwrap();
        }
        if let Ok(api::Request::Write { updates }) = from_slice(line) {
            for mut switch in intercrop_fuzz::switches() {
                let _ =
                    switch.batch(|batch| updates.iter().try_for_each(|update| update.apply(batch).map(drop)));
            }
        }
    }
});
