//! Writing the log of connections, in bounded space. The domain's `log` has its format.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant, UNIX_EPOCH};

use sandbox_domain::network::hostnames::{HostName, excerpt};
use sandbox_domain::network::log::{self, Connection, FILES, REACHED_FILE};
use sandbox_domain::network::refusals::Refusal;
use sandbox_domain::network::request_rules::HttpRequest;
use sandbox_fs::{AtomicFile, Directory, Durability, RotatingLog};
use sandbox_protocol::gate::Traffic;

/// At this size the file takes the place of the older one.
const MAX_FILE_SIZE: u64 = 4 << 20;
/// The limit on refusals logged in each period. More are only counted, so that a flood of them cannot push out what was reached.
const MAX_REFUSALS: u32 = 300;
const PERIOD: Duration = Duration::from_secs(60);

pub struct ConnectionLog {
    /// Random, so that no two gates give the same id.
    prefix: u32,
    count: AtomicU64,
    writer: Option<Mutex<Writer>>,
}

struct Writer {
    dir: PathBuf,
    file: Option<RotatingLog>,
    period_began: Instant,
    refusals: u32,
    unlogged: u64,
    is_failing: bool,
}

/// A connection that the rules allow. Dropping it logs its end.
pub struct OpenConnection<'a> {
    log: &'a ConnectionLog,
    entry: Connection,
    pub traffic: Traffic,
    pub refusal: Option<Refusal>,
}

impl ConnectionLog {
    pub fn new(dir: Option<&Path>) -> Self {
        // It is opened now, so that a gate whose task has been removed writes to no successor's log.
        let writer = |dir: &Path| Writer {
            dir: dir.into(),
            file: open(dir).ok(),
            period_began: Instant::now(),
            refusals: 0,
            unlogged: 0,
            is_failing: false,
        };
        Self {
            prefix: getrandom::u32().unwrap_or_default(),
            count: AtomicU64::new(0),
            writer: dir.map(writer).map(Mutex::new),
        }
    }

    pub fn refused(&self, host: &str, port: Option<u16>, refusal: &Refusal) {
        let mut entry = self.entry(host, port);
        entry.reason = Some(refusal.to_string());
        self.write(&mut entry, true);
    }

    /// Logs a request to a host that has rules for those. `outcome` is the rule that allows it, or the refusal.
    pub fn request(
        &self,
        name: &HostName,
        port: u16,
        request: &HttpRequest<'_>,
        outcome: Result<String, &Refusal>,
    ) {
        let mut entry = self.entry(name.as_str(), Some(port));
        (entry.method, entry.path) = (Some(excerpt(request.method)), Some(excerpt(request.path)));
        entry.allowed = outcome.is_ok();
        match outcome {
            Ok(rule) => entry.rule = Some(rule),
            Err(refusal) => entry.reason = Some(refusal.to_string()),
        }
        let is_refusal = !entry.allowed;
        self.write(&mut entry, is_refusal);
    }

    pub fn begin(&self, name: &HostName, port: u16, rule: String) -> OpenConnection<'_> {
        let mut entry = self.entry(name.as_str(), Some(port));
        (entry.allowed, entry.open, entry.rule) = (true, true, Some(rule));
        self.write(&mut entry, false);
        OpenConnection { log: self, entry, traffic: Traffic::default(), refusal: None }
    }

    fn entry(&self, host: &str, port: Option<u16>) -> Connection {
        let mut entry = Connection::default();
        entry.id = format!("{:x}-{}", self.prefix, self.count.fetch_add(1, Ordering::Relaxed));
        entry.time = UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs());
        (entry.host, entry.port) = (excerpt(host), port);
        entry
    }

    /// Appends a line. One that cannot be written is counted in the next that can.
    fn write(&self, entry: &mut Connection, is_refusal: bool) {
        let Some(writer) = &self.writer else { return };
        let mut writer = writer.lock().unwrap_or_else(PoisonError::into_inner);
        entry.unlogged += writer.unlogged;
        let is_written = (!is_refusal || writer.admits_refusal()) && writer.try_append(entry);
        writer.unlogged = if is_written { 0 } else { writer.unlogged + 1 };
    }
}

fn open(dir: &Path) -> io::Result<RotatingLog> {
    RotatingLog::open(dir, FILES, MAX_FILE_SIZE)
}

/// Adds the hosts of the older file, which a rotation is about to replace, to the summary.
fn summarize_older_file(path: &Path) -> io::Result<()> {
    let [older, reached] = sandbox_fs::open_log(path, [FILES[0], REACHED_FILE])?;
    let earlier = log::read(&sandbox_fs::read_log([reached, older])?);
    let mut lines = String::new();
    for entry in log::summary(&earlier) {
        lines += &(serde_json::to_string(&entry)? + "\n");
    }
    let dir = Directory::locate_trusted(path)?;
    let mut summary = AtomicFile::create(&dir)?;
    summary.file.write_all(lines.as_bytes())?;
    summary.commit(REACHED_FILE.as_ref(), Durability::Unsynced)
}

impl Writer {
    fn admits_refusal(&mut self) -> bool {
        if self.period_began.elapsed() > PERIOD {
            (self.period_began, self.refusals) = (Instant::now(), 0);
        }
        self.refusals = self.refusals.saturating_add(1);
        self.refusals <= MAX_REFUSALS
    }

    /// Whether the line was written. Of failures in a row, only the first is logged.
    fn try_append(&mut self, entry: &Connection) -> bool {
        let appended = self.append(entry);
        if let Err(error) = &appended
            && !self.is_failing
        {
            tracing::warn!(dir = ?self.dir, %error, "the gate cannot write its log of connections");
        }
        self.is_failing = appended.is_err();
        !self.is_failing
    }

    fn append(&mut self, entry: &Connection) -> io::Result<()> {
        let file = self.file.take().map_or_else(|| open(&self.dir), Ok)?;
        let line = serde_json::to_string(entry)?;
        self.file.insert(file).append_with(&line, || summarize_older_file(&self.dir))
    }
}

impl Drop for OpenConnection<'_> {
    fn drop(&mut self) {
        let entry = &mut self.entry;
        entry.open = false;
        entry.bytes_sent = self.traffic.from_channel.load(Ordering::Relaxed);
        entry.bytes_received = self.traffic.to_channel.load(Ordering::Relaxed);
        entry.reason = self.refusal.as_ref().map(Refusal::to_string);
        if !matches!(self.refusal, None | Some(Refusal::Failed(_) | Refusal::Withdrawn)) {
            (entry.allowed, entry.rule) = (false, None);
        }
        self.log.write(entry, false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_stays_in_the_summary_after_its_lines_are_rotated_away() {
        let dir = tempfile::tempdir().unwrap();
        let connections = ConnectionLog::new(Some(dir.path()));
        for host in ["first.test", "second.test", "third.test", "fourth.test"] {
            drop(connections.begin(&host.parse().unwrap(), 443, host.into()));
            let newer = std::fs::File::options().write(true).open(dir.path().join(FILES[1]));
            newer.unwrap().set_len(MAX_FILE_SIZE).unwrap();
        }
        let hosts = |name| -> Vec<String> {
            let entries = log::read(&std::fs::read(dir.path().join(name)).unwrap());
            entries.into_iter().map(|entry| entry.host).collect()
        };
        assert_eq!(hosts(REACHED_FILE), ["first.test", "second.test"]);
        assert_eq!(FILES.map(hosts), [["third.test"], ["fourth.test"]]);
    }
}
