//! A release's copy and mount of a repository go on working.

use super::pair::{Pair, ensure};
use crate::Result;
use crate::lab::read;

/// Runs `script` in a new repository, with the release's binary as `old` and today's as `new`.
fn check(pair: &Pair, script: &str, expected: &str) -> Result {
    let start = r#"old() { "$OLD" "$@"; }; new() { "$NEW" "$@"; }; git init -qb main project; cd project
        git config --global user.name a; git config --global user.email a@b; seq 20 >a; git add .; git commit -qm first"#;
    let mut command = pair.fixture.program("bash", &["-ec", &format!("{start}; {script}")]);
    let found = read(command.env("OLD", &pair.old).env("NEW", &pair.fixture.binary))?;
    ensure(found == expected, format!("it gave {found:?}, not {expected:?}"))
}

pub fn copy(pair: &Pair) -> Result {
    let script = "echo mine >untracked; old exec --copy-cwd 'echo x >applied'; old snapshot save s; old apply >&2
        old exec 'sed -i 1s/1/one/ a; git commit -qam agent; rm untracked'; sed -i 20s/20/twenty/ a; git commit -qam user
        new diff --stat; new apply >&2; sed -n '1p;20p' a; cat untracked; new apply --undo >&2; head -1 a
        new sync >&2; new exec 'git rebase -q --autostash host/main' >&2; new apply --branch agent >&2; git log --format=%s --grep '^[afu]' agent
        new rollback s; new exec 'cat applied'; new sync >&2; new exec 'tail -1 a'";
    check(
        pair,
        script,
        "modified  +1 -1        a\none\ntwenty\nmine\n1\nagent\nuser\nfirst\nx\ntwenty",
    )
}

/// It gets a git directory of its own at its next start, and keeps its shell state.
pub fn mount(pair: &Pair) -> Result {
    let script = "old exec --mount-cwd 'export V=kept; git -c user.name=a -c user.email=a@b commit -q --allow-empty -m old'
        new exec 'git log -1 --format=%s'; new stop
        new exec 'echo $V; git commit -q --allow-empty -m new; git config a.b c; echo . >.git/commondir'
        test ! -e .git/commondir; git config a.b || git log --format=%s";
    check(pair, script, "old\nkept\nnew\nold\nfirst")
}
