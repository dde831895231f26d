//! What today's binary does about the weaknesses of a sandbox that a release made.

use std::fs;

use super::pair::Version::{New, Old};
use super::pair::{Pair, ensure};
use crate::Result;

const SECRET: &str = "the decoy's content";

/// A mount's source that became a link is refused, though that was before today's binary ever saw the task.
pub fn swapped_link(pair: &Pair) -> Result {
    let dir = &pair.fixture.dir;
    fs::create_dir_all(dir.join("project/data"))?;
    fs::create_dir(dir.join("decoy"))?;
    fs::write(dir.join("decoy/f"), SECRET)?;
    let mounts = ["-v", "./project:/project", "-v", "./project/data:/data"];
    let swap = "cd /project; mv data was-data; ln -s ../decoy data";
    pair.ok(Old, &[&["exec"], &mounts[..], &[swap]].concat())?;
    pair.ok(Old, &["stop"])?;
    let again = [&mounts[..], &["--recreate"]].concat();
    for flags in [&[][..], &mounts, &again, &["--task", "other", "-v", "./project/data:/data"]] {
        let (_, result) = pair.json(New, &[&["exec"], flags, &["cat /data/f"]].concat())?;
        let said = result.to_string();
        ensure(!said.contains(SECRET) && said.contains("link"), format!("{flags:?} gave {said}"))?;
    }
    Ok(())
}

/// A sandbox that has all of Hermes's cache is warned of, and its replacement has only the shared parts.
pub fn hermes_cache(pair: &Pair) -> Result {
    let hermes = pair.fixture.dir.join("hermes");
    fs::create_dir_all(hermes.join("cache/images"))?;
    fs::write(hermes.join("cache/op_cache.json"), SECRET)?;
    fs::write(hermes.join("config.yaml"), "terminal:\n  backend: docker\n")?;
    let exec = |version, more: &[&str]| {
        let call =
            [&["exec", "--config", "hermes/config.yaml"], more, &["touch f; ls ~/.hermes/cache"]];
        pair.json(version, &call.concat()).map(|(_, result)| result)
    };
    let wide = exec(Old, &[])?["stdout"].clone();
    let opened = exec(New, &[])?;
    let is_warned = opened["notices"].to_string().contains("--recreate");
    ensure(
        opened["stdout"] == wide && is_warned == (wide != "images\n"),
        format!("it opened with {opened}"),
    )?;
    let replaced = exec(New, &["--recreate"])?;
    ensure(replaced["stdout"] == "images\n", format!("--recreate gave {replaced}"))
}
