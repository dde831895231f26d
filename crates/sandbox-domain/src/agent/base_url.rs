//! The server that an agent's base URL names, and how the sandbox reaches it with a key that stays outside.
//!
//! If the base URL is set, the provider's own host is not allowed. A server at `http://localhost:PORT` has the name
//! `model.internal` inside.

use core::net::IpAddr;

use crate::network::hostnames::{self, HostName, Pattern};
use crate::network::policy::Policy;
use crate::network::rules::{HTTP, HTTPS, Redirect, Rule};
use crate::{Error, Result};

/// The name, inside, of a server that has only an address, or is on the host's own loopback.
const LOCAL_MODEL: &str = "model.internal";

/// How the sandbox reaches a base URL. Secrets go only by HTTPS on port 443, so any other is led there.
#[derive(Debug, PartialEq)]
pub struct ModelServer {
    pub host: Pattern,
    /// The rule that leads to it, if one is needed that the user has not given.
    pub redirect: Option<Rule>,
    /// The URL for the agent.
    pub url: String,
}

impl ModelServer {
    /// `rules` are the user's own, which may lead the URL's host somewhere. No error quotes `url`, which may hold a password.
    pub fn of(url: &str, rules: &Policy) -> Result<Self> {
        let hint = "write it as https://HOST[:PORT][/PATH], or with http://";
        let (is_plain_http, rest) = match url.trim().split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (false, rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (true, rest),
            _ => return Err(Error::invalid("it is not a URL", hint)),
        };
        let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        if authority.contains('@') {
            return Err(Error::invalid("it has a login, which the sandbox could read", hint));
        }
        let (server, port) = hostnames::with_port(authority)?;
        let port = port.unwrap_or(if is_plain_http { HTTP } else { HTTPS });
        let bare = server.trim_matches(['[', ']']);
        let is_local = bare.parse::<IpAddr>().is_ok() || bare.eq_ignore_ascii_case("localhost");
        if is_local && !is_plain_http {
            let hint = "use the name that its certificate has, and lead that there: {set allow=NAME:443=ADDRESS:PORT}";
            return Err(Error::invalid("a server by HTTPS needs a name", hint));
        }
        let name: HostName = if is_local { LOCAL_MODEL } else { server }.parse()?;
        let (url, host) = (format!("https://{name}{path}"), Pattern::Exactly(name));
        if (port, is_plain_http) == (HTTPS, false)
            || rules.redirect_of(&host, HTTPS).is_some_and(|it| it.is_plain_http == is_plain_http)
        {
            return Ok(Self { host, redirect: None, url });
        }
        let target = match rules.redirect_of(&host, port) {
            Some(target) => target.clone(),
            None => format!("{server}:{port}").parse()?,
        };
        let redirect = Rule::Redirected(host.clone(), HTTPS, Redirect { is_plain_http, ..target });
        Ok(Self { host, redirect: Some(redirect), url })
    }
}
