//! Replacing files in one step, and locking them.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::symlink;
use std::process::Command;
use std::time::Duration;

use sandbox_fs::{AtomicFile, Directory, Durability, FileLock, LockMode};

#[test]
fn a_file_that_is_not_committed_leaves_the_old_one_and_nothing_else() {
    let root = tempfile::tempdir().unwrap();
    let dir = Directory::locate_trusted(root.path()).unwrap();
    let staged = |content: &str| {
        let mut new = AtomicFile::create(&dir).unwrap();
        new.file.write_all(content.as_bytes()).map(|()| new).unwrap()
    };
    staged("first").commit_new("f".as_ref(), Durability::Synced).unwrap();
    let taken = staged("second").commit_new("f".as_ref(), Durability::Synced).unwrap_err();
    drop(staged("third"));
    assert_eq!(taken.kind(), ErrorKind::AlreadyExists);
    assert_eq!(fs::read(root.path().join("f")).unwrap(), b"first");
    assert_eq!(dir.names().unwrap(), ["f"]);
}

#[test]
fn a_write_follows_no_link_at_its_name_or_its_temporary_name() {
    let root = tempfile::tempdir().unwrap();
    let [path, temporary, other] = ["f.json", "f.part", "other"].map(|name| root.path().join(name));
    fs::write(&other, "untouched").unwrap();
    symlink(&other, &path).unwrap();
    symlink(&other, &temporary).unwrap();
    sandbox_fs::write_atomic(&path, b"new", Durability::Synced).unwrap();
    assert_eq!([path, other].map(|path| fs::read_to_string(path).unwrap()), ["new", "untouched"]);
    assert!(!temporary.exists());
}

#[test]
fn a_program_runs_at_once_though_other_threads_fork() {
    let root = tempfile::tempdir().unwrap();
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let path = root.path().join(thread.to_string());
            scope.spawn(move || {
                for _ in 0..50 {
                    sandbox_fs::write_program(&path, b"#!/bin/sh\n").unwrap();
                    assert!(Command::new(&path).status().unwrap().success());
                }
            });
        }
    });
}

#[test]
fn a_lock_that_is_held_times_out_and_a_free_one_is_taken() {
    let dir = tempfile::tempdir().unwrap();
    let take = |mode| FileLock::acquire(dir.path(), mode, Duration::from_millis(20));
    let readers = [LockMode::Shared; 2].map(|mode| take(mode).unwrap());
    assert_eq!(take(LockMode::Exclusive).unwrap_err().kind(), ErrorKind::TimedOut);
    let _copy_in_a_forked_child = readers[0].file().try_clone().unwrap();
    drop(readers);
    take(LockMode::Exclusive).unwrap();
}

#[test]
fn a_lock_file_goes_with_its_holder_and_is_not_taken_for_its_successor() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("lock");
    let first = FileLock::try_create(&path).unwrap().unwrap();
    let opened_meanwhile = File::open(&path).unwrap();
    assert!(FileLock::try_create(&path).unwrap().is_none());
    drop(first);
    assert!(!path.exists());
    let second = FileLock::try_create(&path).unwrap().unwrap();
    assert!(sandbox_fs::is_at(second.file(), &path).unwrap());
    assert!(!sandbox_fs::is_at(&opened_meanwhile, &path).unwrap());
}
