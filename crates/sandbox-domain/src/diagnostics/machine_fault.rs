//! Failures of the machine itself. They can hit any operation, and are never its input's fault.

use std::io;

// These numbers are the same on Linux and macOS.
const EIO: i32 = 5;
const ENFILE: i32 = 23;
const EMFILE: i32 = 24;

/// A resource of the machine that ran out, or a device that failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MachineFault {
    DiskFull,
    NoDescriptors,
    NoMemory,
    Device,
}

impl MachineFault {
    /// The fault behind an error or any of its sources.
    pub fn behind(error: &(dyn std::error::Error + 'static)) -> Option<Self> {
        let chain = std::iter::successors(Some(error), |error| error.source());
        chain.filter_map(|error| error.downcast_ref::<io::Error>()).find_map(|error| {
            match (error.kind(), error.raw_os_error()) {
                (io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded, _) => {
                    Some(Self::DiskFull)
                }
                (io::ErrorKind::OutOfMemory, _) => Some(Self::NoMemory),
                (io::ErrorKind::StaleNetworkFileHandle, _) | (_, Some(EIO)) => Some(Self::Device),
                (_, Some(ENFILE | EMFILE)) => Some(Self::NoDescriptors),
                _ => None,
            }
        })
    }

    /// The fault that another program, such as an engine, reports in words.
    pub fn named_in(reason: &str) -> Option<Self> {
        let reason = reason.to_ascii_lowercase();
        let phrases = [
            ("no space left", Self::DiskFull),
            ("disk quota exceeded", Self::DiskFull),
            ("too many open files", Self::NoDescriptors),
            ("cannot allocate memory", Self::NoMemory),
            ("input/output error", Self::Device),
        ];
        phrases.into_iter().find(|(phrase, _)| reason.contains(phrase)).map(|(_, fault)| fault)
    }

    pub fn hint(self) -> &'static str {
        match self {
            Self::DiskFull => "free some space on that disk, and try again",
            Self::NoDescriptors => {
                "raise the limit on open files (`ulimit -n`), or do less at once"
            }
            Self::NoMemory => "end some programs on that machine, and try again",
            Self::Device => "check that disk or mount and the kernel's log, and try again",
        }
    }
}
