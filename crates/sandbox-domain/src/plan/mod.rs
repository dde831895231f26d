//! From settings and facts to all that a runtime needs to make a sandbox, or to a refusal. Start at [`plan()`].

pub mod entrypoint;
pub mod hardening;
pub mod limits;
pub mod users;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::compose::topology::Membership;
use crate::compose::{Compose, Service};
use crate::mounts::binds::{Bind, BindRole};
use crate::mounts::directories::{HOME, TMP, WORKSPACE};
use crate::mounts::host_facts::HostFacts;
use crate::mounts::host_paths::PathKind;
use crate::mounts::layout::{Arrangement, Layout, ProtectedPaths, git_variables};
use crate::mounts::mount::{Mount, MountSource};
use crate::mounts::volumes::MountTarget;
use crate::runtime::capabilities::{Capabilities, ImageFacts, RawFlags, RuntimeTraits};
use crate::runtime::hardware::{Cpu, CpuCheck, Gpus};
use crate::runtime::image_contents::Seed;
use crate::runtime::support;
use crate::settings::environment::Variables;
use crate::settings::{Choices, Effective, Given, Ids, LayoutKind, Network, Pull, defaults};
use crate::snapshot::origin::SnapshotOrigin;
use crate::state::identity::{Identity, Labels};
use crate::state::record::CreationMetadata;
use crate::{Notice, NoticeKind, Result};
use entrypoint::Programs;
use hardening::Measure;
use limits::Limits;
pub use users::RunAs;

pub const HOSTNAME: &str = "sandbox";

/// What a sandbox's root file system is.
#[derive(Debug, Clone, PartialEq)]
pub enum Root {
    Image {
        name: String,
        pull: Pull,
    },
    /// The host's system directories, read-only.
    HostSystem,
}

/// What the caller brings to a plan. The facts of the host, the image and the runtime come beside it.
pub struct PlanInputs<'a> {
    pub identity: &'a Identity,
    pub choices: &'a Choices,
    /// Whether the sandbox belongs to one handle, and is not the task's long-lived one.
    pub private: bool,
    pub pull: Pull,
    pub env: &'a Variables,
    pub guarded: &'a ProtectedPaths,
    /// The `cwd` setting, if it was given.
    pub cwd: Option<&'a str>,
    pub raw_flags: &'a RawFlags,
    pub guest_cpu: Option<&'a Cpu>,
    /// The snapshot that it starts from.
    pub origin: Option<&'a SnapshotOrigin>,
    /// The defaults that it keeps from the sandbox that it follows.
    pub kept_defaults: &'a Given,
    /// The name of a private sandbox that has ended, whose git directories this one is to carry.
    pub git_left_by: Option<&'a str>,
    /// For a service but the main one, the name of that one's sandbox.
    pub group: Option<&'a str>,
    /// Random, and new for each plan.
    pub incarnation: &'a str,
}

/// A sandbox that is still to be made, in terms that any runtime can translate.
#[derive(Debug, Clone)]
pub struct Plan {
    pub identity: Identity,
    pub metadata: CreationMetadata,
    pub labels: Labels,
    /// The name to create it under. For a successor on trial, that is not yet the name in its metadata.
    pub name: String,
    pub settings: Effective,
    pub root: Root,
    /// The image's entrypoint, if it is an init that must be process 1. The guest's command line then follows it.
    pub entrypoint: Vec<String>,
    /// The entrypoint's variables, if there is one. Commands get their own call's.
    pub entrypoint_env: Variables,
    pub run_as: RunAs,
    /// Who runs commands by default, if not the first process's user.
    pub command_user: Option<String>,
    /// Variables that every command starts from.
    pub base_env: Vec<(String, String)>,
    pub hardening: Vec<Measure>,
    /// Every mount, with parents first.
    pub mounts: Vec<Mount>,
    /// Where the engine would add a volume of its own. Made with `labels`, one that is left behind can be found.
    pub image_volumes: BTreeSet<MountTarget>,
    /// What is copied from the image before the first start. A durable directory gets it only when it is new.
    pub seeds: Vec<Seed>,
    /// Those of the home and the workspace that are plain directories of the root, and the default user's to write.
    pub uncovered: Vec<&'static str>,
    /// The directories between those or our own mounts and the mounts inside them. They are the default user's.
    pub mount_parents: Vec<String>,
    /// The host's directories that are mounted and must be made first.
    pub new_sources: Vec<PathBuf>,
    /// Where sessions start. `None` if only the runtime knows the image's.
    pub workdir: Option<String>,
    /// Whether nothing can be copied into its root. The guest then comes on a volume.
    pub is_sealed: bool,
    /// A host name: its service's, or ours where the runtime's own would not resolve.
    pub hostname: Option<String>,
    pub guest_cpu: Option<Cpu>,
    pub limits: Limits,
    pub network: Network,
    /// The networks that it shares with its task's other services.
    pub networks: Vec<Membership>,
    pub notices: Vec<Notice>,
}

impl Plan {
    pub fn runs_commands_as_root(&self) -> bool {
        matches!(self.run_as, RunAs::Root | RunAs::HostUser { uid: 0, .. })
            && self.command_user.as_deref().is_none_or(users::is_root)
    }

    /// Whether a runtime that root starts should keep commands from making a set-uid file, which would give its owner's rights on the host.
    ///
    /// Linux cannot forbid that in one mount alone, and an image's packages may have such files. So a mere volume beside an image does not count.
    pub fn forbids_set_uid(&self) -> bool {
        let is_writable =
            |mount: &Mount| matches!(mount.source, MountSource::Host { .. }) && !mount.read_only;
        self.settings.mount_cwd.dir().is_some()
            || !self.metadata.repositories.is_empty()
            || (self.root == Root::HostSystem && self.mounts.iter().any(is_writable))
    }

    /// The image, for a runtime that has nothing else to offer as a root.
    pub fn image(&self) -> Result<(&str, Pull)> {
        match &self.root {
            Root::Image { name, pull } => Ok((name, *pull)),
            Root::HostSystem => Err(support::needs_an_image(self.metadata.runtime)),
        }
    }

    /// Mounts each optional source through its [link](crate::mounts::binds::Bind::optional_link), if the sandbox needs those.
    pub fn use_optional_links(&mut self, traits: &RuntimeTraits, state_dir: &Path) {
        for bind in self
            .metadata
            .binds
            .iter()
            .flatten()
            .filter(|_| self.metadata.has_optional_links(traits))
        {
            let mount = self.mounts.iter_mut().find(|mount| mount.target == bind.target);
            if let (Some(mount), Some(path)) = (mount, bind.optional_link(state_dir)) {
                mount.source = MountSource::Host { path, relabel: None };
            }
        }
    }

    pub fn mount_at(&self, target: &str) -> Option<&Mount> {
        self.mounts.iter().find(|mount| mount.target == target)
    }

    /// Whether the runtime must see to a `/tmp` on disk that every user can write. An image that is used as it is has its own.
    pub fn needs_tmp_on_disk(&self) -> bool {
        self.metadata.has_tmp_on_disk()
            && self.mount_at(TMP).is_none()
            && self.settings.layout != LayoutKind::Image
    }

    /// The mount points that lie in the host's directories and are to be the caller's, each with the bind that holds it.
    pub fn mount_points(&self) -> Vec<(&Bind, PathBuf, PathKind)> {
        let bind_at =
            |target: &str| self.metadata.binds.iter().flatten().find(|bind| bind.target == target);
        let is_host_user = matches!(self.run_as, RunAs::HostUser { .. });
        let point = |mount: &Mount| {
            let target = Path::new(&mount.target);
            let holder =
                target.ancestors().skip(1).find_map(|above| self.mount_at(above.to_str()?))?;
            let bind = bind_at(&holder.target).filter(|bind| {
                !holder.read_only && (bind.role != BindRole::Durable || is_host_user)
            })?;
            let kind =
                bind_at(&mount.target).and_then(|bind| bind.kind).unwrap_or(PathKind::Directory);
            Some((bind, bind.real.join(target.strip_prefix(&holder.target).ok()?), kind))
        };
        self.mounts.iter().filter_map(point).collect()
    }

    /// The plan for a helper container: one of the same image that is never started, to copy from or into `mounts`.
    /// It is a private sandbox of the task, so that the reaper removes one that is left behind.
    pub fn helper_container(&self, name: String, mounts: Vec<Mount>) -> Self {
        let Given { image, platform, persistent, .. } = self.settings.clone().into();
        let given =
            Given { image, platform, persistent, gpus: Some(Gpus::Count(0)), ..Given::default() };
        let metadata = CreationMetadata {
            name: name.clone(),
            private: true,
            choices: given.into(),
            persistent_dirs: Vec::new(),
            binds: Some(Vec::new()),
            repositories: Vec::new(),
            origin: None,
            main_process: None,
            group: None,
            ..self.metadata.clone()
        };
        Self {
            name,
            labels: metadata.labels(&self.identity),
            settings: metadata.effective(),
            metadata,
            entrypoint: Vec::new(),
            entrypoint_env: Variables::new(),
            // Podman gives what is copied to the container's own user.
            run_as: if self.command_user.is_some() { RunAs::ImageUser } else { self.run_as },
            mounts,
            limits: Limits::default(),
            network: Network::Off,
            networks: Vec::new(),
            ..self.clone()
        }
    }
}

/// Plans a sandbox, or refuses its settings. `image` is `None` where the image was not, or cannot be, inspected.
pub fn plan(
    inputs: &PlanInputs<'_>,
    host: &HostFacts,
    image: Option<&ImageFacts>,
    runtime: &Capabilities,
) -> Result<Plan> {
    let mut defaults =
        defaults::for_new(inputs.kept_defaults.clone(), &runtime.traits, inputs.private);
    if inputs.raw_flags.read_only_root || !runtime.traits.has_disk_for_tmp {
        defaults.tmp_size = Some(defaults::TMP_IN_MEMORY);
        support::check_tmp_in_memory(&inputs.choices.given)?;
    }
    let settings = inputs.choices.given.clone().or(defaults.clone()).filled().for_own_service();
    support::check(&settings, runtime)?;
    let mut notices = Vec::new();
    let network = limits::network(&settings, &runtime.traits)?;
    let (limits, unenforced) = limits::enforce(inputs.choices, &settings, runtime)?;
    notices.extend(limits::unenforced_notices(&unenforced, &settings, runtime));
    if !runtime.filters_system_calls {
        let message =
            format!("system calls are not filtered by the runtime {}", runtime.description);
        notices.push(Notice::new(NoticeKind::NotEnforced, message));
    }

    let mut image = image.cloned().unwrap_or_default();
    if let Some(service) = settings.service() {
        service.override_image(&mut image);
    }
    if runtime.has_one_user && settings.image.is_some() && !settings.host_user {
        notices.push(users::only_root_notice(image.user.take()));
    }
    let cpus = CpuCheck {
        guest: inputs.guest_cpu,
        engine: runtime.cpu.as_ref(),
        image: image.cpu.as_ref(),
        platform: settings.platform.as_ref(),
    };
    if let Some(emulation) = cpus.check()? {
        notices.push(emulation);
    }
    let Programs { init: entrypoint, main_process } =
        entrypoint::programs(&image, &settings, &runtime.traits, &mut notices)?;
    notices.extend(entrypoint::unknown_notice(inputs.choices, &runtime.traits));
    let given_user = given_user(&settings, host, runtime, &mut notices);
    let run_as = match (given_user, &inputs.raw_flags.user) {
        (_, Some(user)) if users::is_root(user) => RunAs::Root,
        (_, Some(user)) => match user.parse() {
            // An engine gives a bare uid the group that the image has for it, and raw flags come last.
            Ok(Ids(uid, gid)) => RunAs::HostUser { uid, gid },
            Err(_) => RunAs::ImageUser,
        },
        (Some(Ids(uid, gid)), None) => RunAs::HostUser { uid, gid },
        (None, None) if !entrypoint.is_empty() && image.user.is_some() => RunAs::ImageUser,
        (None, None) => RunAs::Root,
    };
    if let Some(ignored) = ignored_by_layout(inputs, &settings, &image) {
        notices.push(ignored);
    }

    let task = inputs.identity.name();
    let name = if inputs.private { format!("{task}-{}", inputs.incarnation) } else { task.clone() };
    let group = settings.compose.as_deref().map(|_| inputs.group.unwrap_or(&name).to_owned());
    let saved_root = inputs.origin.and_then(|origin| origin.root.as_ref());
    let Arrangement { mounts, binds, repositories, seeds, uncovered, mount_parents, is_sealed } =
        Layout {
            settings: &settings,
            task: &task,
            private_git: inputs.private.then_some(inputs.git_left_by.unwrap_or(&name)),
            guarded: inputs.guarded,
            group: group.as_deref(),
            exec_in_run: !entrypoint.is_empty(),
            host,
            runtime,
            image: &image,
            run_as,
            read_only_root: inputs.raw_flags.read_only_root,
            is_tmp_size_explicit: inputs.choices.is_explicit("tmp_size"),
            root_has_homes: saved_root.is_some_and(|root| root.has_homes),
            overlay: inputs.origin.and_then(|origin| origin.overlay.as_ref()),
        }
        .arrange(&mut notices)?;
    let lasts =
        |target: &&str| mounts.iter().any(|mount| mount.target == *target && !mount.is_temporary());
    let persistent_dirs: Vec<String> =
        [WORKSPACE, HOME].into_iter().filter(lasts).map(String::from).collect();
    let on_root = [WORKSPACE, HOME].into_iter().filter(|target| {
        runtime.traits.keeps_root && mounts.iter().all(|mount| mount.target != *target)
    });
    let is_missing = |bind: &&Bind| {
        inputs.guarded.made_if_missing.contains(&bind.named)
            && host.paths.get(&bind.named).is_some_and(|trace| trace.kind().is_none())
    };
    let new_sources = binds.iter().filter(is_missing).map(|bind| bind.real.clone()).collect();

    let mut origin = inputs.origin.cloned();
    if let Some(overlay) = origin.as_mut().and_then(|origin| origin.overlay.as_mut()) {
        overlay.dirs.retain(|dir| mounts.iter().any(|it| it.target == *dir && it.is_overlay()));
    }

    let metadata = CreationMetadata {
        on_root: on_root.map(String::from).collect(),
        name,
        profile: inputs.identity.profile.clone(),
        task: inputs.identity.task.clone(),
        private: inputs.private,
        runtime: runtime.traits.runtime,
        incarnation: inputs.incarnation.into(),
        choices: inputs.choices.clone(),
        under_entrypoint: !entrypoint.is_empty(),
        main_process,
        group,
        unenforced: unenforced.into_iter().map(String::from).collect(),
        persistent_dirs,
        binds: Some(binds),
        repositories,
        programs: host.tools.links(settings.image.is_some()),
        origin,
        image_id: Some(image.id.clone()).filter(|id| !id.is_empty()),
        defaults: defaults::worth_storing(&defaults, runtime.traits.runtime, inputs.private),
    };
    let settings = metadata.effective();
    let of_root = if settings.image.is_some() { image.env } else { host.tools.variables() };
    let networks = metadata.memberships();
    let own_hostname = settings.compose.as_deref().and_then(Compose::own_hostname);
    let mut entrypoint_env = Variables::new();
    if !entrypoint.is_empty() {
        entrypoint_env = settings.service().map(Service::variables).unwrap_or_default();
        entrypoint_env.extend(inputs.env.clone());
    }
    Ok(Plan {
        networks,
        identity: inputs.identity.clone(),
        labels: metadata.labels(inputs.identity),
        name: metadata.name.clone(),
        metadata,
        root: match (saved_root, &settings.image) {
            (Some(saved), _) => Root::Image { name: saved.image.clone(), pull: Pull::Never },
            (None, Some(image)) => Root::Image { name: image.0.clone(), pull: inputs.pull },
            (None, None) => Root::HostSystem,
        },
        entrypoint_env,
        entrypoint,
        command_user: image.user.filter(|_| run_as == RunAs::Root),
        run_as,
        base_env: git_variables(&mounts, &settings).into_iter().chain(of_root).collect(),
        hardening: hardening::measures(settings.privileges, given_user.is_none()),
        image_volumes: image_volumes(&image.volumes, &mounts, &settings),
        mounts,
        // A snapshot has all that was copied for the first sandbox.
        seeds: if inputs.origin.is_some() { Vec::new() } else { seeds },
        uncovered,
        mount_parents,
        new_sources,
        workdir: match settings.layout {
            LayoutKind::Workspace => Some(WORKSPACE.into()),
            LayoutKind::Image => image.workdir,
        },
        is_sealed,
        hostname: own_hostname.or_else(|| {
            (network == Network::Off)
                .then(|| inputs.raw_flags.hostname.clone().unwrap_or_else(|| HOSTNAME.into()))
        }),
        guest_cpu: inputs.guest_cpu.cloned(),
        limits,
        network,
        settings,
        notices,
    })
}

/// The user that the settings put in the place of the image's.
fn given_user(
    settings: &Effective,
    host: &HostFacts,
    runtime: &Capabilities,
    notices: &mut Vec<Notice>,
) -> Option<Ids> {
    match (settings.kube_user, host.user) {
        (Some(ids), _) if runtime.traits.takes_kube_settings => Some(ids),
        _ if !settings.host_user => None,
        (_, Some(_)) if runtime.root_is_caller => Some(Ids(0, 0)),
        (_, Some((uid, gid))) => Some(Ids(uid, gid)),
        (_, None) => {
            let message =
                "host_user: this platform has no uids, so commands run as the image's user";
            notices.push(Notice::new(NoticeKind::SettingIgnored, message));
            None
        }
    }
}

/// A notice if the layout ignores something that the other would honour: `persistent`, or the image's `WORKDIR`.
fn ignored_by_layout(
    inputs: &PlanInputs<'_>,
    settings: &Effective,
    image: &ImageFacts,
) -> Option<Notice> {
    if settings.layout == LayoutKind::Image {
        let message = "`persistent` has no effect with layout = image: files last only as long as the sandbox's root";
        return (settings.persistent && inputs.choices.is_explicit("persistent"))
            .then(|| Notice::new(NoticeKind::SettingIgnored, message));
    }
    let workdir = image.workdir.as_deref()?;
    let start = inputs.cwd.unwrap_or(WORKSPACE);
    (!["/", HOME, WORKSPACE, start].contains(&workdir)).then(|| {
        let message = format!("the image's WORKDIR is {workdir}, but sessions start in {start}");
        Notice::new(NoticeKind::ImageIgnored, message)
            .with_hint("set `layout` to image to use the image as it is")
    })
}

/// The image's `VOLUME` paths at which nothing else is mounted.
fn image_volumes(
    declared: &[String],
    mounts: &[Mount],
    settings: &Effective,
) -> BTreeSet<MountTarget> {
    // Raw flags may mount something at the same path, and an engine refuses two mounts there.
    if !settings.extra_args.is_empty() {
        return BTreeSet::new();
    }
    let targets = declared.iter().filter_map(|path| path.parse::<MountTarget>().ok());
    targets.filter(|target| mounts.iter().all(|mount| mount.target != target.as_str())).collect()
}
