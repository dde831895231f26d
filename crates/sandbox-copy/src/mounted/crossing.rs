//! One pass between a mounted repository and the sandbox's own git directory, as the domain plans it.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use sandbox_domain::ports::{Crossed, CrossingRequest, HostAccess};
use sandbox_domain::repository::config::{Filter, Setting};
use sandbox_domain::repository::crossing::{self, Crossing, GitState, Side, Target};
use sandbox_domain::repository::index::{IndexChanges, SUBMODULE};
use sandbox_domain::repository::mounted::BORROWED_OBJECTS;
use sandbox_domain::repository::refs::{BRANCHES, Head, NOTES, ObjectId, RefMap, TAGS};
use sandbox_domain::working_copy::{InnerPath, VersionKind, listed};
use sandbox_domain::{Error, ErrorKind, Notice, NoticeKind, Result};
use sandbox_fs::fingerprint;
use sandbox_protocol::blocking::BlockingRequest;

use super::seen::Seen;
use super::{operation, survey};
use crate::contents::Pool;
use crate::git::command::Git;
use crate::git::in_sandbox::SandboxGit;
use crate::git::lfs;
use crate::git::packs::{self, Wanted};
use crate::git::repository::{self, Repository};
use crate::git::seed::Seeder;
use crate::git::state::{self, ListedRefs};
use crate::sandbox::dir::{Guest, SandboxDir};
use crate::sandbox::listing::inner_path;
use crate::small_file::read_small_file;

/// Only we write this file, so a git directory that lacks it is not the one that was last seen.
const ALTERNATES: &str = "objects/info/alternates";
/// An editor's `git status` holds the index's lock for a moment.
const RETRY_DELAYS_MS: [u64; 4] = [20, 50, 200, 500];

struct Pass<'a> {
    host: HostAccess<'a>,
    repository: Repository,
    git: SandboxGit<'a>,
    dir: SandboxDir<'a>,
    has_index: bool,
    hidden: Vec<InnerPath>,
    crossed: Crossed,
}

pub fn cross(request: CrossingRequest<'_>, host: HostAccess<'_>, guest: &Guest) -> Result<Crossed> {
    let mounted = request.repository;
    let repository = repository::open(mounted.on_host.clone(), host)?;
    let Repository { location, config, .. } = &repository;
    let inner = |path: &std::path::PathBuf| {
        InnerPath::new(path.strip_prefix(location.dir()).ok()?.as_os_str().as_bytes())
    };
    let top = mounted.top.as_ref().unwrap_or(&mounted.git_dir);
    let mut pass = Pass {
        has_index: location.top.is_some() && (!config.is_bare() || location.own != location.shared),
        hidden: request.hidden.iter().filter_map(inner).collect(),
        git: SandboxGit { guest, top: top.into(), git_dir: (&mounted.git_dir).into() },
        dir: SandboxDir { guest, dir: &mounted.git_dir },
        crossed: Crossed::default(),
        repository,
        host,
    };
    let mut seen = Seen::decode(request.seen);
    let result = pass.run(&mut seen, request.changed);
    *request.seen = seen.map(|seen| seen.encode()).unwrap_or_default();
    result.map(|()| pass.crossed)
}

fn retrying(step: impl Fn() -> Result<()>) -> Result<()> {
    for delay in RETRY_DELAYS_MS {
        match step() {
            Err(error) if error.message().contains(".lock") => {
                std::thread::sleep(Duration::from_millis(delay))
            }
            result => return result,
        }
    }
    step()
}

impl Pass<'_> {
    fn run(
        &mut self,
        seen: &mut Option<Seen>,
        [host_changed, sandbox_changed]: [bool; 2],
    ) -> Result<()> {
        let markers = [inner_path(b"HEAD")?, inner_path(ALTERNATES.as_bytes())?];
        let found = self.dir.fetch(
            &markers.each_ref().map(|path| (path, VersionKind::File, None)),
            &Pool::default(),
        )?;
        if found[0].is_none() {
            return self.seed(seen);
        }
        if found[1].is_none() {
            *seen = None;
            let alternates = format!("../{BORROWED_OBJECTS}\n");
            self.write(|seeder| seeder.text(ALTERNATES, alternates.as_bytes()))?;
        }
        match self.exchange(seen, host_changed, sandbox_changed) {
            Err(error)
                if error.kind() == ErrorKind::NotFound && self.git.read(&["version"]).is_err() => {}
            result => return result,
        }
        // With no git in the image, the host's changes can still be written as files, unless they would cover the sandbox's.
        if !sandbox_changed || seen.is_none() {
            return self.seed(seen);
        }
        Err(Error::unsupported(
            "something changed the sandbox's git directory, and the image has no git to read it",
            "install git there",
        ))
    }

    fn write(
        &self,
        parts: impl FnOnce(&mut Seeder<'_, Box<dyn BlockingRequest>>) -> Result<()>,
    ) -> Result<()> {
        self.dir.unpack(|writer| {
            parts(&mut Seeder {
                host: self.host,
                repository: &self.repository,
                writer,
                at: "".into(),
            })
        })
    }

    /// Writes the sandbox's git directory from the host's.
    fn seed(&mut self, seen: &mut Option<Seen>) -> Result<()> {
        let listed_refs = state::read_refs_and_notes(&self.repository.git)?;
        let symbolic = listed_refs.symbolic.clone();
        let (host, left_alone) = self.host_state(listed_refs)?;
        let refs = ListedRefs { refs: host.refs.clone(), symbolic, has_stash: false };
        let (settings, operation) =
            (self.settings(), operation::on_host(&self.repository.location.own));
        self.write(|seeder| {
            seeder.settings(settings.clone())?;
            seeder.excludes(self.hidden_patterns())?;
            seeder.refs(&refs, &host.refs.named, &host.stash)?;
            seeder.text(ALTERNATES, format!("../{BORROWED_OBJECTS}\n").as_bytes())?;
            seeder
                .index(left_alone.keys().map(InnerPath::as_bytes).collect(), Default::default())?;
            seeder.operation()?;
            seeder.head(&host.refs.head)
        })?;
        let filtered: Vec<_> = left_alone.keys().filter(|path| !self.is_hidden(path)).collect();
        if !filtered.is_empty() {
            let message = format!(
                "these are under a git filter, so git in the sandbox leaves them alone: {}",
                listed(&filtered, ", ")
            );
            self.crossed.notices.push(
                Notice::new(NoticeKind::Protected, message).with_hint("commit them on the host"),
            );
        }
        let (plain_files, obeyed) = (self.plain_files()?, self.obeyed(&host)?);
        self.crossed.needs_survey = seen.as_ref().is_some_and(|seen| seen.obeyed != obeyed);
        self.crossed.is_seeded = true;
        *seen =
            Some(Seen { sandbox: host.clone(), host, settings, operation, plain_files, obeyed });
        Ok(())
    }

    fn settings(&self) -> Vec<Setting> {
        self.repository.config.for_mount(!self.has_index)
    }

    fn has_filters(&self) -> bool {
        self.repository.config.filters().iter().any(|name| *name != "lfs")
    }

    fn is_hidden(&self, path: &InnerPath) -> bool {
        self.hidden.iter().any(|hidden| path.is_within(hidden))
    }

    /// Git refuses to add what covers a hidden file.
    fn hidden_patterns(&self) -> Vec<u8> {
        let escaped = |byte: &u8| {
            b"*?[\\ ".contains(byte).then_some(b'\\').into_iter().chain([if *byte == b'\n' {
                b'?'
            } else {
                *byte
            }])
        };
        let line = |path: &InnerPath| {
            [b'/']
                .into_iter()
                .chain(path.as_bytes().iter().flat_map(escaped))
                .chain([b'\n'])
                .collect::<Vec<_>>()
        };
        self.hidden.iter().flat_map(line).collect()
    }

    fn obeyed(&self, host: &GitState) -> Result<u64> {
        let obeyed: Vec<_> = survey::obeyed_by(&self.repository, self.host)
            .into_iter()
            .map(|(path, _)| path)
            .collect();
        Ok(fingerprint::of((
            obeyed,
            survey::submodules_of(&self.repository.location, &host.index)?,
        )))
    }

    /// The host's state as the sandbox is to have it, and the entries that its git must leave alone: hidden and filtered files.
    fn host_state(&self, listed: ListedRefs) -> Result<(GitState, IndexChanges)> {
        let mut host = state::read_state(&self.repository.git, listed, self.has_index)?;
        let mut filters = self
            .repository
            .filters(self.has_filters().then(|| host.index.paths()).into_iter().flatten())?;
        filters.retain(|_, filter| *filter != Filter::Lfs);
        let mut left_alone = IndexChanges::new();
        if !filters.is_empty() || !self.hidden.is_empty() {
            left_alone = host.index.entries(|path| {
                filters.contains_key(path)
                    || InnerPath::new(path).is_some_and(|it| self.is_hidden(&it))
            })?;
            left_alone.retain(|_, entries| entries.iter().all(|entry| entry.stage == 0));
            left_alone.values_mut().flatten().for_each(|entry| entry.skips_worktree = true);
            host.index = host.index.with(&left_alone);
        }
        Ok((host, left_alone))
    }

    fn exchange(
        &mut self,
        seen: &mut Option<Seen>,
        host_changed: bool,
        sandbox_changed: bool,
    ) -> Result<()> {
        let sandbox = match seen {
            Some(seen) if !sandbox_changed => seen.sandbox.clone(),
            _ => state::read_state(
                &self.git,
                state::read_refs_and_notes(&self.git)?,
                self.has_index,
            )?,
        };
        let host = match seen {
            Some(seen) if !host_changed => seen.host.clone(),
            _ => self.host_state(state::read_refs_and_notes(&self.repository.git)?)?.0,
        };
        let seen = seen.get_or_insert_with(|| {
            let (mut start, operation) = (sandbox.clone(), (0, BTreeSet::new()));
            (start.refs.named, start.stash) = (RefMap::new(), Vec::new());
            Seen {
                host: start.clone(),
                sandbox: start,
                settings: Vec::new(),
                operation,
                plain_files: 0,
                obeyed: 0,
            }
        });
        if host_changed {
            self.pass_on_settings(seen)?;
            let obeyed = self.obeyed(&host)?;
            self.crossed.needs_survey = std::mem::replace(&mut seen.obeyed, obeyed) != obeyed;
        }
        let mut in_use = BTreeSet::new();
        if sandbox.refs != seen.sandbox.refs
            && self.repository.location.shared.join("worktrees").exists()
        {
            in_use = state::read_branches_in_use(&self.repository.git)?;
        }
        let mut plan = crossing::plan(
            Side { seen: &seen.host, now: &host },
            Side { seen: &seen.sandbox, now: &sandbox },
            &in_use,
        )?;
        // The sandbox cannot know what such a file should be staged as.
        let is_left_alone = |path: &InnerPath| self.has_filters() || self.is_hidden(path);
        plan.host.index.retain(|path, entries| {
            !(is_left_alone(path) && entries.iter().any(|it| it.skips_worktree))
        });
        if sandbox_changed {
            let autostashes = operation::new_autostashes(&self.repository, &self.dir)?;
            autostashes.into_iter().try_for_each(|id| plan.keep_autostash(id))?;
        }
        self.receive(&plan, &host, &seen.sandbox)?;

        // Each part is noted once both sides have it, so that a failure of the next is not taken for a clash.
        let writer = self.repository.writer();
        state::set_refs(&writer, &self.to_keep(&plan, &host)?)?;
        write_refs(&writer, &host, &plan.host)?;
        write_refs(&self.git, &sandbox, &plan.sandbox)?;
        self.crossed.notices.append(&mut plan.notices);
        let uses_sha256 = self.repository.config.uses_sha256();
        for (seen, target) in [(&mut seen.host, &plan.host), (&mut seen.sandbox, &plan.sandbox)] {
            (seen.refs, seen.stash) = (target.refs.clone(), target.stash.clone());
        }
        retrying(|| state::write_index(&writer, &plan.host.index, uses_sha256))?;
        retrying(|| state::write_index(&self.git, &plan.sandbox.index, uses_sha256))?;
        (seen.host, seen.sandbox) =
            (plan.host.applied_to(&host), plan.sandbox.applied_to(&sandbox));
        let notice = operation::cross(self.host, &self.repository, &self.dir, &mut seen.operation)?;
        self.crossed.notices.extend(notice);
        Ok(())
    }

    /// Gives the sandbox the settings that the host has changed, and leaves those that a command has added.
    fn pass_on_settings(&self, seen: &mut Seen) -> Result<()> {
        let settings = self.settings();
        let values = |all: &'_ [Setting], key: &str| {
            all.iter().filter(|it| it.key == key).map(|it| it.value.clone()).collect::<Vec<_>>()
        };
        let keys: BTreeSet<&str> =
            settings.iter().chain(&seen.settings).map(|setting| &*setting.key).collect();
        for key in
            keys.into_iter().filter(|key| values(&settings, key) != values(&seen.settings, key))
        {
            self.git.ask(&["config", "--unset-all", "--", key])?;
            values(&settings, key).iter().try_for_each(|value| {
                self.git.read(&["config", "--add", "--", key, value]).map(drop)
            })?;
        }
        seen.settings = settings;
        let files = self.plain_files()?;
        if seen.plain_files != files {
            self.dir.remove([b"shallow".into()])?;
            self.write(|seeder| {
                seeder.shallow().and_then(|()| seeder.excludes(self.hidden_patterns()))
            })?;
            seen.plain_files = files;
        }
        Ok(())
    }

    /// A hash of what the sandbox gets as plain files: what to ignore, and where the history ends.
    fn plain_files(&self) -> Result<u64> {
        let read = |name| {
            read_small_file(&self.host.ways.resolve(&self.repository.location.shared.join(name))?)
        };
        Ok(fingerprint::of((&self.hidden, read("info/exclude")?, read("shallow")?)))
    }

    /// Gives the host every object that its part of `plan` needs.
    fn receive(&self, plan: &Crossing, host: &GitState, earlier: &GitState) -> Result<()> {
        let (target, mut wanted) = (&plan.host, BTreeSet::new());
        let mut want = |id: &ObjectId, kind, owner: String| {
            wanted.insert(Wanted { id: id.clone(), kind, owner })
        };
        for (name, id) in target
            .refs
            .named
            .iter()
            .chain(&plan.kept)
            .filter(|(name, id)| host.refs.named.get(name) != Some(id))
        {
            want(
                id,
                (name.is_in(BRANCHES) || name.is_in(NOTES)).then_some("commit"),
                name.to_string(),
            );
        }
        if let (Head::Detached(id), true) = (&target.refs.head, target.refs.head != host.refs.head)
        {
            want(id, Some("commit"), "HEAD".into());
        }
        for entry in target.stash.iter().filter(|entry| !host.stash.contains(entry)) {
            want(&entry.id, Some("commit"), "the stash".into());
        }
        for (path, entries) in &target.index {
            entries
                .iter()
                .filter(|entry| entry.mode != SUBMODULE)
                .for_each(|entry| _ = want(&entry.id, Some("blob"), path.to_string()));
        }
        // A listing leaves out a ref that git cannot read, which must not pass for one that was deleted.
        if host.refs.named.keys().any(|name| !target.refs.named.contains_key(name)) {
            self.git.read(&[
                "rev-list",
                "--no-walk",
                "--quiet",
                "--branches",
                "--tags",
                "--glob=refs/notes",
            ])?;
        }
        if !wanted.is_empty() && self.repository.config.filter("lfs") == Filter::Lfs {
            lfs::receive(&self.repository, &self.git)?;
        }
        packs::receive(&self.repository, &self.git, &wanted, earlier.refs.tips())
    }

    /// The refs that keep all reachable which `plan` would otherwise take from the host.
    fn to_keep(&self, plan: &Crossing, host: &GitState) -> Result<RefMap> {
        let mut kept = plan.host.replaced(host)?;
        if !kept.is_empty() {
            let lost =
                packs::commits_not_in(&self.repository.git, kept.values(), plan.host.refs.tips())?;
            let tags: BTreeSet<_> = host
                .refs
                .named
                .iter()
                .filter(|(name, _)| name.is_in(TAGS))
                .map(|(_, id)| id)
                .collect();
            kept.retain(|_, id| lost.contains(id) || tags.contains(id));
        }
        kept.extend(plan.kept.clone());
        Ok(kept)
    }
}

fn write_refs(git: &dyn Git, now: &GitState, target: &Target) -> Result<()> {
    state::write_refs(git, &now.refs.named, &target.refs.named)?;
    state::write_stash(git, &now.stash, &target.stash)?;
    if target.refs.head == now.refs.head {
        Ok(())
    } else {
        state::write_head(git, &target.refs.head)
    }
}
