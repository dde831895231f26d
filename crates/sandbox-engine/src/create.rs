//! Creating a container, with the guest and the few other things that go into it before its first start.

use std::io::{self, Cursor};

use sandbox_domain::mounts::directories::{GUEST_DIR, HOME, TMP, WORKSPACE};
use sandbox_domain::mounts::mount::MountSource;
use sandbox_domain::network::RESOLVER;
use sandbox_domain::plan::{Plan, RunAs, users};
use sandbox_domain::ports::GuestFiles;
use sandbox_domain::runtime::instance::Created;
use sandbox_domain::settings::Network;
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_fs::archive::{Kind, Member, Writer};

use crate::archives::{self, Archives, GuestDirectory, OnTypeConflict};
use crate::{Dialect, refusals};

const RESOLVER_FILE: &str = "/etc/resolv.conf";

/// A member of the archive, and its content.
type Item<'a> = (Member, &'a [u8]);

/// A file that root owns, or with no content a directory.
fn item<'a>(path: &str, mode: u32, content: Option<&'a [u8]>) -> Item<'a> {
    let kind = if content.is_some() { Kind::File } else { Kind::Directory };
    let content = content.unwrap_or_default();
    let member = Member::new(path.trim_start_matches('/'), kind, mode);
    (Member { size: content.len() as u64, ..member }, content)
}

pub async fn create(
    engine: &dyn Archives,
    dialect: Dialect,
    plan: &Plan,
    guest: &GuestFiles,
) -> Result<Created> {
    if plan.is_sealed {
        return create_sealed(engine, plan, guest).await;
    }
    let id = match engine.make(plan, GuestDirectory::OnItsRoot).await? {
        Created::New(id) => id,
        other => return Ok(other),
    };
    let accounts = accounts_with_user(engine, plan, &id).await?;
    let mut items = vec![item(GUEST_DIR, 0o755, None)];
    items.extend(guest_files(plan, guest, &format!("{GUEST_DIR}/")));
    items.extend(dirs(plan));
    items.extend(accounts.iter().map(|(path, text)| item(path, 0o644, Some(text.as_bytes()))));
    let resolver = format!("nameserver {RESOLVER}\n");
    if plan.network == Network::Off && dialect == Dialect::Podman && !may_mount(plan, RESOLVER_FILE)
    {
        items.push(item(RESOLVER_FILE, 0o644, Some(resolver.as_bytes())));
    }
    put(engine, &id, "/", &items).await
}

/// Creates a container whose root takes no copy. The guest goes onto a helper container's volume, which the
/// sandbox then takes over.
async fn create_sealed(engine: &dyn Archives, plan: &Plan, guest: &GuestFiles) -> Result<Created> {
    let mut helper = plan.helper_container(
        format!("{}-{}-to", plan.identity.name(), plan.metadata.incarnation),
        Vec::new(),
    );
    helper.image_volumes.clear();
    let carrier = archives::make_helper(engine, &helper, GuestDirectory::OnNewVolume).await?;
    let create = async {
        put(engine, &carrier, GUEST_DIR, &guest_files(plan, guest, "")).await?;
        engine.make(plan, GuestDirectory::SharedWith(&carrier)).await
    };
    let created = create.await;
    engine.remove(&carrier, true).await.and(created)
}

/// Gives the sandbox's user a name, for a runtime that brings the guest in by another way.
pub async fn add_user(engine: &dyn Archives, plan: &Plan, id: &str) -> Result<Created> {
    let accounts = accounts_with_user(engine, plan, id).await?;
    let items: Vec<_> =
        accounts.iter().map(|(path, text)| item(path, 0o644, Some(text.as_bytes()))).collect();
    if items.is_empty() { Ok(Created::New(id.into())) } else { put(engine, id, "/", &items).await }
}

async fn put(engine: &dyn Archives, id: &str, dir: &str, items: &[Item<'_>]) -> Result<Created> {
    let tar = pack(items).map_err(|error| {
        Error::new(
            ErrorKind::StartFailed,
            format!("cannot pack the guest: {error}"),
            "check `guest_path`",
        )
    })?;
    match engine.import(id, dir, Box::pin(Cursor::new(tar)), OnTypeConflict::Replace).await? {
        Err(reason) if !refusals::is_gone(&reason) => refusals::of_create(&reason),
        _ => Ok(Created::New(id.into())),
    }
}

fn guest_files<'a>(plan: &Plan, guest: &'a GuestFiles, prefix: &str) -> Vec<Item<'a>> {
    let (own, homes) = if plan.run_as == RunAs::Root { (0o700, 0o755) } else { (0o1777, 0o1777) };
    let files = [
        ("guest", 0o755, Some(&*guest.program)),
        ("boot.json", 0o644, Some(guest.boot.as_bytes())),
        ("run", own, None),
        ("state", own, None),
        ("homes", homes, None),
    ];
    let mut items =
        files.map(|(name, mode, content)| item(&format!("{prefix}{name}"), mode, content));
    items[0].0.modified = (crate::guest_update::fingerprint(&guest.program).into(), 0);
    items.into()
}

/// The directories to make before the first start. A tmpfs or new volume takes the mode of the one beneath it,
/// whatever its options say. A guest that is not root cannot fix that, nor any directory of the root's.
fn dirs(plan: &Plan) -> Vec<Item<'static>> {
    let is_ours = |target: &str| {
        let source = plan.mount_at(target).map(|mount| &mount.source);
        matches!(source, Some(MountSource::Scratch { .. } | MountSource::DurableVolume { .. }))
    };
    let (mut items, as_root) = (Vec::new(), plan.run_as == RunAs::Root);
    // A guest that is root sees to a /tmp on disk itself.
    if is_ours(TMP) || (plan.needs_tmp_on_disk() && !as_root) {
        items.push(item(TMP, 0o1777, None));
    }
    let git_dirs = plan.metadata.repositories.iter().map(|repository| &*repository.git_dir);
    for target in [HOME, WORKSPACE].into_iter().chain(git_dirs) {
        if is_ours(target) && !as_root {
            items.push(item(target, 0o1777, None));
        }
    }
    let (owner, mode) = match plan.run_as {
        RunAs::Root => return items,
        RunAs::ImageUser => ((0, 0), 0o1777),
        RunAs::HostUser { uid, gid } => ((uid.into(), gid.into()), 0o755),
    };
    for top in &plan.uncovered {
        let parents = plan.mount_parents.iter().filter(|parent| parent.starts_with(top));
        for path in [top.to_string()].iter().chain(parents) {
            let (member, content) = item(path, mode, None);
            items.push((Member { owner, ..member }, content));
        }
    }
    items
}

/// The tables of accounts that need a row for the sandbox's user, each with that row.
async fn accounts_with_user(
    engine: &dyn Archives,
    plan: &Plan,
    id: &str,
) -> Result<Vec<(&'static str, String)>> {
    let RunAs::HostUser { uid: uid @ 1.., gid } = plan.run_as else { return Ok(Vec::new()) };
    if may_mount(plan, "/etc/passwd") || may_mount(plan, "/etc/group") {
        return Ok(Vec::new());
    }
    let users = archives::text_at(engine, id, "/etc/passwd").await?;
    let groups = archives::text_at(engine, id, "/etc/group").await?;
    let tables = [
        ("/etc/passwd", users.and_then(|users| users::with_user(&users, uid, gid))),
        ("/etc/group", groups.and_then(|groups| users::with_group(&groups, gid))),
    ];
    Ok(tables.into_iter().filter_map(|(path, text)| Some((path, text?))).collect())
}

/// Whether writing this file in /etc could change one of the user's.
fn may_mount(plan: &Plan, file: &str) -> bool {
    let is_named = |flag: &String| {
        flag.split([':', ',', '=']).any(|part| [file, "/etc"].contains(&part.trim_end_matches('/')))
    };
    plan.mount_at("/etc").or(plan.mount_at(file)).is_some()
        || plan.settings.extra_args.iter().any(is_named)
}

fn pack(items: &[Item<'_>]) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut archive = Writer::new(&mut bytes);
    items.iter().try_for_each(|(member, content)| archive.append(member, *content))?;
    archive.finish().map(|()| bytes)
}
