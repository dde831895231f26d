//! The process that is calling, as it was when the call began.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

/// The calling process's environment. Its variables may hold secrets, so it has no `Debug`.
#[derive(Clone, Default)]
pub struct Caller {
    pub variables: BTreeMap<OsString, OsString>,
    /// Its current directory, unless that is gone.
    pub here: Option<PathBuf>,
    pub home: Option<PathBuf>,
}

impl Caller {
    /// A variable's value. An empty one counts as unset.
    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        let value = self.variables.get(OsStr::new(name))?;
        (!value.is_empty()).then_some(value)
    }

    /// As [`variable`](Self::variable), where a value that is not UTF-8 is as good as none.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.variable(name)?.to_str()
    }

    /// The directory that an XDG variable names, or else the one `in_home`.
    pub fn base_dir(&self, variable: &str, in_home: &str) -> Option<PathBuf> {
        let named = self.variable(variable).map(PathBuf::from).filter(|dir| dir.is_absolute());
        named.or_else(|| Some(self.home.as_ref()?.join(in_home))).filter(|dir| dir.is_absolute())
    }
}
