//! The protocol's side of the server: its greeting, its list of tools, and progress and cancellation of a call.

use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, Implementation, ListToolsResult,
    PaginatedRequestParams, ProgressNotificationParam, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use sandbox::internal::{progress_text, surroundings};
use sandbox::{Command, Error, ErrorKind, Progress, Result, Sandbox, Settings};
use tokio::sync::{Mutex, OnceCell, watch};

use crate::reply::{self, Reply};
use crate::{instructions, schema, stdio};

/// Clients give up on a call that they hear nothing of.
const HEARTBEAT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Server {
    pub(crate) settings: Settings,
    pub(crate) session: String,
    instructions: String,
    tools: Arc<Vec<Tool>>,
    /// Opened by the first tool call, so that `initialize` never waits for a pull.
    sandbox: Arc<OnceCell<Sandbox>>,
    /// The pull or the copy that is going on.
    progress: watch::Receiver<Option<Progress>>,
    /// Edits take turns, since all but one of those that overlap would have to start again.
    pub(crate) writing: Arc<Mutex<()>>,
}

impl Server {
    /// The opening goes on if the call is given up, so that the next call need not pull from the start.
    pub(crate) async fn sandbox(&self) -> Result<Sandbox> {
        let Self { sandbox, settings, .. } = self.clone();
        let opening =
            tokio::spawn(async move { sandbox.get_or_try_init(|| settings.open()).await.cloned() });
        opening.await.unwrap_or_else(|error| {
            Err(Error::new(
                ErrorKind::StartFailed,
                format!("the opening was cut off: {error}"),
                "try again",
            ))
        })
    }

    /// It never ends. A client that gave no token does not want to hear of progress.
    async fn report_progress(&self, context: &RequestContext<RoleServer>) -> Reply {
        let Some(token) = context.meta.get_progress_token() else {
            return std::future::pending().await;
        };
        let mut waited = Duration::ZERO;
        loop {
            tokio::time::sleep(HEARTBEAT).await;
            waited += HEARTBEAT;
            let activity =
                self.progress.borrow().as_ref().map_or("still running".into(), progress_text);
            let report = ProgressNotificationParam::new(token.clone(), waited.as_secs_f64())
                .with_message(activity);
            // The call must not wait for a client that reads slowly.
            let _ = tokio::time::timeout(HEARTBEAT, context.peer.notify_progress(report)).await;
        }
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("sandbox", env!("CARGO_PKG_VERSION")))
            .with_instructions(&self.instructions)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.tools.to_vec()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if !self.tools.iter().any(|tool| tool.name == request.name) {
            return Err(ErrorData::invalid_params(
                format!("there is no tool {:?}", request.name),
                None,
            ));
        }
        // Dropping a call ends its command.
        let answer = tokio::select! {
            result = self.call(&request.name, request.arguments.unwrap_or_default()) => result.into(),
            never = self.report_progress(&context) => never,
            () = context.ct.cancelled() => return Err(ErrorData::internal_error("the request was cancelled", None)),
        };
        let notices = self.sandbox.get().map(|sandbox| reply::notices(&sandbox.take_notices()));
        Ok(answer.and(notices).finish().into())
    }
}

impl Server {
    pub async fn new(settings: &Settings, session: String, has_snapshots: bool) -> Result<Self> {
        // Bad settings are the operator's to hear of, now, and not the model's at its first call.
        let place = surroundings(&settings.manager()?).await?;
        Command::shell("").session(&session).check()?;
        let (going_on, progress) = watch::channel(None);
        let note = move |progress: Progress| {
            drop(going_on.send_replace((!progress.finished).then_some(progress)))
        };
        Ok(Self {
            settings: settings.clone().on_progress(note),
            session,
            instructions: instructions::instructions(&place),
            tools: schema::tools(has_snapshots, place.is_a_copy).into(),
            sandbox: Arc::default(),
            progress,
            writing: Arc::default(),
        })
    }

    pub async fn serve_stdio(&self) -> Result<()> {
        let (near, far) = tokio::io::duplex(64 << 10);
        let serving = async {
            let hint =
                "start `sandbox mcp` from an MCP client, which speaks to it on stdin and stdout";
            let running =
                self.clone().serve(tokio::io::split(near)).await.map_err(|error| {
                    Error::invalid(format!("no MCP session began: {error}"), hint)
                })?;
            let _ = running.waiting().await;
            Ok(())
        };
        tokio::join!(serving, stdio::join(far)).0
    }

    pub async fn close(&self) -> Result<()> {
        match self.sandbox.get() {
            Some(sandbox) => sandbox.close().await,
            None => Ok(()),
        }
    }
}
