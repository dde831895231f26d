//! Walks every route with each wrong credential. The records are the samples of format 1, so those are shown to open too.

use std::path::Path;

use axum::body::Body;
use http_body_util::BodyExt;
use sandbox::internal::serve::{Backend, BackendOptions, id_of};
use sandbox::{Fake, Settings};
use serde_json::{Value, json};

use super::*;
use crate::keys::Keys;
use crate::limits::Limits;

const KEY: &str = "e2b_aaaaaaaa";
const OTHERS_KEY: &str = "e2b_bbbbbbbb";
/// Of the samples, which belong to `KEY`.
const SANDBOX: &str = "0123456789abcdef0123";
const TEMPLATE: &str = "528814b5e477753fcac3";
const BUILD: &str = "11111111-2222-4333-8444-555555555555";
const METHODS: [Method; 6] =
    [Method::GET, Method::HEAD, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];

struct Fixture {
    dispatcher: Dispatcher,
    state: tempfile::TempDir,
}

impl Fixture {
    async fn new() -> Self {
        let state = tempfile::tempdir().unwrap();
        let settings =
            Settings::new().state_dir(state.path().join("state")).image("image").fake(&Fake::new());
        let backend =
            Backend::open(&settings, BackendOptions { max_sandboxes: 9, images: Vec::new() })
                .await
                .unwrap();
        backend.leases("").await.unwrap();
        let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/v1");
        let of_sandboxes =
            state.path().join("state/serve-1").read_dir().unwrap().next().unwrap().unwrap().path();
        let scope = of_sandboxes.to_str().unwrap().rsplit_once("/sandboxes-").unwrap().1;
        let log = id_of(&["log", BUILD]);
        for (kind, sample, id) in [
            ("sandboxes", "sandbox", SANDBOX),
            ("templates", "template", TEMPLATE),
            ("logs", "log", &log),
        ] {
            let dir = of_sandboxes.with_file_name(format!("{kind}-{scope}"));
            std::fs::create_dir_all(&dir).unwrap();
            std::fs::copy(samples.join(format!("{sample}.json")), dir.join(format!("{id}.json")))
                .unwrap();
        }
        let keys = Keys::new(&[KEY.into(), OTHERS_KEY.into()]);
        let app = App {
            backend,
            keys,
            limits: Limits::default(),
            domain: "e2b.test".into(),
            has_tls: false,
            is_behind_proxy: false,
        };
        Self { dispatcher: Dispatcher::new(app.into()), state }
    }

    fn token(&self, key: &str, purpose: Purpose, id: &str) -> String {
        self.dispatcher.app.keys.with_key(key).unwrap().token(purpose, id)
    }

    /// The body has what any route needs, so that no refusal is for a missing field.
    async fn ask(&self, method: &Method, path: &str, headers: &[(&str, &str)]) -> (u16, Value) {
        let mut body = json!({ "timeout": 1 });
        if path == "/templates/tags" {
            body = json!({ "target": TEMPLATE, "tags": ["default"] });
        } else if path.ends_with("/network") || path.contains("/builds/") {
            body = json!({});
        }
        let request = headers
            .iter()
            .fold(Request::builder().method(method).uri(path), |request, (name, value)| {
                request.header(*name, *value)
            });
        let response = self
            .dispatcher
            .answer(request.body(body.to_string().into()).unwrap(), &AtomicBool::new(false))
            .await;
        let status = response.status().as_u16();
        let bytes = response.into_body().collect().await.unwrap().to_bytes();
        (status, serde_json::from_slice(&bytes).unwrap_or_default())
    }

    fn records(&self) -> Vec<Vec<u8>> {
        let dirs = self.state.path().join("state/serve-1").read_dir().unwrap();
        let mut all: Vec<_> = dirs
            .flat_map(|dir| dir.unwrap().path().read_dir().unwrap())
            .map(|file| std::fs::read(file.unwrap().path()).unwrap())
            .collect();
        all.sort();
        all
    }
}

fn every_call(routes: Routes) -> Vec<(Method, String)> {
    let fill = |path: &str| {
        let id = if path.contains("/templates") { TEMPLATE } else { SANDBOX };
        path.replace("{id}", id).replace("{build}", BUILD).replace("{hash}", "abc")
    };
    routes.iter().flat_map(|(path, _)| METHODS.map(|method| (method, fill(path)))).collect()
}

#[tokio::test]
async fn no_call_of_the_api_is_served_without_a_key() {
    let server = Fixture::new().await;
    let token = server.token(KEY, Purpose::Access, SANDBOX);
    let others = [
        (Method::GET, "/health".into()),
        (Method::PUT, "/uploads/abc?expires=99999999999999&signature=00".into()),
    ];
    for (method, path) in every_call(api::routes()).into_iter().chain(others) {
        for headers in [
            &[][..],
            &[(KEY_HEADER, "e2b_cccccccc")],
            &[(KEY_HEADER, &token)],
            &[(ACCESS_HEADER, &token)],
        ] {
            let (status, body) = server.ask(&method, &path, headers).await;
            assert_eq!((status, &body["code"]), (401, &json!(401)), "{method} {path}");
        }
    }
}

#[tokio::test]
async fn anothers_key_sees_and_changes_nothing() {
    let server = Fixture::new().await;
    let before = server.records();
    let creates = |method: &Method, path: &str| {
        method == Method::POST && ["/sandboxes", "/v2/sandboxes", "/v3/templates"].contains(&path)
    };
    for (method, path) in
        every_call(api::routes()).into_iter().filter(|(method, path)| !creates(method, path))
    {
        let (status, body) = server.ask(&method, &path, &[(KEY_HEADER, OTHERS_KEY)]).await;
        let names_one = path.contains(SANDBOX) || path.contains(TEMPLATE);
        let is_an_empty_list =
            status == 200 && !names_one && (body == json!([]) || method == Method::HEAD);
        assert!(
            [404, 501].contains(&status) || is_an_empty_list,
            "{method} {path}: {status} {body}"
        );
    }
    assert!(server.records() == before);
}

#[tokio::test]
async fn no_call_to_a_sandbox_or_its_ports_is_served_without_that_sandboxs_token() {
    let server = Fixture::new().await;
    let of_another_sandbox = server.token(KEY, Purpose::Access, "ffffffffffffffffffff");
    let by_anothers_key = server.token(OTHERS_KEY, Purpose::Access, SANDBOX);
    let of_traffic = server.token(KEY, Purpose::Traffic, SANDBOX);
    let others = ["/health", "/files?path=a&signature=v1_x"].map(|path| (Method::GET, path.into()));
    for (method, path) in every_call(envd::routes()).into_iter().chain(others) {
        for port in ["49983", "8000"] {
            let host = format!("{port}-{SANDBOX}.e2b.test");
            for route in
                [&[("e2b-sandbox-id", SANDBOX), ("e2b-sandbox-port", port)][..], &[("host", &host)]]
            {
                for (credential, expected) in [
                    (("accept", "*/*"), 401),
                    ((ACCESS_HEADER, ""), 401),
                    ((ACCESS_HEADER, &of_another_sandbox), 401),
                    ((ACCESS_HEADER, &of_traffic), 401),
                    ((TRAFFIC_HEADER, &of_another_sandbox), 401),
                    // For them the sandbox does not exist.
                    ((ACCESS_HEADER, &by_anothers_key), 502),
                    ((KEY_HEADER, OTHERS_KEY), 502),
                ] {
                    let (status, body) =
                        server.ask(&method, &path, &[route, &[credential]].concat()).await;
                    assert_eq!(
                        status, expected,
                        "{method} {path} {route:?} {credential:?}: {body}"
                    );
                }
            }
        }
    }
}

#[tokio::test]
async fn the_owners_key_reads_the_records_of_format_1() {
    let server = Fixture::new().await;
    let get = async |path: &str| server.ask(&Method::GET, path, &[(KEY_HEADER, KEY)]).await.1;
    let sandbox = get(&format!("/sandboxes/{SANDBOX}")).await;
    assert_eq!(
        (&sandbox["state"], &sandbox["metadata"]),
        (&json!("paused"), &json!({ "job": "7" }))
    );
    assert_eq!(
        (&sandbox["memoryMB"], &sandbox["network"]["allowOut"]),
        (&json!(512), &json!(["a.test"]))
    );
    assert_eq!(
        sandbox["envdAccessToken"],
        "624c565347e6857874a086644d5f54c3eb83834f3d7ab02b1820ab5cb59e4006"
    );
    assert_eq!(get("/templates/app/tags").await[0]["buildID"], BUILD);
    let status = get(&format!("/templates/{TEMPLATE}/builds/{BUILD}/status")).await;
    assert_eq!((&status["status"], &status["logs"]), (&json!("ready"), &json!(["[1/1] RUN true"])));
}

#[test]
fn a_name_routes_only_below_the_servers_own_domain() {
    let of = |host: &str| {
        Destination::of(
            &Request::builder().header("host", host).body(Body::empty()).unwrap(),
            "e2b.test:8443",
        )
    };
    assert_eq!(of("80-abc.E2B.test:8443"), Ok(Destination::Port("abc".into(), 80)));
    assert_eq!(of("49983-abc.e2b.test"), Ok(Destination::Envd(Some("abc".into()))));
    assert_eq!(of("api.e2b.test"), Ok(Destination::Api));
    assert_eq!(of("80-abc.other.test"), Ok(Destination::Api));
    assert!(of("99999-abc.e2b.test").is_err());
}
