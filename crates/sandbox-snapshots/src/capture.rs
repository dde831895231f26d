//! Storing a sandbox's directories. Only what has been touched since an earlier snapshot is read.
//!
//! A file counts as unchanged by its ctime, which no command can set. Files in memory are always compared by content.
//! Reflinks are not used.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use sandbox_domain::Result;
use sandbox_protocol::blocking::BlockingGuest;
use sandbox_protocol::snapshots::{
    self, Action, ContentReply, Entry, Node, ReadRequest, WantedContent,
};

use crate::records::{Record, Records};
use crate::scan::{MAX_BATCH, Trees, bad_answer, next_answer};
use crate::store::{OBJECTS, Store, UNSWEPT};

/// With more new files, one call for the whole disk is quicker than one for each.
const MAX_SYNCED_SINGLY: usize = 64;

/// A snapshot that has been written, but not synced yet.
pub struct Captured {
    pub size: u64,
    /// The first few files that were written.
    written: Vec<PathBuf>,
}

impl Store {
    /// Stores `trees` as the snapshot `id`. What is unchanged since `base`, a snapshot of the same trees, is not read.
    pub fn capture(
        &self,
        id: &str,
        trees: &[String],
        base: Option<&str>,
        guest: &dyn BlockingGuest,
    ) -> Result<Captured> {
        self.write_list(id, &Trees { guest, names: crate::scan::with_shell_state(trees) }, base)
            .map_err(|error| self.failed(error))
    }

    /// Syncs the new files. It must come before the snapshot is published, so that a power cut cannot damage it.
    pub fn sync_captured(&self, captured: &Captured) -> Result<()> {
        let sync = || {
            if captured.written.len() > MAX_SYNCED_SINGLY {
                return sandbox_fs::sync_file_system(self.lock.file());
            }
            captured.written.iter().try_for_each(|path| File::open(path)?.sync_data())
        };
        sync().map_err(|error| self.failed(error))
    }

    fn write_list(&self, id: &str, trees: &Trees<'_>, base: Option<&str>) -> io::Result<Captured> {
        let was_swept = File::create_new(self.dir.join(UNSWEPT)).is_ok();
        fs::create_dir_all(self.dir.join(OBJECTS))?;
        let mut scan = trees.scan(Action::Scan)?;
        // If the base cannot be read, every file is.
        let mut earlier =
            base.and_then(|base| Records::open(&self.list_of(base)).ok()).unwrap_or_default();
        let mut list = BufWriter::with_capacity(64 << 10, File::create(self.list_of(id))?);
        let mut captured = Captured { size: 0, written: vec![self.list_of(id)] };
        let mut batch = Vec::new();
        while let Some(entry) = scan.take()? {
            if matches!(entry.node, Node::Other | Node::Mount) {
                continue;
            }
            let known = earlier.find(&entry.place).unwrap_or_default();
            batch.push((entry, known));
            if batch.len() == MAX_BATCH {
                self.write_batch(trees, std::mem::take(&mut batch), &mut list, &mut captured)?;
            }
        }
        self.write_batch(trees, batch, &mut list, &mut captured)?;
        snapshots::write(&mut list, &None::<Record>)?;
        list.flush()?;
        if was_swept {
            fs::remove_file(self.dir.join(UNSWEPT))?;
        }
        Ok(captured)
    }

    fn write_batch(
        &self,
        trees: &Trees<'_>,
        batch: Vec<(Entry, Option<Record>)>,
        list: &mut impl Write,
        captured: &mut Captured,
    ) -> io::Result<()> {
        let mut answers =
            trees.ask(batch.iter().filter_map(|(entry, known)| question(entry, known.as_ref())))?;
        for (entry, known) in batch {
            let record = match known {
                Some(known) if entry.is_untouched_since(&known.entry) => known,
                _ => {
                    let (answer, talk) = next_answer(&mut answers)?;
                    let content = match (
                        answer.content,
                        &entry.node,
                        known.and_then(|known| known.content),
                    ) {
                        (ContentReply::Gone, Node::Directory, _) => {
                            return Err(bad_answer("a directory that vanished"));
                        }
                        (ContentReply::Gone, ..) => continue,
                        (ContentReply::Follows(length), Node::File { .. }, _) => {
                            let (digest, is_new) = self.store_object(talk, length)?;
                            if is_new && captured.written.len() <= MAX_SYNCED_SINGLY {
                                captured.written.push(self.object(&digest));
                            }
                            Some((digest, length))
                        }
                        (ContentReply::Digest(digest), Node::File { .. }, Some(old))
                            if digest == old.0 =>
                        {
                            Some(old)
                        }
                        (
                            ContentReply::Nothing,
                            Node::Directory | Node::Link(_) | Node::Pipe,
                            _,
                        ) => None,
                        _ => return Err(bad_answer("an answer that does not fit")),
                    };
                    Record { entry, attributes: answer.attributes, content }
                }
            };
            captured.size += record.content.map_or(0, |(_, length)| length);
            snapshots::write(list, &Some(record))?;
        }
        Ok(())
    }
}

/// What to ask the guest about an entry, if it may have changed since the `known` record.
fn question(entry: &Entry, known: Option<&Record>) -> Option<ReadRequest> {
    let content = match (&entry.node, known) {
        (_, Some(known)) if entry.is_untouched_since(&known.entry) => return None,
        (Node::File { size, .. }, _) => {
            let has_same_size = |known: &&Record| matches!(known.entry.node, Node::File { size: old, .. } if old == *size);
            WantedContent::Content {
                unless: known.filter(has_same_size).and_then(|known| Some(known.content?.0)),
            }
        }
        _ => WantedContent::Nothing,
    };
    Some(ReadRequest { place: entry.place.clone(), content })
}
