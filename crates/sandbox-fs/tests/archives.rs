//! Tar archives: what is written is read again, and no input can do harm.

use std::io::Read;

use proptest::prelude::*;
use sandbox_fs::archive::{Kind, Member, Reader, Writer};

fn written(members: &[Member]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut archive = Writer::new(&mut bytes);
    for member in members {
        archive.append(member, std::io::repeat(7)).unwrap();
    }
    archive.finish().unwrap();
    bytes
}

fn read(bytes: &[u8]) -> std::io::Result<Vec<Member>> {
    let (mut archive, mut members) = (Reader::new(bytes), Vec::new());
    while let Some(member) = archive.next_member()? {
        assert_eq!(archive.read_to_end(&mut Vec::new())? as u64, member.data_size());
        members.push(member);
    }
    Ok(members)
}

prop_compose! {
    fn members()(
        path in "[a-c/\n=]{1,130}",
        link in proptest::option::of("[a-c/.]{1,130}"),
        owner in (0..1u64 << 40, 0..1u64 << 40),
        modified in (-5..5i64, prop_oneof![Just(0), 0..1_000_000_000u32]),
        attributes in proptest::collection::btree_map("[%=3D25]{1,6}", any::<Vec<u8>>(), 0..3),
        size in 0..2000u64,
        is_sparse: bool,
    ) -> Member {
        let attributes = attributes.into_iter().map(|(name, value)| (name.into(), value)).collect();
        let file = Member { owner, modified, attributes, ..Member::new(path, Kind::File, 0o4751) };
        match link {
            Some(target) => Member { kind: Kind::Symlink(target.into()), ..file },
            None if is_sparse => {
                Member { size: 1 << 40, extents: Some(vec![(1, size), (1 << 35, 3)]), ..file }
            }
            None => Member { size, ..file },
        }
    }
}

proptest! {
    #[test]
    fn members_are_read_as_they_were_written(members in proptest::collection::vec(members(), 0..4)) {
        prop_assert_eq!(read(&written(&members)).unwrap(), members);
    }

    #[test]
    fn a_damaged_archive_gives_an_error_or_the_data_that_it_promises(
        member in members(),
        place in 512..600usize,
        byte in prop_oneof![any::<u8>(), b'0'..=b'9'],
        length in 0..4000usize,
    ) {
        let mut bytes = written(&[member]);
        bytes[place] = byte;
        bytes.truncate(length);
        // `read` has the assertion.
        let _ = read(&bytes);
    }
}

#[test]
fn extents_that_overlap_or_pass_the_end_are_refused() {
    for extents in [vec![(0, 5), (4, 1)], vec![(8, 3)], vec![(u64::MAX, 2)]] {
        let member = Member { size: 10, extents: Some(extents), ..Member::new("f", Kind::File, 0) };
        assert!(read(&written(&[member])).unwrap_err().to_string().contains("sparse"));
    }
}
