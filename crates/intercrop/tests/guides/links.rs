//! Relative links lead to a file, and to a heading in it.

use std::path::Path;

use crate::page::{Page, root};

#[test]
fn every_link_leads_somewhere() {
    let pages = Page::all();
    let links: Vec<_> =
        pages.iter().flat_map(|page| page.links.iter().map(move |link| (page, link))).collect();
    let broken: Vec<_> = links
        .iter()
        .filter(|(page, link)| !link.text.contains("://") && !leads_somewhere(&page.path, &link.text))
        .map(|(_, link)| format!("{}: {}", link.place, link.text))
        .collect();
    assert!(!links.is_empty());
    assert!(broken.is_empty(), "these lead nowhere:\n{}", broken.join("\n"));
}

fn leads_somewhere(from: &Path, link: &str) -> bool {
    let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { from.to_owned() } else { from.with_file_name(file) };
    root().join(&target).exists()
        && (wanted.is_empty() || Page::read(&target).headings.iter().any(|heading| anchor(heading) == wanted))
}

/// As GitHub makes it.
fn anchor(heading: &str) -> String {
    heading.to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
}
