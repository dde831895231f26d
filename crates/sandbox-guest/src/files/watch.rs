//! Watching directories for changes, with inotify and the guest's own rights.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use sandbox_protocol::{Failure, FailureKind, FileChange, FileEvent, Reply, Sender};
use tokio::sync::Notify;
use tokio::task::{AbortHandle, spawn_local};

use crate::best_effort::best_effort;
use crate::process::stream::Stream;

const MAX_WATCHES: usize = 32;
const MAX_DIRECTORIES: usize = 8192;
/// The most events that wait to be taken.
const MAX_EVENTS: usize = 16_384;
const CHANGES: [(ReadFlags, FileChange); 6] = [
    (ReadFlags::CREATE, FileChange::Created),
    (ReadFlags::MOVED_TO, FileChange::Created),
    (ReadFlags::MODIFY, FileChange::Written),
    (ReadFlags::DELETE, FileChange::Removed),
    (ReadFlags::MOVED_FROM, FileChange::Renamed),
    (ReadFlags::ATTRIB, FileChange::Attributes),
];

#[derive(Default)]
pub struct Watches {
    /// Each watch, and the task that reads its events.
    open: RefCell<HashMap<String, (Rc<Watch>, AbortHandle)>>,
    started: Cell<u64>,
}

struct Watch {
    inotify: Stream,
    root: PathBuf,
    is_recursive: bool,
    /// The path from `root` of each watched directory, by its descriptor.
    dirs: RefCell<HashMap<i32, PathBuf>>,
    /// The events that wait, or why some were missed.
    events: RefCell<Result<Vec<FileEvent>, Failure>>,
    changed: Notify,
}

fn over_limit(what: impl std::fmt::Display) -> Failure {
    Failure::new(FailureKind::LimitExceeded, format!("a watch is past the limit of {what}"))
}

impl Watches {
    /// Starts a watch. With a `follower`, it sends that the events until the channel closes, and then ends the watch.
    pub async fn serve(
        &self,
        boot_id: &str,
        root: PathBuf,
        is_recursive: bool,
        follower: Option<&Sender>,
    ) -> Result<Reply, Failure> {
        if self.open.borrow().len() >= MAX_WATCHES {
            return Err(over_limit(format_args!("{MAX_WATCHES} in one sandbox")));
        }
        let watch = Rc::new(Watch::start(root, is_recursive)?);
        let id = format!("{}-{}", &boot_id[..4], self.started.replace(self.started.get() + 1));
        let reader = watch.clone();
        let reading = spawn_local(async move {
            while reader.inotify.readable(|| reader.read()).await.is_ok() {
                tokio::task::yield_now().await;
            }
        });
        self.open.borrow_mut().insert(id.clone(), (watch.clone(), reading.abort_handle()));
        let mut reply = Ok(Reply::Watching { id: id.clone() });
        let Some(sender) = follower else { return reply };
        while let Ok(message) = &reply
            && sender.message(message).await.is_ok()
        {
            tokio::select! {
                () = watch.changed.notified() => reply = watch.take(),
                () = sender.interrupted() => break,
            }
        }
        best_effort(self.remove(&id));
        reply.and(Ok(Reply::Done))
    }

    pub fn take_events(&self, id: &str) -> Result<Reply, Failure> {
        let watch = self.open.borrow().get(id).ok_or_else(|| not_found(id))?.0.clone();
        // It fails once all that the kernel had is read.
        while watch.events.borrow().is_ok() && watch.read().is_ok() {}
        watch.take()
    }

    pub fn remove(&self, id: &str) -> Result<Reply, Failure> {
        let (_, reading) = self.open.borrow_mut().remove(id).ok_or_else(|| not_found(id))?;
        reading.abort();
        Ok(Reply::Done)
    }
}

fn not_found(id: &str) -> Failure {
    Failure::new(FailureKind::NotFound, format!("this sandbox has no watch {id:?}"))
}

impl Watch {
    fn start(root: PathBuf, is_recursive: bool) -> Result<Self, Failure> {
        let inotify = inotify::init(CreateFlags::CLOEXEC).map_err(io::Error::from);
        let watch = Self {
            inotify: inotify.and_then(Stream::new).map_err(|it| Failure::io("inotify", it))?,
            root,
            is_recursive,
            dirs: RefCell::default(),
            events: RefCell::new(Ok(Vec::new())),
            changed: Notify::new(),
        };
        watch.add(PathBuf::new(), false).map(|()| watch)
    }

    /// Watches `first`, and what is below it if the watch is recursive. What a directory that `is_new` already holds counts as created.
    fn add(&self, first: PathBuf, is_new: bool) -> Result<(), Failure> {
        let wanted = CHANGES.iter().map(|(flag, _)| WatchFlags::from_bits_retain(flag.bits()));
        let flags = WatchFlags::from_iter(wanted) | WatchFlags::ONLYDIR;
        let mut pending = vec![first];
        while let Some(dir) = pending.pop() {
            let path = self.root.join(&dir);
            match inotify::add_watch(self.inotify.fd(), &path, flags) {
                Ok(descriptor) => drop(self.dirs.borrow_mut().insert(descriptor, dir.clone())),
                Err(rustix::io::Errno::NOENT) if dir != Path::new("") => continue,
                Err(error) => return Err(Failure::io(self.root.display(), error)),
            }
            if self.dirs.borrow().len() > MAX_DIRECTORIES {
                return Err(over_limit(format_args!("{MAX_DIRECTORIES} directories")));
            }
            let entries = self.is_recursive.then(|| path.read_dir().ok()).flatten();
            for entry in entries.into_iter().flatten().flatten() {
                let name = dir.join(entry.file_name());
                if is_new {
                    self.note(&name, FileChange::Created)?;
                }
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    pending.push(name);
                }
            }
        }
        Ok(())
    }

    /// Reads one batch of events from the kernel.
    fn read(&self) -> io::Result<()> {
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut reader = inotify::Reader::new(self.inotify.fd(), &mut buffer);
        loop {
            let event = reader.next()?;
            if let Err(failure) = self.handle(&event) {
                *self.events.borrow_mut() = Err(failure);
            }
            self.changed.notify_one();
            if reader.is_buffer_empty() {
                return Ok(());
            }
        }
    }

    fn handle(&self, event: &inotify::Event<'_>) -> Result<(), Failure> {
        let flags = event.events();
        if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
            return Err(over_limit("the kernel's queue, and has missed events"));
        }
        if flags.contains(ReadFlags::IGNORED) {
            self.dirs.borrow_mut().remove(&event.wd());
        }
        let dir = self.dirs.borrow().get(&event.wd()).cloned();
        let (Some(dir), Some(name)) = (dir, event.file_name()) else { return Ok(()) };
        let name = dir.join(OsStr::from_bytes(name.to_bytes()));
        let Some((_, change)) = CHANGES.iter().find(|(flag, _)| flags.contains(*flag)) else {
            return Ok(());
        };
        self.note(&name, *change)?;
        if self.is_recursive && flags.contains(ReadFlags::ISDIR) && *change == FileChange::Created {
            self.add(name, true)?;
        }
        Ok(())
    }

    fn note(&self, name: &Path, change: FileChange) -> Result<(), Failure> {
        let Ok(events) = &mut *self.events.borrow_mut() else { return Ok(()) };
        let event = FileEvent { name: name.display().to_string(), change };
        if events.len() >= MAX_EVENTS {
            return Err(over_limit(format_args!(
                "{MAX_EVENTS} unread events, and has missed some"
            )));
        }
        if events.last() != Some(&event) {
            events.push(event);
        }
        Ok(())
    }

    fn take(&self) -> Result<Reply, Failure> {
        self.events.replace(Ok(Vec::new())).map(|events| Reply::FileEvents { events })
    }
}
