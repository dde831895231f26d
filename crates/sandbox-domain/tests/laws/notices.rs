//! A notice says only what was checked, and stays pending until it is delivered.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::{collection, option};
use sandbox_domain::lifecycle::losses::{self, Inspection, RestartCause, SeenBoot, Transition};
use sandbox_domain::mounts::binds::{Bind, BindRole, MountedBind};
use sandbox_domain::mounts::host_paths::FileId;
use sandbox_domain::runtime::rlimits::{self, Resource, ResourceLimit};
use sandbox_domain::state::task_state::{SessionId, TaskState};
use sandbox_domain::{Notice, NoticeKind};

use crate::samples::{bind, file, planned};
use crate::seeded;

const WORKSPACE: &str = "/workspace";

fn seen_boot(incarnation: &str, boot: &str, source: &str, file: Option<FileId>) -> SeenBoot {
    let bind = Bind { target: WORKSPACE.into(), ..bind(BindRole::Durable, source) };
    let mounted = file.map(|file| MountedBind {
        is_stand_in: false,
        bind,
        file: Some(file),
        is_verified: true,
    });
    SeenBoot {
        incarnation: incarnation.into(),
        boot: boot.into(),
        persistent_dirs: vec![WORKSPACE.into()],
        mounted: mounted.into_iter().collect(),
        repairs: 0,
        unenforced: Vec::new(),
        ends_at: None,
    }
}

/// What the message lists as kept, and as lost.
fn lists(notice: &Notice) -> (&str, &str) {
    let (before, lost) = notice.message().split_once("Lost: ").unwrap();
    (before.split_once("Kept: ").map_or("", |(_, kept)| kept), lost.split(". ").next().unwrap())
}

#[derive(Debug, Clone)]
enum Event {
    Loss,
    Remark,
    Command(usize),
    /// Such as a `put`.
    OtherCall,
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn each_change_is_reported_as_what_it_is((_, plan) in planned(), changes: [bool; 3], keeps_root: bool) {
        let [is_new, has_booted, was_repaired] = changes;
        let earlier = SeenBoot::new(&plan.metadata, "1", Vec::new());
        let mut now = SeenBoot { repairs: was_repaired.into(), ..SeenBoot::new(&plan.metadata, if has_booted { "2" } else { "1" }, Vec::new()) };
        now.incarnation += if is_new { "new" } else { "" };
        let notice = Transition { earlier: &earlier, now: &now, cause: &RestartCause::Unknown, inspection: &Inspection::default() }.notice(&plan.metadata, keeps_root);
        let kinds = [NoticeKind::Recreated, NoticeKind::Restarted, NoticeKind::StateLost];
        prop_assert_eq!(notice.as_ref().map(Notice::kind), changes.iter().position(|changed| *changed).map(|first| kinds[first]));
        if let Some((kept, lost)) = notice.as_ref().filter(|_| is_new || has_booted).map(lists) {
            for (what, stays) in [("installed packages", keeps_root), ("shell state", keeps_root || plan.settings.persistent)] {
                prop_assert_eq!((kept.contains(what), lost.contains(what)), (stays && !is_new, !stays || is_new));
            }
            prop_assert!(is_new || lost.contains(WORKSPACE) == plan.mount_at(WORKSPACE).is_some_and(|mount| mount.is_scratch()));
        }
    }

    #[test]
    fn a_directory_is_called_kept_or_lost_only_if_that_was_seen(
        (_, plan) in planned(), inodes in [option::weighted(0.8, 1..3u64), option::weighted(0.8, 1..3u64)], has_birth: bool, is_there: Option<bool>, same_source: bool,
        cause in select(vec![RestartCause::Unknown, RestartCause::Drift(vec!["memory"]), RestartCause::Drift(vec!["volumes"])]),
    ) {
        let [before, after] = inodes.map(|inode| inode.map(|inode| FileId { born: has_birth.into(), ..file(inode) }));
        let (earlier, now) = (seen_boot("a", "1", "/a", before), seen_boot("b", "2", if same_source { "/a" } else { "/b" }, after));
        let list = |wanted| if is_there == Some(wanted) { vec![WORKSPACE.to_owned()] } else { vec![] };
        let inspection = Inspection { present: list(true), missing: list(false) };
        let notice = Transition { earlier: &earlier, now: &now, cause: &cause, inspection: &inspection }.notice(&plan.metadata, true).unwrap();
        let both = before.zip(after);
        let is_unmounted = if both.is_some() { !same_source } else { cause == RestartCause::Drift(vec!["volumes"]) };
        let is_same_file = both.filter(|_| has_birth).map(|(before, after)| before == after);
        let seen = if is_there == Some(false) { is_there } else { is_same_file.or(is_there) }.filter(|_| !is_unmounted);
        let (kept, lost) = lists(&notice);
        prop_assert_eq!((kept.contains(WORKSPACE), lost.contains(WORKSPACE)), (seen == Some(true), seen == Some(false)));
        prop_assert_eq!(notice.message().contains("was not deleted"), is_unmounted);
    }

    #[test]
    fn a_loss_reaches_each_session_once_and_any_other_notice_one_caller(
        events in collection::vec(prop_oneof![1 => Just(Event::Loss), 1 => Just(Event::Remark), 3 => (0..3usize).prop_map(Event::Command), 1 => Just(Event::OtherCall)], 0..30),
    ) {
        let mut state = TaskState::default();
        // The numbers of the notices that are owed: to each session that has run, to the next command, and to anyone.
        let mut owed: [Option<BTreeSet<usize>>; 3] = Default::default();
        let (mut to_next_command, mut to_anyone) = (BTreeSet::new(), BTreeSet::new());
        let numbers = |notices: Vec<Notice>| notices.iter().map(|notice| notice.message().parse().unwrap()).collect::<Vec<usize>>();
        for (number, event) in events.into_iter().enumerate() {
            match event {
                Event::Loss => {
                    (0..2).for_each(|_| state.post(&Notice::new(NoticeKind::Restarted, number.to_string())));
                    owed.iter_mut().flatten().chain([&mut to_next_command, &mut to_anyone]).for_each(|owed| _ = owed.insert(number));
                }
                Event::Remark => {
                    state.post(&Notice::skipped(number.to_string()));
                    to_anyone.insert(number);
                }
                Event::Command(session) => {
                    let (id, earlier) = (SessionId::new(None, &session.to_string()), owed[session].replace(BTreeSet::new()));
                    let is_new = earlier.is_none();
                    let pending = &earlier.unwrap_or_default() | &(&std::mem::take(&mut to_next_command) | &std::mem::take(&mut to_anyone));
                    prop_assert_eq!(state.concerns(&id), is_new || !pending.is_empty());
                    prop_assert_eq!(numbers(state.take_for(&id)), Vec::from_iter(pending));
                }
                Event::OtherCall => prop_assert_eq!(numbers(state.take_unseen()), Vec::from_iter(std::mem::take(&mut to_anyone))),
            }
            prop_assert_eq!(state.has_unseen(), !to_anyone.is_empty());
            state = TaskState::decode(&state.encode())?.unwrap();
        }
    }

    #[test]
    fn a_low_rlimit_is_reported_to_a_caller_with_a_higher_one_and_to_the_one_that_set_it(
        (resource, ample) in select(vec![(Resource::CpuTime, u64::MAX), (Resource::Stack, 8 << 20), (Resource::OpenFiles, 4096), (Resource::Priority, 20)]),
        below in [0..3u64, 0..3u64], has_just_started: bool,
    ) {
        let [sandbox, caller] = below.map(|below| ample - below);
        let is_told = rlimits::notice(&[ResourceLimit { resource, sandbox, caller }], has_just_started).is_some();
        prop_assert_eq!(is_told, sandbox < ample && (sandbox < caller || (has_just_started && resource != Resource::Priority)));
    }
}

#[test]
fn an_earlier_sandboxs_files_are_reported_only_if_there_are_any() {
    assert_eq!(losses::adopted(&[]), None);
    assert!(losses::adopted(&[WORKSPACE.into()]).unwrap().message().contains(WORKSPACE));
}

#[test]
fn pending_notices_stay_bounded_and_delivered_ones_are_not_stored() {
    let (mut state, id) = (TaskState::default(), SessionId::new(None, ""));
    state.take_for(&id);
    let before = state.clone();
    (0..100).for_each(|number| state.post(&Notice::new(NoticeKind::Recreated, number.to_string())));
    let taken = state.take_for(&id);
    assert_eq!((taken.len(), taken[63].message(), state), (64, "99", before));
}
