//! Reading a host's socket to its very end.
//!
//! Tokio takes a short read to mean that there is no more, and counts on the kernel to flag an end that
//! came with the last bytes. Older gVisor does not, and a dead caller's command would run on.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::UnixStream;
use tokio::net::unix::OwnedReadHalf;

struct Reader(OwnedReadHalf);

pub fn with_reliable_eof(socket: UnixStream) -> impl AsyncRead + AsyncWrite + Send {
    let (reader, writer) = socket.into_split();
    tokio::io::join(Reader(reader), writer)
}

impl AsyncRead for Reader {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            ready!(self.0.as_ref().poll_read_ready(context))?;
            match self.0.try_read_buf(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                read => return Poll::Ready(read.map(drop)),
            }
        }
    }
}
