//! What this workspace's own tests may do to the fake.

use std::path::Path;

use sandbox_domain::runtime::instance::{Instance, State};

use crate::world::{Fake, Fault, Files, GuestBehaviour};

/// Injects faults into a [`Fake`], and looks inside it. It is a trait so that users' programs cannot call it.
pub trait FakeControl {
    /// Chooses the fault, if any, for each later call, by its name.
    fn schedule(&self, schedule: impl FnMut(&'static str) -> Option<Fault> + Send + 'static);
    fn set_guest_behaviour(&self, behaviour: GuestBehaviour);
    fn instances(&self) -> Vec<Instance>;
    /// The names of the asynchronous calls so far, in order.
    fn calls(&self) -> Vec<&'static str>;
    /// Stops a sandbox, and perhaps removes it, as someone other than its user might.
    fn halt(&self, id: &str, remove: bool);
    fn pause(&self, id: &str);
    /// Adds a container that someone else made.
    fn plant(&self, instance: Instance);
    /// The files in a directory of the host's, such as a task's workspace.
    fn files(&self, dir: &Path) -> Files;
    fn set_files(&self, dir: &Path, files: Files);
    /// Reads or changes what stands for the root of the sandbox with this name.
    fn with_root<T>(&self, name: &str, work: impl FnOnce(&mut String) -> T) -> Option<T>;
    /// Names every sandbox, image, record, lock and stored file.
    fn leftovers(&self) -> Vec<String>;
}

impl FakeControl for Fake {
    fn schedule(&self, schedule: impl FnMut(&'static str) -> Option<Fault> + Send + 'static) {
        self.world().schedule = Some(Box::new(schedule));
    }

    fn set_guest_behaviour(&self, behaviour: GuestBehaviour) {
        self.world().behaviour = behaviour;
    }

    fn instances(&self) -> Vec<Instance> {
        self.world().instances().collect()
    }

    fn calls(&self) -> Vec<&'static str> {
        self.world().calls.clone()
    }

    fn halt(&self, id: &str, remove: bool) {
        self.world().halt(id, remove);
    }

    fn pause(&self, id: &str) {
        if let Some(container) = self.world().running(id) {
            container.instance.state = State::Paused;
        }
    }

    fn plant(&self, instance: Instance) {
        self.world().add(instance, false, Default::default(), String::new());
    }

    fn files(&self, dir: &Path) -> Files {
        self.world().files_in(dir)
    }

    fn set_files(&self, dir: &Path, files: Files) {
        let mut world = self.world();
        world.make_dir(dir);
        world.files.insert(dir.into(), files);
    }

    fn with_root<T>(&self, name: &str, work: impl FnOnce(&mut String) -> T) -> Option<T> {
        Some(work(&mut self.world().named(name)?.root))
    }

    fn leftovers(&self) -> Vec<String> {
        let world = self.world();
        let dirs = world.files.keys().chain(world.markers.keys()).chain(world.catalogues.keys());
        let dirs =
            dirs.filter(|dir| dir.starts_with("/state")).map(|dir| dir.display().to_string());
        let names = world.images.keys().chain(world.records.keys()).chain(&world.locks).cloned();
        dirs.chain(names).chain(world.instances().map(|instance| instance.name)).collect()
    }
}
