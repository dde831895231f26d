use std::io::Write;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Child;

use rmcp::model::CallToolRequestParams;
use rmcp::{Peer, RoleClient, ServiceExt};
use serde_json::{Value, json};

use crate::process::{Ran, eventually, first_line};
use crate::world::World;

crate::cases![
    a_client_writes_edits_runs_and_follows_a_program,
    a_cancelled_request_ends_its_command,
    a_request_that_is_not_json_gets_an_error,
    edits_of_one_file_through_two_servers_are_all_kept,
    replacing_millions_of_matches_takes_memory_near_the_files_size,
    a_picture_of_any_format_is_refused_if_it_is_too_wide_or_cut_short,
    an_env_file_that_is_a_slow_pipe_holds_up_only_the_calls_that_need_it,
    a_pull_reports_its_progress_and_outlasts_the_call_that_began_it: Docker & Api,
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
        let mut server = w.spawn(&["mcp"]);
        let answers = tokio::process::ChildStdout::from_std(server.stdout.take().unwrap()).unwrap();
        let requests = tokio::process::ChildStdin::from_std(server.stdin.take().unwrap()).unwrap();
        let client = ().serve((answers, requests)).await.unwrap();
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

        let asking = expect("exec", json!({"command": "read -p 'go on? ' answer; echo got $answer", "terminal": true}), false, "go on? ").await;
        expect("send_input", json!({"id": asking.split_whitespace().nth(2).unwrap(), "text": "y\n"}), false, "got y").await;
        expect("read_file", json!({"path": "app/main.py", "start_line": 1.0}), false, "/workspace/app/main.py\nThe shell is in /workspace/app,").await;

        let long = expect("exec", json!({"command": "seq 100000"}), false, "538895 bytes dropped").await;
        assert!(long.len() < 51_000 && long.contains("\n1\n2\n") && long.ends_with("100000\n"));
        expect("exec", json!({"command": "sleep 600", "timeout": 0.2}), false, "timed out").await;
        expect("exec", json!({"command": "true", "image": "other"}), true, "unknown field").await;
        expect("read_file", json!({"path": w.write("on-host", "x")}), true, "Remedy").await;
        w.ok(&["stop"]);
        expect("list_jobs", json!({}), false, "[notice] restarted").await;
        client.cancel().await.unwrap();
        Ran::of(server).ok();
    });
}

/// A client that can send what no library would.
struct RawClient {
    server: Child,
}

impl RawClient {
    fn open(w: &World) -> Self {
        let mut client = Self { server: w.spawn(&["mcp"]) };
        client.send(json!({"id": 1, "method": "initialize", "params": {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}}));
        assert!(client.receive()["result"]["serverInfo"].is_object());
        client.send(json!({"method": "notifications/initialized"}));
        client
    }

    fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.send_line(message.to_string().as_bytes());
    }

    fn send_line(&mut self, line: &[u8]) {
        self.server.stdin.as_mut().unwrap().write_all(&[line, b"\n"].concat()).unwrap();
    }

    fn receive(&mut self) -> Value {
        first_line(&mut self.server).parse().unwrap()
    }

    fn start_call(&mut self, id: usize, tool: &str, arguments: Value) {
        let params = json!({"name": tool, "arguments": arguments});
        self.send(json!({"id": id, "method": "tools/call", "params": params}));
    }

    /// The result of a call, while no other is under way.
    fn call(&mut self, tool: &str, arguments: Value) -> Value {
        self.start_call(2, tool, arguments);
        self.receive()["result"].take()
    }

    /// In KiB.
    fn peak_memory(&self) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.server.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with("VmHWM")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse().unwrap()
    }

    fn close(mut self) {
        drop(self.server.stdin.take());
        Ran::of(self.server).ok();
    }
}

fn a_cancelled_request_ends_its_command(w: &World) {
    let mut client = RawClient::open(w);
    client.send(json!({"id": 2, "method": "tools/call", "params": {"name": "exec", "arguments": {"command": "sleep 600"}}}));
    eventually("it runs", || w.count("sleep 600") == 1);
    client.send(json!({"method": "notifications/cancelled", "params": {"requestId": 2}}));
    eventually("it ended", || w.count("sleep 600") == 0);
    client.close();
}

fn a_request_that_is_not_json_gets_an_error(w: &World) {
    let mut client = RawClient::open(w);
    let call = |id: &str, command: &[u8]| {
        let start = format!(
            r#"{{"jsonrpc": "2.0", "id": {id}, "method": "tools/call", "params": {{"name": "exec", "arguments": {{"command": ""#
        );
        [start.as_bytes(), command, br#""}}}"#].concat()
    };
    for (line, id) in [
        (call("2", br"echo \ud83d"), json!(2)),
        (call("\"three\"", b"echo \xff"), json!("three")),
        (call("4", b"echo \" cut"), Value::Null),
        (call("5", &vec![b'x'; 17 << 20]), json!(5)),
        (br#"{"jsonrpc": "2.0", "id": 6, "method": 7}"#.into(), json!(6)),
    ] {
        client.send_line(&line);
        let answer = client.receive();
        assert!(answer["error"]["code"].is_i64() && answer["id"] == id, "{answer}");
    }
    client.send(json!({"id": 9, "method": "ping"}));
    assert_eq!((client.receive()["id"].clone(), w.listed().len()), (json!(9), 0));
    client.close();
}

fn edits_of_one_file_through_two_servers_are_all_kept(w: &World) {
    w.sh("seq -f 'old %g.' 50 >file");
    let mut clients = [RawClient::open(w), RawClient::open(w)];
    for line in 1..=50 {
        let (old, new) = (format!("old {line}."), format!("new {line}."));
        clients[line % 2].start_call(
            1 + line,
            "edit_file",
            json!({"path": "file", "old": old, "new": new}),
        );
    }
    for line in 1..=50 {
        let answer = clients[line % 2].receive();
        assert_eq!(answer["result"]["isError"], false, "{answer}");
    }
    assert_eq!(w.sh("cat file"), w.sh("seq -f 'new %g.' 50"));
    clients.into_iter().for_each(RawClient::close);
}

fn replacing_millions_of_matches_takes_memory_near_the_files_size(w: &World) {
    w.sh("yes '' | head -c 3M >file");
    let mut client = RawClient::open(w);
    client.call("list_files", json!({}));
    let before = client.peak_memory();
    let result =
        client.call("edit_file", json!({"path": "file", "old": "\n", "new": ";", "all": true}));
    assert!(result.to_string().contains("3145727 more places"), "{result}");
    let grown = client.peak_memory() - before;
    assert!(grown < 30 << 10, "it took {grown} KiB");
    assert_eq!(w.sh("wc -c <file; tr -d ';' <file"), "3145728");
    client.close();
}

fn a_picture_of_any_format_is_refused_if_it_is_too_wide_or_cut_short(w: &World) {
    // Each has a true header and end, and is one pixel high.
    let pictures = |width: u16| {
        let (little, big) = (width.to_le_bytes(), width.to_be_bytes());
        [
            (
                "gif",
                [&b"GIF89a"[..], &little, b"\x01\0\0\0\0,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;"]
                    .concat(),
            ),
            (
                "jpeg",
                [
                    &b"\xff\xd8\xff\xc0\0\x0b\x08\0\x01"[..],
                    &big,
                    b"\x01\x01\x11\0\xff\xda\0\x08\x01\x01\0\0?\0\0\xff\xd9",
                ]
                .concat(),
            ),
            (
                "webp",
                [
                    &b"RIFF\x1a\0\0\0WEBPVP8 \x0e\0\0\0\x30\x01\0\x9d\x01\x2a"[..],
                    &little,
                    b"\x01\0\0\0\0\0",
                ]
                .concat(),
            ),
        ]
    };
    for ((format, fitting), (_, wide)) in pictures(8000).into_iter().zip(pictures(9000)) {
        w.write(&format!("in/cut.{format}"), &fitting[..fitting.len() - 2]);
        w.write(&format!("in/fitting.{format}"), fitting);
        w.write(&format!("in/wide.{format}"), wide);
    }
    w.ok(&["put", "in", "in"]);
    let mut client = RawClient::open(w);
    for format in ["gif", "jpeg", "webp"] {
        let mut read =
            |name| client.call("read_file", json!({"path": format!("in/{name}.{format}")}));
        assert_eq!(read("fitting")["content"][0]["mimeType"], format!("image/{format}"));
        for (name, why) in [("wide", "9000 by 1 pixels"), ("cut", "cut short")] {
            let result = read(name);
            assert!(result["isError"] == true && result.to_string().contains(why), "{result}");
        }
    }
    client.close();
}

fn an_env_file_that_is_a_slow_pipe_holds_up_only_the_calls_that_need_it(w: &World) {
    w.sh("true");
    w.host("mkfifo pipe").ok();
    w.set("SANDBOX_ENV_FILE", "pipe");
    w.set("SANDBOX_FORWARD_ENV", "WORD");
    let mut client = RawClient::open(w);
    client.start_call(3, "exec", json!({"command": "echo got $WORD"}));
    // This returns once the server has opened the other end.
    let mut writer = std::fs::File::options().write(true).open(w.cwd.join("pipe")).unwrap();
    assert_eq!(
        client.call("write_file", json!({"path": "meanwhile", "content": ""}))["isError"],
        false
    );
    writer.write_all(b"WORD=late\n").unwrap();
    drop(writer);
    assert!(client.receive().to_string().contains("got late"));
    client.close();
    w.unset("SANDBOX_ENV_FILE");
}

fn a_pull_reports_its_progress_and_outlasts_the_call_that_began_it(w: &World) {
    let (registry, image, login) = super::pulls::pushed(w);
    // The registry seems to be here, and answers only once the client has given up.
    let slow = TcpListener::bind("127.0.0.1:0").unwrap();
    let [image, logins] = [image, std::fs::read_to_string(&login).unwrap()]
        .map(|text| text.replace(&registry, &slow.local_addr().unwrap().to_string()));
    std::fs::write(login, logins).unwrap();
    w.set("SANDBOX_IMAGE", &image);

    let mut client = RawClient::open(w);
    client.send(json!({"id": 2, "method": "tools/call", "params": {"name": "exec", "arguments": {"command": "touch ran"}, "_meta": {"progressToken": "p"}}}));
    while !client.receive()["params"]["message"].as_str().unwrap().starts_with("pulling") {}
    client.send(json!({"method": "notifications/cancelled", "params": {"requestId": 2}}));
    client.send(json!({"id": 3, "method": "ping"}));
    while client.receive()["id"] != 3 {}
    std::thread::spawn(move || {
        for client in slow.incoming() {
            let (client, server) = (client.unwrap(), TcpStream::connect(&registry).unwrap());
            for (mut from, mut to) in
                [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)]
            {
                std::thread::spawn(move || {
                    std::io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Write))
                });
            }
        }
    });
    eventually("the sandbox has been made", || w.state() == "running");
    w.sh("! test -e ran");
    client.close();
    w.ok(&["rm"]);
    w.engine(&["rmi", &image]).ok();
}
