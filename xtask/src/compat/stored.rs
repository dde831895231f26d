//! Each version opens the sandboxes of the other, running and stopped, and finds all that they held.

use std::fs;

use super::Version::{New, Old};
use super::{Pair, Version, ensure};
use crate::Result;

/// One task, and what its runtime keeps.
struct Case<'a> {
    pair: &'a Pair,
    task: String,
    was_stopped: bool,
    keeps_packages: bool,
}

/// The ids of a job that has ended and of one that has not.
struct Jobs {
    finished: String,
    running: String,
}

pub fn check(pair: &Pair, runtime: &str) -> Result {
    for (maker, was_stopped) in [(Old, false), (Old, true), (New, false), (New, true)] {
        let task = format!(
            "{}-{}",
            if maker == Old { "old" } else { "new" },
            if was_stopped { "stopped" } else { "running" }
        );
        let keeps_packages = runtime != "native" && !(runtime == "kube" && was_stopped);
        let case = Case { pair, task, was_stopped, keeps_packages };
        case.check(maker).map_err(|error| format!("{}: {error}", case.task))?;
    }
    Ok(())
}

impl Case<'_> {
    fn check(&self, maker: Version) -> Result {
        let jobs = self.fill(maker)?;
        if self.was_stopped {
            self.ok(maker, &["stop"], &[])?;
        }
        if maker == New {
            self.meet_the_old_binary(&jobs)?;
        }
        self.find_all(New, &jobs)?;
        self.use_on(&jobs)?;
        self.ok(New, &["rm"], &["--purge"])?;
        ensure(self.pair.ok(Old, &["ls", "--json"])? == "[]", "a purge left a sandbox")
    }

    fn ok(&self, version: Version, verb: &[&str], rest: &[&str]) -> Result<String> {
        self.pair.ok(version, &[verb, &["--task", &self.task], rest].concat())
    }

    fn fill(&self, maker: Version) -> Result<Jobs> {
        let exec = |arguments: &[&str]| self.ok(maker, &["exec"], arguments);
        exec(&[
            "--memory",
            "1g",
            "--allow-unenforced",
            "--env",
            "B=once",
            "echo file >f; echo home >~/f; touch /tmp/f",
        ])?;
        if self.keeps_packages {
            exec(&["cp /bin/echo /usr/local/bin/package"])?;
        }
        exec(&[
            "cd /usr; export A=exported; list=(a 'b c'); greet() { echo hello; }; alias hi='echo hi'; umask 027",
        ])?;
        exec(&["--session", "other", "A=other"])?;
        let finished = exec(&["-d", "echo done"])?;
        self.ok(maker, &["job", "wait"], &[&finished])?;
        Ok(Jobs { finished, running: exec(&["-d", "sleep 600"])? })
    }

    /// It may work or refuse. That it destroyed nothing is checked afterwards.
    fn meet_the_old_binary(&self, jobs: &Jobs) -> Result {
        for verb in ["ls", "status", "reap"] {
            self.pair.json(Old, &[verb, "--task", &self.task])?;
        }
        match self.pair.json(Old, &["exec", "--task", &self.task, "true"])? {
            (Some(125), _) => Ok(()),
            _ => self.find_all(Old, jobs),
        }
    }

    fn find_all(&self, version: Version, jobs: &Jobs) -> Result {
        let expect = |arguments: &[&str], expected: &str| {
            let found = self.ok(version, &["exec"], arguments)?;
            ensure(found == expected, format!("{arguments:?} gave {found:?}, not {expected:?}"))
        };
        expect(&["cat /workspace/f ~/f"], "file\nhome")?;
        expect(
            &["echo $PWD $A ${list[1]} $(greet) $(umask); hi"],
            "/usr exported b c hello 0027\nhi",
        )?;
        expect(&["--session", "other", "echo $A"], "other")?;
        if self.keeps_packages {
            expect(&["package installed"], "installed")?;
        }
        if !self.was_stopped {
            expect(&["ls /tmp/f"], "/tmp/f")?;
        }
        let log = self.ok(version, &["job", "logs"], &[&jobs.finished])?;
        ensure(log == "done", format!("a job's log is {log:?}"))?;
        let (_, listed) = self.pair.json(version, &["job", "ls", "--task", &self.task])?;
        let running = listed.as_array().into_iter().flatten().find(|job| job["id"] == jobs.running);
        let is_running = running.map(|job| job["state"] == "running");
        ensure(is_running == Some(!self.was_stopped), format!("the jobs are {listed}"))?;
        let (_, status) = self.pair.json(version, &["status", "--task", &self.task])?;
        ensure(status["settings"]["memory"] == "1g", format!("the status is {status}"))
    }

    /// Today's binary does more than look, whichever guest is running.
    fn use_on(&self, jobs: &Jobs) -> Result {
        let dir = self.pair.fixture.dir.join(&self.task);
        fs::create_dir_all(dir.join("in"))?;
        // Today's guest takes a file with holes in pieces, and an older one does not.
        fs::write(dir.join("in/holes"), "start")?;
        fs::File::options().write(true).open(dir.join("in/holes"))?.set_len(4 << 20)?;
        self.ok(New, &["put"], &[&format!("{}/in", self.task), "copy"])?;
        self.ok(New, &["get"], &["copy", &format!("{}/out", self.task)])?;
        let is_whole = fs::read(dir.join("in/holes"))? == fs::read(dir.join("out/holes"))?;
        ensure(is_whole, "a copy came back changed")?;

        self.ok(New, &["job", "kill"], &[&jobs.running])?;
        self.ok(New, &["exec"], &["--recreate", "--memory", "2g", "--allow-unenforced", "true"])?;
        ensure(self.ok(New, &["exec"], &["cat f ~/f"])? == "file\nhome", "a replacement lost files")
    }
}
