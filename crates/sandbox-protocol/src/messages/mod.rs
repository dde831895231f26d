//! Control messages. Sandboxes outlive upgrades, so unknown fields are ignored, unknown variants
//! decode as `Unknown`, and a field added later needs a default.

mod failure;
mod reply;
mod request;

pub use failure::*;
pub use reply::*;
pub use request::*;
