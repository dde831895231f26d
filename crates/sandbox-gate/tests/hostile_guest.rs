//! A guest that lies or floods. Each server here is the test's own, on loopback.

use std::time::Duration;

use sandbox_domain::network::gate_config::GateConfig;
use sandbox_domain::network::log::{self, Connection, FILES};
use sandbox_domain::network::policy::Policy;
use sandbox_domain::network::stored_rules::StoredRules;
use sandbox_gate::{Ending, Gate};
use sandbox_protocol::gate::{GateReply, GateRequest};
use sandbox_protocol::{Channel, Link, Packet, Request, Share};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_util::compat::TokioAsyncReadCompatExt;

struct Fixture {
    gate: Gate,
    guest: Link,
    server: TcpListener,
    dir: tempfile::TempDir,
    _control: Channel,
}

fn config(revision: u64, allow: &[String]) -> GateConfig {
    let allow = allow.iter().map(|rule| rule.parse().unwrap()).collect();
    let current = Policy { allow, ..Policy::default() };
    GateConfig {
        access: StoredRules { revision, current, ..StoredRules::default() },
        ..GateConfig::default()
    }
}

impl Fixture {
    /// `db.test` is led to the server on ports 443 and 5432.
    async fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut gate = Gate::new(Some(dir.path()));
        let rule = |port| format!("db.test:{port}={}", server.local_addr().unwrap());
        gate.configure(config(1, &[rule(443), rule(5432)]));
        let (near, far) = tokio::io::duplex(1 << 16);
        let (guest, mut incoming) = Link::server(far);
        let greet = async {
            let greeting = incoming.recv().await.unwrap();
            let welcome = json!({"reply": "welcome", "version": 1, "boot": "b", "has_shell": true});
            greeting.sender.message(&welcome).await.unwrap();
            let mut control = incoming.recv().await.unwrap();
            assert!(matches!(control.receiver.message().await, Ok(Request::Gate)));
            control
        };
        let (attached, _control) =
            tokio::join!(gate.attach(Box::pin(near.compat()), Some("b")), greet);
        attached.unwrap();
        Self { gate, guest, server, dir, _control }
    }

    async fn ask(&self, ask: GateRequest) -> Channel {
        let channel = self.guest.open(Share::Connections).await;
        channel.sender.message(&ask).await.unwrap();
        channel
    }

    async fn connect(&self, name: &str, port: u16) -> Channel {
        self.ask(GateRequest::Connect { name: name.into(), port }).await
    }

    async fn is_unvisited(&self) -> bool {
        timeout(Duration::from_millis(50), self.server.accept()).await.is_err()
    }

    fn log(&self) -> Vec<Connection> {
        log::read(&std::fs::read(self.dir.path().join(FILES[1])).unwrap())
    }
}

async fn refusal(mut channel: Channel) -> String {
    match channel.receiver.message().await {
        Ok(GateReply::Refused { reason }) => reason["why"].as_str().unwrap().into(),
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn a_connection_is_checked_though_no_lookup_came_before_it() {
    let fixture = Fixture::new().await;
    let own_port = fixture.server.local_addr().unwrap().port();
    for (name, port, why) in [
        ("other.test", 5432, "no_rule"),
        ("db.test", own_port, "no_rule"),
        ("127.0.0.1", own_port, "not_a_name"),
        ("db.test\0.other.test", 5432, "not_a_name"),
        ("db.test\r\nHost: other.test", 5432, "not_a_name"),
    ] {
        assert_eq!(refusal(fixture.connect(name, port).await).await, why);
    }
    let not_tls = fixture.connect("db.test", 443).await;
    not_tls.sender.data(b"SSH-2.0-x\r\n").await.unwrap();
    assert_eq!(refusal(not_tls).await, "other_name");
    assert!(fixture.is_unvisited().await);
    assert_eq!(fixture.log().iter().filter(|entry| !entry.allowed).count(), 6);
}

#[tokio::test]
async fn a_flood_of_refusals_is_counted_and_does_not_fill_the_log() {
    let fixture = Fixture::new().await;
    for _ in 0..1000 {
        refusal(fixture.ask(GateRequest::Lookup { name: "x".repeat(3000) }).await).await;
    }
    let _reached = fixture.connect("db.test", 5432).await;
    fixture.server.accept().await.unwrap();
    let log = fixture.log();
    assert_eq!((log.len(), log[300].allowed, log[300].unlogged), (301, true, 700));
    assert!(log[0].host.len() < 400);
}

#[tokio::test]
async fn a_guest_that_does_not_read_holds_back_the_server_and_no_other_connection() {
    let fixture = Fixture::new().await;
    let _unread = fixture.connect("db.test", 5432).await;
    let (mut source, _) = fixture.server.accept().await.unwrap();
    let (megabyte, mut sent) = (vec![0; 1 << 20], 0);
    while timeout(Duration::from_millis(300), source.write_all(&megabyte)).await.is_ok() {
        sent += 1;
        assert!(sent < 64, "the gate reads on, though nothing is taken from it");
    }
    let mut other = fixture.connect("db.test", 5432).await;
    fixture.server.accept().await.unwrap().0.write_all(b"hi").await.unwrap();
    assert_eq!(other.receiver.next().await, Ok(Packet::Data(b"hi".into())));
}

#[tokio::test]
async fn channels_that_ask_nothing_are_closed() {
    let fixture = Fixture::new().await;
    tokio::time::pause();
    let (silent, nameless) =
        (fixture.guest.open(Share::Connections).await, fixture.connect("db.test", 443).await);
    nameless.sender.data(b"\x16\x03\x01\x10\x00").await.unwrap();
    timeout(Duration::from_secs(11), silent.sender.interrupted()).await.unwrap();
    assert_eq!(timeout(Duration::from_secs(31), refusal(nameless)).await.unwrap(), "other_name");
}

#[tokio::test]
async fn a_message_past_the_limit_reaches_nothing() {
    let fixture = Fixture::new().await;
    let mut channel = fixture.guest.open(Share::Connections).await;
    let ask =
        json!({"ask": "connect", "name": "db.test", "port": 5432, "padding": "x".repeat(1 << 20)});
    let _ = channel.sender.message(&ask).await;
    assert!(channel.receiver.next().await.is_err());
    assert!(fixture.is_unvisited().await);
}

#[tokio::test]
async fn new_rules_cut_a_connection_and_older_ones_do_not_come_back() {
    let fixture = Fixture::new().await;
    let open = fixture.connect("db.test", 5432).await;
    let (mut accepted, _) = fixture.server.accept().await.unwrap();
    fixture.gate.configure(config(3, &[]));
    assert_eq!(refusal(open).await, "withdrawn");
    assert_eq!(accepted.read(&mut [0]).await.unwrap(), 0);
    fixture
        .gate
        .configure(config(2, &[format!("db.test:5432={}", fixture.server.local_addr().unwrap())]));
    assert_eq!(refusal(fixture.connect("db.test", 5432).await).await, "no_rule");
    fixture.guest.close();
    assert_eq!(fixture.gate.ended().await, Ending::Lost);
}
