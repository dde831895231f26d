//! What the start of an agent adds to a call's settings, and the task that is bound to a directory.

use std::path::{Path, PathBuf};

use sandbox_domain::Result;
use sandbox_domain::agent::directory::{BINDINGS, Binding};
use sandbox_domain::network::policy::Policy;
use sandbox_domain::network::requested_rules::AgentRules;
use sandbox_domain::ports::Documents;
use sandbox_domain::settings::{CwdMount, Draft};
use sandbox_domain::state::identity::Identity;

use super::layers::{SettingEntry, SettingSource, layer};
use super::paths::PathResolver;
use crate::host::LocalHost;

#[derive(Clone, Default)]
pub struct ForAgent {
    /// The agent's name and its entry's rules. Those of the caller's flags are added when the settings are loaded.
    pub rules: AgentRules,
    /// The directory that `copy_cwd` and `mount_cwd` mean.
    pub dir: Option<PathBuf>,
    pub programs: Vec<String>,
}

impl ForAgent {
    /// Takes the rules that the caller gives out of `entries`, since they add to the others and do not replace them.
    pub fn take_rules(
        &self,
        entries: &mut Vec<SettingEntry>,
        resolver: &PathResolver<'_>,
    ) -> Result<AgentRules> {
        let keys = Policy::default().entries().map(|(key, _)| key);
        let is_given = |entry: &mut SettingEntry| {
            entry.source == SettingSource::Caller && keys.contains(&entry.key.as_str())
        };
        let given: Vec<_> = entries.extract_if(.., is_given).collect();
        let given = layer(&given, None, resolver)?.0.finish().1.asked().over(&Policy::default());
        Ok(AgentRules { given, ..self.rules.clone() })
    }

    pub fn move_cwd(&self, draft: &mut Draft) {
        for setting in [&mut draft.given.copy_cwd, &mut draft.given.mount_cwd] {
            if let (Some(CwdMount::At(dir)), Some(project)) = (setting, &self.dir) {
                dir.clone_from(project);
            }
        }
    }
}

/// The binding of exactly this directory, among the tasks of `identity`'s profile.
pub fn binding_of(host: &LocalHost, identity: &Identity, dir: &Path) -> Result<Option<Binding>> {
    let link = host.state_dir.join(BINDINGS).join(Binding::link_name(identity, dir));
    let binding = host.load_cached(&link).map_or(Ok(None), |bytes| Binding::decode(&bytes))?;
    Ok(binding.filter(|binding| binding.dir == dir))
}

/// The nearest binding at or above `here`.
pub fn nearest_binding(
    host: &LocalHost,
    identity: &Identity,
    here: &Path,
) -> Result<Option<Binding>> {
    if !host.state_dir.join(BINDINGS).exists() {
        return Ok(None);
    }
    here.ancestors().find_map(|dir| binding_of(host, identity, dir).transpose()).transpose()
}
