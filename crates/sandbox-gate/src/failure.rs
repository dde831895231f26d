//! The refusal of a connection that the rules allow.

use sandbox_domain::network::refusals::Refusal;

pub fn failed(error: impl std::fmt::Display) -> Refusal {
    Refusal::Failed(error.to_string())
}
