//! The exit codes that do not come from the user's command.

/// A wait for a job timed out.
pub const TIMED_OUT: u8 = 124;
/// `sandbox` itself failed.
pub const FAILED: u8 = 125;
/// The reader of the output went away. It is the code of SIGPIPE, which would have ended a local command.
pub const READER_GONE: u8 = 141;
