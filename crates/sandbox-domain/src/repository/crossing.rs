//! What passes between a mounted repository and the sandbox's own git directory.
//!
//! Each side is compared with how it was last seen. What one side changed goes to the other. If both changed
//! the same thing, the host's stays.
//!
//! A branch that another worktree has checked out does not move either, and the sandbox's is kept under
//! `refs/sandbox/`. What is kept there stays until the user deletes the ref.
//!
//! Other refs, such as those that `git fetch` makes, stay in the sandbox. Its git directory only borrows the host's
//! objects, so the host's `git gc` may break such a ref if it leads to a commit that the host has dropped.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::index::{Index, IndexChanges, IndexEntry, SUBMODULE};
use super::refs::{BRANCHES, Head, NOTES, ObjectId, RefMap, RefName, Refs, STASH, Stashed, TAGS};
use crate::working_copy::{InnerPath, listed};
use crate::{Error, Notice, NoticeKind, Result};

/// Where the host keeps a sandbox's ref that clashed with its own.
const CLASHED: &str = "refs/sandbox/";
/// Where it keeps what a sandbox's change to a ref would have left unreachable.
const REPLACED: &str = "refs/sandbox/replaced/";

const BOTH_CHANGED: &str = "both the host and the sandbox changed";
const IN_USE: &str = "another worktree has checked out";
const FAILED: &str = "git's state did not pass";

/// All of a repository that crosses.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GitState {
    pub refs: Refs,
    pub stash: Vec<Stashed>,
    pub index: Index,
}

/// One side, as it was last seen and as it is.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub seen: &'a GitState,
    pub now: &'a GitState,
}

/// What one side is to become.
#[derive(Debug, PartialEq)]
pub struct Target {
    pub refs: Refs,
    pub stash: Vec<Stashed>,
    pub index: IndexChanges,
}

#[derive(Debug)]
pub struct Crossing {
    pub host: Target,
    pub sandbox: Target,
    /// The refs that the host gets in the place of those that clashed.
    pub kept: RefMap,
    pub notices: Vec<Notice>,
}

impl Target {
    fn unchanged(now: &GitState) -> Self {
        Self { refs: now.refs.clone(), stash: now.stash.clone(), index: IndexChanges::new() }
    }

    pub fn changes(&self, now: &GitState) -> bool {
        *self != Self::unchanged(now)
    }

    /// The state that `now` becomes.
    pub fn applied_to(self, now: &GitState) -> GitState {
        GitState { index: now.index.with(&self.index), refs: self.refs, stash: self.stash }
    }

    /// What the refs and the stash of `now` lead to and this target's do not, each under a name that would keep it.
    pub fn replaced(&self, now: &GitState) -> Result<RefMap> {
        let moved =
            now.refs.named.iter().filter(|(name, id)| self.refs.named.get(name) != Some(id));
        let mut replaced: Vec<_> = moved.map(|(name, id)| (name.clone(), id)).collect();
        for Stashed { id, .. } in now.stash.iter().filter(|entry| !self.stash.contains(entry)) {
            replaced.push((RefName::parse(STASH.as_bytes())?, id));
        }
        if let Head::Detached(id) = &now.refs.head
            && self.refs.head != now.refs.head
        {
            replaced.push((RefName::parse(b"refs/HEAD")?, id));
        }
        Ok(replaced
            .into_iter()
            .map(|(name, id)| (name.keeping(REPLACED, id), id.clone()))
            .collect())
    }
}

/// `in_use` are the branches that the host's other worktrees have checked out, which must not move under them.
pub fn plan(host: Side<'_>, sandbox: Side<'_>, in_use: &BTreeSet<RefName>) -> Result<Crossing> {
    let mut crossing = Crossing {
        host: Target::unchanged(host.now),
        sandbox: Target::unchanged(sandbox.now),
        kept: RefMap::new(),
        notices: Vec::new(),
    };
    crossing.cross_refs(host, sandbox, in_use);
    crossing.cross_head(host, sandbox, in_use)?;
    crossing.cross_stash(host, sandbox);
    crossing.cross_index(host, sandbox)?;
    Ok(crossing)
}

impl Side<'_> {
    fn changed_refs(&self) -> BTreeSet<&RefName> {
        let (seen, now) = (&self.seen.refs.named, &self.now.refs.named);
        seen.keys().chain(now.keys()).filter(|name| seen.get(name) != now.get(name)).collect()
    }
}

fn set(refs: &mut Refs, name: &RefName, id: Option<&ObjectId>) {
    match id {
        Some(id) => refs.named.insert(name.clone(), id.clone()),
        None => refs.named.remove(name),
    };
}

impl Crossing {
    /// Has the host keep the uncommitted work that an operation in the sandbox has put aside.
    pub fn keep_autostash(&mut self, id: ObjectId) -> Result<()> {
        let kept = RefName::parse(b"refs/autostash")?.keeping(CLASHED, &id);
        let message =
            format!("git in the sandbox has put uncommitted work aside, which is kept as {kept}");
        let hint =
            "finish or abort the merge or rebase there, or give that name to `git stash apply`";
        self.notices.push(Notice::new(NoticeKind::Unmerged, message).with_hint(hint));
        self.kept.insert(kept, id);
        Ok(())
    }

    fn cross_refs(&mut self, host: Side<'_>, sandbox: Side<'_>, in_use: &BTreeSet<RefName>) {
        let (hosts, sandboxs) = (&host.now.refs.named, &sandbox.now.refs.named);
        let changed_on_host = host.changed_refs();
        for name in &changed_on_host {
            set(&mut self.sandbox.refs, name, hosts.get(name));
        }
        for name in sandbox.changed_refs() {
            let id = sandboxs.get(name);
            let is_blocked = id.is_some()
                && changed_on_host
                    .iter()
                    .any(|other| hosts.contains_key(other) && other.is_in_the_way_of(name));
            if ![BRANCHES, TAGS, NOTES].iter().any(|kind| name.is_in(kind)) || id == hosts.get(name)
            {
                continue;
            }
            if !changed_on_host.contains(name) && !is_blocked && !in_use.contains(name) {
                set(&mut self.host.refs, name, id);
                continue;
            }
            set(&mut self.sandbox.refs, name, hosts.get(name));
            self.keep(name, id, if in_use.contains(name) { IN_USE } else { BOTH_CHANGED });
        }
    }

    fn keep(&mut self, name: &RefName, id: Option<&ObjectId>, why: &str) {
        let mut message = format!("{why} {name}, and the host's stays");
        if let Some(id) = id {
            let kept = name.keeping(CLASHED, id);
            message += &format!(". The sandbox's is kept as {kept}");
            self.kept.insert(kept, id.clone());
        }
        self.notices.push(Notice::new(NoticeKind::Unmerged, message));
    }

    fn cross_head(
        &mut self,
        host: Side<'_>,
        sandbox: Side<'_>,
        in_use: &BTreeSet<RefName>,
    ) -> Result<()> {
        let (hosts, sandboxs) = (&host.now.refs.head, &sandbox.now.refs.head);
        let has_moved = *sandboxs != sandbox.seen.refs.head;
        if *hosts != host.seen.refs.head {
            self.sandbox.refs.head = hosts.clone();
            if let (Head::Detached(id), true) = (sandboxs, has_moved && hosts != sandboxs) {
                self.keep(&RefName::parse(b"refs/HEAD")?, Some(id), BOTH_CHANGED);
            }
        } else if let (Head::Branch(name), Some(id)) = (sandboxs, sandbox.now.refs.commit())
            && has_moved
            && in_use.contains(name)
        {
            let message = format!("{IN_USE} {name}, so HEAD is detached on both sides");
            self.notices.push(Notice::new(NoticeKind::NotCarried, message));
            self.host.refs.head = Head::Detached(id.clone());
            self.sandbox.refs.head = Head::Detached(id.clone());
        } else if has_moved {
            self.host.refs.head = sandboxs.clone();
        }
        Ok(())
    }

    /// Both get all that either has pushed, and lose all that either has dropped.
    fn cross_stash(&mut self, host: Side<'_>, sandbox: Side<'_>) {
        let has = |stash: &[Stashed], entry: &Stashed| stash.iter().any(|it| it.id == entry.id);
        let is_new =
            |entry: &&Stashed| !has(&sandbox.seen.stash, entry) && !has(&host.now.stash, entry);
        let stays =
            |entry: &&Stashed| !has(&sandbox.seen.stash, entry) || has(&sandbox.now.stash, entry);
        let stash =
            sandbox.now.stash.iter().filter(is_new).chain(host.now.stash.iter().filter(stays));
        self.host.stash = stash.cloned().collect();
        self.sandbox.stash = self.host.stash.clone();
    }

    fn cross_index(&mut self, host: Side<'_>, sandbox: Side<'_>) -> Result<()> {
        self.sandbox.index = host.now.index.changes_since(&host.seen.index)?;
        let mut staged = sandbox.now.index.changes_since(&sandbox.seen.index)?;
        staged.retain(|path, _| !self.sandbox.index.contains_key(path));
        if staged.is_empty() {
            return Ok(());
        }
        let paths: BTreeSet<&[u8]> = staged.keys().map(InnerPath::as_bytes).collect();
        let on_host = host.now.index.entries(|path| paths.contains(path))?;
        let mut refused = Vec::new();
        for (path, entries) in &staged {
            let hosts = on_host.get(path).map_or(&[][..], Vec::as_slice);
            let is_submodule =
                |entries: &[IndexEntry]| entries.iter().any(|it| it.mode == SUBMODULE);
            if is_submodule(entries) && !is_submodule(hosts) {
                refused.push(path);
            } else if !IndexEntry::stage_the_same(entries, hosts) {
                // With that flag, a sandbox could hide its edits from the host's `git status`.
                let skips_worktree = hosts.iter().any(|entry| entry.skips_worktree);
                let entries = entries.iter().map(|it| IndexEntry { skips_worktree, ..it.clone() });
                self.host.index.insert(path.clone(), entries.collect());
            }
        }
        if !refused.is_empty() {
            let message = format!(
                "these new submodules were kept out of your index, since your git would run what their config names: {}",
                listed(&refused, ", ")
            );
            self.notices.push(Notice::new(NoticeKind::NotCarried, message));
        }
        Ok(())
    }
}

/// The notice for a rebase or the like that a command has begun and not finished.
pub fn unfinished_operation() -> Notice {
    let message =
        "a rebase or the like is under way in the sandbox, and your own git cannot continue it";
    Notice::new(NoticeKind::NotCarried, message).with_hint("finish or abort it there")
}

/// The notice for a crossing that failed. The command's own result stands.
pub fn failed(repository: &std::path::Path, error: &Error) -> Notice {
    let message = format!("{FAILED} between the sandbox and {}: {error}", repository.display());
    Notice::new(NoticeKind::NotCarried, message).with_hint(error.remedy())
}

pub fn is_failure(notice: &Notice) -> bool {
    notice.message().starts_with(FAILED)
}
