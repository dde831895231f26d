//! Trees as a sandbox may leave them: deep, closed, full of holes, or changing.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, mkdirat};
use sandbox_fs::tree::{self, Totals, Unpacking};
use sandbox_fs::{Directory, ReadOnlyDirs};

fn unpack(stream: &[u8], destination: &Path) -> Totals {
    tree::unpack(&mut &stream[..], destination, &Unpacking::default()).unwrap()
}

#[test]
fn a_tree_of_any_depth_is_deleted_and_nothing_that_it_links_to() {
    let root = tempfile::tempdir().unwrap();
    let (tree, outside) = (root.path().join("tree"), root.path().join("outside"));
    fs::create_dir_all(tree.join("closed/inner")).unwrap();
    fs::create_dir_all(outside.join("kept")).unwrap();
    symlink(&outside, tree.join("link")).unwrap();
    fs::set_permissions(tree.join("closed"), PermissionsExt::from_mode(0o0)).unwrap();
    let mut dir = Directory::locate_trusted(&tree).unwrap();
    for _ in 0..5000 {
        mkdirat(&dir, "d", Mode::RWXU).unwrap();
        dir = dir.dir("d".as_ref()).unwrap();
    }
    sandbox_fs::remove_all(&tree, ReadOnlyDirs::Unlock).unwrap();
    assert!(!tree.exists() && outside.join("kept").exists());
}

#[test]
fn a_link_slipped_into_a_checked_path_is_not_followed() {
    let dir = tempfile::tempdir().unwrap();
    let root = dir.path().canonicalize().unwrap();
    fs::create_dir(root.join("real")).unwrap();
    fs::write(root.join("real/f"), "").unwrap();
    symlink("real", root.join("link")).unwrap();
    assert!(sandbox_fs::open_without_links(&root.join("real/f")).is_ok());
    for path in ["link", "link/f"] {
        assert!(sandbox_fs::open_without_links(&root.join(path)).is_err(), "{path}");
    }
    assert!(Directory::create_all(&root.join("link/new")).is_err());
    assert!(!root.join("real/new").exists());
}

#[test]
fn holes_are_neither_sent_nor_filled_unless_the_reader_is_old() {
    let root = tempfile::tempdir().unwrap();
    let source = root.path().join("sparse");
    let file = File::create(&source).unwrap();
    file.write_all_at(b"middle", 3 << 20).unwrap();
    file.set_len(8 << 20).unwrap();
    let (mut stream, copy) = (Vec::new(), root.path().join("copy"));
    tree::pack(&source, &mut stream).unwrap();
    assert_eq!(unpack(&stream, &copy), Totals { bytes: 8 << 20, ..Totals::default() });
    assert!(fs::read(&copy).unwrap() == fs::read(&source).unwrap());
    assert!(stream.len() < 1 << 20 && copy.metadata().unwrap().blocks() < 2048);
}

/// Empties and deletes every file of a directory as soon as some of a file's content has been read.
struct Saboteur(PathBuf, Vec<u8>);

impl Write for Saboteur {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.len() > 1000 {
            for file in fs::read_dir(&self.0)? {
                let path = file?.path();
                File::create(&path).and_then(|_| fs::remove_file(path))?;
            }
        }
        self.1.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_file_that_vanishes_or_shrinks_is_named_and_the_copy_goes_on() {
    let root = tempfile::tempdir().unwrap();
    let source = root.path().join("source");
    fs::create_dir(&source).unwrap();
    for name in ["a", "b"] {
        fs::write(source.join(name), vec![1; 1 << 20]).unwrap();
    }
    let mut stream = Saboteur(source.clone(), Vec::new());
    assert_eq!(tree::pack(&source, &mut stream).unwrap().changed.count, 2);
    let changed = unpack(&stream.1, &root.path().join("copy")).changed.to_string();
    assert!(changed.contains("copy/a") && changed.contains("copy/b"), "{changed}");
}
