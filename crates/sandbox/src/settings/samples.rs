//! Keeps the user's own settings from a harness's sample, as the domain decides.

use sandbox_domain::Notice;
use sandbox_domain::settings::Value;
use sandbox_domain::settings::samples::{Sample, SampleVerdict, notice};

use super::Settings;
use super::layers::{SettingEntry, SettingSource};

impl Settings {
    /// Whether these are a sample's settings, and the file that was read is not one that its task named.
    pub(super) fn withholds_the_file(&self) -> bool {
        self.is_sample && self.file.is_none()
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
