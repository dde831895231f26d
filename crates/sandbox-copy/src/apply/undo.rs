//! Taking back an `apply`.
//!
//! The log belongs to the task, and is no part of a snapshot: a rollback does not change what was written on the host.
//! So it has its own copy of every content that it needs.

use std::collections::BTreeMap;
use std::path::PathBuf;

use sandbox_domain::ports::{ChangeSet, CopySource, SourceKind};
use sandbox_domain::state::versioned;
use sandbox_domain::working_copy::three_way::{Destination, Present, Step, conflict};
use sandbox_domain::working_copy::{Difference, FileVersion, InnerPath, listed, marker};
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_fs::Durability;
use serde::{Deserialize, Serialize};

use crate::baseline::store::{Part, Store};
use crate::baseline::{Baseline, NewRecord, Origin};
use crate::contents::{Appender, ContentFile, Pool, Stored};
use crate::host::dir::{FileWrite, HostDir};
use crate::patch::Report;

const DOCUMENT: &str = "undo.json";
const CONTENTS: &str = "undo";
const FORMAT: u32 = 1;

#[derive(Default, Serialize, Deserialize)]
struct Document {
    /// The last is taken back first.
    applies: Vec<Apply>,
}

#[derive(Serialize, Deserialize)]
struct Apply {
    /// The directory that was written, if it was not the copied one.
    other_dir: Option<PathBuf>,
    /// Its [`Written`] files.
    files: Part,
    is_finished: bool,
}

#[derive(Clone, Serialize, Deserialize)]
struct Written {
    path: InnerPath,
    before: Option<Stored>,
    mode: Option<u32>,
    after: Option<FileVersion>,
    baseline_before: Option<Stored>,
    baseline_after: Option<FileVersion>,
    was_sandboxs: bool,
}

pub struct UndoLog {
    store: Store,
    /// It is opened when it is first needed.
    contents: Option<ContentFile>,
}

impl UndoLog {
    pub fn new(store: Store) -> Self {
        Self { store, contents: None }
    }

    fn open(&mut self) -> Result<(Document, ContentFile)> {
        let contents = self.contents.take().map_or_else(|| self.store.contents(CONTENTS), Ok)?;
        let contents = self.contents.insert(contents).clone();
        Ok((self.store.document(DOCUMENT, FORMAT)?.unwrap_or_default(), contents))
    }

    fn save(&mut self, document: &Document, durability: Durability) -> Result<()> {
        self.store.write(DOCUMENT, versioned::encode(FORMAT, document), durability)
    }

    /// Stores what `steps` are about to overwrite. They join an `apply` that was cut off, so that one undo takes back both.
    pub fn begin(
        &mut self,
        source: &CopySource<'_>,
        steps: &[Step],
        baseline: &Baseline,
        dir: &HostDir<'_>,
        pool: &Pool,
    ) -> Result<()> {
        let (mut document, contents) = self.open()?;
        let other_dir = (source.kind == SourceKind::Other).then(|| source.dir.to_owned());
        let mut files = BTreeMap::new();
        if let Some(cut_off) =
            document.applies.pop_if(|last| !last.is_finished && last.other_dir == other_dir)
        {
            let earlier: Vec<Written> = self.store.list(&contents, &cut_off.files)?;
            files.extend(earlier.into_iter().map(|file| (file.path.clone(), file)));
        }
        let store = |appender: &mut Appender<'_>, version: Option<FileVersion>| {
            version.map(|version| appender.add(version.kind, pool.content(&version)?)).transpose()
        };
        let add = |appender: &mut Appender<'_>| {
            for (Difference { path, old, new }, write) in
                steps.iter().filter_map(|step| Some((&step.difference, step.write()?)))
            {
                if let Some(earlier) =
                    files.get_mut(path).filter(|earlier| earlier.after == write.before)
                {
                    (earlier.after, earlier.baseline_after) = (write.after, *new);
                    continue;
                }
                let before = store(appender, write.before)?;
                let file = Written {
                    path: path.clone(),
                    mode: dir.mode(path),
                    after: write.after,
                    baseline_before: if *old == write.before {
                        before
                    } else {
                        store(appender, *old)?
                    },
                    baseline_after: *new,
                    was_sandboxs: baseline
                        .record(path)
                        .is_some_and(|record| record.origin == Origin::Sandbox),
                    before,
                };
                files.insert(path.clone(), file);
            }
            Part::append(appender, &files.values().collect::<Vec<_>>())
        };
        let files = self.store.append(&contents, add)?;
        document.applies.push(Apply { other_dir, files, is_finished: false });
        self.save(&document, Durability::Synced)
    }

    pub fn finish(&mut self) -> Result<()> {
        let (mut document, _) = self.open()?;
        document.applies.last_mut().into_iter().for_each(|last| last.is_finished = true);
        self.save(&document, Durability::ContentSynced)
    }
}

/// Takes back the last `apply`. If that is cut off, the next call does the rest.
pub fn undo(
    source: &CopySource<'_>,
    baseline: &mut Baseline,
    log: &mut UndoLog,
    dry_run: bool,
) -> Result<ChangeSet> {
    let (mut document, contents) = log.open()?;
    let nothing = || {
        Error::new(
            ErrorKind::NotFound,
            "this task has no apply to take back",
            "each apply can be undone once; {diff} shows what is not applied",
        )
    };
    let last = document.applies.pop().ok_or_else(nothing)?;
    let top = last.other_dir.as_deref().unwrap_or(source.dir);
    if !top.is_dir() {
        return Err(marker::directory_is_gone(top));
    }
    let (pool, files) = (Pool::default(), log.store.list::<Vec<Written>>(&contents, &last.files)?);
    let (dir, version) = (HostDir::at(top, &pool), |stored: &Option<Stored>| {
        stored.map(|it| pool.note(&contents, &it))
    });

    let (mut writes, mut edited) = (Vec::new(), Vec::new());
    let going = files.iter().filter(|file| file.before.is_none()).map(|file| &file.path).collect();
    for file in &files {
        let (present, before) = (dir.present(&file.path)?, version(&file.before));
        let is_as_applied = present.version() == file.after
            && (matches!(present, Present::Is(_)) || present.is_free(&going));
        if is_as_applied {
            writes.push(FileWrite {
                path: &file.path,
                before: file.after,
                after: before,
                mode: file.mode,
            });
        } else if present.version() != before {
            edited.push(&file.path);
        }
    }
    if !edited.is_empty() {
        let message = format!(
            "nothing was taken back, since these have been edited after the apply:\n  {}",
            listed(&edited, "\n  ")
        );
        return Err(conflict(message, "put your edits to them aside, and try again", &edited));
    }
    let differences: Vec<_> = writes
        .iter()
        .map(|it| Difference { path: it.path.clone(), old: it.before, new: it.after })
        .collect();
    let undone = Report::new(&pool, false).describe(&differences, false)?;
    if dry_run {
        return Ok(undone);
    }

    // The baseline goes first. Were it ahead of the files, the change would never show again.
    baseline.load()?;
    let record = |file: &Written| {
        let stored = match baseline.record(&file.path).and_then(|record| record.version()) {
            _ if last.other_dir.is_some() => return None,
            now if now == file.baseline_after => &file.baseline_before,
            // A sync has taken the merged file in since.
            now if now == file.after => &file.before,
            _ => return None,
        };
        // If the user has committed the apply, its absence is not their own uncommitted work.
        let is_sandboxs =
            baseline.record(&file.path).is_some_and(|it| it.origin == Origin::Sandbox);
        let origin = if file.was_sandboxs || is_sandboxs { Origin::Sandbox } else { Origin::User };
        Some(NewRecord {
            path: file.path.clone(),
            version: version(stored),
            origin,
            committed: None,
            result: None,
        })
    };
    let records = baseline.store_contents(files.iter().filter_map(record).collect(), &pool)?;
    baseline.commit(records.into_iter().map(|pending| pending.record).collect())?;
    files.iter().for_each(|file| dir.remove_staged(&file.path));
    let written = dir
        .write_all(&mut writes, &BTreeMap::new())
        .and_then(|()| log.save(&document, Durability::Synced));
    written.map(|()| undone).map_err(|error| {
        let hint = format!("{}; then undo again to take back the rest", error.remedy());
        error.after_a_change().within("only some changes were taken back").with_hint(hint)
    })
}
