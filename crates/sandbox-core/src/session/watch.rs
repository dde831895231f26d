//! Watching a directory of the sandbox for changes.

use sandbox_domain::Result;
use sandbox_protocol::{Reply, Request};

use super::exchange::{Exchange, expect_reply};
use super::files::Files;

/// A change in a watched directory.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileEvent {
    /// The path from that directory. It is the sandbox's own text.
    pub name: String,
    /// What happened to it.
    pub change: FileChange,
}

/// What happened to a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileChange {
    /// It was made, or another was renamed to it.
    Created,
    /// Its content changed.
    Written,
    /// It was deleted.
    Removed,
    /// It was given another name.
    Renamed,
    /// Its mode, owner or times changed.
    Attributes,
}

/// A directory that is being watched, until this is dropped.
pub struct Watch(Exchange);

#[doc(hidden)]
impl Files {
    /// Watches a directory, and with `recursive` all below it, whichever user may read them.
    pub async fn watch(&self, path: &str, recursive: bool) -> Result<Watch> {
        Ok(Watch(self.begin_watch(path, recursive, true).await?.0))
    }

    /// Starts a watch that the sandbox keeps, so that any handle can take its events. Gives its id.
    pub async fn start_watch(&self, path: &str, recursive: bool) -> Result<String> {
        Ok(self.begin_watch(path, recursive, false).await?.1)
    }

    /// Takes the events that such a watch has gathered.
    pub async fn take_events(&self, id: &str) -> Result<Vec<FileEvent>> {
        let request = Request::WatchEvents { id: id.into() };
        events(&mut self.sandbox.exchange(request, &[]).await?).await
    }

    pub async fn stop_watch(&self, id: &str) -> Result<()> {
        self.sandbox.ask_to(Request::Unwatch { id: id.into() }).await
    }

    async fn begin_watch(
        &self,
        path: &str,
        recursive: bool,
        follow: bool,
    ) -> Result<(Exchange, String)> {
        let (user, cwd, path) = self.place(path)?;
        let request = Request::Watch { user, cwd, path, recursive, follow };
        let mut exchange = self.sandbox.exchange(request, &[]).await?;
        let id = expect_reply!(exchange, Reply::Watching { id } => id)?;
        Ok((exchange, id))
    }
}

impl Watch {
    /// Waits for the next changes. It is an error if any were missed. None is lost if the future is dropped.
    pub async fn next(&mut self) -> Result<Vec<FileEvent>> {
        loop {
            let events = events(&mut self.0).await?;
            if !events.is_empty() {
                return Ok(events);
            }
        }
    }
}

async fn events(exchange: &mut Exchange) -> Result<Vec<FileEvent>> {
    use sandbox_protocol::FileChange as Sent;
    let Reply::FileEvents { events } = exchange.reply(None).await? else {
        return Err(exchange.unexpected().await);
    };
    let event = |event: sandbox_protocol::FileEvent| {
        let change = match event.change {
            Sent::Created => FileChange::Created,
            Sent::Written => FileChange::Written,
            Sent::Removed => FileChange::Removed,
            Sent::Renamed => FileChange::Renamed,
            Sent::Attributes => FileChange::Attributes,
        };
        FileEvent { name: event.name, change }
    };
    Ok(events.into_iter().map(event).collect())
}

impl std::fmt::Debug for Watch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Watch").finish_non_exhaustive()
    }
}
