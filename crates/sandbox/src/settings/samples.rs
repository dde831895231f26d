//! Keeps the user's own settings from a harness's sample, as the domain decides.

use sandbox_domain::network::requested_rules::{self, RequestedRules};
use sandbox_domain::settings::Value;
use sandbox_domain::settings::samples::{Sample, SampleVerdict, notice};
use sandbox_domain::{Notice, Result};

use super::Settings;
use super::layers::{SettingEntry, SettingSource, layer};
use super::paths::PathResolver;

impl Settings {
    /// Whether these are a sample's settings, and the file that was read is not one that its task named.
    pub(super) fn withholds_the_file(&self) -> bool {
        self.is_sample && self.file.is_none()
    }

    /// For a sample, the rules under which its Dockerfile is built: the user's, or else `public`. Its task's network is for running it.
    pub(super) fn rules_for_builds(
        &self,
        entries: &[SettingEntry],
        resolver: &PathResolver<'_>,
    ) -> Result<Option<RequestedRules>> {
        if !self.is_sample {
            return Ok(None);
        }
        let rules = entries.iter().filter(|entry| {
            ["allow", "allow_private", "allow_requests", "deny"].contains(&&*entry.key)
        });
        let rules: Vec<_> = rules
            .map(|entry| {
                SettingEntry::new(&entry.key, entry.value.clone(), &entry.place, entry.source)
            })
            .collect();
        let asked = layer(&rules, None, resolver)?.0.finish().1.asked();
        let is_turned_off = |entry: &SettingEntry| {
            entry.key == "network"
                && entry.source != SettingSource::Caller
                && entry.value.bool() == Ok(false)
        };
        let otherwise = requested_rules::public().filter(|_| !entries.iter().any(is_turned_off));
        Ok(Some(RequestedRules { allow: asked.allow.clone().or(otherwise), ..asked }))
    }

    /// Takes out of `entries` what a sample must not get, and says which those were.
    pub(super) fn withhold_from_sample(&self, entries: &mut Vec<SettingEntry>) -> Option<Notice> {
        if !self.is_sample {
            return None;
        }
        let is_the_users = |entry: &SettingEntry| match entry.source {
            SettingSource::Variable => true,
            SettingSource::File => self.withholds_the_file(),
            SettingSource::Implied | SettingSource::Caller => false,
        };
        let own = entries
            .iter()
            .filter(|entry| !is_the_users(entry) && entry.source != SettingSource::Implied);
        let sample = Sample::new(own.map(pair));
        let verdict = |entry: &SettingEntry| sample.judge(&entry.key, &entry.value);
        let withheld: Vec<SettingEntry> = entries
            .extract_if(.., |entry| is_the_users(entry) && verdict(entry) != SampleVerdict::Applies)
            .collect();
        if withheld.iter().any(|entry| verdict(entry) == SampleVerdict::WithheldAndOffline) {
            let offline =
                SettingEntry::new("network", Value::Bool(false), "", SettingSource::Implied);
            let defaults =
                entries.iter().take_while(|entry| entry.source == SettingSource::Implied);
            entries.insert(defaults.count(), offline);
        }
        notice(withheld.iter().map(pair))
    }
}

fn pair(entry: &SettingEntry) -> (&str, &Value) {
    (&entry.key, &entry.value)
}
