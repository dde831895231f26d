//! A task's history, and its gate's log of connections.

use std::fs;
use std::path::Path;

use sandbox_domain::Result;
use sandbox_domain::network::log;
use sandbox_domain::ports::Logs;
use sandbox_domain::session::history;
use sandbox_fs::{RotatingLog, open_log, read_log};

use super::state_dir::{LocalHost, failed};

impl Logs for LocalHost {
    fn add_to_history(&self, dir: &Path, line: &str) -> Result<()> {
        self.private_dir(history::DIR)?;
        let open = || RotatingLog::open(dir, history::FILES, history::MAX_FILE_SIZE);
        let log = open().or_else(|_| fs::create_dir_all(dir).and_then(|()| open()));
        log.and_then(|mut log| log.append(line)).map_err(|error| failed(dir, error))
    }

    fn history(&self, dir: &Path) -> Result<Vec<u8>> {
        open_log(dir, history::FILES).and_then(read_log).map_err(|error| failed(dir, error))
    }

    fn connections(&self, dir: &Path, with_summary: bool) -> Result<Vec<u8>> {
        let files = open_log(dir, [log::FILES[0], log::FILES[1], log::REACHED_FILE]);
        let read = files.and_then(|[older, newer, summary]| {
            read_log([summary.filter(|_| with_summary), older, newer])
        });
        read.map_err(|error| failed(dir, error))
    }
}
