//! Answering a comparison's questions about a snapshot from its list and its objects, with no sandbox.

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Cursor, Read, Write};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use sandbox_fs::fingerprint;
use sandbox_protocol::Request;
use sandbox_protocol::blocking::{BlockingGuest, BlockingRequest};
use sandbox_protocol::copies::{MAX_ENTRIES, ScanHint, ScannedDir, ScannedEntry, ScannedKind};
use sandbox_protocol::snapshots::{
    self, Action, ContentReply, Entry, Node, ReadReply, ReadRequest, TreePath,
};

use crate::objects::PlainContent;
use crate::records::{Record, Records};
use crate::store::Store;

/// The most memory for a directory's records. A sandbox answers for a larger one.
const MAX_SIZE: usize = 64 << 20;
const GIT: &[u8] = b".git";
/// The one file that a comparison reads in a git directory.
const EXCLUDE: &[u8] = b"info/exclude";

/// One directory of a snapshot's, which stands in for the guest of a sandbox that started from that.
pub struct SavedFiles {
    store: Arc<Store>,
    id: String,
    dir: String,
    /// Where the list has the directory. `None` if it has not all of it.
    place: Option<TreePath>,
    records: OnceLock<Option<Arc<Vec<Record>>>>,
    /// It gets each request that the list cannot answer, such as one for git.
    sandbox: Box<dyn BlockingGuest>,
}

impl SavedFiles {
    pub fn new(
        store: Arc<Store>,
        id: &str,
        trees: &[String],
        dir: &str,
        sandbox: Box<dyn BlockingGuest>,
    ) -> Self {
        let holding = (1..).zip(trees).filter_map(|(tree, top)| {
            let path = Path::new(dir).strip_prefix(top).ok()?.as_os_str().as_encoded_bytes();
            Some(TreePath { tree, path: path.into() })
        });
        let holds_a_tree = trees.iter().any(|top| top != dir && Path::new(top).starts_with(dir));
        let place = holding.min_by_key(|place| place.path.len()).filter(|_| !holds_a_tree);
        Self { store, id: id.into(), dir: dir.into(), place, records: OnceLock::new(), sandbox }
    }

    /// The directory's records, with paths from there. `None` if it is no plain directory, or they cannot be read or are too many.
    fn load(&self) -> Option<Arc<Vec<Record>>> {
        let top = self.place.as_ref()?;
        let mut list = Records::open(&self.store.list_of(&self.id)).ok()?;
        list.find(top).ok()?.filter(|record| record.entry.node == Node::Directory)?;
        let (mut records, mut size) = (Vec::new(), 0);
        while let Some(mut record) = list.take().ok()?.filter(|it| it.entry.place.is_within(top)) {
            let TreePath { tree, path } = &mut record.entry.place;
            *tree = 0;
            path.drain(..top.path.len() + usize::from(!top.path.is_empty()));
            if path_in_git_dir(path).is_none_or(|inner| inner == EXCLUDE) {
                size += size_of::<Record>() + path.len();
                records.push(Record { attributes: Vec::new(), ..record });
            }
            if size > MAX_SIZE {
                return None;
            }
        }
        Some(Arc::new(records))
    }
}

/// The rest of a path that leads through a `.git`.
fn path_in_git_dir(path: &[u8]) -> Option<&[u8]> {
    let mut start = 0;
    for name in path.split(|byte| *byte == b'/') {
        start += name.len() + 1;
        if name == GIT {
            return path.get(start..);
        }
    }
    None
}

impl BlockingGuest for SavedFiles {
    fn begin(&self, request: Request) -> io::Result<Box<dyn BlockingRequest>> {
        if let Request::Trees {
            trees,
            action: action @ (Action::ScanForDiff | Action::ReadForDiff),
        } = &request
            && trees[..] == [&*self.dir]
            && let Some(records) = self.records.get_or_init(|| self.load())
        {
            return Ok(Box::new(Answer {
                store: self.store.clone(),
                records: records.clone(),
                action: *action,
                input: Cursor::default(),
                current: Box::new(io::empty()),
            }));
        }
        self.sandbox.begin(request)
    }
}

/// A request that is answered from the records, as its answer is read.
struct Answer {
    store: Arc<Store>,
    records: Arc<Vec<Record>>,
    action: Action,
    input: Cursor<Vec<u8>>,
    current: Box<dyn BufRead + Send>,
}

impl Answer {
    /// Lists the directories, but for those that the input says to skip.
    fn scan(&mut self) -> io::Result<Vec<u8>> {
        let mut skipped = HashSet::new();
        while let Some(hint) = snapshots::read(&mut self.input)? {
            if let ScanHint::Skip(path) = hint {
                skipped.insert(path);
            }
        }
        // The directories that hold the record at hand, and are still being listed.
        let (mut out, mut open) = (Vec::new(), vec![ScannedDir::default()]);
        for Record { entry, .. } in self.records.iter() {
            let path = &entry.place.path[..];
            let name = path.rsplit(|byte| *byte == b'/').next().unwrap_or(path);
            let parent = &path[..(path.len() - name.len()).saturating_sub(1)];
            let Some(depth) = open.iter().rposition(|dir| dir.path == parent) else { continue };
            open.drain(depth + 1..).try_for_each(|dir| snapshots::write(&mut out, &dir))?;
            let mut scanned = scanned(entry, name);
            if scanned.kind == ScannedKind::Directory && skipped.contains(path) {
                scanned.kind = ScannedKind::Skipped;
            }
            let is_entered = scanned.kind == ScannedKind::Directory;
            let dir = &mut open[depth];
            dir.entries.push(scanned);
            // A directory must come after the entry that names it.
            if is_entered || dir.entries.len() == MAX_ENTRIES {
                snapshots::write(&mut out, dir)?;
                dir.entries.clear();
            }
            if is_entered {
                open.push(ScannedDir { path: path.into(), ..ScannedDir::default() });
            }
        }
        open.iter().try_for_each(|dir| snapshots::write(&mut out, dir)).map(|()| out)
    }

    /// The reply about one file, followed by its plain bytes or a link's target.
    fn read_file(&self, place: &TreePath) -> io::Result<Box<dyn BufRead + Send>> {
        let reply = |content| {
            let mut bytes = Vec::new();
            snapshots::write(&mut bytes, &ReadReply { attributes: Vec::new(), content })?;
            io::Result::Ok(Cursor::new(bytes))
        };
        let found = self.records.binary_search_by(|record| record.entry.place.cmp(place));
        Ok(match found.map(|at| &self.records[at]) {
            Ok(Record { entry: Entry { node: Node::Link(target), .. }, .. }) => {
                let follows = ContentReply::Follows(target.len() as u64);
                Box::new(reply(follows)?.chain(Cursor::new(target.clone())))
            }
            Ok(Record { content: Some((digest, length)), .. }) => {
                self.store.read_object(digest, *length, &mut io::sink())?;
                let plain = PlainContent::open(&self.store.object(digest))?;
                Box::new(reply(ContentReply::Follows(plain.size))?.chain(BufReader::new(plain)))
            }
            _ => Box::new(reply(ContentReply::Gone)?),
        })
    }
}

/// The entry that a scan for a diff gave for this file at the time of the snapshot.
fn scanned(entry: &Entry, name: &[u8]) -> ScannedEntry {
    let (kind, type_bits, size) = match &entry.node {
        _ if name == GIT => (ScannedKind::Git, 0, 0),
        Node::Directory => (ScannedKind::Directory, 0, 0),
        Node::File { size, .. } => (ScannedKind::File, 0o100_000, *size),
        Node::Link(target) => (ScannedKind::Link, 0o120_000, target.len() as u64),
        Node::Pipe | Node::Other | Node::Mount => (ScannedKind::Special, 0, 0),
    };
    let Entry { mode, inode, modified, changed, .. } = *entry;
    ScannedEntry {
        name: name.into(),
        kind,
        mode,
        size,
        inode,
        fingerprint: fingerprint::of_metadata(
            inode,
            size,
            mode | type_bits,
            modified.0,
            changed.unwrap_or_default(),
        ),
        is_settled: changed.is_some(),
    }
}

impl BlockingRequest for Answer {
    fn end_input(&mut self) -> io::Result<()> {
        if self.action == Action::ScanForDiff {
            self.current = Box::new(Cursor::new(self.scan()?));
        }
        Ok(())
    }
}

impl Write for Answer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.input.get_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl BufRead for Answer {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.current.fill_buf()?.is_empty()
            && let Some(ReadRequest { place, .. }) = snapshots::read(&mut self.input)?
        {
            self.current = self.read_file(&place)?;
        }
        self.current.fill_buf()
    }

    fn consume(&mut self, length: usize) {
        self.current.consume(length);
    }
}

impl Read for Answer {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?;
        self.current.read(buffer)
    }
}
