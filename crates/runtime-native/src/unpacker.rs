//! The store of images, with its layers unpacked and deleted in a jail.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandbox_images::{Store, Unpacker};

use crate::archive_helper::{self, HelperRoot};
use crate::sandbox_dir::find_in;
use crate::setup::id_map::IdMap;

struct JailedUnpacker;

impl Unpacker for JailedUnpacker {
    fn owners(&self) -> String {
        IdMap::for_images().name()
    }

    fn unpack(&self, layer: &mut dyn Read, tree: &Path) -> io::Result<()> {
        let ids = IdMap::for_images();
        ids.make_dir(tree)?;
        archive_helper::unpack(&HelperRoot::Dir(tree, ids), "unpack-layer", "/", layer).map(drop)
    }

    fn delete(&self, path: &Path) -> io::Result<()> {
        archive_helper::delete(path)
    }

    fn exists(&self, sandboxes: &Path, id: &str) -> bool {
        !matches!(find_in(sandboxes, id), Ok(None))
    }
}

pub fn store_at(dir: PathBuf) -> Store {
    Store::new(dir, Arc::new(JailedUnpacker))
}
