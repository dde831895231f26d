//! What passes between a mounted repository and the sandbox's own git directory.

use proptest::collection::btree_map;
use proptest::prelude::*;
use proptest::sample::select;
use sandbox_domain::repository::crossing::{GitState, Side, plan};
use sandbox_domain::repository::index::Index;
use sandbox_domain::repository::leftover::PrivateGit;
use sandbox_domain::repository::refs::{Head, ObjectId, RefMap, RefName, Refs};

use crate::seeded;

fn name(text: &str) -> RefName {
    RefName::parse(text.as_bytes()).unwrap()
}

fn state() -> impl Strategy<Value = GitState> {
    let names =
        ["refs/heads/a", "refs/heads/b", "refs/tags/v", "refs/replace/x", "refs/remotes/o/a"];
    let id = (1..4_u8).prop_map(|digit| ObjectId::parse(&[b'0' + digit; 40]).unwrap());
    btree_map(select(names.map(name).to_vec()), id, 0..5).prop_map(|named: RefMap| GitState {
        refs: Refs { head: Head::Branch(name("refs/heads/a")), named },
        stash: Vec::new(),
        index: Index::default(),
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_commit_of_either_side_is_dropped_and_only_branches_and_tags_come_out(seen in state(), host in state(), sandbox in state()) {
        let crossing = plan(Side { seen: &seen, now: &host }, Side { seen: &seen, now: &sandbox }, &Default::default()).unwrap();
        let (after, replaced) = (&crossing.host.refs.named, crossing.host.replaced(&host).unwrap());
        for (name, id) in &host.refs.named {
            let has_moved = seen.refs.named.get(name) != Some(id);
            prop_assert!(after.get(name) == Some(id) || (!has_moved && replaced.values().any(|kept| kept == id)));
        }
        for name in sandbox.refs.named.keys().chain(seen.refs.named.keys()) {
            let id = sandbox.refs.named.get(name);
            if !name.is_in("refs/heads/") && !name.is_in("refs/tags/") {
                prop_assert_eq!(after.get(name), host.refs.named.get(name));
                continue;
            }
            prop_assert_eq!(after.get(name), crossing.sandbox.refs.named.get(name));
            if id.is_some() && id != seen.refs.named.get(name) {
                prop_assert!(after.get(name) == id || crossing.kept.values().any(|kept| Some(kept) == id));
            }
        }
    }
}

#[test]
fn a_name_that_git_could_take_for_more_than_a_ref_is_refused() {
    for bad in [
        "HEAD",
        "refs/heads/../../config",
        "refs/heads/a b",
        "refs/heads/a\nb",
        "refs/heads/a.lock",
        "refs/heads/",
        "refs/heads/a\0",
    ] {
        assert!(RefName::parse(bad.as_bytes()).is_err(), "{bad:?}");
    }
    assert!(RefName::branch("-x").is_err() && RefName::branch("fix/é").is_ok());
}

#[test]
fn a_private_sandboxs_record_of_format_1_says_what_is_left_to_carry() {
    let left = PrivateGit::decode(include_bytes!("../v1/private.json")).unwrap().unwrap();
    let carried = left.carried.clone().unwrap();
    assert!(!left.has_uncarried(&carried) && left.has_uncarried(&[1]));
    assert!(left.is_for_any_of(left.repositories()) && !left.is_for_any_of(&[]));
    let helper = left.helper_choices().given;
    assert_eq!((helper.host_user, helper.persistent), (Some(true), Some(false)));
    assert!(!PrivateGit { carried: None, ..left }.has_uncarried(&[1]));
}
