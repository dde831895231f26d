//! Builds layers and image archives, sound or damaged.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{EntryType, Header};

use crate::lab::lab;
use crate::world::World;

/// Each entry has a name, a kind, and its content or the target of its link.
pub fn archive(entries: &[(&str, EntryType, &[u8])]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, kind, content) in entries {
        let mut header = Header::new_gnu();
        // Written as they are, since the library would refuse some.
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        if !kind.is_file() {
            header.as_old_mut().linkname[..content.len()].copy_from_slice(content);
        }
        let content = if kind.is_file() { *content } else { &[] };
        header.set_entry_type(*kind);
        header.set_size(content.len() as u64);
        header.set_mode(0o4755);
        header.set_uid(if name.contains("far") { 1 << 40 } else { 0 });
        header.set_gid(0);
        header.set_cksum();
        builder.append(&header, content).unwrap();
    }
    builder.into_inner().unwrap()
}

pub fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Writes `image.tar`, an OCI archive of busybox with these layers over it. `damage` may change the last after its digests are taken.
pub fn write_image(w: &World, layers: &[Vec<u8>], damage: fn(&mut Vec<u8>)) {
    w.host(&format!("tar -C {} -cf base.tar .", lab().join("small/busybox").display())).ok();
    let mut blobs = [&[std::fs::read(w.cwd.join("base.tar")).unwrap()], layers].concat();
    let described =
        |blob: &Vec<u8>| json!({"digest": format!("sha256:{}", sha256(blob)), "size": blob.len()});
    let layers: Vec<Value> = blobs.iter().map(described).collect();
    let ids: Vec<_> = layers.iter().map(|layer| &layer["digest"]).collect();
    let config = json!({"os": "linux", "rootfs": {"diff_ids": ids}}).to_string().into_bytes();
    let manifest = json!({"config": described(&config), "layers": layers}).to_string().into_bytes();
    let mut entry = described(&manifest);
    entry["annotations"] = json!({"io.containerd.image.name": "example.test/made:1"});
    let index = json!({"manifests": [entry]}).to_string();
    let last = blobs.len() - 1;
    blobs.extend([config, manifest]);
    let names: Vec<_> = blobs.iter().map(|blob| format!("blobs/sha256/{}", sha256(blob))).collect();
    damage(&mut blobs[last]);
    let mut entries: Vec<_> = names
        .iter()
        .zip(&blobs)
        .map(|(name, blob)| (&**name, EntryType::Regular, &**blob))
        .collect();
    entries.push(("index.json", EntryType::Regular, index.as_bytes()));
    w.write("image.tar", archive(&entries));
}

/// A layer with the lab's busybox.
pub fn busybox(w: &World) -> Vec<u8> {
    w.host(&format!("tar -C {} -c .", lab().join("small/busybox").display())).bytes
}

/// Writes `images.tar` as `docker save` would. Each image has a name and layers, and all have the `settings`.
pub fn write_images(w: &World, images: &[(String, Vec<Vec<u8>>)], settings: Value) {
    let cpu = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let (mut files, mut manifest) = (std::collections::BTreeMap::new(), Vec::new());
    for (name, layers) in images {
        let names: Vec<_> = layers.iter().map(|layer| sha256(layer)).collect();
        let ids: Vec<_> = names.iter().map(|name| format!("sha256:{name}")).collect();
        let config = json!({
            "os": "linux", "architecture": cpu, "config": settings,
            "rootfs": {"type": "layers", "diff_ids": ids}, "history": vec![json!({}); ids.len()],
        });
        let config = config.to_string().into_bytes();
        manifest.push(json!({"Config": sha256(&config), "RepoTags": [name], "Layers": names}));
        files.insert(sha256(&config), config);
        files.extend(names.into_iter().zip(layers.iter().cloned()));
    }
    files.insert("manifest.json".into(), json!(manifest).to_string().into());
    let entries: Vec<_> =
        files.iter().map(|(name, content)| (&**name, EntryType::Regular, &**content)).collect();
    w.write("images.tar", archive(&entries));
}

/// An access list that lets the owner and these users read, and not the group.
pub fn access_list(users: &[u32]) -> Vec<u8> {
    let named = users.iter().map(|user| (2, 4, *user));
    let entries = [(1, 6, 0)].into_iter().chain(named).chain([(4, 0, 0), (16, 4, 0), (32, 0, 0)]);
    let encode =
        |(tag, rights, id): (u8, u8, u32)| [[tag, 0, rights, 0], id.to_le_bytes()].concat();
    [2, 0, 0, 0].into_iter().chain(entries.flat_map(encode)).collect()
}

/// The blocks of an empty file of mode 640, or of a directory if `name` ends with a slash. They are no whole archive.
pub fn with_attributes(name: &str, attributes: &[(&str, &[u8])]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    let keys: Vec<_> = attributes.iter().map(|(name, _)| format!("SCHILY.xattr.{name}")).collect();
    let records = keys.iter().zip(attributes).map(|(key, (_, value))| (key.as_str(), *value));
    builder.append_pax_extensions(records).unwrap();
    let mut header = Header::new_ustar();
    let is_directory = name.ends_with('/');
    header.set_entry_type(if is_directory { EntryType::Directory } else { EntryType::Regular });
    header.set_mode(if is_directory { 0o755 } else { 0o640 });
    header.set_size(0);
    builder.append_data(&mut header, name, &[][..]).unwrap();
    builder.get_ref().clone()
}
