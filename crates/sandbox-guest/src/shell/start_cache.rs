//! The last state that a shell started in. Most commands change nothing, so the next one usually
//! starts in it too, and is spared a dump.

use std::cell::RefCell;
use std::hash::RandomState;
use std::rc::Rc;

use super::dump::State;
use super::launch::Launch;

#[derive(Default)]
pub struct StartCache {
    last: RefCell<Option<(u64, Rc<State>)>>,
    keys: RandomState,
}

impl StartCache {
    pub fn fingerprint(&self, launch: &Launch) -> Option<u64> {
        launch.fingerprint(&self.keys)
    }

    pub fn known(&self, fingerprint: Option<u64>) -> Option<Rc<State>> {
        let last = self.last.borrow();
        last.as_ref().filter(|(last, _)| Some(*last) == fingerprint).map(|(_, state)| state.clone())
    }

    /// Remembers the state that `launch` started in. A forwarded value is not kept even here.
    pub fn note(&self, fingerprint: Option<u64>, launch: &Launch, mut state: State) -> Rc<State> {
        state.retain(|key, _| !launch.is_overridden(key));
        launch.conceal(&mut state);
        let state = Rc::new(state);
        self.last.replace(fingerprint.map(|fingerprint| (fingerprint, state.clone())));
        state
    }
}
