//! Describes the sandbox that some settings would create, and why each part of it is so.

use std::fmt;

use sandbox_domain::mounts::mount::{Mount, MountSource};
use sandbox_domain::network::policy::Policy;
use sandbox_domain::plan::hardening::Measure;
use sandbox_domain::plan::{Plan, Root, RunAs};
use sandbox_domain::runtime::capabilities::Capabilities;
use sandbox_domain::runtime::selection::all_failed;
use sandbox_domain::settings::environment::EnvName;
use sandbox_domain::settings::{Choices, Network, Runtime};
use sandbox_domain::state::record::CreationMetadata;
use sandbox_domain::{Notice, Result, printable};
use serde::Serialize;

use crate::Manager;
use crate::engines::not_built;

/// What `sandbox plan` prints: `Display` gives the text, and `Serialize` the JSON. It holds no variable's value.
#[derive(Debug, Clone, Serialize)]
pub struct Preview {
    items: Vec<Item>,
    docker_run: Option<Vec<String>>,
    notices: Vec<Notice>,
}

/// One line of a preview.
#[derive(Debug, Clone, Serialize)]
struct Item {
    kind: &'static str,
    value: String,
    reason: String,
}

impl Item {
    fn new(kind: &'static str, value: impl ToString, reason: &str) -> Self {
        Self { kind, value: value.to_string(), reason: reason.into() }
    }
}

/// What opening the task would start from, as far as its record tells.
pub(crate) struct Inherited {
    /// What the task's last sandbox was made with.
    pub previous: Option<CreationMetadata>,
    /// This call's settings over that sandbox's.
    pub choices: Choices,
    /// The runtime that would be tried first.
    pub runtime: Option<Runtime>,
}

impl Manager {
    pub(crate) async fn inherited(&self) -> Result<Inherited> {
        let context = self.task.context();
        let record = self.task.record().await?.filter(|_| !context.call.private);
        let previous = record.map(|record| record.metadata);
        let choices = match &previous {
            Some(old) => context.drift_check(false).inherit(&old.choices),
            None => context.choices.clone(),
        };
        let runtime = context.candidates(&choices.given, previous.as_ref()).first().copied();
        Ok(Inherited { previous, choices, runtime })
    }

    /// The network's rules as this call would leave them. Stored ones count only if there was a `previous` sandbox.
    pub(crate) async fn rules(&self, previous: Option<&CreationMetadata>) -> Result<Policy> {
        let stored = self.task.stored_rules().await?.filter(|_| previous.is_some());
        Ok(stored.unwrap_or_default().adapted_to(&self.task.context().call.rules).current)
    }

    /// Describes the sandbox that these settings would create. It needs no engine, so it assumes
    /// that every limit can be enforced and knows nothing of the image's user or entrypoint.
    pub async fn plan(&self) -> Result<Preview> {
        let call = &self.task.context().call;
        let Inherited { previous, choices, runtime } = self.inherited().await?;
        let runtime = runtime.ok_or_else(|| all_failed(Vec::new()))?;
        let traits = self.task.context().traits_of(runtime).ok_or_else(|| not_built(runtime))?;
        let plan = self.task.plan(choices, previous.as_ref(), &Capabilities::at_best(&traits))?;
        let mut items = describe(&plan);
        items.extend(describe_services(&plan)?);
        for (build, steps) in self.task.plan_builds(&plan.metadata.choices.given, &traits)? {
            items.push(Item::new(
                "build",
                &build,
                &steps.map_or("the engine builds it".into(), |count| format!("{count} steps")),
            ));
        }
        let rules = self.rules(previous.as_ref()).await?;
        if plan.network == Network::Off {
            items.extend(describe_rules(&rules));
        }
        let forwarded = (call.forwarded)().await?;
        for (variables, reason) in [
            (&call.env, "from `env`"),
            (&forwarded, "forwarded with each command, and never stored"),
        ] {
            let names =
                variables.keys().map(EnvName::as_str).filter(|name| rules.passes_variable(name));
            items.extend(
                names.map(|name| Item::new("variable", format!("{name}=<hidden>"), reason)),
            );
        }
        let docker_run = match plan.root {
            #[cfg(feature = "cli")]
            Root::Image { .. } if !traits.runs_elsewhere && !traits.is_engineless => {
                Some(runtime_cli::equivalent_run(&plan)?)
            }
            _ => None,
        };
        let notices = call.word(call.notices.iter().cloned().chain(plan.notices));
        Ok(Preview { items, docker_run, notices })
    }
}

fn describe(plan: &Plan) -> Vec<Item> {
    let given = &plan.metadata.choices.given;
    let origin = |key: &str| {
        if given.has(key) { format!("from `{key}`") } else { format!("the default of `{key}`") }
    };
    let mut items = Vec::new();
    let mut add = |kind, value: String, reason: &str| items.push(Item::new(kind, value, reason));
    add("name", plan.metadata.name.clone(), "the task, and a hash of its exact identity");
    add("runtime", plan.metadata.runtime.to_string(), &origin("runtime"));
    match &plan.root {
        Root::Image { name, .. } => add("root", name.clone(), &origin("image")),
        Root::HostSystem => {
            add("root", "the host's system directories, read-only".into(), "no image was given")
        }
    }
    match plan.run_as {
        RunAs::HostUser { uid, gid } => add("user", format!("{uid}:{gid}"), &origin("host_user")),
        _ => add("user", "the image's, or root".into(), &origin("host_user")),
    }
    add("network", plan.network.to_string(), &origin("network"));
    for (key, value) in plan.limits.as_settings().display_values() {
        add("limit", format!("{key} = {value}"), &origin(key));
    }
    if plan.settings.max_lifetime.limit().is_some() {
        add("max_lifetime", plan.settings.max_lifetime.to_string(), &origin("max_lifetime"));
    }
    if plan.settings.idle_timeout.limit().is_some() {
        add("idle_stop", plan.settings.idle_timeout.to_string(), &origin("idle_timeout"));
    } else {
        add("idle_stop", "never".into(), "it is turned off, or would lose the workspace or home");
    }
    for measure in &plan.hardening {
        match measure {
            Measure::KeepOnly(kept) => {
                add("security", "no capability but those below".into(), "always");
                for privilege in kept {
                    add("capability", privilege.name().into(), privilege.reason());
                }
            }
            Measure::NoNewPrivileges => add("security", "no-new-privileges".into(), "always"),
            Measure::SystemCallFilter => add("security", "a seccomp filter".into(), "always"),
        }
    }
    for mount in &plan.mounts {
        add("mount", describe_mount(mount), &mount.reason);
    }
    if let Some(dir) = plan.metadata.copied_dir() {
        add("copy", format!("/workspace: {}", dir.display()), "from `copy_cwd`");
    }
    if !plan.settings.extra_args.is_empty() {
        add("raw_flags", "they can undo any of the above".into(), "from `extra_args`");
    }
    items
}

/// One line for each service, in the order in which they start.
fn describe_services(plan: &Plan) -> Result<Vec<Item>> {
    let Some(compose) = &plan.settings.compose else { return Ok(Vec::new()) };
    let describe = |index: usize| {
        let service = &compose.services[index];
        let image = service.settings.build().map(ToString::to_string).or(service
            .settings
            .image
            .as_ref()
            .map(ToString::to_string));
        let list =
            |names: Vec<&str>| if names.is_empty() { "none".into() } else { names.join(", ") };
        let networks = list(service.networks.keys().map(String::as_str).collect());
        let after = list(service.depends_on.keys().map(String::as_str).collect());
        let role = if index == 0 { "commands go here; " } else { "" };
        let reason = format!("{role}networks: {networks}; waits for: {after}");
        Item::new("service", format!("{}: {}", service.name, image.unwrap_or_default()), &reason)
    };
    Ok(compose.waves()?.into_iter().flatten().map(describe).collect())
}

fn describe_rules(rules: &Policy) -> Vec<Item> {
    let mut items = Vec::new();
    for (key, entries) in rules.entries() {
        let (kind, reason) = match key {
            "allow" => (key, "reached through the gate"),
            "deny" => (key, "refused, whatever else allows it"),
            "secrets" => (
                "secret",
                "a placeholder inside, and the value only in HTTPS requests to those hosts",
            ),
            _ => ("private", "an allowed name may resolve to it, from `allow_private`"),
        };
        items.extend(entries.into_iter().map(|value| Item::new(kind, value, reason)));
    }
    items
}

fn describe_mount(mount: &Mount) -> String {
    let source = match &mount.source {
        MountSource::Scratch { size, exec } => {
            format!("scratch, {size}, {}", if *exec { "exec" } else { "noexec" })
        }
        MountSource::DurableDirectory(path) | MountSource::Host { path, .. } => {
            path.display().to_string()
        }
        MountSource::DurableVolume { .. } => "a volume of the task's".into(),
        MountSource::Volume(name) => format!("the volume {name}"),
        MountSource::Overlay { .. } => "an overlay of a snapshot".into(),
        MountSource::Mask => "empty".into(),
    };
    format!("{}: {source}{}", mount.target, if mount.read_only { ", read-only" } else { "" })
}

impl Preview {
    /// The notices that creating the sandbox would give.
    pub fn notices(&self) -> &[Notice] {
        &self.notices
    }
}

impl fmt::Display for Preview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Item { kind, value, reason } in &self.items {
            writeln!(f, "{kind:<11} {:<40}  # {reason}", printable(value, false))?;
        }
        if let Some(words) = &self.docker_run {
            f.write_str("\nThe same container, before the guest is copied to /.sandbox:\n")?;
            for (index, word) in words.iter().enumerate() {
                let separator = ["", " ", " \\\n  "][index.min(2)];
                write!(f, "{separator}{}", printable(&quoted(word), false))?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

/// `word` as a shell takes it, with quotes only if it needs them.
fn quoted(word: &str) -> String {
    if !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "_-./=:,@".contains(c))
    {
        return word.into();
    }
    let mut quoted = Vec::new();
    sandbox_protocol::shell_quote(word.as_bytes(), &mut quoted);
    String::from_utf8_lossy(&quoted).into()
}
