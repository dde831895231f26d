//! Parses the parts of a `config.yaml` that bear on a sandbox.

use std::collections::BTreeMap;
use std::path::Path;

use sandbox_domain::settings::misplaced::{in_a_hermes_file, outside_the_terminal_block};
use sandbox_domain::{Error, Result};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Map, Value as Json};
use serde_saphyr::Spanned;

use crate::settings::text_file;

#[derive(Default)]
pub struct HermesConfig {
    /// The block of settings. `None` if the file has no such key.
    pub terminal: Option<Map<String, Json>>,
    pub external_skills: Vec<String>,
    /// Whether Hermes's proxy is enabled. `None` if the file does not say.
    pub has_proxy: Option<bool>,
    /// The password managers that it takes variables from.
    pub secret_sources: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawConfig {
    #[serde(deserialize_with = "even_if_empty")]
    terminal: Option<Json>,
    skills: Json,
    proxy: Json,
    secrets: Json,
}

/// Tells a key with no value from a missing one.
fn even_if_empty<'a, D: serde::Deserializer<'a>>(value: D) -> Result<Option<Json>, D::Error> {
    Json::deserialize(value).map(Some)
}

/// A block's `enabled`, as Python would see it, but for words that plainly say no.
fn is_enabled(block: &Json) -> Option<bool> {
    let word = block.get("enabled")?.to_string().to_ascii_lowercase();
    Some(!["false", "null", "0", "no", "off", ""].contains(&word.trim_matches('"')))
}

pub fn options() -> serde_saphyr::Options {
    let mut options = serde_saphyr::Options::default();
    // A snippet could show an API key from a nearby line.
    options.with_snippet = false;
    options.duplicate_keys = serde_saphyr::DuplicateKeyPolicy::LastWins;
    options.alias_limits.max_total_replayed_events = text_file::MAX_SIZE / 8;
    if let Some(budget) = &mut options.budget {
        budget.max_total_scalar_bytes = text_file::MAX_SIZE;
    }
    options
}

/// Parses the text of the file at `path`.
pub fn parse(path: &Path, text: &str) -> Result<HermesConfig> {
    let file: Option<RawConfig> = serde_saphyr::from_str_with_options(text, options())
        .map_err(|error| parse_error(path, &error.to_string()))?;
    let RawConfig { terminal, skills, proxy, secrets } = file.unwrap_or_default();
    refuse_misplaced_keys(path, text, terminal.as_ref().unwrap_or(&Json::Null))?;
    let terminal = match terminal {
        None => None,
        Some(Json::Null) => Some(Map::new()),
        Some(Json::Object(mut terminal)) => {
            keep_spelling(&mut terminal, text);
            Some(terminal)
        }
        Some(_) => {
            let message = format!("{}: `terminal` is not a block of settings", path.display());
            return Err(Error::invalid(message, "indent the settings under `terminal:`"));
        }
    };
    let dirs = &skills["external_dirs"];
    let dirs = dirs.as_array().map_or(std::slice::from_ref(dirs), Vec::as_slice);
    let sources = secrets.as_object().into_iter().flatten();
    Ok(HermesConfig {
        terminal,
        external_skills: dirs.iter().filter_map(Json::as_str).map(String::from).collect(),
        has_proxy: is_enabled(&proxy),
        secret_sources: sources
            .filter(|(_, source)| is_enabled(source) == Some(true))
            .map(|(name, _)| name.clone())
            .collect(),
    })
}

fn parse_error(path: &Path, cause: &str) -> Error {
    if ["budget", "limit"].iter().any(|word| cause.to_lowercase().contains(word)) {
        return text_file::too_large(path).within("with its aliases expanded");
    }
    let (cause, hint) = if cause.contains("from_str_multiple") {
        ("it has more than one YAML document", "take out the `---` after the settings")
    } else {
        (cause, "the file is YAML, with Hermes Agent's settings under `terminal:`")
    };
    Error::invalid(format!("{}: {cause}", path.display()), hint)
}

/// A block's values, with where each was written.
type Block = BTreeMap<String, Spanned<Json>>;

/// Parses `text` again as a `T`, and takes a block out of that. It is empty if the file has no such block.
fn reparse<T: DeserializeOwned>(text: &str, block: fn(T) -> Block) -> Block {
    serde_saphyr::from_str_with_options(text, options()).map(block).unwrap_or_default()
}

/// Refuses our own names, which mean nothing to Hermes, and Hermes's at the wrong depth.
fn refuse_misplaced_keys(path: &Path, text: &str, terminal: &Json) -> Result<()> {
    let has_key = |block: &Json, refusal: fn(&str) -> Option<Error>| {
        block.as_object().is_some_and(|block| block.keys().any(|key| refusal(key).is_some()))
    };
    let top = reparse(text, |top| top);
    // The inner blocks are parsed again only to find the line of a key that is at fault.
    let (mut in_terminal, mut in_env) = (Block::new(), Block::new());
    if has_key(terminal, in_a_hermes_file) {
        in_terminal = reparse(text, |file: InTerminal<_>| file.terminal);
    }
    if has_key(&terminal["docker_env"], outside_the_terminal_block) {
        in_env = reparse(text, |file: InTerminal<InEnv<_>>| file.terminal.docker_env);
    }
    // Hermes has blocks called `memory`, `network` and `secrets`.
    let ours = top.iter().filter(|(_, entry)| !entry.value.is_object()).chain(&in_terminal);
    let ours = ours.map(|(key, entry)| (key, entry, in_a_hermes_file(key)));
    let theirs = top.iter().chain(&in_env);
    let theirs = theirs.map(|(key, entry)| (key, entry, outside_the_terminal_block(key)));
    for (key, entry, error) in ours.chain(theirs).filter(|(_, entry, _)| !entry.value.is_null()) {
        if let Some(error) = error {
            // A list may begin on a later line than its key.
            let lines: Vec<&str> = text.lines().take(entry.referenced.line() as usize).collect();
            let is_the_key = |line: &&str| line.contains(key.as_str());
            let line = lines.iter().rposition(is_the_key).map_or(lines.len(), |index| index + 1);
            return Err(error.within(format_args!("{}, line {line}", path.display())));
        }
    }
    Ok(())
}

#[derive(Deserialize)]
struct InTerminal<T> {
    terminal: T,
}

#[derive(Deserialize)]
struct InEnv<T> {
    docker_env: T,
}

type Spans = BTreeMap<String, Spanned<IgnoredAny>>;

/// Puts back the text of values such as `022`, `1234e56` or `n`, which must arrive as they were written.
/// Our YAML reader takes more for numbers and booleans than Hermes's does.
fn keep_spelling(terminal: &mut Map<String, Json>, text: &str) {
    if terminal.values().any(Json::is_boolean)
        && let Ok(file) = serde_saphyr::from_str_with_options::<InTerminal<Spans>>(text, options())
    {
        respell(terminal, file.terminal, text, false);
    }
    if let Some(Json::Object(env)) = terminal.get_mut("docker_env")
        && env.values().any(|value| value.is_boolean() || value.is_number())
        && let Ok(file) =
            serde_saphyr::from_str_with_options::<InTerminal<InEnv<Spans>>>(text, options())
    {
        respell(env, file.terminal.docker_env, text, true);
    }
}

fn respell(values: &mut Map<String, Json>, spans: Spans, text: &str, numbers_too: bool) {
    for (name, place) in spans {
        let span = place.defined.span();
        if let Some((start, length)) = span.byte_offset().zip(span.byte_len())
            && let Some(written) = text.get(start as usize..(start + length) as usize)
            && let Some(value) = values.get_mut(&name)
            && ((value.is_number() && numbers_too) || (value.is_boolean() && written.len() == 1))
        {
            *value = written.into();
        }
    }
}
