//! What a sandbox is given in the place of a secret's value.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};

use crate::{Error, Result};

/// The shortest secret. A shorter value would turn up in downloads by chance, and be replaced there.
const MIN_VALUE: usize = 6;
const MAX_VALUE: usize = 16 << 10;
/// How many random characters say whose placeholder it is. A prefix is kept only if these fit after it.
const MARK_LENGTH: usize = 12;
/// The shortest key after a public start. With less after it, the start may be the part that is secret.
const MIN_KEY: usize = 16;
/// Well-known prefixes, by which clients tell the kind of a token. Of those that fit, the longest is kept.
#[rustfmt::skip]
const PREFIXES: &[&str] = &[
    "AIza", "dckr_pat_", "dop_v1_", "gho_", "ghp_", "ghr_", "ghs_", "ghu_", "github_pat_", "glpat-", "gsk_", "hf_",
    "lin_api_", "npm_", "ntn_", "nvapi-", "pplx-", "pypi-", "r8_", "rk_live_", "rk_test_", "sk-", "sk-ant-",
    "sk-ant-api03-", "sk-ant-oat01-", "sk-or-v1-", "sk-proj-", "sk-svcacct-", "sk_live_", "sk_test_", "tvly-",
    "xai-", "xapp-", "xoxb-", "xoxp-", "ya29.",
];

/// The placeholder for a secret. It has the length and the shape of `value`, and nothing else of it but a
/// well-known prefix or a JWT's header.
pub fn placeholder(seed: &str, name: &str, value: &str) -> String {
    let (start, key) = match jwt_parts(value) {
        Some([header, claims, signature]) => {
            (format!("{header}.{}.", claims_of_length(claims.len())), signature)
        }
        None => match value.split_once(':').filter(|(_, key)| key.len() >= MARK_LENGTH) {
            Some((account, key)) if is_account(account) => {
                let letters = account.chars().zip(random_chars(seed, &format!("{name}:")));
                (letters.map(|(real, random)| like(real, random)).chain([':']).collect(), key)
            }
            _ => (String::new(), value),
        },
    };
    let random = known_prefix(key).chars().chain(random_chars(seed, name));
    let mut text = start + &random.take(key.len()).collect::<String>();
    if jwt_parts(value).is_some() {
        // A strict decoder wants the unused bits of base64's last character to be 0.
        text.replace_range(text.len() - 1.., "A");
    }
    text
}

/// The pairs of parts in which a client may send `account:key`, each with the placeholder's part first.
pub fn parts<'a>(placeholder: &'a str, value: &'a str) -> Vec<(&'a str, &'a str)> {
    let Some((fake, real)) = placeholder.split_once(':').zip(value.split_once(':')) else {
        return Vec::new();
    };
    [(fake.0, real.0), (fake.1, real.1)]
        .into_iter()
        .filter(|it| it.0.len() >= MARK_LENGTH)
        .collect()
}

fn jwt_parts(value: &str) -> Option<[&str; 3]> {
    let parts: [&str; 3] = Vec::from_iter(value.split('.')).try_into().ok()?;
    let is_jwt = parts[0].starts_with("eyJ") && parts[1].len() >= 3 && parts[1].len() % 4 != 1;
    (is_jwt && parts[2].len() > MARK_LENGTH).then_some(parts)
}

/// Claims whose base64 has this length. They expire in 2100, since the gate may renew the value behind them.
fn claims_of_length(length: usize) -> String {
    let (size, expiry) = (length * 3 / 4, r#""exp":4102444800"#);
    let inside = if size >= expiry.len() + 2 { expiry } else { "" };
    let padding = " ".repeat(size - inside.len() - 2);
    URL_SAFE_NO_PAD.encode(format!("{{{inside}{padding}}}"))
}

/// A random character of the kind that `real` is. Punctuation stays.
fn like(real: char, random: char) -> char {
    let pick = |first: u8, count: u8| char::from(first + random as u8 % count);
    match real {
        '0'..='9' => pick(b'1', 9),
        'a'..='z' => pick(b'a', 6),
        'A'..='Z' => pick(b'A', 26),
        _ => real,
    }
}

fn is_account(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"@._-".contains(&byte))
}

fn known_prefix(value: &str) -> &'static str {
    let fitting = PREFIXES
        .iter()
        .filter(|prefix| value.starts_with(**prefix) && value.len() >= prefix.len() + MARK_LENGTH);
    fitting.max_by_key(|prefix| prefix.len()).unwrap_or(&"")
}

/// The length of the start of `value` that a server may rightly send without the rest: a well-known
/// prefix, the header and claims that a JWT shares with others, or the account in `account:key`.
pub fn public_length(value: &str) -> usize {
    let split = if value.starts_with("eyJ") && value.matches('.').count() == 2 {
        value.rsplit_once('.')
    } else {
        value.split_once(':').filter(|(account, _)| is_account(account))
    };
    match split {
        Some((start, key)) if key.len() >= MIN_KEY => start.len() + 1,
        _ => known_prefix(value).len(),
    }
}

/// Whether a variable's name looks like a token, as it does when a shell has put the value in its place.
pub fn looks_like_a_token(name: &str) -> bool {
    let mut rests = PREFIXES.iter().filter_map(|prefix| name.strip_prefix(prefix));
    rests.any(|rest| rest.len() >= MARK_LENGTH && rest.contains(|c: char| c.is_ascii_digit()))
}

/// The text that all but the shortest of a secret's placeholders hold, whatever its value.
pub fn mark(seed: &str, name: &str) -> String {
    random_chars(seed, name).take(MARK_LENGTH).collect()
}

fn random_chars(seed: &str, name: &str) -> impl Iterator<Item = char> + use<> {
    let key = format!("{seed} {name}");
    const ALPHABET: &[u8] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    let blocks = (0u32..).flat_map(move |block| Sha256::digest(format!("{key} {block}")));
    blocks.map(|byte| ALPHABET[usize::from(byte) % ALPHABET.len()].into())
}

/// Refuses a value that cannot stand in a header, or cannot be told from other text.
pub fn check_value(name: &str, value: &str) -> Result<()> {
    let fault = if value.contains(char::is_control) {
        "has a line break or another control character".into()
    } else if !(MIN_VALUE..=MAX_VALUE).contains(&value.len()) {
        format!("is not between {MIN_VALUE} bytes and 16 KiB long")
    } else {
        return Ok(());
    };
    let hint = "correct the variable; a secret is a token that is sent in a header";
    Err(Error::invalid(format!("the value of the secret {name} {fault}"), hint))
}
