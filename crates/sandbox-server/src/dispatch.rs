//! Decides what a request is for, checks who sent it, and only then hands it to a route.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use axum::Router;
use axum::extract::Request;
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use sandbox::ErrorKind;
use sandbox::internal::serve::{Lease, Phase, Served, not_found};
use tower::ServiceExt;

use crate::api::uploads;
use crate::app::{App, Routes};
use crate::body::header;
use crate::envd::signature::{FILES, SignedUrl};
use crate::keys::{Client, Purpose};
use crate::limits::Share;
use crate::refusal::{Refusal, Result};
use crate::{answers, api, envd, ports};

/// The port at which E2B's clients look for a sandbox's commands and files.
const ENVD_PORT: u16 = 49983;
const KEY_HEADER: &str = "x-api-key";
const ACCESS_HEADER: &str = "x-access-token";
const TRAFFIC_HEADER: &str = "e2b-traffic-access-token";

pub struct Dispatcher {
    app: Arc<App>,
    api: Router,
    envd: Router,
}

#[derive(Debug, PartialEq)]
enum Destination {
    Api,
    Upload,
    /// A signed URL for a file names no sandbox, unless its host does.
    Envd(Option<String>),
    Port(String, u16),
}

fn unauthorized(message: &str) -> Refusal {
    Refusal::new(StatusCode::UNAUTHORIZED, message)
}

fn router(app: &Arc<App>, routes: Routes) -> Router {
    let not_served = async |method: Method, uri: Uri| {
        Refusal::not_served(format_args!("{method} {}", uri.path()))
    };
    let router = routes
        .into_iter()
        .fold(Router::new(), |router, (path, handlers)| router.route(path, handlers));
    router.fallback(not_served).method_not_allowed_fallback(not_served).with_state(app.clone())
}

/// The host that a request names, with its port.
fn authority(request: &Request) -> &str {
    request
        .uri()
        .authority()
        .map(|it| it.as_str())
        .or(header(request.headers(), "host"))
        .unwrap_or_default()
}

impl Destination {
    fn of(request: &Request, domain: &str) -> Result<Self> {
        let without_port =
            |name: &str| name.split(':').next().unwrap_or_default().to_ascii_lowercase();
        let (host, headers) = (without_port(authority(request)), request.headers());
        let label = host.split_once('.').filter(|(_, parent)| *parent == without_port(domain));
        let by_name =
            label.and_then(|(label, _)| label.split_once('-')).map(|(port, id)| (Some(port), id));
        let by_headers =
            header(headers, "e2b-sandbox-id").map(|id| (header(headers, "e2b-sandbox-port"), id));
        let Some((port, id)) = by_name.or(by_headers) else {
            return Ok(match request.uri().path() {
                FILES => Self::Envd(None),
                path if path.starts_with(uploads::PREFIX) => Self::Upload,
                _ => Self::Api,
            });
        };
        let port = port
            .map_or(Ok(ENVD_PORT), str::parse)
            .map_err(|_| Refusal::invalid("the sandbox's port is not a number up to 65535"))?;
        Ok(if port == ENVD_PORT {
            Self::Envd(Some(id.into()))
        } else {
            Self::Port(id.into(), port)
        })
    }
}

impl Dispatcher {
    pub fn new(app: Arc<App>) -> Self {
        Self { api: router(&app, api::routes()), envd: router(&app, envd::routes()), app }
    }

    /// Answers a request. `is_trusted` is set once it is known to come from a client.
    pub async fn answer(&self, request: Request, is_trusted: &AtomicBool) -> Response {
        let (method, path) = (request.method().clone(), request.uri().path().to_owned());
        let response =
            self.try_answer(request, is_trusted).await.unwrap_or_else(IntoResponse::into_response);
        // The query may hold a signature.
        tracing::debug!(%method, path, status = response.status().as_u16(), "answered");
        response
    }

    async fn try_answer(&self, mut request: Request, is_trusted: &AtomicBool) -> Result<Response> {
        let App { limits, keys, backend, domain, .. } = &*self.app;
        let admit = |share| {
            is_trusted.store(true, Relaxed);
            limits.admit(share)
        };
        match Destination::of(&request, domain)? {
            Destination::Api => {
                let client =
                    header(request.headers(), KEY_HEADER).and_then(|key| keys.with_key(key));
                let client = client.ok_or_else(|| {
                    unauthorized("X-API-KEY is missing, or is not one of this server's keys")
                })?;
                let in_flight = admit(Share::Api(client.owner.clone()))?;
                let origin = self.origin(&request);
                request.extensions_mut().insert(client.clone());
                request.extensions_mut().insert(origin);
                let api = self.api.clone();
                let answering = async move { (api.oneshot(request).await, in_flight) };
                let (response, in_flight) = to_its_end(answering).await?;
                answers::bounded(&self.app, &client.owner, response.into_response(), in_flight)
            }
            Destination::Upload => {
                let (client, hash) = uploads::signer(&self.app, &request)
                    .ok_or_else(|| unauthorized("this link is wrong, or has expired"))?;
                let _in_flight = admit(Share::Api(client.owner.clone()))?;
                uploads::save(&self.app, client, &hash, request.into_body()).await
            }
            Destination::Envd(id) => {
                let by_header = id.as_ref().and_then(|id| {
                    let client = [ACCESS_HEADER, KEY_HEADER]
                        .iter()
                        .find_map(|name| self.client_in(&request, name, id));
                    Some((client?, id.clone()))
                });
                let (client, id) = match by_header {
                    Some(found) => found,
                    None => self.signer(SignedUrl::of(&request, backend.now())?, id).await?,
                };
                let in_flight = admit(Share::Sandbox(id.clone()))?;
                let lease = backend.lease(&client.owner, &id).await.map_err(unavailable)?;
                if request.uri().path() == "/health" {
                    return self.health(lease).await;
                }
                request.extensions_mut().insert(Arc::new(self.enter(lease).await?));
                let response = self.envd.clone().oneshot(request).await.into_response();
                answers::bounded(&self.app, &client.owner, response, in_flight)
            }
            Destination::Port(id, port) => {
                let lease = self.lease_for_port(&mut request, &id).await?;
                let in_flight = admit(Share::Ports(id))?;
                let host = authority(&request).to_owned();
                let served = self.enter(lease).await?;
                let response =
                    ports::pass_on(&served.sandbox, port, &host, request, in_flight).await?;
                Ok(response
                    .map(|body| answers::streamed(self.app.clone(), served.lease.owner, body, ())))
            }
        }
    }

    /// Where the client reaches this server.
    fn origin(&self, request: &Request) -> uploads::Origin {
        let forwarded =
            header(request.headers(), "x-forwarded-proto").filter(|_| self.app.is_behind_proxy);
        let scheme = if forwarded.map_or(self.app.has_tls, |scheme| scheme == "https") {
            "https"
        } else {
            "http"
        };
        uploads::Origin(format!("{scheme}://{}", authority(request)))
    }

    /// The client that a credential in this header is of, if it is for the sandbox `id`.
    fn client_in(&self, request: &Request, name: &str, id: &str) -> Option<Arc<Client>> {
        let (keys, value) = (&self.app.keys, header(request.headers(), name)?);
        match name {
            KEY_HEADER => keys.with_key(value).cloned(),
            ACCESS_HEADER => keys.with_token(Purpose::Access, id, value).cloned(),
            _ => keys.with_token(Purpose::Traffic, id, value).cloned(),
        }
    }

    /// The client that has signed a URL, and the sandbox that it is for.
    async fn signer(
        &self,
        url: Option<SignedUrl>,
        id: Option<String>,
    ) -> Result<(Arc<Client>, String)> {
        let App { keys, limits, backend, .. } = &*self.app;
        let url =
            url.ok_or_else(|| unauthorized("X-Access-Token is missing, or is not this sandbox's"))?;
        let _search = limits.admit(Share::Searches)?;
        let ids = match id {
            Some(id) => vec![id],
            None => backend.sandbox_ids().await?,
        };
        for id in ids {
            if let Some(client) =
                keys.all().find(|client| url.is_signed_with(&client.token(Purpose::Access, &id)))
            {
                return Ok((client.clone(), id));
            }
            tokio::task::coop::consume_budget().await;
        }
        Err(unauthorized("this URL's signature is not that of any sandbox"))
    }

    /// The lease of a sandbox whose ports the caller may reach. It takes this server's credentials out of the request.
    async fn lease_for_port(&self, request: &mut Request, id: &str) -> Result<Lease> {
        let mut client = None;
        for name in [KEY_HEADER, ACCESS_HEADER, TRAFFIC_HEADER] {
            if let Some(found) = self.client_in(request, name, id) {
                request.headers_mut().remove(name);
                client = Some(found);
            }
        }
        let lease = self.app.backend.any_lease(id).await;
        let closed = || {
            unauthorized(
                "this port is closed: send the sandbox's token as E2b-Traffic-Access-Token, or create it with allow_public_traffic",
            )
        };
        match (lease, client) {
            (Ok(lease), _) if lease.is_public && self.app.keys.has_owner(&lease.owner) => Ok(lease),
            (Ok(lease), Some(client)) if client.owner == lease.owner => Ok(lease),
            (Ok(_), Some(_)) => Err(unavailable(not_found(id))),
            (Err(error), Some(_)) => Err(unavailable(error)),
            _ => Err(closed()),
        }
    }

    async fn enter(&self, lease: Lease) -> Result<Served> {
        let backend = self.app.backend.clone();
        to_its_end(async move { Box::pin(backend.enter(lease)).await }).await?.map_err(unavailable)
    }

    /// Says whether a sandbox runs. It resumes none, and leaves the news of a restart to a call that can tell it.
    async fn health(&self, lease: Lease) -> Result<Response> {
        let backend = self.app.backend.clone();
        if lease.phase(backend.now()) != Phase::Running {
            return Err(unavailable(not_found(&lease.id).with_hint("it is paused")));
        }
        to_its_end(async move { Box::pin(backend.reach(lease)).await })
            .await?
            .map_err(unavailable)?;
        Ok(StatusCode::NO_CONTENT.into_response())
    }
}

/// The refusal for a sandbox that cannot be entered. A 404 would be taken for a missing file, and a 409 for a directory that exists.
fn unavailable(error: sandbox::Error) -> Refusal {
    match error.kind() {
        ErrorKind::NotFound => Refusal { status: StatusCode::BAD_GATEWAY, ..error.into() },
        ErrorKind::Conflict => Refusal { status: StatusCode::PRECONDITION_FAILED, ..error.into() },
        _ => error.into(),
    }
}

/// Finishes `work` also if the client leaves, so that no change is left half made.
async fn to_its_end<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> Result<T> {
    tokio::spawn(work)
        .await
        .map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}

#[cfg(test)]
mod tests;
