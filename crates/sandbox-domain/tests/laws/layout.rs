//! What is mounted to keep a sandbox from changing what the host will later run or believe.

use std::path::{Path, PathBuf};

use sandbox_domain::mounts::host_facts::HostFacts;
use sandbox_domain::mounts::host_paths::{PathKind, PathLookup, PathTrace, Symlink};
use sandbox_domain::mounts::layout::{
    Arrangement, Layout, ProtectedPaths, paths_of_survey, paths_to_inspect,
};
use sandbox_domain::mounts::mount::MountSource;
use sandbox_domain::mounts::volumes::{ReadOnlyMount, Volume};
use sandbox_domain::plan::RunAs;
use sandbox_domain::repository::mounted::{Location, MountSurvey, RootRepository, Trusted};
use sandbox_domain::runtime::capabilities::Capabilities;
use sandbox_domain::settings::Given;
use sandbox_domain::{ErrorKind, Result};

use crate::samples::{ENGINE, file};

/// A host, and what is asked of it.
#[derive(Default)]
struct Case {
    volumes: &'static [&'static str],
    /// Those of `readonly_dirs` that the user did not name.
    implied: &'static [&'static str],
    /// What exists beside the volumes. A directory ends in `/`, a link in `@`, and what may not be looked at in `?`.
    paths: &'static [&'static str],
    mount_points: &'static [&'static str],
    /// What the git of a repository at `/p` obeys, beside its git directory. With `None` there is no repository.
    obeyed: Option<&'static [&'static str]>,
    settings_file: Option<&'static str>,
    state_dir: Option<&'static str>,
}

impl Case {
    fn trace(&self, path: PathBuf) -> PathTrace {
        let is = |mark: &str| self.paths.contains(&format!("{}{mark}", path.display()).as_str());
        let is_volume =
            self.volumes.iter().any(|volume| volume.starts_with(&format!("{}:", path.display())));
        let found = match () {
            () if is("/") || is("@") || is_volume => PathLookup::Some(PathKind::Directory, file(1)),
            () if is("") => PathLookup::Some(PathKind::File, file(1)),
            () if is("?") => PathLookup::Closed,
            () => PathLookup::Nothing,
        };
        let link = Symlink {
            at: path.clone(),
            target: "elsewhere".into(),
            writable: None,
            trusted: false,
        };
        PathTrace {
            links: Vec::from_iter(is("@").then_some(link)),
            named: path.clone(),
            real: path,
            found,
        }
    }

    fn survey(&self) -> MountSurvey {
        let Some(obeyed) = self.obeyed else { return MountSurvey::default() };
        let location =
            Location { top: Some("/p".into()), own: "/p/.git".into(), shared: "/p/.git".into() };
        let trusted = |path: &&str| Trusted {
            path: path.into(),
            kind: PathKind::Directory,
            is_git_dir: path.ends_with(".git"),
            is_of_a_root: true,
        };
        MountSurvey {
            roots: vec![RootRepository { location, problem: None, alternates: Vec::new() }],
            trusted: ["/p/.git"].iter().chain(obeyed).map(trusted).collect(),
            ..MountSurvey::default()
        }
    }

    /// Each mount of the host's as `target:mode`, and the notices.
    fn lay_out(&self) -> Result<(String, String)> {
        let resolve = |path: &str| Ok(path.into());
        let implied =
            |text| ReadOnlyMount { implied: true, ..ReadOnlyMount::parse(text, resolve).unwrap() };
        let settings = Given {
            volumes: Some(
                self.volumes.iter().map(|text| Volume::parse(text, resolve).unwrap()).collect(),
            ),
            readonly_dirs: Some(self.implied.iter().copied().map(implied).collect()),
            persistent: Some(false),
            ..Given::default()
        }
        .filled();
        let state_dir = Path::new(self.state_dir.unwrap_or("/state"));
        let guarded = ProtectedPaths {
            files: Vec::from_iter(self.settings_file.map(PathBuf::from)),
            state_dir: Some(state_dir.into()),
            ..ProtectedPaths::default()
        };
        let survey = self.survey();
        let host = HostFacts {
            user: None,
            state_dir: state_dir.into(),
            survey: survey.clone(),
            paths: paths_to_inspect(&settings, &guarded)
                .into_iter()
                .chain(paths_of_survey(&survey))
                .map(|path| (path.clone(), self.trace(path)))
                .collect(),
            mount_points: self.mount_points.iter().map(PathBuf::from).collect(),
            ..HostFacts::default()
        };
        let (runtime, mut notices) = (Capabilities::at_best(&ENGINE), Vec::new());
        let layout = Layout {
            group: None,
            private_git: None,
            settings: &settings,
            task: "t",
            guarded: &guarded,
            exec_in_run: false,
            image: &Default::default(),
            run_as: RunAs::Root,
            read_only_root: false,
            is_tmp_size_explicit: false,
            overlay: None,
            root_has_homes: false,
            host: &host,
            runtime: &runtime,
        };
        let Arrangement { mounts, binds, .. } = layout.arrange(&mut notices)?;
        let mut shown = Vec::new();
        for (mount, bind) in mounts.iter().filter(|mount| !mount.is_scratch()).zip(binds) {
            assert_eq!(
                (&bind.target, bind.hidden),
                (&mount.target, mount.source == MountSource::Mask)
            );
            let mode = if mount.read_only { "ro" } else { "rw" };
            shown.push(format!("{}:{}", mount.target, if bind.hidden { "empty" } else { mode }));
        }
        Ok((shown.join(" "), notices.iter().map(|notice| notice.message()).collect()))
    }

    #[track_caller]
    fn gives(self, mounts: &str, notice: &str) {
        let (found, messages) = self.lay_out().unwrap();
        assert_eq!(found, mounts);
        assert!(
            messages.contains(notice) && messages.is_empty() == notice.is_empty(),
            "{messages}"
        );
    }

    #[track_caller]
    fn fails_with(self, kind: ErrorKind) {
        assert_eq!(self.lay_out().unwrap_err().kind(), kind);
    }
}

fn project(paths: &'static [&'static str]) -> Case {
    Case { volumes: &["/p:/w"], paths, ..Case::default() }
}

fn repository(paths: &'static [&'static str], obeyed: &'static [&'static str]) -> Case {
    Case { obeyed: Some(obeyed), ..project(paths) }
}

#[test]
fn a_repository_gets_a_git_directory_of_its_own_that_borrows_the_objects() {
    repository(&["/p/.git/", "/p/.git/objects/", "/p/.git/hooks/"], &[])
        .gives("/w:rw /w/.git:rw /w/.git/hooks:ro /w/.git/host-objects:ro", "");
}

#[test]
fn what_git_obeys_is_read_only_wherever_it_can_be_written_and_its_parents_are_held() {
    let obeying = |obeyed| repository(&["/p/.git/", "/p/a/b/hooks/", "/p/sub/.git"], obeyed);
    obeying(&["/p/a/b/hooks"])
        .gives("/w:rw /w/.git:rw /w/a:rw /w/a/b:rw /w/a/b/hooks:ro", "read-only inside");
    obeying(&["/p/absent/.git"])
        .gives("/w:rw /w/.git:rw /w/absent:rw /w/absent/.git:empty", "read-only inside");
    Case { volumes: &["/p:/w", "/p/sub:/s"], ..obeying(&["/p/sub/.git"]) }
        .gives("/s:rw /s/.git:ro /w:rw /w/.git:rw /w/sub:rw /w/sub/.git:ro", "read-only inside");
}

#[test]
fn what_cannot_be_made_read_only_is_refused() {
    repository(&["/p/.git/", "/p/hooks@"], &["/p/hooks"]).fails_with(ErrorKind::PermissionDenied);
    repository(&["/p/.git/", "/p/hooks?"], &["/p/hooks"]).fails_with(ErrorKind::PermissionDenied);
    repository(&["/p/.git/"], &["/p"]).fails_with(ErrorKind::PermissionDenied);
}

#[test]
fn the_state_directory_is_hidden_and_the_way_to_it_cannot_be_changed() {
    let within = || Case { state_dir: Some("/p/a/b/state"), ..project(&[]) };
    within().gives("/w:rw /w/a:rw /w/a/b:rw /w/a/b/state:empty", "");
    Case { volumes: &["/p:/w:ro"], ..within() }.gives("/w:ro /w/a/b/state:empty", "");
    Case { volumes: &["/p:/w", "/q:/w/a"], ..within() }.gives("/w:rw /w/a:rw", "");
    Case { paths: &["/p/a/b/state@"], ..within() }.fails_with(ErrorKind::InvalidInput);
    Case { state_dir: Some("/p"), ..project(&[]) }.fails_with(ErrorKind::InvalidInput);
    project(&["/state@"]).gives("/w:rw", "");
}

#[test]
fn a_settings_file_in_a_writable_mount_is_read_only_and_cannot_be_moved() {
    Case { settings_file: Some("/p/a/f"), ..project(&["/p/a/f"]) }
        .gives("/w:rw /w/a:rw /w/a/f:ro", "is in use");
}

#[test]
fn a_disk_beneath_a_read_only_mount_is_reported_or_refused() {
    let with = |volumes, mount_points| Case { volumes, mount_points, ..Case::default() };
    with(&["/p:/w:ro"], &["/p/disk"]).gives("/w:ro", "/p/disk");
    with(&["/p:/w:ro"], &["/", "/p", "/pq"]).gives("/w:ro", "");
    with(&["/p:/w:z"], &["/p/disk"]).gives("/w:rw", "");
    with(&["/p:/w:ro,z"], &["/p/disk"]).fails_with(ErrorKind::Unsupported);
}

#[test]
fn two_mounts_never_share_a_target_and_an_implied_one_may_be_missing_in_silence() {
    Case { volumes: &["/p:/w", "/q:/w"], ..Case::default() }.fails_with(ErrorKind::InvalidInput);
    Case { implied: &["/a:/a", "/b:/b"], paths: &["/a/"], ..Case::default() }.gives("/a:ro", "");
}

#[test]
fn a_bind_keeps_the_path_as_it_was_named_beside_where_it_led() {
    let volume = Volume::parse("/link:/w", |path| Ok(path.into())).unwrap();
    let settings =
        Given { volumes: Some([volume].into()), persistent: Some(false), ..Given::default() }
            .filled();
    let way = PathTrace { real: "/real".into(), ..project(&["/link/"]).trace("/link".into()) };
    let host = HostFacts {
        state_dir: "/state".into(),
        paths: [("/link".into(), way)].into(),
        ..HostFacts::default()
    };
    let (guarded, runtime) = (&ProtectedPaths::default(), &Capabilities::at_best(&ENGINE));
    let layout = Layout {
        group: None,
        private_git: None,
        settings: &settings,
        task: "t",
        guarded,
        exec_in_run: false,
        image: &Default::default(),
        run_as: RunAs::Root,
        read_only_root: false,
        is_tmp_size_explicit: false,
        overlay: None,
        root_has_homes: false,
        host: &host,
        runtime,
    };
    let binds = layout.arrange(&mut Vec::new()).unwrap().binds;
    assert_eq!((binds[0].named.to_str(), binds[0].real.to_str()), (Some("/link"), Some("/real")));
}
