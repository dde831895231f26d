//! What a power cut would leave, read from the order in which a call syncs and renames.

use std::os::unix::fs::FileExt;

use crate::lab::lab;
use crate::target::Need;
use crate::world::World;

crate::cases![
    a_save_syncs_all_that_the_catalogue_names_before_the_catalogue,
    a_save_does_not_trust_an_object_that_a_power_cut_left: Native,
    an_apply_syncs_each_file_before_its_rename_and_the_baseline_last,
    a_record_and_a_first_copy_are_synced_and_so_is_a_removal: Native,
    a_warm_command_and_a_private_start_sync_nothing: Native,
];

/// A call's syncs, renames and deletions that succeeded. Each is the verb, and the path in the world that it left.
#[derive(Debug)]
struct Trace(Vec<String>);

impl Trace {
    fn of(w: &World, arguments: &str) -> Self {
        // The sandbox and the relay may outlive the call, and are let go as they start.
        let calls = "/^(f(data)?sync|syncfs|sync|rename.*|unlink.*)$";
        let strace =
            format!("strace -f -b execve -qq -z -y -s 4096 -o ../trace -e 'trace={calls}'");
        w.host(&format!("{strace} sandbox {arguments}")).ok();
        let root = format!("{}/", w.root.display());
        let event = |line: &str| {
            // strace breaks a call's line off if it reports a signal meanwhile.
            let line = line.trim_end_matches(" <unfinished ...>");
            let (call, arguments) = line.split_once(' ')?.1.trim_start().split_once('(')?;
            let verb = match call {
                "fsync" | "fdatasync" => "sync",
                "syncfs" | "sync" => "sync-all",
                _ if call.starts_with("rename") => "rename",
                _ => "delete",
            };
            // `-y` puts a descriptor's path in angle brackets, and a name is in quotes.
            let last_between =
                |marks: [char; 2]| arguments.rsplit(marks).nth(1).unwrap_or_default();
            let path = std::path::Path::new(last_between(['<', '>'])).join(last_between(['"'; 2]));
            let path = path.to_str()?.trim_end_matches('/');
            Some(format!("{verb} {}", path.strip_prefix(&root).unwrap_or(path)))
        };
        let text = std::fs::read_to_string(w.root.join("trace")).unwrap();
        Self(text.lines().filter_map(event).collect())
    }

    /// Each pattern, in which `*` is any text, matches an event after the one before it.
    #[track_caller]
    fn has_in_order(&self, patterns: &[&str]) {
        let mut events = self.0.iter();
        for pattern in patterns {
            let matches = |event: &String| match pattern.split_once('*') {
                Some((start, end)) => event.starts_with(start) && event.ends_with(end),
                None => event == pattern,
            };
            assert!(events.any(matches), "no `{pattern}` in its place: {self:#?}");
        }
    }
}

/// The name of the stored object that is this one line.
fn object_with(w: &World, line: &str) -> String {
    w.host(&format!("cd ../state/tasks/*/snapshots/objects && grep -lx {line} *")).ok()
}

fn a_save_syncs_all_that_the_catalogue_names_before_the_catalogue(w: &World) {
    if w.target.has(Need::Images) {
        w.use_image("busybox");
    }
    w.write("file", "old");
    w.ok(&["exec", "--copy-cwd", "printf new >file"]);
    let trace = Trace::of(w, "snapshot save first");
    let object = &format!("sync state/*/{}", object_with(w, "new"));
    let publication = [
        "sync state/*/snapshots",
        "sync state/*/catalogue.part",
        "rename state/*/catalogue.json",
        "sync state/*/snapshots",
    ];
    let firsts: [&[&str]; 3] = [
        &[object, "sync state/*/snapshots/objects"],
        &["sync state/*.list"],
        &["sync state/*.copy/objects", "sync state/*.copy/baseline.json", "sync state/*.copy"],
    ];
    for first in firsts {
        trace.has_in_order(&[first, &publication].concat());
    }
    trace.has_in_order(&["sync state/tasks", "rename state/*/catalogue.json"]);
    if w.target.has(Need::Store) {
        let synced = |part| format!("sync {}/native-images/{part}", lab().display());
        let [layers, images, names] = ["layers", "images", "names"].map(synced);
        trace.has_in_order(&[&layers, &images, &names, "rename state/*/catalogue.json"]);
    }
    w.ok(&["snapshot", "rm", "first"]);
}

fn a_save_does_not_trust_an_object_that_a_power_cut_left(w: &World) {
    w.sh("echo one >file");
    w.ok(&["snapshot", "save", "first"]);
    w.sh("echo two >file");
    w.ok(&["snapshot", "save", "cut-off"]);
    let object = format!("../state/tasks/*/snapshots/objects/{}", object_with(w, "two"));
    let place = w.host(&format!("echo {object}")).ok();
    let length = w.cwd.join(&place).metadata().unwrap().len();
    w.ok(&["snapshot", "rm", "cut-off"]);
    // It has its name and its length, and its blocks were never written.
    w.host(&format!("head -c {length} /dev/zero >{place}")).ok();
    w.ok(&["snapshot", "save", "second"]);
    w.sh("echo three >file");
    w.ok(&["rollback", "second"]);
    assert_eq!(w.sh("cat file"), "two");
}

fn an_apply_syncs_each_file_before_its_rename_and_the_baseline_last(w: &World) {
    for path in ["changed", "old/gone", "old/stays"] {
        w.write(path, "old");
    }
    w.ok(&[
        "exec",
        "--copy-cwd",
        "echo new >changed; rm old/gone; mkdir -p a/b; echo new >a/b/added",
    ]);
    let trace = Trace::of(w, "apply");
    let changes: [&[&str]; 4] = [
        &["sync cwd/.sandbox-apply.part", "rename cwd/changed", "sync cwd"],
        &["sync cwd/a/b/.sandbox-apply.part", "rename cwd/a/b/added", "sync cwd/a/b"],
        &["rename cwd/a/b/added", "sync cwd/a"],
        &["delete cwd/old/gone", "sync cwd/old"],
    ];
    let (new, dir) = ("sync state/*/copy/.new", "sync state/*/copy");
    let undo = ["sync state/*/copy/undo", new, "rename state/*/undo.json", dir];
    let baseline = ["sync state/*/copy/objects", new, "rename state/*/baseline.json", dir];
    for change in changes {
        trace.has_in_order(&[&undo, &baseline, change, &baseline].concat());
    }
    // A power cut during a later one may leave the contents longer, with only the last block written.
    let path = w.cwd.join(w.host("echo ../state/tasks/*/copy/objects").ok());
    let objects = std::fs::File::options().write(true).open(path).unwrap();
    objects.write_all_at(b"half", objects.metadata().unwrap().len() + 4096).unwrap();
    w.sh("echo newer >changed");
    w.ok(&["apply"]);
    assert_eq!(w.ok(&["diff"]), "");
}

fn a_record_and_a_first_copy_are_synced_and_so_is_a_removal(w: &World) {
    w.write("file", "x");
    let trace = Trace::of(w, "exec --copy-cwd true");
    let record = ["sync state/records/*.part", "rename state/records/*.json", "sync state/records"];
    trace.has_in_order(&[&["sync state"][..], &record].concat());
    trace.has_in_order(&["sync state/states/*.json", "sync state/states"]);
    trace.has_in_order(&["sync-all state/*", "rename state/tasks/*.json", "sync state/*/copy"]);
    Trace::of(w, "rm --purge").has_in_order(&["delete state/records/*.json", "sync state/records"]);
}

fn a_warm_command_and_a_private_start_sync_nothing(w: &World) {
    w.write("file", "x");
    w.ok(&["exec", "--history", "true"]);
    for call in ["exec true", "run true", "run --copy-cwd true"] {
        let Trace(events) = Trace::of(w, call);
        assert!(!events.iter().any(|event| event.starts_with("sync")), "{call}: {events:#?}");
    }
}
