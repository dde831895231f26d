//! The sandbox's git. All that it prints is hostile.

use std::ffi::OsStr;
use std::io::{self, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sandbox_domain::working_copy::InnerPath;
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_protocol::{Request, Text};

use super::command::{Git, Input, SAFE_OPTIONS, words};
use crate::errors::bad_reply;
use crate::sandbox::dir::{Guest, SandboxDir};

pub struct SandboxGit<'a> {
    pub guest: &'a Guest,
    /// The work tree's top, or the git directory if there is none.
    pub top: PathBuf,
    pub git_dir: PathBuf,
}

impl<'a> SandboxGit<'a> {
    /// The git of the repository at `top` in a sandbox's directory.
    pub fn at(dir: &SandboxDir<'a>, top: Option<&InnerPath>) -> Self {
        let top = top.map_or(dir.dir.into(), |top| Path::new(dir.dir).join(top.as_path()));
        Self { guest: dir.guest, git_dir: top.join(".git"), top }
    }
}

/// `None` if `result` failed because the image has no git.
pub fn unless_no_git<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// `None` also if the sandbox's git cannot read its repository, for what can be done without it.
pub fn if_git_works<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Corrupt) => {
            Ok(None)
        }
        result => unless_no_git(result),
    }
}

impl Git for SandboxGit<'_> {
    fn run(&self, arguments: &[&OsStr], input: Input<'_>, out: &mut dyn Write) -> Result<()> {
        let place =
            ["-C".as_ref(), self.top.as_os_str(), "--git-dir".as_ref(), self.git_dir.as_os_str()];
        let identity = ["-c", "user.name=Sandbox", "-c", "user.email=sandbox@localhost"];
        let all = [&words(&SAFE_OPTIONS)[..], &words(&identity), &place, arguments].concat();
        let arguments = all.iter().map(|word| Text(word.as_bytes().into())).collect();
        let run = || {
            let mut request = self.guest.begin(Request::Git { arguments })?;
            match input {
                Input::Bytes(bytes) => request.write_all(bytes)?,
                Input::File(mut file) => {
                    file.rewind()?;
                    io::copy(&mut file, &mut request)?;
                }
            }
            request.end_input()?;
            io::copy(&mut request, out).map(drop)
        };
        run().map_err(bad_reply).map_err(|error: Error| match error.kind() {
            ErrorKind::InvalidInput => error.with_hint(format!(
                "repair {} in the sandbox, or delete it there to have it made anew",
                sandbox_domain::diagnostics::hint::literal(&self.git_dir)
            )),
            _ => error,
        })
    }
}
