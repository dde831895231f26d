//! A task's history: two files, of which the newer takes the older's place when it is full.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use sandbox_core::open_between_rotations;
use sandbox_domain::session::history::{FILES, FULL};

/// Any number of processes may add at once, since each line is one write.
pub fn add(dir: &Path, line: &str) -> io::Result<()> {
    let [older, newer] = FILES.map(|name| dir.join(name));
    let open = || File::options().create(true).read(true).append(true).open(&newer);
    let mut file = open().or_else(|_| fs::create_dir_all(dir).and_then(|()| open()))?;
    let held = file.metadata()?;
    // A full disk may have torn the last line, which must not spoil this one.
    let mut last = *b"\n";
    file.read_at(&mut last, held.len().saturating_sub(1))?;
    let start = if last == *b"\n" { "" } else { "\n" };
    file.write_all(format!("{start}{line}\n").as_bytes())?;
    // Of those that find it full, one moves it.
    if held.len() >= FULL
        && file.try_lock().is_ok()
        && newer.metadata().is_ok_and(|named| named.ino() == held.ino())
    {
        fs::rename(&newer, older)?;
    }
    Ok(())
}

/// Both files as they were at one moment, though a writer may move the newer meanwhile.
pub fn read(dir: &Path) -> io::Result<Vec<u8>> {
    // Each further round takes another full file.
    let files = loop {
        if let Some(files) = open_between_rotations(dir, FILES)? {
            break files;
        }
    };
    let mut text = Vec::new();
    for mut file in files.into_iter().flatten() {
        // A torn last line must not spoil the next file's first.
        if text.last().is_some_and(|last| *last != b'\n') {
            text.push(b'\n');
        }
        file.read_to_end(&mut text)?;
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_finds_no_gap_while_a_writer_rotates() {
        let dir = tempfile::tempdir().unwrap();
        let [older, newer] = FILES.map(|name| dir.path().join(name));
        fs::write(&older, "0\n").unwrap();
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| {
                for number in 1..2000 {
                    fs::write(&newer, format!("{number}\n")).unwrap();
                    fs::rename(&newer, &older).unwrap();
                }
            });
            while !writer.is_finished() {
                let text = String::from_utf8(read(dir.path()).unwrap()).unwrap();
                let numbers: Vec<u32> = text.lines().map(|line| line.parse().unwrap()).collect();
                assert!(numbers.windows(2).all(|pair| pair[1] == pair[0] + 1), "{numbers:?}");
            }
        });
    }

    #[test]
    fn the_latest_lines_are_kept_in_bounded_space_and_a_torn_one_spoils_no_other() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join(FILES[1]), "torn").unwrap();
        add(dir.path(), "whole").unwrap();
        assert_eq!(read(dir.path()).unwrap(), b"torn\nwhole\n");
        for number in 0..2000 {
            add(dir.path(), &format!("{number:4000}")).unwrap();
        }
        let kept = read(dir.path()).unwrap();
        assert!(
            (FULL..2 * FULL + 9000).contains(&(kept.len() as u64)) && kept.ends_with(b" 1999\n")
        );
    }
}
