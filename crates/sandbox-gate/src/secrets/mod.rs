//! Secrets that stay outside. For their hosts alone the gate ends TLS, puts each value in its
//! placeholder's place, and puts the placeholder back wherever the answer repeats the value.

mod authority;
mod commands;
mod compressed;
mod escapes;
mod needles;
mod responses;
mod scrubber;
mod vault;

pub use authority::Authority;
pub use commands::{Commands, run_command};
pub use responses::{Body, copy_scrubbed, scrub_response};
pub use scrubber::Scrubber;
pub use vault::Vault;
