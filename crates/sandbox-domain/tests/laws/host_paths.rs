//! No link of a sandbox's steers the host, and a mount is what its path names.

use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::sample::select;
use proptest::{collection, option};
use sandbox_domain::mounts::binds::{self, Bind, BindAction, BindRole, MountedBind};
use sandbox_domain::mounts::host_paths::{PathKind, PathLookup, PathTrace, PathUse, Symlink};
use sandbox_domain::runtime::instance::HostMount;

use crate::samples::{bind, file, role};
use crate::seeded;

const STATE: &str = "/project/state";

fn trace(real: &str, kind: Option<PathKind>, links: Vec<Symlink>) -> PathTrace {
    let found = kind.map_or(PathLookup::Nothing, |kind| PathLookup::Some(kind, file(1)));
    PathTrace { named: "/named".into(), real: real.into(), found, links }
}

fn link(writable: Option<&str>, trusted: bool) -> Symlink {
    Symlink {
        at: "/project/sub/link".into(),
        target: "anywhere".into(),
        writable: writable.map(PathBuf::from),
        trusted,
    }
}

fn links() -> impl Strategy<Value = Vec<Symlink>> {
    let one = (option::of(Just("/project")), any::<bool>());
    collection::vec(one.prop_map(|(writable, trusted)| link(writable, trusted)), 0..3)
}

fn any_is_suspect(links: &[Symlink]) -> bool {
    links.iter().any(|link| link.writable.is_some() && !link.trusted)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_sandboxs_link_is_never_mounted_and_is_copied_only_from_what_that_sandbox_has(
        links in links(),
        real in select(vec!["/project/f", "/project2/f", "/etc/f", "/project/.git/config", "/project/a/.GIT/hooks", "/project/state/records"]),
    ) {
        let (is_suspect, trace) = (any_is_suspect(&links), trace(real, Some(PathKind::File), links));
        let vetted = |purpose| trace.safe_path(purpose, Path::new(STATE)).ok().map(|safe| safe.as_path().to_owned());
        prop_assert_eq!(vetted(PathUse::Mount), (!is_suspect).then(|| real.into()));
        prop_assert_eq!(vetted(PathUse::Copy), (!is_suspect || real == "/project/f").then(|| real.into()));
    }

    #[test]
    fn a_link_belongs_to_the_innermost_writable_directory_above_it(dirs in collection::vec(select(vec!["/project", "/project/sub", "/project/sub/link", "/proj", "/other"]), 0..4)) {
        let mut trace = trace("/f", None, vec![link(None, false)]);
        dirs.iter().for_each(|dir| trace.also_writable(Path::new(dir)));
        let innermost = ["/project/sub", "/project"].into_iter().find(|dir| dirs.contains(dir));
        prop_assert_eq!(trace.links[0].writable.as_deref(), innermost.map(Path::new));
    }

    #[test]
    fn a_start_mounts_only_what_was_planned(
        role in role(), hidden in prop::bool::weighted(0.1), links in links(), has_moved: bool,
        was in option::of(Just(PathKind::Directory)), is in option::weighted(0.8, select(vec![PathKind::Directory, PathKind::File])),
    ) {
        let is_suspect = any_is_suspect(&links);
        let now = trace(if has_moved { "/b" } else { "/a" }, is, links);
        let is_ours = (hidden && role != BindRole::Git) || role == BindRole::Durable;
        let is_unusable = is_suspect || is.is_none();
        let is_another = was.is_some() && (has_moved || is != was);
        match (Bind { hidden, kind: was, ..bind(role, "/a") }).at_start(&now, Path::new(STATE)) {
            Ok(BindAction::Mount) => prop_assert!(hidden || (is_ours && is.is_some()) || !(is_unusable || is_another)),
            Ok(BindAction::Make) => prop_assert!(!hidden && role == BindRole::Durable && is.is_none()),
            Ok(BindAction::MakeEmpty) => prop_assert!([BindRole::Git, BindRole::ReadOnlyForGit, BindRole::Hidden].contains(&role) && is.is_none() && !is_suspect),
            Ok(BindAction::LeaveEmpty(_)) => prop_assert!(!hidden && role == BindRole::Optional && is_unusable),
            Err(_) => prop_assert!(!is_ours && if is_unusable { role != BindRole::Optional } else { is_another }, "refused"),
        }
    }

    #[test]
    fn a_mount_holds_and_is_confirmed_only_by_the_very_file(
        inode in option::of(1..3u64), now in option::of(1..3u64), inside in option::of((1..3u64, 1..3u64)), is_verified: bool, hidden: bool,
    ) {
        let mounted = MountedBind { bind: Bind { hidden, ..bind(BindRole::Writable, "/a") }, file: inode.map(file), is_verified, is_stand_in: false };
        prop_assert_eq!(mounted.is_unchanged(now.map(file)), is_verified && inode == now);
        let on_its_device = inode.zip(inside).filter(|(_, (device, _))| *device == 1).map(|(inode, (_, seen))| inode == seen);
        prop_assert_eq!(mounted.is_confirmed_by(inside), on_its_device == Some(true));
        prop_assert_eq!(mounted.is_refuted_by(inside), on_its_device == Some(false) && !hidden);
    }

    #[test]
    fn moving_any_name_on_the_way_is_noticed_and_writing_in_one_directory_is_not(before in collection::vec(0..9i128, 2..6), at: prop::sample::Index) {
        let (mut after, at) = (before.clone(), at.index(before.len() - 1));
        after[at] += 1;
        prop_assert!(!binds::may_have_been_swapped(&before, &after));
        after[at + 1] += 1;
        prop_assert!(binds::may_have_been_swapped(&before, &after) && binds::may_have_been_swapped(&before, &before[..at]));
    }
}

#[test]
fn a_durable_directory_that_is_gone_is_made_again() {
    let at_start = |now: &PathTrace| bind(BindRole::Durable, "/a").at_start(now, Path::new(STATE));
    let (gone, there) = (trace("/a", None, vec![]), trace("/a", Some(PathKind::Directory), vec![]));
    assert_eq!((gone.file(), at_start(&gone)), (None, Ok(BindAction::Make)));
    assert_eq!((there.file(), at_start(&there)), (Some(file(1)), Ok(BindAction::Mount)));
}

#[test]
fn a_link_within_a_durable_directory_may_be_copied_from() {
    let workspace = "/project/state/tasks/t/workspace";
    let within = trace(&format!("{workspace}/f"), None, vec![link(Some(workspace), false)]);
    assert!(within.safe_path(PathUse::Copy, Path::new(STATE)).is_ok());
}

#[test]
fn the_mounts_of_a_sandbox_without_binds_get_their_roles_back() {
    let role = |source: &str, target: &str, read_only| {
        Bind::from_engine(
            HostMount { source: source.into(), target: target.into(), read_only },
            Path::new("/t"),
        )
        .role
    };
    assert_eq!(role("/t/home", "/root", false), BindRole::Durable);
    assert_eq!(role("/a/.git/config", "/workspace/.git/config", true), BindRole::Git);
    assert_eq!(
        [role("/a", "/a", true), role("/a", "/a", false)],
        [BindRole::ReadOnly, BindRole::Writable]
    );
}
