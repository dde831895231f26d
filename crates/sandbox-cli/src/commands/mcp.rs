//! `mcp`: the server of the crate `sandbox-mcp`, until its client leaves or a signal comes.

use clap::Args;
use sandbox::{Result, Settings};
use sandbox_mcp::Server;

use crate::signals::Signals;

#[derive(Args)]
pub struct McpOptions {
    /// Give the model an independent shell state, so that your own `cd` does not move it
    #[arg(long, value_name = "NAME", allow_hyphen_values = true, default_value = "default")]
    session: String,
    /// Let the model save snapshots of the task, and roll back to them
    #[arg(long)]
    snapshots: bool,
}

pub async fn serve(options: McpOptions, settings: &Settings) -> Result<u8> {
    let server = Server::new(settings, options.session, options.snapshots).await?;
    let mut signals = Signals::new()?;
    let result = tokio::select! {
        served = server.serve_stdio() => served.map(|()| 0),
        code = signals.next() => Ok(code),
    };
    server.close().await?;
    result
}
