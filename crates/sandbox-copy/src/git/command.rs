//! One side's git, for code that does the same with both.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};

use sandbox_domain::{Error, ErrorKind, Result};

/// The most output that is kept in memory. The index of a million files fits.
const MAX_OUTPUT: u64 = 128 << 20;

/// What keeps a call from running a program that the repository names, and from asking who the user is.
#[rustfmt::skip]
pub const SAFE_OPTIONS: [&str; 11] = [
    "--no-pager", "--no-optional-locks", "--no-replace-objects", "-c", "core.fsmonitor=", "-c", "core.hooksPath=/dev/null",
    "-c", "core.packedGitLimit=32m", "-c", "core.packedGitWindowSize=8m",
];

pub enum Input<'a> {
    Bytes(&'a [u8]),
    /// It is read from its start.
    File(&'a File),
}

pub trait Git {
    /// Runs git in the repository. If git itself fails, the error is `InvalidInput`, with its reason.
    fn run(&self, arguments: &[&OsStr], input: Input<'_>, out: &mut dyn Write) -> Result<()>;

    fn feed(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        self.output(&words(arguments), input)
    }

    fn read(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        self.feed(arguments, &[])
    }

    /// As `read`, for a question that git answers with no by failing.
    fn ask(&self, arguments: &[&str]) -> Result<Option<Vec<u8>>> {
        match self.read(arguments) {
            Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(None),
            answer => answer.map(Some),
        }
    }

    fn output(&self, arguments: &[&OsStr], input: &[u8]) -> Result<Vec<u8>> {
        let mut out = Limited { out: Vec::new(), left: MAX_OUTPUT };
        self.run(arguments, Input::Bytes(input), &mut out).map(|()| out.out)
    }
}

pub fn words<'a>(arguments: &[&'a str]) -> Vec<&'a OsStr> {
    arguments.iter().map(|word| OsStr::new(*word)).collect()
}

/// The fields of an output that `-z` asked for.
pub fn fields(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.strip_suffix(b"\0").into_iter().flat_map(|all| all.split(|byte| *byte == 0))
}

/// These paths as the input that `-z` asks for.
pub fn nul_ended<'a>(paths: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    paths.into_iter().flat_map(|path| [path, b"\0"]).collect::<Vec<_>>().concat()
}

/// A writer that fails past a size.
pub struct Limited<W> {
    pub out: W,
    pub left: u64,
}

impl<W: Write> Write for Limited<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let over = || {
            let hint =
                "use `git bundle` in the sandbox, or take the large files out of its commits";
            io::Error::other(Error::new(
                ErrorKind::LimitExceeded,
                "git's output is over the limit",
                hint,
            ))
        };
        self.left = self.left.checked_sub(bytes.len() as u64).ok_or_else(over)?;
        self.out.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
