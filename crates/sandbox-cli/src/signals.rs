//! Being told to stop.

use sandbox::{Error, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct Signals(Vec<(Signal, u8)>);

/// As under `nohup`.
fn hangups_are_ignored() -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and with no new action the call only reads the old one into it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

pub fn listen(kind: SignalKind) -> Result<Signal> {
    signal(kind).map_err(|error| {
        Error::invalid(format!("cannot handle signals: {error}"), "check the limits on open files")
            .caused_by(error)
    })
}

impl Signals {
    pub fn new() -> Result<Self> {
        let one = |kind: SignalKind| Ok((listen(kind)?, 128 + kind.as_raw_value() as u8));
        let hangup = (!hangups_are_ignored()).then(SignalKind::hangup);
        [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::quit()]
            .into_iter()
            .chain(hangup)
            .map(one)
            .collect::<Result<_>>()
            .map(Self)
    }

    /// The exit status for the next signal.
    pub async fn next(&mut self) -> u8 {
        std::future::poll_fn(|context| {
            let received = self
                .0
                .iter_mut()
                .find_map(|(signal, code)| signal.poll_recv(context).is_ready().then_some(*code));
            received.map_or(std::task::Poll::Pending, std::task::Poll::Ready)
        })
        .await
    }
}
