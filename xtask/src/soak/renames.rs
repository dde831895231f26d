//! Rollbacks that are killed in the middle of thousands of renames.
//!
//! A kill at a random time seldom lands there. So the host watches the workspace, and kills the
//! rollback as soon as a file that was chosen at random has moved.

use std::fs;
use std::process::Stdio;

use super::random;
use crate::Result;
use crate::fixture::Fixture;
use crate::lab::read;

const FILES: usize = 6000;
/// The first file's name. All have as many digits, so they are renamed in the order of their numbers.
const FIRST: usize = 10_000;

pub fn run(fixture: &Fixture, rounds: usize) -> Result {
    let exec = |script: &str| read(&mut fixture.sandbox(&["exec", script]));
    let last = FIRST + FILES - 1;
    let fill =
        |word: &str| exec(&format!("for n in $(seq {FIRST} {last}); do echo {word} >$n; done"));
    fill("saved")?;
    read(&mut fixture.sandbox(&["snapshot", "save", "s"]))?;
    let status = fixture.json(&["status"])?;
    let name = status["name"].as_str().ok_or("the sandbox has no name")?;
    let workspace = fixture.dir.join("state/tasks").join(name).join("workspace");

    let mut cut_off = 0;
    for round in 0..rounds {
        let present = format!("round-{round}");
        fill(&present)?;
        let watched = workspace.join((FIRST + random(FILES / 4)).to_string());
        let mut rollback = fixture.sandbox(&["rollback", "s"]).stderr(Stdio::null()).spawn()?;
        while fs::read(&watched)? != b"saved\n" && rollback.try_wait()?.is_none() {
            std::thread::yield_now();
        }
        rollback.kill()?;
        cut_off += usize::from(!rollback.wait()?.success());
        let found = exec("cat * | sort | uniq -c | xargs")?;
        if ![&present, "saved"].iter().any(|word| found == format!("{FILES} {word}")) {
            return Err(format!("a killed rollback left a mix of two states: {found}").into());
        }
    }
    // Each that was cut off has left an image to the reaper.
    read(&mut fixture.sandbox(&["reap"]))?;
    println!(
        "rollbacks that were killed among their renames: {cut_off} of {rounds}, and none left a mix"
    );
    if cut_off == 0 { Err("every rollback ended before it could be killed".into()) } else { Ok(()) }
}
