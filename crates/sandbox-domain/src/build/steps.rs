//! Following a stage: what each instruction does to the image's configuration, and which step it takes to change its files.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};

use super::instructions::{Command, Instruction, Kind, USE_AN_ENGINE};
use super::lines::HereDocument;
use crate::mounts::volumes::MountTarget;
use crate::mounts::worktrees::lexically;
use crate::runtime::health::HealthCheck;
use crate::settings::expansion::{Syntax, expand};
use crate::settings::units::TimeSpan;
use crate::state::identity::{digest, sha256_hex};
use crate::{Error, Result};

const DEFAULT_PATH: &str = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// The build arguments that every `RUN` gets with no `ARG`, in either case.
const PROXIES: [&str; 5] = ["http_proxy", "https_proxy", "ftp_proxy", "no_proxy", "all_proxy"];
/// Where a here-document that is a program is put, so that it is in no layer.
const SCRIPT_DIR: &str = "/dev/shm";

/// One stored layer.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Layer {
    pub key: String,
    pub size: u64,
}

/// An image as far as it has been built.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ImageDraft {
    /// The keys of its layers, the lowest first.
    pub layers: Vec<String>,
    pub size: u64,
    pub architecture: String,
    /// The part of its configuration that says how to run it.
    pub config: Map<String, Json>,
}

/// Work that may change files.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub enum Step {
    Run(RunStep),
    Copy(CopyStep),
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct RunStep {
    pub words: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub user: Option<String>,
    pub workdir: String,
    /// A file to write first, with its path.
    pub script: Option<(String, String)>,
    pub caches: Vec<CacheMount>,
}

/// A directory that is kept from one build to the next, and is in no layer.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct CacheMount {
    /// A plain name that stands for its id.
    pub name: String,
    pub target: MountTarget,
    pub read_only: bool,
    /// Whether only one build at a time may have it.
    pub is_exclusive: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct CopyStep {
    pub sources: Vec<String>,
    /// Files that the Dockerfile has in itself, each with its name.
    pub inline: Vec<(String, String)>,
    /// Whether a source that is a tar archive is unpacked.
    pub unpacks: bool,
    /// An absolute path, which ends in a slash if it must be a directory.
    pub destination: String,
    pub owner: Option<String>,
    pub mode: Option<u32>,
}

impl Step {
    /// The key under which its layer is cached. `input` stands for the files that it copies.
    pub fn key(&self, below: &ImageDraft, input: &str) -> String {
        sha256_hex(json!([self, below.layers, input]).to_string())
    }
}

impl ImageDraft {
    pub fn add(&mut self, layer: Option<Layer>) {
        if let Some(Layer { key, size }) = layer {
            self.layers.push(key);
            self.size += size;
        }
    }

    /// Refuses an image that has instructions for those who build on it.
    pub fn check_as_base(&self) -> Result<()> {
        if self.strings("OnBuild").is_empty() {
            return Ok(());
        }
        Err(Error::unsupported(
            "the image has ONBUILD instructions, which the native runtime does not take",
            USE_AN_ENGINE,
        ))
    }

    fn strings(&self, key: &str) -> Vec<String> {
        self.config.get(key).and_then(|words| Vec::deserialize(words).ok()).unwrap_or_default()
    }

    fn text(&self, key: &str) -> Option<&str> {
        self.config.get(key)?.as_str().filter(|text| !text.is_empty())
    }

    fn set(&mut self, key: &str, value: impl Serialize) {
        self.config.insert(key.into(), json!(value));
    }

    /// Adds an entry to a table of the configuration.
    fn insert(&mut self, table: &str, key: &str, value: Json) {
        let table = self.config.entry(table).or_insert(Json::Null);
        if !table.is_object() {
            *table = json!({});
        }
        table[key] = value;
    }

    fn set_variable(&mut self, name: &str, value: &str) {
        let (mut env, entry) = (self.strings("Env"), format!("{name}={value}"));
        match env.iter_mut().find(|old| old.split('=').next() == Some(name)) {
            Some(old) => *old = entry,
            None => env.push(entry),
        }
        self.set("Env", env);
    }
}

/// A stage, part of the way through its instructions.
#[derive(Clone)]
pub struct StageState {
    pub image: ImageDraft,
    /// The values of its `ARG`s so far.
    arguments: BTreeMap<String, String>,
    has_own_cmd: bool,
}

/// What holds for every stage of a Dockerfile.
#[derive(Debug, Clone)]
pub struct Globals {
    pub(super) escape: char,
    /// The values of the `ARG`s before the first `FROM`, and of those that name the platform.
    pub(super) arguments: BTreeMap<String, String>,
    /// The caller's values for `ARG`s.
    pub(super) given: BTreeMap<String, String>,
}

impl StageState {
    pub fn on(mut image: ImageDraft) -> Self {
        let mut env = image.strings("Env");
        if !env.iter().any(|entry| entry.starts_with("PATH=")) {
            env.push(DEFAULT_PATH.into());
            image.set("Env", env);
        }
        Self { image, arguments: BTreeMap::new(), has_own_cmd: false }
    }

    /// The start of a stage that builds on this one, and keeps its `ARG`s.
    pub fn continued(&self) -> Self {
        Self { has_own_cmd: false, ..self.clone() }
    }

    /// Its `ARG`s, and over them the image's variables.
    fn variables(&self) -> BTreeMap<String, String> {
        let env = self.image.strings("Env");
        let own = env.iter().filter_map(|entry| entry.split_once('='));
        self.arguments
            .clone()
            .into_iter()
            .chain(own.map(|(name, value)| (name.into(), value.into())))
            .collect()
    }

    fn workdir(&self) -> &str {
        self.image.text("WorkingDir").unwrap_or("/")
    }

    fn absolute(&self, path: &str) -> String {
        lexically(Path::new(self.workdir()), path.as_ref()).display().to_string()
    }

    fn words(&self, command: &Command) -> Vec<String> {
        let mut shell = self.image.strings("Shell");
        if shell.is_empty() {
            shell = vec!["/bin/sh".into(), "-c".into()];
        }
        match command {
            Command::Words(words) => words.clone(),
            Command::Script(script) => [shell, vec![script.clone()]].concat(),
        }
    }

    /// Changes the configuration as `instruction` says, and gives the step that it takes, if any.
    pub fn apply(&mut self, globals: &Globals, instruction: &Instruction) -> Result<Option<Step>> {
        // All the words of one instruction see the variables as they were before it.
        let variables = self.variables();
        let lookup = |name: &str| Ok(variables.get(name).cloned());
        let fill = |text: &str| expand(text, Syntax::Dockerfile(globals.escape), &lookup);
        let flag = |name| {
            Ok::<_, Error>(
                instruction.flag(name).map(fill).transpose()?.filter(|value| !value.is_empty()),
            )
        };
        match &instruction.kind {
            Kind::Run(command) => {
                return self.run(globals, instruction, self.words(command), None, &fill).map(Some);
            }
            Kind::RunFile(HereDocument { name, content, .. }) => {
                let path = format!("{SCRIPT_DIR}/{}", digest(&[name.as_bytes()]));
                // As the kernel reads it: a program, and at most one argument.
                let interpreter =
                    content.lines().next().unwrap_or_default()[2..].trim().splitn(2, ' ');
                let words = interpreter.map(str::trim).chain([&*path]).map(String::from).collect();
                return self
                    .run(globals, instruction, words, Some((path, content.clone())), &fill)
                    .map(Some);
            }
            Kind::Copy { sources, documents, destination, unpacks } => {
                let sources =
                    sources.iter().map(|source| fill(source)).collect::<Result<Vec<_>>>()?;
                if let Some(remote) =
                    sources.iter().find(|it| it.contains("://") || it.starts_with("git@"))
                {
                    let hint = "fetch it with a RUN, which the network's rules cover";
                    return Err(Error::unsupported(
                        format!("the native runtime copies from no address, such as {remote}"),
                        hint,
                    ));
                }
                let inline = |it: &HereDocument| {
                    let content = if it.expands {
                        expand(&it.content, Syntax::HereDocument, &lookup)?
                    } else {
                        it.content.clone()
                    };
                    Ok((it.name.clone(), content))
                };
                let given = fill(destination)?;
                let is_dir =
                    ["", ".", ".."].contains(&given.rsplit('/').next().unwrap_or_default());
                return Ok(Some(Step::Copy(CopyStep {
                    sources,
                    inline: documents.iter().map(inline).collect::<Result<_>>()?,
                    unpacks: *unpacks,
                    destination: self.absolute(&given) + if is_dir { "/" } else { "" },
                    owner: flag("chown")?,
                    mode: flag("chmod")?.as_deref().map(octal_mode).transpose()?,
                })));
            }
            Kind::Workdir(dir) => {
                let dir = self.absolute(&fill(dir)?);
                self.image.set("WorkingDir", &dir);
                let owner = self.image.text("User").map(String::from);
                return Ok(Some(Step::Copy(CopyStep {
                    destination: dir + "/",
                    owner,
                    ..CopyStep::default()
                })));
            }
            Kind::Arg(arguments) => {
                for (name, default) in arguments {
                    let default = default.as_deref().map(fill).transpose()?;
                    let value = globals
                        .given
                        .get(name)
                        .cloned()
                        .or(default)
                        .or_else(|| globals.arguments.get(name).cloned());
                    self.arguments.extend(value.map(|value| (name.clone(), value)));
                }
            }
            Kind::Env(pairs) => {
                for (name, value) in pairs {
                    self.image.set_variable(&fill(name)?, &fill(value)?);
                }
            }
            Kind::Label(pairs) => {
                for (name, value) in pairs {
                    self.image.insert("Labels", &fill(name)?, fill(value)?.into());
                }
            }
            Kind::User(user) => self.image.set("User", fill(user)?),
            Kind::Cmd(command) => {
                self.image.set("Cmd", self.words(command));
                self.has_own_cmd = true;
            }
            Kind::Entrypoint(command) => {
                self.image.set("Entrypoint", self.words(command));
                if !self.has_own_cmd {
                    self.image.config.remove("Cmd");
                }
            }
            Kind::Shell(words) => self.image.set("Shell", words),
            Kind::Expose(ports) => {
                for word in fill(&ports.join(" "))?.split_whitespace() {
                    exposed(word)?
                        .for_each(|port| self.image.insert("ExposedPorts", &port, json!({})));
                }
            }
            Kind::Volume(paths) => {
                for path in paths {
                    self.image.insert("Volumes", &fill(path)?, json!({}));
                }
            }
            Kind::Healthcheck(command) => {
                self.image.set("Healthcheck", health_check(instruction, command.as_ref())?)
            }
            Kind::From { .. } => {}
        }
        Ok(None)
    }

    fn run(
        &self,
        globals: &Globals,
        instruction: &Instruction,
        words: Vec<String>,
        script: Option<(String, String)>,
        fill: &dyn Fn(&str) -> Result<String>,
    ) -> Result<Step> {
        let mut env = globals.given.clone();
        env.retain(|name, _| PROXIES.contains(&&*name.to_ascii_lowercase()));
        env.extend(self.variables());
        let caches = instruction.flags.iter().map(|(_, mount)| self.cache_mount(&fill(mount)?));
        Ok(Step::Run(RunStep {
            words,
            env,
            user: self.image.text("User").map(String::from),
            workdir: self.workdir().into(),
            script,
            caches: caches.filter_map(Result::transpose).collect::<Result<_>>()?,
        }))
    }

    /// Reads the value of a `--mount`. `None` if its target is a variable that is not known yet.
    fn cache_mount(&self, fields: &str) -> Result<Option<CacheMount>> {
        let refusal = |what: &str| {
            Error::unsupported(
                format!("the native runtime does not take RUN --mount with {what}"),
                USE_AN_ENGINE,
            )
        };
        let (mut kind, mut id, mut target, mut read_only, mut is_exclusive) =
            ("bind", None, "", false, false);
        let mut unknown = None;
        for field in fields.split(',') {
            match field.split_once('=').unwrap_or((field, "true")) {
                ("type", value) => kind = value,
                ("id", value) => id = Some(value),
                ("target" | "dst" | "destination", value) => target = value,
                ("ro" | "readonly", value) => read_only = value == "true",
                ("sharing", value) => is_exclusive = value != "shared",
                // Every user may write to a cache here.
                ("uid" | "gid" | "mode" | "rw", _) => {}
                _ => unknown = Some(field),
            }
        }
        if kind != "cache" {
            return Err(refusal(&format!("type={kind}")));
        }
        if let Some(field) = unknown {
            return Err(refusal(field));
        }
        if target.is_empty() {
            return Ok(None);
        }
        let target: MountTarget = self.absolute(target).parse()?;
        let name = digest(&[id.unwrap_or(target.as_str()).as_bytes()]);
        Ok(Some(CacheMount { name, target, read_only, is_exclusive }))
    }
}

fn octal_mode(text: &str) -> Result<u32> {
    let mode = u32::from_str_radix(text, 8).ok().filter(|mode| *mode <= 0o7777);
    mode.ok_or_else(|| {
        Error::unsupported(format!("--chmod={text} is not an octal mode"), "write one such as 755")
    })
}

/// Each port of `80`, `53/udp` or `8000-8010`, as a configuration spells it.
fn exposed(word: &str) -> Result<impl Iterator<Item = String>> {
    let (ports, protocol) = word.split_once('/').unwrap_or((word, "tcp"));
    let ports = ports.rsplit(':').next().unwrap_or(ports);
    let (first, last) = ports.split_once('-').unwrap_or((ports, ports));
    let range = first.parse::<u16>().ok().zip(last.parse().ok());
    let (first, last) = range.ok_or_else(|| {
        Error::invalid(format!("{word:?} is not a port"), "write 80, 53/udp or 8000-8010")
    })?;
    Ok((first..=last).map(move |port| format!("{port}/{}", protocol.to_ascii_lowercase())))
}

fn health_check(instruction: &Instruction, command: Option<&Command>) -> Result<HealthCheck> {
    let time = |name| {
        let time = instruction.flag(name).map(str::parse::<TimeSpan>).transpose();
        time.map(|time| time.map_or(0, |time| time.0 * 1_000_000))
    };
    let retries = instruction.flag("retries").unwrap_or("0");
    Ok(HealthCheck {
        test: match command {
            None => vec!["NONE".into()],
            Some(Command::Words(words)) => [&["CMD".into()], &words[..]].concat(),
            Some(Command::Script(script)) => vec!["CMD-SHELL".into(), script.clone()],
        },
        interval: time("interval")?,
        timeout: time("timeout")?,
        start_period: time("start-period")?,
        start_interval: time("start-interval")?,
        retries: retries.parse().map_err(|_| {
            Error::invalid(format!("--retries={retries} is no number"), "write one such as 3")
        })?,
    })
}
