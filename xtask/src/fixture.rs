//! Runs the built binary apart from the user's own sandboxes.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::Result;
use crate::lab::{Lab, read};

/// A home, a state directory and an environment to run a binary in. Dropping it purges every sandbox that it has.
pub struct Fixture {
    pub dir: PathBuf,
    pub binary: PathBuf,
    env: Vec<(String, String)>,
    /// The program that runs every other, such as the one that enters a cluster's network.
    wrapper: Option<PathBuf>,
}

impl Fixture {
    pub fn new(lab: &Lab, name: &str, binary: &Path, env: &[(&str, &str)]) -> Result<Self> {
        let dir = lab.0.join(format!("worlds/{name}-{}", std::process::id()));
        std::fs::create_dir_all(&dir)?;
        let inherited = ["PATH", "DOCKER_HOST"]
            .into_iter()
            .filter_map(|name| Some((name.to_owned(), std::env::var(name).ok()?)));
        let own = [
            ("HOME".into(), dir.display().to_string()),
            ("SANDBOX_STATE_DIR".into(), dir.join("state").display().to_string()),
        ];
        let env = inherited
            .chain(own)
            .chain(env.iter().map(|(name, value)| (name.to_string(), value.to_string())))
            .collect::<Vec<_>>();
        let wrapper =
            env.iter().any(|(name, _)| name == "KUBECONFIG_AS").then(|| lab.0.join("kube/in"));
        Ok(Self { dir, binary: binary.into(), env, wrapper })
    }

    pub fn program(&self, program: impl AsRef<OsStr>, arguments: &[&str]) -> Command {
        let mut command = Command::new(
            self.wrapper.as_ref().map_or(program.as_ref(), |wrapper| wrapper.as_os_str()),
        );
        command
            .args(self.wrapper.as_ref().map(|_| &program))
            .args(arguments)
            .current_dir(&self.dir)
            .env_clear()
            .envs(self.env.clone());
        command
    }

    pub fn sandbox(&self, arguments: &[&str]) -> Command {
        self.program(&self.binary, arguments)
    }

    pub fn json(&self, arguments: &[&str]) -> Result<Value> {
        Ok(serde_json::from_str(&read(self.sandbox(arguments).arg("--json"))?)?)
    }

    /// The engine's id for a task's sandbox.
    pub fn id(&self, task: &str) -> Result<String> {
        Ok(self.json(&["status", "--task", task])?["id"].as_str().ok_or("no id")?.into())
    }

    /// The host's processes that this fixture started, such as relays.
    pub fn processes(&self) -> Vec<i32> {
        processes_with("environ", &format!("HOME={}\0", self.dir.display()))
    }
}

/// The processes whose file in /proc holds `text`.
pub fn processes_with(file: &str, text: &str) -> Vec<i32> {
    let holds = |pid: &i32| {
        std::fs::read(format!("/proc/{pid}/{file}"))
            .is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(text))
    };
    std::fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter(holds)
        .collect()
}

impl Drop for Fixture {
    fn drop(&mut self) {
        // This also runs after a failure, whose own error is the one to report.
        let listed = self.json(&["ls"]).unwrap_or_default();
        let tasks: Vec<&str> = listed
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|info| info["task"].as_str())
            .collect();
        for some in tasks.chunks(4) {
            let purges: Vec<_> = some
                .iter()
                .filter_map(|task| {
                    self.sandbox(&["rm", "--purge", "--yes", "--quiet", "--task", task])
                        .spawn()
                        .ok()
                })
                .collect();
            purges.into_iter().for_each(|mut purge| _ = purge.wait());
        }
        let _ = std::fs::remove_dir_all(&self.dir);
    }
}
