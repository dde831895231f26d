//! Saves, rollbacks, forks and applies that are killed at random points, or meet a full disk.
//!
//! All of a task carries one number, so a mixture of two states shows as two numbers.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::process::Stdio;
use std::time::{Duration, Instant};

use super::{mount_disk, random};
use crate::Result;
use crate::fixture::Fixture;
use crate::lab::read;

const NUMBERS: &str = r#"{ echo "$NUMBER"; head -qn1 file-* only-* ~/number; cat /etc/number 2>/dev/null; ls -A | grep -v -e ^file- -e ^only-; } | sort -u"#;
const CALLS: [&[&str]; 4] = [
    &["snapshot", "save", "--force", "s"],
    &["rollback", "s"],
    &["fork", "--from", "s", "b"],
    &["apply"],
];

struct Trial<'a> {
    fixture: &'a Fixture,
    /// The number that the snapshot `s` has.
    saved: String,
    /// How long each call takes when it is left alone.
    times: [Duration; 4],
    outcomes: BTreeMap<(&'static str, &'static str), usize>,
}

pub fn run(fixture: &Fixture, rounds: usize) -> Result {
    // The baseline keeps what each `apply` wrote, and what a killed one meant to.
    let size = format!("{}m", 48 + rounds / 2);
    let _disk = mount_disk(&fixture.dir.join("state"), &size)?;
    fs::create_dir(fixture.dir.join("project"))?;
    let mut trial = Trial {
        fixture,
        saved: String::new(),
        times: Default::default(),
        outcomes: BTreeMap::new(),
    };
    let tried = (0..CALLS.len() + rounds).try_for_each(|round| {
        trial
            .round(round)
            .map_err(|error| format!("{:?}, in round {round}: {error}", CALLS[round % CALLS.len()]))
    });
    let checked = trial.purge_and_check();
    println!("calls that were disturbed, by the state that they left: {:?}", trial.outcomes);
    tried.map_err(Into::into).and(checked)
}

impl Trial<'_> {
    fn sandbox(&self, arguments: &[&str]) -> Result<String> {
        read(self.fixture.sandbox(arguments).current_dir(self.fixture.dir.join("project")))
    }

    fn round(&mut self, round: usize) -> Result {
        let (which, number) = (round % CALLS.len(), round.to_string());
        self.sandbox(&[
            "exec",
            "--copy-cwd",
            "-e",
            &format!("N={number}"),
            include_str!("number.sh"),
        ])?;
        let is_done = self.disturb(which, round < CALLS.len())?;
        if random(2) == 0 {
            self.sandbox(&["reap", "--older-than", "0"])?;
        }
        let (old, new, found) = match which {
            0 => (
                self.saved.clone(),
                number.clone(),
                self.sandbox(&["run", "--from", "s", NUMBERS])?,
            ),
            1 => (number.clone(), self.saved.clone(), self.sandbox(&["exec", NUMBERS])?),
            2 => (
                String::new(),
                self.saved.clone(),
                self.sandbox(&["exec", "--task", "b", NUMBERS])?,
            ),
            _ => (String::new(), number.clone(), self.finish_applying()?),
        };
        if found != new && (is_done || found != old) {
            return Err(
                format!("the task has {found:?}, which is neither {old:?} nor {new:?}").into()
            );
        }
        if round >= CALLS.len() {
            *self
                .outcomes
                .entry((CALLS[which][0], if found == new { "new" } else { "old" }))
                .or_default() += 1;
        }
        match which {
            0 => self.saved = found,
            1 => {
                self.remove_older_undo_points()?;
                // The snapshot may be older than the last apply, and clash with it. The next round writes over the markers.
                self.sandbox(&["sync", "--markers"])?;
            }
            2 => drop(self.sandbox(&["rm", "--purge", "--yes", "--task", "b"])?),
            _ => {}
        }
        Ok(())
    }

    /// Removes all undo points but the last, since they would fill the small disk.
    fn remove_older_undo_points(&self) -> Result {
        let listed = self.fixture.json(&["snapshot", "ls"])?;
        let names = listed.as_array().into_iter().flatten().filter_map(|one| one["name"].as_str());
        for name in names.filter(|name| name.starts_with("before-rollback-")) {
            self.sandbox(&["snapshot", "rm", name])?;
        }
        Ok(())
    }

    /// Makes a call, and kills it or fills its disk. True if it said that it had succeeded.
    fn disturb(&mut self, which: usize, leave_alone: bool) -> Result<bool> {
        let (started, filler) = (Instant::now(), self.fixture.dir.join("state/filler"));
        if leave_alone {
            self.sandbox(CALLS[which])?;
            self.times[which] = started.elapsed();
            return Ok(true);
        }
        let fills_the_disk = random(4) == 0;
        if fills_the_disk {
            // The only end of this copy is a full disk. Then a little is given back.
            let mut file = File::create(&filler)?;
            let _ = io::copy(&mut io::repeat(1), &mut file);
            file.set_len(file.metadata()?.len().saturating_sub(random(4 << 20) as u64))?;
        }
        let mut call = self
            .fixture
            .sandbox(CALLS[which])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        if !fills_the_disk {
            std::thread::sleep(self.times[which] * random(110) as u32 / 100);
            call.kill()?;
        }
        let is_done = call.wait()?.success();
        if fills_the_disk {
            fs::remove_file(filler)?;
        }
        Ok(is_done)
    }

    fn finish_applying(&self) -> Result<String> {
        self.sandbox(&["apply"])?;
        let numbers = "cd project; { head -qn1 file-* only-*; ls -A | grep -v -e ^file- -e ^only-; } | sort -u";
        read(&mut self.fixture.program("sh", &["-c", numbers]))
    }

    /// After a reap, only what the catalogue names is there. After a purge, nothing is.
    fn purge_and_check(&self) -> Result {
        self.sandbox(&["reap", "--older-than", "0"])?;
        let count = |script: &str| {
            Ok::<_, Box<dyn std::error::Error + Send + Sync>>(
                read(&mut self.fixture.program("sh", &["-c", script]))?.lines().count(),
            )
        };
        let images = "[ -z \"$DOCKER_HOST\" ] || docker images --format={{.Repository}}:{{.Tag}} --filter=label=sandbox-agent --filter=dangling=false";
        let named = self.fixture.json(&["snapshot", "ls"])?.as_array().map_or(0, Vec::len);
        let (lists, temporary) = (
            count("find state/tasks -name '*.list'")?,
            count("find state/tasks -name unswept -o -name '*.part'")?,
        );
        for task in ["b", "default"] {
            self.sandbox(&["rm", "--purge", "--yes", "--task", task])?;
        }
        self.sandbox(&["reap", "--older-than", "0"])?;
        let left = format!("find state/tasks -mindepth 1 -maxdepth 3; {images}");
        let left = read(&mut self.fixture.program("sh", &["-c", &left]))?;
        if (lists, temporary, &*left) != (named, 0, "") {
            return Err(format!("{named} snapshots had {lists} lists and {temporary} temporary files, and these outlived a purge: {left}").into());
        }
        Ok(())
    }
}
