//! Reporting the progress of a transfer to or from a guest.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use sandbox_domain::Progress;
use sandbox_domain::ports::OnProgress;

use crate::context::Context;

/// Counts the bytes of a transfer, and reports each further MiB. Dropping it finishes it.
pub struct Meter {
    activity: String,
    report: OnProgress,
    bytes: AtomicU64,
    is_finished: AtomicBool,
}

impl Meter {
    pub fn new(context: &Context, activity: String) -> Self {
        let report = context.call.progress.clone();
        Self { activity, report, bytes: 0.into(), is_finished: false.into() }
    }

    /// Counts `more` bytes, and returns the total.
    pub fn add(&self, more: usize) -> u64 {
        let before = self.bytes.fetch_add(more as u64, Relaxed);
        let total = before + more as u64;
        if total >> 20 > before >> 20 && !self.is_finished.load(Relaxed) {
            (self.report)(Progress::new(&self.activity, total, None, false));
        }
        total
    }

    /// Makes the last report, if there was a first, and returns the total. Nothing is reported afterwards.
    pub fn finish(&self) -> u64 {
        let total = self.bytes.load(Relaxed);
        if !self.is_finished.swap(true, Relaxed) && total >> 20 > 0 {
            (self.report)(Progress::new(&self.activity, total, None, true));
        }
        total
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.finish();
    }
}
