//! Starting the server, on threads of its own.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sandbox::internal::serve::{Backend, BackendOptions};
use sandbox::internal::setup_error;
use sandbox::{Error, Notice, Result, Settings};
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::Runtime;

use crate::app::App;
use crate::dispatch::Dispatcher;
use crate::keys::{self, Keys};
use crate::limits::Limits;
use crate::listener;

/// How often the sandboxes whose time is over are removed. No client sees one meanwhile, and it has stopped by itself.
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);
const MAX_OPEN_FILES: u64 = 65_536;
/// The fewest threads that serve requests. Starting a sandbox waits for the disk on one of them.
const MIN_THREADS: usize = 8;

/// The flags of `sandbox serve`.
pub struct Options {
    pub listen: SocketAddr,
    pub api_key_file: Option<PathBuf>,
    /// The files of the certificates and of their key.
    pub tls: Option<(PathBuf, PathBuf)>,
    pub domain: Option<String>,
    pub behind_proxy: bool,
    pub max_sandboxes: usize,
    pub images: Vec<String>,
}

/// A server that runs until this is dropped. Its sandboxes go on.
pub struct Server {
    pub url: String,
    /// Its first key.
    pub api_key: String,
    /// What its operator should know.
    pub notices: Vec<Notice>,
    /// How its sandboxes are less than E2B's.
    pub shortcomings: Vec<&'static str>,
    runtime: Option<Runtime>,
}

impl Server {
    /// Checks the options, tries a sandbox, and listens.
    pub async fn start(settings: Settings, options: Options) -> Result<Self> {
        check(&options)?;
        let limit = getrlimit(Resource::Nofile);
        let raised =
            limit.current.map(|now| now.max(limit.maximum.unwrap_or(u64::MAX).min(MAX_OPEN_FILES)));
        setrlimit(Resource::Nofile, Rlimit { current: raised, ..limit })
            .map_err(|error| setup_error("raise the limit on open files", error.into()))?;
        let threads = std::thread::available_parallelism().map_or(1, usize::from).max(MIN_THREADS);
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime =
            builder.worker_threads(threads).thread_stack_size(8 << 20).enable_all().build();
        let runtime = runtime.map_err(|error| setup_error("start", error))?;
        let starting = runtime.spawn(Box::pin(listen(settings, options)));
        // It is held from here on, so that it is shut down in the background whatever happens.
        let mut holder = Self::empty(Some(runtime));
        let mut server = starting.await.map_err(|error| setup_error("start", error.into()))??;
        server.runtime = holder.runtime.take();
        Ok(server)
    }

    fn empty(runtime: Option<Runtime>) -> Self {
        Self {
            url: String::new(),
            api_key: String::new(),
            notices: Vec::new(),
            shortcomings: Vec::new(),
            runtime,
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

fn check(options: &Options) -> Result<()> {
    if !options.listen.ip().is_loopback() && options.tls.is_none() && !options.behind_proxy {
        let message = format!(
            "{} is beyond the loopback, where keys would cross the network as plain text",
            options.listen
        );
        return Err(Error::invalid(
            message,
            "give --tls-cert and --tls-key, or --behind-proxy if a proxy ends TLS",
        ));
    }
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-:".contains(&byte);
    if let Some(domain) = &options.domain
        && !(domain.bytes().all(is_plain) && domain.parse::<axum::http::uri::Authority>().is_ok())
    {
        return Err(Error::invalid(
            format!("{domain:?} is not a domain"),
            "write one such as e2b.example.com, with a port if that is not 443",
        ));
    }
    Ok(())
}

fn bind(address: SocketAddr) -> std::io::Result<(TcpListener, SocketAddr)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let address = socket.local_addr()?;
    Ok((socket.listen(4096)?, address))
}

async fn listen(settings: Settings, options: Options) -> Result<Server> {
    let Options { listen, api_key_file, tls, domain, behind_proxy, max_sandboxes, images } =
        options;
    let (socket, address) = bind(listen).map_err(|error| {
        Error::invalid(
            format!("cannot listen on {listen}: {error}"),
            "give another --listen; port 0 is any free one",
        )
    })?;
    let backend = Backend::open(&settings, BackendOptions { max_sandboxes, images }).await?;
    let keys = match &api_key_file {
        Some(file) => {
            let min_length = if listen.ip().is_loopback() && !behind_proxy { 8 } else { 20 };
            keys::read(&backend.read_secret(file)?, min_length)
                .map_err(|error| error.within(file.display()))?
        }
        None => vec![backend.own_key(&format!("e2b_{}", backend.random_hex(40))).await?],
    };
    let read_tls = |(certificates, key): (PathBuf, PathBuf)| {
        listener::tls(&backend.read_file(&certificates)?, &backend.read_secret(&key)?)
    };
    let tls = tls.map(read_tls).transpose()?;

    let mut server = Server::empty(None);
    server.url = format!("{}://{address}", if tls.is_some() { "https" } else { "http" });
    server.api_key.clone_from(&keys[0]);
    let mut unless =
        |holds: bool, shortcoming| server.shortcomings.extend((!holds).then_some(shortcoming));
    unless(
        !backend.is_offline(),
        "sandboxes are offline; --allow public lets them reach public hosts",
    );
    match backend.try_base().await {
        Ok(trial) => {
            unless(
                trial.has_users,
                "sandboxes have only one user here, which stands in for both root and user",
            );
            unless(
                trial.has_bash,
                "the image has no /bin/bash, in which E2B's clients run commands",
            );
            server.notices = trial.notices;
        }
        // The sandboxes that exist must be served also while no new one fits.
        Err(error) if !backend.sandbox_ids().await?.is_empty() => {
            tracing::warn!(%error, "no new sandbox can start just now")
        }
        Err(error) => return Err(error),
    }
    let app = App {
        backend: backend.clone(),
        keys: Keys::new(&keys),
        limits: Limits::default(),
        domain: domain.unwrap_or_else(|| format!("localhost:{}", address.port())),
        has_tls: tls.is_some(),
        is_behind_proxy: behind_proxy,
    };
    tokio::spawn(listener::accept(socket, tls, Arc::new(Dispatcher::new(app.into()))));
    tokio::spawn(async move {
        loop {
            if let Err(error) = backend.sweep().await {
                tracing::warn!(%error, "a sandbox whose time is over could not be removed yet");
            }
            tokio::time::sleep(SWEEP_INTERVAL).await;
        }
    });
    Ok(server)
}
