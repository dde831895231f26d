//! The server's stdin and stdout. A line that is not JSON gets an error, where its sender would wait for ever.

use rmcp::model::{ClientJsonRpcMessage, ErrorCode};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio::sync::Mutex;

/// The longest line that is checked here. The protocol's library refuses a longer one by itself.
const MAX_LINE: u64 = rmcp::transport::async_rw::DEFAULT_MAX_LINE_LENGTH as u64 + 2;

/// Passes lines between this process's streams and `server`, until that has ended.
pub async fn connect(server: DuplexStream) {
    let (from_server, mut to_server) = tokio::io::split(server);
    let stdout = Mutex::new(tokio::io::stdout());
    let send = async |line: &[u8]| {
        let mut stdout = stdout.lock().await;
        stdout.write_all(line).await.and(stdout.flush().await)
    };
    let inward = async {
        let mut stdin = BufReader::new(tokio::io::stdin());
        let (mut line, mut is_within_a_line) = (Vec::new(), false);
        while let Ok(length @ 1..) = (&mut stdin).take(MAX_LINE).read_until(b'\n', &mut line).await
        {
            let is_long = is_within_a_line || length as u64 == MAX_LINE;
            // A write fails once the server or the client has gone, which ends `outward` or stdin.
            let _ = match refusal(&line).filter(|_| !is_long) {
                Some(refusal) => send(format!("{refusal}\n").as_bytes()).await,
                None => to_server.write_all(&line).await,
            };
            is_within_a_line = !line.ends_with(b"\n");
            line.clear();
        }
        let _ = to_server.shutdown().await;
        std::future::pending().await
    };
    let outward = async {
        let (mut from_server, mut line) = (BufReader::new(from_server), Vec::new());
        while matches!(from_server.read_until(b'\n', &mut line).await, Ok(1..))
            && send(&line).await.is_ok()
        {
            line.clear();
        }
    };
    tokio::select! {
        () = inward => {}
        () = outward => {}
    }
}

/// The error response for a line that is no request, where the protocol's library would give none or lose its id.
fn refusal(line: &[u8]) -> Option<Value> {
    /// A request's id alone. The other fields are not read, so half of a surrogate pair in one does no harm here.
    #[derive(Deserialize)]
    struct Request {
        id: Value,
    }
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
    let (code, id, message) = match serde_json::from_slice::<Value>(line) {
        // The library would answer this one too, but without its id.
        Ok(json) => {
            let id = json.get("id").filter(|_| json.get("method").is_some())?.clone();
            let error = serde_json::from_value::<ClientJsonRpcMessage>(json).err()?;
            (ErrorCode::INVALID_REQUEST, id, format!("that is no request of the protocol: {error}"))
        }
        Err(_) if line.is_empty() => return None,
        Err(error) => {
            let id = serde_json::from_str(&String::from_utf8_lossy(line))
                .map_or(Value::Null, |Request { id }| id);
            (
                ErrorCode::PARSE_ERROR,
                id,
                format!("the request is not JSON that holds valid Unicode: {error}"),
            )
        }
    };
    Some(json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code, "message": message } }))
}
