//! Reading a gate's log while the gate may be rotating it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use sandbox_domain::network::log::{FILES, REACHED_FILE};

use crate::rotation::open_between_rotations;

/// A rotation takes megabytes of log, so one attempt seldom meets even one.
const MAX_ATTEMPTS: usize = 100;

/// The log's files as they were at one moment. A missing one is empty.
pub struct LogFiles {
    reached: Option<File>,
    older: Option<File>,
    newer: Option<File>,
}

impl LogFiles {
    pub fn open(dir: &Path) -> io::Result<Self> {
        let names = [FILES[0], FILES[1], REACHED_FILE];
        for _ in 0..MAX_ATTEMPTS {
            if let Some([older, newer, reached]) = open_between_rotations(dir, names)? {
                return Ok(Self { reached, older, newer });
            }
        }
        Err(io::Error::other("it is rotated faster than it can be opened"))
    }

    /// The lines that are still in the log, the oldest first.
    pub fn latest(self) -> io::Result<Vec<u8>> {
        joined([self.older, self.newer])
    }

    /// The same, after those that stand for what has been rotated away.
    pub fn with_earlier_hosts(self) -> io::Result<Vec<u8>> {
        joined([self.reached, self.older, self.newer])
    }
}

fn joined(files: impl IntoIterator<Item = Option<File>>) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    for mut file in files.into_iter().flatten() {
        file.read_to_end(&mut text)?;
        text.push(b'\n');
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_file_is_missed_or_read_twice_during_a_rotation() {
        let dir = tempfile::tempdir().unwrap();
        let [older, newer] = FILES.map(|name| dir.path().join(name));
        std::fs::write(&newer, "0").unwrap();
        let rotating = std::thread::spawn(move || {
            for number in 1..2000 {
                std::fs::rename(&newer, &older).unwrap();
                std::fs::write(&newer, number.to_string()).unwrap();
                std::thread::yield_now();
            }
        });
        while !rotating.is_finished() {
            let Ok(files) = LogFiles::open(dir.path()) else { continue };
            let text = String::from_utf8(files.latest().unwrap()).unwrap();
            let numbers: Vec<u32> = text.split_whitespace().map(|n| n.parse().unwrap()).collect();
            assert!(numbers.windows(2).all(|pair| pair[0] + 1 == pair[1]), "{numbers:?}");
            assert!(!numbers.is_empty());
        }
        rotating.join().unwrap();
    }
}
