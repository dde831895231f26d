//! What a Hermes file adds to a call: variables, protected files and notices.

use sandbox_domain::mounts::layout::ProtectedPaths;
use sandbox_domain::mounts::volumes::VolumeSource;
use sandbox_domain::network::requested_rules::RequestedRules;
use sandbox_domain::settings::Draft;
use sandbox_domain::settings::environment::Variables;
use sandbox_domain::settings::hermes::{first_reference, proxy_refusal};
use sandbox_domain::{Notice, NoticeKind, Result};

use super::Hermes;
use crate::settings::secrets::Secrets;

impl Hermes {
    /// Takes the templates out of `draft`, and notes its volumes' sources. The `overridden` keys and the program's `env` are not Hermes's.
    pub fn note_own_values(&mut self, draft: &mut Draft, overridden: &[String], env: &Variables) {
        let is_own = |key: &str| overridden.iter().all(|other| other != key);
        if let Some(variables) = draft.env.as_mut().filter(|_| is_own("env")) {
            self.templates.extend(variables.extract_if(.., |name, value| {
                first_reference(value.expose()).is_some() && !env.contains_key(name)
            }));
        }
        for volume in draft.given.volumes.iter().flatten().filter(|_| is_own("volumes")) {
            // Hermes does not fill in `$HOME`, and nobody wants a directory of that name.
            if let VolumeSource::Host(path) = &volume.source
                && !path.to_string_lossy().contains('$')
            {
                self.volume_sources.push(path.clone());
            }
        }
    }

    /// Refuses a file that turns on Hermes's own proxy, unless `rules` take that proxy's place.
    pub fn check_proxy(&self, rules: &RequestedRules) -> Result<()> {
        if self.has_proxy && !rules.opens() {
            return Err(proxy_refusal().within(self.path.display()));
        }
        Ok(())
    }

    /// Adds the other files that were read, and the volumes' sources.
    pub fn protect(&self, protected: &mut ProtectedPaths) -> Result<()> {
        protected.files.extend(self.managed_file.clone());
        protected.made_if_missing.clone_from(&self.volume_sources);
        protected.may_mount_home = true;
        self.env_file.protect(protected)?;
        self.managed_env_file.protect(protected)
    }

    /// Adds the templates and the `.env` files. The `env_file` setting takes the place of the user's.
    pub fn add_secrets(&self, secrets: &mut Secrets) {
        secrets.templates.clone_from(&self.templates);
        secrets.managed_file = Some(self.managed_env_file.clone());
        secrets.file.get_or_insert_with(|| self.env_file.clone());
    }

    /// What a new sandbox's user is told: ignored keys, Hermes's own files for the task, and templates that cannot be filled in today.
    pub fn creation_notices(&self, secrets: &Secrets, task: &str) -> Vec<Notice> {
        let mut notices = self.ignored_keys.clone();
        let own_dirs = [&secrets.host.state_dir, &self.dir.join("sandboxes")]
            .map(|root| root.join("docker").join(task.trim_start_matches('/')));
        if let Some(dir) = own_dirs.iter().find(|dir| dir.is_dir()).map(|dir| dir.display()) {
            let message =
                format!("Hermes's own files for this task, in {dir}, are not adopted or touched");
            let notice = Notice::new(NoticeKind::SettingIgnored, message);
            notices.push(notice.with_hint("{put} copies them in"));
        }
        // The first command reports a failure to read the values.
        let values = if self.templates.is_empty() { None } else { secrets.values().ok() };
        for (name, template) in &self.templates {
            if let Some(value) = values.as_ref().and_then(|values| values.get(name))
                && let Some(missing) = first_reference(value.expose())
                && template.expose().contains(&format!("${{{missing}}}"))
            {
                let name = name.as_str();
                let message = format!("docker_env: {name} refers to {missing}, which is not set");
                notices.push(Notice::new(NoticeKind::SettingIgnored, message));
            }
        }
        notices
    }
}
