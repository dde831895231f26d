//! Tests of the docs as a whole: their links, their size, and that each guide is followed by a test.

use std::fs;
use std::path::PathBuf;

use crate::lab::root;

/// The most that the pages under `docs` may have together, so that a person can still read them all.
const MAX_BYTES: u64 = 158_000;

/// Each guide, and the file with the test that runs its commands.
const GUIDES: [(&str, &str); 6] = [
    ("cluster", "tests/conformance/cases/guides.rs"),
    ("e2b", "crates/sandbox-server/tests/sdk/test_server.py"),
    ("evaluation", "crates/sandbox-python/tests/harnesses/test_inspect.py"),
    ("hermes", "crates/sandbox-python/tests/harnesses/test_hermes.py"),
    ("laptop", "tests/conformance/cases/guides.rs"),
    ("mcp", "tests/conformance/cases/guides.rs"),
];

fn pages(dirs: &[&str]) -> Vec<PathBuf> {
    let entries = dirs.iter().flat_map(|dir| fs::read_dir(root().join(dir)).unwrap());
    let paths = entries.map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|ending| ending == "md")).collect()
}

/// The anchor that GitHub gives a line, if that is a heading.
fn anchor(line: &str) -> Option<String> {
    let title = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase();
    Some(title.replace(|c: char| !c.is_alphanumeric() && !" _-".contains(c), "").replace(' ', "-"))
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for page in pages(&["", "docs", "docs/guides"]) {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let is_there = fs::read_to_string(target).is_ok_and(|target| {
                heading.is_empty() || target.lines().filter_map(anchor).any(|it| it == heading)
            });
            if !is_there {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_docs_stay_short() {
    let size = |page: &PathBuf| page.metadata().unwrap().len();
    let bytes: u64 = pages(&["docs", "docs/guides"]).iter().map(size).sum();
    assert!(bytes <= MAX_BYTES, "they have {bytes} bytes");
}

#[test]
fn every_guide_is_followed_by_a_test() {
    for page in pages(&["docs/guides"]) {
        let name = page.file_stem().unwrap().to_str().unwrap();
        let (_, file) = GUIDES.iter().find(|guide| guide.0 == name).expect(name);
        let test = fs::read_to_string(root().join(file)).unwrap();
        let is_named = [format!("\"{name}\""), format!("guides/{name}.md")];
        assert!(is_named.iter().any(|name| test.contains(name)), "{file} does not read {name}");
    }
}
