//! An OCI archive, or one of `docker save`, as a source. Nothing of it is unpacked but its layers.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use sandbox_domain::hardware::Platform;
use sandbox_domain::worktrees::lexically;
use serde_json::{Value, json};

use crate::layers::uncompressed;
use crate::manifests::{self, Recipe, Source, document};
use crate::store::digits;

const MOST_ENTRIES: usize = 100_000;
/// Of one that must be uncompressed first.
const LARGEST: u64 = 64 << 30;

pub struct Archive {
    file: File,
    /// Where each file's content begins, and its length.
    places: HashMap<PathBuf, (u64, u64)>,
}

/// Several threads read one file, each at its own place.
struct From<'a>(&'a File, u64);

impl Read for From<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(buffer, self.1).inspect(|length| self.1 += *length as u64)
    }
}

fn inside(name: &Path) -> PathBuf {
    lexically("/".as_ref(), name)
}

impl Archive {
    /// One that is compressed, or is a pipe, is first copied to a file in `scratch` that has no name.
    pub fn open(path: &Path, scratch: &Path) -> io::Result<Self> {
        let (file, mut magic) = (File::open(path)?, [0; 5]);
        if file.read_exact_at(&mut magic, 257).is_ok() && magic == *b"ustar" {
            return Self::index(file);
        }
        Self::spool(uncompressed(file)?, scratch)
    }

    pub fn spool(bytes: impl Read, scratch: &Path) -> io::Result<Self> {
        let mut file = tempfile::tempfile_in(scratch)?;
        if io::copy(&mut bytes.take(LARGEST), &mut file)? == LARGEST {
            return Err(io::Error::other("the archive is over the limit of 64 GiB"));
        }
        file.rewind().and_then(|()| Self::index(file))
    }

    fn index(file: File) -> io::Result<Self> {
        let (mut places, mut links) = (HashMap::new(), Vec::new());
        let unreadable =
            |_| io::Error::other("it is cut short, or no tar archive that is plain, gzip or zstd");
        for entry in tar::Archive::new(&file).entries_with_seek()?.take(MOST_ENTRIES) {
            let entry = entry.map_err(unreadable)?;
            let name = inside(&entry.path()?);
            match entry.link_name()? {
                // `docker save` writes a layer that it has already as a link.
                Some(target) => {
                    links.push((lexically(name.parent().unwrap_or(&name), &target), name))
                }
                None => drop(places.insert(name, (entry.raw_file_position(), entry.size()))),
            }
        }
        for (target, name) in links {
            places.extend(places.get(&target).copied().map(|place| (name, place)));
        }
        Ok(Self { file, places })
    }

    fn json(&self, name: &str) -> io::Result<Value> {
        Ok(serde_json::from_slice(&document(self.blob(name)?)?)?)
    }

    fn size_of(&self, name: &str) -> Option<u64> {
        self.places.get(&inside(name.as_ref())).map(|(_, size)| *size)
    }

    /// Each image in it, with the names that it has there.
    pub fn images(&self, platform: Option<&Platform>) -> io::Result<Vec<(Vec<String>, Recipe)>> {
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
                Ok((texts(&image["RepoTags"]), Recipe { config, layers: layers.collect() }))
            };
            return self.json("manifest.json")?.as_array().into_iter().flatten().map(one).collect();
        }
        if self.size_of("index.json").is_none() {
            return Err(io::Error::other(
                "it is cut short, or has neither the manifest.json of `docker save` nor the index.json of an OCI archive",
            ));
        }
        // Entries of one name are that image's platforms.
        let mut by_name: BTreeMap<Option<&str>, Vec<&Value>> = BTreeMap::new();
        let index = self.json("index.json")?;
        for entry in index["manifests"].as_array().into_iter().flatten() {
            let notes = &entry["annotations"];
            let name = notes["io.containerd.image.name"].as_str();
            let name = name.or(notes["org.opencontainers.image.ref.name"].as_str());
            by_name.entry(name).or_default().push(entry);
        }
        let one = |(name, entries): (Option<&str>, _)| {
            // The second kind of name is often a tag alone.
            let whole = name.filter(|name| name.contains([':', '/'])).map(String::from);
            let recipe = manifests::recipe(self, json!({ "manifests": entries }), platform)?;
            Ok((Vec::from_iter(whole), recipe))
        };
        by_name.into_iter().map(one).collect()
    }
}

impl Source for Archive {
    fn blob(&self, key: &str) -> io::Result<Box<dyn Read + '_>> {
        let name = digits(key).map_or(key.into(), |digits| format!("blobs/sha256/{digits}"));
        let place = self.places.get(&inside(name.as_ref()));
        let (start, length) =
            place.ok_or_else(|| io::Error::other(format!("the archive lacks {name:.200}")))?;
        Ok(Box::new(From(&self.file, *start).take(*length)))
    }
}
