//! What one end sends may be anything, and the other must neither panic nor use unbounded memory.

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sandbox_protocol::{Link, LinkError, Packet, Reply, Request, Share};
use serde_json::json;
use tokio::io::AsyncWriteExt;

fn frame(kind: u8, channel: u32, payload: &[u8]) -> Vec<u8> {
    [&[kind][..], &channel.to_be_bytes(), &(payload.len() as u32).to_be_bytes(), payload, b"\n"]
        .concat()
}

/// Feeds `bytes` to a host that has one channel open and unread. Returns how the link ends, and how much the channel held.
fn feed(bytes: Vec<u8>) -> (LinkError, usize) {
    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap()
        .block_on(async {
            let (ours, mut theirs) = tokio::io::duplex(4096);
            let link = Link::client(ours);
            let mut channel = link.open(Share::Operations).await;
            tokio::spawn(async move { theirs.write_all(&bytes).await });
            let ended = tokio::time::timeout(Duration::from_secs(60), link.ended()).await.unwrap();
            let mut held = 0;
            while let Ok(packet) = channel.receiver.next().await {
                let _ = packet.message::<Reply>();
                let (Packet::Data(bytes) | Packet::Diagnostic(bytes) | Packet::Control(bytes)) =
                    packet;
                held += bytes.len();
            }
            (ended, held)
        })
}

#[test]
fn data_beyond_its_credit_ends_the_link() {
    let (ended, held) = feed(frame(0x87, 1, &[0; 60_000]).repeat(100));
    assert!(matches!(ended, LinkError::Violation(_)) && held <= 1 << 20, "{ended} after {held}");
}

#[tokio::test]
async fn a_control_message_over_32_mib_is_refused_by_both_ends() {
    let (ours, theirs) = tokio::io::duplex(1 << 20);
    let (link, (_server, mut incoming)) = (Link::client(ours), Link::server(theirs));
    let channel = link.open(Share::Operations).await;
    assert_eq!(
        channel.sender.packet(&Packet::Control(vec![0; (32 << 20) + 1])).await,
        Err(LinkError::TooLarge)
    );
    let largest = Packet::Control(vec![7; 32 << 20]);
    let (sent, received) = tokio::join!(channel.sender.packet(&largest), async {
        incoming.recv().await.unwrap().receiver.next().await
    });
    assert!(sent.is_ok() && received == Ok(largest));

    let (ours, mut theirs) = tokio::io::duplex(1 << 16);
    let mut channel = Link::client(ours).open(Share::Operations).await;
    tokio::spawn(async move {
        while theirs.write_all(&frame(0x86, 1, &[0; 60_000])).await.is_ok() {
            tokio::task::yield_now().await;
        }
    });
    assert_eq!(channel.receiver.next().await, Err(LinkError::TooLarge));
}

#[test]
fn messages_of_a_later_release_are_understood_as_far_as_they_can_be() {
    let decode = |json: serde_json::Value| Packet::Control(json.to_string().into());
    assert_eq!(decode(json!({"op": "novel", "x": 1})).message(), Ok(Request::Unknown));
    assert_eq!(
        decode(json!({"op": "hello", "version": 9, "owner": true, "novel": []})).message(),
        Ok(Request::Hello { version: 9, owner: true })
    );
    assert_eq!(decode(json!({"reply": "done", "novel": 1})).message(), Ok(Reply::Done));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_frames_or_bytes_end_in_an_error(parts in vec(prop_oneof![
        9 => (0x81..=0x8au8, 0..3u32, vec(any::<u8>(), 0..6)).prop_map(|(kind, channel, payload)| frame(kind, channel, &payload)),
        1 => vec(any::<u8>(), 0..40),
    ], 0..20)) {
        let bytes = parts.concat();
        let sent = bytes.len();
        prop_assert!(feed(bytes).1 <= sent);
    }
}

#[tokio::test]
async fn a_script_is_parted_from_its_stdin_wherever_the_packets_end() {
    let (ours, theirs) = tokio::io::duplex(1 << 16);
    let (link, (_server, mut incoming)) = (Link::client(ours), Link::server(theirs));
    let channel = link.open(Share::Operations).await;
    channel.sender.data(b"scr").await.unwrap();
    channel.sender.data(b"iptstdin").await.unwrap();
    channel.sender.message(&"end").await.unwrap();
    let mut receiver = incoming.recv().await.unwrap().receiver;
    assert_eq!(receiver.exactly(6).await, Ok(b"script".into()));
    assert_eq!(receiver.next().await, Ok(Packet::Data(b"stdin".into())));
    assert!(matches!(receiver.exactly(1).await, Err(LinkError::Violation(_))));
}

#[tokio::test(start_paused = true)]
async fn connections_beyond_their_share_wait_and_hold_up_nothing_else() {
    let (ours, theirs) = tokio::io::duplex(1 << 16);
    let (link, (server, _incoming)) = (Link::client(ours), Link::server(theirs));
    let mut open = Vec::new();
    for share in [Share::Connections, Share::Operations, Share::Greetings] {
        for _ in 0..share.size() {
            open.push(link.open(share).await);
        }
        assert!(tokio::time::timeout(Duration::from_secs(1), link.open(share)).await.is_err());
    }
    open.swap_remove(0);
    let _last = link.open(Share::Connections).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!((link.failure(), server.failure()), (None, None));
}
