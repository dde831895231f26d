//! What one end sends may be anything, and the other must neither panic nor grow nor stray.

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sandbox_protocol::{Link, LinkError, Packet, Reply, Request, Share, tree};
use serde_json::json;
use tokio::io::AsyncWriteExt;

fn expecting(name: &str) -> tree::Unpacking<'_> {
    tree::Unpacking { expected: Some(name.as_ref()), ..Default::default() }
}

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

    #[test]
    fn no_tree_writes_outside_its_destination(entries in vec((0..4u8, prop::sample::select(vec!["a", "b", "..", ".", "", "../outside/f", "a/f", "a\0"]), 0..3usize), 0..12), noise in vec(any::<u8>(), 0..20)) {
        let root = tempfile::tempdir().unwrap();
        let (outside, destination) = (root.path().join("outside"), root.path().join("destination"));
        std::fs::create_dir(&outside).unwrap();
        std::fs::write(outside.join("a"), "untouched").unwrap();
        let mut stream = format!("{}\n", json!({"entry": "folder", "name": "top", "mode": 0o755})).into_bytes();
        for (kind, name, target) in entries {
            let target = [outside.clone(), outside.join("a"), "..".into()][target].clone();
            stream.extend(match kind {
                0 => format!("{}\nx", json!({"entry": "file", "name": name, "mode": 0o4777, "size": 1, "modified": i64::MAX})),
                1 => format!("{}\n", json!({"entry": "link", "name": name, "target": target})),
                2 => format!("{}\n", json!({"entry": "folder", "name": name, "mode": 0o700})),
                _ => format!("{}\n", json!({"entry": "end"})),
            }.bytes());
        }
        stream.extend(noise);
        // The second copy meets the links of the first.
        for _ in 0..2 {
            let _ = tree::unpack(&mut &stream[..], &destination, &expecting("top"));
        }
        prop_assert_eq!((root.path().read_dir().unwrap().count(), outside.read_dir().unwrap().count()), (2, 1));
        prop_assert_eq!(std::fs::read_to_string(outside.join("a")).unwrap(), "untouched");
        prop_assert!(tree::unpack(&mut &stream[..], root.path(), &expecting("asked")).is_err());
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
