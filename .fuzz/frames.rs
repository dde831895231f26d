//! Whatever the other end sends, a link ends with its stream, and holds no more than it was sent.
#![no_main]

use std::time::Duration;

use tokio::io::AsyncWriteExt;
use sandbox_protocol::{Channel, Link, Packet, Reply, Request, Share};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(async {
        let (ours, mut theirs) = tokio::io::duplex(1 << 20);
        let link = Link::client(ours);
        let channel = link.open(Share::Operations).await;
        let _ = theirs.write_all(bytes).await;
        let _ = theirs.shutdown().await;
        ends(&link).await;
        assert!(drain(channel).await <= bytes.len());

        let (ours, mut theirs) = tokio::io::duplex(1 << 20);
        let (link, mut incoming) = Link::server(ours);
        let _ = theirs.write_all(bytes).await;
        drop(theirs);
        ends(&link).await;
        while let Ok(channel) = incoming.try_recv() {
            assert!(drain(channel).await <= bytes.len());
        }
    });
});

async fn ends(link: &Link) {
    tokio::time::timeout(Duration::from_secs(600), link.ended()).await.unwrap();
}

/// Gives the number of bytes that the channel held.
async fn drain(mut channel: Channel) -> usize {
    let mut held = 0;
    while let Ok(packet) = channel.receiver.next().await {
        let _ = (packet.message::<Reply>(), packet.message::<Request>());
        let (Packet::Data(bytes) | Packet::Diagnostic(bytes) | Packet::Control(bytes)) = packet;
        held += bytes.len();
    }
    held
}
