//! The rules of `allow_requests`, and which HTTP request matches one.
//!
//! A rule with no path is for the whole host. Only such a rule passes a path that servers read in different ways, as
//! one with `..`, `%2F`, `//` or `;`. A method that a request names in `X-HTTP-Method-Override` or `_method` must match
//! too. Case counts in a path.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use super::hostnames::{self, HostName, Pattern, excerpt};
use crate::{Error, Result};

/// GET, HEAD, OPTIONS and git's fetch.
const READ: &str = "READ";
const ANY_METHOD: &str = "*";
#[rustfmt::skip]
const METHODS: [&str; 19] = [
    ANY_METHOD, READ, "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "QUERY",
    "COPY", "LOCK", "MKCOL", "MOVE", "PROPFIND", "PROPPATCH", "REPORT", "UNLOCK",
];
const MAX_SEGMENTS: usize = 64;
/// What some server takes for a separator, a dot or the start of an escape, once it has decoded a segment.
const AMBIGUOUS: &str = "/\\;%?#\u{2024}\u{2025}\u{2215}\u{fe52}\u{ff0e}\u{ff0f}\u{ff3c}";

/// The headers by which some servers let a request name another method than its own.
pub const METHOD_HEADERS: [&str; 3] =
    ["x-http-method", "x-http-method-override", "x-method-override"];
/// The same for its path.
pub const PATH_HEADERS: [&str; 2] = ["x-original-url", "x-rewrite-url"];
pub const GIT_FETCH_CONTENT_TYPE: &str = "application/x-git-upload-pack-request";

/// One entry of `allow_requests`: `METHODS HOST/PATH`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct RequestRule {
    pub host: Pattern,
    path: Vec<Segment>,
    methods: BTreeSet<&'static str>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Segment {
    /// Its text, decoded.
    Exactly(String),
    /// `*`
    One,
    /// `**`
    Any,
}

/// All of a request that bears on the rules.
#[derive(Debug, Clone, Default)]
pub struct HttpRequest<'a> {
    pub method: &'a str,
    /// As it was sent, with its escapes.
    pub path: &'a str,
    pub query: &'a str,
    pub content_type: &'a str,
    /// The values of its [`METHOD_HEADERS`].
    pub other_methods: Vec<String>,
    /// Whether it has one of the [`PATH_HEADERS`].
    pub names_another_path: bool,
    /// Whether it opens a WebSocket, on which anything can be sent.
    pub is_upgrade: bool,
}

impl HttpRequest<'_> {
    /// The decoded segments of its path. `None` if servers differ in how they read it.
    fn segments(&self) -> Option<Vec<String>> {
        let path = self.path.strip_prefix('/').filter(|_| !self.names_another_path)?;
        path.split_terminator('/').map(plain_segment).collect()
    }

    /// The names and values in its query. One that cannot be decoded stays as it is.
    fn parameters(&self) -> impl Iterator<Item = (String, String)> {
        let text = |text: &str| decode(text).unwrap_or_else(|| text.into());
        let pairs = self.query.split(['&', ';']).filter_map(|pair| pair.split_once('='));
        pairs.map(move |(name, value)| (text(name), text(value)))
    }

    /// Every method that a server may take it for.
    fn methods(&self) -> impl Iterator<Item = String> {
        let in_query = self.parameters().filter(|(name, _)| name == "_method").map(|pair| pair.1);
        let others = self.other_methods.iter().cloned().chain(in_query);
        [self.method.into()].into_iter().chain(others.map(|method| method.to_ascii_uppercase()))
    }

    fn is_a_read(&self, method: &str, segments: Option<&[String]>) -> bool {
        let is_git_push = || self.parameters().any(|(_, value)| value == "git-receive-pack");
        // The last segment alone could also be the name of a file that an API is to create.
        let is_git_fetch = || {
            segments.and_then(<[String]>::last).is_some_and(|last| last == "git-upload-pack")
                && self.content_type == GIT_FETCH_CONTENT_TYPE
                && self.query.is_empty()
        };
        match method {
            "GET" | "HEAD" | "OPTIONS" => !self.is_upgrade && !is_git_push(),
            "POST" => is_git_fetch(),
            _ => false,
        }
    }
}

/// Undoes percent escapes. `None` for a bad one, and for bytes that are not UTF-8.
fn decode(text: &str) -> Option<String> {
    let mut pieces = text.split('%');
    let mut bytes = Vec::from(pieces.next()?);
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(2)?;
        bytes.extend(hex::decode(digits).ok()?);
        bytes.extend(rest.as_bytes());
    }
    String::from_utf8(bytes).ok()
}

/// Decodes a segment, unless it is empty, only dots, or has something [`AMBIGUOUS`].
fn plain_segment(text: &str) -> Option<String> {
    let segment = decode(text)?;
    let is_plain = !segment.trim_matches(|c: char| c == '.' || c.is_whitespace()).is_empty()
        && !segment.contains(|c: char| c.is_control() || AMBIGUOUS.contains(c));
    is_plain.then_some(segment)
}

/// The first of `rules` that lets `request` through to `host`.
pub fn matching<'a>(
    rules: impl IntoIterator<Item = &'a RequestRule>,
    host: &HostName,
    request: &HttpRequest<'_>,
) -> Option<&'a RequestRule> {
    let (segments, methods) = (request.segments(), Vec::from_iter(request.methods()));
    let has_method = |rule: &RequestRule, method: &String| {
        rule.methods.contains(ANY_METHOD)
            || (method != READ && rule.methods.contains(method.as_str()))
            || (rule.methods.contains(READ) && request.is_a_read(method, segments.as_deref()))
    };
    rules.into_iter().find(|rule| {
        rule.host.matches(host)
            && methods.iter().all(|method| has_method(rule, method))
            && rule.has_path(segments.as_deref())
    })
}

impl RequestRule {
    fn has_path(&self, segments: Option<&[String]>) -> bool {
        if self.path == [Segment::Any] {
            return true;
        }
        let Some(segments) = segments else { return false };
        // For each length, whether so many of the request's segments match the rule's so far.
        let mut matched = vec![false; segments.len() + 1];
        matched[0] = true;
        for wanted in &self.path {
            if *wanted == Segment::Any {
                let first = matched.iter().position(|it| *it).unwrap_or(matched.len());
                matched[first..].fill(true);
                continue;
            }
            for (at, segment) in segments.iter().enumerate().rev() {
                let fits = !matches!(wanted, Segment::Exactly(text) if text != segment);
                matched[at + 1] = matched[at] && fits;
            }
            matched[0] = false;
        }
        matched[segments.len()]
    }

    fn parse(text: &str) -> Result<Self> {
        let hint = "write METHODS HOST/PATH, as in 'READ github.com/my-org/**'";
        let (methods, target) = text
            .trim()
            .rsplit_once(char::is_whitespace)
            .ok_or_else(|| Error::invalid("it needs methods, a space and a host", hint))?;
        if target.contains("://") {
            return Err(Error::invalid("it has a scheme", hint));
        }
        let (host, path) = target.split_once('/').unwrap_or((target, "**"));
        let (host, None) = hostnames::with_port(host)? else {
            return Err(Error::invalid("it has a port, but holds for both 80 and 443", hint));
        };
        let mut path: Vec<_> = path.split_terminator('/').map(segment).collect::<Result<_>>()?;
        path.dedup_by(|one, other| (&*one, &*other) == (&Segment::Any, &Segment::Any));
        if path.len() > MAX_SEGMENTS {
            return Err(Error::invalid(format!("it has over {MAX_SEGMENTS} segments"), "use **"));
        }
        let methods = methods.split('|').map(method).collect::<Result<_>>()?;
        Ok(Self { host: host.parse()?, path, methods })
    }
}

fn method(text: &str) -> Result<&'static str> {
    METHODS.into_iter().find(|known| known.eq_ignore_ascii_case(text.trim())).ok_or_else(|| {
        let message = format!("{:?} is not a method", excerpt(text.trim()));
        Error::invalid(message, "write READ, * or methods such as GET|POST")
    })
}

fn segment(text: &str) -> Result<Segment> {
    let refusal =
        |why, hint| Error::invalid(format!("the segment {:?} {why}", excerpt(text)), hint);
    match text {
        "*" => Ok(Segment::One),
        "**" => Ok(Segment::Any),
        _ if text.contains('*') => {
            Err(refusal("has a * beside other text", "* is one whole segment, and ** any number"))
        }
        _ if text.contains('?') => Err(refusal("has a query", "give the path alone")),
        _ => plain_segment(text).map(Segment::Exactly).ok_or_else(|| {
            refusal("could be read in two ways", "only a rule for the whole host allows that")
        }),
    }
}

impl FromStr for RequestRule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text)
            .map_err(|error| error.within(format_args!("the rule {:?}", excerpt(text))))
    }
}

impl fmt::Display for RequestRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let escaped = |c: char| {
            if c != '*' && !c.is_whitespace() {
                return c.to_string();
            }
            c.to_string().bytes().map(|byte| format!("%{byte:02X}")).collect()
        };
        let path = self.path.iter().map(|segment| match segment {
            Segment::Exactly(text) => text.chars().map(escaped).collect::<String>(),
            Segment::One => "*".into(),
            Segment::Any => "**".into(),
        });
        let methods = Vec::from_iter(self.methods.iter().copied()).join("|");
        write!(f, "{methods} {}/{}", self.host, Vec::from_iter(path).join("/"))
    }
}
