//! Hermes Agent's `config.yaml`, read with Hermes's defaults, and skipping the values that Hermes would.
//!
//! From the strongest: an administrator's managed file, the user's file, the managed `.env`, the
//! user's `.env`, and the environment.

mod call;
mod dirs;
mod values;
pub mod yaml;

use std::path::{Path, PathBuf};

use sandbox_domain::mounts::host_paths::PathLookup;
use sandbox_domain::settings::caller::Caller;
use sandbox_domain::settings::env_file::ParsedEnvFile;
use sandbox_domain::settings::environment::Variables;
use sandbox_domain::settings::{SETTINGS, Setting, Value, hermes};
use sandbox_domain::{Notice, NoticeKind, Result};
use serde_json::Value as Json;

use super::env_file::EnvFile;
use super::layers::{SettingEntry, SettingSource};
use super::paths::PathResolver;
use super::text_file;
use crate::host::trace_path;
use yaml::HermesConfig;

/// Where Hermes shows its own directory inside a sandbox.
const DIR_IN_SANDBOX: &str = "/root/.hermes";
/// What Hermes does where its file says nothing, in our keys.
const DEFAULTS: [(&str, &str); 7] = [
    ("image", "nikolaik/python-nodejs:python3.11-nodejs20"),
    ("cpus", "1"),
    ("memory", "5120m"),
    ("disk", "51200m"),
    ("pids", "256"),
    ("network", "on"),
    ("tmp_size", "512m"),
];

/// The keys that Hermes reads only from the user's file, and in which it expands no variable.
const UNMANAGED: [&str; 2] = ["credential_files", "env_passthrough"];

/// What a Hermes file brings beside its settings.
pub struct Hermes {
    /// The user's `config.yaml`, and the directory that it is in.
    path: PathBuf,
    dir: PathBuf,
    /// The administrator's `config.yaml`, if there is one.
    managed_file: Option<PathBuf>,
    env_file: EnvFile,
    managed_env_file: EnvFile,
    /// Whether the file turns on a proxy of Hermes's own.
    has_proxy: bool,
    /// The values that were skipped, which every call reports.
    pub notices: Vec<Notice>,
    /// The keys that have no effect here, which only a creation reports.
    ignored_keys: Vec<Notice>,
    /// `terminal.cwd`, whose meaning depends on whether the current directory is mounted.
    cwd: Option<String>,
    external_skills: Vec<String>,
    /// The values of `docker_env` that refer to other variables.
    templates: Variables,
    /// The host's paths in `docker_volumes`, which are created if they are missing.
    volume_sources: Vec<PathBuf>,
}

/// The variables as Hermes has them once it has started.
struct Environment<'a> {
    /// The `.env` files, the stronger first.
    files: [ParsedEnvFile; 2],
    caller: &'a Caller,
}

impl Environment<'_> {
    fn get(&self, name: &str) -> Result<Option<(String, SettingSource)>> {
        for file in &self.files {
            if let Some(value) = file.get(name)? {
                return Ok(Some((value.expose().into(), SettingSource::File)));
            }
        }
        let value =
            self.caller.variables.get(std::ffi::OsStr::new(name)).and_then(|value| value.to_str());
        Ok(value.map(|value| (value.into(), SettingSource::Variable)))
    }

    fn expand(&self, text: &str) -> Result<String> {
        hermes::expand(text, |name| Ok(self.get(name)?.map(|(value, _)| value)))
    }

    fn expand_all(&self, value: &mut Json) -> Result<()> {
        match value {
            Json::String(text) => *text = self.expand(text)?,
            Json::Array(entries) => {
                entries.iter_mut().try_for_each(|entry| self.expand_all(entry))?
            }
            _ => {}
        }
        Ok(())
    }
}

/// A file, and what it says.
type ConfigFile<'a> = (&'a Path, &'a HermesConfig);

impl Hermes {
    /// Whether a settings file is read as Hermes's, which its ending decides.
    pub fn is_its_file(file: &Path) -> bool {
        let ending = file.extension().unwrap_or_default();
        ending.eq_ignore_ascii_case("yaml") || ending.eq_ignore_ascii_case("yml")
    }

    /// Reads the file at `path`, with all else that Hermes would. Its defaults come first among the entries.
    pub fn read(path: &Path, resolver: &PathResolver<'_>) -> Result<(Vec<SettingEntry>, Self)> {
        let dir = path.parent().unwrap_or(path).to_owned();
        let managed_dir = resolver.caller.text("HERMES_MANAGED_DIR").map(str::trim);
        let managed_dir = managed_dir.filter(|dir| !dir.is_empty()).unwrap_or("/etc/hermes");
        let managed_dir = resolver.absolute(managed_dir, resolver.caller.here.as_deref())?;
        let managed_path = managed_dir.join("config.yaml");
        let is_managed = trace_path(&managed_path)?.found != PathLookup::Nothing;
        let load = |path: &Path| yaml::parse(path, &text_file::read(path, resolver)?);
        let own = load(path)?;
        let managed = if is_managed { load(&managed_path)? } else { HermesConfig::default() };

        let [managed_env_file, env_file] =
            [&managed_dir, &dir].map(|dir| EnvFile { path: dir.join(".env"), lenient: true });
        let files = [managed_env_file.read(resolver)?, env_file.read(resolver)?];
        let environment = Environment { files, caller: resolver.caller };
        let skills = own.external_skills.iter().map(|dir| environment.expand(&with_braces(dir)));
        let files = [(managed_path.as_path(), &managed), (path, &own)];
        let mut hermes = Self {
            path: path.into(),
            dir,
            managed_file: is_managed.then(|| managed_path.clone()),
            env_file,
            managed_env_file,
            has_proxy: managed.has_proxy.or(own.has_proxy) == Some(true),
            notices: Vec::new(),
            ignored_keys: files.into_iter().filter_map(ignored_keys_notice).collect(),
            cwd: None,
            external_skills: skills.collect::<Result<_>>()?,
            templates: Variables::new(),
            volume_sources: Vec::new(),
        };
        let mut entries = Vec::from(DEFAULTS.map(|(key, value)| {
            let value = Value::Loose(value.into());
            SettingEntry::new(key, value, "Hermes's default", SettingSource::Implied)
        }));
        for setting in SETTINGS {
            let Some(entry) = find(setting, files, &environment)? else { continue };
            let value = hermes.translate(setting, entry.value, &entry.place);
            if let Some(value) = value.map_err(|error| error.within(&entry.place))? {
                entries.push(SettingEntry { value, ..entry });
            }
        }
        Ok((entries, hermes))
    }
}

/// Finds a setting's value, still in Hermes's spelling. The managed file comes first in `files`.
fn find(
    setting: &Setting,
    files: [ConfigFile<'_>; 2],
    environment: &Environment<'_>,
) -> Result<Option<SettingEntry>> {
    let key = setting.row.hermes;
    let variable = match (setting.key, key) {
        ("engine_binary", _) => "HERMES_DOCKER_BINARY".into(),
        (_, "") => return Ok(None),
        _ => format!("TERMINAL_{}", key.to_ascii_uppercase()),
    };
    let entry = |value, place, source| SettingEntry::new(setting.key, value, place, source);
    let is_raw = UNMANAGED.contains(&key);
    let mut written = files[usize::from(is_raw)..]
        .iter()
        .filter_map(|(path, config)| Some((path, config.terminal.as_ref()?.get(key)?.clone())));
    if let Some((path, mut value)) = written.next() {
        let place = format!("{}, terminal.{key}", path.display());
        if let (Json::Object(stronger), Some((_, Json::Object(mut weaker)))) =
            (&mut value, written.next())
        {
            weaker.append(stronger);
            *stronger = weaker;
        }
        // A variable's value is filled in at each command, since it may be a secret.
        if !is_raw && key != "docker_env" {
            environment.expand_all(&mut value).map_err(|error| error.within(&place))?;
        }
        return Ok(Some(entry(value.into(), place, SettingSource::File)));
    }
    if !hermes::takes_variable(key, files[1].1.terminal.is_some()) {
        return Ok(None);
    }
    Ok(environment.get(&variable)?.map(|(value, source)| {
        let place =
            if source == SettingSource::File { format!("{variable} in .env") } else { variable };
        entry(Value::Loose(value), place, source)
    }))
}

fn ignored_keys_notice((path, config): ConfigFile<'_>) -> Option<Notice> {
    let mut ignored = Vec::new();
    for (key, value) in config.terminal.iter().flatten() {
        let is_ours = SETTINGS.iter().any(|setting| setting.row.hermes == key);
        match value.as_str() {
            Some(backend) if key == "backend" && hermes::is_other_backend(backend) => {
                ignored.push(format!("terminal.backend, which is {backend}"));
            }
            _ if !is_ours && hermes::is_worth_a_notice(key) => {
                ignored.push(format!("terminal.{key}"))
            }
            _ => {}
        }
    }
    ignored.extend(config.secret_sources.iter().map(|source| format!("secrets.{source}")));
    let notice = format!("{}: not honoured: {}", path.display(), ignored.join("; "));
    (!ignored.is_empty()).then(|| Notice::new(NoticeKind::SettingIgnored, notice))
}

/// Rewrites `$NAME` as `${NAME}`, since Hermes takes both in the directories of skills.
fn with_braces(text: &str) -> String {
    let mut parts = text.split('$');
    let mut braced = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let rest = part.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
        braced += &match &part[..part.len() - rest.len()] {
            "" => format!("${rest}"),
            name => format!("${{{name}}}{rest}"),
        };
    }
    braced
}
