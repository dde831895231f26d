//! Moving objects between the two repositories. The host's git checks a sandbox's as it would a stranger's.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use sandbox_domain::repository::refs::{ObjectId, lines};
use sandbox_domain::{Error, ErrorKind, Result};

use super::command::{Git, Input, Limited, words};
use super::repository::Repository;
use crate::errors::in_temporary_dir;

const MAX_PACK: u64 = 4 << 30;
/// As git does, fewer objects are stored loose, so that small packs do not pile up.
const MIN_PACKED: u32 = 100;

/// An object that is to cross.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wanted {
    pub id: ObjectId,
    /// The type that it must have, if not any.
    pub kind: Option<&'static str>,
    /// The ref or path that has it, for an error.
    pub owner: String,
}

fn revisions<'a>(
    wanted: impl IntoIterator<Item = &'a ObjectId>,
    had: impl IntoIterator<Item = &'a ObjectId>,
) -> Vec<u8> {
    let wanted = wanted.into_iter().map(|id| format!("{id}\n"));
    wanted.chain(had.into_iter().map(|id| format!("^{id}\n"))).collect::<String>().into()
}

/// The type of each of `ids` that the host has.
pub fn types<'a>(
    host: &dyn Git,
    ids: impl IntoIterator<Item = &'a ObjectId>,
) -> Result<BTreeMap<ObjectId, String>> {
    let ids = revisions(ids, []);
    let mut types = BTreeMap::new();
    if !ids.is_empty() {
        for line in
            lines(&host.feed(&["cat-file", "--batch-check=%(objectname) %(objecttype)"], &ids)?)
        {
            let line = String::from_utf8_lossy(line);
            if let Some((id, kind)) = line.split_once(' ').filter(|(_, kind)| *kind != "missing") {
                types.insert(ObjectId::parse(id.as_bytes())?, kind.into());
            }
        }
    }
    Ok(types)
}

/// The commits that `tips` reach and `others` do not.
pub fn commits_not_in<'a>(
    host: &dyn Git,
    tips: impl IntoIterator<Item = &'a ObjectId>,
    others: impl IntoIterator<Item = &'a ObjectId>,
) -> Result<BTreeSet<ObjectId>> {
    let listing =
        host.feed(&["rev-list", "--ignore-missing", "--stdin"], &revisions(tips, others))?;
    Ok(ObjectId::parse_lines(&listing)?.into_iter().collect())
}

/// Has `from` pack all that `wanted` reaches and `had` does not.
fn pack<'a>(
    from: &dyn Git,
    is_partial: bool,
    options: &[&str],
    wanted: impl IntoIterator<Item = &'a ObjectId>,
    had: impl IntoIterator<Item = &'a ObjectId>,
) -> Result<File> {
    let mut arguments =
        [&["pack-objects", "--revs", "--stdout", "--quiet", "--delta-base-offset"], options]
            .concat();
    arguments.extend(is_partial.then_some("--missing=allow-any"));
    let mut out = Limited { out: tempfile::tempfile().map_err(in_temporary_dir)?, left: MAX_PACK };
    from.run(&words(&arguments), Input::Bytes(&revisions(wanted, had)), &mut out).map(|()| out.out)
}

fn store(git: &dyn Git, pack: &File, is_promised: bool) -> Result<()> {
    let mut count = [0; 4];
    pack.read_exact_at(&mut count, 8).map_err(in_temporary_dir)?;
    let arguments: &[&str] = match u32::from_be_bytes(count) {
        0 => return Ok(()),
        _ if is_promised => &["index-pack", "--stdin", "--promisor"],
        1..MIN_PACKED => &["unpack-objects", "-q"],
        _ => &["index-pack", "--stdin"],
    };
    git.run(&words(arguments), Input::File(pack), &mut io::sink())
}

/// Gives the sandbox all that `wanted` reaches. It has `its_tips` already.
pub fn send<'a>(
    repository: &Repository,
    sandbox: &dyn Git,
    wanted: &BTreeSet<&ObjectId>,
    its_tips: impl IntoIterator<Item = &'a ObjectId>,
) -> Result<()> {
    let (host, is_partial) = (&repository.git, repository.config.is_partial());
    // A partial clone lacks some of its index's objects.
    let wanted = types(host, wanted.iter().copied())?;
    if wanted.is_empty() {
        return Ok(());
    }
    let had = types(host, its_tips)?;
    store(sandbox, &pack(host, is_partial, &[], wanted.keys(), had.keys())?, is_partial)
}

/// Gives the host all that `wanted` reaches, or nothing if any of it is bad or missing. The sandbox has `its_tips` too.
pub fn receive<'a>(
    repository: &Repository,
    sandbox: &dyn Git,
    wanted: &BTreeSet<Wanted>,
    its_tips: impl IntoIterator<Item = &'a ObjectId>,
) -> Result<()> {
    if wanted.is_empty() {
        return Ok(());
    }
    let (host, is_partial) = (repository.writer(), repository.config.is_partial());
    let ids = || wanted.iter().map(|wanted| &wanted.id);
    let its_tips: Vec<_> = its_tips.into_iter().collect();
    let mut known = types(&host, its_tips.iter().copied().chain(ids()))?;
    let missing: Vec<_> = ids().filter(|id| !known.contains_key(id)).collect();
    let (mut checker, mut packed) = (host.clone(), None);
    if !missing.is_empty() {
        let had = its_tips.into_iter().filter(|id| known.contains_key(id));
        let pack = pack(sandbox, is_partial, &["--local"], missing.iter().copied(), had);
        let pack = pack.map_err(|error| naming(wanted, error))?;
        let quarantine = host.temporary_dir()?;
        checker = repository.with_objects_in(checker, &quarantine)?;
        let arguments =
            ["-c", "core.bigFileThreshold=16m", "index-pack", "--stdin", "--fsck-objects"];
        checker.run(&words(&arguments), Input::File(&pack), &mut io::sink()).map_err(refused)?;
        known.extend(types(&checker, missing)?);
        packed = Some((pack, quarantine));
    }
    for Wanted { id, kind, owner } in wanted {
        let found = known.get(id).map(String::as_str);
        if found.is_none() || kind.is_some_and(|kind| Some(kind) != found) {
            let what = found.map_or("missing".into(), |found| format!("a {found}"));
            return Err(refused(Error::invalid(format!("{owner} has {id}, which is {what}"), "")));
        }
    }
    let mut arguments = vec!["rev-list", "--objects", "--quiet", "--stdin", "--not", "--all"];
    arguments.extend(is_partial.then_some("--missing=allow-promisor"));
    checker.feed(&arguments, &revisions(ids(), [])).map_err(refused)?;
    packed.map_or(Ok(()), |(pack, _quarantine)| store(&host, &pack, false))
}

/// Adds to an error of git's the ref or path of the object that it names.
fn naming(wanted: &BTreeSet<Wanted>, error: Error) -> Error {
    match wanted.iter().find(|wanted| error.message().contains(wanted.id.as_str())) {
        Some(Wanted { owner, .. }) => refused(error.within(owner)),
        None => refused(error),
    }
}

fn refused(error: Error) -> Error {
    if error.kind() != ErrorKind::InvalidInput {
        return error;
    }
    let message =
        format!("the sandbox's objects were refused, and your repository is as it was: {error}");
    Error::new(
        ErrorKind::Corrupt,
        message,
        "`git fsck` in the sandbox says more; redo or drop that commit there",
    )
}
