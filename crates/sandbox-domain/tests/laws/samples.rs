//! Arbitrary settings, runtimes, plans and sandboxes.

use std::path::PathBuf;

use proptest::option;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use sandbox_domain::Result;
use sandbox_domain::mounts::binds::{Bind, BindRole};
use sandbox_domain::mounts::host_facts::HostFacts;
use sandbox_domain::mounts::host_paths::{FileId, PathKind, PathLookup, PathTrace};
use sandbox_domain::mounts::layout::{self, ProtectedPaths};
use sandbox_domain::mounts::volumes::{ReadOnlyMount, Volume};
use sandbox_domain::plan::{Plan, PlanInputs, plan};
use sandbox_domain::runtime::capabilities::{Capabilities, Enforcement, ImageFacts, RuntimeTraits};
use sandbox_domain::runtime::instance::{Instance, State};
use sandbox_domain::settings::environment::Variables;
use sandbox_domain::settings::units::{ByteSize, Cpus, MIB};
use sandbox_domain::settings::{
    Choices, CwdMount, Entrypoint, Given, ImageName, Network, Pull, Runtime,
};
use sandbox_domain::state::identity::Identity;
use sandbox_domain::state::record::ManagedSandbox;

pub const SECRET: &str = "a-secret-value";

pub const ENGINE: RuntimeTraits = RuntimeTraits {
    runtime: Runtime::Api,
    is_engineless: false,
    inspects_images: true,
    drives_program: false,
    second_route_to: None,
    runs_elsewhere: false,
    shared_among_hosts: false,
    exclusive_volumes: false,
    needs_network_policy: false,
    takes_kube_settings: false,
    has_disk_for_tmp: true,
    keeps_root: true,
    has_no_daemon: false,
    mounts_open_files: false,
    networks: &[Network::On, Network::Off, Network::Host],
    at_best: Enforcement { cpus: true, memory: true, pids: true, disk: true, mount_options: true },
};
pub const RUNTIMES: [RuntimeTraits; 4] = [
    RuntimeTraits {
        runtime: Runtime::Native,
        is_engineless: true,
        has_no_daemon: true,
        mounts_open_files: true,
        networks: &[Network::Off, Network::Host],
        ..ENGINE
    },
    ENGINE,
    RuntimeTraits {
        runtime: Runtime::Cli,
        drives_program: true,
        second_route_to: Some(Runtime::Api),
        ..ENGINE
    },
    RuntimeTraits {
        runtime: Runtime::Kube,
        inspects_images: false,
        runs_elsewhere: true,
        shared_among_hosts: true,
        exclusive_volumes: true,
        needs_network_policy: true,
        takes_kube_settings: true,
        has_disk_for_tmp: true,
        keeps_root: false,
        networks: &[Network::On],
        ..ENGINE
    },
];

pub fn identity(task: &str) -> Identity {
    Identity {
        namespace: Default::default(),
        owner: "me".into(),
        profile: Default::default(),
        task: task.parse().unwrap(),
    }
}

pub fn creation() -> impl Strategy<Value = Given> {
    let volumes = subsequence(
        vec![
            "/src:/workspace",
            "/a:/workspace2",
            "/a:/workspace/sub:ro",
            "/b:/tmp/",
            "/b:/root",
            "cache:/cache",
        ],
        0..4,
    );
    let flags = [
        option::of(any::<bool>()),
        option::of(any::<bool>()),
        option::of(any::<bool>()),
        option::of(any::<bool>()),
    ];
    let limits = (
        option::of(select(vec![0, 16, 128, 1000, 64_000])),
        option::of(0..3u32),
        option::of(select(vec![0, 100])),
        option::of(0..2u64),
    );
    let choices = (
        option::of(select(vec![Network::On, Network::Off, Network::Host])),
        option::of(select(vec![Entrypoint::Auto, Entrypoint::Keep, Entrypoint::Replace])),
    );
    (volumes, flags, limits, choices).prop_map(
        |(
            volumes,
            [persistent, host_user, mount_cwd, allow_unenforced],
            (memory, cpus, pids, disk),
            (network, entrypoint),
        )| {
            let read_only = |texts: [&str; 2]| {
                Some(
                    texts
                        .map(|text| ReadOnlyMount::parse(text, |path| Ok(path.into())).unwrap())
                        .into(),
                )
            };
            Given {
                image: Some(ImageName("image".into())),
                volumes: Some(
                    volumes
                        .iter()
                        .map(|text| Volume::parse(text, |path| Ok(path.into())).unwrap())
                        .collect(),
                ),
                credential_files: read_only(["/key.file:/c/key", "/missing:/c/missing"]),
                readonly_dirs: read_only(["/a:/c/dir", "/key.file:/c/not-a-folder"]),
                mount_cwd: mount_cwd
                    .map(|on| if on { CwdMount::At("/here".into()) } else { CwdMount::Off }),
                memory: memory.map(|size| ByteSize(size * MIB)),
                cpus: cpus.map(|cpus| Cpus(cpus * 500)),
                disk: disk.map(|size| ByteSize(size * MIB)),
                persistent,
                host_user,
                allow_unenforced,
                pids,
                network,
                entrypoint,
                ..Given::default()
            }
        },
    )
}

#[derive(Debug, Clone)]
pub struct Situation {
    pub given: Given,
    pub private: bool,
    pub has_uids: bool,
    pub image: ImageFacts,
    pub runtime: Capabilities,
}

pub fn situation() -> impl Strategy<Value = Situation> {
    let image = (
        select(vec![
            None,
            Some("/init"),
            Some("/package/admin/s6-overlay/command/init"),
            Some("python3"),
        ]),
        option::of(Just("app".to_owned())),
    );
    (creation(), any::<[bool; 2]>(), image, [prop::bool::weighted(0.85); 5], select(&RUNTIMES))
        .prop_map(|(given, [private, has_uids], (entrypoint, user), can, traits)| {
            let [cpu_limit, memory_limit, pid_limit, disk_limit, network_off] = can;
            let enforces = Enforcement {
                cpus: cpu_limit,
                memory: memory_limit,
                pids: pid_limit,
                disk: disk_limit,
                mount_options: true,
            };
            let mut runtime = Capabilities {
                enforces,
                sharing: sandbox_domain::mounts::engine_paths::EnginePaths::All,
                ..Capabilities::at_best(&traits)
            };
            if !network_off && !traits.is_engineless {
                runtime.traits.networks = &[Network::On, Network::Host];
            }
            let image = ImageFacts {
                entrypoint: entrypoint.into_iter().map(String::from).collect(),
                user,
                env: Vec::new(),
                volumes: ["/data", "/data/", "/tmp/", "/cache", "/", "relative"]
                    .map(String::from)
                    .into(),
                ..ImageFacts::default()
            };
            let image = if traits.inspects_images && !traits.is_engineless {
                image
            } else {
                ImageFacts::default()
            };
            Situation { given: fitted(given, &traits), private, has_uids, image, runtime }
        })
}

/// Without what such a runtime refuses outright.
pub fn fitted(mut given: Given, traits: &RuntimeTraits) -> Given {
    if traits.is_engineless {
        given.image = None;
        given
            .volumes
            .iter_mut()
            .for_each(|volumes| volumes.retain(|volume| volume.target.as_str() != "/cache"));
    }
    given.entrypoint.take_if(|entrypoint| {
        *entrypoint == Entrypoint::Keep && (!traits.inspects_images || traits.is_engineless)
    });
    given
}

impl Situation {
    pub fn plan_for(&self, task: &str) -> Result<Plan> {
        let guarded = ProtectedPaths {
            files: vec!["/here/conf/settings.file".into()],
            ..ProtectedPaths::default()
        };
        let fact = |path: PathBuf| {
            let kind = if path.extension().is_some() || path.ends_with("config") {
                PathKind::File
            } else {
                PathKind::Directory
            };
            let found = PathLookup::Some(kind, FileId { device: 1, inode: 1, born: 1 });
            (path.clone(), PathTrace { named: path.clone(), real: path, found, links: Vec::new() })
        };
        let paths = layout::paths_to_inspect(&self.given.clone().filled(), &guarded)
            .into_iter()
            .filter(|path| !path.starts_with("/missing"))
            .map(fact)
            .collect();
        let host = HostFacts {
            user: self.has_uids.then_some((1000, 100)),
            state_dir: "/state".into(),
            paths,
            ..HostFacts::default()
        };
        let (choices, env) = (
            Choices { given: self.given.clone(), ..Choices::default() },
            Variables::from([("A".parse()?, SECRET.parse()?)]),
        );
        let spec = PlanInputs {
            group: None,
            origin: None,
            identity: &identity(task),
            choices: &choices,
            private: self.private,
            pull: Pull::Missing,
            env: &env,
            guarded: &guarded,
            cwd: None,
            raw_flags: &Default::default(),
            guest_cpu: None,
            kept_defaults: &Default::default(),
            git_left_by: None,
            incarnation: "123",
        };
        plan(&spec, &host, Some(&self.image), &self.runtime)
    }
}

pub fn planned() -> impl Strategy<Value = (Situation, Plan)> {
    situation().prop_filter_map("refused", |situation| {
        Some((situation.clone(), situation.plan_for("task").ok()?))
    })
}

pub fn managed_sandbox() -> impl Strategy<Value = ManagedSandbox> {
    let state = select(vec![
        State::Running,
        State::Starting,
        State::Paused,
        State::Stopped,
        State::Created,
        State::Removing,
        State::Unknown,
    ]);
    (planned(), state, option::of(0..2_000_000u64), option::of(0..2_000_000u64)).prop_map(
        |((_, plan), state, created, finished)| ManagedSandbox {
            instance: Instance {
                id: "id".into(),
                name: plan.metadata.name.clone(),
                labels: plan.labels,
                state,
                created,
                finished,
                cause: None,
            },
            metadata: plan.metadata,
        },
    )
}

pub fn bind(role: BindRole, path: &str) -> Bind {
    Bind {
        target: "/target".into(),
        role,
        named: path.into(),
        real: path.into(),
        kind: Some(PathKind::Directory),
        hidden: false,
    }
}

pub fn file(inode: u64) -> FileId {
    FileId { device: 1, inode, born: 1 }
}

pub fn role() -> impl Strategy<Value = BindRole> {
    select(vec![
        BindRole::Writable,
        BindRole::ReadOnly,
        BindRole::Optional,
        BindRole::Durable,
        BindRole::Git,
        BindRole::Guard,
    ])
}
