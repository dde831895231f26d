//! Reads a file or folder into a tree stream.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{Mode, OFlags};

use super::{Entry, MAX_DEPTH, Totals};
use crate::{Failure, FailureKind, Text};

const MOST_UNSIZED: u64 = 8 << 20;

/// Writes what `source` names to `out`. A link is followed only if it is `source` itself.
pub fn pack(source: &Path, out: &mut impl Write) -> Result<Totals, Failure> {
    let failed = |error| Failure::io(source.display(), error);
    // `dir/.` has no name of its own, so its content lands directly in the destination.
    let nameless = source.as_os_str().as_bytes().ends_with(b"/.");
    let name = source.file_name().filter(|_| !nameless).map_or(&b"."[..], OsStrExt::as_bytes);
    let source = fs::canonicalize(source).map_err(failed)?;
    let metadata = fs::metadata(&source).map_err(failed)?;
    if !metadata.is_file() && !metadata.is_dir() {
        return Err(Failure::new(
            FailureKind::InvalidInput,
            format!("{}: not a file or folder", source.display()),
        ));
    }
    let mut totals = Totals::default();
    pack_entry(&source, Text(name.to_vec()), &metadata, 0, out, &mut totals)?;
    out.flush().map_err(failed)?;
    Ok(totals)
}

fn pack_entry(
    path: &Path,
    name: Text,
    metadata: &Metadata,
    depth: usize,
    out: &mut impl Write,
    totals: &mut Totals,
) -> Result<(), Failure> {
    let failed = |error: io::Error| Failure::io(path.display(), error);
    let mode = metadata.mode() & 0o7777;
    if metadata.is_symlink() {
        let target = Text(fs::read_link(path).map_err(failed)?.into_os_string().into_vec());
        header(&Entry::Link { name, target }, out).map_err(failed)
    } else if metadata.is_file() {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(
            rustix::fs::open(path, flags, Mode::empty()).map_err(|error| failed(error.into()))?,
        );
        // A file of /proc says that it is empty, and only reading tells its size.
        let mut unsized_content = Vec::new();
        if metadata.len() == 0
            && (&file).take(MOST_UNSIZED + 1).read_to_end(&mut unsized_content).map_err(failed)?
                as u64
                > MOST_UNSIZED
        {
            return Err(failed(io::Error::other(
                "it has no size and is long; stream it to - instead",
            )));
        }
        let size = metadata.len() + unsized_content.len() as u64;
        header(&Entry::File { name, mode, size, modified: metadata.mtime() }, out)
            .map_err(failed)?;
        if io::copy(&mut unsized_content.chain(file).take(size), out).map_err(failed)? != size {
            return Err(failed(io::Error::other("it shrank while it was copied")));
        }
        totals.bytes += size;
        Ok(())
    } else if metadata.is_dir() {
        if depth >= MAX_DEPTH {
            let message = format!("{}: folders nest more than {MAX_DEPTH} deep", path.display());
            return Err(Failure::new(FailureKind::LimitExceeded, message));
        }
        let children = fs::read_dir(path).map_err(failed)?;
        header(&Entry::Folder { name, mode }, out).map_err(failed)?;
        for child in children {
            let child = child.map_err(failed)?;
            let metadata =
                child.metadata().map_err(|error| Failure::io(child.path().display(), error))?;
            pack_entry(
                &child.path(),
                Text(child.file_name().into_vec()),
                &metadata,
                depth + 1,
                out,
                totals,
            )?;
        }
        header(&Entry::End, out).map_err(failed)
    } else {
        totals.skipped += 1;
        header(&Entry::Special { name }, out).map_err(failed)
    }
}

fn header(entry: &Entry, out: &mut impl Write) -> io::Result<()> {
    serde_json::to_writer(&mut *out, entry)?;
    out.write_all(b"\n")
}
