//! A task that a release made keeps its network, its mounts, its snapshots and its rules.

use std::fs;

use super::pair::Version::{New, Old};
use super::pair::{Pair, ensure};
use crate::Result;

/// A task keeps the defaults that it was made with, through a replacement, a rollback and a fork.
pub fn defaults(pair: &Pair, runtime: &str) -> Result {
    let look = "cat f; stat -fc %T /tmp; grep -c eth0 /proc/net/dev; true";
    let expected = format!("saved\ntmpfs\n{}", usize::from(runtime != "native"));
    pair.call(Old, &["exec", "echo saved >f"])?;
    pair.call(Old, &["snapshot", "save", "s"])?;
    pair.call(Old, &["exec", "echo undone >f"])?;
    pair.call(Old, &["rollback", "s"])?;
    let steps: [&[&str]; 4] = [
        &["exec", "true"],
        &["exec", "--recreate", "--idle-timeout", "9m", "echo later >f"],
        &["rollback", "s"],
        &["fork", "b"],
    ];
    steps.iter().try_for_each(|step| pair.call(New, step).map(drop))?;
    for task in ["default", "b"] {
        let found = pair.call(New, &["exec", "--task", task, look])?;
        ensure(found == expected, format!("task {task} has {found:?}, not {expected:?}"))?;
    }
    let undone = pair.call(New, &["run", "--from", "before-rollback-1", "cat f"])?;
    ensure(undone == "undone", format!("the release's undo point has {undone:?}"))
}

/// A task keeps its secret, and a sandbox that can read the env file is warned of.
pub fn rules_and_env_file(pair: &Pair) -> Result {
    let project = pair.fixture.dir.join("project");
    fs::create_dir(&project)?;
    fs::write(project.join(".env"), "T=the-real-token\n")?;
    let settings = "volumes = [\"./project:/p\"]\nenv_file = \"project/.env\"\n";
    let file = pair.fixture.dir.join("own.toml");
    fs::write(&file, format!("{settings}secrets = [\"T@api.test\"]\n"))?;
    let exec = |version, more: &[&str]| {
        pair.call(
            version,
            &[&["exec", "--json", "--config", "own.toml"], more, &["cat /p/.env"]].concat(),
        )
    };
    exec(Old, &[])?;
    let opened = exec(New, &[])?;
    ensure(
        opened.contains("the-real-token") && opened.contains("--recreate"),
        format!("it opened with {opened}"),
    )?;
    let replaced = exec(New, &["--recreate"])?;
    ensure(!replaced.contains("the-real-token"), format!("--recreate gave {replaced}"))?;
    ensure(pair.call(New, &["net", "ls"])?.contains("api.test"), "the secret was forgotten")?;
    fs::write(&file, settings)?;
    ensure(!pair.call(New, &["net", "ls"])?.contains("api.test"), "the secret outlived its line")
}
