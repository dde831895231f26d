//! The program that a script ends in.

use std::ffi::{CStr, CString};
use std::os::fd::RawFd;

use rustix::io::Errno;

/// Of the program's name and its arguments together.
const MAX_ARGUMENTS: usize = 4;

pub struct Program {
    /// With none, the first word is its path.
    pub file: Option<RawFd>,
    pub arguments: Vec<CString>,
    pub variable: Option<&'static CStr>,
}

impl Program {
    /// It allocates nothing, and returns only if it fails.
    pub fn exec(&self) -> Result<(), Errno> {
        let mut arguments = [std::ptr::null(); MAX_ARGUMENTS + 1];
        arguments
            .iter_mut()
            .zip(self.arguments.iter().take(MAX_ARGUMENTS))
            .for_each(|(place, word)| *place = word.as_ptr());
        let env = [self.variable.map_or(std::ptr::null(), CStr::as_ptr), std::ptr::null()];
        let (at, path, flags) = self.file.map_or((libc::AT_FDCWD, arguments[0], 0), |file| {
            (file, c"".as_ptr(), libc::AT_EMPTY_PATH)
        });
        // Another thread's child, forked while the guest was being written, has it open until its own exec.
        for _ in 0..500 {
            // SAFETY: both arrays end in a null pointer, and their strings outlive the call.
            unsafe {
                libc::syscall(libc::SYS_execveat, at, path, arguments.as_ptr(), env.as_ptr(), flags)
            };
            let error =
                Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::INVAL);
            if error != Errno::TXTBSY {
                return Err(error);
            }
            let _ =
                rustix::thread::nanosleep(&rustix::fs::Timespec { tv_sec: 0, tv_nsec: 10_000_000 });
        }
        Err(Errno::TXTBSY)
    }
}
