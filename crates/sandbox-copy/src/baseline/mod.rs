//! What the user's directory and the sandbox last had in common.
//!
//! The file `objects` has the contents and the lists of [`Record`]s, end to end, and only grows. `baseline.json` says
//! which lists count, and is replaced in one step. So a hard link to each of the two is a snapshot of the baseline.

pub mod cache;
mod format_1;
mod record;
pub mod store;

use std::io;
use std::ops::Range;

use sandbox_domain::Result;
use sandbox_domain::repository::refs::{Head, ObjectId};
use sandbox_domain::state::versioned;
use sandbox_domain::working_copy::marker::{BASELINE, JOURNAL, OBJECTS};
use sandbox_domain::working_copy::three_way::Direction;
use sandbox_domain::working_copy::{FileVersion, InnerPath};
use sandbox_fs::{Durability, fingerprint};
use serde::{Deserialize, Serialize};

use crate::contents::{Appender, ContentFile, Pool, Stored};
pub use record::{Origin, PendingRecord, Record};
use store::{Part, Store};

const FORMAT: u32 = 2;
/// Past this many lists, all records are written as one.
const MAX_LISTS: usize = 32;

#[derive(Default, Serialize, Deserialize)]
struct State {
    /// A later list's records replace an earlier one's.
    lists: Vec<Part>,
    /// The [`PendingRecord`]s of a call that is writing, or was cut off.
    pending: Option<(Direction, Part)>,
    repositories: Vec<Followed>,
}

/// One of the user's repositories, as it was when the copy last took its state.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Followed {
    /// `None` for the directory's top.
    pub top: Option<InnerPath>,
    pub head: Head,
    pub commit: Option<ObjectId>,
    pub fingerprint: u64,
}

/// A record whose contents are still in a [`Pool`].
pub struct NewRecord {
    pub path: InnerPath,
    pub version: Option<FileVersion>,
    pub origin: Origin,
    /// For [`Origin::HeldBack`], the committed version.
    pub committed: Option<FileVersion>,
    /// What the destination is to have.
    pub result: Option<FileVersion>,
}

pub struct Baseline {
    pub store: Store,
    pub objects: ContentFile,
    state: State,
    /// In the order of their paths. They are read when they are first needed.
    records: Option<Vec<Record>>,
    pending: Option<(Direction, Vec<PendingRecord>)>,
}

impl Baseline {
    /// Creates an empty baseline, in place of any that `store` has.
    pub fn create(mut store: Store) -> Result<Self> {
        // A snapshot may have links to these.
        let caches = [cache::OF_SANDBOX, cache::OF_LAST_SCAN, cache::OF_LAST_SYNC];
        for name in [BASELINE, JOURNAL, OBJECTS].into_iter().chain(caches) {
            store.delete(name)?;
        }
        let objects = store.contents(OBJECTS)?;
        Ok(Self {
            store,
            objects,
            state: State::default(),
            records: Some(Vec::new()),
            pending: None,
        })
    }

    pub fn open(store: Store) -> Result<Self> {
        let objects = store.contents(OBJECTS)?;
        if let Some(state) = store.document::<State>(BASELINE, FORMAT)? {
            let read = |(direction, part): &(_, Part)| {
                store.list(&objects, part).map(|list| (*direction, list))
            };
            let pending = state.pending.as_ref().map(read).transpose()?;
            return Ok(Self { store, objects, state, records: None, pending });
        }
        let journal = store.read(JOURNAL)?.and_then(|journal| format_1::read(&journal));
        let (records, pending) = journal.ok_or_else(|| store.damaged())?;
        let pending = (!pending.is_empty()).then_some((Direction::ToHost, pending));
        Ok(Self { store, objects, state: State::default(), records: Some(records), pending })
    }

    /// Reads the records. Until then there seem to be none.
    pub fn load(&mut self) -> Result<()> {
        if self.records.is_none() {
            let mut records = Vec::new();
            for part in &self.state.lists {
                replace(&mut records, self.store.list(&self.objects, part)?);
            }
            self.records = Some(records);
        }
        Ok(())
    }

    pub fn records(&self) -> &[Record] {
        self.records.as_deref().unwrap_or_default()
    }

    pub fn position(&self, path: &[u8]) -> Option<usize> {
        self.position_among(0..self.records().len(), path)
    }

    pub fn record(&self, path: &InnerPath) -> Option<&Record> {
        self.records().get(self.position(path.as_bytes())?)
    }

    /// The version at `path`, whose content is then in `pool`.
    pub fn version(&self, path: &InnerPath, pool: &Pool) -> Option<FileVersion> {
        Some(pool.note(&self.objects, self.record(path)?.stored.as_ref()?))
    }

    /// The places of the records whose paths start with `prefix`.
    pub fn places_of(&self, prefix: &[u8]) -> Range<usize> {
        let start = self.records().partition_point(|record| record.path.as_bytes() < prefix);
        let rest = &self.records()[start..];
        start..start + rest.partition_point(|record| record.path.as_bytes().starts_with(prefix))
    }

    /// As `position`, which is quicker if the record is known to be among `places`.
    pub fn position_among(&self, places: Range<usize>, path: &[u8]) -> Option<usize> {
        let found =
            self.records()[places.clone()].binary_search_by(|it| it.path.as_bytes().cmp(path));
        found.ok().map(|at| places.start + at)
    }

    /// The places of its files in one directory, without those of subdirectories. `prefix` is empty, or ends in `/`.
    pub fn files_in(&self, prefix: &[u8]) -> Vec<usize> {
        let (Range { start: mut at, end }, mut files) = (self.places_of(prefix), Vec::new());
        while at < end {
            let Record { path, stored, .. } = &self.records()[at];
            let path = path.as_bytes();
            match path[prefix.len()..].iter().position(|byte| *byte == b'/') {
                Some(slash) => at = self.places_of(&path[..=prefix.len() + slash]).end.max(at + 1),
                None => {
                    files.extend(stored.map(|_| at));
                    at += 1;
                }
            }
        }
        files
    }

    /// Whether it has a file anywhere in the directory `dir`.
    pub fn has_beneath(&self, dir: &[u8]) -> bool {
        self.records()[self.places_of(&[dir, b"/"].concat())].iter().any(|it| it.stored.is_some())
    }

    /// It is another after each change to the records.
    pub fn revision(&self) -> u64 {
        fingerprint::of((&self.state.lists, self.pending.is_some()))
    }

    pub fn followed(&self, top: Option<&InnerPath>) -> Option<&Followed> {
        self.state.repositories.iter().find(|followed| followed.top.as_ref() == top)
    }

    /// Notes a repository's state. It is saved with the next commit.
    pub fn follow(&mut self, followed: Followed) {
        self.state.repositories.retain(|other| other.top != followed.top);
        self.state.repositories.push(followed);
    }

    /// The records of a call that was cut off. The destination shows which of them hold.
    pub fn pending(&self) -> Option<&(Direction, Vec<PendingRecord>)> {
        self.pending.as_ref()
    }

    /// Stores the contents of `new`, and gives their records.
    pub fn store_contents(&self, new: Vec<NewRecord>, pool: &Pool) -> Result<Vec<PendingRecord>> {
        let store = |appender: &mut Appender<'_>, version: Option<FileVersion>| {
            version.map(|version| appender.add(version.kind, pool.content(&version)?)).transpose()
        };
        let record = |appender: &mut Appender<'_>, new: NewRecord| {
            let NewRecord { path, version, mut origin, committed, result } = new;
            let known: Option<Stored> = self.record(&path).and_then(|record| record.stored);
            let stored = match known.filter(|known| Some(known.version) == version) {
                Some(known) => Some(known),
                None => store(appender, version)?,
            };
            if let Origin::HeldBack(pinned) = &mut origin {
                **pinned = store(appender, committed.filter(|it| pool.has(it)))?;
            }
            io::Result::Ok(PendingRecord { record: Record { path, stored, origin }, result })
        };
        let all = self.objects.append(|out| new.into_iter().map(|new| record(out, new)).collect());
        all.map_err(|error| self.store.failed(error))
    }

    /// Records that the destination is about to be written.
    pub fn begin(&mut self, direction: Direction, pending: Vec<PendingRecord>) -> Result<()> {
        if self.state.lists.is_empty() {
            self.commit(Vec::new())?;
        }
        let part = self.store.append(&self.objects, |appender| Part::append(appender, &pending))?;
        self.state.pending = Some((direction, part));
        self.pending = Some((direction, pending));
        self.save()
    }

    /// Ends what was begun: the pending records that `holds` count from now on. The destination must have been synced.
    pub fn settle(&mut self, mut holds: impl FnMut(&PendingRecord) -> Result<bool>) -> Result<()> {
        let mut records = Vec::new();
        for pending in self.pending.iter().flat_map(|(_, pending)| pending) {
            if holds(pending)? {
                records.push(pending.record.clone());
            }
        }
        self.commit(records)
    }

    /// Adds these records, and clears what was pending.
    pub fn commit(&mut self, mut new: Vec<Record>) -> Result<()> {
        self.load()?;
        new.sort_by(|a, b| a.path.cmp(&b.path));
        let is_whole = !(1..MAX_LISTS).contains(&self.state.lists.len());
        let mut records = self.records.take().unwrap_or_default();
        let append =
            |list: &Vec<Record>| self.store.append(&self.objects, |out| Part::append(out, list));
        if is_whole {
            replace(&mut records, new);
            let part = append(&records);
            self.records = Some(records);
            self.state.lists = vec![part?];
        } else {
            if !new.is_empty() {
                self.state.lists.push(append(&new)?);
                replace(&mut records, new);
            }
            self.records = Some(records);
        }
        (self.state.pending, self.pending) = (None, None);
        self.save()?;
        self.store.delete(JOURNAL)
    }

    fn save(&mut self) -> Result<()> {
        self.store.write(BASELINE, versioned::encode(FORMAT, &self.state), Durability::Synced)
    }
}

/// Puts the sorted records `new` in the place of those of their paths.
fn replace(records: &mut Vec<Record>, mut new: Vec<Record>) {
    if records.is_empty() {
        new.retain(|record| !record.is_empty());
        *records = new;
        return;
    }
    let (known, has_empty) = (records.len(), new.iter().any(Record::is_empty));
    for record in new {
        match records[..known].binary_search_by(|other| other.path.cmp(&record.path)) {
            Ok(at) => records[at] = record,
            Err(_) => records.push(record),
        }
    }
    let has_grown = records.len() > known;
    if has_empty {
        records.retain(|record| !record.is_empty());
    }
    if has_grown {
        records.sort_by(|a, b| a.path.cmp(&b.path));
    }
}
