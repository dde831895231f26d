//! Every setting, declared once. Its flag, variable, file key and reference row follow from this.
#![allow(missing_docs, reason = "exported only through the hidden `internal` module")]

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use sandbox_domain::environment::{EnvName, Forwarding, Variables};
use sandbox_domain::identity::Namespace;
use sandbox_domain::settings::{Creation, CwdMount, Network, Pull, Runtime, Toleration};
use sandbox_domain::units::{ByteSize, MIB, Span};
use sandbox_domain::volumes::{Origin, ReadOnly, Volume};
use sandbox_domain::{Error, Result};

use super::value::{Value, host_path};

/// Below these a sandbox cannot start a shell.
const LEAST_MEMORY: ByteSize = ByteSize(16 * MIB);
const LEAST_PIDS: u32 = 16;
const MOST_PIDS: u32 = 1 << 22;

/// The settings as far as they have been read.
#[derive(Default)]
pub struct Draft {
    pub creation: Creation,
    pub pull: Option<Pull>,
    pub cwd: Option<String>,
    pub timeout: Option<Span>,
    pub reuse: Option<bool>,
    pub env: Variables,
    pub forwarding: Forwarding,
    pub env_file: Option<PathBuf>,
    pub reaper: Option<bool>,
    pub keep_stopped: Option<Span>,
    pub relay: Option<bool>,
    pub state_dir: Option<PathBuf>,
    pub namespace: Namespace,
}

/// A value, and the folders that it may refer to.
pub struct Input<'a> {
    pub value: &'a Value,
    /// Where relative paths start.
    pub base: Option<&'a Path>,
    pub here: Option<&'a Path>,
}

/// How a setting is written as a flag.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Shape {
    /// Alone it means true, and it takes `=false`.
    Switch,
    One(&'static str),
    /// It may be repeated.
    Many(&'static str),
    NoFlag,
}

pub struct Setting {
    pub key: &'static str,
    pub shape: Shape,
    pub default: &'static str,
    /// Its key under `terminal:` in Hermes Agent's file, or nothing.
    pub hermes: &'static str,
    pub help: &'static str,
    pub(super) apply: fn(&mut Draft, &Input<'_>) -> Result<()>,
}

impl Setting {
    pub fn variable(&self) -> String {
        format!("SANDBOX_{}", self.key.to_ascii_uppercase())
    }

    pub(super) fn find(key: &str) -> Result<&'static Self> {
        SETTINGS.iter().find(|setting| setting.key == key).ok_or_else(|| {
            let likeness = |name: &str| {
                strsim::jaro_winkler(
                    name,
                    &key.chars().take(64).collect::<String>().to_ascii_lowercase(),
                )
            };
            let best = |setting: &Self| {
                likeness(setting.key).max(if setting.hermes == key { 1.0 } else { 0.0 })
            };
            let nearest = SETTINGS
                .iter()
                .max_by(|a, b| best(a).total_cmp(&best(b)))
                .map_or("", |setting| setting.key);
            Error::invalid(
                format!("there is no setting {key:?}; the nearest is `{nearest}`"),
                "correct its spelling; the reference lists the settings",
            )
        })
    }
}

macro_rules! settings {
    ($($key:literal, $shape:expr, $default:literal, $hermes:literal, $help:literal, |$draft:ident, $input:ident| $apply:expr;)+) => {
        pub static SETTINGS: &[Setting] = &[$(Setting {
            key: $key, shape: $shape, default: $default, hermes: $hermes, help: $help,
            apply: |$draft, $input| { $apply; Ok(()) },
        }),+];
    };
}

use Shape::{Many, NoFlag, One, Switch};

settings! {
    "runtime", One("NAME"), "auto", "", "Where sandboxes run: auto, api, cli, native or kube",
        |d, i| d.creation.runtime = Some(i.value.parse()?).filter(|runtime| *runtime != Runtime::Auto);
    "image", One("NAME"), "none", "docker_image", "The image that is the sandbox's root. With none, the runtime is native",
        |d, i| d.creation.image = Some(i.name("an image")?);
    "pull", One("WHEN"), "missing", "", "When to pull the image for a new sandbox: missing, never or always",
        |d, i| d.pull = Some(i.value.parse()?);
    "entrypoint", One("MODE"), "auto", "", "Whether the image's entrypoint runs: keep, replace, or auto, which keeps only an s6 init",
        |d, i| d.creation.entrypoint = Some(i.value.parse()?);
    "cwd", One("DIR"), "/workspace", "cwd", "The folder in which a session starts; ~ is the sandbox's home",
        |d, i| d.cwd = Some(i.sandbox_folder()?);
    "timeout", One("DURATION"), "180s", "timeout", "How long a command may run; 0 is no limit, and a bare number is seconds",
        |d, i| d.timeout = Some(i.value.parse()?);
    "cpus", One("N"), "no limit", "container_cpu", "How many CPUs the sandbox may use",
        |d, i| d.creation.cpus = Some(i.value.parse()?);
    "memory", One("SIZE"), "5g", "container_memory", "The memory limit, in binary units, with no swap beyond it; 0 is no limit",
        |d, i| d.creation.memory = Some(i.size(LEAST_MEMORY)?);
    "disk", One("SIZE"), "no limit", "container_disk", "How much the sandbox may write to its root, where the runtime can enforce that",
        |d, i| d.creation.disk = Some(i.size(ByteSize(MIB))?);
    "pids", One("N"), "4096", "", "The most processes and threads; 0 is no limit",
        |d, i| d.creation.pids = Some(i.pids()?);
    "network", One("MODE"), "on (native: off)", "docker_network", "on, off, or host, which shares the host's network and its local services",
        |d, i| d.creation.network = Some(i.value.bool().map(|on| if on { Network::On } else { Network::Off }).or_else(|_| i.value.parse())?);
    "persistent", Switch, "true (run: false)", "container_persistent", "Keep the home and workspace in durable folders, not in memory",
        |d, i| d.creation.persistent = Some(i.value.bool()?);
    "reuse", Switch, "true", "docker_persist_across_processes", "Share one sandbox among processes; false makes every open private",
        |d, i| d.reuse = Some(i.value.bool()?);
    "volumes", Many("SOURCE:PATH[:OPTIONS]"), "[]", "docker_volumes", "Host paths or named volumes to mount; the options are ro, rw, z, Z, cached and delegated",
        |d, i| d.creation.volumes = Some(i.each(|entry| i.volume(entry))?);
    "mount_cwd", Switch, "false", "docker_mount_cwd_to_workspace", "Mount the current folder at /workspace",
        |d, i| d.creation.mount_cwd = Some(if i.value.bool()? { CwdMount::At(host_path(".", i.here)?) } else { CwdMount::Off });
    "protect_git", Switch, "true", "", "Make a mounted workspace's .git/hooks and .git/config read-only",
        |d, i| d.creation.protect_git = Some(i.value.bool()?);
    "credential_files", Many("HOST:PATH"), "[]", "credential_files", "Files to mount read-only; a missing one is skipped with a notice",
        |d, i| d.creation.credential_files = Some(i.read_only()?);
    "readonly_dirs", Many("HOST:PATH"), "[]", "", "Folders to mount read-only; a missing one is skipped with a notice",
        |d, i| d.creation.readonly_dirs = Some(i.read_only()?);
    "env", NoFlag, "{}", "docker_env", "Fixed variables, for commands and the entrypoint; not for secrets",
        |d, i| d.env = i.variables()?;
    "forward_env", Many("NAME"), "[]", "docker_forward_env", "Variables to take from the caller at each command, never stored",
        |d, i| d.forwarding.forward = i.names()?;
    "passthrough_env", Many("NAME"), "[]", "env_passthrough", "As forward_env, but a blocked name never passes",
        |d, i| d.forwarding.passthrough = i.names()?;
    "blocked_env", Many("NAME"), "[]", "", "Names to block, beside the built-in credentials of providers, clouds, forges and chat bots",
        |d, i| d.forwarding.blocked = i.names()?;
    "env_file", One("FILE"), "none", "", "A second source for forwarded values, read at each command",
        |d, i| d.env_file = Some(i.path()?);
    "host_user", Switch, "false", "docker_run_as_host_user", "Run as the caller's uid and gid",
        |d, i| d.creation.host_user = Some(i.value.bool()?);
    "oci_runtime", One("NAME"), "none", "", "The engine's OCI runtime, such as runsc; on Kubernetes, the runtime class",
        |d, i| d.creation.oci_runtime = Some(i.name("a runtime")?);
    "extra_args", Many("FLAG"), "[]", "docker_extra_args", "Raw flags for the cli runtime, placed last; they can undo any hardening",
        |d, i| d.creation.extra_args = Some(i.each(|entry| entry.text().map(String::from))?);
    "allow_unenforced", Switch, "false", "", "Run although a given CPU, memory or pid limit cannot be enforced",
        |d, i| d.creation.allow_unenforced = Some(i.value.bool()?);
    "idle_timeout", One("DURATION"), "30m", "", "Stop after this long with no command and no process; 0 is never",
        |d, i| d.creation.idle_timeout = Some(i.value.parse()?);
    "reaper", Switch, "true", "docker_orphan_reaper", "Reap now and then on open, in the background",
        |d, i| d.reaper = Some(i.value.bool()?);
    "keep_stopped", One("DURATION"), "7d", "", "How long the reaper leaves a stopped sandbox",
        |d, i| d.keep_stopped = Some(i.value.parse()?);
    "relay", Switch, "true", "", "Keep the connection warm between calls of the CLI, in a process that ends when idle",
        |d, i| d.relay = Some(i.value.bool()?);
    "state_dir", One("DIR"), "sandbox in the user's data folder", "sandbox_dir", "Where durable folders and records are kept",
        |d, i| d.state_dir = Some(i.path()?);
    "label_namespace", One("PREFIX"), "sandbox", "", "The prefix of labels and names",
        |d, i| d.namespace = i.value.word()?.parse()?;
    "engine_binary", One("PROGRAM"), "docker or podman", "", "The program for the cli runtime",
        |d, i| d.creation.engine_binary = Some(if i.value.word()?.contains('/') { i.path()? } else { i.value.word()?.into() });
    "guest_path", One("FILE"), "embedded", "", "A guest to use in place of the embedded one, as for another CPU",
        |d, i| d.creation.guest_path = Some(i.path()?);
    "kube_context", One("NAME"), "the current one", "", "The kubeconfig context",
        |d, i| d.creation.kube_context = Some(i.value.word()?.into());
    "kube_namespace", One("NAME"), "the context's", "", "The namespace, which is also the sandboxes' owner",
        |d, i| d.creation.kube_namespace = Some(i.dns_name()?);
    "kube_storage_class", One("NAME"), "the cluster's default", "", "The storage class of the durable folders' claim",
        |d, i| d.creation.kube_storage_class = Some(i.dns_name()?);
    "kube_storage_size", One("SIZE"), "10g", "", "The size of that claim when it is first made",
        |d, i| d.creation.kube_storage_size = Some(i.size(ByteSize(MIB))?);
    "kube_node_selector", Many("KEY=VALUE"), "{}", "", "Labels that a pod's node must have",
        |d, i| d.creation.kube_node_selector = Some(i.value.table()?.into_iter().map(|(key, value)| Ok((key, scalar(&value)?))).collect::<Result<_>>()?);
    "kube_tolerations", Many("KEY[=VALUE][:EFFECT]"), "[]", "", "Taints that a pod tolerates",
        |d, i| d.creation.kube_tolerations = Some(i.each(toleration)?);
    "kube_pull_secrets", Many("NAME"), "[]", "", "Secrets for pulling the image",
        |d, i| d.creation.kube_pull_secrets = Some(i.value.words()?);
    "kube_enforces_network_policy", Switch, "false", "", "The operator's word that the cluster enforces NetworkPolicy, which network = off needs",
        |d, i| d.creation.kube_enforces_network_policy = Some(i.value.bool()?);
}

impl Input<'_> {
    fn each<T, All: FromIterator<T>>(&self, read: impl Fn(&Value) -> Result<T>) -> Result<All> {
        self.value.list()?.iter().map(read).collect()
    }

    fn path(&self) -> Result<PathBuf> {
        host_path(self.value.word()?, self.base)
    }

    /// A name that goes onto an engine's command line or into its URLs, where it must stay a name.
    fn name(&self, what: &str) -> Result<String> {
        let name = self.value.word()?;
        let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:@+[]".contains(c))
            && !name.contains("..");
        match plain && !name.starts_with('-') && name.len() <= 512 {
            true => Ok(name.into()),
            false => Err(Error::invalid(
                format!("{name:?} is not the name of {what}"),
                "use letters, digits and _-./:@",
            )),
        }
    }

    fn dns_name(&self) -> Result<String> {
        let name = self.name("anything in a cluster")?;
        match name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c))
        {
            true => Ok(name),
            false => Err(Error::invalid(
                format!("{name:?} is not the name of anything in a cluster"),
                "use lower-case letters, digits, `-` and `.`",
            )),
        }
    }

    fn sandbox_folder(&self) -> Result<String> {
        match self.value.word()? {
            folder if folder.starts_with('/') || folder == "~" || folder.starts_with("~/") => {
                Ok(folder.into())
            }
            folder => Err(Error::invalid(
                format!("{folder:?} is not an absolute path in the sandbox"),
                "start it with / or ~/",
            )),
        }
    }

    fn size(&self, least: ByteSize) -> Result<ByteSize> {
        match self.value.parse()? {
            ByteSize(bytes @ 1..) if bytes < least.0 => Err(Error::invalid(
                format!("{bytes} bytes is less than {least}"),
                "a bare number is bytes: add a unit, as in 512m",
            )),
            size => Ok(size),
        }
    }

    fn pids(&self) -> Result<u32> {
        let text = self.value.word()?;
        let pids =
            text.parse().ok().filter(|pids| *pids == 0 || (LEAST_PIDS..=MOST_PIDS).contains(pids));
        pids.ok_or_else(|| {
            Error::invalid(
                format!("{text:?} is not a whole number from {LEAST_PIDS} to {MOST_PIDS}"),
                "give one, or 0 for no limit",
            )
        })
    }

    fn names(&self) -> Result<BTreeSet<EnvName>> {
        self.value.words()?.iter().map(|name| name.parse()).collect()
    }

    fn variables(&self) -> Result<Variables> {
        let variable = |(name, value): (String, Value)| {
            let name: EnvName = name.parse()?;
            let value = scalar(&value)
                .and_then(|text| text.parse())
                .map_err(|error| error.within(name.as_str()))?;
            Ok((name, value))
        };
        self.value.table()?.into_iter().map(variable).collect()
    }

    fn read_only(&self) -> Result<BTreeSet<ReadOnly>> {
        self.each(|entry| ReadOnly::parse(entry.text()?, |path| host_path(path, self.base)))
    }

    fn volume(&self, entry: &Value) -> Result<Volume> {
        let resolve = |path: &str| host_path(path, self.base);
        let Value::Table(fields) = entry else { return Volume::parse(entry.text()?, resolve) };
        let [source, target, read_only] = fields_of(fields, ["source", "target", "read_only"])?;
        let (source, target) = source.zip(target).ok_or_else(|| {
            Error::invalid("a volume's table needs a source and a target", "give both")
        })?;
        let read_only = read_only.map_or(Ok(false), Value::bool)?;
        Ok(Volume {
            source: Origin::parse(source.text()?, resolve)?,
            target: target.parse()?,
            read_only,
            relabel: None,
        })
    }
}

fn scalar(value: &Value) -> Result<String> {
    if let Value::Bool(value) = value {
        Ok(value.to_string())
    } else {
        value.text().map(String::from)
    }
}

/// A table's fields in the order of `keys`. Any other field is an error.
fn fields_of<'a, const N: usize>(
    fields: &'a [(String, Value)],
    keys: [&str; N],
) -> Result<[Option<&'a Value>; N]> {
    match fields.iter().find(|(key, _)| !keys.contains(&key.as_str())) {
        Some((key, _)) => Err(Error::invalid(
            format!("there is no field {key:?}"),
            format!("the fields are {}", keys.join(", ")),
        )),
        None => {
            Ok(keys
                .map(|wanted| fields.iter().find(|(key, _)| key == wanted).map(|(_, value)| value)))
        }
    }
}

/// As `kubectl taint` writes one, or as a table of a pod's spec.
fn toleration(entry: &Value) -> Result<Toleration> {
    let toleration = if let Value::Table(fields) = entry {
        let [key, value, effect, _] = fields_of(fields, ["key", "value", "effect", "operator"])?
            .map(|field| field.map(scalar).transpose());
        Toleration { key: key?.unwrap_or_default(), value: value?, effect: effect? }
    } else {
        let split = |text: &str, at| {
            text.split_once(at).map_or((text.to_owned(), None), |(start, end)| {
                (start.to_owned(), Some(end.to_owned()))
            })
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
