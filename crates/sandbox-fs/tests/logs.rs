//! Writing and reading a log while it is rotated.

use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{fs, io};

use sandbox_fs::{RotatingLog, open_log, read_log};

const FILES: [&str; 2] = ["older", "newer"];

fn text(dir: &Path) -> String {
    String::from_utf8(read_log(open_log(dir, FILES).unwrap()).unwrap()).unwrap()
}

#[test]
fn the_latest_lines_are_kept_in_bounded_space_and_a_torn_one_spoils_no_other() {
    let dir = tempfile::tempdir().unwrap();
    for name in FILES {
        fs::write(dir.path().join(name), "torn").unwrap();
    }
    let append = |line: &str| RotatingLog::open(dir.path(), FILES, 1000)?.append(line);
    append("whole").unwrap();
    assert_eq!(text(dir.path()), "torn\ntorn\nwhole\n");
    (0..2000).try_for_each(|number| append(&format!("{number:9}"))).unwrap();
    let kept = text(dir.path());
    assert!((1000..2020).contains(&kept.len()) && kept.ends_with(" 1999\n"), "{kept}");
}

#[test]
fn a_reader_misses_no_file_and_reads_none_twice_while_a_writer_rotates() {
    let dir = tempfile::tempdir().unwrap();
    let mut log = RotatingLog::open(dir.path(), FILES, 5).unwrap();
    log.append("1000").unwrap();
    let writer = std::thread::spawn(move || {
        (1001..3000).try_for_each(|number| log.append(&number.to_string()))
    });
    while !writer.is_finished() {
        let numbers: Vec<u32> = text(dir.path()).lines().map(|n| n.parse().unwrap()).collect();
        assert!(numbers.windows(2).all(|pair| pair[0] + 1 == pair[1]), "{numbers:?}");
        assert!(!numbers.is_empty());
    }
    writer.join().unwrap().unwrap();
}

#[test]
fn of_the_writers_that_find_a_file_full_one_rotates_it() {
    let dir = tempfile::tempdir().unwrap();
    let [mut one, mut other] = [(); 2].map(|()| RotatingLog::open(dir.path(), FILES, 10).unwrap());
    let rotations = AtomicU32::new(0);
    let count = || {
        rotations.fetch_add(1, Ordering::Relaxed);
        Ok(())
    };
    one.append("fills the file").unwrap();
    one.append_with("a", count).unwrap();
    other.append_with("b", count).unwrap();
    assert_eq!(rotations.into_inner(), 1);
    assert_eq!(text(dir.path()), "fills the file\na\nb\n");
}

#[test]
fn a_hook_that_fails_loses_no_earlier_line_and_is_not_called_again_at_once() {
    let dir = tempfile::tempdir().unwrap();
    let mut log = RotatingLog::open(dir.path(), FILES, 4).unwrap();
    ["first", "second"].into_iter().try_for_each(|line| log.append(line)).unwrap();
    assert!(log.append_with("third", || Err(io::ErrorKind::Other.into())).is_err());
    assert!(log.append_with("fourth", || unreachable!()).is_err());
    assert_eq!(text(dir.path()), "first\nsecond\n");
}
