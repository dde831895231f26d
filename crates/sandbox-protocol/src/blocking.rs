//! Requests to a guest, for host code that blocks.

use std::io::{self, BufRead, Write};

use crate::Request;

/// A guest to which blocking code can send requests.
pub trait BlockingGuest: Sync {
    fn begin(&self, request: Request) -> io::Result<Box<dyn BlockingRequest>>;
}

/// One request's input and output. Reading ends only once the guest has said that all went well.
pub trait BlockingRequest: BufRead + Write + Send {
    fn end_input(&mut self) -> io::Result<()>;

    /// Ends the input and waits for success, for a request that has no more output.
    fn finish(&mut self) -> io::Result<()> {
        self.end_input()?;
        if self.fill_buf()?.is_empty() { Ok(()) } else { Err(io::ErrorKind::InvalidData.into()) }
    }
}
