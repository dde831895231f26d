//! Today's binary opens a release's sandboxes, running and stopped, and finds all that they held.

use std::fs;
use std::io::Write;
use std::net::TcpListener;

use serde_json::Value;

use super::FIRST_RELEASE;
use super::pair::Version::{New, Old};
use super::pair::{Pair, ensure};
use crate::Result;

/// A task that a release has filled.
struct Task<'a> {
    pair: &'a Pair,
    runtime: &'a str,
    finished_job: String,
    /// It runs until it is killed, or the sandbox stops.
    long_job: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Boot {
    /// The sandbox has run since the release made it, with the release's guest.
    First,
    Later,
}

/// A running sandbox serves what its guest can. For more, it is restarted, but only once it is idle.
pub fn running(pair: &Pair, runtime: &str) -> Result {
    let task = Task::fill(pair, runtime)?;
    task.find_all(Boot::First)?;
    task.is_refused_more("a job runs")?;
    task.find_all(Boot::First)?;

    pair.ok(New, &["job", "kill", &task.long_job])?;
    let pid = pair.ok(New, &["exec", "sleep 600 >/dev/null 2>&1 & echo $!"])?;
    task.is_refused_more("a background process runs")?;
    pair.ok(New, &["exec", &format!("kill {pid} && while [ -e /proc/{pid} ]; do sleep .1; done")])?;

    let result = task.fresh_command()?;
    let mut notices = result["notices"].as_array().into_iter().flatten();
    let is_reported = notices.any(|notice| notice["kind"] == "restarted");
    ensure(is_reported && result["stdout"] == "unset\n", format!("when idle, it gave {result}"))?;
    task.find_all(Boot::Later)?;
    task.use_all()
}

/// A stopped sandbox starts with today's guest, so that nothing is refused.
pub fn stopped(pair: &Pair, runtime: &str) -> Result {
    let task = Task::fill(pair, runtime)?;
    pair.ok(Old, &["stop"])?;
    task.find_all(Boot::Later)?;
    // With this, an older guest could not be replaced unnoticed.
    pair.ok(New, &["exec", "-d", "sleep 600"])?;
    task.use_all()
}

impl<'a> Task<'a> {
    fn fill(pair: &'a Pair, runtime: &'a str) -> Result<Self> {
        let exec = |arguments: &[&str]| pair.ok(Old, &[&["exec"], arguments].concat());
        let files = "echo file >f; echo home >~/f; touch /var/tmp/f /tmp/f";
        exec(&["--memory", "1g", "--allow-unenforced", "--env", "B=once", files])?;
        if runtime != "native" {
            exec(&["cp /bin/echo /usr/local/bin/package"])?;
        }
        exec(&[
            "cd /usr; export A=exported; list=(a 'b c'); greet() { echo hello; }; alias hi='echo hi'; umask 027",
        ])?;
        exec(&["--session", "other", "A=other"])?;
        let finished_job = exec(&["-d", "echo done"])?;
        pair.ok(Old, &["job", "wait", &finished_job])?;
        Ok(Self { pair, runtime, finished_job, long_job: exec(&["-d", "sleep 600"])? })
    }

    fn expect(&self, arguments: &[&str], expected: &str) -> Result {
        let found = self.pair.ok(New, &[&["exec"], arguments].concat())?;
        ensure(found == expected, format!("{arguments:?} gave {found:?}, not {expected:?}"))
    }

    fn find_all(&self, boot: Boot) -> Result {
        self.expect(&["cat /workspace/f ~/f"], "file\nhome")?;
        let state = "echo $PWD $A ${list[1]} $(greet) $(umask); hi";
        self.expect(&[state], "/usr exported b c hello 0027\nhi")?;
        self.expect(&["--session", "other", "echo $A"], "other")?;
        // A stopped pod loses its root.
        if self.runtime != "native" && (self.runtime != "kube" || boot == Boot::First) {
            self.expect(&["package installed"], "installed")?;
        }
        if boot == Boot::First {
            self.expect(&["ls /tmp/f /var/tmp/f"], "/tmp/f\n/var/tmp/f")?;
        }
        let file = self.pair.ok(New, &["get", "f", "-"])?;
        ensure(file == "file", format!("`get` gave {file:?}"))?;
        let log = self.pair.ok(New, &["job", "logs", &self.finished_job])?;
        ensure(log == "done", format!("a job's log is {log:?}"))?;
        let (_, listed) = self.pair.json(New, &["job", "ls"])?;
        let job = listed.as_array().into_iter().flatten().find(|job| job["id"] == self.long_job);
        let is_running = job.map(|job| job["state"] == "running");
        ensure(is_running == Some(boot == Boot::First), format!("the jobs are {listed}"))?;
        let (_, status) = self.pair.json(New, &["status"])?;
        ensure(status["settings"]["memory"] == "1g", format!("the status is {status}"))
    }

    /// Runs a fresh command, which no release's guest can.
    fn fresh_command(&self) -> Result<Value> {
        Ok(self.pair.json(New, &["exec", "--fresh", "echo ${A-unset}"])?.1)
    }

    fn is_refused_more(&self, why: &str) -> Result {
        let result = self.fresh_command()?;
        let error = &result["error"];
        let says_to_stop = error["hint"].as_str().is_some_and(|hint| hint.contains("sandbox stop"));
        ensure(
            error["kind"] == "unsupported" && says_to_stop,
            format!("while {why}, it gave {result}"),
        )
    }

    /// Uses what needs today's guest, and then replaces and purges the sandbox.
    fn use_all(&self) -> Result {
        self.expect(&["--fresh", "echo ${A-unset}"], "unset")?;
        self.copy_a_sparse_file()?;
        // The lab's cluster cannot be offline, and no cluster has snapshots.
        if self.runtime != "kube" {
            self.take_a_rule()?;
            self.pair.ok(New, &["snapshot", "save", "s"])?;
            self.expect(&["echo later >/workspace/f"], "")?;
            self.pair.ok(New, &["rollback", "s"])?;
        }
        self.expect(&["--recreate", "--memory", "2g", "--allow-unenforced", "true"], "")?;
        self.expect(&["cat /workspace/f ~/f"], "file\nhome")?;
        self.pair.ok(New, &["rm", "--purge"])?;
        ensure(self.pair.ok(New, &["ls", "--json"])? == "[]", "a purge left a sandbox")
    }

    fn copy_a_sparse_file(&self) -> Result {
        let dir = &self.pair.fixture.dir;
        fs::create_dir(dir.join("in"))?;
        fs::write(dir.join("in/holes"), "start")?;
        fs::File::options().write(true).open(dir.join("in/holes"))?.set_len(4 << 20)?;
        self.pair.ok(New, &["put", "in", "copy"])?;
        self.pair.ok(New, &["get", "copy", "out"])?;
        let is_whole = fs::read(dir.join("in/holes"))? == fs::read(dir.join("out/holes"))?;
        ensure(is_whole, "a copy came back changed")
    }

    /// On an engine, the first release's sandbox cannot use the gate's name server. That is reported, and `rm` cures it.
    fn take_a_rule(&self) -> Result {
        let Err(error) = self.reach_a_server() else { return Ok(()) };
        if self.pair.release != FIRST_RELEASE || !error.to_string().contains("gate_degraded") {
            return Err(error);
        }
        self.pair.call(New, &["net", "set"])?;
        self.pair.ok(New, &["rm"])?;
        self.expect(&["cat /workspace/f ~/f"], "file\nhome")?;
        self.reach_a_server()
    }

    /// Gives the task a rule for a server on loopback, connects through it, and takes the rule away.
    fn reach_a_server(&self) -> Result {
        let server = TcpListener::bind("127.0.0.1:0")?;
        let rule = format!("db.test:5432={}", server.local_addr()?);
        std::thread::spawn(move || server.accept()?.0.write_all(b"hello"));
        self.pair.call(New, &["net", "set", &rule])?;
        let answer = self.pair.call(New, &["exec", "cat </dev/tcp/db.test/5432"])?;
        self.pair.call(New, &["net", "set"])?;
        ensure(answer == "hello", format!("the server's answer came as {answer:?}"))
    }
}
