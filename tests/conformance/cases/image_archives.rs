//! How the native runtime reads image archives and their layers.

use serde_json::json;
use tar::{EntryType, Header};

use super::image_store::{in_store, own_store};
use crate::archives::{access_list, archive, busybox, with_attributes, write_image, write_images};
use crate::world::World;

crate::cases![
    layers_delete_replace_and_hide_as_on_an_engine: Store,
    a_layer_may_lean_on_those_below_it: Store,
    a_hostile_layer_reaches_nothing_and_a_bad_one_leaves_nothing: Store,
    an_archive_is_the_same_from_any_directory_and_is_read_again_when_it_changes: Store,
    an_image_for_another_platform_takes_no_name_from_this_ones: Store,
    an_engines_image_or_its_archive_runs_natively: Docker & Api,
    a_name_with_no_tag_is_the_engines_latest: Docker & Api,
    no_image_of_several_in_an_archive_runs_unasked: Store,
    sparse_files_and_a_missing_padding_are_read_as_an_engine_does: Store,
    a_layers_attributes_are_kept_also_in_the_copy_of_the_home: Store,
    input_that_is_no_archive_or_lists_too_much_is_refused_at_once: Store,
];

fn layers_delete_replace_and_hide_as_on_an_engine(w: &World) {
    use EntryType::*;
    own_store(w);
    let lower = archive(&[
        ("a/gone", Regular, b"1"),
        ("a/kept", Regular, b"2"),
        ("b/old", Regular, b"3"),
        ("c/old", Regular, b"4"),
    ]);
    let upper = archive(&[
        ("a/.wh.gone", Regular, b""),
        ("b/.wh..wh..opq", Regular, b""),
        ("b/new", Regular, b"5"),
        ("b/same", Link, b"./b/new"),
        ("./.wh.c", Regular, b""),
        ("c", Directory, b""),
        ("c/far", Regular, b"6"),
        ("c/device", Block, b""),
    ]);
    write_image(w, &[lower, archive(&[]), upper, archive(&[])], |_| {});
    w.host("gzip image.tar").ok();
    assert_eq!(w.json(&["image", "pull", "./image.tar.gz"])[1]["name"], "example.test/made:1");
    let found = w.ok(&[
        "run",
        "--image",
        "example.test/made:1",
        "stat -c '%n %h %u' $(find /a /b /c ! -type d | sort)",
    ]);
    assert_eq!(found, "/a/kept 1 0\n/b/new 2 0\n/b/same 2 0\n/c/far 1 65534");
}

fn a_layer_may_lean_on_those_below_it(w: &World) {
    own_store(w);
    w.host("mkdir -p lower/own upper/own; echo old >lower/own/f; chmod 2750 lower/own; echo new >upper/own/g").ok();
    let lower = w.host("tar -C lower -c --owner 100000 --group 7 own").bytes;
    let upper = w.host("tar -C upper -c own/g").bytes;
    write_image(w, &[lower, upper, archive(&[("twin", EntryType::Link, b"own/f")])], |_| {});
    w.host("mkdir layout; tar -C layout -xf image.tar").ok();
    let script = "stat -c '%a %u:%g' /own; cat /twin /own/g; id -u";
    let seen = w.ok(&["run", "--image", "./layout", "--user", "100000", script]);
    assert_eq!(seen, "2750 100000:7\nold\nnew\n100000");
}

fn a_hostile_layer_reaches_nothing_and_a_bad_one_leaves_nothing(w: &World) {
    use EntryType::*;
    own_store(w);
    let victim = w.write("victim/file", "mine");
    let (dir, victim) = (victim.parent().unwrap().to_str().unwrap(), victim.to_str().unwrap());
    w.host("chmod -R a+rwX victim").ok();
    let refused = |layer: Vec<u8>, damage, why: &str| {
        write_image(w, &[layer], damage);
        let said = w.error("image_unavailable", &["image", "pull", "./image.tar"]);
        assert!(said.contains(why) && in_store(w, "names") == 0, "{said}");
    };
    refused(archive(&[("../../up", Regular, b"x")]), |_| {}, "`..`");
    refused(archive(&[("same", Link, victim.as_bytes())]), |_| {}, "No such file");
    refused(archive(&[("a/.wh...", Regular, b"")]), |_| {}, "deletes no file");
    refused(
        archive(&[("f", Regular, b"honest")]),
        |layer| layer[512] = b'H',
        "not what its digest says",
    );
    refused(archive(&[("f", Regular, &[7; 9000])]), |layer| layer.truncate(2000), "f: ");
    let mut huge = Header::new_gnu();
    huge.set_path("huge").unwrap();
    huge.set_size(33 << 30);
    huge.set_cksum();
    refused(huge.as_bytes().into(), |_| {}, "32 GiB");

    let through_links = archive(&[
        (dir, Directory, b""),
        ("out", Symlink, dir.as_bytes()),
        ("out/file", Regular, b"theirs"),
        ("out/.wh.other", Regular, b""),
        (".sandbox", Symlink, b"/proc/self/fd/9"),
        ("proc", Symlink, b"/tmp"),
        ("etc/hosts", Symlink, b"/shared/file"),
    ]);
    write_image(w, &[through_links], |_| {});
    let seen = w.ok(&[
        "run",
        "--image",
        "oci-archive:image.tar",
        "-v",
        "./victim:/shared",
        "cat /shared/file; ls -d /proc/1",
    ]);
    assert_eq!(
        (seen, w.host("ls victim; cat victim/file").ok()),
        ("mine/proc/1".into(), "file\nmine".into())
    );
    assert_eq!((in_store(w, "layers"), in_store(w, "unfinished")), (2, 0));
}

fn an_archive_is_the_same_from_any_directory_and_is_read_again_when_it_changes(w: &World) {
    own_store(w);
    ["SANDBOX_RUNTIME", "SANDBOX_IMAGE"].into_iter().for_each(|name| w.unset(name));
    let build = |which: &[u8]| {
        write_image(w, &[archive(&[("which", EntryType::Regular, which)])], |_| {});
        w.host("mkdir -p other; mv image.tar 'my app.tar'").ok();
    };
    build(b"first");
    assert_eq!(w.ok(&["exec", "--image", "./my app.tar", "cat /which"]), "first");
    let elsewhere = |flags: &str| w.host(&format!("cd other; sandbox exec {flags} 'cat /which'"));
    assert_eq!(elsewhere("--image '../my app.tar'").ok(), "first");
    assert_eq!(elsewhere("--json --image './my app.tar'").json()["error"]["kind"], "drift");
    build(b"second");
    assert_eq!(w.ok(&["run", "--image", "./my app.tar", "cat /which"]), "second");
    assert_eq!(w.sh("cat /which"), "first");
    let id = w.json(&["image", "pull", "./my app.tar"])[0]["id"].as_str().unwrap().to_owned();
    w.ok(&["image", "rm", &id["sha256:".len()..][..12]]);
    assert_eq!(in_store(w, "names"), 0);
}

fn an_image_for_another_platform_takes_no_name_from_this_ones(w: &World) {
    own_store(w);
    write_image(w, &[archive(&[])], |_| {});
    let pulled = w.json(&["image", "pull", "--platform", "linux/s390x", "./image.tar"]);
    assert_eq!(pulled[1]["name"], "example.test/made:1 for linux/s390x");
    w.error("image_unavailable", &["run", "--pull=never", "--image=example.test/made:1", "true"]);
    w.ok(&["image", "rm", "--platform", "linux/s390x", "example.test/made:1"]);
    let said =
        w.error("image_unavailable", &["image", "pull", "--platform=s390x", &w.image("busybox")]);
    assert!(said.contains("alone"), "{said}");
}

fn an_engines_image_or_its_archive_runs_natively(w: &World) {
    let natively = |image: &str| w.ok(&["run", "--runtime", "native", "--image", image, "id -u"]);
    assert_eq!(natively(&w.image("non-root")), "1000");
    w.engine(&["save", "-o", "saved.tar", &w.image("unlisted")]).ok();
    assert_eq!((natively("./saved.tar"), in_store(w, "names")), ("1001".into(), 2));
}

/// Busybox, and over it a file `/which` with this content.
fn labelled(w: &World, which: &str) -> Vec<Vec<u8>> {
    vec![busybox(w), archive(&[("which", EntryType::Regular, which.as_bytes())])]
}

fn a_name_with_no_tag_is_the_engines_latest(w: &World) {
    let name = format!("{}.test/app", w.namespace);
    // An engine saves several in no set order, so `latest` is one of many.
    let tags = ["1.0", "2.0", "3.0", "latest", "x", "y", "z"];
    let images = tags.map(|tag| (format!("{name}:{tag}"), labelled(w, tag)));
    write_images(w, &images, json!({}));
    w.engine(&["load", "--input", "images.tar"]).ok();
    let ran = w.run(&["run", "--runtime", "native", "--image", &name, "cat /which"]);
    let names: Vec<_> = images.iter().map(|(name, _)| name.as_str()).collect();
    w.engine(&[&["rmi"], &names[..]].concat()).ok();
    assert_eq!(ran.ok(), "latest");
}

fn no_image_of_several_in_an_archive_runs_unasked(w: &World) {
    own_store(w);
    let images = ["a", "b"].map(|tag| (format!("example.test/app:{tag}"), labelled(w, tag)));
    write_images(w, &images, json!({}));
    w.ok(&["image", "pull", "./images.tar"]);
    let said = w.error("image_unavailable", &["run", "--image", "./images.tar", "true"]);
    assert!(said.contains("has 2 images"), "{said}");
    assert_eq!(w.ok(&["run", "--image", "example.test/app:b", "cat /which"]), "b");
}

fn sparse_files_and_a_missing_padding_are_read_as_an_engine_does(w: &World) {
    own_store(w);
    // So many extents that no map fits into one block.
    w.host("mkdir files; for n in {1..60}; do echo $n | dd of=files/sparse bs=64K seek=$n status=none; done
        truncate -s 8M files/sparse; truncate -s 40G files/hole").ok();
    let formats = ["gnu", "0.0", "0.1", "1.0"];
    let mut layers = Vec::from(formats.map(|name| {
        let flags =
            if name == "gnu" { "gnu".into() } else { format!("posix --sparse-version={name}") };
        w.host(&format!("tar --sparse --format={flags} --transform s/^files/{name}/ -c files"))
            .bytes
    }));
    layers.push(archive(&[("last", EntryType::Regular, b"whole")])[..512 + 5].into());
    write_image(w, &layers, |_| {});
    let look = "ls -A; md5sum sparse; stat -c %s hole; test $(du -sk . | cut -f1) -lt 1000";
    let expected = w.host(&format!("cd files; {look}")).ok();
    for name in formats {
        let seen = w.ok(&["run", "--image", "./image.tar", &format!("cd /{name}; {look}")]);
        assert_eq!(seen, expected, "{name}");
    }
    assert_eq!(w.ok(&["run", "--image", "./image.tar", "cat /last"]), "whole");
}

fn a_layers_attributes_are_kept_also_in_the_copy_of_the_home(w: &World) {
    own_store(w);
    // The id 10 is a newline in the list, and no sandbox has the id 70000.
    let list = access_list(&[10, 70_000]);
    let attributes: [(&str, &[u8]); 2] = [("system.posix_acl_access", &list), ("user.k", b"a\nb")];
    let hiding = [("user.overlay.opaque", &b"y"[..])];
    let layers = [
        with_attributes("etc/", &hiding),
        with_attributes("listed", &attributes),
        with_attributes("root/", &[]),
        with_attributes("root/listed", &attributes),
    ];
    write_image(w, &[layers.concat()], |_| {});
    w.set("SANDBOX_IMAGE", "./image.tar");
    w.sh("chmod 755 /root; test -e /etc/passwd");
    for file in ["/listed", "/root/listed"] {
        let may_read = |user| w.run(&["exec", "--user", user, &format!("cat {file}")]).code == 0;
        assert_eq!((may_read("10:10"), may_read("11:0")), (true, false), "{file}");
    }
    let home = w.host("echo ../state/tasks/*/home/listed").ok();
    let mut value = [0; 3];
    rustix::fs::getxattr(w.cwd.join(home), "user.k", &mut value[..]).unwrap();
    assert_eq!(&value, b"a\nb");
}

fn input_that_is_no_archive_or_lists_too_much_is_refused_at_once(w: &World) {
    w.set("SANDBOX_IMAGE_DIR", w.disk("small", "4m").display());
    let claiming = |kind, size| {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_size(size);
        header.set_cksum();
        header.as_bytes().to_vec()
    };
    w.write("name", claiming(EntryType::GNULongName, 1 << 40));
    w.write("file", claiming(EntryType::Regular, 1 << 40));
    w.write("start", archive(&[("f", EntryType::Regular, b"")]));
    let list = json!(vec![json!({"Config": "config", "Layers": []}); 100]).to_string();
    let files = [("manifest.json", list.as_bytes()), ("config", &[b' '; 1 << 20])];
    w.write("many", archive(&files.map(|(name, content)| (name, EntryType::Regular, content))));
    for (input, cause) in [
        ("/dev/zero", "no tar archive"),
        ("/dev/urandom", "no tar archive"),
        ("<(gzip -1 </dev/zero)", "no tar archive"),
        ("<(cat name /dev/zero)", "1 MiB"),
        ("<(cat file /dev/zero)", "64 GiB"),
        ("<(cat start /dev/zero)", "follow the end"),
        ("./many", "64 MiB"),
    ] {
        let error = &w.host(&format!("sandbox image pull --json {input}")).json()["error"];
        assert!(error["message"].as_str().unwrap().contains(cause), "{input}: {error}");
    }
}
