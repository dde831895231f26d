//! What users are told: errors, notices, and the hints in both.

mod error;
pub mod hint;
pub mod machine_fault;
mod notice;
pub mod spelling;
mod text;

pub use error::{Error, ErrorKind, Result};
pub use notice::{Notice, NoticeKind, NoticeLevel, Progress};
pub use text::{printable, shell_word};
