//! Choosing a runtime, opening, drift, removal and reaping.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::{collection, option};
use sandbox_domain::lifecycle::drift;
use sandbox_domain::lifecycle::open::{self, AfterFailedStart, OpenStep, next_step};
use sandbox_domain::lifecycle::reap::{ReapPolicy, ReapVerdict};
use sandbox_domain::lifecycle::remove::{self, Removal};
use sandbox_domain::mounts::binds::{Bind, BindRole, MountedBind};
use sandbox_domain::mounts::volumes::{ReadOnlyMount, Volume};
use sandbox_domain::runtime::instance::{Instance, State};
use sandbox_domain::runtime::selection::{self, candidates, without_an_engine};
use sandbox_domain::settings::units::TimeSpan;
use sandbox_domain::settings::{
    Choices, CwdMount, Given, ImageName, Network, Pull, Runtime, hermes_cache,
};
use sandbox_domain::state::record::{ManagedSandbox, Record, trial_name};
use sandbox_domain::{Error, ErrorKind};

use crate::samples::*;
use crate::seeded;

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_same_or_no_settings_are_no_drift_and_any_other_is((situation, plan) in planned(), other in creation()) {
        let differences = |given: &Given| {
            let drift_check = drift::DriftCheck { env_files: &[], choices: &given.clone().into(), here: Some(Path::new("/here/sub")), may_replace: false };
            drift_check.differences(&plan.metadata).iter().map(|setting| setting.key).collect::<BTreeSet<_>>()
        };
        prop_assert_eq!(differences(&situation.given), [].into());
        prop_assert_eq!(differences(&Given::default()), [].into());
        // What `status` shows can be given back.
        prop_assert_eq!(differences(&plan.settings.clone().into()), [].into());
        let is = Given::from(plan.settings).display_values();
        let expected = other.display_values().into_iter().filter(|(key, value)| *key != "allow_unenforced" && is.get(key) != Some(value)).map(|(key, _)| key).collect();
        prop_assert_eq!(differences(&other), expected);
    }

    #[test]
    fn an_image_is_never_dropped_and_a_cluster_is_never_chosen_unasked(mut given in creation(), has_image: bool, needs_cli: bool) {
        (given.image, given.engine_binary) = (given.image.filter(|_| has_image), needs_cli.then(|| "podman".into()));
        let chosen = candidates(&given, None, &RUNTIMES);
        prop_assert!(!chosen.contains(&Runtime::Kube) && chosen.contains(&Runtime::Native) != has_image && chosen.contains(&Runtime::Api) != needs_cli);
    }

    #[test]
    fn a_private_sandbox_is_never_adopted_and_a_running_one_is_preferred(found in collection::vec(managed_sandbox(), 0..4)) {
        let running = found.iter().any(|sandbox| !sandbox.metadata.private && sandbox.instance.state == State::Running);
        match next_step(&found) {
            OpenStep::Create => prop_assert!(found.iter().all(|sandbox| sandbox.metadata.private)),
            OpenStep::Attach(sandbox) => prop_assert!(running && !sandbox.metadata.private),
            OpenStep::Wake(sandbox) | OpenStep::Discard(sandbox) | OpenStep::Wait(sandbox) => prop_assert!(!running && !sandbox.metadata.private),
        }
    }

    #[test]
    fn the_reaper_takes_only_what_is_known_to_have_been_dead_long_enough(sandbox in managed_sandbox(), older_than in option::of(0..1_000_000u64), same_profile: bool) {
        let policy = ReapPolicy { profile: Some(if same_profile { "default" } else { "other" }.parse().unwrap()), keep_stopped: TimeSpan(900_000), older_than: older_than.map(TimeSpan) };
        let Instance { state, created, finished, .. } = sandbox.instance;
        let since = match state { State::Created => created, State::Stopped => finished, _ => None };
        let age = older_than.unwrap_or(if sandbox.metadata.private || state == State::Created { 600_000 } else { 900_000 });
        prop_assert_eq!(policy.judge(&sandbox, 1_500_000) == ReapVerdict::Remove, same_profile && since.is_some_and(|since| since + age <= 1_500_000));
    }

    #[test]
    fn only_our_own_labels_on_our_own_name_are_recognised(sandbox in managed_sandbox(), label in select(vec!["sandbox-format", "sandbox-owner"])) {
        let recognise = |change: &dyn Fn(&mut Instance)| {
            let mut instance = sandbox.instance.clone();
            change(&mut instance);
            ManagedSandbox::recognise(instance, &identity("task"))
        };
        prop_assert_eq!(recognise(&|_| {}), Some(Ok(sandbox.clone())));
        prop_assert_eq!(recognise(&|instance| _ = instance.labels.remove(label)), None);
        prop_assert_eq!(recognise(&|instance| instance.name.push('x')), None);
        prop_assert!(recognise(&|instance| _ = instance.labels.insert("sandbox-format".into(), "2".into())).unwrap().is_err());
    }

    #[test]
    fn a_record_comes_back_whole_or_is_seen_to_be_damaged(sandbox in managed_sandbox(), cut: prop::sample::Index) {
        let record = Record { metadata: sandbox.metadata, endpoint: "e".into(), boot: Some("b".into()) };
        let bytes = record.encode();
        prop_assert_eq!(Record::decode(&bytes[..cut.index(bytes.len())]), Ok(None));
        prop_assert_eq!(Record::decode(&bytes), Ok(Some(record)));
    }

    #[test]
    fn drift_is_refused_unless_the_caller_agrees_to_a_replacement((_, plan) in planned(), may_replace: bool, differs: bool) {
        let choices = Given { idle_timeout: None, host_user: differs.then_some(!plan.settings.host_user), ..Given::default() }.into();
        let drift_check = drift::DriftCheck { env_files: &[], choices: &choices, here: Some(Path::new("/here")), may_replace };
        match drift_check.judge(&plan.metadata) {
            Ok(drift::DriftVerdict::Keep) => prop_assert!(!differs),
            Ok(drift::DriftVerdict::Replace(keys)) => prop_assert!(differs && may_replace && keys == ["host_user"]),
            Err(error) => prop_assert!(differs && !may_replace && error.kind() == ErrorKind::Drift && error.message().contains("host_user is")),
        }
        // With nothing to replace, what was asked for needs no consent.
        prop_assert!(drift_check.check_successor_of(&plan.metadata).is_ok());
    }

    #[test]
    fn a_limit_that_went_unenforced_is_refused_once_it_is_asked_for((situation, plan) in planned()) {
        let choices = Given { memory: Some(plan.settings.memory), ..Given::default() }.into();
        let verdict = drift::DriftCheck { env_files: &[], choices: &choices, here: Some(Path::new("/here")), may_replace: false }.judge(&plan.metadata);
        let in_name_only = !situation.runtime.enforces.memory && plan.settings.memory.0 > 0 && !plan.settings.allow_unenforced;
        prop_assert_eq!(verdict.err().map(|error| error.kind()), in_name_only.then_some(ErrorKind::Unsupported));
    }

    #[test]
    fn a_directory_that_the_caller_has_left_or_a_setting_taken_out_of_its_file_is_not_inherited(
        (_, mut plan) in planned(), here in select(vec![None, Some("/here/sub"), Some("/hereafter")]), file in select(vec![None, Some("/a"), Some("/b")]), may_replace: bool,
    ) {
        let given = Given { mount_cwd: Some(CwdMount::At("/here".into())), pids: Some(7), ..Given::default() };
        plan.metadata.choices = Choices { given, file: Some("/a".into()), from_file: ["pids".into()].into(), implied: ["pids".into()].into() };
        let choices = Choices { file: file.map(PathBuf::from), ..Choices::default() };
        let drift_check = drift::DriftCheck { env_files: &[], choices: &choices, here: here.map(Path::new), may_replace };
        let (is_inside, taken_out) = (here == Some("/here/sub"), file == Some("/a"));
        let heir = drift_check.inherit(&plan.metadata.choices);
        prop_assert_eq!((heir.given.mount_cwd.is_some(), heir.given.pids.is_some()), (is_inside, !taken_out));
        prop_assert_eq!((heir.from_file.is_empty(), heir.implied.is_empty(), heir.file), (taken_out, taken_out, Some("/a".into())));
        let refusal = drift_check.check_successor_of(&plan.metadata).err();
        prop_assert_eq!(refusal.is_some(), !may_replace && (taken_out || !is_inside));
        prop_assert!(refusal.is_none_or(|error| error.message().contains("you are outside") != is_inside));
    }

    #[test]
    fn hermes_whole_cache_is_no_drift_but_is_warned_of_and_never_inherited((_, mut plan) in planned(), implied: bool, may_replace: bool) {
        let whole = ReadOnlyMount { implied, ..ReadOnlyMount::parse("/h/cache:/root/.hermes/cache", |path| Ok(path.into())).unwrap() };
        plan.metadata.choices.given.readonly_dirs = Some([whole].into());
        let drift_check = drift::DriftCheck { env_files: &[], choices: &Choices::default(), here: Some(Path::new("/here")), may_replace };
        prop_assert_eq!(drift_check.judge(&plan.metadata)? == drift::DriftVerdict::Keep, !(implied && may_replace));
        let sources: Vec<_> = drift_check.inherit(&plan.metadata.choices).given.readonly_dirs.unwrap().into_iter().map(|mount| mount.source).collect();
        prop_assert_eq!((sources.len(), sources.contains(&"/h/cache".into())), if implied { (7, false) } else { (1, true) });
        let mounted = MountedBind { is_stand_in: false, bind: Bind { target: "/root/.hermes/cache".into(), ..bind(BindRole::Optional, "/h/cache") }, file: None, is_verified: true };
        prop_assert_eq!(hermes_cache::warning(&plan.metadata.choices.given, &[mounted]).is_some(), implied);
        prop_assert_eq!(hermes_cache::warning(&plan.metadata.choices.given, &[]), None);
    }

    #[test]
    fn a_task_stays_on_its_runtime_while_that_can_run_it(sandbox in managed_sandbox(), has_image: bool, needs_cli: bool) {
        let given = Given { image: has_image.then(|| ImageName("image".into())), engine_binary: needs_cli.then(|| "podman".into()), ..Given::default() };
        let last = sandbox.metadata.runtime;
        let fits = has_image == (last != Runtime::Native) && (!needs_cli || last == Runtime::Cli);
        prop_assert_eq!(candidates(&given, Some(&sandbox.metadata), &RUNTIMES), if fits { vec![last] } else { candidates(&given, None, &RUNTIMES) });
        prop_assert_eq!(candidates(&Given { runtime: Some(Runtime::Kube), ..given }, Some(&sandbox.metadata), &RUNTIMES), [Runtime::Kube]);
    }

    #[test]
    fn a_fallback_to_an_engine_has_a_notice_and_adds_only_an_image(mut given in creation(), has_image: bool, is_named: bool, traits in select(&RUNTIMES)) {
        (given.image, given.runtime) = (given.image.filter(|_| has_image), is_named.then_some(traits.runtime));
        let mut after = given.clone();
        let is_told = selection::announce_fallback(&mut after, &traits).is_some();
        prop_assert_eq!(is_told, !is_named && has_image == traits.is_engineless);
        let fallback = Given { image: Some(ImageName(selection::FALLBACK_IMAGE.into())), ..given.clone() };
        prop_assert_eq!(after, if is_told && !has_image { fallback } else { given });
    }

    #[test]
    fn an_image_is_pulled_once_at_most_and_only_as_the_setting_says(setting in select(vec![Pull::Always, Pull::Missing, Pull::Never]), is_missing: bool) {
        prop_assert!(!selection::must_pull(setting, is_missing, true));
        prop_assert_eq!(selection::must_pull(setting, is_missing, false), setting == Pull::Always || (setting == Pull::Missing && is_missing));
    }

    #[test]
    fn a_silent_engine_is_not_waited_for_twice(next in select(&RUNTIMES), has_socket: bool, kind in option::of(select(vec![ErrorKind::EngineUnavailable, ErrorKind::Unsupported]))) {
        let present = if has_socket { vec![Runtime::Api] } else { vec![] };
        let failure = kind.map(|kind| Error::new(kind, "", ""));
        let is_same_engine = next.runtime == Runtime::Cli && has_socket && kind == Some(ErrorKind::EngineUnavailable);
        prop_assert_ne!(selection::is_worth_trying(&next, &present, failure.as_ref()), is_same_engine);
    }

    #[test]
    fn a_trial_is_never_adopted_and_is_cleared_away_unless_another_machine_may_be_at_it(mut sandbox in managed_sandbox(), traits in select(&RUNTIMES)) {
        prop_assert!(!open::is_abandoned(&sandbox, &traits, u64::MAX));
        sandbox.instance.name = trial_name(&sandbox.metadata.name);
        let is_old = sandbox.instance.created.is_some_and(|created| created < 900_000);
        prop_assert_eq!(open::is_abandoned(&sandbox, &traits, 1_500_000), !traits.shared_among_hosts || is_old);
        let found = [sandbox];
        prop_assert_eq!(next_step(&found), OpenStep::Create);
    }

    #[test]
    fn a_failed_start_is_tried_again_with_pauses_and_for_under_a_minute(each_takes in 0..20_000u64) {
        let (mut failures, mut spent) = (1, Duration::ZERO);
        while let AfterFailedStart::RetryIn(pause) = open::after_failed_start(failures, spent) {
            prop_assert!(pause >= Duration::from_millis(250));
            (failures, spent) = (failures + 1, spent + pause + Duration::from_millis(each_takes));
        }
        prop_assert!(spent > Duration::from_secs(10) && spent < Duration::from_secs(45) && (failures > 2 || each_takes > 19_000));
    }

    #[test]
    fn two_sandboxes_of_a_task_overlap_only_where_they_cannot_clash((situation, mut plan) in planned()) {
        let traits = situation.runtime.traits;
        prop_assert_eq!(open::may_overlap(&plan, &traits), plan.entrypoint.is_empty() && !traits.exclusive_volumes);
        plan.settings.extra_args.push("--publish=80".into());
        prop_assert!(!open::may_overlap(&plan, &traits));
    }

    #[test]
    fn an_unasked_restart_costs_no_more_than_an_idle_stop((_, mut plan) in planned(), role in role(), is_missing: bool, is_busy: Option<bool>, idle_timeout in option::of(0..2u64)) {
        plan.metadata.choices.given.idle_timeout = idle_timeout.map(TimeSpan);
        let lapsed = MountedBind { is_stand_in: false, bind: bind(role, "/a"), file: None, is_verified: true };
        let would_stop_anyway = plan.metadata.persistent_dirs.len() == 2 && !plan.metadata.private && idle_timeout != Some(0) && is_busy == Some(false);
        let is_dead = role == BindRole::Durable && is_missing && !plan.metadata.private;
        prop_assert_eq!(open::may_restart(&lapsed, is_missing, &plan.metadata, is_busy).is_ok(), would_stop_anyway || is_dead);
    }

    #[test]
    fn a_private_sandbox_is_removed_only_with_the_directories_that_it_uses(sandbox in managed_sandbox()) {
        prop_assert_eq!(Removal::KeepDirectories.takes(&sandbox), !sandbox.metadata.private);
        prop_assert_eq!(Removal::Purge.takes(&sandbox), !sandbox.metadata.private || sandbox.metadata.effective().persistent);
    }

    #[test]
    fn the_sandbox_that_empties_a_directory_has_that_directory_and_no_other_access(given in creation()) {
        let given = Given { runtime: Some(Runtime::Cli), engine_binary: Some("podman".into()), ..given };
        let volumes = Some([Volume::parse("/state/tasks/t:/purged", |path| Ok(path.into()))?].into());
        let Given { runtime, image, engine_binary, .. } = given.clone();
        prop_assert_eq!(remove::purge_settings(Path::new("/state/tasks/t"), &given)?, Given { runtime, image, engine_binary, volumes, network: Some(Network::Off), protect_git: Some(false), ..Given::default() });
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_tasks_stopped_sandbox_is_kept_for_longer_than_a_leftover(mut sandbox in managed_sandbox(), is_on_trial: bool, has_run: bool) {
        sandbox.instance.name = if is_on_trial { format!("{}-next", sandbox.metadata.name) } else { sandbox.metadata.name.clone() };
        (sandbox.instance.created, sandbox.instance.finished) = (Some(0), Some(0));
        sandbox.instance.state = if has_run { State::Stopped } else { State::Created };
        let sandbox = ManagedSandbox::recognise(sandbox.instance, &identity("task")).unwrap()?;
        let takes = |now| ReapPolicy { profile: None, keep_stopped: TimeSpan(900_000), older_than: None }.judge(&sandbox, now) == ReapVerdict::Remove;
        let is_leftover = sandbox.metadata.private || is_on_trial || !has_run;
        let has_the_only_copy = !is_leftover && sandbox.metadata.on_root.contains(&"/workspace".into());
        prop_assert_eq!([599_999, 600_000, 900_000].map(takes), [false, is_leftover, !has_the_only_copy]);
    }

    #[test]
    fn only_the_deletion_of_a_durable_directory_restarts_a_busy_sandbox((_, plan) in planned(), role in role()) {
        let lapsed = MountedBind { is_stand_in: false, bind: bind(role, "/a"), file: None, is_verified: true };
        let restarts = |is_missing| open::may_restart(&lapsed, is_missing, &plan.metadata, Some(true)).is_ok();
        prop_assert_eq!([false, true].map(restarts), [false, role == BindRole::Durable && !plan.metadata.private]);
    }

    #[test]
    fn drift_never_shows_a_sensitive_value((_, plan) in planned()) {
        let choices = Given { extra_args: Some(vec![SECRET.into()]), ..Given::default() }.into();
        let error = drift::DriftCheck { env_files: &[], choices: &choices, here: Some(Path::new("/here")), may_replace: false }.judge(&plan.metadata).unwrap_err();
        prop_assert!(error.message().contains("extra_args is one list") && !error.message().contains(SECRET));
    }

    #[test]
    fn the_reaper_asks_when_a_sandbox_stopped_only_if_it_could_be_old_enough(sandbox in managed_sandbox()) {
        let policy = ReapPolicy { profile: None, keep_stopped: TimeSpan(0), older_than: Some(TimeSpan(900_000)) };
        let Instance { state, created, finished, .. } = sandbox.instance;
        let could_be = state == State::Stopped && finished.is_none() && created.is_some_and(|created| created <= 600_000);
        prop_assert_eq!(policy.judge(&sandbox, 1_500_000) == ReapVerdict::AskWhenItStopped, could_be);
    }
}

#[test]
fn when_no_runtime_works_each_is_named_unless_the_machine_is_at_fault() {
    let failure = |text| Error::unsupported(text, text);
    assert_eq!(selection::all_failed(vec![]).kind(), ErrorKind::Unsupported);
    assert_eq!(selection::all_failed(vec![failure("a")]), failure("a"));
    let both = selection::all_failed(vec![failure("a"), failure("b")]);
    assert_eq!(
        (both.kind(), both.message(), both.hint()),
        (ErrorKind::EngineUnavailable, "a; and b", "a; or b")
    );
    let full = failure("b").caused_by(std::io::Error::from_raw_os_error(28));
    assert_eq!(selection::all_failed(vec![failure("a"), full.clone()]), full);
}

#[test]
fn with_no_engine_an_image_goes_to_the_native_runtime_unless_a_setting_needs_one() {
    let plain = Given { image: Some(ImageName("image".into())), ..Given::default() };
    assert_eq!(without_an_engine(plain.clone().into(), &RUNTIMES), Some(Runtime::Native));
    for given in [
        Given { runtime: Some(Runtime::Api), ..plain.clone() },
        Given { network: Some(sandbox_domain::settings::Network::On), ..plain.clone() },
        Given { oci_runtime: Some("runsc".into()), ..plain.clone() },
        Given { extra_args: Some(vec!["--flag".into()]), ..plain.clone() },
    ] {
        assert_eq!(without_an_engine(given.into(), &RUNTIMES), None);
    }
}

#[test]
fn an_entrypoint_that_only_an_adapter_asked_for_is_given_up_where_it_cannot_be_kept() {
    let keep = Some(sandbox_domain::settings::Entrypoint::Keep);
    let image = Some(ImageName("image".into()));
    let by_the_user = Choices::from(Given { image, entrypoint: keep, ..Given::default() });
    let by_an_adapter = Choices { implied: ["entrypoint".into()].into(), ..by_the_user.clone() };
    assert_eq!(without_an_engine(by_the_user.clone(), &RUNTIMES), Some(Runtime::Native));
    assert_eq!(without_an_engine(by_an_adapter.clone(), &RUNTIMES), Some(Runtime::Native));
    for traits in &RUNTIMES {
        let kept = |mut choices: Choices| {
            selection::drop_unsupported_defaults(&mut choices, traits);
            choices.given.entrypoint == keep
        };
        assert!(kept(by_the_user.clone()));
        assert_eq!(kept(by_an_adapter.clone()), traits.runtime != Runtime::Kube);
    }
}
