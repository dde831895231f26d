//! Asking a guest what its directories hold, and checking what it says.

use std::io;

use sandbox_domain::{Error, ErrorKind};
use sandbox_protocol::Request;
use sandbox_protocol::blocking::{BlockingGuest, BlockingRequest};
use sandbox_protocol::snapshots::{
    self, Action, Entry, MAX_PATH, Node, ReadReply, ReadRequest, TreePath,
};

/// So many paths are dealt with at a time, which bounds the memory.
pub const MAX_BATCH: usize = 4096;
const MAX_PATHS: u64 = 20_000_000;

/// Some directories of a sandbox, and the guest that reaches them.
pub struct Trees<'a> {
    pub guest: &'a dyn BlockingGuest,
    pub names: Vec<String>,
}

/// A snapshot's trees in the order of their stored numbers. The shell state is always the first.
pub fn with_shell_state(trees: &[String]) -> Vec<String> {
    [snapshots::SHELL_STATE.to_owned()].into_iter().chain(trees.iter().cloned()).collect()
}

impl Trees<'_> {
    pub fn begin(&self, action: Action) -> io::Result<Box<dyn BlockingRequest>> {
        self.guest.begin(Request::Trees { trees: self.names.clone(), action })
    }

    pub fn scan(&self, action: Action) -> io::Result<Scan> {
        Ok(Scan {
            talk: self.begin(action)?,
            trees: self.names.len(),
            dirs: Vec::new(),
            last: None,
            count: 0,
        })
    }

    /// Sends the questions, whose answers are read with [`next_answer`]. `None` if there is no question.
    pub fn ask(
        &self,
        questions: impl Iterator<Item = ReadRequest>,
    ) -> io::Result<Option<Box<dyn BlockingRequest>>> {
        let mut questions = questions.peekable();
        if questions.peek().is_none() {
            return Ok(None);
        }
        let mut talk = self.begin(Action::Read)?;
        questions.try_for_each(|question| snapshots::write(&mut talk, &question))?;
        talk.end_input().map(|()| Some(talk))
    }
}

pub fn next_answer(
    talk: &mut Option<Box<dyn BlockingRequest>>,
) -> io::Result<(ReadReply, &mut Box<dyn BlockingRequest>)> {
    let talk = talk.as_mut().ok_or_else(|| bad_answer("no answer"))?;
    Ok((snapshots::read(talk)?.ok_or_else(|| bad_answer("too few answers"))?, talk))
}

/// A guest's list of its files. It is checked to be a tree, so that no path leads through a link.
pub struct Scan {
    talk: Box<dyn BlockingRequest>,
    trees: usize,
    /// The length of the path of each directory that holds the last entry, or is it.
    dirs: Vec<usize>,
    last: Option<TreePath>,
    count: u64,
}

impl Scan {
    pub fn take(&mut self) -> io::Result<Option<Entry>> {
        let tops = self.last.as_ref().map_or(0, |last| usize::from(last.tree) + 1);
        let Some(entry) = snapshots::read::<Entry>(&mut self.talk)? else {
            return if tops == self.trees {
                Ok(None)
            } else {
                Err(bad_answer("too few directories"))
            };
        };
        self.count += 1;
        let is_valid = if entry.place.path.is_empty() {
            self.dirs.clear();
            usize::from(entry.place.tree) == tops
                && tops < self.trees
                && entry.node == Node::Directory
        } else {
            self.is_next_in_its_directory(&entry.place)
        };
        let is_too_long = matches!(&entry.node, Node::Link(target) if target.len() > MAX_PATH);
        if !is_valid || is_too_long || self.count > MAX_PATHS {
            return Err(bad_answer("a path that is out of place, too long, or one too many"));
        }
        if entry.node == Node::Directory {
            self.dirs.push(entry.place.path.len());
        }
        self.last = Some(entry.place.clone());
        Ok(Some(entry))
    }

    fn is_next_in_its_directory(&mut self, place: &TreePath) -> bool {
        let Some(last) = &self.last else { return false };
        let end = place.path.iter().rposition(|byte| *byte == b'/');
        let (dir, name) = end
            .map_or((&[][..], &place.path[..]), |end| (&place.path[..end], &place.path[end + 1..]));
        self.dirs.retain(|length| *length <= dir.len());
        last.tree == place.tree
            && last < place
            && end != Some(0)
            && self.dirs.last() == Some(&dir.len())
            && last.path.starts_with(dir)
            && !matches!(name, b"" | b"." | b"..")
            && !name.contains(&0)
            && place.path.len() <= MAX_PATH
    }
}

pub fn bad_answer(what: &str) -> io::Error {
    io::Error::other(Error::new(
        ErrorKind::EngineUnavailable,
        format!("the guest's account of its files has {what}"),
        "try again; if it persists, {stop} restarts the sandbox",
    ))
}
