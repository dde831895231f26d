//! How a command ended, and what it wrote.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::time::Duration;

use base64::Engine;
use sandbox_domain::network::refusal_notice;
use sandbox_domain::network::refusals::Refusal;
use sandbox_domain::state::record::CreationMetadata;
use sandbox_domain::{Notice, NoticeKind};
use sandbox_protocol::{Ending, Finding, Finished};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::call::Call;

/// How many findings of one command become notices. No honest guest reports more.
const MAX_FINDINGS: usize = 32;

/// Why a command is over.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// It ended by itself, with any exit code.
    Exited,
    /// Its shell was killed by a signal. The exit code is 128 plus the signal's number.
    Signaled,
    /// It ran out of time, and all its processes were ended. The exit code is 124.
    TimedOut,
    /// It was killed for the memory limit. The exit code is 137.
    OutOfMemory,
    /// It was cancelled, and all its processes were ended. The exit code is 130.
    Cancelled,
}

pub(crate) fn outcome(ending: Ending) -> (Outcome, u8) {
    match ending {
        Ending::Exited(code) => (Outcome::Exited, code),
        Ending::Signaled(signal) => (Outcome::Signaled, signal.saturating_add(128)),
        Ending::TimedOut => (Outcome::TimedOut, 124),
        Ending::OutOfMemory => (Outcome::OutOfMemory, 137),
        Ending::Cancelled => (Outcome::Cancelled, 130),
    }
}

/// The head and tail of a stream, in bounded memory.
#[derive(Debug, Default)]
pub(crate) struct Collector {
    limit: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    dropped: u64,
}

impl Collector {
    pub fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let (head, rest) =
            bytes.split_at(bytes.len().min(self.limit.div_ceil(2) - self.head.len()));
        self.head.extend_from_slice(head);
        self.tail.extend(rest);
        let excess = self.tail.len().saturating_sub(self.limit / 2);
        self.tail.drain(..excess);
        self.dropped += excess as u64;
    }

    pub fn finish(mut self) -> (Vec<u8>, u64) {
        self.head.extend(self.tail);
        (self.head, self.dropped)
    }
}

/// What stands in a text for the bytes that were dropped there.
///
/// It adds no line break, so the parts of the lines that were cut are never taken for whole ones.
pub fn gap(dropped: u64) -> String {
    format!("[… {dropped} bytes dropped …]")
}

/// The head and the tail that a collector has kept, with a [`gap`] between them if any bytes were dropped.
pub fn with_gap(kept: &[u8], dropped: u64) -> Cow<'_, [u8]> {
    if dropped == 0 {
        return kept.into();
    }
    let (head, tail) = kept.split_at(kept.len().div_ceil(2));
    [head, gap(dropped).as_bytes(), tail].concat().into()
}

fn text((kept, dropped): &(Vec<u8>, u64)) -> String {
    String::from_utf8_lossy(&with_gap(kept, *dropped)).into_owned()
}

/// A command's result. It serializes as `sandbox exec --json` prints it.
#[derive(Debug, Clone, PartialEq)]
pub struct Output {
    pub(crate) ending: Ending,
    pub(crate) stdout: (Vec<u8>, u64),
    pub(crate) stderr: (Vec<u8>, u64),
    duration_ms: u64,
    cwd: String,
    notices: Vec<Notice>,
}

impl Output {
    pub(crate) fn new(
        call: &Call,
        finished: Finished,
        metadata: &CreationMetadata,
        mut notices: Vec<Notice>,
    ) -> Self {
        let findings = finished.findings.into_iter().take(MAX_FINDINGS);
        notices.extend(findings.filter_map(|finding| notice(finding, metadata, &finished.cwd)));
        Self {
            ending: finished.ending,
            stdout: Default::default(),
            stderr: Default::default(),
            duration_ms: finished.duration_ms,
            cwd: finished.cwd,
            notices: call.word(notices),
        }
    }

    /// The exit code that a shell would show. [`outcome`](Self::outcome) tells a time-out from `exit 124`.
    pub fn exit_code(&self) -> u8 {
        outcome(self.ending).1
    }

    /// Why it is over.
    pub fn outcome(&self) -> Outcome {
        outcome(self.ending).0
    }

    /// Whether it exited with 0.
    pub fn success(&self) -> bool {
        self.ending == Ending::Exited(0)
    }

    /// Its stdout, exactly; or, if any was dropped, its head and then its tail. Empty if it was streamed.
    pub fn stdout(&self) -> &[u8] {
        &self.stdout.0
    }

    /// Its stderr, as for [`stdout`](Self::stdout).
    pub fn stderr(&self) -> &[u8] {
        &self.stderr.0
    }

    /// Its stdout as text, with U+FFFD for what is not UTF-8, and `[… N bytes dropped …]` where any were.
    pub fn stdout_text(&self) -> String {
        text(&self.stdout)
    }

    /// Its stderr, as for [`stdout_text`](Self::stdout_text).
    pub fn stderr_text(&self) -> String {
        text(&self.stderr)
    }

    /// How many bytes are missing from the middle of [`stdout`](Self::stdout).
    pub fn stdout_dropped(&self) -> u64 {
        self.stdout.1
    }

    /// How many bytes are missing from the middle of [`stderr`](Self::stderr).
    pub fn stderr_dropped(&self) -> u64 {
        self.stderr.1
    }

    /// How long it ran.
    pub fn duration(&self) -> Duration {
        Duration::from_millis(self.duration_ms)
    }

    /// The directory that it ended in.
    pub fn cwd(&self) -> &str {
        &self.cwd
    }

    /// What was lost, left out or run into since the last command.
    pub fn notices(&self) -> &[Notice] {
        &self.notices
    }

    #[doc(hidden)]
    pub fn add_notices(&mut self, notices: impl IntoIterator<Item = Notice>) {
        self.notices.extend(notices);
    }

    #[doc(hidden)]
    pub fn retain_notices(&mut self, is_kept: impl Fn(&Notice) -> bool) {
        self.notices.retain(is_kept);
    }
}

impl Serialize for Output {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("exit_code", &self.exit_code())?;
        map.serialize_entry("outcome", &self.outcome())?;
        for (name, stream @ (bytes, _)) in [("stdout", &self.stdout), ("stderr", &self.stderr)] {
            map.serialize_entry(name, &text(stream))?;
            if std::str::from_utf8(bytes).is_err() {
                let encoded = base64::engine::general_purpose::STANDARD.encode(bytes);
                map.serialize_entry(&format!("{name}_base64"), &encoded)?;
            }
        }
        map.serialize_entry("stdout_dropped", &self.stdout.1)?;
        map.serialize_entry("stderr_dropped", &self.stderr.1)?;
        map.serialize_entry("duration_ms", &self.duration_ms)?;
        map.serialize_entry("cwd", &self.cwd)?;
        map.serialize_entry("notices", &self.notices)?;
        map.end()
    }
}

fn notice(finding: Finding, metadata: &CreationMetadata, cwd: &str) -> Option<Notice> {
    let setting = |key| sandbox_domain::plan::limits::describe(key, &metadata.effective());
    let (kind, message) = match finding {
        Finding::CwdMissing { path } => (
            NoticeKind::CwdMissing,
            format!(
                "the directory {path} is gone or closed, so the command started in the `cwd` setting's, and ended in {cwd}"
            ),
        ),
        Finding::PidLimit => {
            let what = "a process could not start for the pid limit";
            (NoticeKind::PidLimit, format!("{what} ({}); threads count too", setting("pids")))
        }
        Finding::MemoryLimit => {
            let (what, limit) = ("a process was killed for the memory limit", setting("memory"));
            (NoticeKind::MemoryLimit, format!("{what} ({limit}); scratch directories count too"))
        }
        Finding::ScratchFull { path } => {
            let limit = setting("memory");
            (
                NoticeKind::ScratchFull,
                format!("{path} is full; it is in memory, and its size follows from {limit}"),
            )
        }
        Finding::NoPrivileges => return Some(sandbox_domain::plan::hardening::sudo_notice()),
        Finding::Skipped { what } => (NoticeKind::StateLost, format!("left out {what}")),
        Finding::ImageSkipped { what } => (NoticeKind::ImageIgnored, format!("left out {what}")),
        Finding::PortSkipped { what } => (NoticeKind::GateDegraded, format!("left out {what}")),
        Finding::Refused { host, port, reason } => {
            return Some(refusal_notice::notice(
                &Refusal::from_guest(reason),
                &host,
                port,
                metadata,
            ));
        }
        Finding::Unknown => return None,
    };
    Some(Notice::new(kind, message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_collector_keeps_the_head_and_tail_however_the_stream_is_cut() {
        let stream: Vec<u8> = (0..40).collect();
        for (limit, chunk) in (0..45).flat_map(|limit| (1..45).map(move |chunk| (limit, chunk))) {
            let mut collector = Collector::new(limit);
            stream.chunks(chunk).for_each(|bytes| collector.push(bytes));
            let kept = limit.min(40);
            let expected = [&stream[..kept.div_ceil(2)], &stream[40 - kept / 2..]].concat();
            assert_eq!(
                collector.finish(),
                (expected, 40 - kept as u64),
                "limit {limit}, chunks of {chunk}"
            );
        }
    }
}
