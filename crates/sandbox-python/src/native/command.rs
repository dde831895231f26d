//! A command from Python's arguments, and its result for Python.

use std::time::Duration;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use sandbox::{Command, Output, Result};

use super::errors::{Failure, json};
use super::keywords::keywords;

keywords! {
    /// A command's keywords. The package has checked each type, and what is `None` was left out.
    pub struct Arguments {
        script: PyBackedBytes,
        words: Option<Vec<PyBackedBytes>>,
        workdir: Option<String>,
        env: Vec<(String, String)>,
        user: Option<String>,
        session: Option<String>,
        timeout_ms: Option<u64>,
        stdin: Option<PyBackedBytes>,
        piped_stdin: bool,
        max_output: Option<usize>,
        fresh: bool,
        /// Whether `words` run with no shell, and whether their stderr is then their stdout.
        direct: bool,
        one_stream: bool,
    }
}

impl Arguments {
    pub fn into_command(self) -> Result<Command> {
        let checked = |keyword: &str, command: Command| {
            command.check().map(|()| command).map_err(|error| error.within(keyword))
        };
        let command = match self.words {
            Some(words) if self.one_stream => Command::program(words).one_stream(),
            Some(words) if self.direct => Command::program(words),
            Some(words) => Command::words(words),
            None => Command::shell(&self.script),
        };
        let mut command = checked("command", command)?.fresh(self.fresh);
        if let Some(dir) = self.workdir {
            command = checked("workdir", command.workdir(dir))?;
        }
        for (name, value) in self.env {
            command = checked("env", command.env(name, value))?;
        }
        if let Some(user) = self.user {
            command = checked("user", command.user(user))?;
        }
        if let Some(name) = self.session {
            command = command.session(name);
        }
        if let Some(millis) = self.timeout_ms {
            command = command.timeout(Duration::from_millis(millis));
        }
        if let Some(bytes) = self.stdin {
            command = command.stdin(&*bytes);
        }
        if self.piped_stdin {
            command = command.piped_stdin();
        }
        if let Some(bytes) = self.max_output {
            command = command.max_output(bytes);
        }
        Ok(command)
    }
}

/// An output's small fields as JSON, then its stdout and its stderr.
pub type Finished = (String, Vec<u8>, Vec<u8>);

pub fn finished(output: &Output) -> Result<Finished, Failure> {
    let fields = json(&serde_json::json!({
        "exit_code": output.exit_code(),
        "outcome": output.outcome(),
        "stdout_dropped": output.stdout_dropped(),
        "stderr_dropped": output.stderr_dropped(),
        "duration": output.duration().as_secs_f64(),
        "cwd": output.cwd(),
        "notices": output.notices(),
    }))?;
    Ok((fields, output.stdout().to_vec(), output.stderr().to_vec()))
}
