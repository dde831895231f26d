//! Whatever a guest sends on a connection, the gate is done with it in bounded time, and what reaches
//! the server on port 80 is for the name that was allowed.
#![no_main]

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio_util::compat::TokioAsyncReadCompatExt;
use sandbox_domain::network::gate_config::GateConfig;
use sandbox_protocol::gate::GateRequest;
use sandbox_protocol::{Input, Link, Reply, Share};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build();
    let bounded = async { tokio::time::timeout(Duration::from_secs(3600), visit(bytes)).await };
    runtime.unwrap().block_on(bounded).unwrap();
});

async fn visit(bytes: &[u8]) {
    let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let rule = |port| format!("a.test:{port}={}", server.local_addr().unwrap()).parse().unwrap();
    let (mut gate, mut config) = (sandbox_gate::Gate::new(None), GateConfig::default());
    (config.access.revision, config.access.current.allow) = (1, [rule(80), rule(443)].into());
    gate.configure(config);
    tokio::spawn(serve(server));

    let (near, far) = tokio::io::duplex(1 << 16);
    let (guest, mut incoming) = Link::server(far);
    let greet = async {
        let welcome = br#"{"reply": "welcome", "version": 1, "boot": "b", "has_shell": true}"#;
        let welcome: Reply = sandbox_protocol::Packet::Control(welcome.into()).message().unwrap();
        incoming.recv().await.unwrap().sender.message(&welcome).await.unwrap();
        incoming.recv().await
    };
    let (attached, _control) = tokio::join!(gate.attach(Box::pin(near.compat()), Some("b")), greet);
    attached.unwrap();
    for port in [80, 443] {
        let mut channel = guest.open(Share::Connections).await;
        channel.sender.message(&GateRequest::Connect { name: "a.test".into(), port }).await.unwrap();
        for piece in bytes.chunks(61) {
            let _ = channel.sender.data(piece).await;
        }
        let _ = channel.sender.message(&Input::End).await;
        while channel.receiver.next().await.is_ok() {}
    }
}

async fn serve(server: TcpListener) {
    while let Ok((mut stream, _)) = server.accept().await {
        // Ports in TIME_WAIT would run out.
        let _ = rustix::net::sockopt::set_socket_linger(&stream, Some(Duration::ZERO));
        let mut start = Vec::with_capacity(1 << 16);
        let _ = stream.read_buf(&mut start).await;
        let head = String::from_utf8_lossy(&start).to_ascii_lowercase();
        let hosts = head.lines().take_while(|line| !line.is_empty()).filter_map(|line| line.strip_prefix("host:"));
        let is_tls = start.first() == Some(&0x16);
        assert!(is_tls || hosts.into_iter().all(|host| host.trim().starts_with("a.test")), "{head}");
        let _ = stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await;
    }
}
