//! The tokens in the caller's environment, by which a file with credentials is known whatever its name.
//!
//! A token is a value with a known prefix, or one of 20 bytes or more in a variable such as `*_TOKEN` or `*_API_KEY`.

use crate::network::placeholders::looks_like_a_token;
use crate::settings::caller::Caller;
use crate::settings::environment::Secret;

/// A shorter password may stand in a file by chance, as `postgres` does.
const MIN_LENGTH: usize = 20;
/// A larger file is data, and is not searched.
pub const MAX_SEARCHED: u64 = 256 << 10;

#[derive(Debug, Clone, Default)]
pub struct Tokens(Vec<Secret>);

impl Tokens {
    pub fn of(caller: &Caller) -> Self {
        let is_token = |(name, value): &(&str, &str)| {
            let is_path = value.starts_with(['/', '~']);
            looks_like_a_token(value)
                || (names_a_credential(name) && value.len() >= MIN_LENGTH && !is_path)
        };
        let variables = caller.variables.iter();
        let texts = variables.filter_map(|(name, value)| name.to_str().zip(value.to_str()));
        Self(texts.filter(is_token).filter_map(|(_, value)| value.parse().ok()).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn are_in(&self, content: &[u8]) -> bool {
        let text = String::from_utf8_lossy(content);
        self.0.iter().any(|token| text.contains(token.expose()))
    }
}

/// Whether a variable, a key or a flag of this name holds a credential.
pub fn names_a_credential(name: &str) -> bool {
    const ENDINGS: [&str; 7] =
        ["accesskey", "apikey", "authorization", "password", "secret", "secretkey", "token"];
    let name = name.to_ascii_lowercase().replace(['_', '-'], "");
    ENDINGS.iter().any(|ending| name.ends_with(ending))
}
