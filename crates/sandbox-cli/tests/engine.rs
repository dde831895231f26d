//! What goes over an engine's socket, as a server in its place sees it.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;
use std::process::Command;

#[test]
fn no_request_names_an_api_version() {
    let home = tempfile::tempdir().unwrap();
    let listener = UnixListener::bind(home.path().join("socket")).unwrap();
    let server = std::thread::spawn(move || {
        ["OK", "[]"].map(|body| {
            let mut stream = listener.accept().unwrap().0;
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            write!(
                stream,
                "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\n{body}"
            )
            .unwrap();
            head[0].split([' ', '?']).nth(1).unwrap().to_owned()
        })
    });
    let mut command = Command::new(env!("CARGO_BIN_EXE_sandbox"));
    command.args(["ls", "--json", "--runtime", "api"]).env_clear().env("HOME", home.path());
    let output = command
        .env("DOCKER_HOST", format!("unix://{}/socket", home.path().display()))
        .output()
        .unwrap();
    assert_eq!(output.stdout, b"[]\n");
    assert_eq!(server.join().unwrap(), ["/_ping", "/containers/json"]);
}
