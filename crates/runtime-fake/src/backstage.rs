//! What this workspace's own tests may do to the fake. It is a trait so that users' programs cannot call it.

use sandbox_domain::runtime::instance::{Instance, State};

use crate::{Conduct, Container, Fake, Fault};

pub trait Backstage {
    /// Decides the fate of each later call, by its name.
    fn schedule(&self, schedule: impl FnMut(&'static str) -> Option<Fault> + Send + 'static);
    fn set_conduct(&self, conduct: Conduct);
    fn instances(&self) -> Vec<Instance>;
    fn calls(&self) -> Vec<&'static str>;
    fn halt(&self, id: &str, remove: bool);
    fn pause(&self, id: &str);
    /// Adds a container that someone else made.
    fn plant(&self, instance: Instance);
}

impl Backstage for Fake {
    fn schedule(&self, schedule: impl FnMut(&'static str) -> Option<Fault> + Send + 'static) {
        self.world().schedule = Some(Box::new(schedule));
    }

    fn set_conduct(&self, conduct: Conduct) {
        self.world().conduct = conduct;
    }

    fn instances(&self) -> Vec<Instance> {
        self.world().boxes.iter().map(|found| found.instance.clone()).collect()
    }

    fn calls(&self) -> Vec<&'static str> {
        self.world().calls.clone()
    }

    fn halt(&self, id: &str, remove: bool) {
        self.world().halt(id, remove);
    }

    fn pause(&self, id: &str) {
        if let Some(found) =
            self.world().find(id).filter(|found| found.instance.state == State::Running)
        {
            found.instance.state = State::Paused;
        }
    }

    fn plant(&self, instance: Instance) {
        self.world().boxes.push(Container { instance, boot: 0, private: false, links: Vec::new() });
    }
}
