//! An in-memory runtime with scripted faults. Its guests speak the real protocol and run nothing.
//!
//! Start at [`Fake`], which implements every port, and which `sandbox` exports for users' tests. The rest is not a stable API.

mod control;
mod copies;
mod engine;
mod guest;
mod host;
mod repositories;
pub mod runtimes;
pub mod samples;
mod snapshots;
mod world;

use std::sync::Arc;

pub use control::FakeControl;
pub use engine::ReaperEngines;
pub use world::{Fake, Fault, Files, GuestBehaviour};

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
}
