//! Making a sandbox's directories what a snapshot had. Only what differs is sent.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::io::{self, Read, Write};

use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_protocol::blocking::{BlockingGuest, BlockingRequest};
use sandbox_protocol::snapshots::{
    self, Action, ContentReply, Entry, Node, ReadRequest, RewriteStep, TreePath, WantedContent,
};

use crate::records::{Record, Records};
use crate::scan::{MAX_BATCH, Trees, bad_answer, next_answer, with_shell_state};
use crate::store::Store;

/// A restore for which the guest has all that it needs, and has changed nothing yet. If this is dropped, it never does.
pub struct Staged(Box<dyn BlockingRequest>);

impl Staged {
    pub fn commit(mut self) -> Result<()> {
        let failed = |error: io::Error| {
            Error::new(
                ErrorKind::Io,
                format!("the snapshot was not put back: {error}"),
                "try again",
            )
        };
        self.0.finish().map_err(|error| Error::carried_by(error, failed).after_a_change())
    }
}

/// What the snapshot has at a place, and what is there now.
type Pair = (Option<Record>, Option<Entry>);

/// The first of several hard links to one file.
struct FirstLink {
    path: Vec<u8>,
    /// Its inode, if the file that is there stays.
    kept: Option<u64>,
}

struct Restorer<'a> {
    store: &'a Store,
    trees: Trees<'a>,
    steps: Box<dyn BlockingRequest>,
    /// By tree, and by the inode that they had.
    linked: HashMap<(u16, u64), FirstLink>,
}

impl Store {
    /// Sends the guest what differs from the snapshot `id`. The trees in `skipped` stay as they are.
    pub fn stage(
        &self,
        id: &str,
        trees: &[String],
        skipped: &[String],
        guest: &dyn BlockingGuest,
    ) -> Result<Staged> {
        let stage = || {
            let numbered = (0..).zip(with_shell_state(trees));
            let (numbers, names) = numbered.filter(|(_, tree)| !skipped.contains(tree)).unzip();
            let trees = Trees { guest, names };
            let wanted = WantedRecords { records: Records::open(&self.list_of(id))?, numbers };
            Restorer {
                store: self,
                steps: trees.begin(Action::Rewrite)?,
                trees,
                linked: HashMap::new(),
            }
            .run(wanted)
        };
        stage().map_err(|error| self.failed(error))
    }
}

/// A snapshot's records for some of its trees, which are numbered anew.
struct WantedRecords {
    records: Records,
    /// Their stored numbers.
    numbers: Vec<u16>,
}

impl WantedRecords {
    fn take(&mut self) -> io::Result<Option<Record>> {
        while let Some(mut record) = self.records.take()? {
            let tree = &mut record.entry.place.tree;
            if self.numbers.last().is_none_or(|last| last < tree) {
                self.records = Records::default();
                break;
            }
            if let Some((number, _)) = (0..).zip(&self.numbers).find(|(_, old)| *old == tree) {
                *tree = number;
                return Ok(Some(record));
            }
        }
        Ok(None)
    }
}

impl Restorer<'_> {
    fn run(mut self, mut records: WantedRecords) -> io::Result<Staged> {
        let mut scan = self.trees.scan(Action::ScanToRewrite)?;
        let mut wanted = records.take()?;
        let mut present = scan.take()?;
        let (mut batch, mut mount, mut removed) = (Vec::new(), None::<TreePath>, None::<TreePath>);
        loop {
            let order = match (&wanted, &present) {
                (None, None) => break,
                (Some(wanted), Some(present)) => wanted.entry.place.cmp(&present.place),
                (Some(_), None) => Ordering::Less,
                (None, Some(_)) => Ordering::Greater,
            };
            let mut record =
                if order.is_le() { std::mem::replace(&mut wanted, records.take()?) } else { None };
            let mut entry =
                if order.is_ge() { std::mem::replace(&mut present, scan.take()?) } else { None };
            if let Some(entry) = entry.take_if(|entry| entry.node == Node::Mount) {
                mount = Some(entry.place);
            }
            record.take_if(|record| {
                mount.as_ref().is_some_and(|mount| record.entry.place.is_within(mount))
            });
            entry.take_if(|entry| {
                removed.as_ref().is_some_and(|removed| entry.place.is_within(removed))
            });
            let stays = record.as_ref().is_some_and(|record| record.entry.node == Node::Directory);
            if let Some(dir) =
                entry.as_ref().filter(|entry| entry.node == Node::Directory && !stays)
            {
                removed = Some(dir.place.clone());
            }
            batch.push((record, entry));
            if batch.len() == MAX_BATCH {
                self.batch(std::mem::take(&mut batch))?;
            }
        }
        self.batch(batch)?;
        self.step(&RewriteStep::Ready)?;
        self.steps.flush()?;
        if self.steps.read(&mut [0])? == 0 {
            return Err(bad_answer("no sign that it is ready"));
        }
        Ok(Staged(self.steps))
    }

    fn batch(&mut self, batch: Vec<Pair>) -> io::Result<()> {
        let question = |pair| {
            Some(ReadRequest {
                place: needs_digest(pair)?.place.clone(),
                content: WantedContent::Digest,
            })
        };
        let mut answers = self.trees.ask(batch.iter().filter_map(question))?;
        for pair in batch {
            let digest = if needs_digest(&pair).is_some() {
                next_answer(&mut answers)?.0.content
            } else {
                ContentReply::Nothing
            };
            match pair {
                (Some(record), present) => self.place(record, present, digest)?,
                (None, Some(present)) => self.step(&RewriteStep::Remove(present.place))?,
                (None, None) => {}
            }
        }
        Ok(())
    }

    /// Sends the steps that turn `present` into `record`. `digest` is that of the file that is there, if it was asked for.
    fn place(
        &mut self,
        record: Record,
        present: Option<Entry>,
        digest: ContentReply,
    ) -> io::Result<()> {
        let Record { entry, attributes, content } = record;
        let is_untouched =
            present.as_ref().is_some_and(|present| present.is_untouched_since(&entry));
        let is_same = is_untouched
            || content.is_some_and(|(wanted, _)| digest == ContentReply::Digest(wanted))
            || (content.is_none()
                && present.as_ref().is_some_and(|present| present.node == entry.node));
        if let Node::File { links: 2.., .. } = entry.node {
            let key = (entry.place.tree, entry.inode);
            if let Some(first) = self.linked.get(&key) {
                if first.kept.is_some()
                    && first.kept == present.as_ref().map(|present| present.inode)
                {
                    return Ok(());
                }
                let link = RewriteStep::Link(entry.place, first.path.clone());
                self.remove(present)?;
                return self.step(&link);
            }
            let kept = present.as_ref().filter(|_| is_same).map(|present| present.inode);
            self.linked.insert(key, FirstLink { path: entry.place.path.clone(), kept });
        }
        if is_untouched && entry.node != Node::Directory {
            return Ok(());
        }
        if is_same {
            return self.step(&RewriteStep::Adjust(entry, attributes));
        }
        self.remove(
            present
                .filter(|present| present.node == Node::Directory || entry.node == Node::Directory),
        )?;
        self.step(&RewriteStep::Put(entry, attributes, content.map_or(0, |(_, length)| length)))?;
        content.map_or(Ok(()), |(digest, length)| {
            self.store.read_object(&digest, length, &mut self.steps)
        })
    }

    fn remove(&mut self, present: Option<Entry>) -> io::Result<()> {
        present.map_or(Ok(()), |present| self.step(&RewriteStep::Remove(present.place)))
    }

    fn step(&mut self, step: &RewriteStep) -> io::Result<()> {
        snapshots::write(&mut self.steps, step)
    }
}

/// The file that is there, if only its digest can tell whether it may stay. One with other names may not.
fn needs_digest((record, present): &Pair) -> Option<&Entry> {
    let (wanted, present) = (&record.as_ref()?.entry, present.as_ref()?);
    let (Node::File { size, .. }, Node::File { size: now, links: 1 }) =
        (&wanted.node, &present.node)
    else {
        return None;
    };
    (size == now && !present.is_untouched_since(wanted)).then_some(present)
}
