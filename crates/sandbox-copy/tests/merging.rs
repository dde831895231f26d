//! Merges agree with the machine's `git merge-file`.

use std::process::Command;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use sandbox_domain::working_copy::merge::{OnClash, merge};

/// A line's place, how many lines go there, and how many come.
type Edit = (usize, usize, usize);

/// Mostly distinct lines, with the blank ones and braces that source code repeats.
fn base() -> Vec<String> {
    let line = |at: usize| match at % 7 {
        5 => "}".to_owned(),
        6 => String::new(),
        _ => format!("line {at}"),
    };
    (0..40).map(line).collect()
}

fn edited(edits: &[Edit], end: &str, has_last_end: bool) -> String {
    let mut lines = base();
    for &(at, removed, added) in edits {
        let at = at.min(lines.len());
        let new = (0..added).map(|count| format!("new {at} {count}"));
        lines.splice(at..(at + removed).min(lines.len()), new);
    }
    lines.join(end) + if has_last_end { end } else { "" }
}

#[test]
fn a_merge_clashes_when_gits_does_and_otherwise_gives_the_same_text() {
    if Command::new("git").arg("--version").output().is_err() {
        return eprintln!("skipped: `git` is not installed");
    }
    let dir = tempfile::tempdir().unwrap();
    let edits = || (vec((0..41_usize, 0..3_usize, 0..3_usize), 0..4), prop::bool::weighted(0.9));
    let cases = (edits(), edits(), prop::sample::select(&["\n", "\r\n"][..]));
    let config = ProptestConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(25),
        failure_persistence: None,
        ..Default::default()
    };
    let check =
        |((ours, our_end), (theirs, their_end), end): ((Vec<Edit>, _), (Vec<Edit>, _), _)| {
            let texts = [
                edited(&ours, end, our_end),
                edited(&[], end, true),
                edited(&theirs, end, their_end),
            ];
            let names = ["ours", "base", "theirs"];
            names
                .iter()
                .zip(&texts)
                .for_each(|(name, text)| std::fs::write(dir.path().join(name), text).unwrap());
            let gits = Command::new("git")
                .current_dir(&dir)
                .args(["merge-file", "-p"])
                .args(names)
                .output()
                .unwrap();
            let [ours, base, theirs] = texts.each_ref().map(String::as_bytes);
            let merged = merge(base, ours, theirs, OnClash::Mark(["ours", "theirs"])).unwrap();
            prop_assert_eq!(merged.has_clash, !gits.status.success());
            if !merged.has_clash {
                prop_assert_eq!(String::from_utf8(merged.text), String::from_utf8(gits.stdout));
            }
            Ok(())
        };
    TestRunner::new(config).run(&cases, check).unwrap();
}
