//! Version 1 of the protocol. A running sandbox keeps its guest across an upgrade, so a host must go on
//! writing and reading exactly this, and these samples stay as they are.

use sandbox_protocol::gate::{GateReply, GateRequest, Setup};
use sandbox_protocol::{Boot, Finding, Input, Link, Metadata, Packet, Reply, Request, Share};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

#[track_caller]
fn each_line_is_read_whole<T: Serialize + DeserializeOwned>(lines: &str) {
    for line in lines.lines() {
        let read: T = serde_json::from_str(line).unwrap();
        assert_eq!(serde_json::to_value(read).unwrap(), line.parse::<Value>().unwrap());
    }
}

#[test]
fn messages_and_the_boot_file_keep_their_spelling() {
    each_line_is_read_whole::<Request>(include_str!("v1/requests.jsonl"));
    each_line_is_read_whole::<Reply>(include_str!("v1/replies.jsonl"));
    each_line_is_read_whole::<Boot>(include_str!("v1/boot.json"));
    each_line_is_read_whole::<Input>(r#"{"input": "end"}"#);
    each_line_is_read_whole::<Input>(r#"{"input": "resize", "rows": 24, "columns": 80}"#);
    each_line_is_read_whole::<Metadata>(
        r#"{"name": "l", "mode": 41471, "size": 1, "modified": 9, "link": "f"}"#,
    );
}

#[test]
fn the_requests_for_copies_and_snapshots_keep_their_spelling() {
    // The first two are `walk` and `fetch`, which no host sends any more.
    let samples = include_str!("v1/undo-requests.jsonl");
    samples.lines().skip(2).for_each(each_line_is_read_whole::<Request>);
    for action in [
        r#""scan_for_diff""#,
        r#""read_for_diff""#,
        r#""update""#,
        r#"{"save_root_attributes": {"since": -1, "is_overlay": true}}"#,
    ] {
        each_line_is_read_whole::<Request>(&format!(
            r#"{{"op": "trees", "trees": [], "action": {action}}}"#
        ));
    }
}

#[test]
fn the_messages_for_served_sandboxes_keep_their_spelling() {
    each_line_is_read_whole::<Request>(include_str!("v3/served-requests.jsonl"));
    each_line_is_read_whole::<Reply>(include_str!("v3/served-replies.jsonl"));
}

#[test]
fn the_messages_for_git_keep_their_spelling() {
    each_line_is_read_whole::<Request>(r#"{"op": "git", "arguments": ["status"]}"#);
    each_line_is_read_whole::<Request>(
        r#"{"op": "git_fingerprints", "dirs": ["/workspace/.git"]}"#,
    );
    each_line_is_read_whole::<Reply>(r#"{"reply": "git_fingerprints", "fingerprints": [1]}"#);
}

#[test]
fn what_a_guest_and_its_gate_say_keeps_its_spelling() {
    each_line_is_read_whole::<Request>(r#"{"op": "gate"}"#);
    each_line_is_read_whole::<Setup>(r#"{"placeholders": [["TOKEN", "x"]], "roots": ""}"#);
    each_line_is_read_whole::<GateRequest>(r#"{"ask": "lookup", "name": "a.test"}"#);
    each_line_is_read_whole::<GateRequest>(r#"{"ask": "connect", "name": "a.test", "port": 443}"#);
    each_line_is_read_whole::<GateReply>(r#"{"answer": "ports", "ports": [80, 443]}"#);
    each_line_is_read_whole::<GateReply>(r#"{"answer": "refused", "reason": {"why": "no_rule"}}"#);
    each_line_is_read_whole::<Finding>(
        r#"{"finding": "refused", "host": "a.test", "port": null, "reason": null}"#,
    );
}

#[tokio::test]
async fn frames_keep_their_bytes() {
    let (ours, mut guest) = tokio::io::duplex(4096);
    let link = Link::client(ours);
    let mut channel = link.open(Share::Operations).await;
    channel.sender.message(&1).await.unwrap();
    channel.sender.data(b"in").await.unwrap();
    channel.sender.interrupt();
    let expected = b"\x81\0\0\0\x01\0\0\0\0\n\x85\0\0\0\x01\0\0\0\x011\n\x87\0\0\0\x01\0\0\0\x02in\n\x83\0\0\0\x01\0\0\0\0\n";
    let mut sent = vec![0; expected.len()];
    guest.read_exact(&mut sent).await.unwrap();
    assert_eq!(sent, expected);

    guest.write_all(b"\x88\0\0\0\x01\0\0\0\x01e\n\x86\0\0\0\x01\0\0\0\x01{\n\x85\0\0\0\x01\0\0\0\x01}\n\x82\0\0\0\x01\0\0\0\0\n").await.unwrap();
    assert_eq!(channel.receiver.next().await, Ok(Packet::Diagnostic(b"e".into())));
    assert_eq!(channel.receiver.next().await, Ok(Packet::Control(b"{}".into())));
    assert_eq!(channel.receiver.next().await, Err(sandbox_protocol::LinkError::ChannelClosed));
}

#[tokio::test(start_paused = true)]
async fn an_idle_link_sends_a_ping_long_before_a_proxy_would_cut_it() {
    let (ours, mut guest) = tokio::io::duplex(4096);
    let _link = Link::client(ours);
    for _ in 0..3 {
        let mut sent = [0; 10];
        let read =
            tokio::time::timeout(std::time::Duration::from_secs(15), guest.read_exact(&mut sent));
        read.await.unwrap().unwrap();
        assert_eq!(&sent, b"\x89\0\0\0\0\0\0\0\0\n");
    }
}

#[test]
fn the_requests_for_usage_listeners_and_job_terminals_keep_their_spelling() {
    each_line_is_read_whole::<Request>(include_str!("v1/tools-requests.jsonl"));
    each_line_is_read_whole::<Reply>(include_str!("v1/tools-replies.jsonl"));
}

#[test]
fn a_conditional_write_keeps_its_spelling() {
    each_line_is_read_whole::<Request>(include_str!("v1/replace-requests.jsonl"));
}
