//! Making a layer from an overlay's upper directory.

use std::fs;
use std::io::{self, Read};
use std::path::Path;

use sandbox_images::Merge;

use crate::archive_helper::{self, HelperRoot, PackedArchive};
use crate::overlay::{ImageRoot, MountMode, UPPER, WORK};
use crate::setup::id_map::IdMap;

/// Makes `tree` a copy of `upper`, and gives its size.
pub fn copy(root: &ImageRoot, upper: &Path, tree: &Path) -> io::Result<u64> {
    let ids = root.ids();
    ids.make_dir(tree)?;
    archive_helper::unpack(&HelperRoot::Dir(tree, ids), "unpack-upper", "/", &mut pack(upper, ids)?)
}

/// Makes `tree` one layer with the changes of the earlier saved layers and of `upper`, and gives its size.
///
/// They are replayed in a new overlay of the base, whose upper directory becomes the layer. So the kernel
/// decides which whiteouts are still needed; it would list a needless one as a file that cannot be opened.
pub fn merge(root: &ImageRoot, merge: Merge, upper: &Path, tree: &Path) -> io::Result<u64> {
    let ids = root.ids();
    let base = ImageRoot { layers: merge.base, ..root.clone() };
    let layers = merge.saved.iter().map(AsRef::as_ref).chain([upper]);
    let mut archives = Concatenated { ahead: layers.map(|layer| pack(layer, ids)), current: None };
    make_over(&base, tree, "replay-uppers", "/", &mut archives)?;
    io::copy(&mut pack(tree, ids)?, &mut io::sink())
}

/// Makes `tree` the layer of what a helper writes to an overlay of `below`. The directory that is to hold `tree` must be empty.
pub fn make_over(
    below: &ImageRoot,
    tree: &Path,
    verb: &str,
    argument: &str,
    input: &mut dyn Read,
) -> io::Result<()> {
    let draft = tree.parent().unwrap_or(tree);
    for part in [UPPER, WORK] {
        below.ids().make_dir(&draft.join(part))?;
    }
    archive_helper::unpack(
        &HelperRoot::Overlay(draft, below, MountMode::Volatile),
        verb,
        argument,
        input,
    )?;
    archive_helper::delete(&draft.join(WORK))?;
    fs::rename(draft.join(UPPER), tree)
}

fn pack(layer: &Path, ids: IdMap) -> io::Result<PackedArchive> {
    archive_helper::pack(&HelperRoot::Dir(layer, ids), "pack-upper", "/")
}

/// Archives one after the other. Each is started only when the last has ended.
struct Concatenated<I> {
    current: Option<PackedArchive>,
    ahead: I,
}

impl<I: Iterator<Item = io::Result<PackedArchive>>> Read for Concatenated<I> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.current.as_mut().map_or(Ok(0), |archive| archive.read(buffer))?;
            if length > 0 || buffer.is_empty() {
                return Ok(length);
            }
            let Some(next) = self.ahead.next() else { return Ok(0) };
            self.current = Some(next?);
        }
    }
}
