//! The clients, each of which sends one command after another.

use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::{Soak, TASKS, lock, random};
use crate::Result;

const HANG_TIMEOUT: Duration = Duration::from_secs(180);

/// What the client of one command got.
pub struct Response {
    pub task: usize,
    pub started: Instant,
    pub ended: Instant,
    /// An error's kind, or else "ran", "ran and failed", "client killed" or "hung".
    pub outcome: String,
    /// The kinds of its notices.
    pub notices: Vec<String>,
}

impl Soak<'_> {
    pub(super) fn client(&self, slot: &Mutex<Option<Child>>) -> Result {
        while !self.is_over() {
            let number = self.next.fetch_add(1, Relaxed);
            if number >= self.commands {
                break;
            }
            let (task, started) = (random(TASKS), Instant::now());
            *lock(slot) = Some(self.command(number, task).spawn()?);
            while lock(slot).as_mut().map(Child::try_wait).transpose()?.flatten().is_none()
                && started.elapsed() < HANG_TIMEOUT
            {
                sleep(Duration::from_millis(10));
            }
            let mut child = lock(slot).take().ok_or("a client's process is missing")?;
            child.kill()?;
            let response = Response::new(task, started, &child.wait_with_output()?.stdout);
            let was_unavailable = response.outcome == "engine_unavailable";
            lock(&self.responses).insert(number, response);
            // Commands refused by an engine that is down would use up the count and prove little.
            while was_unavailable && self.engine_is_down.load(Relaxed) {
                sleep(Duration::from_millis(100));
            }
        }
        Ok(())
    }

    fn command(&self, number: usize, task: usize) -> Command {
        let is_private = number.is_multiple_of(200);
        let mut command =
            self.fixture.sandbox(if is_private { &["run", "--persistent"] } else { &["exec"] });
        let project = self.project(task).display().to_string();
        command
            .args(["--json", "--task", &task.to_string(), "--runtime", ["api", "cli"][task % 2]])
            .args(["-v", &format!("{project}:/project"), "-v", &format!("{project}/data:/shared")])
            .args(["-e", &format!("NUMBER={number}"), "-e", &format!("PRIVATE={is_private}")])
            .args(["-e", &format!("PAUSE=0.0{}", random(10)), include_str!("command.sh")])
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        command
    }
}

impl Response {
    fn new(task: usize, started: Instant, printed: &[u8]) -> Self {
        let result: Value = serde_json::from_slice(printed).unwrap_or_default();
        let outcome = match (&result["exit_code"], result["error"]["kind"].as_str()) {
            _ if started.elapsed() >= HANG_TIMEOUT => "hung",
            (_, Some(kind)) => kind,
            (Value::Null, _) => "client killed",
            (code, _) if code == 0 => "ran",
            _ => "ran and failed",
        };
        let notices = result["notices"].as_array().into_iter().flatten();
        let notices = notices.filter_map(|notice| Some(notice["kind"].as_str()?.into())).collect();
        Self { task, started, ended: Instant::now(), outcome: outcome.into(), notices }
    }
}
