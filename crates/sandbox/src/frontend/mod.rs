//! What the front ends share: the CLI, the MCP server and the Python package.

mod errors;
mod text;
mod wording;

pub use errors::setup_error;
pub use text::{
    ago, change_summary, job_state, notice_line, progress_text, snapshot_notices, snapshot_row,
};
pub use wording::{for_shell, is_switch};
