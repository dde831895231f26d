//! Walking a tree of any depth, with few descriptors and no recursion.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{FileType, fstat};

use crate::directory::{Directory, Entry, type_of};

/// This many directories from the top stay open. Of the deeper ones, only the last two do.
const MAX_OPEN: usize = 16;

/// A depth-first walk that follows no link, and goes only into the directories that the caller enters.
///
/// To prune a directory, do not [`enter`](Self::enter) it. A failure to enter one leaves the walk able to go on.
///
/// ```
/// # use sandbox_fs::{Step, Walk};
/// let mut walk = Walk::at("src".as_ref()).sorted();
/// while let Some(step) = walk.step()? {
///     match step {
///         Step::Entry(entry) if entry.is_dir() => walk.enter(&entry)?,
///         Step::Entry(_) => println!("{}", walk.path().display()),
///         Step::Leave(_) => {}
///     }
/// }
/// # std::io::Result::Ok(())
/// ```
pub struct Walk {
    current: Level<Directory>,
    /// The directories above the current one, each with the entry that leads down from it.
    ancestors: Vec<(Level<Ancestor>, Entry)>,
    path: Vec<u8>,
    is_sorted: bool,
}

/// What a walk has come to. In both cases [`Walk::dir`] holds the entry, and [`Walk::path`] leads to it.
#[derive(Debug, PartialEq)]
pub enum Step {
    Entry(Entry),
    /// The end of a directory that was entered.
    Leave(Entry),
}

struct Level<D> {
    dir: D,
    /// The last is next.
    remaining: Vec<Entry>,
    path_length: usize,
}

enum Ancestor {
    Open(Directory),
    Closed(Identity),
}

/// A device and an inode.
type Identity = (u64, u64);

impl Walk {
    /// Walks what is in `dir`, which was opened for reading and is not itself a step. Paths are relative to it.
    pub fn new(dir: Directory) -> io::Result<Self> {
        let entries = dir.read_entries()?;
        Ok(Self::over(dir, entries))
    }

    /// Walks `path`, which is itself the first step, and starts every path. Links are followed only on the way to it.
    pub fn at(path: &Path) -> Self {
        Self::of_entry(Directory::CURRENT, path.as_os_str())
    }

    /// Walks the entry `name` of `dir`, which is itself the first step, and starts every path.
    pub fn of_entry(dir: Directory, name: &OsStr) -> Self {
        Self::over(dir, vec![Entry { name: name.into(), kind: FileType::Unknown }])
    }

    fn over(dir: Directory, remaining: Vec<Entry>) -> Self {
        let current = Level { dir, remaining, path_length: 0 };
        Self { current, ancestors: Vec::new(), path: Vec::new(), is_sorted: false }
    }

    /// Gives each directory's entries in the order of their names' bytes.
    pub fn sorted(mut self) -> Self {
        self.is_sorted = true;
        self.sort();
        self
    }

    fn sort(&mut self) {
        if self.is_sorted {
            self.current.remaining.sort_unstable_by(|a, b| b.name.cmp(&a.name));
        }
    }

    /// Takes the next step. An error ends the walk: a deep directory was moved, so the way back up is lost.
    pub fn step(&mut self) -> io::Result<Option<Step>> {
        self.path.truncate(self.current.path_length);
        let Some(mut entry) = self.current.remaining.pop() else { return self.leave() };
        if self.path.last().is_some_and(|last| *last != b'/') {
            self.path.push(b'/');
        }
        self.path.extend(entry.name.as_bytes());
        // Some file systems list no types. If this fails, so does whatever the caller does with the entry.
        if entry.kind == FileType::Unknown
            && let Ok(Some(stat)) = self.dir().stat(&entry.name)
        {
            entry.kind = type_of(&stat);
        }
        Ok(Some(Step::Entry(entry)))
    }

    /// Opens and lists the directory that the last step gave. Its entries come next, and then its [`Step::Leave`].
    pub fn enter(&mut self, entry: &Entry) -> io::Result<()> {
        self.enter_opened(entry, self.dir().dir(&entry.name)?)
    }

    /// As [`enter`](Self::enter), for a caller that has opened the directory for reading.
    pub fn enter_opened(&mut self, entry: &Entry, dir: Directory) -> io::Result<()> {
        let inner = Level { remaining: dir.read_entries()?, dir, path_length: self.path.len() };
        if self.ancestors.len() > MAX_OPEN
            && let Some((grandparent, _)) = self.ancestors.last_mut()
            && let Ancestor::Open(dir) = &grandparent.dir
        {
            grandparent.dir = Ancestor::Closed(identity(dir)?);
        }
        let Level { dir, remaining, path_length } = std::mem::replace(&mut self.current, inner);
        let parent = Level { dir: Ancestor::Open(dir), remaining, path_length };
        self.ancestors.push((parent, entry.clone()));
        self.sort();
        Ok(())
    }

    fn leave(&mut self) -> io::Result<Option<Step>> {
        let Some((parent, entry)) = self.ancestors.pop() else { return Ok(None) };
        let dir = match parent.dir {
            Ancestor::Open(dir) => dir,
            Ancestor::Closed(expected) => {
                self.reopen_parent(expected).inspect_err(|_| self.ancestors.clear())?
            }
        };
        self.current = Level { dir, remaining: parent.remaining, path_length: parent.path_length };
        Ok(Some(Step::Leave(entry)))
    }

    fn reopen_parent(&self, expected: Identity) -> io::Result<Directory> {
        let parent = self.dir().dir("..".as_ref())?;
        // Had someone moved the directory meanwhile, `..` would lead out of the tree.
        if identity(&parent)? != expected {
            return Err(io::Error::other("a directory was moved while it was in use"));
        }
        Ok(parent)
    }

    /// The directory that holds the last step's entry or, after [`enter`](Self::enter), the one that was entered.
    pub fn dir(&self) -> &Directory {
        &self.current.dir
    }

    /// The path of the last step's entry. It may be too long for a system call, and a link may have been put on it.
    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.path))
    }

    /// How many directories have been entered and not left.
    pub fn depth(&self) -> usize {
        self.ancestors.len()
    }

    /// The entries of [`dir`](Self::dir) that are still to come.
    pub fn remaining(&self) -> impl Iterator<Item = &Entry> {
        self.current.remaining.iter().rev()
    }

    /// Passes over the [`remaining`](Self::remaining) entries.
    pub fn skip_remaining(&mut self) {
        self.current.remaining.clear();
    }
}

#[allow(clippy::unnecessary_cast, reason = "the types differ among platforms")]
fn identity(dir: &Directory) -> io::Result<Identity> {
    let stat = fstat(dir)?;
    Ok((stat.st_dev as u64, stat.st_ino as u64))
}
