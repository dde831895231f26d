//! The sandbox's jobs, running and finished. Each has a record and a log on disk.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;

use sandbox_protocol::{Failure, FailureKind, Job};
use tokio::sync::{Notify, watch};

use super::display::Display;
use super::log::JobLog;
use crate::best_effort::best_effort;
use crate::process::children::Child;
use crate::process::stream::Stream;
use crate::storage::state_files::{self, Loaded};

/// So many finished jobs are kept, which bounds the space that logs take.
const MAX_FINISHED: usize = 64;

pub struct JobEntry {
    /// Its record. Watchers are also woken by each write to the log.
    pub job: watch::Sender<Job>,
    pub log: JobLog,
    pub kill: Notify,
    /// Its shell, by which all that it started is found. A job of an earlier boot has none.
    pub shell: OnceCell<Child>,
    /// The input of its terminal, while it runs on one.
    pub keyboard: RefCell<Option<Rc<Stream>>>,
    /// Its screen, if a terminal can attach to it.
    pub(super) display: OnceCell<Display>,
    /// Grows with the time at which it finished.
    pub finish_order: Cell<u64>,
}

pub struct Jobs {
    dir: PathBuf,
    entries: RefCell<BTreeMap<u64, Rc<JobEntry>>>,
    finished_count: Cell<u64>,
}

impl Jobs {
    /// Loads the jobs of earlier boots. Those that were running then have no ending.
    pub fn load(dir: PathBuf) -> Self {
        let jobs = Self { dir, entries: RefCell::default(), finished_count: Cell::new(0) };
        let mut files: Vec<_> =
            std::fs::read_dir(&jobs.dir).into_iter().flatten().flatten().collect();
        // A job's file was last written when it finished.
        files.sort_by_cached_key(|file| file.metadata().and_then(|file| file.modified()).ok());
        for file in files {
            let name = file.file_name();
            let number =
                name.to_str().and_then(|name| name.strip_prefix("job-")?.strip_suffix(".json"));
            if let Some(Ok(number)) = number.map(str::parse)
                && let Ok(Loaded::Found(job)) = state_files::load::<Job>(&file.path())
            {
                best_effort(jobs.add(number, Job { running: false, ..job }));
            }
        }
        jobs
    }

    pub fn list(&self) -> Vec<Job> {
        self.entries.borrow().values().map(|entry| entry.job.borrow().clone()).collect()
    }

    pub fn path(&self, number: u64, extension: &str) -> PathBuf {
        self.dir.join(format!("job-{number}.{extension}"))
    }

    pub fn add(&self, number: u64, job: Job) -> std::io::Result<Rc<JobEntry>> {
        let entry = Rc::new(JobEntry {
            job: watch::Sender::new(job),
            log: JobLog::open(&self.path(number, "log"))?,
            kill: Notify::new(),
            shell: OnceCell::new(),
            keyboard: RefCell::default(),
            display: OnceCell::new(),
            finish_order: Cell::new(self.next_finish_order()),
        });
        self.entries.borrow_mut().insert(number, entry.clone());
        Ok(entry)
    }

    pub fn next_number(&self) -> u64 {
        self.entries.borrow().keys().next_back().map_or(1, |last| last + 1)
    }

    pub fn next_finish_order(&self) -> u64 {
        self.finished_count.replace(self.finished_count.get() + 1)
    }

    /// Deletes the jobs beyond [`MAX_FINISHED`]. The first to finish go first, so a long job's result outlasts short ones beside it.
    pub fn forget_the_oldest(&self) {
        let mut finished: Vec<(u64, u64)> = Vec::new();
        for (number, entry) in self.entries.borrow().iter() {
            if !entry.job.borrow().running {
                finished.push((entry.finish_order.get(), *number));
            }
        }
        finished.sort();
        finished.iter().rev().skip(MAX_FINISHED).for_each(|(_, number)| self.forget(*number));
    }

    pub fn forget(&self, number: u64) {
        self.entries.borrow_mut().remove(&number);
        for extension in ["json", "log"] {
            best_effort(std::fs::remove_file(self.path(number, extension)));
        }
    }

    pub fn get(&self, id: &str) -> Result<Rc<JobEntry>, Failure> {
        let entry =
            self.entries.borrow().values().find(|entry| entry.job.borrow().id == id).cloned();
        entry.ok_or_else(|| {
            Failure::new(FailureKind::NotFound, format!("this sandbox has no job {id:?}"))
        })
    }
}
