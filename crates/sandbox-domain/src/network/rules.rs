//! One rule, and one secret's hosts, as a user writes them.

use core::net::IpAddr;
use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use super::hostnames::{self, HostName, Pattern, excerpt};
use super::placeholders::looks_like_a_token;
use crate::settings::environment::EnvName;
use crate::{Error, Result};

pub const HTTP: u16 = 80;
pub const HTTPS: u16 = 443;
const PUBLIC: &str = "public";

/// One entry of `allow`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    /// `HOST`, on ports 80 and 443.
    Web(Pattern),
    /// `HOST:PORT`.
    Port(Pattern, u16),
    /// `HOST:PORT=ADDRESS:PORT`.
    Redirected(Pattern, u16, Redirect),
    /// `public`: any name that resolves to a public address, on ports 80 and 443.
    Public,
}

/// Where a rule's `=` leads, as the host sees it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Redirect {
    /// An address with no brackets, or a name.
    pub host: String,
    pub port: u16,
    /// Whether it is written with `http://`. The gate then ends TLS, and speaks plain HTTP to it.
    pub is_plain_http: bool,
}

impl Rule {
    pub fn pattern(&self) -> Option<&Pattern> {
        match self {
            Self::Web(pattern) | Self::Port(pattern, _) | Self::Redirected(pattern, ..) => {
                Some(pattern)
            }
            Self::Public => None,
        }
    }

    /// The ports on which it allows `name`.
    pub fn ports_for(&self, name: &HostName) -> &[u16] {
        match self {
            _ if self.pattern().is_some_and(|pattern| !pattern.matches(name)) => &[],
            Self::Web(_) | Self::Public => &[HTTP, HTTPS],
            Self::Port(_, port) | Self::Redirected(_, port, _) => std::slice::from_ref(port),
        }
    }

    /// The narrowest rule that allows `name` on this port.
    pub fn for_one(name: &HostName, port: u16) -> Self {
        let pattern = Pattern::Exactly(name.clone());
        // Without a port, that name would be the rule for every host.
        if [HTTP, HTTPS].contains(&port) && name.as_str() != PUBLIC {
            return Self::Web(pattern);
        }
        Self::Port(pattern, port)
    }

    fn parse(text: &str) -> Result<Self> {
        if text.eq_ignore_ascii_case(PUBLIC) {
            return Ok(Self::Public);
        }
        let (inside, target) =
            text.split_once('=').map_or((text, None), |(inside, target)| (inside, Some(target)));
        let (pattern, port) = hostnames::with_port(inside)?;
        let pattern = reachable(pattern)?;
        match (port, target) {
            (None, None) if pattern.name() == PUBLIC => Err(Error::invalid(
                "it is neither `public` nor a host",
                "leave out the dot, or add a port",
            )),
            (None, None) => Ok(Self::Web(pattern)),
            (Some(port), None) => Ok(Self::Port(pattern, port)),
            (Some(port), Some(target)) => match target.parse()? {
                Redirect { is_plain_http: true, .. } if port != HTTPS => Err(Error::invalid(
                    "only port 443 can lead to http://",
                    "leave out the http://",
                )),
                target => Ok(Self::Redirected(pattern, port, target)),
            },
            (None, Some(_)) => Err(lacks_a_port()),
        }
    }
}

fn lacks_a_port() -> Error {
    Error::invalid("each side of `=` needs a port", "write it as db.test:5432=127.0.0.1:55432")
}

/// Parses a pattern, and refuses `localhost`. Programs never ask a resolver for that, so its rule would do nothing.
fn reachable(text: &str) -> Result<Pattern> {
    let pattern: Pattern = text.parse()?;
    if pattern.name().rsplit('.').next() == Some("localhost") {
        let hint = "give the host's service another name, as in host.test:8080=127.0.0.1:8080";
        return Err(Error::invalid("in a sandbox, localhost is the sandbox itself", hint));
    }
    Ok(pattern)
}

impl FromStr for Rule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text)
            .map_err(|error| error.within(format_args!("the rule {:?}", excerpt(text))))
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Web(pattern) => pattern.fmt(f),
            Self::Port(pattern, port) => write!(f, "{pattern}:{port}"),
            Self::Redirected(pattern, port, target) => write!(f, "{pattern}:{port}={target}"),
            Self::Public => f.write_str(PUBLIC),
        }
    }
}

impl FromStr for Redirect {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let plain = text.strip_prefix("http://");
        let (host, port) = hostnames::with_port(plain.unwrap_or(text))?;
        let bare = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
        let host = match bare.parse::<IpAddr>() {
            Ok(address) => address.to_string(),
            Err(_) => host.parse::<HostName>()?.to_string(),
        };
        Ok(Self { host, port: port.ok_or_else(lacks_a_port)?, is_plain_http: plain.is_some() })
    }
}

impl fmt::Display for Redirect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, is_plain_http } = self;
        f.write_str(if *is_plain_http { "http://" } else { "" })?;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// A variable whose value stays outside, and the hosts that are given it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct SecretUse {
    pub name: EnvName,
    pub hosts: BTreeSet<Pattern>,
}

impl SecretUse {
    pub fn is_for(&self, name: &HostName) -> bool {
        self.hosts.iter().any(|pattern| pattern.matches(name))
    }
}

impl FromStr for SecretUse {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // The text is not quoted, since a value may have been put where the name belongs.
        let misspelt = || {
            let hint = "write NAME@HOST[,HOST…], where NAME is the variable that holds the value";
            Error::invalid("a secret is not a variable's name, an @ and its hosts", hint)
        };
        let (name, hosts) = text.split_once('@').ok_or_else(misspelt)?;
        let name: EnvName =
            name.parse().ok().filter(|_| !looks_like_a_token(name)).ok_or_else(misspelt)?;
        let host = |text: &str| match hostnames::with_port(text.trim())? {
            (host, None | Some(HTTPS))
                if !host.trim_end_matches('.').eq_ignore_ascii_case(PUBLIC) =>
            {
                reachable(host)
            }
            _ => Err(Error::invalid(
                format!("it cannot be sent to {:?}", excerpt(text)),
                "name each host; a secret is sent only on port 443",
            )),
        };
        let hosts: Result<_> = hosts.split(',').map(host).collect();
        let hosts = hosts
            .map_err(|error| error.within(format_args!("the secret {}", excerpt(name.as_str()))))?;
        Ok(Self { name, hosts })
    }
}

impl fmt::Display for SecretUse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<_> = self.hosts.iter().map(Pattern::to_string).collect();
        write!(f, "{}@{}", self.name.as_str(), hosts.join(","))
    }
}
