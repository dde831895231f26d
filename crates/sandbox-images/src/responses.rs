//! Sending a request to a registry or its token service, and reading no more of the response than is needed.

use std::io::{self, Read};
use std::time::Duration;

use futures_util::TryStreamExt;
use reqwest::header::RETRY_AFTER;
use reqwest::{RequestBuilder, Response};
use serde_json::Value;
use tokio::runtime::Handle;
use tokio_util::io::{StreamReader, SyncIoBridge};

/// The time for the whole of a small response, which a server could otherwise send a byte at a time.
pub const DOCUMENT_TIMEOUT: Duration = Duration::from_secs(120);
pub const MAX_TRIES: u32 = 5;
/// The statuses that say to try again.
const PASSING: [u16; 6] = [408, 429, 500, 502, 503, 504];
const MAX_ASKED_WAIT: Duration = Duration::from_secs(30);
const MAX_ERROR_SIZE: u64 = 4096;

/// An error with all its causes, since the outermost says only that a request failed.
pub fn failed(error: impl std::error::Error) -> io::Error {
    let causes =
        std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    io::Error::other(causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
}

/// Sends a request, and blocks until the response's headers are there. It tries again while the failure is one that passes.
pub fn send(request: RequestBuilder, runtime: &Handle) -> io::Result<Response> {
    for tries in 1..MAX_TRIES {
        let Some(copy) = request.try_clone() else { break };
        let wait = match runtime.block_on(async { copy.send().await }) {
            Ok(response) if PASSING.contains(&response.status().as_u16()) => asked_wait(&response),
            // The connection was made, and then lost.
            Err(error) if error.is_request() && !error.is_connect() && !error.is_timeout() => None,
            sent => return sent.map_err(failed),
        };
        tracing::debug!(tries, "a registry failed, and is asked again");
        std::thread::sleep(wait.unwrap_or(back_off(tries)));
    }
    runtime.block_on(async { request.send().await }).map_err(failed)
}

/// The wait after so many failures in a row.
pub fn back_off(failures: u32) -> Duration {
    Duration::from_millis(125 << failures)
}

fn asked_wait(response: &Response) -> Option<Duration> {
    let seconds = response.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds).min(MAX_ASKED_WAIT))
}

/// The body of a successful response, as it arrives. Any other response is an error that says what the server said.
pub fn body(response: Response, runtime: &Handle) -> io::Result<impl Read + use<>> {
    let (status, host) = (response.status(), response.url().authority().to_owned());
    let stream = response.bytes_stream().map_err(|error| {
        let kind = if error.is_timeout() {
            io::ErrorKind::TimedOut
        } else {
            io::ErrorKind::ConnectionReset
        };
        io::Error::new(kind, format!("the download broke off: {}", failed(error)))
    });
    let body = SyncIoBridge::new_with_handle(StreamReader::new(Box::pin(stream)), runtime.clone());
    if status.is_success() {
        return Ok(body);
    }
    let mut start = Vec::new();
    // The status is reason enough if the rest cannot be read.
    let _ = body.take(MAX_ERROR_SIZE).read_to_end(&mut start);
    let message = format!("{host} answered {status}: {:.200}", reason(&start));
    Err(io::Error::other(message.trim_end_matches([':', ' '])))
}

/// The message in a registry's JSON error, or else the text, with no control character.
fn reason(body: &[u8]) -> String {
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    let text = String::from_utf8_lossy(body);
    json["errors"][0]["message"].as_str().unwrap_or(&text).replace(char::is_control, " ")
}
