//! Reading a value as each of the settings' types.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::str::FromStr;

use super::environment::{EnvName, Variables};
use super::types::{CwdMount, ImageName, Network, Toleration};
use super::units::{ByteSize, TimeSpan};
use super::value::Value;
use crate::mounts::volumes::{ReadOnlyMount, Volume, VolumeSource};
use crate::network::secret_commands::SecretCommand;
use crate::{Error, ErrorKind, Result};

/// The lowest pid limit. With fewer, a sandbox cannot start a shell.
const MIN_PIDS: u32 = 16;
const MAX_PIDS: u32 = 1 << 22;
/// The most bytes of `setup`, and of `on_start`. They are stored in labels.
const MAX_SCRIPTS: usize = 16 << 10;

/// A value, and the host's directories that it may refer to.
pub struct Input<'a> {
    pub value: &'a Value,
    /// Makes a host path absolute.
    pub resolve: &'a dyn Fn(&str) -> Result<PathBuf>,
    /// The caller's current directory.
    pub here: &'a dyn Fn() -> Result<PathBuf>,
}

impl Input<'_> {
    pub(crate) fn texts(&self) -> Result<Vec<String>> {
        self.each(|entry| entry.text().map(String::from))
    }

    pub(crate) fn script(&self) -> Result<String> {
        check_scripts(vec![self.value.text()?.into()]).map(|scripts| scripts.concat())
    }

    pub(super) fn scripts(&self) -> Result<Vec<String>> {
        let scripts = match self.value {
            // A command may start with `[` or `{`, and be no JSON.
            Value::Loose(script) if self.value.structured().is_err() => vec![script.clone()],
            _ => self.texts()?,
        };
        check_scripts(scripts)
    }

    pub(super) fn pairs(&self) -> Result<BTreeMap<String, String>> {
        self.value.table()?.into_iter().map(|(key, value)| Ok((key, scalar(&value)?))).collect()
    }

    pub(super) fn volumes(&self) -> Result<BTreeSet<Volume>> {
        self.each(|entry| self.volume(entry))
    }

    pub(super) fn tolerations(&self) -> Result<BTreeSet<Toleration>> {
        self.each(toleration)
    }

    pub(super) fn network(&self) -> Result<Network> {
        match self.value.bool() {
            Ok(true) => Ok(Network::On),
            Ok(false) => Ok(Network::Off),
            Err(_) => self.value.parse(),
        }
    }

    pub(super) fn cwd_mount(&self) -> Result<CwdMount> {
        if self.value.bool()? { (self.here)().map(CwdMount::At) } else { Ok(CwdMount::Off) }
    }

    pub(super) fn patterns(&self) -> Result<Vec<String>> {
        self.each(|pattern| Ok(pattern.word()?.to_owned()))
    }

    /// A path, or a bare name to look for on PATH.
    pub(super) fn program(&self) -> Result<PathBuf> {
        let word = self.value.word()?;
        if word.contains('/') { self.path() } else { Ok(word.into()) }
    }

    fn each<T, All: FromIterator<T>>(&self, read: impl Fn(&Value) -> Result<T>) -> Result<All> {
        self.value.list()?.iter().map(read).collect()
    }

    pub(crate) fn path(&self) -> Result<PathBuf> {
        (self.resolve)(self.value.word()?)
    }

    /// A name that goes onto an engine's command line or into its URLs, where it must stay a name.
    pub(super) fn name(&self, what: &str) -> Result<String> {
        let name = self.value.word()?;
        let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:@+[]".contains(c))
            && !name.contains("..");
        if plain && !name.starts_with('-') && name.len() <= 512 {
            return Ok(name.into());
        }
        let message = format!("{name:?} is not the name of {what}");
        Err(Error::invalid(message, "use letters, digits and _-./:@"))
    }

    /// An archive is known by its absolute path, so that it is the same from any directory.
    pub(crate) fn image(&self) -> Result<ImageName> {
        match ImageName::archive_in(self.value.word()?) {
            Some(path) => Ok(ImageName((self.resolve)(path)?.display().to_string())),
            None => self.name("an image").map(ImageName),
        }
    }

    pub(super) fn dns_name(&self) -> Result<String> {
        let name = self.name("anything in a cluster")?;
        if name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c)) {
            return Ok(name);
        }
        let message = format!("{name:?} is not the name of anything in a cluster");
        Err(Error::invalid(message, "use lower-case letters, digits, `-` and `.`"))
    }

    pub(super) fn sandbox_dir(&self) -> Result<String> {
        let dir = self.value.word()?;
        if dir.starts_with('/') || dir == "~" || dir.starts_with("~/") {
            return Ok(dir.into());
        }
        let message = format!("{dir:?} is not an absolute path in the sandbox");
        Err(Error::invalid(message, "start it with / or ~/"))
    }

    /// A size that is 0, or no less than `least`.
    pub(super) fn size(&self, least: ByteSize) -> Result<ByteSize> {
        match self.value.parse()? {
            ByteSize(bytes @ 1..) if bytes < least.0 => Err(Error::invalid(
                format!("{bytes} bytes is less than {least}"),
                "a bare number is bytes: add a unit, as in 512m",
            )),
            size => Ok(size),
        }
    }

    /// A timeout for one step of a start, which has half an hour in all.
    pub(super) fn wait(&self) -> Result<TimeSpan> {
        let wait: TimeSpan = self.value.parse()?;
        if wait.0 == 0 || wait.0 > TimeSpan::seconds(25 * 60).0 {
            return Err(Error::invalid("it is 0, or over 25m", "give a wait such as 5m"));
        }
        Ok(wait)
    }

    pub(super) fn pids(&self) -> Result<u32> {
        let text = self.value.word()?;
        let pids =
            text.parse().ok().filter(|pids| *pids == 0 || (MIN_PIDS..=MAX_PIDS).contains(pids));
        pids.ok_or_else(|| {
            let message = format!("{text:?} is not a whole number from {MIN_PIDS} to {MAX_PIDS}");
            Error::invalid(message, "give one, or 0 for no limit")
        })
    }

    pub(crate) fn parsed_words<T, All>(&self) -> Result<All>
    where
        T: FromStr<Err = Error>,
        All: FromIterator<T>,
        for<'s> &'s All: IntoIterator<Item = &'s T>,
    {
        self.value.words()?.iter().map(|word| word.parse()).collect()
    }

    /// As `parsed_words`, for entries that may hold a comma.
    pub(crate) fn parsed_entries<T: FromStr<Err = Error>, All: FromIterator<T>>(
        &self,
    ) -> Result<All> {
        self.each(|entry| entry.word()?.parse())
    }

    /// A table of names and commands, or a list of `NAME=COMMAND`.
    pub(super) fn secret_commands(&self) -> Result<BTreeSet<SecretCommand>> {
        let Value::Table(entries) = self.value.structured()? else { return self.parsed_entries() };
        entries.iter().map(|(name, script)| SecretCommand::new(name, script.text()?)).collect()
    }

    pub(crate) fn variables(&self) -> Result<Variables> {
        let variable = |(name, value): (String, Value)| {
            let name: EnvName = name.parse()?;
            let value = scalar(&value)
                .and_then(|text| text.parse())
                .map_err(|error| error.within(name.as_str()))?;
            Ok((name, value))
        };
        self.value.table()?.into_iter().map(variable).collect()
    }

    pub(super) fn read_only(&self) -> Result<BTreeSet<ReadOnlyMount>> {
        self.each(|entry| ReadOnlyMount::parse(entry.text()?, self.resolve))
    }

    fn volume(&self, entry: &Value) -> Result<Volume> {
        let resolve = self.resolve;
        let Value::Table(fields) = entry else { return Volume::parse(entry.text()?, resolve) };
        let [source, target, read_only] = fields_of(fields, ["source", "target", "read_only"])?;
        let (source, target) = source.zip(target).ok_or_else(|| {
            Error::invalid("a volume's table needs a source and a target", "give both")
        })?;
        let read_only = read_only.map_or(Ok(false), Value::bool)?;
        Ok(Volume {
            source: VolumeSource::parse(source.text()?, resolve)?,
            target: target.parse()?,
            read_only,
            relabel: None,
        })
    }
}

/// Leaves out blank scripts, and gives the others the line ends that a shell takes.
fn check_scripts(mut scripts: Vec<String>) -> Result<Vec<String>> {
    if scripts.iter().map(String::len).sum::<usize>() > MAX_SCRIPTS {
        let hint = "put it in a file of the project's, and run that";
        return Err(Error::new(ErrorKind::LimitExceeded, "it is over 16 KiB long", hint));
    }
    scripts.retain(|script| !script.trim().is_empty());
    Ok(scripts.iter().map(|script| script.replace("\r\n", "\n")).collect())
}

fn scalar(value: &Value) -> Result<String> {
    match value {
        Value::Bool(value) => Ok(value.to_string()),
        _ => value.text().map(String::from),
    }
}

/// A table's fields in the order of `keys`. Any other field is an error.
fn fields_of<'a, const N: usize>(
    fields: &'a [(String, Value)],
    keys: [&str; N],
) -> Result<[Option<&'a Value>; N]> {
    if let Some((key, _)) = fields.iter().find(|(key, _)| !keys.contains(&key.as_str())) {
        let hint = format!("the fields are {}", keys.join(", "));
        return Err(Error::invalid(format!("there is no field {key:?}"), hint));
    }
    Ok(keys.map(|wanted| fields.iter().find(|(key, _)| key == wanted).map(|(_, value)| value)))
}

/// Reads a toleration as `kubectl taint` writes one, or as a table of a pod's spec.
fn toleration(entry: &Value) -> Result<Toleration> {
    let toleration = if let Value::Table(fields) = entry {
        let [key, value, effect, _] = fields_of(fields, ["key", "value", "effect", "operator"])?
            .map(|field| field.map(scalar).transpose());
        Toleration { key: key?.unwrap_or_default(), value: value?, effect: effect? }
    } else {
        let split = |text: &str, at| match text.split_once(at) {
            Some((start, end)) => (start.to_owned(), Some(end.to_owned())),
            None => (text.to_owned(), None),
        };
        let (rest, effect) = split(entry.word()?, ':');
        let (key, value) = split(&rest, '=');
        Toleration { key, value, effect }
    };
    match toleration.effect.as_deref() {
        None | Some("NoSchedule" | "PreferNoSchedule" | "NoExecute") => Ok(toleration),
        Some(other) => Err(Error::invalid(
            format!("{other:?} is not a taint's effect"),
            "choose from NoSchedule, PreferNoSchedule and NoExecute",
        )),
    }
}
