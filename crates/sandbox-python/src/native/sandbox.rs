//! An open sandbox, with its jobs and ports.

use std::path::PathBuf;

use pyo3::prelude::*;
use sandbox::Changes;

use super::call::{Call, OnCancel};
use super::command::{Arguments, finished};
use super::errors::{guarded, json};
use super::files::Files;
use super::forward::Forward;
use super::logging::sync_level;
use super::pipe::Pipe;
use super::process::{Process, within};
use super::runtime::ProcessLocal;

#[pyclass(frozen, module = "sandbox_rs._native")]
pub struct Sandbox(pub ProcessLocal<sandbox::Sandbox>);

fn selected(
    sandbox: &sandbox::Sandbox,
    paths: Vec<PathBuf>,
    exclude: Vec<String>,
    to: Option<PathBuf>,
) -> Changes {
    let changes = paths.into_iter().fold(sandbox.changes(), Changes::path);
    to.into_iter().fold(exclude.into_iter().fold(changes, Changes::exclude), Changes::to)
}

#[pymethods]
impl Sandbox {
    fn exec(&self, arguments: Arguments) -> PyResult<Call> {
        let command = arguments.into_command();
        Call::on(&self.0, |sandbox| async move { finished(&sandbox.exec(command?).await?) })
    }

    fn spawn(&self, arguments: Arguments) -> PyResult<Call> {
        let command = arguments.into_command();
        let runtime = self.0.runtime;
        Call::on(&self.0, |sandbox| async move {
            Ok(Process::new(runtime, sandbox.spawn(command?.with_pid()).await?))
        })
    }

    fn terminal(&self, arguments: Arguments, rows: u16, columns: u16) -> PyResult<Call> {
        let command = arguments.into_command();
        let runtime = self.0.runtime;
        Call::on(&self.0, |sandbox| async move {
            Ok(Process::new(runtime, sandbox.terminal(command?, rows, columns).await?))
        })
    }

    fn files(&self, user: Option<String>) -> PyResult<Files> {
        guarded(|| {
            let mut files = self.0.get()?.files();
            if let Some(user) = user {
                files = files.user(user);
            }
            Ok(Files(ProcessLocal::new(self.0.runtime, files)))
        })
    }

    /// Gives the JSON of the changes and the directory, and the patch.
    fn diff(
        &self,
        paths: Vec<PathBuf>,
        exclude: Vec<String>,
        to: Option<PathBuf>,
        snapshot: Option<String>,
    ) -> PyResult<Call> {
        Call::on(&self.0, |sandbox| async move {
            let changes = selected(&sandbox, paths, exclude, to);
            let (changes, directory) = match snapshot {
                Some(snapshot) => (changes.since(snapshot), None),
                None => (changes.clone(), Some(changes.directory().await?.display().to_string())),
            };
            let mut patch = Vec::new();
            Ok((json(&(changes.diff(&mut patch).await?, directory))?, patch))
        })
    }

    fn apply(
        &self,
        paths: Vec<PathBuf>,
        exclude: Vec<String>,
        to: Option<PathBuf>,
        markers: bool,
        dry_run: bool,
    ) -> PyResult<Call> {
        Call::on(&self.0, |sandbox| async move {
            let changes = selected(&sandbox, paths, exclude, to);
            json(&changes.markers(markers).dry_run(dry_run).apply().await?)
        })
    }

    fn undo_apply(&self, to: Option<PathBuf>, dry_run: bool) -> PyResult<Call> {
        Call::on(&self.0, |sandbox| async move {
            json(&selected(&sandbox, Vec::new(), Vec::new(), to).dry_run(dry_run).undo().await?)
        })
    }

    fn apply_to_branch(&self, name: String, to: Option<PathBuf>) -> PyResult<Call> {
        Call::on(&self.0, |sandbox| async move {
            json(&selected(&sandbox, Vec::new(), Vec::new(), to).apply_to_branch(&name).await?)
        })
    }

    fn sync(&self, markers: bool) -> PyResult<Call> {
        Call::on(&self.0, |sandbox| async move {
            json(&sandbox.changes().markers(markers).sync().await?)
        })
    }

    fn start_job(&self, arguments: Arguments) -> PyResult<Call> {
        let command = arguments.into_command();
        Call::on(&self.0, |sandbox| async move { json(&sandbox.start_job(command?).await?) })
    }

    fn jobs(&self) -> PyResult<Call> {
        Call::on(&self.0, |sandbox| async move { json(&sandbox.jobs().await?) })
    }

    fn ports(&self) -> PyResult<Call> {
        Call::on(&self.0, |sandbox| async move { json(&sandbox.ports().await?) })
    }

    fn job_log(&self, id: String, follow: bool, pipe: &Pipe) -> PyResult<Call> {
        let out = pipe.far_end()?;
        Call::on(&self.0, |sandbox| async move {
            // A follower learns the count only at the end, and could not tell where the bytes are missing.
            Ok(if follow {
                sandbox.job_log_with_gaps(&id, true, out).await
            } else {
                sandbox.job_log(&id, false, out).await
            }?)
        })
    }

    fn wait_job(&self, id: String, millis: Option<u64>) -> PyResult<Call> {
        Call::on(&self.0, |sandbox| async move {
            within(millis, sandbox.wait_job(&id))
                .await
                .transpose()?
                .as_ref()
                .map(finished)
                .transpose()
        })
    }

    fn kill_processes(&self) -> PyResult<Call> {
        Call::on(
            &self.0,
            |sandbox| async move { Ok(sandbox.kill_processes().await.map(|()| true)?) },
        )
    }

    fn save_snapshot(&self, name: String, force: bool) -> PyResult<Call> {
        Call::on(
            &self.0,
            |sandbox| async move { json(&sandbox.save_snapshot(&name, force).await?) },
        )
    }

    fn fork(&self) -> PyResult<Call> {
        let runtime = self.0.runtime;
        Call::on(&self.0, |sandbox| async move {
            Ok(Self(ProcessLocal::new(runtime, sandbox.fork().await?)))
        })
    }

    fn keep(&self, task: String) -> PyResult<Call> {
        Call::on(&self.0, |sandbox| async move { Ok(sandbox.keep(&task).await.map(|()| true)?) })
    }

    fn services(&self) -> PyResult<Call> {
        Call::on(&self.0, |sandbox| async move { json(&sandbox.services().await) })
    }

    fn service(&self, name: String) -> PyResult<Call> {
        let runtime = self.0.runtime;
        Call::on(&self.0, |sandbox| async move {
            Ok(Self(ProcessLocal::new(runtime, sandbox.service(&name).await?)))
        })
    }

    fn id(&self) -> PyResult<String> {
        guarded(|| Ok(self.0.get()?.id()))
    }

    fn kill_job(&self, id: String) -> PyResult<Call> {
        Call::on(&self.0, |sandbox| async move { json(&sandbox.kill_job(&id).await?) })
    }

    fn forward(&self, local: u16, port: u16) -> PyResult<Call> {
        let runtime = self.0.runtime;
        Call::on(&self.0, |sandbox| async move {
            Ok(Forward::new(runtime, sandbox.forward(local, port).await?))
        })
    }

    fn take_notices(&self, python: Python<'_>) -> PyResult<String> {
        guarded(|| {
            let sandbox = self.0.get()?;
            json(&python.detach(|| sandbox.take_notices()))
        })
    }

    fn is_private(&self) -> PyResult<bool> {
        guarded(|| Ok(self.0.get()?.is_private()))
    }

    fn close(&self, python: Python<'_>, remove: bool) -> PyResult<Call> {
        sync_level(python)?;
        guarded(|| Ok(self.closing(remove)?))
    }
}

impl Sandbox {
    fn closing(&self, remove: bool) -> sandbox::Result<Call> {
        let sandbox = self.0.get()?.clone();
        Ok(Call::spawn(self.0.runtime, OnCancel::Finish, async move {
            if remove { sandbox.close_and_remove().await } else { sandbox.close().await }?;
            Ok(true)
        }))
    }
}

/// Closes it. A private sandbox that nobody closed would end by itself, but leave its remains to the reaper.
impl Drop for Sandbox {
    fn drop(&mut self) {
        // It fails only in a forked child, where the sandbox is the parent's to close.
        let _ = self.closing(false);
    }
}
