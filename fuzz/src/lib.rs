//! What several targets need.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use intercrop_p4::Options;
use intercrop_p4::control::Controller;
use intercrop_p4::eval::Evaluator;
use intercrop_p4::ir::Program;

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples");

/// Finds what the examples include.
pub fn p4_options() -> Options {
    let include_dirs = ["p4", "p4r"].map(|folder| Path::new(EXAMPLES).join(folder)).into();
    Options { include_dirs, defines: Vec::new() }
}

/// A fresh switch for each of some examples, which between them have every kind of table.
pub fn switches() -> impl Iterator<Item = Controller<Evaluator>> {
    static PROGRAMS: LazyLock<[Arc<Program>; 3]> = LazyLock::new(|| {
        ["router", "firewall", "learning"].map(|name| {
            let path = Path::new(EXAMPLES).join(format!("p4/{name}.p4"));
            let text = std::fs::read_to_string(&path).unwrap();
            Arc::new(intercrop_p4::compile(&path, &text, &p4_options()).0.unwrap())
        })
    });
    PROGRAMS
        .iter()
        .map(|program| Controller::new(program.clone(), Evaluator::new(program.clone(), 0)).unwrap())
}

/// Where the packet inside a wrapped frame begins, by the balancer's parser.
pub fn inner_offset(frame: &[u8]) -> Option<usize> {
    unsafe extern "C" {
        fn inner_offset(bytes: *const u8, length: u32) -> u32;
    }
    // SAFETY: it reads only these bytes.
    Some(unsafe { inner_offset(frame.as_ptr(), frame.len() as u32) } as usize).filter(|offset| *offset > 0)
}
