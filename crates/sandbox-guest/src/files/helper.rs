//! The helper process's end of a request. Content is on stdin and stdout, and the reply on stderr.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;

use sandbox_protocol::{Failure, MAX_PAYLOAD, Reply};
use serde::de::DeserializeOwned;

pub type Input = BufReader<Chunks<io::StdinLock<'static>>>;
pub type Output = BufWriter<File>;

/// Runs `work` with the action and the paths in this process's arguments, and reports how it ended.
pub fn run<A: DeserializeOwned>(
    work: impl FnOnce(A, Vec<PathBuf>, &mut Input, &mut Output) -> Result<(), Failure>,
) -> io::Result<()> {
    let mut arguments = std::env::args_os().skip(2);
    let action = serde_json::from_slice(arguments.next().unwrap_or_default().as_encoded_bytes())?;
    // A stop closes its pipes, and it then removes what it had begun to write. The signal would not let it.
    // SAFETY: ignoring a signal runs no code of ours.
    unsafe { libc::signal(libc::SIGTERM, libc::SIG_IGN) };
    let mut input =
        BufReader::with_capacity(MAX_PAYLOAD, Chunks { input: io::stdin().lock(), left: Some(0) });
    let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let mut output = BufWriter::with_capacity(MAX_PAYLOAD, stdout);
    let result = work(action, arguments.map(PathBuf::from).collect(), &mut input, &mut output);
    output.flush()?;
    // The guest reads the reply only after the end of the content.
    drop(output);
    rustix::stdio::dup2_stdout(io::stderr())?;
    io::stderr()
        .write_all(&serde_json::to_vec(&result.map_or_else(Reply::Failed, |()| Reply::Done))?)
}

/// Reads length-prefixed chunks up to an empty one. Any other end is an error.
pub struct Chunks<R> {
    input: R,
    left: Option<usize>,
}

impl<R: Read> Read for Chunks<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.left == Some(0) {
            let mut length = [0; 4];
            self.input.read_exact(&mut length)?;
            self.left = Some(u32::from_le_bytes(length) as usize).filter(|length| *length > 0);
        }
        let Some(left) = self.left else { return Ok(0) };
        let length = left.min(buffer.len());
        self.input.read_exact(&mut buffer[..length])?;
        self.left = Some(left - length);
        Ok(length)
    }
}
