//! The layers that builds make, and the record of which step made each.
//!
//! A step is cached by its text, the steps before it, and the names, modes and contents of what it copies. It is stored
//! only when it is whole, so a build may be killed. A cache mount expires as a step does.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use sandbox_domain::build::steps::{ImageDraft, Layer};
use sandbox_domain::state::identity::sha256_hex;
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_fs::Durability;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::layers::MAX_LAYERS;
use crate::store::{Below, IMAGES, Image, NameRecord, STEPS, Store, UNFINISHED};

/// A step that no build has used for so long is forgotten.
const MAX_IDLE: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// A tar archive of nothing.
const NO_FILES: [u8; 1024] = [0; 1024];

/// What a step made. The file's time is that of its last use.
#[derive(Serialize, Deserialize)]
pub(crate) struct StepRecord {
    layer: Option<Layer>,
}

impl From<Image> for ImageDraft {
    fn from(Image { layers, size, architecture, config, .. }: Image) -> Self {
        Self { layers, size, architecture, config: config.as_object().cloned().unwrap_or_default() }
    }
}

/// The caller of each method holds the store.
impl Store {
    /// The one layer of `scratch`. An overlay cannot do with none.
    pub fn empty_layer(&self) -> Result<String> {
        let key = sha256_hex(NO_FILES);
        let stored = self.fetch_layer(&key, &key, Below::Nothing, || Ok(Box::new(&NO_FILES[..])));
        stored.map(|_| key).map_err(|error| self.failed(error))
    }

    /// Makes a directory to work in. If it is not deleted, a later pull or `reap` does that.
    pub fn scratch_dir(&self) -> io::Result<PathBuf> {
        Ok(tempfile::tempdir_in(self.dir.join(UNFINISHED))?.keep())
    }

    /// Adds a layer that `fill` makes, as for [`save_root`](Self::save_root). `unique` is a text that no other layer was given.
    pub fn add_built_layer(
        &self,
        unique: &str,
        fill: impl FnOnce(&Path) -> io::Result<u64>,
    ) -> io::Result<Layer> {
        let key = sha256_hex(format!("{unique} {:?}", SystemTime::now()));
        self.make_layer(&key, fill).map(|size| Layer { key, size })
    }

    /// What the step with this key made, if that is still there.
    pub fn cached_step(&self, key: &str) -> Result<Option<Option<Layer>>> {
        let path = self.document(STEPS, key);
        let is_whole =
            |step: &StepRecord| step.layer.iter().all(|layer| self.layer(&layer.key).exists());
        let Some(step) = self.read::<StepRecord>(&path)?.filter(is_whole) else { return Ok(None) };
        // If this fails, the step is forgotten sooner.
        let _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
        Ok(Some(step.layer))
    }

    /// Records a step, whose layer is on the disk already.
    pub fn remember_step(&self, key: &str, layer: Option<&Layer>) -> Result<()> {
        self.write(STEPS, key, &StepRecord { layer: layer.cloned() }, Durability::Unsynced)
    }

    /// Stores a built image under `names`, which are spelt as the store has them, and gives its id.
    pub fn add_built_image(&self, draft: &ImageDraft, names: &[String]) -> Result<String> {
        let ImageDraft { layers, size, architecture, config } = draft.clone();
        if layers.len() > MAX_LAYERS {
            let message = format!("the image would have over {MAX_LAYERS} layers");
            return Err(Error::new(ErrorKind::LimitExceeded, message, "join some of its steps"));
        }
        let id =
            format!("sha256:{}", sha256_hex(json!([architecture, config, layers]).to_string()));
        let image = Image {
            id,
            architecture,
            config: config.into(),
            layers,
            size,
            base: None,
            labels: Default::default(),
        };
        for name in names {
            if self.find(name).is_ok_and(|stored| stored.id == image.id) {
                continue;
            }
            self.add(&NameRecord::new(name.clone(), &image), &image)?;
        }
        if self.find(&image.id).is_err() {
            self.write(IMAGES, &image.id, &image, Durability::Unsynced)?;
        }
        Ok(image.id)
    }

    /// Forgets the steps that are long unused or made one of the `unwanted` layers, and gives the layers of the others.
    pub(crate) fn prune_steps(&self, unwanted: &[String]) -> Result<BTreeSet<String>> {
        let mut kept = BTreeSet::new();
        for path in self.paths(STEPS)? {
            let key = self.read::<StepRecord>(&path)?.and_then(|step| Some(step.layer?.key));
            let idle = path
                .metadata()
                .and_then(|file| file.modified())
                .ok()
                .and_then(|time| time.elapsed().ok());
            if idle > Some(MAX_IDLE) || key.as_ref().is_some_and(|key| unwanted.contains(key)) {
                sandbox_fs::unless_absent(fs::remove_file(&path))
                    .map_err(|error| self.failed(error))?;
            } else {
                kept.extend(key);
            }
        }
        Ok(kept)
    }
}

#[cfg(test)]
mod tests {
    use sandbox_domain::state::versioned;

    use super::*;

    #[test]
    fn a_step_of_format_1_is_read() {
        let step: StepRecord =
            versioned::decode(1, "", include_bytes!("../tests/v1/step.json")).unwrap().unwrap();
        assert_eq!(step.layer.map(|layer| (layer.key.len(), layer.size)), Some((64, 8192)));
    }
}
