//! Packing, unpacking and deleting an image's files. `guest archive` does it, as the sandbox's root, in a jail whose root is those files.

use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::Path;

use rustix::fs::MemfdFlags;
use rustix::thread::CapabilitySet;
use sandbox_fs::ReadOnlyDirs;

use crate::guest_file::BUILT_IN;
use crate::overlay::{self, ImageRoot, MOUNTED_AT, MountMode};
use crate::probe;
use crate::setup::child::PausedChild;
use crate::setup::id_map::IdMap;
use crate::setup::script::Script;
use crate::setup::seccomp;
use crate::setup::step::{Program, Step, c_string};

/// What a helper has as its root.
pub enum HelperRoot<'a> {
    Dir(&'a Path, IdMap),
    /// The root of the stopped sandbox that has this directory.
    Overlay(&'a Path, &'a ImageRoot, MountMode),
}

/// A running `guest archive`, by its stderr. It ends by itself when its input or output is closed.
pub struct ArchiveHelper(PipeReader);

impl ArchiveHelper {
    /// Starts `guest archive VERB PATH`.
    pub fn start(
        jail: &HelperRoot<'_>,
        verb: &str,
        path: &str,
        input: BorrowedFd<'_>,
        output: BorrowedFd<'_>,
    ) -> io::Result<Self> {
        let mut guest = File::from(rustix::fs::memfd_create("guest", MemfdFlags::CLOEXEC)?);
        guest.write_all(BUILT_IN.get().map(|guest| guest.program).unwrap_or_default())?;
        let (report, reporter) = io::pipe()?;
        let mut script = Script::new(false);
        script.then("leave the caller's session", Step::NewSession);
        script.then("keep mounts from reaching the host", Step::PrivateMounts);

        let ids = match jail {
            HelperRoot::Dir(dir, ids) => {
                let dir = script.reopen(dir)?;
                script.become_user(*ids);
                script.then("leave the host's root", Step::Chroot(dir));
                *ids
            }
            HelperRoot::Overlay(sandbox, root, how) => {
                let mount = root.mount_step(sandbox, *how, overlay::SEALED, &mut script)?;
                script.become_user(root.ids());
                script.then(overlay::PURPOSE, mount);
                script.then("leave the host's root", Step::PivotRoot(c_string(MOUNTED_AT)?));
                root.ids()
            }
        };
        let stdio = [input.as_raw_fd(), output.as_raw_fd(), reporter.as_raw_fd()];
        script.then("reset the caller's descriptors and signals", Step::ResetInherited(stdio));
        let kept = CapabilitySet::CHOWN
            | CapabilitySet::DAC_OVERRIDE
            | CapabilitySet::FOWNER
            | CapabilitySet::FSETID
            | CapabilitySet::SETFCAP;
        script.then("drop capabilities", Step::KeepOnly(kept));
        script.then("forbid new privileges", Step::NoNewPrivileges);
        script.then("filter system calls", Step::Seccomp(seccomp::filter()?));
        let arguments = ["guest", "archive", verb, path]
            .into_iter()
            .map(c_string)
            .collect::<io::Result<_>>()?;
        let program = Program { file: Some(guest.as_raw_fd()), arguments, variable: None };
        script.then("start the guest", Step::Exec(program));
        let started = PausedChild::spawn(&mut script, ids, false).and_then(PausedChild::run);
        if started.is_err() {
            probe::try_namespaces().map_err(io::Error::other)?;
        }
        started.map(|()| Self(report))
    }

    /// Waits for its end. What it said of a failure is the error.
    pub fn finish(self) -> io::Result<()> {
        let mut report_text = Vec::new();
        self.0.take(4096).read_to_end(&mut report_text)?;
        match String::from_utf8_lossy(&report_text).trim().trim_start_matches("sandbox guest: ") {
            "done" => Ok(()),
            "" => Err(io::Error::other("the work on its files was cut off")),
            why => Err(io::Error::other(why.to_owned())),
        }
    }
}

fn dev_null() -> io::Result<File> {
    File::options().read(true).write(true).open("/dev/null")
}

/// Feeds `archive` to a helper, and gives the number of bytes in it.
pub fn unpack(
    jail: &HelperRoot<'_>,
    verb: &str,
    path: &str,
    archive: &mut dyn Read,
) -> io::Result<u64> {
    let (input, mut feed) = io::pipe()?;
    // A small pipe is only slower.
    let _ = rustix::pipe::fcntl_setpipe_size(&feed, 1 << 20);
    let helper = ArchiveHelper::start(jail, verb, path, input.as_fd(), dev_null()?.as_fd())?;
    drop(input);
    let fed = io::copy(&mut io::BufReader::with_capacity(256 << 10, archive), &mut feed);
    drop(feed);
    match (fed, helper.finish()) {
        (Err(error), Err(why)) if error.kind() == io::ErrorKind::BrokenPipe => Err(why),
        (fed, finished) => fed.and_then(|bytes| finished.map(|()| bytes)),
    }
}

/// The archive that a helper writes. One that is cut short ends in an error, and one of nothing at all is empty.
pub struct PackedArchive(PipeReader, Option<ArchiveHelper>);

pub fn pack(jail: &HelperRoot<'_>, verb: &str, path: &str) -> io::Result<PackedArchive> {
    let (archive, output) = io::pipe()?;
    ArchiveHelper::start(jail, verb, path, dev_null()?.as_fd(), output.as_fd())
        .map(|helper| PackedArchive(archive, Some(helper)))
}

impl Read for PackedArchive {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if !buffer.is_empty() => {
                self.1.take().map_or(Ok(()), ArchiveHelper::finish).map(|()| 0)
            }
            length => Ok(length),
        }
    }
}

/// Deletes a tree, also what belongs to the caller's subordinate ids, and directories that a command closed to their own owner.
pub fn delete(path: &Path) -> io::Result<()> {
    match sandbox_fs::remove_all(path, ReadOnlyDirs::Unlock) {
        Err(error)
            if error.kind() == io::ErrorKind::PermissionDenied
                && IdMap::for_images().subordinate.is_some() =>
        {
            let jail = HelperRoot::Dir(path, IdMap::for_images());
            let null = dev_null()?;
            ArchiveHelper::start(&jail, "empty", "/", null.as_fd(), null.as_fd())?.finish()?;
            std::fs::remove_dir(path)
        }
        deleted => deleted,
    }
}
