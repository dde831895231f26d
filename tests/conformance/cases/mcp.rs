use std::io::Write;

use rmcp::model::CallToolRequestParams;
use rmcp::transport::TokioChildProcess;
use rmcp::{Peer, RoleClient, ServiceExt};
use serde_json::{Value, json};

use crate::world::{Ran, World, eventually, first_line};

crate::cases![
    a_client_writes_edits_runs_and_follows_a_program,
    a_cancelled_request_ends_its_command
];

/// Whether it is a tool error, and its text.
async fn call(client: &Peer<RoleClient>, tool: &'static str, arguments: Value) -> (bool, String) {
    let result = client
        .call_tool(
            CallToolRequestParams::new(tool).with_arguments(arguments.as_object().unwrap().clone()),
        )
        .await
        .unwrap();
    (
        result.is_error == Some(true),
        result.content.iter().map(|block| block.as_text().unwrap().text.as_str()).collect(),
    )
}

fn a_client_writes_edits_runs_and_follows_a_program(w: &World) {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let client = ().serve(TokioChildProcess::new(tokio::process::Command::from(w.command(&["mcp"]))).unwrap()).await.unwrap();
        let tools = client.list_all_tools().await.unwrap();
        let read_only = tools.iter().filter(|tool| tool.annotations.as_ref().unwrap().read_only_hint == Some(true));
        assert_eq!(read_only.map(|tool| &*tool.name).collect::<Vec<_>>(), ["read_file", "list_files", "list_jobs", "read_job"]);
        assert!(w.listed().is_empty(), "nothing is created, or pulled, before the first call");
        let expect = async |tool, arguments, is_error, expected: &str| {
            let result = call(&client, tool, arguments).await;
            assert!(result.0 == is_error && result.1.contains(expected), "{tool}: {result:?}");
            result.1
        };

        expect("write_file", json!({"path": "app/main.py", "content": "import sys, time\nprint('helo', flush=True)\ntime.sleep(int(sys.argv[1]))\n"}), false, "Wrote").await;
        expect("edit_file", json!({"path": "app/main.py", "old": "time", "new": "x"}), true, "occurs 2 times").await;
        expect("edit_file", json!({"path": "app/main.py", "old": "helo", "new": "hello"}), false, "line 2").await;
        assert!(expect("read_file", json!({"path": "app/main.py", "start_line": 2, "end_line": 2}), false, "").await.starts_with("print('hello', flush=True)\n"));
        expect("list_files", json!({"path": "app"}), false, "main.py").await;
        expect("exec", json!({"command": "cd app && python3 main.py 0"}), false, "hello").await;
        let started = expect("exec", json!({"command": "python3 main.py 600", "background": true}), false, "Started job").await;
        let job = json!({"id": started.split_whitespace().nth(2).unwrap()});
        eventually("the job wrote", || w.ok(&["job", "logs", job["id"].as_str().unwrap()]) == "hello");
        expect("read_job", job.clone(), false, "running\n--- output ---\nhello").await;
        expect("kill_job", job, false, "cancelled").await;

        let long = expect("exec", json!({"command": "seq 100000"}), false, "538895 bytes dropped").await;
        assert!(long.len() < 51_000 && long.contains("\n1\n2\n") && long.ends_with("100000\n"));
        expect("exec", json!({"command": "sleep 600", "timeout": 0.2}), false, "timed out").await;
        expect("exec", json!({"command": "true", "image": "other"}), true, "unknown field").await;
        expect("read_file", json!({"path": w.write("on-host", "x")}), true, "Remedy").await;
        w.ok(&["stop"]);
        expect("list_jobs", json!({}), false, "[notice] restarted").await;
        client.cancel().await.unwrap();
    });
}

fn a_cancelled_request_ends_its_command(w: &World) {
    let mut server = w.spawn(&["mcp"]);
    let mut stdin = server.stdin.take().unwrap();
    let mut send = |mut message: Value| {
        message["jsonrpc"] = "2.0".into();
        writeln!(stdin, "{message}").unwrap();
    };
    send(
        json!({"id": 1, "method": "initialize", "params": {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}}),
    );
    assert!(first_line(&mut server).contains("serverInfo"));
    send(json!({"method": "notifications/initialized"}));
    send(
        json!({"id": 2, "method": "tools/call", "params": {"name": "exec", "arguments": {"command": "sleep 600"}}}),
    );
    eventually("it runs", || w.count("sleep 600") == 1);
    send(json!({"method": "notifications/cancelled", "params": {"requestId": 2}}));
    eventually("it ended", || w.count("sleep 600") == 0);
    drop(stdin);
    Ran::of(server).ok();
}
