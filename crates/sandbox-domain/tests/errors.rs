//! An error keeps its cause and its promise, and the hint of an error or a notice suits whoever reads it.

use std::error::Error as _;
use std::io;

use sandbox_domain::diagnostics::hint::{self, HintTerm};
use sandbox_domain::lifecycle::{drift, losses};
use sandbox_domain::network::stored_rules;
use sandbox_domain::snapshot::restore;
use sandbox_domain::state::task_state::TaskState;
use sandbox_domain::working_copy::three_way::Direction;
use sandbox_domain::{Error, ErrorKind, Notice};

#[test]
fn a_fault_of_the_machine_is_never_blamed_on_the_input() {
    let cases = [
        (5, "Input/output error", ErrorKind::Io, "disk"),
        (12, "cannot allocate memory", ErrorKind::LimitExceeded, "programs"),
        (23, "too many open files in system", ErrorKind::LimitExceeded, "open files"),
        (24, "too many open files", ErrorKind::LimitExceeded, "open files"),
        (28, "write /x: no space left on device", ErrorKind::LimitExceeded, "space"),
        (2, "no such file", ErrorKind::InvalidInput, "check it"),
    ];
    for (code, words, kind, hint) in cases {
        let bad = || Error::invalid("cannot read", "check it");
        let typed = bad().caused_by(io::Error::from_raw_os_error(code)).within("here");
        let source = typed.source().unwrap().downcast_ref::<io::Error>().unwrap();
        assert_eq!((source.raw_os_error(), typed.message()), (Some(code), "here: cannot read"));
        for error in [typed.clone(), bad().caused_by_text(words)] {
            assert!(error.kind() == kind && error.hint().contains(hint), "{error:?}");
        }
    }
}

#[test]
fn each_front_end_words_the_remedy_and_other_braces_stay() {
    let error = Error::invalid("m", "use {stop}, {set a=b} or {set c}, not { d = 1 } or {");
    assert_eq!(
        error.hint(),
        "use `Manager::stop`, the setting `a = b` or the setting `c`, not { d = 1 } or {"
    );
    let shout = |term: HintTerm<'_>| format!("{term:?}");
    assert!(
        error.worded(shout).hint().starts_with("use Action(Stop), Setting(\"a\", Some(\"b\"))")
    );
    assert_ne!(error, error.worded(shout));
}

#[test]
fn no_term_of_a_hint_is_left_in_braces() {
    let terms =
        "{recreate} {open} {put} {jobs} {list} {status} {plan} {doctor} {stop} {remove} {purge}";
    let error = Error::invalid("what failed", "").with_hint(terms);
    assert!(!error.hint().contains('{') && error.to_string() == "what failed", "{error:?}");
    assert_eq!(error.worded(|_| "x".into()).hint(), ["x"; 11].join(" "));
}

#[test]
fn an_apply_that_was_cut_off_never_promises_that_nothing_changed() {
    let kind_after = |kind| Direction::ToHost.cut_off(Error::new(kind, "m", "h")).kind();
    assert_eq!(kind_after(ErrorKind::InvalidInput), ErrorKind::Io);
    assert_eq!(kind_after(ErrorKind::AlreadyExists), ErrorKind::Io);
    assert_eq!(kind_after(ErrorKind::Conflict), ErrorKind::Conflict);
}

#[test]
fn damaged_rules_and_a_taken_name_have_kinds_of_their_own() {
    assert_eq!(stored_rules::damaged().kind(), ErrorKind::Corrupt);
    assert_eq!(restore::task_exists("a").kind(), ErrorKind::AlreadyExists);
}

fn stored_and_read(notice: &Notice) -> Notice {
    let mut state = TaskState::default();
    state.post(notice);
    TaskState::decode(&state.encode()).unwrap().unwrap().take_unseen().remove(0)
}

#[test]
fn a_stored_notice_is_worded_by_the_front_end_that_reads_it() {
    let posted = drift::moved_tag("debian", "1", "2").unwrap().worded(|_| "FIRST".into());
    let read = stored_and_read(&posted);
    assert!(read.message().contains("; `Settings::recreate` takes the new one"), "{read}");
    assert!(read.worded(|term| format!("{term:?}")).message().contains("; Recreate takes"));
}

#[test]
fn braces_in_a_path_stay_text() {
    let notice = losses::adopted(&["/{stop}".into()]).unwrap();
    for notice in [stored_and_read(&notice), notice] {
        let worded = notice.worded(|_| "PURGE".into());
        assert!(worded.message().ends_with("in /{stop}; PURGE deletes them"), "{worded}");
    }
    let path = hint::literal("/{stop}/{{".as_ref());
    let error = Error::invalid("m", format!("{path}{{force}}"));
    assert_eq!(error.worded(|_| "FORCE".into()).hint(), "/{stop}/{{FORCE");
}
