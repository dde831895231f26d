//! Each "always" and "never" of the policy, for arbitrary settings and facts.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;
use proptest::{collection, option};
use sandbox_domain::capabilities::{Capabilities, Enforcement, ImageFacts, Traits};
use sandbox_domain::choosing::candidates;
use sandbox_domain::environment::{EnvName, Forwarding, Variables};
use sandbox_domain::hardening::{Measure, Privilege};
use sandbox_domain::host_paths::{FileId, Found, HostFacts, PathKind, Trace};
use sandbox_domain::identity::Identity;
use sandbox_domain::instance::{Instance, State};
use sandbox_domain::layout::{self, Guarded};
use sandbox_domain::mounts::Source;
use sandbox_domain::opening::{Step, next_step};
use sandbox_domain::plan::{Plan, RunAs, Spec, plan};
use sandbox_domain::reaping::{Sweep, Verdict};
use sandbox_domain::record::{Known, Record};
use sandbox_domain::settings::{
    Choices, CwdMount, Entrypoint, Given, ImageName, Network, Pull, Runtime,
};
use sandbox_domain::units::{ByteSize, Cpus, MIB, Span};
use sandbox_domain::volumes::{ReadOnly, Volume};
use sandbox_domain::{ErrorKind, NoticeKind, Result, drift, printable};

const SECRET: &str = "a-secret-value";

const ENGINE: Traits = Traits {
    runtime: Runtime::Api,
    images: true,
    inspects_images: true,
    drives_program: false,
    second_route_to: None,
    cluster: false,
    keeps_root: true,
    direct: false,
    networks: &[Network::On, Network::Off, Network::Host],
    at_best: Enforcement { cpus: true, memory: true, pids: true, disk: true, mount_options: true },
};
const RUNTIMES: [Traits; 4] = [
    Traits {
        runtime: Runtime::Native,
        images: false,
        inspects_images: false,
        direct: true,
        networks: &[Network::Off, Network::Host],
        ..ENGINE
    },
    ENGINE,
    Traits {
        runtime: Runtime::Cli,
        drives_program: true,
        second_route_to: Some(Runtime::Api),
        ..ENGINE
    },
    Traits {
        runtime: Runtime::Kube,
        inspects_images: false,
        cluster: true,
        keeps_root: false,
        networks: &[Network::On],
        ..ENGINE
    },
];

fn identity(task: &str) -> Identity {
    Identity {
        namespace: Default::default(),
        owner: "me".into(),
        profile: Default::default(),
        task: task.parse().unwrap(),
    }
}

fn creation() -> impl Strategy<Value = Given> {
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
                    texts.map(|text| ReadOnly::parse(text, |path| Ok(path.into())).unwrap()).into(),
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
struct Situation {
    given: Given,
    private: bool,
    has_uids: bool,
    image: ImageFacts,
    runtime: Capabilities,
}

fn situation() -> impl Strategy<Value = Situation> {
    let image = (
        select(vec![
            None,
            Some("/init"),
            Some("/package/admin/s6-overlay/command/init"),
            Some("python3"),
        ]),
        option::of(Just("app".to_owned())),
    );
    (creation(), any::<[bool; 2]>(), image, [prop::bool::weighted(0.85); 5]).prop_map(
        |(given, [private, has_uids], (entrypoint, user), can)| {
            let [cpu_limit, memory_limit, pid_limit, disk_limit, network_off] = can;
            let enforces = Enforcement {
                cpus: cpu_limit,
                memory: memory_limit,
                pids: pid_limit,
                disk: disk_limit,
                mount_options: true,
            };
            let mut runtime = Capabilities { enforces, ..Capabilities::at_best(&RUNTIMES[1]) };
            if !network_off {
                runtime.traits.networks = &[Network::On, Network::Host];
            }
            Situation {
                given,
                private,
                has_uids,
                image: ImageFacts {
                    entrypoint: entrypoint.into_iter().map(String::from).collect(),
                    user,
                    env: Vec::new(),
                    volumes: ["/data", "/data/", "/tmp/", "/cache", "/", "relative"]
                        .map(String::from)
                        .into(),
                },
                runtime,
            }
        },
    )
}

impl Situation {
    fn plan_for(&self, task: &str) -> Result<Plan> {
        let guarded = Guarded { files: vec!["/here/conf/settings.file".into()], state_dir: None };
        let fact = |path: PathBuf| {
            let kind = if path.extension().is_some() || path.ends_with("config") {
                PathKind::File
            } else {
                PathKind::Folder
            };
            let found = Found::Some(kind, FileId { device: 1, inode: 1, born: 1 });
            (path.clone(), Trace { named: path.clone(), real: path, found, links: Vec::new() })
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
            mount_points: Vec::new(),
        };
        let (choices, env) = (
            Choices { given: self.given.clone(), ..Choices::default() },
            Variables::from([("A".parse()?, SECRET.parse()?)]),
        );
        let spec = Spec {
            identity: &identity(task),
            choices: &choices,
            private: self.private,
            pull: Pull::Missing,
            env: &env,
            guarded: &guarded,
            incarnation: "123",
        };
        plan(&spec, &host, Some(&self.image), &self.runtime)
    }
}

fn planned() -> impl Strategy<Value = (Situation, Plan)> {
    situation().prop_filter_map("refused", |situation| {
        Some((situation.clone(), situation.plan_for("task").ok()?))
    })
}

fn known() -> impl Strategy<Value = Known> {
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
        |((_, plan), state, created, finished)| Known {
            instance: Instance {
                id: "id".into(),
                name: plan.stamp.name.clone(),
                labels: plan.labels,
                state,
                created,
                finished,
                cause: None,
            },
            stamp: plan.stamp,
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn privileges_are_the_fixed_few_and_the_host_user_cannot_change_user((situation, plan) in planned()) {
        let as_host = situation.given.host_user == Some(true) && situation.has_uids;
        let all = [Privilege::DacOverride, Privilege::Chown, Privilege::Fowner, Privilege::Setuid, Privilege::Setgid, Privilege::Kill];
        prop_assert_eq!(&plan.hardening, &[Measure::KeepOnly(all[..if as_host { 3 } else { 6 }].into()), Measure::NoNewPrivileges, Measure::SystemCallFilter]);
        prop_assert_eq!(plan.run_as == RunAs::HostUser { uid: 1000, gid: 100 }, as_host);
        prop_assert_eq!(plan.notices.iter().any(|notice| notice.message().contains("no uids")), situation.given.host_user == Some(true) && !as_host);
    }

    #[test]
    fn only_an_s6_init_is_kept_unasked_and_no_entrypoint_gains_root((situation, plan) in planned()) {
        let s6 = situation.image.entrypoint.first().is_some_and(|program| program.ends_with("/init"));
        let kept = match situation.given.entrypoint { Some(Entrypoint::Keep) => true, Some(Entrypoint::Replace) => false, _ => s6 };
        prop_assert_eq!(&plan.entrypoint[..], if kept { &situation.image.entrypoint[..] } else { &[] });
        prop_assert_eq!(matches!(plan.mount_at("/run").unwrap().source, Source::Scratch { exec: true, .. }), kept && s6);
        prop_assert!(plan.entrypoint.is_empty() || situation.image.user.is_none() || plan.run_as != RunAs::Root);
    }

    #[test]
    fn a_limit_is_enforced_or_refused_or_told_and_the_network_is_never_weakened(situation in situation()) {
        let Situation { given, runtime, .. } = &situation;
        let lacking = [("cpus", given.cpus > Some(Cpus(0)) && !runtime.enforces.cpus), ("memory", given.memory > Some(ByteSize(0)) && !runtime.enforces.memory), ("pids", given.pids > Some(0) && !runtime.enforces.pids)];
        let network = given.network.unwrap_or(Network::On);
        let refused = !runtime.traits.networks.contains(&network) || (lacking.iter().any(|(_, lacks)| *lacks) && given.allow_unenforced != Some(true));
        match situation.plan_for("task") {
            Err(error) => prop_assert!(refused && error.kind() == ErrorKind::Unsupported, "{}", error),
            Ok(plan) => {
                prop_assert!(!refused && plan.network == network);
                for (key, _) in sandbox_domain::limits::Limits::wanted(&plan.settings).as_settings().shown() {
                    let told = plan.notices.iter().any(|notice| notice.kind() == NoticeKind::NotEnforced && notice.message().starts_with(key));
                    prop_assert_ne!(plan.limits.as_settings().has(key), told);
                }
            }
        }
    }

    #[test]
    fn an_images_volume_is_made_once_and_never_where_something_is_mounted((_, plan) in planned()) {
        let paths: Vec<&str> = plan.image_volumes.iter().map(|target| target.as_str()).collect();
        let expected: &[&str] = if plan.mount_at("/cache").is_some() { &["/data"] } else { &["/cache", "/data"] };
        prop_assert_eq!(paths, expected);
    }

    #[test]
    fn scratch_fits_in_three_quarters_of_memory((_, plan) in planned()) {
        let sizes: Vec<u64> = plan.mounts.iter().filter_map(|mount| if let Source::Scratch { size, .. } = mount.source { Some(size.0) } else { None }).collect();
        let memory = plan.settings.memory.0;
        prop_assert!(!sizes.contains(&0) && (memory == 0 || sizes.iter().sum::<u64>() <= memory / 4 * 3));
        // The largest shrink first, so the smallest is whole while there is room for all to be that large.
        let run_is_whole = plan.mount_at("/run").is_some_and(|mount| matches!(mount.source, Source::Scratch { size, .. } if size.0 == 64 * MIB));
        prop_assert!(run_is_whole || (1..=128 * MIB).contains(&memory));
    }

    #[test]
    fn the_workspace_has_one_source_and_no_two_mounts_share_a_target((situation, plan) in planned()) {
        prop_assert!(plan.mounts.is_sorted_by(|a, b| a.target < b.target) && plan.mount_at("/root").is_some());
        let source = &plan.mount_at("/workspace").unwrap().source;
        let is_host = |wanted: &str| matches!(source, Source::Host { path, .. } if path == wanted);
        let right = match (&situation.given, situation.given.persistent.unwrap_or(!situation.private)) {
            (given, _) if given.volumes.iter().flatten().any(|volume| volume.target.as_str() == "/workspace") => is_host("/src"),
            (Given { mount_cwd: Some(CwdMount::At(_)), .. }, _) => is_host("/here"),
            (_, true) => matches!(source, Source::DurableFolder(_)),
            (_, false) => matches!(source, Source::Scratch { exec: true, .. }),
        };
        prop_assert!(right);
    }

    #[test]
    fn what_must_not_be_written_is_read_only_and_what_is_missing_is_told((_, plan) in planned()) {
        let read_only = |target| plan.mount_at(target).map(|mount| mount.read_only);
        prop_assert_eq!(["/c/key", "/c/dir", "/c/missing", "/c/not-a-folder"].map(read_only), [Some(true), Some(true), None, None]);
        prop_assert_eq!(plan.notices.iter().filter(|notice| notice.message().contains("is not mounted") && notice.message().contains("missing or")).count(), 2);
        if let Source::Host { path, .. } = &plan.mount_at("/workspace").unwrap().source {
            prop_assert_eq!(["/workspace/.git", "/workspace/.git/config", "/workspace/.git/hooks"].map(read_only), [Some(false), Some(true), Some(true)]);
            prop_assert_eq!(read_only("/workspace/conf/settings.file"), (path == "/here").then_some(true));
        }
    }

    #[test]
    fn a_missing_source_or_a_host_path_on_a_remote_engine_is_refused((mut situation, _) in planned()) {
        let mut remote = situation.clone();
        remote.runtime.host_paths = false;
        prop_assert_eq!(remote.plan_for("task").unwrap_err().kind(), ErrorKind::Unsupported);
        remote.given = Given { image: remote.given.image, persistent: Some(true), ..Given::default() };
        prop_assert!(remote.plan_for("task").unwrap().mounts.iter().all(|mount| matches!(mount.source, Source::Scratch { .. } | Source::DurableVolume { .. })), "a host path");
        situation.given.volumes = Some([Volume::parse("/missing:/m", |path| Ok(path.into())).unwrap()].into());
        prop_assert_eq!(situation.plan_for("task").unwrap_err().kind(), ErrorKind::InvalidInput);
    }

    #[test]
    fn an_idle_stop_loses_no_workspace_unasked_and_no_value_is_recorded((situation, plan) in planned()) {
        let lasts = ["/workspace", "/root"].iter().all(|target| !plan.mount_at(target).unwrap().is_scratch());
        prop_assert_eq!(plan.settings.idle_timeout.limit().is_some(), lasts && !situation.private);
        prop_assert!(!format!("{plan:?}").contains(SECRET), "a value shows");
    }

    #[test]
    fn different_tasks_share_no_name_or_folder_and_all_stay_inside_the_state_folder((mut situation, _) in planned(), a in "[ab/._\\-任 ]{1,70}", b in "[ab/._\\-任 ]{0,2}") {
        situation.given.persistent = Some(true);
        let plans = [a.clone(), a.replace('/', "_") + &b].map(|task| situation.plan_for(&task).unwrap());
        prop_assert_eq!(plans[0].stamp.name == plans[1].stamp.name, plans[0].stamp.task == plans[1].stamp.task);
        for plan in plans {
            let plain = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
            prop_assert!(plain(&plan.stamp.name) && plain(&plan.labels["sandbox-task-id"]) && plan.labels["sandbox-task-id"].len() <= 63);
            for mount in &plan.mounts {
                if let Source::DurableFolder(path) = &mount.source {
                    prop_assert!(path.starts_with("/state/tasks") && path.components().count() == 5);
                }
            }
        }
    }

    #[test]
    fn the_same_or_no_settings_are_no_drift_and_any_other_is((situation, plan) in planned(), other in creation()) {
        let differences = |given: &Given| {
            let wish = drift::Wish { choices: &given.clone().into(), here: Some(Path::new("/here/sub")), may_replace: false };
            wish.differences(&plan.stamp).iter().map(|setting| setting.key).collect::<BTreeSet<_>>()
        };
        prop_assert_eq!(differences(&situation.given), [].into());
        prop_assert_eq!(differences(&Given::default()), [].into());
        // What `status` shows can be given back.
        prop_assert_eq!(differences(&plan.settings.clone().into()), [].into());
        let is = Given::from(plan.settings).shown();
        let expected = other.shown().into_iter().filter(|(key, value)| *key != "allow_unenforced" && is.get(key) != Some(value)).map(|(key, _)| key).collect();
        prop_assert_eq!(differences(&other), expected);
    }

    #[test]
    fn an_image_is_never_dropped_and_a_cluster_is_never_chosen_unasked(mut given in creation(), has_image: bool, needs_cli: bool) {
        (given.image, given.engine_binary) = (given.image.filter(|_| has_image), needs_cli.then(|| "podman".into()));
        let chosen = candidates(&given, None, &RUNTIMES);
        prop_assert!(!chosen.contains(&Runtime::Kube) && chosen.contains(&Runtime::Native) != has_image && chosen.contains(&Runtime::Api) != needs_cli);
    }

    #[test]
    fn a_private_sandbox_is_never_adopted_and_a_running_one_is_preferred(found in collection::vec(known(), 0..4)) {
        let running = found.iter().any(|known| !known.stamp.private && known.instance.state == State::Running);
        match next_step(&found) {
            Step::Create => prop_assert!(found.iter().all(|known| known.stamp.private)),
            Step::Attach(known) => prop_assert!(running && !known.stamp.private),
            Step::Wake(known) | Step::Discard(known) | Step::Wait(known) => prop_assert!(!running && !known.stamp.private),
        }
    }

    #[test]
    fn the_reaper_takes_only_what_is_known_to_have_been_dead_long_enough(known in known(), older_than in option::of(0..1_000_000u64), same_profile: bool) {
        let sweep = Sweep { profile: Some(if same_profile { "default" } else { "other" }.parse().unwrap()), keep_stopped: Span(900_000), older_than: older_than.map(Span) };
        let Instance { state, created, finished, .. } = known.instance;
        let since = match state { State::Created => created, State::Stopped => finished, _ => None };
        let age = older_than.unwrap_or(if known.stamp.private || state == State::Created { 600_000 } else { 900_000 });
        prop_assert_eq!(sweep.judge(&known, 1_500_000) == Verdict::Take, same_profile && since.is_some_and(|since| since + age <= 1_500_000));
    }

    #[test]
    fn only_our_own_labels_on_our_own_name_are_recognised(known in known(), label in select(vec!["sandbox-format", "sandbox-owner"])) {
        let recognise = |change: &dyn Fn(&mut Instance)| {
            let mut instance = known.instance.clone();
            change(&mut instance);
            Known::recognise(instance, &identity("task"))
        };
        prop_assert_eq!(recognise(&|_| {}), Some(Ok(known.clone())));
        prop_assert_eq!(recognise(&|instance| _ = instance.labels.remove(label)), None);
        prop_assert_eq!(recognise(&|instance| instance.name.push('x')), None);
        prop_assert!(recognise(&|instance| _ = instance.labels.insert("sandbox-format".into(), "2".into())).unwrap().is_err());
    }

    #[test]
    fn a_record_comes_back_whole_or_is_seen_to_be_damaged(known in known(), cut: prop::sample::Index) {
        let record = Record { stamp: known.stamp, endpoint: "e".into(), boot: Some("b".into()) };
        let bytes = record.encode();
        prop_assert_eq!(Record::decode(&bytes[..cut.index(bytes.len())]), Ok(None));
        prop_assert_eq!(Record::decode(&bytes), Ok(Some(record)));
    }

    #[test]
    fn only_named_variables_pass_and_a_blocked_one_only_on_purpose(lists in [(); 3].map(|()| subsequence(NAMES.to_vec(), 0..5))) {
        let [forward, passthrough, blocked] = lists.map(|names| names.iter().map(|name| name.parse().unwrap()).collect::<BTreeSet<EnvName>>());
        let forwarding = Forwarding { forward, passthrough, blocked };
        let all: Variables = NAMES.iter().map(|name| (name.parse().unwrap(), "v".parse().unwrap())).collect();
        let passed = forwarding.values(&all, &all);
        for name in all.keys() {
            let harmless = NAMES[..3].contains(&name.as_str()) && !forwarding.blocked.contains(name);
            prop_assert_eq!(passed.contains_key(name), forwarding.forward.contains(name) || (forwarding.passthrough.contains(name) && harmless));
        }
    }

    #[test]
    fn sizes_and_durations_read_back_as_they_are_shown(number in 0..1u64 << 40) {
        prop_assert_eq!(ByteSize(number).to_string().parse(), Ok(ByteSize(number)));
        prop_assert_eq!(Span(number).to_string().parse(), Ok(Span(number)));
    }

    #[test]
    fn no_text_panics_a_parser_or_reaches_a_terminal_as_a_control(text in "[0-9a-z.:/,~ \\-\\x00\\x1b\\né]{0,12}") {
        let errors = [text.parse::<ByteSize>().err(), text.parse::<Span>().err(), text.parse::<Cpus>().err(), text.parse::<EnvName>().err(), Volume::parse(&text, |path| Ok(path.into())).err()];
        for shown in errors.iter().flatten().map(|error| error.to_string()).chain([printable(&text, false)]) {
            prop_assert!(!shown.contains(['\x1b', '\0']));
        }
    }
}

/// Three harmless names, and then some that are built into the blocklist.
const NAMES: [&str; 9] = [
    "DATABASE_URL",
    "AWS_REGION",
    "GITHUB_SHA",
    "OPENAI_API_KEY",
    "ANTHROPIC_BASE_URL",
    "AWS_SECRET_ACCESS_KEY",
    "GH_TOKEN",
    "SLACK_BOT_TOKEN",
    "openai_api_key",
];

#[test]
fn ordinary_spellings_mean_what_they_do_to_docker() {
    for text in ["512m", "512M", "512 MB", "0.5 GiB", "512Mi", "536870912", "524288k"] {
        assert_eq!(text.parse(), Ok(ByteSize(512 * MIB)), "{text}");
    }
    for text in ["90", "90s", "1.5m", "1m30s", "1 min 30 sec", "90000ms"] {
        assert_eq!(text.parse(), Ok(Span::seconds(90)), "{text}");
    }
    for text in ["", "-1", "1,5", "1e3", "1m30", "nan", "5 parsecs"] {
        assert!(text.parse::<Span>().is_err() && text.parse::<ByteSize>().is_err(), "{text}");
    }
}
