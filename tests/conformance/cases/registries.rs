//! How the native runtime pulls from registries that misbehave. Each case serves its own, on loopback.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use serde_json::json;
use tar::EntryType;

use super::image_store::own_store;
use crate::archives::{archive, busybox, sha256};
use crate::process::{Ran, first_line, spawn};
use crate::skip;
use crate::world::World;

crate::cases![
    a_response_without_end_is_refused_at_once: Store,
    a_pull_outlasts_a_busy_registry_and_resumes_a_layer: Store,
    a_mirror_in_podmans_settings_is_asked_first: Store,
    a_token_is_fetched_and_renewed_and_a_digest_is_checked: Store,
    an_identity_token_is_traded_for_a_token: Store,
    a_registrys_own_authority_is_found_in_certs_d: Store,
];

/// A status with any headers, and a body. With no body, 1.5 GB of spaces are sent.
type Response = (String, Option<Vec<u8>>);

/// Serves HTTP until the suite ends. `respond` gets a request's head with its body, and the server's address.
///
/// Gives that address, and the number of MiB of spaces that were taken.
fn serve(respond: impl Fn(&str, &str) -> Response + Send + 'static) -> (String, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let taken = Arc::new(AtomicUsize::new(0));
    let handle = (address.clone(), taken.clone());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut request = BufReader::new(&stream);
            // The client tries TLS too.
            if !request
                .fill_buf()
                .is_ok_and(|start| start.starts_with(b"GET") || start.starts_with(b"POST"))
            {
                continue;
            }
            let lines = (&mut request).lines().map_while(Result::ok);
            let mut head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let length =
                head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            head.extend(std::io::read_to_string(request.take(length.unwrap_or(0))));
            let (status, body) = respond(&head.join("\n"), &address);
            let head = format!("HTTP/1.1 {status}\r\nConnection: close\r\n\r\n");
            let is_endless = body.is_none();
            // The client may hang up at any time.
            let _ = stream.write_all(&[head.into_bytes(), body.unwrap_or_default()].concat());
            let spaces = vec![b' '; 1 << 20];
            for _ in (0..1500).take_while(|_| is_endless && stream.write_all(&spaces).is_ok()) {
                taken.fetch_add(1, Relaxed);
            }
        }
    });
    handle
}

/// What a registry has of an image of one layer: each part's name, its path's end, and its content.
fn parts_of(layer: Vec<u8>) -> [(&'static str, String, Vec<u8>); 4] {
    let digest = |bytes: &[u8]| format!("sha256:{}", sha256(bytes));
    let described = |bytes: &[u8]| json!({"digest": digest(bytes), "size": bytes.len()});
    let config = json!({"os": "linux", "rootfs": {"diff_ids": [digest(&layer)]}}).to_string();
    let manifest =
        json!({"config": described(config.as_bytes()), "layers": [described(&layer)]}).to_string();
    let index = json!({"manifests": [described(manifest.as_bytes())]}).to_string();
    [
        ("index", "latest".into(), index.into()),
        ("manifest", digest(manifest.as_bytes()), manifest.into()),
        ("config", digest(config.as_bytes()), config.into()),
        ("layer", digest(&layer), layer),
    ]
}

fn challenge(address: &str) -> Response {
    let header =
        format!(r#"WWW-Authenticate: Bearer realm="http://{address}/token",service="lab""#);
    (format!("401 Unauthorized\r\n{header}"), Some(Vec::new()))
}

fn a_response_without_end_is_refused_at_once(w: &World) {
    own_store(w);
    for endless in ["token", "index", "manifest", "config", "layer"] {
        for status in ["200 OK", "404 Not Found"] {
            let parts = parts_of(archive(&[("f", EntryType::Regular, b"")]));
            let (address, taken) = serve(move |head, address| {
                let is_asked = |end: &str| head.contains(&format!("/{end} HTTP"));
                let (name, content) = match parts.iter().find(|(_, end, _)| is_asked(end)) {
                    _ if head.contains("/token") => ("token", br#"{"token": "t"}"#.into()),
                    Some((name, _, content)) if head.contains("Bearer t") => {
                        (*name, content.clone())
                    }
                    _ => return challenge(address),
                };
                if name == endless {
                    (status.into(), None)
                } else {
                    ("200 OK".into(), Some(content))
                }
            });
            let said = w.error("image_unavailable", &["image", "pull", &format!("{address}/app")]);
            assert!(taken.load(Relaxed) < 50, "{endless}, {status}: {taken:?} MiB");
            let cause = match (status, endless) {
                ("200 OK", "layer") => "longer than its manifest says",
                ("200 OK", _) => "8 MiB",
                _ => "404",
            };
            assert!(said.len() < 1000 && said.contains(cause), "{endless}, {status}: {said:.999}");
        }
    }
}

fn a_token_is_fetched_and_renewed_and_a_digest_is_checked(w: &World) {
    own_store(w);
    let (parts, serial) = (parts_of(busybox(w)), AtomicUsize::new(0));
    let pinned = parts[1].1.clone();
    // Each token is good for one request. Whatever is not there is answered with the index.
    let (address, _) = serve(move |head, address| {
        let token = format!("token-{}", serial.load(Relaxed));
        let is_login = ["/token?scope=repository%3Aapp%3Apull&service=lab", "Basic dTpw"];
        if is_login.iter().all(|part| head.contains(part)) {
            return ("200 OK".into(), Some(json!({"access_token": token}).to_string().into()));
        }
        if !head.contains(&token) {
            return challenge(address);
        }
        serial.fetch_add(1, Relaxed);
        let part = parts.iter().find(|(_, end, _)| head.contains(end)).unwrap_or(&parts[0]);
        ("200 OK".into(), Some(part.2.clone()))
    });
    let image = format!("{address}/app");
    assert!(w.error("image_unavailable", &["image", "pull", &image]).contains("401"));
    w.write(
        "../home/.docker/config.json",
        json!({"auths": {&address: {"auth": "dTpw"}}}).to_string(),
    );
    assert_eq!(w.ok(&["run", "--image", &image, "echo pulled"]), "pulled");
    w.ok(&["image", "pull", &format!("{image}@{pinned}")]);
    let other = format!("{image}@sha256:{}", sha256(b"other"));
    assert!(w.error("image_unavailable", &["image", "pull", &other]).contains("its digest says"));
}

fn a_pull_outlasts_a_busy_registry_and_resumes_a_layer(w: &World) {
    own_store(w);
    let (parts, asked) = (parts_of(busybox(w)), Mutex::new(BTreeSet::new()));
    let (address, _) = serve(move |head, address| {
        let found = parts.iter().find(|(_, end, _)| head.contains(&format!("/{end} HTTP")));
        let (name, content) = match found {
            _ if head.contains("/token") => ("token", br#"{"token": "t"}"#.to_vec()),
            Some((name, _, content)) if head.contains("Bearer t") => (*name, content.clone()),
            _ => return challenge(address),
        };
        let (length, half) = (content.len(), content.len() / 2);
        let (status, body) = match (name, asked.lock().unwrap().insert(name)) {
            ("token" | "index", true) => ("503 Service Unavailable".into(), &[][..]),
            ("config", true) => ("429 Too Many Requests".into(), &[][..]),
            ("layer", true) => (format!("200 OK\r\nContent-Length: {length}"), &content[..half]),
            ("layer", false) => {
                let range = head.split_once("bytes=").and_then(|(_, rest)| rest.split_once('-'));
                let from: usize = range.expect("it asks only for the rest").0.parse().unwrap();
                let range = format!("Content-Range: bytes {from}-{}/{length}", length - 1);
                (format!("206 Partial Content\r\n{range}"), &content[from..])
            }
            _ => ("200 OK".into(), &content[..]),
        };
        (status, Some(body.to_vec()))
    });
    assert_eq!(w.ok(&["run", "--image", &format!("{address}/app"), "echo pulled"]), "pulled");
}

fn a_mirror_in_podmans_settings_is_asked_first(w: &World) {
    own_store(w);
    let (address, _) = serve(|_, _| ("404 Not Found".into(), Some(Vec::new())));
    let image = format!("{address}/busybox");
    w.error("image_unavailable", &["image", "pull", &image]);
    let mirror = format!("{}/sandbox-lab", w.registry());
    w.write(
        "../home/.config/containers/registries.conf",
        format!(
            "[[registry]]\nlocation = '{address}'\n[[registry.mirror]]\nlocation = '{mirror}'\n"
        ),
    );
    assert_eq!(w.ok(&["run", "--image", &image, "echo pulled"]), "pulled");
}

fn an_identity_token_is_traded_for_a_token(w: &World) {
    own_store(w);
    let parts = parts_of(busybox(w));
    let (address, _) = serve(move |request, address| {
        if request.starts_with("POST /token") && request.contains("refresh_token=stored") {
            return ("200 OK".into(), Some(br#"{"access_token": "traded"}"#.into()));
        }
        match parts.iter().find(|(_, end, _)| request.contains(&format!("/{end} HTTP"))) {
            Some(part) if request.contains("Bearer traded") => {
                ("200 OK".into(), Some(part.2.clone()))
            }
            _ => challenge(address),
        }
    });
    let login = json!({"auths": {&address: {"auth": "dTo=", "identitytoken": "stored"}}});
    w.write("../home/.docker/config.json", login.to_string());
    w.ok(&["image", "pull", &format!("{address}/app")]);
}

fn a_registrys_own_authority_is_found_in_certs_d(w: &World) {
    skip::without(&["openssl"]);
    own_store(w);
    for (_, end, content) in parts_of(busybox(w)) {
        for kind in ["manifests", "blobs"] {
            w.write(&format!("v2/app/{kind}/{end}"), &content);
        }
    }
    w.host(
        "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'; $new -subj /CN=own -keyout ca.key -out ca.crt &&
        $new -subj /CN=registry -CA ca.crt -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -keyout own.key -out own.pem",
    )
    .ok();
    let script = "import http.server as h, ssl; s = h.HTTPServer(('127.0.0.1', 0), h.SimpleHTTPRequestHandler)
c = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER); c.load_cert_chain('own.pem', 'own.key'); s.socket = c.wrap_socket(s.socket, server_side=True)
import sys, threading; threading.Thread(target=s.serve_forever, daemon=True).start(); print(s.server_port, flush=True); sys.stdin.read()";
    // It ends with its stdin, also if the case fails.
    let mut server = spawn(w.program("python3").args(["-c", script]));
    let address = format!("127.0.0.1:{}", first_line(&mut server));
    let pull = ["image", "pull", &format!("{address}/app")];
    assert!(w.error("image_unavailable", &pull).contains("certificate"));
    w.write(&format!("../home/.docker/certs.d/{address}/ca.crt"), w.host("cat ca.crt").ok());
    w.ok(&pull);
    Ran::of(server);
}
