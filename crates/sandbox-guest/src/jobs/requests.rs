//! Commands that outlive their caller.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, UNIX_EPOCH};

use sandbox_protocol::{Ending, Failure, FailureKind, Job, Reply, Sender};
use tokio::sync::{Notify, watch};

use super::log::JobLog;
use crate::command::exec::{self, Ran};
use crate::command::terminal;
use crate::guest::Guest;
use crate::process::children::Child;
use crate::process::stream::Stream;
use crate::shell::{Launch, Shell};
use crate::storage::state_files::{self, Loaded};

/// Older finished jobs are forgotten, which bounds the space that logs take.
const KEPT_FINISHED: usize = 64;
const SHOWN_COMMAND: usize = 200;
/// A job's terminal has no window, so it is wide enough for few lines to be broken.
const ROWS: u16 = 50;
const COLUMNS: u16 = 200;
/// How long a terminal that is full may take to make room.
const TYPING: Duration = Duration::from_secs(10);

struct Entry {
    /// Also changes with each write to the log.
    job: watch::Sender<Job>,
    log: JobLog,
    kill: Notify,
    /// Its shell, by which all that it started is found. A job of an earlier boot has none.
    shell: OnceCell<Child>,
    /// Of its terminal, while it runs on one.
    keyboard: RefCell<Option<Rc<Stream>>>,
    /// Grows with the time at which it finished.
    place: Cell<u64>,
}

pub struct Jobs {
    dir: PathBuf,
    entries: RefCell<BTreeMap<u64, Rc<Entry>>>,
    places: Cell<u64>,
}

impl Jobs {
    /// Takes up the jobs of earlier boots. Those that were running then have no ending.
    pub fn load(dir: PathBuf) -> Self {
        let jobs = Self { dir, entries: RefCell::default(), places: Cell::new(0) };
        let mut files: Vec<_> =
            std::fs::read_dir(&jobs.dir).into_iter().flatten().flatten().collect();
        // A job's file was last written when it finished.
        files.sort_by_cached_key(|file| file.metadata().and_then(|file| file.modified()).ok());
        for file in files {
            let number = file
                .file_name()
                .to_str()
                .and_then(|name| name.strip_prefix("job-")?.strip_suffix(".json")?.parse().ok());
            if let Some(number) = number
                && let Ok(Loaded::Found(job)) = state_files::load::<Job>(&file.path())
            {
                let _ = jobs.add(number, Job { running: false, ..job });
            }
        }
        jobs
    }

    pub fn list(&self) -> Vec<Job> {
        self.entries.borrow().values().map(|entry| entry.job.borrow().clone()).collect()
    }

    fn path(&self, number: u64, extension: &str) -> PathBuf {
        self.dir.join(format!("job-{number}.{extension}"))
    }

    fn add(&self, number: u64, job: Job) -> std::io::Result<Rc<Entry>> {
        let entry = Rc::new(Entry {
            job: watch::Sender::new(job),
            log: JobLog::open(&self.path(number, "log"))?,
            kill: Notify::new(),
            shell: OnceCell::new(),
            keyboard: RefCell::default(),
            place: Cell::new(self.next_place()),
        });
        self.entries.borrow_mut().insert(number, entry.clone());
        Ok(entry)
    }

    fn next_place(&self) -> u64 {
        self.places.replace(self.places.get() + 1)
    }

    /// The first to have finished go first, so a long job's result outlasts the short ones beside it.
    fn forget_the_oldest(&self) {
        let mut finished: Vec<(u64, u64)> = Vec::new();
        for (number, entry) in self.entries.borrow().iter() {
            if !entry.job.borrow().running {
                finished.push((entry.place.get(), *number));
            }
        }
        finished.sort();
        finished.iter().rev().skip(KEPT_FINISHED).for_each(|(_, number)| self.forget(*number));
    }

    fn forget(&self, number: u64) {
        self.entries.borrow_mut().remove(&number);
        for extension in ["json", "log"] {
            let _ = std::fs::remove_file(self.path(number, extension));
        }
    }

    fn get(&self, id: &str) -> Result<Rc<Entry>, Failure> {
        let entry =
            self.entries.borrow().values().find(|entry| entry.job.borrow().id == id).cloned();
        entry.ok_or_else(|| {
            Failure::new(FailureKind::NotFound, format!("this sandbox has no job {id:?}"))
        })
    }
}

pub fn start(guest: &Rc<Guest>, mut launch: Launch) -> Result<Reply, Failure> {
    let jobs = &guest.jobs;
    let number = jobs.entries.borrow().keys().next_back().map_or(1, |last| last + 1);
    jobs.forget_the_oldest();
    let mask = launch.forwarded.mask();
    let mut shown = [mask.push(&launch.script), mask.finish()].concat();
    shown.truncate(SHOWN_COMMAND);
    let job = Job {
        // With the boot in it, the id of a job that was lost never names a later one.
        id: format!("{}-{number}", &guest.boot_id[..4]),
        command: String::from_utf8_lossy(&shown).into_owned(),
        started: UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs()),
        running: true,
        finished: None,
    };
    jobs.forget(number);
    let record = jobs.path(number, "json");
    let entry = state_files::save(&record, &job)
        .and_then(|()| jobs.add(number, job.clone()))
        .map_err(|error| Failure::io("cannot keep a job's log", error))?;
    let shell = shell_for(guest, &launch, &entry).inspect_err(|_| jobs.forget(number))?;
    let _ = entry.shell.set(shell.child.clone());
    let guest = guest.clone();
    tokio::task::spawn_local(async move {
        let _busy = guest.lifetime.busy();
        let append = async |bytes: &[u8]| {
            entry.log.append(&mask.push(bytes));
            entry.job.send_modify(|_| {});
        };
        let Ran { mut finished, report, .. } = exec::run(
            &guest,
            &mut launch,
            shell,
            async |_| {},
            append,
            append,
            entry.kill.notified(),
        )
        .await;
        entry.keyboard.take();
        // Its caller is long gone, so the log and the status must say it.
        if let Some(failure) = exec::not_started(&finished, &report) {
            append(format!("sandbox: {failure}\n").as_bytes()).await;
            finished.ending = Ending::Exited(126);
        }
        entry.log.append(&mask.finish());
        if !guest.lifetime.is_stopped() {
            entry.place.set(guest.jobs.next_place());
            entry.job.send_modify(|job| (job.running, job.finished) = (false, Some(finished)));
            let _ = state_files::save(&record, &*entry.job.borrow());
        }
    });
    Ok(Reply::Job(job))
}

fn shell_for(guest: &Guest, launch: &Launch, entry: &Entry) -> Result<Shell, Failure> {
    if !launch.exec.on_terminal {
        return guest.shells.take(guest, &launch.user, &launch.primer);
    }
    let (keyboard, screen, terminal) = terminal::open(&launch.user, ROWS, COLUMNS)?;
    entry.keyboard.replace(Some(keyboard.into()));
    guest.shells.on_terminal(guest, &launch.user, screen, terminal)
}

pub async fn type_in(guest: &Guest, id: &str, text: &str) -> Result<Reply, Failure> {
    let entry = guest.jobs.get(id)?;
    let refusal = |why| Failure::new(FailureKind::InvalidInput, format!("job {id} {why}"));
    let keyboard = entry.keyboard.borrow().clone();
    let keyboard = keyboard.ok_or_else(|| {
        refusal(if entry.job.borrow().running {
            "was not started on a terminal"
        } else {
            "is over"
        })
    })?;
    let at = entry.log.written();
    match tokio::time::timeout(TYPING, keyboard.write_all(text.as_bytes())).await {
        Ok(Ok(())) => Ok(Reply::Typed { at }),
        _ => Err(refusal("does not read its terminal, and took only a part of the text")),
    }
}

pub async fn wait(guest: &Guest, id: &str, kill: bool, sender: &Sender) -> Result<Reply, Failure> {
    let entry = guest.jobs.get(id)?;
    if kill {
        entry.kill.notify_one();
    }
    let mut job = entry.job.subscribe();
    tokio::select! {
        _ = job.wait_for(|job| !job.running) => {}
        () = sender.interrupted() => {}
    }
    // A job that is over may have left processes in the background.
    if kill && let Some(shell) = entry.shell.get().filter(|shell| shell.has_ended()) {
        shell.kill_tree().await;
    }
    Ok(Reply::Job(entry.job.borrow().clone()))
}

pub async fn send_log(
    guest: &Guest,
    id: &str,
    follow: bool,
    from: u64,
    sender: &Sender,
) -> Result<Reply, Failure> {
    let entry = guest.jobs.get(id)?;
    let mut changes = entry.job.subscribe();
    let end = if follow { u64::MAX } else { entry.log.written() };
    if from > entry.log.written() {
        let message = format!(
            "job {id} has written only {} bytes, so {from} is past its end",
            entry.log.written()
        );
        return Err(Failure::new(FailureKind::InvalidInput, message));
    }
    let mut position = from;
    while position < end {
        let running = changes.borrow_and_update().running;
        let (dropped, bytes) = entry
            .log
            .read(position)
            .map_err(|error| Failure::io("cannot read the job's log", error))?;
        position += dropped + bytes.len() as u64;
        if dropped > 0 {
            let _ = sender.message(&Reply::Dropped { bytes: dropped }).await;
        }
        if sender.data(&bytes).await.is_err() || (bytes.is_empty() && !running) {
            break;
        }
        if bytes.is_empty() && position < end {
            tokio::select! {
                _ = changes.changed() => {}
                () = sender.interrupted() => break,
            }
        }
    }
    Ok(Reply::Job(entry.job.borrow().clone()))
}
