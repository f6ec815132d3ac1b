//! The TOML in every page is accepted by the command that would read it.

use std::fs;

use crate::page::Page;
use crate::sandbox::Sandbox;

const DAEMONS_SECTIONS: [&str; 6] = ["daemon", "weave", "balancer", "member", "snapshot", "p4"];

#[test]
fn every_configuration_and_scenario_is_valid() {
    let mut sandbox = Sandbox::new();
    let files_that_they_name = "head -c 24 /dev/urandom | base64 > snapshot.key; chmod 600 snapshot.key
        cp examples/p4/* .; mkdir lib";
    assert!(sandbox.run(files_that_they_name).succeeded);

    let blocks = Page::all().into_iter().flat_map(|page| page.blocks);
    let (mut checked, mut refusals) = (0, Vec::new());
    // A block that names its file is a guide's, which uses it.
    for block in blocks.filter(|block| block.language == "toml" && block.file_name().is_none()) {
        let Some((text, command)) = with_its_reader(&block.text) else { continue };
        fs::write(sandbox.path("example.toml"), text).unwrap();
        let outcome = sandbox.run(command);
        checked += 1;
        refusals.extend((!outcome.succeeded).then(|| format!("{}: {}", block.place, outcome.output)));
    }
    assert!(checked > 0);
    assert!(refusals.is_empty(), "{}", refusals.concat());
}

/// The whole file, and the command that validates it. `None` for what is not ours, such as a line of Cargo.toml.
fn with_its_reader(text: &str) -> Option<(String, &'static str)> {
    let starts_a_line = |start: &str| text.lines().any(|line| line.starts_with(start));
    let has_section = |name: &str| starts_a_line(&format!("[{name}]"));
    let check = "intercrop check example.toml";
    if DAEMONS_SECTIONS.into_iter().any(has_section) {
        Some((text.to_owned(), check))
    } else if starts_a_line("[weave.") || starts_a_line("[[weave.") {
        Some((format!("[weave]\nlinks = [\"eth1\"]\n{text}"), check))
    } else if has_section("topology") || starts_a_line("topology =") {
        Some((text.to_owned(), "intercrop sim example.toml --list"))
    } else {
        None
    }
}
