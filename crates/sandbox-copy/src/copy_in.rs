//! The first copy: the user's directory goes into the sandbox, and into the baseline.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::thread;

use sandbox_domain::ports::CopySource;
use sandbox_domain::repository::config::Filter;
use sandbox_domain::repository::refs::{HOST_BRANCHES, REMOTE_BRANCHES};
use sandbox_domain::working_copy::incoming::Admission;
use sandbox_domain::working_copy::{FileVersion, InnerPath, VersionKind};
use sandbox_domain::{Notice, Result};
use sandbox_fs::{Directory, scanned_path};
use sandbox_protocol::copies::ScannedKind;
use tempfile::TempDir;

use crate::baseline::cache::{self, KnownFiles};
use crate::baseline::{Baseline, Followed, Origin, Record};
use crate::contents::{Appender, ContentFile, Pool};
use crate::errors::failed;
use crate::git::lfs;
use crate::git::seed::{Seeder, pack_reachable};
use crate::git::state::{ListedRefs, read_refs};
use crate::host::checkouts::{Checkout, Checkouts};
use crate::host::listing::{HostFile, HostListing, kind_of};
use crate::host::stored_forms;
use crate::sandbox::dir::SandboxDir;
use crate::sandbox::tree_writer::TreeWriter;

/// A file of up to this size is read once, into memory.
const MAX_BUFFERED: u64 = 1 << 20;

/// Copies the directory into the sandbox, and makes the empty `baseline` that of the copy.
///
/// It gives the notices, and the git directories that were found under other names.
pub fn copy_in(
    source: &CopySource<'_>,
    baseline: &mut Baseline,
    copy: &SandboxDir<'_>,
) -> Result<(Vec<Notice>, Vec<InnerPath>)> {
    let (mut checkouts, pool) = (Checkouts::new(source, true)?, Pool::default());
    let mut listing = HostListing::new(source, &mut checkouts, baseline, true)?;
    let stored_forms = stored_forms(&listing, &mut checkouts, &pool)?;
    let mut sender = Sender {
        source,
        objects: baseline.objects.clone(),
        pool: &pool,
        stored_forms,
        open: None,
        buffer: Vec::new(),
        records: Vec::new(),
        known: KnownFiles::default(),
        unreadable: Vec::new(),
    };
    let followed = copy.unpack_draft(|writer| {
        thread::scope(|scope| {
            let pack = |checkout: &_| PackedRepository::of(source, checkout);
            let (repositories, pack) = (&listing.checkouts, pack);
            let packing = scope
                .spawn(move || repositories.iter().map(|it| pack(it)).collect::<Result<Vec<_>>>());
            let sent =
                baseline.objects.append(|appender| sender.send_all(&listing, appender, writer));
            let packed = packing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            sent.map_err(|error| baseline.store.failed(error))?;
            let seed = |(checkout, packed): (&std::sync::Arc<Checkout>, PackedRepository)| {
                sender.send_lfs_store(&listing, checkout, writer)?;
                packed.seed(source, checkout, &listing, writer)
            };
            listing.checkouts.iter().zip(packed?).map(seed).collect::<Result<Vec<_>>>()
        })
    })?;
    let Sender { records, known, mut unreadable, .. } = sender;
    listing.unreadable.append(&mut unreadable);
    followed.into_iter().for_each(|followed| baseline.follow(followed));
    let (notices, git_dirs) = (listing.left_out(), std::mem::take(&mut listing.git_dirs));
    // They take most of the memory.
    drop((checkouts, std::mem::take(&mut listing.checkouts), std::mem::take(&mut listing.files)));
    known.save(&mut baseline.store, cache::OF_HOST);
    let (objects, is_lasting) = (&baseline.objects.0, baseline.store.is_lasting());
    let (synced, in_sandbox) = thread::scope(|scope| {
        // A workspace on this disk is synced too: a file that a power cut had emptied there would pass for a change, and be applied.
        let syncing =
            scope.spawn(|| if is_lasting { sandbox_fs::sync_file_system(objects) } else { Ok(()) });
        let in_sandbox = learn_fingerprints(source, &records, copy);
        (syncing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), in_sandbox)
    });
    synced.map_err(|error| baseline.store.failed(error))?;
    in_sandbox.save(&mut baseline.store, cache::OF_SANDBOX);
    baseline.commit(records)?;
    let last = listing.into_last_sync(baseline, &notices);
    cache::save(&mut baseline.store, cache::OF_LAST_SYNC, &last);
    Ok((notices, git_dirs))
}

/// What git has stored of each file that the copy gets in that form.
pub fn stored_forms(
    listing: &HostListing,
    checkouts: &mut Checkouts<'_>,
    pool: &Pool,
) -> Result<BTreeMap<InnerPath, FileVersion>> {
    let files = listing.files.iter().filter(|file| file.admission == Admission::StoredForm);
    stored_forms::staged(
        checkouts,
        &files.map(|file| (&file.path, kind_of(&file.entry))).collect(),
        pool,
    )
}

/// No command has run yet, so each file has the baseline's content, and the first `diff` need not read it.
fn learn_fingerprints(
    source: &CopySource<'_>,
    records: &[Record],
    copy: &SandboxDir<'_>,
) -> KnownFiles {
    let mut known = KnownFiles::default();
    // An older guest cannot scan, and the first `diff` then reads the files.
    let _ = copy.scan(&source.protected, |dir| {
        for entry in &dir.entries {
            let path = scanned_path(&dir.path, &entry.name);
            let at = records.binary_search_by(|record| record.path.as_bytes().cmp(&path));
            let version = at.ok().and_then(|at| records[at].version());
            if let Some(version) = version.filter(|version| version.size == entry.size) {
                known.learn(&path, entry, &version);
            }
        }
        Ok(())
    });
    known
}

/// A repository's refs, and the objects that they reach.
pub struct PackedRepository {
    listed: ListedRefs,
    objects: TempDir,
}

impl PackedRepository {
    pub fn of(source: &CopySource<'_>, checkout: &Checkout) -> Result<Self> {
        // Refs are read before objects, so that a commit made meanwhile leaves no ref without its objects.
        let listed = read_refs(&checkout.repository.git)?;
        Ok(Self { objects: pack_reachable(source.host, &checkout.repository, &listed)?, listed })
    }

    /// Writes the copy's `.git`, which needs nothing outside it.
    pub fn seed(
        self,
        source: &CopySource<'_>,
        checkout: &Checkout,
        listing: &HostListing,
        writer: &mut TreeWriter<impl Write>,
    ) -> Result<Followed> {
        let (Self { listed, objects }, repository) = (self, &checkout.repository);
        let mut seeder = Seeder { host: source.host, repository, writer, at: git_dir_of(checkout) };
        let mut named = listed.refs.as_remote_branches();
        let own = listed
            .refs
            .named
            .iter()
            .filter(|(name, _)| !name.is_in(REMOTE_BRANCHES) && !name.is_in(HOST_BRANCHES));
        named.extend(own.map(|(name, id)| (name.clone(), id.clone())));
        let tracked = checkout.tracked()?;
        let admitted_as = |admission| {
            let files = listing.files.iter().filter(|file| file.admission == admission);
            let files = files.filter(|file| tracked.binary_search(&file.path).is_ok());
            files.map(|file| checkout.name_of(&file.path)).collect::<Vec<_>>()
        };
        // The first are there in plain text, which git must not commit.
        let [unfiltered, stored] = [Admission::OneWay, Admission::StoredForm].map(admitted_as);
        seeder.settings(repository.config.for_copy())?;
        seeder.excludes(Vec::new())?;
        seeder.refs(&listed, &named, &[])?;
        seeder.objects(&objects)?;
        seeder.index(
            unfiltered.iter().map(Vec::as_slice).collect(),
            stored.iter().map(Vec::as_slice).collect(),
        )?;
        seeder.operation()?;
        seeder.head(&listed.refs.head)?;
        let commit = listed.refs.commit().cloned();
        Ok(Followed {
            top: checkout.top.clone(),
            head: listed.refs.head,
            commit,
            fingerprint: repository.fingerprint,
        })
    }
}

pub fn git_dir_of(checkout: &Checkout) -> PathBuf {
    checkout.top.as_ref().map_or(Path::new(""), InnerPath::as_path).join(".git")
}

struct Sender<'a> {
    source: &'a CopySource<'a>,
    objects: ContentFile,
    pool: &'a Pool,
    stored_forms: BTreeMap<InnerPath, FileVersion>,
    /// The directory of the last file.
    open: Option<(PathBuf, Directory)>,
    buffer: Vec<u8>,
    records: Vec<Record>,
    known: KnownFiles,
    unreadable: Vec<InnerPath>,
}

impl Sender<'_> {
    fn send_all(
        &mut self,
        listing: &HostListing,
        appender: &mut Appender<'_>,
        writer: &mut TreeWriter<impl Write>,
    ) -> io::Result<()> {
        let mut dirs = listing.dirs.iter().peekable();
        for file in &listing.files {
            while let Some((dir, mode)) = dirs.next_if(|(dir, _)| *dir < file.path) {
                writer.dir(dir.as_path(), *mode)?;
            }
            if matches!(
                file.admission,
                Admission::Content | Admission::StoredForm | Admission::OneWay
            ) {
                let sent = self.send(file, appender, writer);
                let sent = HostListing::unless_unreadable(&mut self.unreadable, &file.path, sent);
                sent.map_err(|error| {
                    io::Error::other(failed(&self.source.path_of(&file.path), error))
                })?;
            }
        }
        dirs.try_for_each(|(dir, mode)| writer.dir(dir.as_path(), *mode))
    }

    /// Sends a file or link. One that is compared later is sent as it is stored, so that the two agree even if it is changing.
    fn send(
        &mut self,
        file: &HostFile,
        appender: &mut Appender<'_>,
        writer: &mut TreeWriter<impl Write>,
    ) -> io::Result<()> {
        let (path, kind) = (file.path.as_path(), kind_of(&file.entry));
        let (holder, name) = (path.parent().unwrap_or(path), OsStr::from_bytes(file.path.name()));
        let open = self.open.take().filter(|(open, _)| open == holder);
        let open = open.map_or_else(
            || Directory::locate(&self.source.dir.join(holder)).map(|dir| (holder.into(), dir)),
            Ok,
        )?;
        let (_, dir) = self.open.insert(open);
        let stored = if file.entry.kind == ScannedKind::Link {
            let target = dir.link(name)?;
            writer.link(path, OsStr::from_bytes(&target))?;
            appender.add(VersionKind::Link, &target[..])?
        } else {
            let opened = dir.open_any(name)?;
            let stat = rustix::fs::fstat(&opened)?;
            let size = stat.st_size as u64;
            if !sandbox_fs::type_of(&stat).is_file() {
                return Err(io::ErrorKind::NotFound.into());
            }
            if file.admission == Admission::OneWay {
                return writer.file(path, &stat, size, opened);
            }
            if let Some(version) = self.stored_forms.get(&file.path) {
                writer.file(path, &stat, version.size, self.pool.content(version)?)?;
                appender.add(kind, self.pool.content(version)?)?
            } else if size <= MAX_BUFFERED {
                self.buffer.clear();
                self.buffer.reserve(size as usize);
                opened.take(size).read_to_end(&mut self.buffer)?;
                writer.file(path, &stat, self.buffer.len() as u64, &self.buffer[..])?;
                appender.add(kind, &self.buffer[..])?
            } else {
                let stored = appender.add(kind, opened)?;
                appender.flush()?;
                writer.file(path, &stat, stored.version.size, self.objects.content(&stored))?;
                stored
            }
        };
        if file.admission == Admission::Content {
            self.known.learn(file.path.as_bytes(), &file.entry, &stored.version);
        }
        if file.admission != Admission::OneWay {
            self.records.push(Record {
                path: file.path.clone(),
                stored: Some(stored),
                origin: Origin::User,
            });
        }
        Ok(())
    }

    /// Gives the repository's store the content of each of its files under Git LFS, so that git can put it back.
    fn send_lfs_store(
        &self,
        listing: &HostListing,
        checkout: &Checkout,
        writer: &mut TreeWriter<impl Write>,
    ) -> Result<()> {
        for file in listing.files.iter().filter(|file| file.facts.filter == Filter::Lfs) {
            let record = self.records.binary_search_by(|record| record.path.cmp(&file.path));
            if checkout.tracked()?.binary_search(&file.path).is_ok()
                && let Some(stored) = record.ok().and_then(|at| self.records[at].stored)
            {
                let path = git_dir_of(checkout).join(lfs::path_of(&stored.version));
                let sent =
                    writer.content(&path, stored.version.size, self.objects.content(&stored));
                sent.map_err(|error| failed(&self.source.path_of(&file.path), error))?;
            }
        }
        Ok(())
    }
}
