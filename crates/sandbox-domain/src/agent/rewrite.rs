//! What changes in a settings file of the user's on its way into a sandbox.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::network::placeholders::looks_like_a_token;
use crate::working_copy::tokens::names_a_credential;

/// It stands for a credential within a text, so that a command or a list keeps its form.
const HIDDEN: &str = "hidden";
const SEPARATORS: [char; 9] = [' ', '\t', '\n', '=', '"', '\'', '&', '?', ';'];

pub struct Rewrite<'a> {
    /// The keys to take out, at any depth.
    pub omit: &'a [String],
    /// The host's path of each file or directory that is copied, and its path inside.
    pub moved: &'a [(String, String)],
}

impl Rewrite<'_> {
    /// Takes credentials out of parsed settings, and corrects their paths. It gives the keys that held a credential.
    pub fn apply(&self, settings: &mut Value) -> BTreeSet<String> {
        let mut found = BTreeSet::new();
        self.visit("", "", settings, &mut found);
        found
    }

    /// `flag` is the text before `value`, if that is in a list.
    fn visit(&self, key: &str, flag: &str, value: &mut Value, found: &mut BTreeSet<String>) {
        match value {
            Value::Object(entries) => entries.retain(|key, value| {
                if self.omit.contains(key) {
                    return false;
                }
                if value.is_string() && names_a_credential(key) {
                    found.insert(key.clone());
                    return false;
                }
                self.visit(key, "", value, found);
                true
            }),
            Value::Array(entries) => {
                let mut flag = String::new();
                for entry in entries {
                    self.visit(key, &flag, entry, found);
                    flag = entry.as_str().unwrap_or_default().into();
                }
            }
            Value::String(text) => {
                let clean = without_credentials(flag, text);
                found.extend((clean != *text).then(|| key.to_owned()));
                *text = self.moved.iter().fold(clean, |text, (old, new)| text.replace(old, new));
            }
            _ => {}
        }
    }
}

fn without_credentials(flag: &str, text: &str) -> String {
    let announces = |word: &str, separator: &str| {
        word == "Bearer"
            || (names_a_credential(word) && (separator == "=" || word.starts_with("--")))
    };
    let (mut clean, mut is_announced) = (String::new(), announces(flag, " "));
    for piece in text.split_inclusive(SEPARATORS) {
        let (word, separator) = piece.split_at(piece.trim_end_matches(SEPARATORS).len());
        // A variable or another flag is no value.
        let is_value = is_announced && !word.is_empty() && !word.starts_with(['$', '-']);
        if is_value || looks_like_a_token(word) {
            clean += HIDDEN;
        } else {
            clean += &without_password(word);
        }
        clean += separator;
        is_announced = if word.is_empty() { is_announced } else { announces(word, separator) };
    }
    clean
}

/// `word`, without the password in it if it is a URL.
fn without_password(word: &str) -> String {
    let hide = || {
        let (scheme, rest) = word.split_once("://")?;
        let (login, _) = rest.split('/').next()?.rsplit_once('@')?;
        let user = login.split_once(':').map(|(user, _)| user);
        let user = user.or(looks_like_a_token(login).then_some(""))?;
        let user = if looks_like_a_token(user) { HIDDEN } else { user };
        Some(format!("{scheme}://{user}:{HIDDEN}{}", &rest[login.len()..]))
    };
    hide().unwrap_or_else(|| word.into())
}
