//! What a sandbox's git has that `apply` does not bring: commits, and submodules at other commits.

use sandbox_domain::repository::refs::{ObjectId, Refs};
use sandbox_domain::working_copy::apply::count_of_commits;
use sandbox_domain::working_copy::{InnerPath, listed};
use sandbox_domain::{Notice, NoticeKind, Result};

use crate::baseline::Baseline;
use crate::git::command::Git;
use crate::git::in_sandbox::{SandboxGit, if_git_works, unless_no_git};
use crate::git::packs;
use crate::git::state::{read_commit, read_head};
use crate::host::checkouts::{Checkout, Checkouts};
use crate::patch::MovedSubmodule;
use crate::sandbox::dir::SandboxDir;

/// The most commits that are counted.
const MAX_COUNT: &str = "--max-count=10000";
/// The most nested repositories that are asked, since a sandbox chooses how many there are.
const MAX_REPOSITORIES: usize = 200;

fn commit_in(copy: &SandboxDir<'_>, top: &InnerPath) -> Result<Option<ObjectId>> {
    Ok(if_git_works(read_commit(&SandboxGit::at(copy, Some(top))))?.flatten())
}

/// The user's submodules that the sandbox has taken to another commit.
pub fn moved_submodules(
    checkouts: &mut Checkouts<'_>,
    repositories: &[Option<InnerPath>],
    baseline: &Baseline,
    copy: &SandboxDir<'_>,
) -> Result<Vec<MovedSubmodule>> {
    let mut moved = Vec::new();
    for path in repositories.iter().flatten() {
        let (Some(checkout), Some(outer)) = (checkouts.at(Some(path))?, checkouts.holding(path)?)
        else {
            continue;
        };
        let given = baseline.followed(Some(path)).and_then(|followed| followed.commit.as_ref());
        if let Some(to) = commit_in(copy, path)?.filter(|commit| Some(commit) != given)
            && let Some(from) = read_commit(&checkout.repository.git)?.filter(|from| *from != to)
            && outer.tracked()?.binary_search(path).is_ok()
        {
            moved.push(MovedSubmodule { path: path.clone(), from, to });
        }
    }
    Ok(moved)
}

/// The submodules that are at other commits in two sandboxes.
pub fn moved_between(
    [earlier, later]: [&SandboxDir<'_>; 2],
    repositories: &[Option<InnerPath>],
) -> Result<Vec<MovedSubmodule>> {
    let mut moved = Vec::new();
    for path in repositories.iter().flatten().take(MAX_REPOSITORIES) {
        let is_tracked = || {
            let (arguments, git) = (
                ["--literal-pathspecs", "ls-files", "--error-unmatch", "--"].map(AsRef::as_ref),
                SandboxGit::at(later, None),
            );
            if_git_works(git.output(&[&arguments[..], &[path.as_path().as_os_str()]].concat(), &[]))
        };
        if let Some((from, to)) = commit_in(earlier, path)?.zip(commit_in(later, path)?)
            && from != to
            && is_tracked()?.is_some()
        {
            moved.push(MovedSubmodule { path: path.clone(), from, to });
        }
    }
    Ok(moved)
}

pub fn uses_sha256(copy: &SandboxDir<'_>, repositories: &[Option<InnerPath>]) -> Result<bool> {
    let ask =
        || if_git_works(SandboxGit::at(copy, None).read(&["rev-parse", "--show-object-format"]));
    Ok(repositories.contains(&None)
        && ask()?.is_some_and(|format| format.trim_ascii() == b"sha256"))
}

/// How many of the commits that `revisions` name in the sandbox the user's repository lacks.
fn lacking(checkout: Option<&Checkout>, listing: Option<Vec<u8>>) -> Result<u64> {
    let commits = ObjectId::parse_lines(&listing.unwrap_or_default())?;
    let known =
        checkout.map(|checkout| packs::types(&checkout.repository.git, &commits)).transpose()?;
    Ok((commits.len() - known.map_or(0, |known| known.len().min(commits.len()))) as u64)
}

/// Lists the commits of the sandbox's HEAD that none of its remote branches has. `None` if its git cannot.
pub fn list_own(copy: &SandboxDir<'_>) -> Result<Option<Vec<u8>>> {
    let arguments = ["rev-list", MAX_COUNT, "HEAD", "--not", "--remotes", "--"];
    if_git_works(SandboxGit::at(copy, None).read(&arguments))
}

/// The notices of the commits that an `apply` leaves in the sandbox. `own` is from [`list_own`].
pub fn left_behind(
    checkouts: &mut Checkouts<'_>,
    submodules: &[MovedSubmodule],
    own: Result<Option<Vec<u8>>>,
) -> Result<Vec<Notice>> {
    let mut left = Vec::new();
    if let Some(checkout) = checkouts.at(None)? {
        let count = if_git_works(own.and_then(|own| lacking(Some(&checkout), own)))?.unwrap_or(0);
        left.extend((count > 0).then(|| {
            format!("your .git is as it was, without {} of the sandbox's", count_of_commits(count))
        }));
    }
    if !submodules.is_empty() {
        let paths = listed(&submodules.iter().map(|it| &it.path).collect::<Vec<_>>(), ", ");
        left.push(format!(
            "these submodules are at other commits in the sandbox, and get only its files: {paths}"
        ));
    }
    let notice = |message| {
        Notice::new(NoticeKind::NotCarried, message).with_hint("{apply branch} brings commits")
    };
    Ok(left.into_iter().map(notice).collect())
}

/// How many commits the sandbox has off its current branch that the user's repository, if that is there, lacks.
pub fn stray_commits(checkouts: Option<&mut Checkouts<'_>>, copy: &SandboxDir<'_>) -> Result<u64> {
    if !copy.names()?.iter().any(|name| name == ".git") {
        return Ok(0);
    }
    let git = SandboxGit::at(copy, None);
    let list = || {
        let mut arguments = vec!["rev-list", MAX_COUNT, "--all", "--not", "--remotes"];
        arguments.extend(read_commit(&git)?.map(|_| "HEAD"));
        git.read(&arguments)
    };
    let checkout = checkouts.map(|checkouts| checkouts.at(None)).transpose()?.flatten();
    lacking(checkout.as_deref(), unless_no_git(list())?)
}

/// A notice if the user's repository has left the branch that the copy last took.
pub fn other_branch(checkouts: &mut Checkouts<'_>, baseline: &Baseline) -> Result<Option<Notice>> {
    let (Some(checkout), Some(followed)) = (checkouts.at(None)?, baseline.followed(None)) else {
        return Ok(None);
    };
    if followed.fingerprint == checkout.repository.fingerprint {
        return Ok(None);
    }
    let (now, then) = (read_head(&checkout.repository.git)?, &followed.head);
    let message =
        format!("your repository is on {now}, but was on {then} when the copy last took its files");
    Ok((now != *then)
        .then(|| Notice::new(NoticeKind::OtherBranch, message).with_hint("go back, or use {sync}")))
}

/// The commit that the sandbox is at, and its refs. `None` if it has no git, or no repository.
pub fn refs_in(git: &SandboxGit<'_>, has_repository: bool) -> Result<Option<Refs>> {
    let read = || unless_no_git(crate::git::state::read_refs(git));
    Ok(has_repository.then(read).transpose()?.flatten().map(|listed| listed.refs))
}
