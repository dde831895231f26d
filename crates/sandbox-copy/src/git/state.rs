//! Reading and changing a repository's refs, stash and index, on either side.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use sandbox_domain::Result;
use sandbox_domain::repository::crossing::GitState;
use sandbox_domain::repository::index::{Index, IndexChanges};
use sandbox_domain::repository::refs::{
    BRANCHES, Head, NOTES, ObjectId, RefMap, RefName, Refs, STASH, Stashed, lines, malformed,
};

use super::command::{Git, nul_ended, words};

/// What the reflogs say of our changes.
const MESSAGE: &str = "sandbox";

/// All that one listing of refs tells.
pub struct ListedRefs {
    pub refs: Refs,
    /// Those that lead to another ref, as `origin/HEAD` does.
    pub symbolic: BTreeMap<RefName, RefName>,
    pub has_stash: bool,
}

/// The refs that a copy gets.
pub fn read_refs(git: &dyn Git) -> Result<ListedRefs> {
    list_refs(git, &[])
}

/// The refs that cross under a mount.
pub fn read_refs_and_notes(git: &dyn Git) -> Result<ListedRefs> {
    list_refs(git, &[NOTES])
}

fn list_refs(git: &dyn Git, more: &[&str]) -> Result<ListedRefs> {
    let format = "--format=%(objectname)%00%(HEAD)%00%(symref)%00%(refname)";
    let arguments = ["for-each-ref", format, "refs/heads", "refs/tags", "refs/remotes", STASH];
    let listing = git.read(&[&arguments, more].concat())?;
    let (mut named, mut symbolic, mut head, mut has_stash) =
        (RefMap::new(), BTreeMap::new(), None, false);
    for line in lines(&listing) {
        let [id, mark, target, name] = line.split(|byte| *byte == 0).collect::<Vec<_>>()[..] else {
            return Err(malformed("ref", line));
        };
        let name = RefName::parse(name)?;
        if name.as_bytes() == STASH.as_bytes() {
            has_stash = true;
        } else if !target.is_empty() {
            symbolic.insert(name, RefName::parse(target)?);
        } else {
            if mark == b"*" {
                head = Some(Head::Branch(name.clone()));
            }
            named.insert(name, ObjectId::parse(id)?);
        }
    }
    let head = head.map_or_else(|| read_head(git), Ok)?;
    if let Head::Branch(name) = &head
        && !name.is_in(BRANCHES)
    {
        return Err(malformed("HEAD", name.as_bytes()));
    }
    Ok(ListedRefs { refs: Refs { head, named }, symbolic, has_stash })
}

pub fn read_head(git: &dyn Git) -> Result<Head> {
    Ok(match git.ask(&["symbolic-ref", "--quiet", "HEAD"])? {
        Some(name) => Head::Branch(RefName::parse(name.trim_ascii_end())?),
        None => {
            Head::Detached(ObjectId::parse(git.read(&["rev-parse", "HEAD"])?.trim_ascii_end())?)
        }
    })
}

/// The commit that HEAD leads to.
pub fn read_commit(git: &dyn Git) -> Result<Option<ObjectId>> {
    let id = git.ask(&["rev-parse", "--quiet", "--verify", "HEAD"])?;
    id.map(|id| ObjectId::parse(id.trim_ascii_end())).transpose()
}

pub fn read_index(git: &dyn Git) -> Result<Index> {
    git.read(&["ls-files", "-z", "-t", "--stage"]).map(Index)
}

fn read_stash(git: &dyn Git) -> Result<Vec<Stashed>> {
    let listing = git.read(&[
        "log",
        "--walk-reflogs",
        "--no-show-signature",
        "--format=%H %gs",
        STASH,
        "--",
    ])?;
    let entry = |line: &[u8]| {
        let (id, message) =
            line.split_at(line.iter().position(|byte| *byte == b' ').unwrap_or(line.len()));
        let message: String = String::from_utf8_lossy(message)
            .chars()
            .filter(|it| !it.is_control())
            .take(500)
            .collect();
        let message = Some(message.trim()).filter(|it| !it.is_empty()).unwrap_or(MESSAGE).into();
        Ok(Stashed { id: ObjectId::parse(id)?, message })
    };
    lines(&listing).map(entry).collect()
}

/// All that crosses under a mount.
pub fn read_state(git: &dyn Git, listed: ListedRefs, has_index: bool) -> Result<GitState> {
    Ok(GitState {
        stash: if listed.has_stash { read_stash(git)? } else { Vec::new() },
        index: if has_index { read_index(git)? } else { Index::default() },
        refs: listed.refs,
    })
}

/// Turns the refs `now` into `wanted`. It fails at one that is no longer as `now` has it.
pub fn write_refs(git: &dyn Git, now: &RefMap, wanted: &RefMap) -> Result<()> {
    let (mut deletions, mut updates) = (Vec::new(), Vec::new());
    let command = |verb: &str, name: &RefName, ids: &[&ObjectId]| {
        let ids = ids.iter().map(|id| id.as_str().as_bytes());
        [verb.as_bytes(), &nul_ended([name.as_bytes()].into_iter().chain(ids))].join(&b' ')
    };
    for (name, old) in now.iter().filter(|(name, _)| !wanted.contains_key(name)) {
        deletions.extend(command("delete", name, &[old]));
    }
    for (name, new) in wanted {
        match now.get(name) {
            None => updates.extend(command("create", name, &[new])),
            Some(old) if old != new => updates.extend(command("update", name, &[new, old])),
            Some(_) => {}
        }
    }
    // Git cannot delete `a` and make `a/b` in one transaction.
    for commands in [deletions, updates].iter().filter(|commands| !commands.is_empty()) {
        git.feed(&["update-ref", "-m", MESSAGE, "--no-deref", "-z", "--stdin"], commands)?;
    }
    Ok(())
}

/// Gives these refs their values, whatever they had.
pub fn set_refs(git: &dyn Git, refs: &RefMap) -> Result<()> {
    let command = |(name, id): (&RefName, &ObjectId)| {
        [b"update ", &nul_ended([name.as_bytes(), id.as_str().as_bytes(), b""])[..]].concat()
    };
    if !refs.is_empty() {
        let commands: Vec<u8> = refs.iter().flat_map(command).collect();
        git.feed(&["update-ref", "--no-deref", "-z", "--stdin"], &commands)?;
    }
    Ok(())
}

pub fn write_head(git: &dyn Git, head: &Head) -> Result<()> {
    let (start, target) = match head {
        Head::Branch(name) => (words(&["symbolic-ref", "-m", MESSAGE, "HEAD"]), name.as_bytes()),
        Head::Detached(id) => {
            (words(&["update-ref", "-m", MESSAGE, "--no-deref", "HEAD"]), id.as_str().as_bytes())
        }
    };
    git.output(&[&start[..], &[OsStr::from_bytes(target)]].concat(), &[]).map(drop)
}

/// Turns the stash `now` into `wanted`. New entries come first, so that it never lacks one that stays.
pub fn write_stash(git: &dyn Git, now: &[Stashed], wanted: &[Stashed]) -> Result<()> {
    let has = |stash: &[Stashed], entry: &Stashed| stash.iter().any(|it| it.id == entry.id);
    let pushed: Vec<_> = wanted.iter().filter(|entry| !has(now, entry)).collect();
    for Stashed { id, message } in pushed.iter().rev() {
        git.read(&["update-ref", "--create-reflog", "-m", message, STASH, id.as_str()])?;
    }
    if wanted.is_empty() && !now.is_empty() {
        return git.read(&["update-ref", "-d", STASH]).map(drop);
    }
    for (at, _) in now.iter().enumerate().rev().filter(|(_, entry)| !has(wanted, entry)) {
        let entry = format!("{STASH}@{{{}}}", at + pushed.len());
        git.read(&["reflog", "delete", "--updateref", "--rewrite", &entry])?;
    }
    Ok(())
}

pub fn write_index(git: &dyn Git, changes: &IndexChanges, uses_sha256: bool) -> Result<()> {
    let (mut removals, mut entries, mut skipped) = (Vec::new(), Vec::new(), Vec::new());
    let removal = format!("0 {}\t", "0".repeat(if uses_sha256 { 64 } else { 40 }));
    for (path, new) in changes {
        removals.extend([removal.as_bytes(), path.as_bytes(), b"\0"].concat());
        entries.extend(new.iter().flat_map(|entry| entry.record(path)));
        skipped.extend(
            new.iter().any(|it| it.skips_worktree && it.stage == 0).then(|| path.as_bytes()),
        );
    }
    if !changes.is_empty() {
        git.feed(&["update-index", "-z", "--index-info"], &[removals, entries].concat())?;
    }
    skip_worktree(git, skipped)
}

/// Has git leave these tracked files alone.
pub fn skip_worktree(git: &dyn Git, paths: Vec<&[u8]>) -> Result<()> {
    if !paths.is_empty() {
        git.feed(&["update-index", "--skip-worktree", "-z", "--stdin"], &nul_ended(paths))?;
    }
    Ok(())
}

/// The branches that other worktrees of the repository have checked out.
pub fn read_branches_in_use(git: &dyn Git) -> Result<BTreeSet<RefName>> {
    let format =
        "--format=%(if)%(HEAD)%(then)%(else)%(if)%(worktreepath)%(then)%(refname)%(end)%(end)";
    lines(&git.read(&["for-each-ref", format, "refs/heads"])?).map(RefName::parse).collect()
}
