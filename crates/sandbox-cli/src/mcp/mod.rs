//! `mcp`: the task's sandbox as tools for a model.
//!
//! The operator's settings fix the policy. No tool takes a setting or a host path.

mod catalogue;
mod results;
mod tools;

use std::sync::Arc;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use sandbox::{Error, Result, Sandbox, Settings};
use tokio::sync::{Mutex, OnceCell};

use crate::signals::Signals;

#[derive(Clone)]
struct Server {
    settings: Settings,
    /// Opened by the first tool call, so that `initialize` never waits for a pull.
    sandbox: Arc<OnceCell<Sandbox>>,
    /// An edit reads and then writes, and two at once would lose one.
    writing: Arc<Mutex<()>>,
}

impl Server {
    async fn sandbox(&self) -> Result<&Sandbox> {
        self.sandbox.get_or_try_init(|| self.settings.open()).await
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("sandbox", env!("CARGO_PKG_VERSION")))
            .with_instructions(catalogue::INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(catalogue::tools()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if !catalogue::tools().iter().any(|tool| tool.name == request.name) {
            return Err(ErrorData::invalid_params(
                format!("there is no tool {:?}", request.name),
                None,
            ));
        }
        // Dropping a call ends its command.
        let Some(result) = context
            .ct
            .run_until_cancelled(self.call(&request.name, request.arguments.unwrap_or_default()))
            .await
        else {
            return Err(ErrorData::internal_error("the request was cancelled", None));
        };
        let mut content =
            vec![ContentBlock::text(result.as_ref().map_or_else(results::failure, String::clone))];
        let notices = self.sandbox.get().map(Sandbox::take_notices).unwrap_or_default();
        content
            .extend((!notices.is_empty()).then(|| ContentBlock::text(results::notices(&notices))));
        Ok(if result.is_ok() {
            CallToolResult::success(content)
        } else {
            CallToolResult::error(content)
        }
        .into())
    }
}

pub async fn serve(settings: &Settings) -> Result<u8> {
    // Bad settings are the operator's to hear of, now, and not the model's at its first call.
    settings.manager()?;
    let mut signals = Signals::new()?;
    let server =
        Server { settings: settings.clone(), sandbox: Arc::default(), writing: Arc::default() };
    let serving = async {
        let hint = "start `sandbox mcp` from an MCP client, which speaks to it on stdin and stdout";
        let running = server
            .clone()
            .serve(rmcp::transport::stdio())
            .await
            .map_err(|error| Error::invalid(format!("no MCP session began: {error}"), hint))?;
        let _ = running.waiting().await;
        Ok(0)
    };
    let result = tokio::select! {
        result = serving => result,
        code = signals.next() => Ok(code),
    };
    if let Some(sandbox) = server.sandbox.get() {
        sandbox.close().await?;
    }
    result
}
