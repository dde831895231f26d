//! The stored format, and a guest that lies.

use std::io::{self, BufRead, Cursor, Read, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};

use sandbox_protocol::Request;
use sandbox_protocol::blocking::{BlockingGuest, BlockingRequest};
use sandbox_protocol::snapshots::{
    self, Action, ContentReply, Entry, Node, ReadReply, RewriteStep, RootRecord, TreePath,
};
use sandbox_snapshots::{Access, Store};

/// It lists these, has nothing more to say of any, and keeps the steps that it is sent.
#[derive(Default)]
struct Listing(Vec<(u16, &'static str, Node)>, Arc<Mutex<Vec<u8>>>);

struct Canned(Cursor<Vec<u8>>, Arc<Mutex<Vec<u8>>>);

impl BlockingGuest for Listing {
    fn begin(&self, request: Request) -> io::Result<Box<dyn BlockingRequest>> {
        let Request::Trees { action, .. } = request else { panic!("{request:?}") };
        let mut output = Vec::new();
        for (tree, path, node) in self.0.iter().cloned() {
            let place = TreePath { tree, path: path.into() };
            let entry = Entry {
                place,
                node,
                mode: 0,
                owner: (0, 0),
                modified: (0, 0),
                inode: 0,
                changed: None,
            };
            match action {
                Action::Scan | Action::ScanToRewrite => snapshots::write(&mut output, &entry)?,
                _ => snapshots::write(
                    &mut output,
                    &ReadReply { attributes: Vec::new(), content: ContentReply::Nothing },
                )?,
            }
        }
        Ok(Box::new(Canned(Cursor::new(output), self.1.clone())))
    }
}

impl BlockingRequest for Canned {
    fn end_input(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Write for Canned {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.lock().unwrap().write(bytes)
    }
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Canned {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl BufRead for Canned {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.0.fill_buf()
    }
    fn consume(&mut self, length: usize) {
        self.0.consume(length);
    }
}

#[test]
fn a_listing_that_is_no_tree_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::try_lock(dir.path(), Access::Change).unwrap().unwrap();
    let capture = |paths: &[(&'static str, Node)]| {
        let all = [("", Node::Directory)].into_iter().chain(paths.iter().cloned());
        store.capture(
            "1",
            &[],
            None,
            &Listing(all.map(|(path, node)| (0, path, node)).collect(), Arc::default()),
        )
    };
    let (link, dir) =
        (|path| (path, Node::Link(b"/mounted".into())), |path| (path, Node::Directory));
    assert!(capture(&[dir("a"), dir("a/b"), link("a/b/c"), link("a/c"), link("a-b")]).is_ok());
    for lie in [
        &[link("a"), link("a/x")][..],
        &[dir("a"), link("b"), link("b/x")],
        &[link("a"), dir("a")],
        &[dir("b"), dir("a")],
        &[link("a/x")],
        &[link("/x")],
        &[dir("..")],
        &[dir("a"), link("a/")],
        &[dir("")],
    ] {
        assert!(capture(lie).err().unwrap().message().contains("out of place"), "{lie:?}");
    }
}

#[test]
fn a_snapshot_of_format_1_is_put_back_whole() {
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/v1");
    let store = Store::try_lock(&sample, Access::Read).unwrap().unwrap();
    let saved = store.catalogue().unwrap().named(&"ready".parse().unwrap()).unwrap().clone();
    let empty = Listing((0..3).map(|tree| (tree, "", Node::Directory)).collect(), Arc::default());
    store.stage(&saved.id, &saved.trees, &[], &empty).unwrap();

    let (sent, mut told) = (empty.1.lock().unwrap(), Vec::new());
    let mut sent = &sent[..];
    while let Some(step) = snapshots::read(&mut sent).unwrap() {
        match step {
            RewriteStep::Put(entry, attributes, length) => {
                let content = sent.split_off(..length as usize).unwrap();
                let (path, end) = (
                    entry.place.path.escape_ascii(),
                    content[content.len().saturating_sub(3)..].escape_ascii(),
                );
                told.push(format!(
                    "{path} {:?} {:o} {:?} {} {end}",
                    entry.node,
                    entry.mode,
                    entry.modified,
                    attributes.len()
                ));
            }
            RewriteStep::Link(place, to) => {
                told.push(format!("{} = {}", place.path.escape_ascii(), to.escape_ascii()))
            }
            _ => {}
        }
    }
    assert_eq!(saved.trees, ["/root", "/workspace"]);
    assert_eq!(
        told,
        [
            "d Directory 755 (1000000000, 5) 0 ",
            "d/f File { size: 3, links: 2 } 640 (1000000000, 5) 1 hi\\n",
            "hard = d/f",
            "\\xff Link([100]) 777 (1000000000, 5) 0 ",
        ]
    );
}

#[test]
fn a_list_that_is_cut_short_is_corrupt() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::try_lock(dir.path(), Access::Change).unwrap().unwrap();
    let guest = Listing(vec![(0, "", Node::Directory)], Arc::default());
    store.capture("id", &[], None, &guest).unwrap();
    let path = dir.path().join("id.list");
    let whole = std::fs::read(&path).unwrap();
    for length in 0..whole.len() {
        std::fs::write(&path, &whole[..length]).unwrap();
        let error = store.stage("id", &[], &[], &guest).err().unwrap();
        assert_eq!(error.kind(), sandbox_domain::ErrorKind::Corrupt, "{length}: {error}");
    }
}

#[test]
fn a_roots_attributes_of_format_1_are_put_back_whole() {
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/v1");
    let (store, guest) =
        (Store::try_lock(&sample, Access::Read).unwrap().unwrap(), Listing::default());
    store.restore_root_attributes("0123456789ab", &guest).unwrap();
    let sent = guest.1.lock().unwrap();
    let mut sent = &sent[..];
    let records: Vec<RootRecord> =
        std::iter::from_fn(|| snapshots::read(&mut sent).unwrap()).collect();
    assert_eq!(
        records,
        [
            RootRecord::Attributes("/opt".into(), vec![("user.k".into(), "v".into())]),
            RootRecord::Holes("/opt/f".into(), vec![(0, 4096)]),
        ]
    );
}
