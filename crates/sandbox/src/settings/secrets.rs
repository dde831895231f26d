//! Looks up the values of forwarded variables and secrets, anew for each command.

use std::cell::OnceCell;

use sandbox_domain::settings::caller::Caller;
use sandbox_domain::settings::env_file::ParsedEnvFile;
use sandbox_domain::settings::environment::{EnvName, Forwarding, Variables};
use sandbox_domain::settings::hermes;
use sandbox_domain::{Notice, NoticeKind, Result};

use super::env_file::EnvFile;
use super::layers::variable;
use super::paths::{PathResolver, check_traces};
use crate::host::LocalHost;

/// Which variables to forward, and where their values come from.
pub struct Secrets {
    pub forwarding: Forwarding,
    /// Values of Hermes's `docker_env` that refer to other variables.
    pub templates: Variables,
    /// An administrator's file, which beats the caller.
    pub managed_file: Option<EnvFile>,
    /// The env file, for what is unset or empty in the caller.
    pub file: Option<EnvFile>,
    pub host: LocalHost,
}

impl Secrets {
    /// A notice for each name in `passthrough_env` that is blocked.
    pub fn blocked_notices(&self) -> impl Iterator<Item = Notice> {
        self.forwarding.refused().map(|name| {
            let advice = "is blocked; name it in forward_env to pass it on purpose";
            let message = format!("passthrough_env: {} {advice}", name.as_str());
            Notice::new(NoticeKind::SettingIgnored, message)
        })
    }

    /// The values that go with a command.
    pub fn values(&self) -> Result<Variables> {
        self.values_of(self.forwarding.names(), &self.templates)
    }

    /// Looks up `names`, and fills in `templates`. A name that has no value is left out.
    pub fn values_of<'a>(
        &self,
        names: impl IntoIterator<Item = &'a EnvName>,
        templates: &Variables,
    ) -> Result<Variables> {
        let names = Vec::from_iter(names);
        let mut values = Variables::new();
        if names.is_empty() && templates.is_empty() {
            return Ok(values);
        }
        let caller = crate::caller::capture();
        let managed = self.read(self.managed_file.as_ref(), &caller)?;
        let file = OnceCell::new();
        let value_of = |name: &str| {
            let found =
                |lines: &ParsedEnvFile| Ok(lines.get(name)?.map(|value| value.expose().to_owned()));
            match found(&managed)?.or(variable(&caller, name)?) {
                Some(value) => Ok(Some(value)),
                None => {
                    let lines = file.get_or_init(|| self.read(self.file.as_ref(), &caller));
                    found(lines.as_ref().map_err(Clone::clone)?)
                }
            }
        };
        for (name, template) in templates {
            let or_empty = |name: &str| {
                Ok(value_of(name)?
                    .or(caller.variables.get(std::ffi::OsStr::new(name)).map(|_| String::new())))
            };
            values.insert(name.clone(), hermes::expand(template.expose(), or_empty)?.parse()?);
        }
        for name in names {
            if let Some(value) = value_of(name.as_str())? {
                values.insert(name.clone(), value.parse()?);
            }
        }
        Ok(values)
    }

    /// Reads an env file, unless a sandbox could have made a link in its path.
    pub fn read(&self, file: Option<&EnvFile>, caller: &Caller) -> Result<ParsedEnvFile> {
        let resolver = PathResolver::new(caller);
        let read = file.map_or_else(|| Ok(ParsedEnvFile::default()), |file| file.read(&resolver));
        check_traces(resolver.take(), &self.host).and(read)
    }
}
