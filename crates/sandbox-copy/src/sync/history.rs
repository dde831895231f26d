//! Bringing the user's later commits into the copy's repository.

use std::collections::BTreeSet;

use sandbox_domain::ports::CopySource;
use sandbox_domain::repository::index::{IndexChanges, SUBMODULE};
use sandbox_domain::repository::refs::{
    BRANCHES, HOST_BRANCHES, Head, ObjectId, RefName, Refs, TAGS, lines,
};
use sandbox_domain::working_copy::three_way::{Step, Verdict};
use sandbox_domain::working_copy::{Contents, InnerPath, VersionKind};
use sandbox_domain::{ErrorKind, Notice, NoticeKind, Result};

use crate::baseline::{Baseline, Followed};
use crate::contents::Pool;
use crate::copy_in::{PackedRepository, git_dir_of};
use crate::errors::bad_reply;
use crate::git::command::{Git, fields};
use crate::git::in_sandbox::SandboxGit;
use crate::git::packs;
use crate::git::state::{read_index, read_refs, write_head, write_index, write_refs};
use crate::host::checkouts::Checkout;
use crate::host::listing::HostListing;
use crate::sandbox::dir::SandboxDir;
use crate::sandbox::listing::inner_path;
use crate::small_file::read_small_file;

pub enum Taken {
    All,
    /// The image has no git, or the notice says why that failed.
    Nothing(Option<Notice>),
}

/// Updates the copy of one repository, whose files `steps` have just updated.
pub fn take(
    source: &CopySource<'_>,
    checkout: &Checkout,
    listing: &HostListing,
    steps: &[Step],
    baseline: &mut Baseline,
    copy: &SandboxDir<'_>,
) -> Result<Taken> {
    let last = baseline.followed(checkout.top.as_ref()).cloned();
    if last.as_ref().is_some_and(|last| last.fingerprint == checkout.repository.fingerprint) {
        return Ok(Taken::All);
    }
    let (pool, in_git_dir) = (Pool::default(), |name: &[u8]| {
        inner_path(name).map(|it| it.beneath(checkout.top.as_ref()))
    });
    let (head, shallow) = (in_git_dir(b".git/HEAD")?, in_git_dir(b".git/shallow")?);
    let found =
        copy.fetch(&[&head, &shallow].map(|path| (path, VersionKind::File, None)), &pool)?;
    let followed = if found[0].is_none() {
        let packed = PackedRepository::of(source, checkout)?;
        copy.unpack(|writer| packed.seed(source, checkout, listing, writer))?
    } else {
        extend_shallow(checkout, found[1].map(|it| pool.text(&it)).transpose()?.flatten(), copy)?;
        let fetch = Fetch {
            checkout,
            sandbox: SandboxGit::at(copy, checkout.top.as_ref()),
            last: last.as_ref(),
        };
        match fetch.run(steps) {
            Ok(followed) => followed,
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Taken::Nothing(None)),
            Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Corrupt) => {
                let message =
                    format!("the files are synced, but your commits were not fetched: {error}");
                return Ok(Taken::Nothing(Some(
                    Notice::new(NoticeKind::NotCarried, message).with_hint(error.remedy()),
                )));
            }
            Err(error) => return Err(error),
        }
    };
    baseline.follow(followed);
    baseline.commit(Vec::new()).map(|()| Taken::All)
}

/// Tells the copy of each commit at which the host's history ends, or it would miss the parents of a new one.
fn extend_shallow(
    checkout: &Checkout,
    copys: Option<Vec<u8>>,
    copy: &SandboxDir<'_>,
) -> Result<()> {
    let hosts =
        read_small_file(&checkout.repository.location.shared.join("shallow"))?.unwrap_or_default();
    let copys = copys.unwrap_or_default();
    let mut ends: BTreeSet<_> = lines(&copys).collect();
    let known = ends.len();
    ends.extend(lines(&hosts));
    if ends.len() == known {
        return Ok(());
    }
    let text: Vec<u8> = ends.into_iter().flat_map(|line| [line, b"\n"].concat()).collect();
    copy.unpack(|writer| {
        writer.text(&git_dir_of(checkout).join("shallow"), &text).map_err(bad_reply)
    })
}

struct Fetch<'a> {
    checkout: &'a Checkout,
    sandbox: SandboxGit<'a>,
    last: Option<&'a Followed>,
}

impl Fetch<'_> {
    fn run(&self, steps: &[Step]) -> Result<Followed> {
        let (repository, sandbox) = (&self.checkout.repository, &self.sandbox);
        let (hosts, copys) = (read_refs(&repository.git)?.refs, read_refs(sandbox)?.refs);
        let mut wanted = copys.named.clone();
        wanted.retain(|name, _| !name.is_in(HOST_BRANCHES));
        wanted.extend(hosts.as_remote_branches());
        for (name, id) in hosts.named.iter().filter(|(name, _)| name.is_in(TAGS)) {
            wanted.entry(name.clone()).or_insert_with(|| id.clone());
        }
        // On top of the host's commit, a file that lacks its change would take that change back.
        let has_all = steps.iter().all(|step| step.verdict != Verdict::Conflict);
        let follows = has_all && self.may_follow(&hosts, &copys)?;
        if let (true, Head::Branch(name), Some(commit)) = (follows, &hosts.head, hosts.commit()) {
            wanted.insert(name.clone(), commit.clone());
        }
        // One that the host has deleted may be where a new one must go.
        let added: Vec<_> =
            wanted.keys().filter(|name| !copys.named.contains_key(name)).cloned().collect();
        wanted.retain(|name, _| {
            hosts.named.contains_key(name)
                || name.is_in(BRANCHES)
                || added.contains(name)
                || !added.iter().any(|new| new.is_in_the_way_of(name))
        });

        let index = if follows { self.index_to_follow(&copys)? } else { self.new_files(steps)? };
        let mut objects: BTreeSet<_> = wanted
            .iter()
            .filter(|(name, id)| copys.named.get(name) != Some(id))
            .map(|(_, id)| id)
            .collect();
        objects.extend(hosts.commit().filter(|_| follows));
        objects.extend(
            index.values().flatten().filter(|entry| entry.mode != SUBMODULE).map(|entry| &entry.id),
        );
        packs::send(repository, sandbox, &objects, copys.tips())?;
        // In this order, a call that was cut off still finds that the copy may follow.
        write_index(sandbox, &index, repository.config.uses_sha256())?;
        write_refs(sandbox, &copys.named, &wanted)?;
        if follows && hosts.head != copys.head {
            write_head(sandbox, &hosts.head)?;
        }
        if let Some(last) = self.last.filter(|_| !has_all) {
            return Ok(last.clone());
        }
        let (top, commit) = (self.checkout.top.clone(), hosts.commit().cloned());
        Ok(Followed { top, commit, head: hosts.head, fingerprint: repository.fingerprint })
    }

    /// Whether the copy is still where it was put, and so would lose no commit by going where the host is.
    fn may_follow(&self, hosts: &Refs, copys: &Refs) -> Result<bool> {
        let is_where_it_was_put =
            self.last.is_some_and(|last| last.head == copys.head) || hosts.head == copys.head;
        let is_hosts = |id: &ObjectId, branch: Option<&RefName>| -> Result<bool> {
            let as_fetched =
                branch.and_then(|name| copys.named.get(&name.moved(BRANCHES, HOST_BRANCHES)?));
            if Some(id) == as_fetched || Some(id) == self.last.and_then(|last| last.commit.as_ref())
            {
                return Ok(true);
            }
            let Some(commit) = hosts.commit() else { return Ok(false) };
            Ok(self
                .checkout
                .repository
                .git
                .ask(&["merge-base", "--is-ancestor", id.as_str(), commit.as_str()])?
                .is_some())
        };
        for head in [&copys.head, &hosts.head] {
            let (branch, id) = match head {
                Head::Branch(name) => (Some(name), copys.named.get(name)),
                Head::Detached(id) => (None, Some(id).filter(|_| *head == copys.head)),
            };
            if !is_where_it_was_put || !id.map_or(Ok(true), |id| is_hosts(id, branch))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// What makes the copy's index the host's, but for what the sandbox alone has staged.
    fn index_to_follow(&self, copys: &Refs) -> Result<IndexChanges> {
        let (hosts, copys_index) =
            (read_index(&self.checkout.repository.git)?, read_index(&self.sandbox)?);
        let mut changes = hosts.changes_since(&copys_index)?;
        if !changes.is_empty() && copys.commit().is_some() {
            let staged = self.sandbox.read(&[
                "diff-index",
                "--cached",
                "--raw",
                "-z",
                "--no-renames",
                "--no-abbrev",
                "HEAD",
                "--",
            ])?;
            let mut fields = fields(&staged);
            while let Some((about, path)) = fields.next().zip(fields.next()) {
                let committed = about
                    .split(|byte| *byte == b' ')
                    .nth(2)
                    .filter(|id| id.iter().any(|digit| *digit != b'0'));
                if changes.get(path).is_some_and(|hosts| {
                    hosts.first().map(|it| it.id.as_str().as_bytes()) == committed
                }) {
                    changes.remove(path);
                }
            }
        }
        let was_skipped = copys_index.entries(|path| changes.contains_key(path))?;
        let filters = self.checkout.repository.filters(changes.keys().map(InnerPath::as_bytes))?;
        for (path, entries) in changes.iter_mut().filter(|(path, _)| filters.contains_key(*path)) {
            let is_plain_text =
                was_skipped.get(path).is_some_and(|old| old.iter().any(|it| it.skips_worktree));
            entries.iter_mut().for_each(|entry| entry.skips_worktree |= is_plain_text);
        }
        Ok(changes)
    }

    /// The host's entries for the tracked files that are new to the copy. Untracked there, they would stop a rebase.
    fn new_files(&self, steps: &[Step]) -> Result<IndexChanges> {
        let is_new = |step: &&Step| step.write().is_some_and(|write| write.before.is_none());
        let names: BTreeSet<_> = steps
            .iter()
            .filter(is_new)
            .map(|step| self.checkout.name_of(&step.difference.path))
            .collect();
        if names.is_empty() {
            return Ok(IndexChanges::new());
        }
        read_index(&self.checkout.repository.git)?.entries(|name| names.contains(name))
    }
}
