//! What the rules say of a host or a request that the user names.

use sandbox_domain::Result;
use sandbox_domain::network::hostnames::{self, HostName};
use sandbox_domain::network::policy::Policy;
use sandbox_domain::network::request_rules::{GIT_FETCH_CONTENT_TYPE, HttpRequest};
use sandbox_domain::network::rules::{HTTP, HTTPS};
use sandbox_domain::settings::Network;

use super::rules::Decision;

/// `[METHOD] HOST[:PORT][/PATH]`, or a URL in the host's place.
pub struct Target<'a> {
    name: HostName,
    port: u16,
    method: Option<String>,
    /// The path and the query.
    resource: Option<&'a str>,
}

impl<'a> Target<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let (method, url) = match text.trim().split_once(char::is_whitespace) {
            Some((method, url)) => (Some(method.to_ascii_uppercase()), url.trim()),
            None => (None, text.trim()),
        };
        let (usual_port, rest) = match url.split_once("://") {
            Some(("http", rest)) => (HTTP, rest),
            Some(("https", rest)) => (HTTPS, rest),
            _ => (HTTPS, url),
        };
        let (authority, resource) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (host, port) = hostnames::with_port(authority)?;
        let resource = Some(resource).filter(|it| !it.is_empty()).or(method.as_ref().map(|_| "/"));
        let method = method.or(resource.map(|_| "GET".into()));
        Ok(Self { name: host.parse()?, port: port.unwrap_or(usual_port), method, resource })
    }

    pub fn decide(self, network: Network, policy: &Policy) -> Decision {
        let Self { name, port, method, resource } = self;
        let resource = resource.map(|it| it.split_once('?').unwrap_or((it, "")));
        let rule = policy.decide(&name, port).and_then(|permit| {
            let Some((method, (path, query))) = method.as_deref().zip(resource) else {
                return Ok(permit.rule);
            };
            let content_type = GIT_FETCH_CONTENT_TYPE;
            let request = HttpRequest { method, path, query, content_type, ..Default::default() };
            Ok(policy.decide_request(&name, &request)?.map_or(permit.rule, ToString::to_string))
        });
        let rule = if network == Network::Off { rule } else { Ok(format!("network = {network}")) };
        let requests = policy.allow_requests.iter().filter(|rule| rule.host.matches(&name));
        Decision {
            host: name.to_string(),
            port,
            method,
            path: resource.map(|(path, _)| path.into()),
            requests: requests.map(ToString::to_string).collect(),
            allowed: rule.is_ok(),
            reason: rule.as_ref().err().map(ToString::to_string),
            rule: rule.ok(),
        }
    }
}
