//! An image's own files, its CPU, and the paths that an engine shares with its caller.

use std::path::Path;

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use sandbox_domain::mounts::engine_paths::{ContainerMount, EnginePaths};
use sandbox_domain::runtime::hardware::{Cpu, CpuCheck, Gpus, Platform};
use sandbox_domain::runtime::image_contents::{
    Amount, ImageContents, ImageDirectory, SURVEYED, SizeTally,
};
use sandbox_domain::settings::{ImageName, LayoutKind, Runtime};

use crate::samples::*;
use crate::seeded;

fn dir(path: &str, amount: Amount) -> ImageDirectory {
    ImageDirectory { path: path.into(), amount, is_open: true }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_images_files_are_seen_copied_or_reported_of(
        (mut situation, _) in planned(), filled in subsequence(SURVEYED.to_vec(), 0..=5), amount in select(vec![Amount::Little, Amount::Much]), as_image: bool,
    ) {
        prop_assume!(situation.runtime.traits.inspects_images);
        situation.image.contents.dirs = filled.iter().map(|path| (path.to_string(), dir(path, amount))).collect();
        situation.given.image = Some(ImageName("image".into()));
        situation.given.layout = as_image.then_some(LayoutKind::Image);
        let plan = situation.plan_for("task")?;
        for path in filled {
            let is_copied = plan.seeds.iter().any(|seed| seed.from.path == path && seed.to == path);
            let is_told = plan.notices.iter().any(|notice| notice.message().contains(&format!("for {path} is hidden")));
            match plan.mount_at(path) {
                Some(mount) if mount.is_durable() => prop_assert!(is_copied && !as_image),
                Some(mount) if mount.is_scratch() => prop_assert!(is_told && path == "/var/tmp"),
                _ => prop_assert!(!is_copied || amount == Amount::Little),
            }
        }
    }

    #[test]
    fn the_guest_must_fit_the_engine_or_the_image(cpus in [(); 3].map(|()| select(vec!["x86_64", "amd64", "aarch64", ""]))) {
        let [guest, engine, image] = cpus.map(Cpu::named);
        let checked = CpuCheck { guest: guest.as_ref(), engine: engine.as_ref(), image: image.as_ref(), platform: None }.check();
        let differ = |a: &Option<Cpu>, b: &Option<Cpu>| a.is_some() && b.is_some() && a != b;
        prop_assert_eq!(checked.is_err(), differ(&guest, &engine) && guest != image);
        prop_assert!(checked.is_err() || checked.unwrap().is_some() == differ(&engine, &image));
    }
}

#[test]
fn a_platform_and_gpus_are_read_as_docker_spells_them() {
    for (text, read) in [("aarch64", "linux/arm64"), (" Linux/arm/v7", "linux/arm/v7")] {
        assert_eq!(text.parse::<Platform>().unwrap().to_string(), read);
    }
    for text in ["windows/amd64", "linux", "linux/arm64/--x", ""] {
        assert!(text.parse::<Platform>().is_err(), "{text}");
    }
    assert_eq!("\"device=0, GPU-a\"".parse::<Gpus>().unwrap().to_string(), "device=0,GPU-a");
    assert!(
        ["-1", "device=", "device=0\",x", "some"].iter().all(|text| text.parse::<Gpus>().is_err())
    );
}

#[test]
fn a_directory_is_judged_by_its_names_and_its_size() {
    let amount = |entries: &[(&str, u64)]| {
        let mut tally = SizeTally::default();
        entries.iter().for_each(|(name, size)| tally.add(name, *size));
        tally.amount
    };
    assert_eq!(amount(&[(".bashrc", 9), (".profile", 9)]), Amount::Skeleton);
    assert_eq!(amount(&[(".cargo", 0), (".profile", 9)]), Amount::Little);
    assert_eq!([amount(&[(".bashrc", u64::MAX)]), amount(&[("f", 0); 2000])], [Amount::Much; 2]);
}

#[test]
fn what_is_remembered_of_one_image_is_never_taken_for_anothers() {
    let image = |id: &str| sandbox_domain::runtime::image_contents::ImageKey::new(id, None);
    let contents =
        ImageContents { home: Some(dir("/home/app", Amount::Much)), ..ImageContents::default() };
    let bytes = contents.encode(&image("a"));
    assert_eq!(
        [&bytes[..], b"{"].map(|bytes| ImageContents::decode(bytes, &image("a"))),
        [Some(contents), None]
    );
    assert_eq!(ImageContents::decode(&bytes, &image("b")), None);
}

#[test]
fn a_caller_in_a_container_names_a_path_by_its_innermost_mount() {
    let share = |inside: &str, outside: Option<&str>, read_only| ContainerMount {
        inside: inside.into(),
        outside: outside.map(Into::into),
        read_only,
    };
    let sharing = EnginePaths::Through(vec![
        share("/a/ro", Some("/r"), true),
        share("/a", Some("/host/a"), false),
        share("/a/tmp", None, false),
        share("/same", Some("/same"), false),
    ]);
    let name = |path: &str, writable| sharing.name_of(path.as_ref(), writable, Runtime::Api).ok();
    assert_eq!(
        [name("/a/b", true), name("/a/ro/c", false)],
        [Some("/host/a/b".into()), Some("/r/c".into())]
    );
    assert_eq!(
        [name("/a/ro/c", true), name("/a/tmp/c", false), name("/ab", false)],
        [None, None, None]
    );
    assert!(
        sharing.shares_at_same_path(Path::new("/same/state"))
            && !sharing.shares_at_same_path(Path::new("/a/state"))
    );
}
