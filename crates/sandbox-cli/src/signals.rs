//! The signals that end a command.

use sandbox::Result;
use sandbox::internal::setup_error;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// The signals that are handled, each with its exit code.
pub struct Signals(Vec<(Signal, u8)>);

/// Whether SIGHUP is ignored, as under `nohup`.
fn hangups_are_ignored() -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and with no new action the call only reads the old one into it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

pub fn listen(kind: SignalKind) -> Result<Signal> {
    signal(kind).map_err(|error| setup_error("handle signals", error))
}

impl Signals {
    pub fn new() -> Result<Self> {
        let mut kinds = vec![SignalKind::interrupt(), SignalKind::terminate(), SignalKind::quit()];
        if !hangups_are_ignored() {
            kinds.push(SignalKind::hangup());
        }
        let handle = |kind: SignalKind| Ok((listen(kind)?, 128 + kind.as_raw_value() as u8));
        kinds.into_iter().map(handle).collect::<Result<_>>().map(Self)
    }

    /// Waits for a signal, and gives its exit code.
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
