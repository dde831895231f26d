//! `guest archive`: packs, unpacks and deletes an image's files for the native runtime.
//!
//! It runs with the directory that it works on as its root, so no name or link in an archive leads anywhere else.
//! It is no child of its caller's, and so says on stderr how it ended.

pub mod access_lists;
mod build;
pub mod form;
pub mod pack;
pub mod unpack;

use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::Path;

use rustix::process::{Resource, Rlimit, setrlimit};
use sandbox_fs::ReadOnlyDirs;
use sandbox_fs::archive::{Kind, Member, Reader};

use form::ArchiveForm;

const BUFFER: usize = 256 << 10;
/// The limit on this process's address space, since the name of each directory in an archive is held in memory.
const MAX_MEMORY: u64 = 2 << 30;

pub fn run() -> io::Result<()> {
    setrlimit(Resource::As, Rlimit { current: Some(MAX_MEMORY), maximum: Some(MAX_MEMORY) })?;
    let words: Vec<_> = std::env::args_os().skip(2).collect();
    let [verb, path] = &words[..] else { return Err(io::ErrorKind::InvalidInput.into()) };
    let input = BufReader::with_capacity(BUFFER, io::stdin().lock());
    let stdout = std::fs::File::from(rustix::io::dup(io::stdout())?);
    let output = BufWriter::with_capacity(BUFFER, stdout);
    let path = Path::new(path);
    match verb.to_str().unwrap_or_default() {
        "unpack" => unpack_one(input, path, ArchiveForm::Plain),
        "unpack-layer" => unpack_one(input, path, ArchiveForm::Layer),
        "fill-volume" => fill_volume(input, path),
        "unpack-lone-layer" => unpack_one(input, path, ArchiveForm::LoneLayer),
        "apply-layer" => unpack_one(input, path, ArchiveForm::LayerOverLower),
        "copy" => build::copy(input, &json(path)?),
        "pack-sources" => build::pack_sources(output, &json::<Vec<_>>(path)?),
        "remove-mount-points" => build::remove_mount_points(&json::<Vec<_>>(path)?),
        "unpack-upper" => unpack_one(input, path, ArchiveForm::Upper),
        "replay-uppers" => replay_all(input, path),
        "pack" => pack::pack(output, path, ArchiveForm::Plain),
        "pack-upper" => pack::pack(output, path, ArchiveForm::Upper),
        "empty" => empty(path),
        _ => Err(io::ErrorKind::InvalidInput.into()),
    }?;
    io::stderr().write_all(b"done")
}

/// Reads the argument of a verb that takes JSON in place of a path.
fn json<T: serde::de::DeserializeOwned>(argument: &Path) -> io::Result<T> {
    Ok(serde_json::from_slice(argument.as_os_str().as_encoded_bytes())?)
}

fn unpack_one(input: impl BufRead, top: &Path, form: ArchiveForm) -> io::Result<()> {
    let mut archive = Reader::new(input);
    unpack::unpack(&mut archive, top, form)?;
    archive.finish()
}

/// Unpacks a packed directory as `volume`, which gets its owner and mode too. Anything but a directory is left out.
fn fill_volume(input: impl BufRead, volume: &Path) -> io::Result<()> {
    let renamed = |name: &Path| volume.iter().chain(name.iter().skip(1)).collect();
    let place = |mut member: Member| {
        member.path = renamed(&member.path);
        if let Kind::HardLink(target) = &mut member.kind {
            *target = renamed(target);
        }
        Ok((member.path != volume || member.kind == Kind::Directory).then_some(member))
    };
    let mut archive = Reader::new(input);
    unpack::unpack_placed(&mut archive, "/".as_ref(), ArchiveForm::Plain, place)?;
    archive.finish()
}

/// Replays several archives, which come one after the other.
fn replay_all(mut input: impl BufRead, top: &Path) -> io::Result<()> {
    while !input.fill_buf()?.is_empty() {
        unpack::unpack(&mut Reader::new(&mut input), top, ArchiveForm::Replay)?;
    }
    Ok(())
}

fn empty(directory: &Path) -> io::Result<()> {
    directory
        .read_dir()?
        .try_for_each(|entry| sandbox_fs::remove_all(&entry?.path(), ReadOnlyDirs::Unlock))
}
