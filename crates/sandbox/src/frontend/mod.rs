//! What the front ends share: the CLI, the MCP server and the Python package.

mod text;
mod wording;

pub use text::{change_summary, job_state, progress_text, snapshot_notices, snapshot_row};
pub use wording::for_shell;
