//! From settings and facts to all that a runtime needs to make a sandbox, or to a refusal.

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::capabilities::{Capabilities, ImageFacts, Traits};
use crate::environment::Variables;
use crate::folders::{HOME, WORKSPACE};
use crate::hardening::{self, Measure};
use crate::host_paths::HostFacts;
use crate::identity::{Identity, Labels};
use crate::layout::{Guarded, Layout};
use crate::limits::{self, Limits};
use crate::mounts::{Mount, Source};
use crate::record::Stamp;
use crate::settings::{Choices, Effective, Entrypoint, Network, Pull, Runtime, defaults};
use crate::volumes::{Origin, Target};
use crate::{Error, Notice, NoticeKind, Result};

const S6_INITS: [&str; 2] = ["/init", "/package/admin/s6-overlay/command/init"];

/// What a sandbox's root file system is.
#[derive(Debug, Clone, PartialEq)]
pub enum Root {
    Image {
        name: String,
        pull: Pull,
    },
    /// The host's system folders, read-only.
    HostSystem,
}

/// Who the sandbox's first process is.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunAs {
    /// The guest then gives each command its own user.
    Root,
    /// A kept entrypoint must not gain rights that its image withholds.
    ImageUser,
    HostUser {
        uid: u32,
        gid: u32,
    },
}

pub struct Spec<'a> {
    pub identity: &'a Identity,
    pub choices: &'a Choices,
    pub private: bool,
    pub pull: Pull,
    pub env: &'a Variables,
    pub guarded: &'a Guarded,
    /// Random, and new for each plan.
    pub incarnation: &'a str,
}

#[derive(Debug, Clone)]
pub struct Plan {
    pub stamp: Stamp,
    pub labels: Labels,
    /// The name to create it under. While it is on trial, that is not yet its stamp's.
    pub name: String,
    pub settings: Effective,
    pub root: Root,
    /// The image's entrypoint, if it is kept. The guest's command line then follows it.
    pub entrypoint: Vec<String>,
    /// Empty unless there is an entrypoint: commands get their own call's.
    pub entrypoint_env: Variables,
    pub run_as: RunAs,
    /// Who runs commands by default, if not the first process's user.
    pub command_user: Option<String>,
    /// Variables that every command starts from.
    pub base_env: Vec<(String, String)>,
    pub hardening: Vec<Measure>,
    /// Parents come first.
    pub mounts: Vec<Mount>,
    /// Where the engine would add a volume of its own. Made with `labels`, one that strays can be found.
    pub image_volumes: BTreeSet<Target>,
    pub limits: Limits,
    pub network: Network,
    pub notices: Vec<Notice>,
}

impl Plan {
    /// The image, for a runtime that has nothing else to offer as a root.
    pub fn image(&self) -> Result<(&str, Pull)> {
        match &self.root {
            Root::Image { name, pull } => Ok((name, *pull)),
            Root::HostSystem => Err(needs_an_image(self.stamp.runtime)),
        }
    }

    /// Mounts each optional source through its [stand-in](crate::binds::Bind::stand_in), if the sandbox needs those.
    pub fn use_stand_ins(&mut self, traits: &Traits, state_dir: &Path) {
        for bind in self.stamp.binds.iter().flatten().filter(|_| self.stamp.has_stand_ins(traits)) {
            let mount = self.mounts.iter_mut().find(|mount| mount.target == bind.target);
            if let (Some(mount), Some(path)) = (mount, bind.stand_in(state_dir)) {
                mount.source = Source::Host { path, relabel: None };
            }
        }
    }

    pub fn mount_at(&self, target: &str) -> Option<&Mount> {
        self.mounts.iter().find(|mount| mount.target == target)
    }
}

/// `image` is `None` where the image was not, or cannot be, inspected.
pub fn plan(
    spec: &Spec<'_>,
    host: &HostFacts,
    image: Option<&ImageFacts>,
    runtime: &Capabilities,
) -> Result<Plan> {
    let defaults = defaults::today(runtime.traits.networks.contains(&Network::On), spec.private);
    let settings = spec.choices.given.clone().or(defaults.clone()).filled();
    check_runtime(&settings, runtime)?;
    let mut notices = Vec::new();
    let network = limits::network(&settings, &runtime.traits)?;
    let (limits, unenforced) = limits::enforce(spec.choices, &settings, runtime)?;
    for key in &unenforced {
        let limit = limits::describe(key, &settings);
        let message =
            format!("{limit} is not enforced by the {} runtime here", runtime.traits.runtime);
        notices.push(Notice::new(NoticeKind::NotEnforced, message));
    }

    let image = image.cloned().unwrap_or_default();
    let s6 = image.entrypoint.first().is_some_and(|program| S6_INITS.contains(&program.as_str()));
    let keep =
        settings.entrypoint == Entrypoint::Keep || (settings.entrypoint == Entrypoint::Auto && s6);
    if let (false, Entrypoint::Auto, Some(program)) =
        (keep, settings.entrypoint, image.entrypoint.first())
    {
        notices.push(Notice::skipped(format!(
            "the image's entrypoint ({program}) was not run; set `entrypoint` to keep if it is needed"
        )));
    }
    let entrypoint = if keep { image.entrypoint } else { Vec::new() };

    let host_user = host.user.filter(|_| settings.host_user);
    if settings.host_user && host_user.is_none() {
        notices.push(Notice::skipped(
            "host_user: this platform has no uids, so commands run as the image's user",
        ));
    }
    let run_as = match host_user {
        Some(_) if runtime.root_is_caller => RunAs::HostUser { uid: 0, gid: 0 },
        Some((uid, gid)) => RunAs::HostUser { uid, gid },
        None if !entrypoint.is_empty() && image.user.is_some() => RunAs::ImageUser,
        None => RunAs::Root,
    };

    let task = spec.identity.name();
    let (mounts, binds) = Layout {
        settings: &settings,
        task: &task,
        guarded: spec.guarded,
        exec_in_run: keep && s6,
        host,
        runtime,
    }
    .mounts(&mut notices)?;
    let lasts =
        |target: &&str| mounts.iter().any(|mount| mount.target == *target && !mount.is_scratch());
    let lasting: Vec<String> =
        [WORKSPACE, HOME].into_iter().filter(lasts).map(String::from).collect();

    let stamp = Stamp {
        name: if spec.private { format!("{task}-{}", spec.incarnation) } else { task },
        profile: spec.identity.profile.clone(),
        task: spec.identity.task.clone(),
        private: spec.private,
        runtime: runtime.traits.runtime,
        incarnation: spec.incarnation.into(),
        choices: spec.choices.clone(),
        under_entrypoint: !entrypoint.is_empty(),
        unenforced: unenforced.into_iter().map(String::from).collect(),
        lasting,
        binds: Some(binds),
        defaults: defaults::worth_storing(&defaults, runtime.traits.runtime, spec.private),
    };
    let settings = stamp.effective();
    Ok(Plan {
        labels: stamp.labels(spec.identity),
        name: stamp.name.clone(),
        stamp,
        root: match &settings.image {
            Some(image) => Root::Image { name: image.0.clone(), pull: spec.pull },
            None => Root::HostSystem,
        },
        entrypoint_env: if entrypoint.is_empty() { Variables::new() } else { spec.env.clone() },
        entrypoint,
        command_user: image.user.filter(|_| run_as == RunAs::Root),
        run_as,
        base_env: git_trust(&mounts).into_iter().chain(image.env).collect(),
        hardening: hardening::due(host_user.is_none()),
        image_volumes: image_volumes(&image.volumes, &mounts, &settings),
        mounts,
        limits,
        network,
        settings,
        notices,
    })
}

fn needs_an_image(runtime: Runtime) -> Error {
    Error::invalid(
        format!("the {runtime} runtime needs an image"),
        "give one with {set image}, or use {set runtime=native}",
    )
}

/// Refuses a setting that the runtime would have to ignore.
fn check_runtime(settings: &Effective, capabilities: &Capabilities) -> Result<()> {
    let (traits, runtime) = (&capabilities.traits, capabilities.traits.runtime);
    let refuse = |what: &str, hint: &str| {
        Err(Error::unsupported(format!("the {runtime} runtime cannot {what}"), hint))
    };
    let named_volume =
        settings.volumes.iter().any(|volume| matches!(volume.source, Origin::Named(_)));
    match (traits.images, &settings.image) {
        (true, None) => Err(needs_an_image(runtime)),
        (false, Some(_)) => refuse("run an image", "leave out `image`, or choose another runtime"),
        (false, _) if settings.oci_runtime.is_some() => {
            refuse("use an `oci_runtime`", "use {set image} to run on an engine")
        }
        (false, _) if named_volume => {
            refuse("mount a named volume", "start a host path with /, ./ or ~/")
        }
        _ if !traits.drives_program && !settings.extra_args.is_empty() => {
            refuse("take `extra_args`", "use {set runtime=cli} with an image, or leave them out")
        }
        _ if traits.images
            && !traits.inspects_images
            && settings.entrypoint == Entrypoint::Keep =>
        {
            refuse(
                "keep an entrypoint, since it cannot inspect an image",
                "start what the entrypoint would as a job",
            )
        }
        _ => Ok(()),
    }
}

fn image_volumes(declared: &[String], mounts: &[Mount], settings: &Effective) -> BTreeSet<Target> {
    // They may mount something at the same path, and an engine refuses two mounts there.
    if !settings.extra_args.is_empty() {
        return BTreeSet::new();
    }
    let targets = declared.iter().filter_map(|path| path.parse::<Target>().ok());
    targets.filter(|target| mounts.iter().all(|mount| mount.target != target.as_str())).collect()
}

/// Makes git accept repositories that belong to the host's user.
fn git_trust(mounts: &[Mount]) -> [(String, String); 3] {
    let trusted = if mounts.iter().any(|mount| matches!(mount.source, Source::Host { .. })) {
        "*"
    } else {
        WORKSPACE
    };
    [
        ("GIT_CONFIG_COUNT", "1"),
        ("GIT_CONFIG_KEY_0", "safe.directory"),
        ("GIT_CONFIG_VALUE_0", trusted),
    ]
    .map(|(name, value)| (name.into(), value.into()))
}
