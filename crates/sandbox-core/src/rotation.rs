//! Opening the files of a log whose writer moves the newer file over the older when it is full.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Opens the files `names` in `dir` as they were at one moment, or gives `None` if a rotation
/// came in between. The older file is named first. A file that is missing is `None`.
pub fn open_between_rotations<const N: usize>(
    dir: &Path,
    names: [&str; N],
) -> io::Result<Option<[Option<File>; N]>> {
    let open = |name| match File::open(dir.join(name)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        opened => opened.map(Some),
    };
    let inode = |file: &Option<File>| {
        file.as_ref().map(|file| file.metadata().map(|metadata| metadata.ino())).transpose()
    };
    let mut files = [const { None }; N];
    for (file, name) in files.iter_mut().zip(names) {
        *file = open(name)?;
    }
    // Each rotation puts another file in the older one's place. The open one's inode is not used again.
    let is_unmoved = inode(&open(names[0])?)? == inode(&files[0])?;
    Ok(is_unmoved.then_some(files))
}
