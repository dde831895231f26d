//! API keys, and the tokens that are derived from them.
//!
//! A token is a MAC of what it opens, so none is stored, every server with the same keys agrees on it, and it ends with its key.
//!
//! Older SDKs take only a key that is `e2b_` and hexadecimal digits.

use std::collections::BTreeMap;
use std::sync::Arc;

use ring::hmac;
use sandbox::internal::serve::id_of;
use sandbox::{Error, Result};
use subtle::ConstantTimeEq;

/// A token is tried against each key.
const MAX_KEYS: usize = 1024;

/// The keys, by their owners' ids.
pub struct Keys(BTreeMap<String, Arc<Client>>);

/// Whoever has one key.
pub struct Client {
    /// A digest of the key, which names its owner in records.
    pub owner: String,
    key: String,
    mac: hmac::Key,
}

/// What a token opens.
#[derive(Clone, Copy)]
pub enum Purpose {
    /// A sandbox's commands, files and ports.
    Access,
    /// Its ports alone.
    Traffic,
    /// The upload of one archive.
    Upload,
}

pub fn is_same(one: &str, other: &str) -> bool {
    one.as_bytes().ct_eq(other.as_bytes()).into()
}

impl Client {
    pub fn token(&self, purpose: Purpose, subject: &str) -> String {
        let purpose = match purpose {
            Purpose::Access => "access",
            Purpose::Traffic => "traffic",
            Purpose::Upload => "upload",
        };
        hex::encode(hmac::sign(&self.mac, format!("{purpose}:{subject}").as_bytes()))
    }
}

/// Reads a file of keys, one a line. No error quotes one.
pub fn read(file: &[u8], min_length: usize) -> Result<Vec<String>> {
    let text = encoding_rs::UTF_8.decode(file).0;
    let lines = (1..).zip(text.lines().map(str::trim));
    let mut keys = Vec::new();
    for (number, key) in lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
        if key.len() < min_length
            || !key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
        {
            let message = format!(
                "line {number} is not a key of at least {min_length} letters, digits, _ and -"
            );
            return Err(Error::invalid(message, "make one with: echo e2b_$(openssl rand -hex 20)"));
        }
        keys.push(key.into());
    }
    if !(1..=MAX_KEYS).contains(&keys.len()) {
        return Err(Error::invalid(
            format!("it has {} keys", keys.len()),
            format!("give 1 to {MAX_KEYS}, one a line"),
        ));
    }
    Ok(keys)
}

impl Keys {
    pub fn new(keys: &[String]) -> Self {
        let client = |key: &String| {
            let (owner, mac) =
                (id_of(&["owner", key]), hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()));
            (owner.clone(), Arc::new(Client { owner, key: key.clone(), mac }))
        };
        Self(keys.iter().map(client).collect())
    }

    pub fn with_key(&self, key: &str) -> Option<&Arc<Client>> {
        self.0.get(&id_of(&["owner", key])).filter(|client| is_same(&client.key, key))
    }

    pub fn with_token(&self, purpose: Purpose, subject: &str, token: &str) -> Option<&Arc<Client>> {
        self.all().find(|client| is_same(&client.token(purpose, subject), token))
    }

    pub fn has_owner(&self, owner: &str) -> bool {
        self.0.contains_key(owner)
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Client>> {
        self.0.values()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_as_an_editor_saves_it_gives_the_same_keys_and_a_bad_line_is_not_quoted() {
        let saved = "\u{feff}# the team\r\ne2b_0123 \r\n\r\n\te2b_4567";
        assert_eq!(read(saved.as_bytes(), 8).unwrap(), ["e2b_0123", "e2b_4567"]);
        let error = read(b"e2b_0123\nE2B_API_KEY=e2b_4567", 8).unwrap_err();
        assert!(error.message().starts_with("line 2 ") && !error.to_string().contains("4567"));
        assert!(read(b"\n", 8).is_err());
    }
}
