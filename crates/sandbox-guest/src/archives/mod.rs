//! `guest archive`: packs, unpacks and deletes an image's files for the native runtime.
//!
//! It runs with the folder that it works on as its root, so no name or link in an archive leads anywhere else.
//! It is no child of its caller's, and so says on stderr how it ended.

mod packing;
mod unpacking;

use std::io::{self, BufReader, BufWriter, Write};
use std::path::Path;

use rustix::process::{Resource, Rlimit, setrlimit};
use sandbox_protocol::disk::{self, Locked};

const BUFFER: usize = 256 << 10;
/// An archive can have a name of any length, which is read into memory.
const MOST_MEMORY: u64 = 2 << 30;
/// The attribute of a folder that hides all that lower layers have in it.
const OPAQUE: &str = "user.overlay.opaque";

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Plain,
    /// An image's layer, in which a name that starts with `.wh.` deletes a lower layer's file.
    Layer,
    /// An overlay's upper folder as it is: a device deletes, and a folder with a device number is opaque.
    Upper,
}

pub fn run() -> io::Result<()> {
    setrlimit(Resource::As, Rlimit { current: Some(MOST_MEMORY), maximum: Some(MOST_MEMORY) })?;
    let words: Vec<_> = std::env::args_os().skip(2).collect();
    let [verb, path] = &words[..] else { return Err(io::ErrorKind::InvalidInput.into()) };
    let (input, output) = (
        BufReader::with_capacity(BUFFER, io::stdin().lock()),
        BufWriter::with_capacity(BUFFER, std::fs::File::from(rustix::io::dup(io::stdout())?)),
    );
    let path = Path::new(path);
    match verb.to_str().unwrap_or_default() {
        "unpack" => unpacking::unpack(input, path, Form::Plain),
        "unpack-layer" => unpacking::unpack(input, path, Form::Layer),
        "unpack-upper" => unpacking::unpack(input, path, Form::Upper),
        "pack" => packing::pack(output, path, Form::Plain),
        "pack-upper" => packing::pack(output, path, Form::Upper),
        "empty" => {
            path.read_dir()?.try_for_each(|entry| disk::remove_all(&entry?.path(), Locked::Unlock))
        }
        _ => Err(io::ErrorKind::InvalidInput.into()),
    }?;
    io::stderr().write_all(b"done")
}
