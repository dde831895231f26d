//! The secrets' values, and putting them into a request's headers.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD, STANDARD_PAD_INDIFFERENT};
use hyper::header::{ACCEPT_ENCODING, AUTHORIZATION, HOST, HeaderMap, HeaderValue};
use memchr::memmem;
use sandbox_domain::network::placeholders::{mark, parts, placeholder, public_length};
use sandbox_domain::network::policy::Policy;
use sandbox_domain::network::refusals::Refusal;
use sandbox_domain::network::rules::SecretUse;

use super::needles::Secret;
use super::scrubber::Scrubber;
use crate::failure::failed;

/// How many values of a secret are kept, since a server may repeat an earlier one.
const MAX_VALUES: usize = 4;
/// How many placeholders of a secret still work. Each shape of value has its own, and a job keeps the one that it got.
const MAX_PLACEHOLDERS: usize = 64;
const BASIC: &[u8] = b"Basic ";

/// The secrets' values, by name.
#[derive(Clone, Default)]
pub struct Vault(BTreeMap<String, StoredSecret>);

#[derive(Clone)]
struct StoredSecret {
    mark: String,
    /// Each value with its placeholder. The present one comes first.
    values: Vec<(String, String)>,
    /// The placeholders that the guest has been given.
    handed_out: Vec<String>,
}

impl StoredSecret {
    fn is_in(&self, text: &[u8]) -> bool {
        let has = |needle: &String| memmem::find(text, needle.as_bytes()).is_some();
        has(&self.mark) || self.values.iter().any(|(_, placeholder)| has(placeholder))
    }
}

impl Vault {
    /// Takes new values, and forgets the secrets that `policy` no longer has.
    pub fn update(&mut self, policy: &Policy, seed: &str, mut values: BTreeMap<String, String>) {
        let mut before = std::mem::take(&mut self.0);
        for name in policy.secrets.iter().map(|secret| secret.name.as_str()) {
            let new = || {
                before.remove(name).unwrap_or_else(|| StoredSecret {
                    mark: mark(seed, name),
                    values: Vec::new(),
                    handed_out: Vec::new(),
                })
            };
            let held = self.0.entry(name.into()).or_insert_with(new);
            if let Some(value) = values.remove(name).filter(|value| !value.is_empty()) {
                held.values.retain(|(earlier, _)| *earlier != value);
                held.values.insert(0, (value.clone(), placeholder(seed, name, &value)));
                held.values.truncate(MAX_VALUES);
            }
        }
    }

    /// Keeps the present placeholders working, whatever values follow.
    pub fn note_handed_out(&mut self) {
        for held in self.0.values_mut() {
            if let Some((_, placeholder)) = held.values.first() {
                held.handed_out.retain(|earlier| earlier != placeholder);
                held.handed_out.insert(0, placeholder.clone());
                held.handed_out.truncate(MAX_PLACEHOLDERS);
            }
        }
    }

    /// The name of each of `secrets`, and the text by which its placeholders are known.
    pub fn marks<'a>(&self, secrets: impl Iterator<Item = &'a SecretUse>) -> Vec<(String, String)> {
        let held = secrets.filter_map(|secret| self.0.get_key_value(secret.name.as_str()));
        let mark = |held: &StoredSecret| match held.values.first() {
            Some((_, placeholder)) if placeholder.len() < held.mark.len() => placeholder.clone(),
            _ => held.mark.clone(),
        };
        held.map(|(name, held)| (name.clone(), mark(held))).collect()
    }

    /// The names of those of `secrets` that have a placeholder in `headers`.
    pub fn used_in<'a>(
        &self,
        secrets: impl Iterator<Item = &'a SecretUse>,
        headers: &HeaderMap,
    ) -> Vec<&'a str> {
        let is_in = |held: &StoredSecret, header: &HeaderValue| {
            held.is_in(header.as_bytes()) || basic_login(header).is_some_and(|it| held.is_in(&it))
        };
        let is_used = |name: &&str| {
            self.0.get(*name).is_some_and(|held| headers.values().any(|it| is_in(held, it)))
        };
        secrets.map(|secret| secret.name.as_str()).filter(is_used).collect()
    }

    pub fn placeholders(&self) -> Vec<(String, String)> {
        self.0
            .iter()
            .filter_map(|(name, held)| Some((name.clone(), held.values.first()?.1.clone())))
            .collect()
    }

    pub fn without_value(&self) -> Vec<String> {
        self.0
            .iter()
            .filter(|(_, held)| held.values.is_empty())
            .map(|(name, _)| name.clone())
            .collect()
    }

    /// Puts the values of `secrets` into `headers`, and gives what takes them out of the answer.
    pub fn swap<'a>(
        &self,
        secrets: impl Iterator<Item = &'a SecretUse>,
        headers: &mut HeaderMap,
    ) -> Result<Scrubber, Refusal> {
        let secrets: Vec<_> =
            secrets.filter_map(|secret| self.0.get_key_value(secret.name.as_str())).collect();
        if secrets.is_empty() {
            return Ok(Scrubber::default());
        }
        let (mut swaps, mut sought) = (Vec::new(), Vec::new());
        for (_, held) in &secrets {
            let Some((present, _)) = held.values.first() else { continue };
            for placeholder in held.values.iter().map(|(_, it)| it).chain(&held.handed_out) {
                let pairs =
                    [(&**placeholder, &**present)].into_iter().chain(parts(placeholder, present));
                swaps.extend(pairs.map(|(old, new)| (old.as_bytes(), new.as_bytes())));
            }
            for (value, placeholder) in &held.values {
                sought.push(Secret {
                    value: value.clone().into(),
                    placeholder: placeholder.clone().into(),
                    public: public_length(value),
                });
            }
        }
        // The placeholder of a shorter value is the start of a longer one's.
        swaps.sort_by_key(|(placeholder, _)| (std::cmp::Reverse(placeholder.len()), *placeholder));
        swaps.dedup();
        let swap = |text: &[u8]| {
            let is_needed = |held: &StoredSecret| {
                held.values.is_empty() && memmem::find(text, held.mark.as_bytes()).is_some()
            };
            match secrets.iter().find(|(_, held)| is_needed(held)) {
                Some((name, _)) => Err(Refusal::NoValue(name.to_string())),
                None => Ok(swaps
                    .iter()
                    .fold(text.to_vec(), |text, (old, new)| replaced(&text, old, new))),
            }
        };
        let mut logins = Vec::new();
        for (name, header) in headers.iter_mut().filter(|(name, _)| *name != HOST) {
            let swapped = match basic_login(header).filter(|_| name == AUTHORIZATION) {
                Some(login) => {
                    let login = swap(&login)?;
                    let swapped = [BASIC, STANDARD.encode(&login).as_bytes()].concat();
                    logins.push(login);
                    swapped
                }
                None => swap(header.as_bytes())?,
            };
            if swapped != header.as_bytes() {
                *header = HeaderValue::from_bytes(&swapped).map_err(failed)?;
                header.set_sensitive(true);
            }
        }
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let of_values = Scrubber::new(&sought);
        if logins.is_empty() {
            return Ok(of_values);
        }
        sought.extend(logins.iter().map(|login| encoded_login(login, &of_values)));
        Ok(Scrubber::new(&sought))
    }
}

/// Basic credentials as a secret of their own, so that an echo of them is just what the client sent.
fn encoded_login(login: &[u8], of_values: &Scrubber) -> Secret {
    let [value, placeholder] =
        [login, &of_values.whole(login)].map(|text| STANDARD_NO_PAD.encode(text).into_bytes());
    let public = value.iter().zip(&placeholder).take_while(|(one, other)| one == other).count();
    Secret { value, placeholder, public }
}

fn basic_login(header: &HeaderValue) -> Option<Vec<u8>> {
    let (scheme, login) = header.as_bytes().split_at_checked(BASIC.len())?;
    STANDARD_PAD_INDIFFERENT
        .decode(login.trim_ascii())
        .ok()
        .filter(|_| scheme.eq_ignore_ascii_case(BASIC))
}

fn replaced(text: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let (mut result, mut rest) = (Vec::new(), 0);
    for at in memmem::find_iter(text, old) {
        result.extend([&text[rest..at], new].concat());
        rest = at + old.len();
    }
    [&result, &text[rest..]].concat()
}
