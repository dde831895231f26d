//! An in-memory runtime with scripted faults. Its guests speak the real protocol and run nothing.
//!
//! `sandbox` exports [`Fake`] for users' tests. The rest is internal, and not a stable API.

mod backstage;
mod engine;
mod guest;
mod host;
pub mod runtimes;
pub mod samples;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use sandbox_domain::mounts::host_paths::FileId;
use sandbox_domain::runtime::instance::{Instance, State};
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_protocol::Link;

pub use backstage::Backstage;
pub use engine::Gentle;
pub use guest::Conduct;

/// A runtime that lives in memory, for testing a program that uses sandboxes.
///
/// Clones share one world. Its sandboxes run no command: each is noted, and answered as
/// [`respond`](Self::respond) says. They have no files, jobs, terminals or ports.
#[derive(Clone, Default)]
pub struct Fake(Arc<Mutex<World>>);

type Responder = Arc<dyn Fn(&str) -> (u8, Vec<u8>) + Send + Sync>;
type Schedule = Box<dyn FnMut(&'static str) -> Option<Fault> + Send>;

/// What befalls one call to a port.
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
    /// A start says that the sandbox itself is at fault. Any other call is not troubled.
    Broken,
}

struct Container {
    instance: Instance,
    boot: u64,
    private: bool,
    links: Vec<Link>,
}

#[derive(Default)]
struct World {
    boxes: Vec<Container>,
    counter: u64,
    commands: Vec<String>,
    calls: Vec<&'static str>,
    responder: Option<Responder>,
    schedule: Option<Schedule>,
    conduct: Conduct,
    lose_next: bool,
    records: BTreeMap<String, Vec<u8>>,
    /// Those that a cluster keeps.
    shared_records: BTreeMap<String, Vec<u8>>,
    states: BTreeMap<String, Vec<u8>>,
    histories: BTreeMap<std::path::PathBuf, String>,
    dirs: BTreeMap<PathBuf, FileId>,
    locks: BTreeSet<String>,
}

impl World {
    fn next(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    fn now(&self) -> u64 {
        std::time::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as u64)
    }

    fn find(&mut self, id: &str) -> Option<&mut Container> {
        self.boxes.iter_mut().find(|found| found.instance.id == id)
    }

    /// As on an engine, a private sandbox that stops is removed.
    fn halt(&mut self, id: &str, remove: bool) {
        let now = self.now();
        let Some(found) = self.find(id) else { return };
        found.links.drain(..).for_each(|link| link.close());
        let ran = matches!(found.instance.state, State::Running | State::Paused);
        if ran {
            (found.instance.state, found.instance.finished) = (State::Stopped, Some(now));
        }
        if remove || (ran && found.private) {
            self.boxes.retain(|found| found.instance.id != id);
        }
    }
}

impl Fake {
    /// A world with no sandboxes, in which every command succeeds and prints nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Answers each later script with an exit code and stdout.
    pub fn respond(&self, responder: impl Fn(&str) -> (u8, Vec<u8>) + Send + Sync + 'static) {
        self.world().responder = Some(Arc::new(responder));
    }

    /// Every script that has reached a sandbox, in order.
    pub fn commands(&self) -> Vec<String> {
        self.world().commands.clone()
    }

    /// Stops every sandbox, as an engine's restart does.
    pub fn stop_all(&self) {
        self.instances().iter().for_each(|instance| self.halt(&instance.id, false));
    }

    /// Removes every sandbox behind its users' backs.
    pub fn remove_all(&self) {
        self.instances().iter().for_each(|instance| self.halt(&instance.id, true));
    }

    /// Stops the sandbox that gets the next command, before it answers.
    pub fn lose_next_command(&self) {
        self.world().lose_next = true;
    }

    /// Makes every call to the engine fail, or work again.
    pub fn set_unavailable(&self, unavailable: bool) {
        self.schedule(move |_| unavailable.then_some(Fault::Refused));
    }

    fn world(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// One call to a port, with whatever fault is scheduled for it.
    async fn call<T>(
        &self,
        name: &'static str,
        effect: impl FnOnce(&mut World) -> Result<T>,
    ) -> Result<T> {
        self.call_knowing_fault(name, |world, _| effect(world)).await
    }

    async fn call_knowing_fault<T>(
        &self,
        name: &'static str,
        effect: impl FnOnce(&mut World, Option<Fault>) -> Result<T>,
    ) -> Result<T> {
        let fault = {
            let mut world = self.world();
            world.calls.push(name);
            world.schedule.as_mut().and_then(|schedule| schedule(name))
        };
        let failure = || {
            Error::new(
                ErrorKind::EngineUnavailable,
                format!("the fake runtime failed `{name}`, as it was told to"),
                "try again",
            )
        };
        let delay = async || match fault {
            Some(Fault::Slow(millis)) => {
                tokio::time::sleep(std::time::Duration::from_millis(millis)).await
            }
            Some(Fault::Hangs) => std::future::pending().await,
            _ => tokio::task::yield_now().await,
        };
        delay().await;
        let result = if fault == Some(Fault::Refused) {
            Err(failure())
        } else {
            effect(&mut self.world(), fault)
        };
        delay().await;
        if fault == Some(Fault::AnswerLost) { Err(failure()) } else { result }
    }
}

impl std::fmt::Debug for Fake {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Fake").finish_non_exhaustive()
    }
}
