//! `serve`: the server of the crate `sandbox-server`, until a signal comes.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;
use sandbox::{Result, Settings};
use sandbox_server::{Options, Server};
use serde_json::json;

use crate::console::Console;
use crate::signals::Signals;

#[derive(Args)]
pub struct ServeOptions {
    /// Where to listen; port 0 is any free one
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:7700", value_parser = address)]
    listen: SocketAddr,
    /// The keys, one a line; each sees only its own sandboxes and templates [default: one that is kept in `state_dir`]
    #[arg(long, value_name = "FILE")]
    api_key_file: Option<PathBuf>,
    /// The certificates for TLS, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Their private key, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Also serve the names api.NAME and PORT-ID.NAME, which is what E2B_DOMAIN makes clients ask for
    #[arg(long, value_name = "NAME")]
    domain: Option<String>,
    /// Listen beyond the loopback without TLS, since a proxy in front ends that
    #[arg(long)]
    behind_proxy: bool,
    /// The most sandboxes of all clients together, paused ones too
    #[arg(long, value_name = "N", default_value = "1024")]
    max_sandboxes: NonZeroUsize,
    /// The images that templates may start from, beside the server's own; * is any text [default: docker.io/*]
    #[arg(long, value_name = "PATTERN")]
    allow_image: Vec<String>,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse().map_err(|_| "write an address in numbers and a port, as in 127.0.0.1:7700")
}

pub async fn serve(flags: ServeOptions, settings: &Settings, console: &Console) -> Result<u8> {
    let has_own_key = flags.api_key_file.is_none();
    let options = Options {
        listen: flags.listen,
        api_key_file: flags.api_key_file,
        tls: flags.tls_cert.zip(flags.tls_key),
        domain: flags.domain.clone(),
        behind_proxy: flags.behind_proxy,
        max_sandboxes: flags.max_sandboxes.get(),
        images: flags.allow_image,
    };
    let mut signals = Signals::new()?;
    let server = tokio::select! {
        server = Server::start(settings.clone(), options) => server?,
        code = signals.next() => return Ok(code),
    };
    let Server { url, api_key, .. } = &server;
    console.notices(&server.notices);
    server.shortcomings.iter().for_each(|shortcoming| console.remark(shortcoming));
    if console.json {
        console.print_json(&json!({ "url": url, "api_key": api_key }));
    } else {
        let place = match &flags.domain {
            Some(domain) => format!("E2B_DOMAIN={domain}"),
            None => format!("E2B_API_URL={url} E2B_SANDBOX_URL={url}"),
        };
        // A server with a file of keys is apt to have its output logged.
        console.text(if has_own_key {
            format!("export {place} E2B_API_KEY={api_key}")
        } else {
            format!("export {place} # and E2B_API_KEY, with your key")
        });
    }
    signals.next().await;
    Ok(0)
}
