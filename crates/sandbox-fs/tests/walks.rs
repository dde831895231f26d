//! The order of a walk, and what it does when the tree changes under it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use sandbox_fs::{Directory, Step, Walk};

fn walk_in(dir: &Path) -> Walk {
    Walk::new(Directory::open(&dir.canonicalize().unwrap()).unwrap()).unwrap().sorted()
}

/// The path of each step. It enters all that it can but `pruned`, and marks each leave with `<`.
fn steps(mut walk: Walk, pruned: &str) -> Vec<String> {
    let mut steps = Vec::new();
    while let Some(step) = walk.step().unwrap() {
        let mark = match step {
            Step::Entry(entry) if entry.name != pruned && walk.enter(&entry).is_ok() => ">",
            Step::Entry(_) => "",
            Step::Leave(_) => "<",
        };
        steps.push(format!("{}{mark}", walk.path().display()));
    }
    steps
}

#[test]
fn a_sorted_walk_enters_no_link_and_nothing_that_is_pruned() {
    let root = tempfile::tempdir().unwrap();
    for dir in ["b/inner", "a", "pruned/unseen"] {
        fs::create_dir_all(root.path().join(dir)).unwrap();
    }
    fs::write(root.path().join("b/file"), "").unwrap();
    symlink("b", root.path().join("link")).unwrap();
    assert_eq!(
        steps(walk_in(root.path()), "pruned"),
        ["a>", "a<", "b>", "b/file", "b/inner>", "b/inner<", "b<", "link", "pruned"]
    );
    let link = root.path().join("link");
    assert_eq!(steps(Walk::at(&link), ""), [link.display().to_string()]);
}

#[test]
fn a_deep_walk_comes_back_to_what_remains_on_every_level() {
    let root = tempfile::tempdir().unwrap();
    let mut dir = root.path().to_owned();
    for _ in 0..60 {
        fs::create_dir_all(dir.join("later/x")).unwrap();
        dir.push("deeper");
    }
    let steps = steps(walk_in(root.path()), "");
    assert_eq!(steps.iter().filter(|step| step.ends_with("later/x>")).count(), 60);
}

#[test]
fn a_deep_directory_that_is_moved_does_not_lead_the_walk_out_of_its_tree() {
    let root = tempfile::tempdir().unwrap();
    let levels = |count| PathBuf::from_iter(vec!["d"; count]);
    fs::create_dir_all(root.path().join(levels(40))).unwrap();
    let mut walk = Walk::at(&root.path().join("d"));
    while let Some(Step::Entry(entry)) = walk.step().unwrap() {
        walk.enter(&entry).unwrap();
    }
    fs::rename(root.path().join(levels(30)), root.path().join("moved")).unwrap();
    let error = loop {
        match walk.step() {
            Ok(step) => assert!(step.is_some()),
            Err(error) => break error,
        }
    };
    assert!(error.to_string().contains("moved"), "{error}");
    assert_eq!(walk.step().unwrap(), None);
}
