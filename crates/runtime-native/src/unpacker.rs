//! The store of images, with its layers unpacked and deleted in a jail.
//!
//! No name or link in a layer reaches the host. Files keep their holes, access lists, capabilities and `user.`
//! attributes, and devices are left out. An owner that the sandbox does not have becomes 65534, and an access list
//! loses its entries for such ids. A layer may leave out a parent directory that a lower layer has, or hard-link to a
//! file there. One file's name and attributes may take 1 MiB.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandbox_images::{Below, Store, Unpacker};

use crate::archive_helper::{self, HelperRoot};
use crate::overlay::ImageRoot;
use crate::sandbox_dir::find_in;
use crate::saved_layers;
use crate::setup::id_map::IdMap;

struct JailedUnpacker;

impl Unpacker for JailedUnpacker {
    fn owners(&self) -> String {
        IdMap::for_images().name()
    }

    fn unpack(&self, layer: &mut dyn Read, tree: &Path, below: Below<'_>) -> io::Result<()> {
        let verb = match below {
            Below::Nothing => "unpack-layer",
            Below::Anything => "unpack-lone-layer",
            Below::Trees(trees) => {
                let root = ImageRoot::of_layers(trees.into());
                return saved_layers::make_over(&root, tree, "apply-layer", "/", layer);
            }
        };
        let ids = IdMap::for_images();
        ids.make_dir(tree)?;
        archive_helper::unpack(&HelperRoot::Dir(tree, ids), verb, "/", layer).map(drop)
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
