//! Host names, parsed once, so that no other spelling of one can pass for another.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::{Error, Result};

const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;

/// A host name: lower-case ASCII labels with no dot at the end. It is never an address.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct HostName(Arc<str>);

impl HostName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// The start of a text that may be of any length, for a message.
pub fn excerpt(text: &str) -> String {
    text.chars().take(MAX_NAME + 64).collect()
}

impl FromStr for HostName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let refuse =
            |why: &str, hint| Err(Error::invalid(format!("{:?} {why}", excerpt(text)), hint));
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_label = |label: &str| {
            (1..=MAX_LABEL).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        if !name.is_ascii() {
            return refuse("is not ASCII", "write the name in its xn-- form");
        }
        if is_address(&name) {
            let hint = "give it a name, and lead that there: db.test:5432=10.0.0.5:5432";
            return refuse("is an address, and only names are served", hint);
        }
        if name.len() > MAX_NAME || !name.split('.').all(is_label) {
            return refuse(
                "is not a host's name",
                "write a name such as example.com, with no scheme or path",
            );
        }
        Ok(Self(name.into()))
    }
}

/// Whether a resolver would take `name` for an address, as it does `0x7f.1` and `2130706433`.
fn is_address(name: &str) -> bool {
    let last = name.rsplit('.').next().unwrap_or_default();
    let is_number = match last.strip_prefix("0x") {
        Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
        None => !last.is_empty() && last.bytes().all(|byte| byte.is_ascii_digit()),
    };
    is_number
        || (name.contains(':')
            && name.trim_matches(['[', ']']).parse::<core::net::Ipv6Addr>().is_ok())
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A host name, or a wildcard such as `*.example.com`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pattern {
    Exactly(HostName),
    /// The names below this one at any depth, but not itself.
    Below(HostName),
}

impl Pattern {
    /// Its name, without the `*.` of a wildcard.
    pub fn name(&self) -> &str {
        let (Self::Exactly(name) | Self::Below(name)) = self;
        name.as_str()
    }

    pub fn matches(&self, name: &HostName) -> bool {
        match self {
            Self::Exactly(own) => own == name,
            Self::Below(parent) => {
                name.0.strip_suffix(parent.as_str()).is_some_and(|start| start.ends_with('.'))
            }
        }
    }

    /// Whether it is a wildcard for a suffix such as `co.uk`, below which anyone can register a name.
    /// A company's own, such as `github.io`, does not count.
    pub fn is_public_suffix(&self) -> bool {
        let Self::Below(parent) = self else { return false };
        let child = format!("_.{parent}");
        psl::suffix(child.as_bytes()).is_some_and(|suffix| {
            suffix.typ() == Some(psl::Type::Icann) && suffix.as_bytes().len() >= parent.0.len()
        })
    }

    /// A rank among the patterns that match one name. The narrower has the higher.
    pub fn narrowness(&self) -> usize {
        self.name().len()
    }
}

impl FromStr for Pattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parent = text.strip_prefix("*.");
        let name = parent.unwrap_or(text);
        if name.contains('*')
            || parent.is_some_and(|parent| !parent.trim_end_matches('.').contains('.'))
        {
            let message = format!("{:?} is not a wildcard that is served", excerpt(text));
            let hint = "a wildcard is *. before a name with a dot, as in *.example.com; the rule `public` allows every public host";
            return Err(Error::invalid(message, hint));
        }
        name.parse().map(if parent.is_some() { Self::Below } else { Self::Exactly })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exactly(name) => name.fmt(f),
            Self::Below(parent) => write!(f, "*.{parent}"),
        }
    }
}

/// Parses a port from 1 to 65535, in digits only.
pub fn port(text: &str) -> Result<u16> {
    let is_digits = text.bytes().all(|byte| byte.is_ascii_digit());
    text.parse().ok().filter(|port| is_digits && *port > 0).ok_or_else(|| {
        let hint = "give a number from 1 to 65535";
        Error::invalid(format!("{:?} is not a port", excerpt(text)), hint)
    })
}

/// Splits `HOST` or `HOST:PORT`.
pub fn with_port(text: &str) -> Result<(&str, Option<u16>)> {
    if text.contains('/') {
        let hint = "write the host alone, with no scheme or path; `allow_private` takes networks";
        return Err(Error::invalid("it has a `/`", hint));
    }
    match text.rsplit_once(':') {
        Some((host, number)) if !host.contains(':') || host.ends_with(']') => {
            Ok((host, Some(port(number)?)))
        }
        _ => Ok((text, None)),
    }
}
