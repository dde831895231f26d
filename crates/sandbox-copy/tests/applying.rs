//! Whatever a sandbox says that it has, `apply` writes only what it may, and all or nothing.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::io::{self, BufRead, Cursor, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sandbox_copy::DiskCopies;
use sandbox_domain::ports::{
    Baseline, ChangeRequest, CopySource, Goal, HostAccess, PathChecks, SourceKind, WhichBaseline,
    WorkingCopies,
};
use sandbox_domain::settings::caller::Caller;
use sandbox_domain::{ErrorKind, Result};
use sandbox_protocol::Request;
use sandbox_protocol::blocking::{BlockingGuest, BlockingRequest};
use sandbox_protocol::copies::{ScannedDir, ScannedEntry, ScannedKind};
use sandbox_protocol::snapshots::{self, Action, ContentReply, ReadReply, ReadRequest};

#[derive(Debug, Clone, PartialEq)]
enum Node {
    File(Vec<u8>, bool),
    Link(Vec<u8>),
}

/// By path. As a guest's word, it need not be a tree at all.
#[derive(Debug, Clone, Default, PartialEq)]
struct Tree(BTreeMap<Vec<u8>, Node>);

/// A guest that has this tree.
#[derive(Clone, Default)]
struct FakeGuest {
    tree: Tree,
}

struct Answering {
    guest: FakeGuest,
    takes_questions: bool,
    input: Vec<u8>,
    output: Cursor<Vec<u8>>,
}

impl Node {
    fn bytes(&self) -> &[u8] {
        let (Self::File(bytes, _) | Self::Link(bytes)) = self;
        bytes
    }
}

impl FakeGuest {
    /// Lists each file by its whole path, as no honest guest would.
    fn scan(&self, output: &mut Vec<u8>) -> io::Result<()> {
        let entry = |(path, node): (&Vec<u8>, &Node)| {
            let (kind, mode) = match node {
                Node::File(_, runs) => (ScannedKind::File, if *runs { 0o6777 } else { 0o644 }),
                Node::Link(_) => (ScannedKind::Link, 0o777),
            };
            let size = node.bytes().len() as u64;
            ScannedEntry {
                name: path.clone(),
                kind,
                mode,
                size,
                inode: 0,
                fingerprint: 0,
                is_settled: false,
            }
        };
        let entries = self.tree.0.iter().map(entry).collect();
        snapshots::write(output, &ScannedDir { entries, ..Default::default() })
    }
}

impl BlockingGuest for FakeGuest {
    fn begin(&self, request: Request) -> io::Result<Box<dyn BlockingRequest>> {
        let mut output = Vec::new();
        if let Request::Trees { action: Action::ScanForDiff, .. } = &request {
            self.scan(&mut output)?;
        }
        let takes_questions = matches!(request, Request::Trees { action: Action::ReadForDiff, .. });
        let output = Cursor::new(output);
        Ok(Box::new(Answering { guest: self.clone(), takes_questions, input: Vec::new(), output }))
    }
}

impl BlockingRequest for Answering {
    fn end_input(&mut self) -> io::Result<()> {
        let mut input = if self.takes_questions { &self.input[..] } else { &[] };
        while let Some(ReadRequest { place, .. }) = snapshots::read(&mut input)? {
            let bytes = self.guest.tree.0[&place.path].bytes();
            let content = ContentReply::Follows(bytes.len() as u64);
            snapshots::write(
                self.output.get_mut(),
                &ReadReply { attributes: Vec::new(), content },
            )?;
            self.output.get_mut().extend(bytes);
        }
        Ok(())
    }
}

impl Write for Answering {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.input.write(bytes)
    }
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Answering {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.output.read(buffer)
    }
}

impl BufRead for Answering {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.output.fill_buf()
    }
    fn consume(&mut self, length: usize) {
        self.output.consume(length);
    }
}

struct Plain;

impl PathChecks for Plain {
    fn resolve(&self, path: &Path) -> Result<PathBuf> {
        Ok(path.into())
    }
    fn could_be_written(&self, _: &Path) -> Result<bool> {
        Ok(false)
    }
    fn note_writable(&self, _: &Path) -> Result<()> {
        Ok(())
    }
}

/// Leaves out what does not fit, and follows no link.
fn plant(top: &Path, tree: &Tree) {
    for (path, node) in &tree.0 {
        let path = top.join(OsStr::from_bytes(path));
        if path.ancestors().any(Path::is_symlink)
            || fs::create_dir_all(path.parent().unwrap()).is_err()
        {
            continue;
        }
        let _ = match node {
            Node::Link(target) => symlink(OsStr::from_bytes(target), path),
            Node::File(bytes, runs) => fs::write(&path, bytes).and_then(|()| {
                fs::set_permissions(
                    &path,
                    PermissionsExt::from_mode(if *runs { 0o755 } else { 0o644 }),
                )
            }),
        };
    }
}

fn read(top: &Path) -> Tree {
    let (mut tree, mut waiting) = (Tree::default(), vec![top.to_owned()]);
    while let Some(path) = waiting.pop() {
        let (name, found) = (
            path.strip_prefix(top).unwrap().as_os_str().as_bytes().to_vec(),
            path.symlink_metadata().unwrap(),
        );
        assert_eq!(found.permissions().mode() & 0o6000, 0);
        if found.is_dir() {
            waiting.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if found.is_symlink() {
            tree.0.insert(name, Node::Link(path.read_link().unwrap().into_os_string().into_vec()));
        } else {
            tree.0.insert(
                name,
                Node::File(fs::read(&path).unwrap(), found.permissions().mode() & 0o100 != 0),
            );
        }
    }
    tree
}

/// A directory that has been copied, in a world with other things in it.
struct Copied {
    world: tempfile::TempDir,
    dir: PathBuf,
    baseline: Box<dyn Baseline<dyn BlockingGuest>>,
}

impl Copied {
    fn new(original: &Tree) -> Self {
        let world = tempfile::tempdir().unwrap();
        let dir = world.path().canonicalize().unwrap().join("outside/directory");
        fs::create_dir_all(&dir).unwrap();
        fs::write(dir.with_file_name("a"), "outside").unwrap();
        plant(&dir, original);
        let baseline = DiskCopies.baseline(WhichBaseline::Temporary).unwrap();
        let mut copied = Self { world, dir, baseline };
        copied
            .with(&Tree::default(), |baseline, source, guest| baseline.copy_in(source, guest))
            .unwrap();
        copied
    }

    fn with<T>(
        &mut self,
        tree: &Tree,
        work: impl FnOnce(&mut dyn Baseline<dyn BlockingGuest>, &CopySource<'_>, &FakeGuest) -> T,
    ) -> T {
        let source = CopySource {
            dir: &self.dir,
            kind: SourceKind::Original,
            protected: Vec::new(),
            included: Vec::new(),
            host: HostAccess { caller: &Caller::default(), ways: &Plain },
        };
        work(&mut *self.baseline, &source, &FakeGuest { tree: tree.clone() })
    }

    /// How many files were written.
    fn apply(&mut self, tree: &Tree) -> Result<usize> {
        let request = ChangeRequest { goal: Goal::Apply { dry_run: false }, ..Default::default() };
        let applied =
            self.with(tree, |baseline, source, guest| baseline.changes(source, &request, guest));
        applied.map(|applied| applied.changes.len())
    }

    fn undo(&mut self) -> Result<()> {
        self.with(&Tree::default(), |baseline, source, guest| {
            baseline.undo(source, false, guest).map(drop)
        })
    }

    fn patch(&mut self, tree: &Tree) -> String {
        let request = ChangeRequest { goal: Goal::Patch, ..Default::default() };
        let found =
            self.with(tree, |baseline, source, guest| baseline.changes(source, &request, guest));
        io::read_to_string(found.unwrap().patch.unwrap()).unwrap()
    }
}

fn path(names: &'static [&'static [u8]]) -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(prop::sample::select(names), 1..4).prop_map(|names| names.join(&b'/'))
}

fn tree(
    names: &'static [&'static [u8]],
    targets: &'static [&'static [u8]],
) -> impl Strategy<Value = Tree> {
    let file = (prop::collection::vec(0..3_u8, 0..3), any::<bool>())
        .prop_map(|(bytes, runs)| Node::File(bytes, runs));
    let node = prop_oneof![2 => file, 1 => path(targets).prop_map(Node::Link)];
    prop::collection::btree_map(path(names), node, 0..7).prop_map(Tree)
}

const ODD: &[&[u8]] = &[b"a", b"A", b"b", b"a b", b"-\n", b"\xff", "é".as_bytes()];
const HOSTILE: &[&[u8]] = &[
    b"a",
    b"a",
    b"a",
    b"A",
    b"b",
    b"b",
    b"b",
    b"c",
    b".git",
    b".GIT",
    b".git. ",
    b"GIT~1",
    ".g\u{200c}it".as_bytes(),
    b".sandbox-apply.part",
];
const ANYWHERE: &[&[u8]] = &[b"a", b"b", b"..", b"..", b".", b"/tmp", b".git"];

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(14), failure_persistence: None, ..Default::default() })]

    #[test]
    fn an_untouched_directory_becomes_the_sandboxs_through_any_change_of_type_or_case_and_back(old in tree(ODD, &[b"x"]), new in tree(ODD, &[b"x"])) {
        let (mut copied, sandbox) = (Copied::new(&old), Copied::new(&new));
        let (old, new) = (read(&copied.dir), read(&sandbox.dir));
        let written = copied.apply(&new).unwrap();
        prop_assert_eq!(read(&copied.dir), new.clone());
        prop_assert_eq!(copied.apply(&new), Ok(0));
        prop_assert_eq!(copied.undo().is_ok(), written > 0);
        prop_assert_eq!(read(&copied.dir), old);
        prop_assert_eq!(copied.apply(&new), Ok(written));
    }

    #[test]
    fn the_users_own_edits_are_never_lost(old in tree(&[b"a", b"b"], &[b"x"]), edits in tree(&[b"a", b"b"], &[b"x"]), new in tree(&[b"a", b"b"], &[b"x"])) {
        let mut copied = Copied::new(&old);
        let old = read(&copied.dir);
        plant(&copied.dir, &edits);
        let edited = read(&copied.dir);
        match copied.apply(&read(&Copied::new(&new).dir)) {
            Err(error) => prop_assert_eq!((error.kind(), read(&copied.dir)), (ErrorKind::Conflict, edited)),
            Ok(written) => {
                let now = read(&copied.dir);
                for (path, node) in edited.0.iter().filter(|(path, node)| old.0.get(*path).map_or(&[][..], Node::bytes) != node.bytes()) {
                    prop_assert_eq!(now.0.get(path).map(Node::bytes), Some(node.bytes()));
                }
                prop_assert_eq!(copied.undo().is_ok(), written > 0);
                prop_assert_eq!(read(&copied.dir), edited);
            }
        }
    }

    #[test]
    fn nothing_outside_or_in_git_is_written_or_linked_to(old in tree(&[b"a", b"b"], ANYWHERE), said in tree(HOSTILE, ANYWHERE)) {
        let mut copied = Copied::new(&old);
        let before = read(copied.world.path());
        let _ = copied.apply(&said);
        for (path, node) in read(copied.world.path()).0.iter().filter(|(path, node)| before.0.get(*path) != Some(node)) {
            let inner = path.strip_prefix(b"outside/directory/");
            prop_assert!(inner.is_some_and(|inner| inner.iter().all(|byte| b"aAbc/".contains(byte))), "{path:?}");
            let leads_to = copied.dir.join(OsStr::from_bytes(inner.unwrap())).canonicalize();
            prop_assert!(leads_to.is_err() || leads_to.unwrap().starts_with(&copied.dir), "{node:?}");
        }
        prop_assert!(copied.dir.with_file_name("a").exists());
    }
}

#[test]
fn a_path_that_is_no_path_within_the_directory_is_refused() {
    for path in ["../a", "/etc/x", "a/../../a", "", "a//b", "a\0", "."] {
        let said = Tree([(path.into(), Node::File(Vec::new(), false))].into());
        assert_eq!(
            Copied::new(&Tree::default()).apply(&said).unwrap_err().kind(),
            ErrorKind::LimitExceeded
        );
    }
}

fn file(text: &str) -> Node {
    Node::File(text.into(), false)
}

/// A directory in which `a` has been applied, with a copy of this sample as its baseline.
fn with_sample(name: &str) -> Copied {
    let mut copied =
        Copied::new(&Tree([(b"a".into(), file("2\n")), (b"b".into(), file("1\n"))].into()));
    let store = copied.world.path().join("store");
    plant(&store, &read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(name)));
    copied.baseline = DiskCopies.baseline(WhichBaseline::Stored(&store)).unwrap();
    copied
}

#[test]
fn a_baseline_of_each_format_is_read_and_one_that_was_cut_off_is_settled_by_the_directory() {
    for sample in ["v1", "v2"] {
        let sandbox = Tree([(b"a".into(), file("1\n")), (b"b".into(), file("2\n"))].into());
        let patch = with_sample(sample).patch(&sandbox);
        assert!(
            patch.contains("+++ b/a\n@@ -1 +1 @@\n-2\n+1\n")
                && patch.ends_with("+++ b/b\n@@ -1 +1 @@\n-1\n+2\n"),
            "{sample}: {patch}"
        );
    }
}

#[test]
fn an_undo_log_of_format_1_is_read() {
    let mut copied = with_sample("v2");
    copied.undo().unwrap();
    assert_eq!(
        read(&copied.dir),
        Tree([(b"a".into(), file("1\n")), (b"b".into(), file("1\n"))].into())
    );
}
