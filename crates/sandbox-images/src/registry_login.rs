//! Answering a registry's challenge, with the user's login or with a token from the service that it names.

use std::io;

use docker_credential::DockerCredential;
use http_auth::ChallengeRef;
use reqwest::header::{HeaderMap, WWW_AUTHENTICATE};
use reqwest::{Client, RequestBuilder};
use serde_json::Value;
use tokio::runtime::Handle;

use crate::manifests::document;
use crate::responses::{self, DOCUMENT_TIMEOUT};

/// A registry with no token service may take an identity token as this user's password, as Azure's do.
const TOKEN_USER: &str = "00000000-0000-0000-0000-000000000000";

#[derive(Clone, Default)]
pub enum Authorization {
    #[default]
    Anonymous,
    Basic {
        user: String,
        password: String,
    },
    /// What `docker login` stores as `identitytoken`: an OAuth refresh token.
    Identity(String),
    Bearer(String),
}

impl Authorization {
    pub fn of(login: Option<DockerCredential>) -> Self {
        match login {
            Some(DockerCredential::UsernamePassword(user, password)) => {
                Self::Basic { user, password }
            }
            Some(DockerCredential::IdentityToken(token)) => Self::Identity(token),
            None => Self::Anonymous,
        }
    }

    pub fn add_to(&self, request: RequestBuilder) -> RequestBuilder {
        match self {
            Self::Anonymous => request,
            Self::Basic { user, password } => request.basic_auth(user, Some(password)),
            Self::Identity(token) => request.basic_auth(TOKEN_USER, Some(token)),
            Self::Bearer(token) => request.bearer_auth(token),
        }
    }

    /// What this login must send to pull from `repository`, after a 401 with these `headers`.
    pub fn answer(
        &self,
        headers: &HeaderMap,
        repository: &str,
        client: &Client,
        runtime: &Handle,
    ) -> io::Result<Self> {
        let bearer = headers
            .get_all(WWW_AUTHENTICATE)
            .iter()
            .filter_map(|header| http_auth::parse_challenges(header.to_str().ok()?).ok())
            .flatten()
            .find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"));
        let Some(challenge) = bearer else { return Ok(self.clone()) };
        let Some(realm) = parameter(&challenge, "realm") else { return Ok(self.clone()) };
        let mut query = vec![("scope", format!("repository:{repository}:pull"))];
        if let Some(service) = parameter(&challenge, "service") {
            query.push(("service", service));
        }
        let send =
            |request: RequestBuilder| responses::send(request.timeout(DOCUMENT_TIMEOUT), runtime);
        let mut response = None;
        if let Self::Identity(token) = self {
            let grant = [
                ("grant_type", "refresh_token"),
                ("refresh_token", token),
                ("client_id", "sandbox"),
            ];
            let form: Vec<_> =
                query.iter().map(|(key, value)| (*key, value.as_str())).chain(grant).collect();
            // A service that knows no OAuth says so.
            response = Some(send(client.post(&realm).form(&form))?)
                .filter(|it| ![404, 405].contains(&it.status().as_u16()));
        }
        let response =
            response.map_or_else(|| send(self.add_to(client.get(&realm).query(&query))), Ok)?;
        let body = responses::body(response, runtime)?;
        let answer: Value = serde_json::from_slice(&document(body)?).unwrap_or_default();
        let mut tokens =
            ["token", "access_token"].into_iter().filter_map(|key| answer[key].as_str());
        let token = tokens.find(|token| !token.is_empty());
        token
            .map(|token| Self::Bearer(token.into()))
            .ok_or(io::Error::other("the registry's token service gave no token"))
    }
}

fn parameter(challenge: &ChallengeRef<'_>, name: &str) -> Option<String> {
    let (_, value) = challenge.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?;
    Some(value.to_unescaped())
}
