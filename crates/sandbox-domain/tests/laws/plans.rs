//! What every plan has, and what is refused.

use std::path::Path;

use proptest::prelude::*;
use sandbox_domain::mounts::binds::BindRole;
use sandbox_domain::mounts::mount::MountSource;
use sandbox_domain::mounts::volumes::Volume;
use sandbox_domain::plan::RunAs;
use sandbox_domain::plan::hardening::{LinuxCapability, Measure};
use sandbox_domain::settings::units::{ByteSize, Cpus, MIB};
use sandbox_domain::settings::{CwdMount, Entrypoint, Given, ImageName, Network, defaults};
use sandbox_domain::{ErrorKind, NoticeKind};

use crate::samples::*;
use crate::seeded;

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn privileges_are_the_fixed_few_and_the_host_user_cannot_change_user((situation, plan) in planned()) {
        let as_host = situation.given.host_user == Some(true) && situation.has_uids;
        let all = [LinuxCapability::DacOverride, LinuxCapability::Chown, LinuxCapability::Fowner, LinuxCapability::Setuid, LinuxCapability::Setgid, LinuxCapability::Kill];
        prop_assert_eq!(&plan.hardening, &[Measure::KeepOnly(all[..if as_host { 3 } else { 6 }].into()), Measure::NoNewPrivileges, Measure::SystemCallFilter]);
        prop_assert_eq!(plan.run_as == RunAs::HostUser { uid: 1000, gid: 100 }, as_host);
        prop_assert_eq!(plan.notices.iter().any(|notice| notice.message().contains("no uids")), situation.given.host_user == Some(true) && !as_host);
    }

    #[test]
    fn only_an_s6_init_is_kept_unasked_and_no_entrypoint_gains_root((situation, plan) in planned()) {
        let s6 = situation.image.entrypoint.first().is_some_and(|program| program.ends_with("/init"));
        let kept = match situation.given.entrypoint { Some(Entrypoint::Keep) => true, Some(Entrypoint::Replace) => false, _ => s6 };
        prop_assert_eq!(&plan.entrypoint[..], if kept && s6 { &situation.image.entrypoint[..] } else { &[] });
        let as_a_job = plan.metadata.main_process.as_ref().map_or(&[][..], |process| &process.words);
        prop_assert_eq!(as_a_job, if kept && !s6 { &situation.image.entrypoint[..] } else { &[] });
        prop_assert_eq!(matches!(plan.mount_at("/run").unwrap().source, MountSource::Scratch { exec: true, .. }), kept && s6);
        prop_assert!(plan.entrypoint.is_empty() || situation.image.user.is_none() || plan.run_as != RunAs::Root);
        let runs = !plan.entrypoint.is_empty();
        prop_assert_eq!((plan.metadata.under_entrypoint, plan.entrypoint_env.is_empty()), (runs, !runs));
        if !matches!(plan.run_as, RunAs::HostUser { .. }) {
            // Commands get the image's user either way: from the first process, or from the guest.
            let as_image = runs && situation.image.user.is_some();
            prop_assert_eq!(plan.run_as == RunAs::ImageUser, as_image);
            prop_assert_eq!(plan.command_user, situation.image.user.filter(|_| !as_image));
        }
    }

    #[test]
    fn a_limit_is_enforced_or_refused_or_reported_and_the_network_is_never_weakened(situation in situation()) {
        let Situation { given, runtime, .. } = &situation;
        let lacking = [("cpus", given.cpus > Some(Cpus(0)) && !runtime.enforces.cpus), ("memory", given.memory > Some(ByteSize(0)) && !runtime.enforces.memory), ("pids", given.pids > Some(0) && !runtime.enforces.pids)];
        let network = given.network.unwrap_or(Network::Off);
        let refused = !runtime.traits.networks.contains(&network) || (lacking.iter().any(|(_, lacks)| *lacks) && given.allow_unenforced != Some(true));
        match situation.plan_for("task") {
            Err(error) => prop_assert!(refused && error.kind() == ErrorKind::Unsupported, "{}", error),
            Ok(plan) => {
                prop_assert!(!refused && plan.network == network);
                for (key, _) in sandbox_domain::plan::limits::Limits::wanted(&plan.settings).as_settings().display_values() {
                    let told = plan.notices.iter().any(|notice| notice.kind() == NoticeKind::NotEnforced && notice.message().contains(&format!("{key} = ")));
                    prop_assert_ne!(plan.limits.as_settings().has(key), told);
                }
            }
        }
    }

    #[test]
    fn on_a_rootless_engine_the_hosts_user_is_root((mut situation, _) in planned()) {
        (situation.runtime.root_is_caller, situation.has_uids, situation.given.host_user) = (true, true, Some(true));
        prop_assert_eq!(situation.plan_for("task")?.run_as, RunAs::HostUser { uid: 0, gid: 0 });
    }

    #[test]
    fn zero_is_no_limit_and_any_other_that_can_be_enforced_is_applied((situation, plan) in planned()) {
        let (settings, limits, can) = (&plan.settings, &plan.limits, situation.runtime.enforces);
        let applied = |amount: u64, can: bool| (amount != 0 && can).then_some(amount);
        prop_assert_eq!(limits.cpus.map(|cpus| cpus.0.into()), applied(settings.cpus.0.into(), can.cpus));
        prop_assert_eq!(limits.memory.map(|size| size.0), applied(settings.memory.0, can.memory));
        prop_assert_eq!(limits.pids.map(u64::from), applied(settings.pids.into(), can.pids));
        prop_assert_eq!(limits.disk.map(|size| size.0), applied(settings.disk.0, can.disk));
        prop_assert_eq!(plan.metadata.unenforced.contains(&"disk".into()), settings.disk.0 != 0 && !can.disk);
    }

    #[test]
    fn an_images_volume_is_made_once_and_never_where_something_is_mounted((situation, plan) in planned()) {
        let paths: Vec<&str> = plan.image_volumes.iter().map(|target| target.as_str()).collect();
        let mut expected = if situation.image.volumes.is_empty() { vec![] } else { vec!["/cache", "/data", "/tmp"] };
        expected.retain(|path| plan.mount_at(path).is_none());
        prop_assert_eq!(paths, expected);
    }

    #[test]
    fn scratch_fits_in_three_quarters_of_memory((_, plan) in planned()) {
        let sizes: Vec<u64> = plan.mounts.iter().filter_map(|mount| if let MountSource::Scratch { size, .. } = mount.source { Some(size.0) } else { None }).collect();
        let memory = plan.settings.memory.0;
        prop_assert!(!sizes.contains(&0) && (memory == 0 || sizes.iter().sum::<u64>() <= memory / 4 * 3));
        prop_assert!(memory != 0 || sizes.iter().all(|size| *size >= 64 * MIB));
        // The largest shrink first, so the smallest is whole while there is room for all to be that large.
        let run_is_whole = plan.mount_at("/run").is_some_and(|mount| matches!(mount.source, MountSource::Scratch { size, .. } if size.0 == 64 * MIB));
        prop_assert!(run_is_whole || (1..=128 * MIB).contains(&memory));
    }

    #[test]
    fn the_workspace_has_one_source_and_no_two_mounts_share_a_target((situation, plan) in planned()) {
        prop_assert!(plan.mounts.is_sorted_by(|a, b| a.target < b.target) && plan.mount_at("/root").is_some());
        // A user who is not root gets a plain directory where a mount lies inside.
        prop_assume!(plan.uncovered != ["/workspace"] || plan.run_as == RunAs::Root);
        let source = &plan.mount_at("/workspace").unwrap().source;
        let is_host = |wanted: &str| matches!(source, MountSource::Host { path, .. } if path == wanted);
        let right = match (&situation.given, situation.given.persistent.unwrap_or(!situation.private)) {
            (given, _) if given.volumes.iter().flatten().any(|volume| volume.target.as_str() == "/workspace") => is_host("/src"),
            (Given { mount_cwd: Some(CwdMount::At(_)), .. }, _) => is_host("/here"),
            (_, true) => matches!(source, MountSource::DurableDirectory(_)),
            (_, false) => matches!(source, MountSource::Scratch { exec: true, .. }),
        };
        prop_assert!(right);
        // The guest takes over only a directory of our own, never one of the user's.
        prop_assert_eq!(plan.mount_at("/workspace").unwrap().is_ours(), !matches!(source, MountSource::Host { .. }));
        let is_told = plan.notices.iter().any(|notice| notice.message().contains("the current directory is not mounted"));
        prop_assert_eq!(is_told, plan.settings.mount_cwd != CwdMount::Off && !is_host("/here"));
    }

    #[test]
    fn what_must_not_be_written_is_read_only_and_what_is_missing_is_reported((_, plan) in planned()) {
        let read_only = |target| plan.mount_at(target).map(|mount| mount.read_only);
        prop_assert_eq!(["/c/key", "/c/dir", "/c/missing", "/c/not-a-folder"].map(read_only), [Some(true), Some(true), None, None]);
        prop_assert_eq!(plan.notices.iter().filter(|notice| notice.message().contains("is not mounted") && notice.message().contains("missing or")).count(), 2);
        if let Some(MountSource::Host { path, .. }) = plan.mount_at("/workspace").map(|mount| &mount.source) {
            prop_assert_eq!(read_only("/workspace/conf/settings.file"), (path == "/here").then_some(true));
        }
    }

    #[test]
    fn a_missing_source_or_a_host_path_on_a_remote_engine_is_refused((mut situation, _) in planned()) {
        let mut remote = situation.clone();
        remote.runtime.sharing = sandbox_domain::mounts::engine_paths::EnginePaths::Nothing;
        prop_assert_eq!(remote.plan_for("task").unwrap_err().kind(), ErrorKind::Unsupported);
        remote.given = Given { image: remote.given.image, network: remote.given.network, persistent: Some(true), ..Given::default() };
        prop_assert!(remote.plan_for("task").unwrap().mounts.iter().all(|mount| matches!(mount.source, MountSource::Scratch { .. } | MountSource::DurableVolume { .. })), "a host path");
        situation.given.volumes = Some([Volume::parse("/missing:/m", |path| Ok(path.into())).unwrap()].into());
        prop_assert_eq!(situation.plan_for("task").unwrap_err().kind(), ErrorKind::InvalidInput);
    }

    #[test]
    fn an_idle_stop_loses_no_workspace_unasked_and_no_value_is_recorded((situation, plan) in planned()) {
        let lasts = ["/workspace", "/root"].iter().all(|target| plan.mount_at(target).is_none_or(|mount| !mount.is_scratch()));
        prop_assert_eq!(plan.settings.idle_timeout.limit().is_some(), lasts && !situation.private);
        prop_assert!(!format!("{plan:?}").contains(SECRET), "a value shows");
    }

    #[test]
    fn different_tasks_share_no_name_or_directory_and_all_stay_inside_the_state_directory((mut situation, _) in planned(), a in "[ab/._\\-任 ]{1,70}", b in "[ab/._\\-任 ]{0,2}") {
        situation.given.persistent = Some(true);
        let plans = [a.clone(), a.replace('/', "_") + &b].map(|task| situation.plan_for(&task).unwrap());
        prop_assert_eq!(plans[0].metadata.name == plans[1].metadata.name, plans[0].metadata.task == plans[1].metadata.task);
        for plan in plans {
            let plain = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
            prop_assert!(plain(&plan.metadata.name) && plain(&plan.labels["sandbox-task-id"]) && plan.labels["sandbox-task-id"].len() <= 63);
            for mount in &plan.mounts {
                if let MountSource::DurableDirectory(path) = &mount.source {
                    prop_assert!(path.starts_with("/state/tasks") && path.components().count() == 5);
                }
            }
        }
    }

    #[test]
    fn a_setting_that_a_runtime_would_ignore_is_refused((situation, plan) in planned()) {
        let traits = situation.runtime.traits;
        let accepts = |change: fn(&mut Given)| {
            let mut situation = situation.clone();
            change(&mut situation.given);
            situation.plan_for("task").is_ok()
        };
        prop_assert!(accepts(|given| given.image = Some(ImageName("image".into()))));
        prop_assert_eq!(accepts(|given| given.image = None), traits.is_engineless);
        prop_assert_eq!(accepts(|given| given.oci_runtime = Some("runsc".into())), !traits.is_engineless);
        prop_assert_eq!(accepts(|given| given.volumes = Some([Volume::parse("named:/n", |path| Ok(path.into())).unwrap()].into())), !traits.is_engineless);
        prop_assert_eq!(accepts(|given| given.extra_args = Some(vec!["--flag".into()])), traits.drives_program);
        prop_assert_eq!(accepts(|given| given.entrypoint = Some(Entrypoint::Keep)), traits.inspects_images || traits.is_engineless);
        let kept_with_image = |given: &mut Given| (given.image, given.entrypoint) = (Some(ImageName("image".into())), Some(Entrypoint::Keep));
        prop_assert_eq!(accepts(kept_with_image), traits.inspects_images);
        prop_assert_eq!(plan.image().is_ok(), !traits.is_engineless);
    }

    #[test]
    fn each_mounted_host_path_is_a_bind_and_only_an_optional_one_is_mounted_through_a_link((situation, mut plan) in planned()) {
        let binds = plan.metadata.binds.clone().unwrap();
        let before = plan.mounts.clone();
        plan.use_optional_links(&situation.runtime.traits, Path::new("/state"));
        for (mount, later) in before.iter().zip(&plan.mounts) {
            let (MountSource::Host { path, .. } | MountSource::DurableDirectory(path)) = &mount.source else { continue };
            let bind = binds.iter().find(|bind| bind.target == mount.target).unwrap();
            prop_assert!(bind.real == *path && (mount.read_only || matches!(bind.role, BindRole::Writable | BindRole::Durable | BindRole::Git | BindRole::Guard)));
            let has_stand_in = matches!(&later.source, MountSource::Host { path, .. } if Some(path) == bind.optional_link(Path::new("/state")).as_ref());
            prop_assert!(has_stand_in || mount.source == later.source);
            prop_assert_eq!(has_stand_in, bind.role == BindRole::Optional && !situation.private && !situation.runtime.traits.mounts_open_files);
        }
    }

    #[test]
    fn a_sandbox_keeps_the_defaults_that_it_was_made_with((situation, mut plan) in planned()) {
        let changed = plan.metadata.defaults.clone();
        prop_assert!(changed.display_values().keys().all(|key| defaults::KEPT_BY_A_TASK.contains(key)));
        let other = Given { pids: Some(7), ..defaults::current(situation.private) };
        plan.metadata.defaults = defaults::worth_storing(&other, plan.metadata.runtime, situation.private);
        prop_assert_eq!(&plan.metadata.defaults, &Given { pids: Some(7), ..changed });
        prop_assert_eq!(plan.metadata.effective().pids, situation.given.pids.unwrap_or(7));
    }
}

#[test]
fn a_successor_keeps_the_open_network_of_a_task_of_format_1_where_it_can() {
    let record = include_bytes!("../v1/record.json");
    let mut metadata =
        sandbox_domain::state::record::Record::decode(record).unwrap().unwrap().metadata;
    (metadata.runtime, metadata.choices.given.network) =
        (sandbox_domain::settings::Runtime::Api, None);
    let [native, engine, ..] = RUNTIMES;
    let successor = |runtime| defaults::for_new(metadata.kept_defaults(), runtime, false).filled();
    assert_eq!(
        (successor(&engine).network, successor(&engine).tmp_size.0),
        (Network::On, 512 * MIB)
    );
    assert_eq!(successor(&native).network, Network::Off);
}

#[test]
fn an_operators_word_opens_only_a_clusters_network_off() {
    let [native, .., cluster] = RUNTIMES;
    let offered = |traits, vouched| {
        [Network::On, Network::Off, Network::Host]
            .map(|network| sandbox_domain::plan::limits::offers(network, traits, vouched))
    };
    assert_eq!(offered(&cluster, false), [true, false, false]);
    assert_eq!(offered(&cluster, true), [true, true, false]);
    assert_eq!(offered(&native, true), [false, true, true]);
}
