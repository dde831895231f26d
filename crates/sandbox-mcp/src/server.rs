//! The protocol's side of the server: its greeting, its list of tools, and progress and cancellation of a call.
//!
//! The greeting tells the model its image, directory, network and timeout. A call that has a progress token gets a
//! report every 2 s. A request of over 16 MiB gets an error.

use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, Implementation, ListToolsResult,
    PaginatedRequestParams, ProgressNotificationParam, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use sandbox::internal::{progress_text, summary, with_wording};
use sandbox::{Command, Error, Progress, Result, Settings};
use tokio::sync::watch;

use crate::dispatch::Dispatcher;
use crate::instructions::instructions;
use crate::reply::{self, Reply};
use crate::{schema, stdio};

/// How often progress is reported. Clients give up on a call that they hear nothing of.
const HEARTBEAT: Duration = Duration::from_secs(2);

/// An MCP server for one task's sandbox.
#[derive(Clone)]
pub struct Server {
    dispatcher: Arc<Dispatcher>,
    instructions: String,
    tools: Vec<Tool>,
    /// The pull or the copy that is going on.
    progress: watch::Receiver<Option<Progress>>,
}

impl Server {
    /// A server whose commands run in the shell session `session`. It opens no sandbox yet.
    pub async fn new(settings: &Settings, session: String, has_snapshots: bool) -> Result<Self> {
        // Bad settings are the operator's to hear of, now, and not the model's at its first call.
        let summary = summary(&settings.manager()?).await?;
        Command::shell("").session(&session).check()?;
        let (sender, progress) = watch::channel(None);
        let settings = with_wording(settings.clone(), reply::for_model).on_progress(
            move |progress: Progress| {
                sender.send_replace((!progress.finished).then_some(progress));
            },
        );
        Ok(Self {
            dispatcher: Arc::new(Dispatcher::new(settings, session)),
            instructions: instructions(&summary),
            tools: schema::tools(has_snapshots, summary.is_a_copy),
            progress,
        })
    }

    /// Serves a client on this process's stdin and stdout, until it leaves.
    pub async fn serve_stdio(&self) -> Result<()> {
        let (near, far) = tokio::io::duplex(64 << 10);
        let serving = async {
            let hint =
                "start `sandbox mcp` from an MCP client, which speaks to it on stdin and stdout";
            let failed = |error| Error::invalid(format!("no MCP session began: {error}"), hint);
            let running = self.clone().serve(tokio::io::split(near)).await.map_err(failed)?;
            // However the session ends, the client has gone.
            let _ = running.waiting().await;
            Ok(())
        };
        tokio::join!(serving, stdio::connect(far)).0
    }

    /// Closes the sandbox, if a call has opened it.
    pub async fn close(&self) -> Result<()> {
        let Some(sandbox) = self.dispatcher.opened() else { return Ok(()) };
        sandbox.close().await
    }

    /// Reports progress for ever, if the client gave a token for that.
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
        Ok(ListToolsResult::with_all_items(self.tools.clone()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if !self.tools.iter().any(|tool| tool.name == request.name) {
            let message = format!("there is no tool {:?}", request.name);
            return Err(ErrorData::invalid_params(message, None));
        }
        // Dropping a call ends its command.
        let reply = tokio::select! {
            result = self.dispatcher.call(&request.name, request.arguments.unwrap_or_default()) => result.into(),
            never = self.report_progress(&context) => never,
            () = context.ct.cancelled() => return Err(ErrorData::internal_error("the request was cancelled", None)),
        };
        let notices =
            self.dispatcher.opened().map(|sandbox| reply::notices(&sandbox.take_notices()));
        Ok(reply.and(notices).finish().into())
    }
}
