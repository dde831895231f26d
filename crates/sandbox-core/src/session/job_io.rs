//! What an agent's tools need to read from a job, type to it, and say where paths start. It is not a stable API.

use std::time::Duration;

use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_protocol::{Reply, Request};
use tokio::io::AsyncReadExt;

use super::exchange::expect_reply;
use super::jobs::{Job, job_id};
use super::reconnect::Precondition;
use super::sandbox::Sandbox;

/// A part of a job's log.
pub struct Excerpt {
    /// The job. If it is over, nothing more will follow.
    pub job: Job,
    /// How many bytes between the offset and these are no longer kept.
    pub dropped: u64,
    pub bytes: Vec<u8>,
    /// The offset of what follows.
    pub next: u64,
}

/// A session's directories, as the sandbox reports them. They are its own text, and not to be trusted.
pub struct Whereabouts {
    /// Where a file's relative path starts.
    pub start: String,
    pub home: Option<String>,
    pub shell: Option<String>,
}

#[doc(hidden)]
impl Sandbox {
    /// The log from `offset` on. If there is none yet and the job runs, it waits for some, up to `limit`.
    pub async fn read_job(&self, id: &str, offset: u64, limit: Duration) -> Result<Excerpt> {
        let excerpt = self.excerpt(id, offset).await?;
        if excerpt.next > offset || !excerpt.job.is_running() || limit.is_zero() {
            return Ok(excerpt);
        }
        tokio::time::timeout(limit, self.more_from(id, offset)).await.unwrap_or(Ok(()))?;
        self.excerpt(id, offset).await
    }

    async fn excerpt(&self, id: &str, offset: u64) -> Result<Excerpt> {
        // The state first: if it says that the job is over, the log that follows is whole.
        let job = self.jobs().await?.into_iter().find(|job| job.id() == id);
        let message = || format!("there is no job {id:?}");
        let missing = || Error::new(ErrorKind::NotFound, message(), "{jobs} gives the ids");
        let job = job.ok_or_else(missing)?;
        let mut bytes = Vec::new();
        let dropped = self.copy_job_log(id, offset, false, &mut bytes, None).await?;
        let next = offset.saturating_add(dropped).saturating_add(bytes.len() as u64);
        Ok(Excerpt { job, dropped, bytes, next })
    }

    /// Waits until the log is longer than `offset`, or the job is over.
    async fn more_from(&self, id: &str, offset: u64) -> Result<()> {
        let (mut first, writer) = tokio::io::duplex(1);
        tokio::select! {
            ended = self.copy_job_log(id, offset, true, writer, None) => ended.map(drop),
            Ok(_) = first.read_u8() => Ok(()),
        }
    }

    /// Types on a job's terminal, and gives the offset in its log of what follows.
    pub async fn type_in_job(&self, id: &str, text: &str) -> Result<u64> {
        let request = Request::JobInput { id: job_id(id)?, text: text.into() };
        let mut exchange = self.exchange(request, &[]).await?;
        expect_reply!(exchange, Reply::Typed { at } => at)
    }

    pub async fn whereabouts(&self, session: &str) -> Result<Whereabouts> {
        let attachment = self.attachment(Precondition::Guest, 1).await?;
        let cwd =
            self.context().call.cwd.as_deref().unwrap_or(attachment.record.metadata.start_dir());
        let request = Request::Whereabouts { cwd: cwd.into(), session: session.into() };
        let mut exchange = self.exchange(request, &[]).await?;
        let (start, home, shell) = expect_reply!(exchange, Reply::Whereabouts { start, home, shell } => (start, home, shell))?;
        Ok(Whereabouts { start, home: Some(home), shell: Some(shell) })
    }
}
