//! What a served sandbox starts from, and what its commands get by default.
//!
//! A template's start command also runs anew in a fork, in a sandbox from a snapshot, and after a stop. A snapshot has
//! all files but `/etc/hosts`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::settings::environment::{EnvName, Secret};
use crate::{Error, Result};

/// The account that commands run as, unless a template or a call names another.
pub const DEFAULT_USER: &str = "user";
/// The most bytes of a sandbox's variables, and of its metadata.
pub const MAX_PAIRS: usize = 128 << 10;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Launch {
    /// `None` is the server's own.
    pub image: Option<String>,
    /// The task that holds the snapshot which it starts from.
    pub snapshot: Option<String>,
    pub user: Option<String>,
    /// It starts with `/` or `~`. `None` is the home of each command's user.
    pub workdir: Option<String>,
    pub env: BTreeMap<String, String>,
    /// A script that is started in the background in each new sandbox.
    pub start: Option<String>,
    /// A script that succeeds once that has come far enough.
    pub ready: Option<String>,
    pub size: Size,
}

/// The limits that a client has asked for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Size {
    pub cpus: Option<u32>,
    pub memory_mib: Option<u32>,
}

impl Size {
    pub fn or(self, other: Self) -> Self {
        Self { cpus: self.cpus.or(other.cpus), memory_mib: self.memory_mib.or(other.memory_mib) }
    }
}

impl Launch {
    /// Who a call acts as. Where the sandbox has only one user, that one stands in for root and for the default user.
    pub fn user_for<'a>(&'a self, asked: Option<&'a str>, has_users: bool) -> Option<&'a str> {
        let user = asked.or(self.user.as_deref()).unwrap_or(DEFAULT_USER);
        Some(user).filter(|user| has_users || !["root", DEFAULT_USER].contains(user))
    }

    /// A client's path as the guest takes it. An empty one is the working directory, and a relative one starts at the user's home.
    pub fn path(&self, asked: &str) -> String {
        match asked {
            "" => self.workdir.clone().unwrap_or_else(|| "~".into()),
            _ if asked == "~" || asked.starts_with('/') || asked.starts_with("~/") => asked.into(),
            _ => format!("~/{asked}"),
        }
    }

    pub fn add_variables(
        &mut self,
        more: impl IntoIterator<Item = (String, String)>,
    ) -> Result<()> {
        for (name, value) in more {
            name.parse::<EnvName>()?;
            value.parse::<Secret>().map_err(|error| error.within(&name))?;
            self.env.insert(name, value);
        }
        check_size("the variables", &self.env)
    }
}

pub(super) fn check_size(what: &str, pairs: &BTreeMap<String, String>) -> Result<()> {
    if pairs.iter().map(|(name, value)| name.len() + value.len() + 8).sum::<usize>() > MAX_PAIRS {
        let message = format!("{what} are over the limit of {} KiB", MAX_PAIRS >> 10);
        return Err(Error::invalid(message, "put large values into a file"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_only_user_stands_in_for_root_and_the_default_user_alone() {
        let launch = Launch::default();
        assert_eq!(launch.user_for(None, true), Some("user"));
        assert_eq!(launch.user_for(Some("root"), true), Some("root"));
        assert_eq!(launch.user_for(None, false), None);
        assert_eq!(launch.user_for(Some("root"), false), None);
        assert_eq!(launch.user_for(Some("nobody"), false), Some("nobody"));
    }

    #[test]
    fn a_relative_path_starts_at_the_home_and_an_empty_one_is_the_working_directory() {
        let launch = Launch { workdir: Some("/app".into()), ..Launch::default() };
        let paths = ["", "a", "~a", "~/a", "/a"].map(|path| launch.path(path));
        assert_eq!(paths, ["/app", "~/a", "~/~a", "~/a", "/a"]);
    }
}
