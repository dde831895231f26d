//! Byte streams into a pod.

use std::io;
use std::time::Duration;

use futures_util::stream;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::AttachParams;
use sandbox_domain::ports::Stream;
use sandbox_domain::{Error, ErrorKind, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use tokio_util::compat::{FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt};
use tokio_util::io::StreamReader;

use crate::errors::refused;
use crate::pod_spec::CONTAINER;

const BUFFER: usize = 256 << 10;

/// Runs `command`, and gives its stdin and stdout. What it says on stderr becomes the error that ends the stream.
pub async fn exec(pods: &Api<Pod>, name: &str, command: [&str; 5]) -> Result<Stream> {
    let options = AttachParams::default()
        .container(CONTAINER)
        .stdin(true)
        .max_stdin_buf_size(BUFFER)
        .max_stdout_buf_size(BUFFER);
    let mut process = pods.exec(name, command, &options).await.map_err(refused)?;
    let (Some(stdin), Some(stdout), Some(stderr)) =
        (process.stdin(), process.stdout(), process.stderr())
    else {
        let message = "the cluster gave an exec no streams";
        return Err(Error::new(ErrorKind::EngineUnavailable, message, "try again"));
    };
    // The process is held here, so the connection lives as long as the stream does.
    let stderr_error = stream::once(async move {
        let mut text = Vec::new();
        // Whatever has been read by then is the message.
        let _ = timeout(Duration::from_secs(1), stderr.take(1024).read_to_end(&mut text)).await;
        drop(process);
        Err::<&[u8], _>(io::Error::other(String::from_utf8_lossy(&text).trim().to_owned()))
    });
    let output = stdout.chain(StreamReader::new(Box::pin(stderr_error)));
    Ok(Box::pin(tokio::io::join(output, stdin).compat()))
}

/// Sends the guest through the image's own shell, so that there is no image of ours to publish.
pub async fn deliver(pods: &Api<Pod>, name: &str, guest: &[u8]) -> Result<()> {
    let stream =
        exec(pods, name, ["sh", "-c", include_str!("deliver.sh"), "sh", &guest.len().to_string()])
            .await?;
    let (mut reader, mut writer) = tokio::io::split(stream.compat());
    let mut marker = [0; 10];
    let answered = tokio::try_join!(writer.write_all(guest), reader.read_exact(&mut marker));
    let reason = match answered {
        Ok(_) if &marker == b"delivered\n" => return Ok(()),
        Ok(_) => "a wrong answer".into(),
        Err(error) => error.to_string(),
    };
    let message = format!("the guest could not be delivered to the pod: {reason}");
    let hint = "the image needs sh, chmod, head, mkdir, mv, rm, sleep and wc";
    Err(Error::new(ErrorKind::StartFailed, message, hint))
}
