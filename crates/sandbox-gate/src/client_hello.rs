//! Reading the name in a TLS client's first message, which may come in any number of pieces.

use std::time::Duration;

use rustls::server::Acceptor;
use sandbox_domain::network::hostnames::HostName;
use sandbox_domain::network::refusals::Refusal;
use sandbox_protocol::{Packet, Receiver};

const HELLO_TIMEOUT: Duration = Duration::from_secs(30);
/// Twice the largest that rustls reads.
const MAX_HELLO_SIZE: usize = 128 << 10;

#[derive(Default)]
pub struct ClientHello {
    /// All that has been read.
    pub bytes: Vec<u8>,
    /// The protocols that the client offers by ALPN.
    pub protocols: Vec<Vec<u8>>,
}

/// Reads the message, which must ask for `name`. `None` if the client sent nothing, as one that probes a port does.
pub async fn read(
    receiver: &mut Receiver,
    name: &HostName,
) -> Result<Option<ClientHello>, Refusal> {
    let nameless = || Refusal::OtherName(String::new());
    let (mut acceptor, mut bytes) = (Acceptor::default(), Vec::new());
    let read = async {
        while let Ok(Packet::Data(piece)) = receiver.next().await {
            bytes.extend_from_slice(&piece);
            let mut unread = &piece[..];
            while !unread.is_empty() {
                acceptor.read_tls(&mut unread).ok().filter(|read| *read > 0)?;
                if let Some(accepted) = acceptor.accept().ok()? {
                    return Some(accepted);
                }
            }
            if bytes.len() > MAX_HELLO_SIZE {
                break;
            }
        }
        None
    };
    let Ok(Some(accepted)) = tokio::time::timeout(HELLO_TIMEOUT, read).await else {
        return if bytes.is_empty() { Ok(None) } else { Err(nameless()) };
    };
    let hello = accepted.client_hello();
    let named = hello.server_name().ok_or_else(nameless)?;
    if named.parse().ok().as_ref() != Some(name) {
        return Err(Refusal::OtherName(named.into()));
    }
    let protocols = hello.alpn().into_iter().flatten().map(Vec::from).collect();
    Ok(Some(ClientHello { bytes, protocols }))
}
