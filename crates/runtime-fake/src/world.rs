//! All that the fake holds in memory, and the faults that a call can be given.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, UNIX_EPOCH};

use sandbox_domain::mounts::host_paths::FileId;
use sandbox_domain::ports::Access;
use sandbox_domain::runtime::instance::{Instance, State};
use sandbox_domain::snapshot::catalogue::Catalogue;
use sandbox_domain::working_copy::marker::CopyMarker;
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_protocol::Link;

/// A runtime that lives in memory, for testing a program that uses sandboxes.
///
/// Clones share one world. Its sandboxes run no command: each is noted, and answered as
/// [`respond`](Self::respond) says. They have no files, jobs, terminals or ports.
#[derive(Clone, Default)]
pub struct Fake(Arc<Mutex<World>>);

pub(crate) type Responder = Arc<dyn Fn(&str) -> (u8, Vec<u8>) + Send + Sync>;
pub(crate) type Schedule = Box<dyn FnMut(&'static str) -> Option<Fault> + Send>;

/// How one call to a port goes wrong.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    /// It fails, and has no effect.
    Refused,
    /// It has its effect, and then fails.
    AnswerLost,
    /// It never returns.
    Hangs,
    /// It takes this many milliseconds, before its effect and again after it.
    Slow(u64),
    /// A start says that the sandbox itself is at fault. Any other call is not affected.
    Broken,
}

/// One sandbox.
pub(crate) struct Container {
    pub instance: Instance,
    pub boot: u64,
    pub private: bool,
    pub links: Vec<Link>,
    /// The host's directory that is its workspace.
    pub workspace: PathBuf,
    pub image: String,
    /// Stands for all that has been installed in it.
    pub root: String,
}

impl Container {
    /// Whether it has processes, running or paused.
    pub fn is_alive(&self) -> bool {
        matches!(self.instance.state, State::Running | State::Paused)
    }
}

/// The state of the fake's engines, guests and host.
#[derive(Default)]
pub(crate) struct World {
    pub containers: Vec<Container>,
    pub counter: u64,
    pub commands: Vec<String>,
    pub calls: Vec<&'static str>,
    pub responder: Option<Responder>,
    pub schedule: Option<Schedule>,
    pub behaviour: GuestBehaviour,
    /// Whether the sandbox that gets the next command stops before it answers.
    pub lose_next: bool,
    pub records: BTreeMap<String, Vec<u8>>,
    /// The records that a cluster keeps.
    pub shared_records: BTreeMap<String, Vec<u8>>,
    pub states: BTreeMap<String, Vec<u8>>,
    /// When each task was last used.
    pub last_uses: BTreeMap<String, u64>,
    /// The documents of private sandboxes.
    pub private: BTreeMap<String, Vec<u8>>,
    pub histories: BTreeMap<PathBuf, String>,
    pub dirs: BTreeMap<PathBuf, FileId>,
    pub locks: BTreeSet<String>,
    /// The files in each of the host's directories that has any: workspaces, snapshots, baselines and the user's own.
    pub files: BTreeMap<PathBuf, Files>,
    pub markers: BTreeMap<PathBuf, CopyMarker>,
    pub catalogues: BTreeMap<PathBuf, Catalogue>,
    /// The locks that are held on snapshot stores.
    pub store_locks: Vec<(PathBuf, Access)>,
    /// The root that each snapshot's image holds.
    pub images: BTreeMap<String, String>,
}

/// The contents of a directory's files, by name.
pub type Files = BTreeMap<String, String>;

impl World {
    /// Deletes `path` and all below it, but for what is to be `kept`.
    pub fn delete(&mut self, path: &Path, kept: impl Fn(&Path) -> bool) {
        let stays = |dir: &PathBuf| !dir.starts_with(path) || kept(dir);
        self.dirs.retain(|dir, _| stays(dir));
        self.histories.retain(|dir, _| stays(dir));
        self.files.retain(|dir, _| stays(dir));
        self.markers.retain(|dir, _| stays(dir));
        self.catalogues.retain(|dir, _| stays(dir));
    }

    /// Creates a directory and its parent, unless they are there.
    pub fn make_dir(&mut self, path: &Path) {
        let file = FileId { device: 0, inode: self.next(), born: 1 };
        for dir in path.ancestors().take(2) {
            self.dirs.entry(dir.into()).or_insert(file);
        }
    }

    pub fn files_in(&self, dir: &Path) -> Files {
        self.files.get(dir).cloned().unwrap_or_default()
    }

    /// Adds a container that has not been started.
    pub fn add(&mut self, instance: Instance, private: bool, workspace: PathBuf, image: String) {
        let root = self.images.get(&image).cloned().unwrap_or_default();
        let links = Vec::new();
        let container = Container { instance, boot: 0, private, links, workspace, image, root };
        self.containers.push(container);
    }

    /// A number that has not been given out before.
    pub fn next(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    pub fn now(&self) -> u64 {
        UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as u64)
    }

    pub fn instances(&self) -> impl Iterator<Item = Instance> {
        self.containers.iter().map(|container| container.instance.clone())
    }

    pub fn find(&mut self, id: &str) -> Option<&mut Container> {
        self.containers.iter_mut().find(|container| container.instance.id == id)
    }

    pub fn named(&mut self, name: &str) -> Option<&mut Container> {
        self.containers.iter_mut().find(|container| container.instance.name == name)
    }

    pub fn running(&mut self, id: &str) -> Option<&mut Container> {
        self.find(id).filter(|container| container.instance.state == State::Running)
    }

    /// Stops a sandbox, and perhaps removes it. As on an engine, a private one that stops is always removed.
    pub fn halt(&mut self, id: &str, remove: bool) {
        let now = self.now();
        let Some(container) = self.find(id) else { return };
        container.links.drain(..).for_each(|link| link.close());
        let ran = container.is_alive();
        if ran {
            container.instance.state = State::Stopped;
            container.instance.finished = Some(now);
        }
        if remove || (ran && container.private) {
            self.containers.retain(|container| container.instance.id != id);
        }
    }
}

impl Fake {
    pub(crate) fn world(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes one call to a port, with whatever fault is scheduled for it.
    pub(crate) async fn call<T>(
        &self,
        name: &'static str,
        effect: impl FnOnce(&mut World) -> T,
    ) -> Result<T> {
        self.try_call(name, |world, _| Ok(effect(world))).await
    }

    /// As `call`, for an effect that can fail, or must know the fault.
    pub(crate) async fn try_call<T>(
        &self,
        name: &'static str,
        effect: impl FnOnce(&mut World, Option<Fault>) -> Result<T>,
    ) -> Result<T> {
        let fault = {
            let mut world = self.world();
            world.calls.push(name);
            world.schedule.as_mut().and_then(|schedule| schedule(name))
        };
        let delay = async || match fault {
            Some(Fault::Slow(millis)) => tokio::time::sleep(Duration::from_millis(millis)).await,
            Some(Fault::Hangs) => std::future::pending().await,
            _ => tokio::task::yield_now().await,
        };
        delay().await;
        let result = if fault == Some(Fault::Refused) {
            Err(scripted_failure(name))
        } else {
            effect(&mut self.world(), fault)
        };
        delay().await;
        if fault == Some(Fault::AnswerLost) { Err(scripted_failure(name)) } else { result }
    }

    /// Makes one blocking call to a port of the host's. It can fail as any other does, but takes no time.
    pub(crate) fn step<T>(
        &self,
        name: &'static str,
        effect: impl FnOnce(&mut World) -> T,
    ) -> Result<T> {
        let mut world = self.world();
        let fault = world.schedule.as_mut().and_then(|schedule| schedule(name));
        let result = (fault != Some(Fault::Refused)).then(|| effect(&mut world));
        result.filter(|_| fault != Some(Fault::AnswerLost)).ok_or_else(|| scripted_failure(name))
    }
}

/// The error of an engine that does not answer.
pub(crate) fn unavailable(message: impl AsRef<str>) -> Error {
    Error::new(ErrorKind::EngineUnavailable, message, "try again")
}

fn scripted_failure(call: &str) -> Error {
    unavailable(format!("the fake runtime failed `{call}`, as it was told to"))
}

impl std::fmt::Debug for Fake {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Fake").finish_non_exhaustive()
    }
}

/// How the guests behave.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum GuestBehaviour {
    #[default]
    Honest,
    /// Writes what is no frame.
    Garbage,
    /// Neither reads nor writes.
    Mute,
    /// Answers greetings and heartbeats, and nothing else.
    Stalls,
    /// Answers a request with output that never ends.
    Floods,
    /// Answers a request with messages of no known kind that never end.
    SendsUnknownMessages,
}
