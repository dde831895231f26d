//! A tree stream that is written by paths. It begins and ends the directories between them.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use rustix::fs::Stat;
use sandbox_fs::mode_of;
use sandbox_fs::tree::Writer;

const USUAL_DIR: u32 = 0o755;
/// A file that takes this much less space than its size is sent without its holes.
const MIN_HOLES: u64 = 64 << 10;

pub struct TreeWriter<W> {
    writer: Writer<W>,
    /// The directory that entries go into.
    open: PathBuf,
}

impl<W: Write> TreeWriter<W> {
    pub fn begin(out: W, is_draft: bool) -> io::Result<Self> {
        let mut writer = Writer(out);
        writer.begin_top(is_draft)?;
        Ok(Self { writer, open: PathBuf::new() })
    }

    pub fn end(mut self) -> io::Result<W> {
        self.go_to("".as_ref())?;
        self.writer.end_dir().map(|()| self.writer.0)
    }

    /// Begins a directory. Its owner may write it, since more may be added later.
    pub fn dir(&mut self, path: &Path, mode: u32) -> io::Result<()> {
        let name = self.name_in_its_dir(path)?;
        self.open.push(name);
        self.writer.begin_dir(name, mode | 0o700)
    }

    pub fn link(&mut self, path: &Path, target: &OsStr) -> io::Result<()> {
        let name = self.name_in_its_dir(path)?;
        self.writer.link(name, target)
    }

    pub fn file(
        &mut self,
        path: &Path,
        stat: &Stat,
        size: u64,
        content: impl Read,
    ) -> io::Result<()> {
        let name = self.name_in_its_dir(path)?;
        let (mode, content) = (mode_of(stat) | 0o400, content.take(size));
        if (stat.st_blocks as u64) * 512 + MIN_HOLES < size {
            return self.writer.sparse_file(name, mode, stat.st_mtime, content);
        }
        self.writer.file(name, mode, stat.st_mtime, content)
    }

    pub fn text(&mut self, path: &Path, text: &[u8]) -> io::Result<()> {
        self.content(path, text.len() as u64, text)
    }

    /// Writes a file that has no original to take its mode and time from.
    pub fn content(&mut self, path: &Path, size: u64, content: impl Read) -> io::Result<()> {
        let name = self.name_in_its_dir(path)?;
        self.writer.file(name, 0o644, -1, content.take(size))
    }

    fn name_in_its_dir<'p>(&mut self, path: &'p Path) -> io::Result<&'p OsStr> {
        let (dir, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        self.go_to(dir).map(|()| name)
    }

    fn go_to(&mut self, dir: &Path) -> io::Result<()> {
        while !dir.starts_with(&self.open) {
            self.writer.end_dir()?;
            self.open.pop();
        }
        for name in dir.iter().skip(self.open.iter().count()) {
            self.writer.begin_dir(name, USUAL_DIR)?;
            self.open.push(name);
        }
        Ok(())
    }
}
