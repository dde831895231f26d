//! An OCI archive or layout directory, or an archive of `docker save`, as a source. Nothing of it is unpacked but its layers.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use sandbox_domain::mounts::worktrees::lexically;
use sandbox_domain::runtime::hardware::Platform;
use sandbox_engine::archives::BUFFER_SIZE;
use sandbox_fs::archive::{Kind, Member, Reader};
use sandbox_fs::{Directory, sources};
use serde_json::{Value, json};

use crate::layers::uncompressed;
use crate::manifests::{self, ImageParts, ImageSource, document};
use crate::store::digits;

const MAX_ENTRIES: usize = 100_000;
const MAX_NAME_LENGTH: usize = 1024;
/// The limit on an archive that must be copied to a file first.
const MAX_SPOOLED_SIZE: u64 = 64 << 30;
const MAX_IMAGES: usize = 1000;
/// The limit on the configurations and lists of layers of all its images, which are in memory together.
const MAX_PARTS_SIZE: usize = 64 << 20;

pub enum Archive {
    /// A tar file, with where each member's content begins, and its length.
    Tar(File, HashMap<PathBuf, (u64, u64)>),
    Directory(PathBuf),
}

/// A reader with an offset of its own, so that several threads can read one file.
struct ReaderAt<'a>(&'a File, u64);

impl Read for ReaderAt<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(buffer, self.1).inspect(|length| self.1 += *length as u64)
    }
}

fn normalized(name: &Path) -> PathBuf {
    lexically("/".as_ref(), name)
}

/// Where an archive's files are, as it is being read.
#[derive(Default)]
struct Index {
    extents: HashMap<PathBuf, (u64, u64)>,
    /// Each one's target and name. `docker save` writes a layer that it has already as a link.
    links: Vec<(PathBuf, PathBuf)>,
    entries: usize,
}

impl Index {
    /// Records a member. `start` is where the member's data begins.
    fn add(&mut self, member: &Member, start: u64) -> io::Result<()> {
        let name = normalized(&member.path);
        let target = match &member.kind {
            Kind::Symlink(target) => Some(lexically(name.parent().unwrap_or(&name), target)),
            Kind::HardLink(target) => Some(normalized(target)),
            _ => None,
        };
        self.entries += 1;
        let is_too_long = |path: &PathBuf| path.as_os_str().len() > MAX_NAME_LENGTH;
        if self.entries > MAX_ENTRIES || target.iter().chain([&name]).any(is_too_long) {
            return Err(io::Error::other(
                "it is over the limit of 100,000 files, or of 1,024 bytes for a name",
            ));
        }
        match target {
            Some(target) => self.links.push((target, name)),
            None => drop(self.extents.insert(name, (start, member.data_size()))),
        }
        Ok(())
    }

    fn into_archive(mut self, file: File) -> Archive {
        for (target, name) in self.links {
            if let Some(extent) = self.extents.get(&target).copied() {
                self.extents.insert(name, extent);
            }
        }
        Archive::Tar(file, self.extents)
    }
}

impl Archive {
    /// Opens an archive. One that is compressed, or is a pipe, is first copied to a file in `scratch` that has no name.
    pub fn open(path: &Path, scratch: &Path) -> io::Result<Self> {
        if path.is_dir() {
            return Ok(Self::Directory(path.into()));
        }
        let (file, mut magic) = (File::open(path)?, [0; 5]);
        if file.read_exact_at(&mut magic, 257).is_ok() && magic == *b"ustar" {
            return Self::in_place(file);
        }
        Self::spool(uncompressed(file)?, scratch)
    }

    /// Copies the data of each member as it is read, so input that is no archive is refused at its first block.
    pub fn spool(bytes: impl Read, scratch: &Path) -> io::Result<Self> {
        let mut file = BufWriter::with_capacity(BUFFER_SIZE, tempfile::tempfile_in(scratch)?);
        let mut archive = Reader::new(BufReader::with_capacity(BUFFER_SIZE, bytes));
        let (mut index, mut start) = (Index::default(), 0);
        while let Some(member) = archive.next_member()? {
            if member.data_size() > MAX_SPOOLED_SIZE - start {
                return Err(io::Error::other("the archive is over the limit of 64 GiB"));
            }
            index.add(&member, start)?;
            start += io::copy(&mut archive, &mut file)?;
        }
        if index.entries == 0 {
            return Err(io::Error::other("it is empty, or no tar archive"));
        }
        archive.finish()?;
        Ok(index.into_archive(file.into_inner()?))
    }

    /// Indexes a plain tar file by its headers alone.
    fn in_place(file: File) -> io::Result<Self> {
        let (mut index, mut position) = (Index::default(), ReaderAt(&file, 0));
        let size = file.metadata()?.len();
        while position.1 < size {
            let mut archive = Reader::new(&mut position);
            let Some(member) = archive.next_member()? else { break };
            let distance = archive.distance_to_next();
            index.add(&member, position.1)?;
            position.1 = position.1.saturating_add(distance);
        }
        Ok(index.into_archive(file))
    }

    fn json(&self, name: &str) -> io::Result<Value> {
        Ok(serde_json::from_slice(&document(self.blob(name)?)?)?)
    }

    fn size_of(&self, name: &str) -> Option<u64> {
        match self {
            Self::Tar(_, extents) => extents.get(&normalized(name.as_ref())).map(|(_, size)| *size),
            Self::Directory(dir) => Some(file_in(dir, name)?.metadata().ok()?.len()),
        }
    }

    /// Each image in it, with the names that it has there.
    pub fn images(
        &self,
        platform: Option<&Platform>,
    ) -> io::Result<Vec<(Vec<String>, ImageParts)>> {
        let texts = |list: &Value| -> Vec<String> {
            list.as_array()
                .into_iter()
                .flatten()
                .filter_map(|text| Some(text.as_str()?.into()))
                .collect()
        };
        if self.size_of("manifest.json").is_some() {
            let one = |image: &Value| {
                let config = document(self.blob(image["Config"].as_str().unwrap_or_default())?)?;
                let layers = texts(&image["Layers"])
                    .into_iter()
                    .map(|name| (name.clone(), self.size_of(&name).unwrap_or(0)));
                Ok((texts(&image["RepoTags"]), ImageParts { config, layers: layers.collect() }))
            };
            return within_limits(
                self.json("manifest.json")?.as_array().into_iter().flatten().map(one),
            );
        }
        if self.size_of("index.json").is_none() {
            return Err(io::Error::other(
                "it is cut short, or has neither the manifest.json of `docker save` nor the index.json of an OCI archive",
            ));
        }
        // Entries of one name are that image's platforms. One with no name and no platform is an image of its own.
        let mut by_name: BTreeMap<(Option<&str>, Option<&str>), Vec<&Value>> = BTreeMap::new();
        let index = self.json("index.json")?;
        for entry in index["manifests"].as_array().into_iter().flatten() {
            let annotations = &entry["annotations"];
            let name = annotations["io.containerd.image.name"].as_str();
            let name = name.or(annotations["org.opencontainers.image.ref.name"].as_str());
            let own =
                entry["digest"].as_str().filter(|_| name.is_none() && entry["platform"].is_null());
            by_name.entry((name, own)).or_default().push(entry);
        }
        let one = |((name, _), entries): ((Option<&str>, _), _)| {
            // The second kind of name is often a tag alone.
            let whole = name.filter(|name| name.contains([':', '/'])).map(String::from);
            let parts = manifests::resolve(self, json!({ "manifests": entries }), platform)?;
            Ok((Vec::from_iter(whole), parts))
        };
        within_limits(by_name.into_iter().map(one))
    }
}

/// Collects images, of which a small archive can list any number that share one large configuration.
fn within_limits(
    images: impl Iterator<Item = io::Result<(Vec<String>, ImageParts)>>,
) -> io::Result<Vec<(Vec<String>, ImageParts)>> {
    let (mut all, mut size) = (Vec::new(), 0);
    for image in images {
        let (names, parts) = image?;
        size += parts.footprint();
        all.push((names, parts));
        if all.len() > MAX_IMAGES || size > MAX_PARTS_SIZE {
            return Err(io::Error::other(
                "it is over the limit of 1,000 images, or of 64 MiB for their configurations",
            ));
        }
    }
    Ok(all)
}

impl ImageSource for Archive {
    fn blob(&self, key: &str) -> io::Result<Box<dyn Read + '_>> {
        let name = digits(key).map_or(key.into(), |digits| format!("blobs/sha256/{digits}"));
        let lacking = || io::Error::other(format!("the archive lacks {name:.200}"));
        match self {
            Self::Tar(file, extents) => {
                let (start, length) =
                    extents.get(&normalized(name.as_ref())).ok_or_else(lacking)?;
                Ok(Box::new(ReaderAt(file, *start).take(*length)))
            }
            Self::Directory(dir) => Ok(Box::new(file_in(dir, &name).ok_or_else(lacking)?)),
        }
    }
}

/// Opens a regular file of a layout directory. No name or link leads out of that.
fn file_in(dir: &Path, name: &str) -> Option<File> {
    let dir = dir.canonicalize().ok()?;
    let path = dir.join(sources::resolve(&dir, name.as_ref()).ok()??);
    Directory::locate(path.parent()?)
        .and_then(|parent| parent.file(path.file_name().unwrap_or_default()))
        .ok()
}
