//! The logs in `state_dir/logs`: one each for all gates, all relays and all reapers.

use std::fs::DirBuilder;
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use sandbox_domain::printable;
use sandbox_fs::RotatingLog;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

const DIR: &str = "logs";
/// The size at which a log is rotated.
const MAX_SIZE: u64 = 1 << 20;

/// Sends this process's events to the log called `name`. Each line ends with the name of the `task`'s sandbox.
pub fn install(state_dir: &Path, name: &str, task: String) {
    let writer = LogWriter {
        dir: state_dir.join(DIR),
        files: [format!("{name}.old.log"), format!("{name}.log")],
        task,
    };
    // Other libraries' events may hold whole requests.
    let ours = Targets::new().with_targets([("sandbox", Level::INFO), ("runtime", Level::INFO)]);
    let format = tracing_subscriber::fmt().with_target(false).log_internal_errors(false);
    let subscriber = format.with_writer(move || writer.clone()).finish().with(ours);
    // A program that has a subscriber of its own keeps it.
    let _ = tracing::subscriber::set_global_default(subscriber);
}

/// Appends to a rotating log, one event at each write.
#[derive(Clone)]
struct LogWriter {
    dir: PathBuf,
    files: [String; 2],
    task: String,
}

impl Write for LogWriter {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        // It is usually there. No parent is made, since a state directory that was deleted must not come back.
        let _ = DirBuilder::new().mode(0o700).create(&self.dir);
        // An event may quote a guest, which must not be able to forge a line.
        let text = printable(String::from_utf8_lossy(event).trim_end(), false);
        let mut log =
            RotatingLog::open(&self.dir, self.files.each_ref().map(String::as_str), MAX_SIZE)?;
        log.append(&format!("{text} task={}", self.task)).map(|()| event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
