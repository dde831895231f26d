//! Checking one request: that it names the allowed host, and that `allow_requests` has it.

use std::time::Duration;

use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, EXPECT, HOST, HeaderValue, UPGRADE};
use hyper::{Method, Request, Response, StatusCode};
use sandbox_domain::network::hostnames::{self, HostName, excerpt};
use sandbox_domain::network::refusals::Refusal;
use sandbox_domain::network::request_rules::{HttpRequest, METHOD_HEADERS, PATH_HEADERS};

use crate::secrets::Body;
use crate::upstream::Destination;

/// How long the body of a refused request is read. A client that is still sending would miss the answer.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

/// Asks the rules about a request, and logs it if its host has any.
pub fn check_rules<B>(request: &Request<B>, destination: &Destination) -> Result<(), Refusal> {
    let Destination { shared, name, port, .. } = destination;
    let (active, headers) = (shared.config(), request.headers());
    let other_methods = METHOD_HEADERS.into_iter().flat_map(|name| headers.get_all(name));
    let mut content_types = headers.get_all(CONTENT_TYPE).into_iter();
    let content_type = content_types.next().filter(|_| content_types.next().is_none());
    let facts = HttpRequest {
        method: request.method().as_str(),
        path: request.uri().path(),
        query: request.uri().query().unwrap_or_default(),
        content_type: content_type.and_then(|it| it.to_str().ok()).unwrap_or_default(),
        other_methods: other_methods
            .map(|it| String::from_utf8_lossy(it.as_bytes()).into())
            .collect(),
        names_another_path: PATH_HEADERS.into_iter().any(|name| headers.contains_key(name)),
        is_upgrade: headers.contains_key(UPGRADE),
    };
    let Some(rule) = active.policy.decide_request(name, &facts).transpose() else { return Ok(()) };
    shared.log.request(name, *port, &facts, rule.as_ref().map(ToString::to_string));
    rule.map(drop)
}

/// The gate's own answer to a request that the rules refuse.
pub async fn forbidden(
    request: Request<Incoming>,
    name: &HostName,
    refusal: &Refusal,
) -> Response<Body> {
    if !request.headers().contains_key(EXPECT) {
        let mut body = request.into_body();
        let drain = async { while let Some(Ok(_)) = body.frame().await {} };
        // After that time the client may see its connection close, and no answer.
        let _ = tokio::time::timeout(DRAIN_TIMEOUT, drain).await;
    }
    let text = format!("the sandbox's gate refused this request to {name}: {refusal}\n");
    let mut response =
        Response::new(Full::from(text).map_err(|never| match never {}).boxed_unsync());
    *response.status_mut() = StatusCode::FORBIDDEN;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    response
}

/// Checks that a request names the allowed host, and no other in any of the places where one can stand.
pub fn check_host<B>(request: &Request<B>, name: &HostName, port: u16) -> Result<(), Refusal> {
    let in_target = request.uri().authority().map(|authority| authority.as_str().as_bytes());
    let in_headers = request.headers().get_all(HOST).iter().map(|host| host.as_bytes());
    let named: Vec<_> = in_headers.chain(in_target).map(String::from_utf8_lossy).collect();
    let fits = |text: &str| {
        hostnames::with_port(text).is_ok_and(|(host, given)| {
            given.unwrap_or(port) == port && host.parse().ok().as_ref() == Some(name)
        })
    };
    match named.iter().find(|text| !fits(text)) {
        Some(other) => Err(Refusal::OtherName(excerpt(other))),
        None if named.is_empty() || request.method() == Method::CONNECT => {
            Err(Refusal::OtherName(String::new()))
        }
        None => Ok(()),
    }
}
