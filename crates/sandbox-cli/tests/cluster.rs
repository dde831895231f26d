//! What a one-node cluster never does to a client, played by a server on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::mpsc;

use serde_json::{Value, json};

/// A stopped pod as format 1 marks it.
fn pod(task: &str) -> Value {
    let stamp = json!({
        "name": task, "profile": "default", "task": task, "private": false, "runtime": "kube", "incarnation": "1",
        "choices": {}, "under_entrypoint": false, "unenforced": [], "lasting": [],
    });
    let labels = json!({"sandbox-format": "1", "sandbox-owner": "team", "sandbox-settings": stamp.to_string()});
    let annotations = json!({"sandbox/identity": json!([task, labels]).to_string()});
    json!({"metadata": {"name": task, "uid": task, "annotations": annotations}, "status": {"phase": "Failed"}})
}

#[test]
fn a_listing_goes_through_every_page_and_asks_again_when_the_cluster_is_busy() {
    let page = |task, next| json!({"metadata": {"continue": next}, "items": [pod(task)]});
    let version = json!({
        "major": "1", "minor": "30", "gitVersion": "v1.30.0", "gitCommit": "", "gitTreeState": "",
        "buildDate": "", "goVersion": "", "compiler": "", "platform": "",
    });
    let busy = json!({"kind": "Status", "status": "Failure", "code": 429, "message": "busy"});
    let answers = [(200, version), (200, page("a", "second")), (429, busy), (200, page("b", ""))];

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = format!("http://{}", listener.local_addr().unwrap());
    let (note, asked) = mpsc::channel();
    std::thread::spawn(move || {
        for (code, body) in answers {
            let (mut stream, body) = (listener.accept().unwrap().0, body.to_string());
            let head = BufReader::new(&stream).lines().map(Result::unwrap);
            note.send(head.take_while(|line| !line.is_empty()).collect::<String>()).unwrap();
            let head =
                format!("Retry-After: 1\r\nConnection: close\r\nContent-Length: {}", body.len());
            write!(stream, "HTTP/1.1 {code} -\r\n{head}\r\n\r\n{body}").unwrap();
        }
    });

    let home = tempfile::tempdir().unwrap();
    let kubeconfig = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "namespace": "team"}}],
        "clusters": [{"name": "c", "cluster": {"server": server}}],
    });
    std::fs::write(home.path().join("kubeconfig"), kubeconfig.to_string()).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_sandbox"))
        .args(["ls", "--json", "--runtime", "kube"])
        .env_clear()
        .env("HOME", home.path())
        .env("KUBECONFIG", home.path().join("kubeconfig"))
        .output()
        .unwrap();
    let listed: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(json!([listed[0]["task"], listed[1]["task"]]), json!(["a", "b"]), "{listed}");
    let continued: Vec<bool> =
        asked.try_iter().map(|head| head.contains("continue=second")).collect();
    assert_eq!(continued, [false, false, true, true]);
}
