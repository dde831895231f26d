//! Why a connection was not made.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::hostnames::excerpt;
use super::request_rules::HttpRequest;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "why", content = "detail", rename_all = "snake_case")]
pub enum Refusal {
    /// The sandbox has no rules, and so no gate. Only a guest says this.
    Offline,
    NoRule,
    /// This entry of `deny` matches.
    Denied(String),
    NotAName,
    /// It resolves to this address.
    NotPublic(core::net::IpAddr),
    /// The connection's SNI or `Host` names this, or with an empty text nothing.
    OtherName(String),
    /// The secret of this name has no value.
    NoValue(String),
    /// No rule of `allow_requests` has this request. The path has no query.
    Request {
        method: String,
        path: String,
    },
    /// The host has such rules, and the gate cannot read requests on this port.
    Unreadable,
    /// A lookup of this kind of record. Only a guest says this.
    RecordType(String),
    /// A request went through with the placeholder of this secret in a place where no value is put.
    Placeholder {
        secret: String,
        place: String,
    },
    /// It was open when the rules changed.
    Withdrawn,
    /// The rules allow it, but this went wrong.
    Failed(String),
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Offline => f.write_str("the sandbox's network is off"),
            Self::NoRule => f.write_str("no rule allows it"),
            Self::Denied(pattern) => write!(f, "`deny` has {}", excerpt(pattern)),
            Self::NotAName => f.write_str("it is not a host's name"),
            Self::NotPublic(address) => {
                write!(f, "it resolves to {address}, which is not a public address")
            }
            Self::OtherName(name) if name.is_empty() => f.write_str(
                "the connection names no host, as TLS on port 443 and HTTP on port 80 must",
            ),
            Self::OtherName(name) => {
                write!(f, "the connection asks for another host, {:?}", excerpt(name))
            }
            Self::NoValue(name) => write!(f, "the secret {} has no value", excerpt(name)),
            Self::Request { method, path } => {
                write!(f, "no rule of `allow_requests` has {} {}", excerpt(method), excerpt(path))
            }
            Self::Unreadable => f.write_str(
                "it has rules in `allow_requests`, which hold on ports 80 and 443 alone",
            ),
            Self::RecordType(kind) => {
                write!(f, "only addresses can be looked up, and no {} record", excerpt(kind))
            }
            Self::Placeholder { secret, place } => {
                write!(f, "the secret {} was in {}", excerpt(secret), excerpt(place))
            }
            Self::Withdrawn => f.write_str("its rule was taken away"),
            Self::Failed(what) => f.write_str(&excerpt(what)),
        }
    }
}

impl Refusal {
    pub fn of_request(request: &HttpRequest<'_>) -> Self {
        Self::Request { method: excerpt(request.method), path: excerpt(request.path) }
    }

    /// Parses the gate's reason as a guest passed it on. Anything else means that the gate did not answer.
    pub fn from_guest(reason: serde_json::Value) -> Self {
        serde_json::from_value(reason).unwrap_or_else(|_| {
            Self::Failed("the gate was not running; each call starts it again".into())
        })
    }
}
