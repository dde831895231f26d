//! The stream in which a tree is copied: its samples, and what a hostile one can do.

use std::os::unix::fs::MetadataExt;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sandbox_fs::tree;
use serde_json::json;

fn expecting(name: &str) -> tree::Unpacking<'_> {
    tree::Unpacking { expected: Some(name.as_ref()), ..Default::default() }
}

#[test]
fn a_tree_keeps_its_entries() {
    let root = tempfile::tempdir().unwrap();
    let totals = tree::unpack(
        &mut &include_bytes!("v1/tree")[..],
        root.path(),
        &tree::Unpacking { expected: Some("top".as_ref()), ..Default::default() },
    )
    .unwrap();
    assert_eq!((totals.bytes, totals.skipped), (3, 1));
    let link = root.path().join("top/link");
    assert_eq!(std::fs::read(&link).unwrap(), b"hi\n");
    let file = link.metadata().unwrap();
    assert_eq!((file.mode() & 0o777, file.mtime()), (0o700, 1_000_000));
}

#[test]
fn a_file_in_pieces_keeps_its_entries() {
    let stream = concat!(
        r#"{"entry":"folder","name":"top","mode":493}"#,
        "\n",
        r#"{"entry":"pieces","name":"f","mode":384,"modified":1000000}"#,
        "\n",
        r#"{"entry":"piece","offset":2,"length":2}"#,
        "\nhi",
        r#"{"entry":"size","size":5}"#,
        "\n",
        r#"{"entry":"changed","name":"gone"}"#,
        "\n",
        r#"{"entry":"end"}"#,
        "\n",
    );
    let root = tempfile::tempdir().unwrap();
    let totals = tree::unpack(&mut stream.as_bytes(), root.path(), &Default::default()).unwrap();
    assert_eq!(std::fs::read(root.path().join("top/f")).unwrap(), b"\0\0hi\0");
    assert_eq!(totals.changed.count, 1);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_tree_writes_outside_its_destination(entries in vec((0..4u8, prop::sample::select(vec!["a", "b", "..", ".", "", "../outside/f", "a/f", "a\0"]), 0..3usize), 0..12), noise in vec(any::<u8>(), 0..20)) {
        let root = tempfile::tempdir().unwrap();
        let (outside, destination) = (root.path().join("outside"), root.path().join("destination"));
        std::fs::create_dir(&outside).unwrap();
        std::fs::write(outside.join("a"), "untouched").unwrap();
        let mut stream = format!("{}\n", json!({"entry": "folder", "name": "top", "mode": 0o755})).into_bytes();
        for (kind, name, target) in entries {
            let target = [outside.clone(), outside.join("a"), "..".into()][target].clone();
            stream.extend(match kind {
                0 => format!("{}\nx", json!({"entry": "file", "name": name, "mode": 0o4777, "size": 1, "modified": i64::MAX})),
                1 => format!("{}\n", json!({"entry": "link", "name": name, "target": target})),
                2 => format!("{}\n", json!({"entry": "folder", "name": name, "mode": 0o700})),
                _ => format!("{}\n", json!({"entry": "end"})),
            }.bytes());
        }
        stream.extend(noise);
        // The second copy meets the links of the first.
        for _ in 0..2 {
            let _ = tree::unpack(&mut &stream[..], &destination, &expecting("top"));
        }
        prop_assert_eq!((root.path().read_dir().unwrap().count(), outside.read_dir().unwrap().count()), (2, 1));
        prop_assert_eq!(std::fs::read_to_string(outside.join("a")).unwrap(), "untouched");
        prop_assert!(tree::unpack(&mut &stream[..], root.path(), &expecting("asked")).is_err());
    }
}

#[test]
fn a_copy_that_fails_half_way_is_not_called_invalid_input() {
    let entries = [
        json!({"entry": "folder", "name": "top", "mode": 0o755}),
        json!({"entry": "link", "name": "first", "target": "a"}),
        json!({"entry": "link", "name": "x".repeat(300), "target": "a"}),
    ];
    let stream = entries.map(|entry| format!("{entry}\n")).concat();
    let root = tempfile::tempdir().unwrap();
    let failure = tree::unpack(&mut stream.as_bytes(), root.path(), &expecting("top")).unwrap_err();
    assert!(root.path().join("top/first").is_symlink());
    assert_eq!(failure.kind, sandbox_protocol::FailureKind::Incomplete);
}
