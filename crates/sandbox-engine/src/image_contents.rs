//! Looking into an image without running it.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use sandbox_domain::Result;
use sandbox_domain::mounts::directories::HOME;
use sandbox_domain::mounts::worktrees::lexically;
use sandbox_domain::plan::{Plan, users};
use sandbox_domain::runtime::capabilities::ImageFacts;
use sandbox_domain::runtime::image_contents::{
    Amount, ImageContents, ImageDirectory, SURVEYED, SizeTally, is_a_home,
};
use sandbox_fs::archive::{Kind, Reader};

use crate::archives::{self, Archives, GuestDirectory};

const MAX_LINKS: usize = 8;

enum ImageEntry {
    Directory(ImageDirectory),
    Link(PathBuf),
    Other,
}

/// Finds out what an image has in the directories that a sandbox may cover, through a helper container.
pub async fn survey_image(
    engine: &dyn Archives,
    helper: &Plan,
    image: &ImageFacts,
) -> Result<ImageContents> {
    let id = archives::make_helper(engine, helper, GuestDirectory::OnItsRoot).await?;
    let contents = survey(engine, &id, image).await;
    engine.remove(&id, true).await.and(contents)
}

async fn survey(engine: &dyn Archives, id: &str, image: &ImageFacts) -> Result<ImageContents> {
    let mut contents = ImageContents::default();
    for target in SURVEYED {
        if let Some(dir) = dir_at(engine, id, target).await? {
            contents.dirs.insert(target.into(), dir);
        }
    }
    let mut home = image.variable("HOME").map(String::from);
    if let (None, Some(user)) = (&home, &image.user) {
        let passwd = archives::text_at(engine, id, "/etc/passwd").await?.unwrap_or_default();
        home = users::home_of(&passwd, user);
    }
    match home.as_deref().map(|home| home.trim_end_matches('/')) {
        Some(HOME) => {
            if let Some(dir) = contents.dirs.get_mut(HOME) {
                dir.is_open = true;
            }
        }
        Some(home) if is_a_home(home) => {
            contents.home = dir_at(engine, id, home).await?.filter(|dir| is_a_home(&dir.path));
        }
        _ => {}
    }
    Ok(contents)
}

/// Describes the directory that `path` leads to. `None` if there is none, or it is empty.
async fn dir_at(engine: &dyn Archives, id: &str, path: &str) -> Result<Option<ImageDirectory>> {
    let mut path = lexically("/".as_ref(), path.as_ref());
    for _ in 0..MAX_LINKS {
        let name = path.to_string_lossy().into_owned();
        let Some(tar) = engine.export(id, &name).await? else { break };
        let found = archives::read(tar, {
            let name = name.clone();
            |bytes| classify(bytes, name)
        });
        match found.await.map_err(|error| archives::unreadable(&name, error))? {
            ImageEntry::Directory(dir) if dir.amount > Amount::Nothing => return Ok(Some(dir)),
            ImageEntry::Link(target) => path = lexically(path.parent().unwrap_or(&path), &target),
            _ => break,
        }
        if path == Path::new("/") {
            break;
        }
    }
    Ok(None)
}

fn classify(bytes: &mut dyn Read, path: String) -> io::Result<ImageEntry> {
    let mut archive = Reader::new(bytes);
    let top = archive.next_member()?.ok_or(io::ErrorKind::UnexpectedEof)?;
    match top.kind {
        Kind::Directory => {}
        Kind::Symlink(target) => return Ok(ImageEntry::Link(target)),
        _ => return Ok(ImageEntry::Other),
    }
    // Its owner would say more, but Podman gives every file in an archive to the container's user.
    let is_open = top.mode & 1 != 0;
    let mut tally = SizeTally::default();
    while tally.amount != Amount::Much
        && let Some(member) = archive.next_member()?
    {
        let name: PathBuf = member.path.components().skip(1).collect();
        tally.add(&name.to_string_lossy(), member.size);
    }
    Ok(ImageEntry::Directory(ImageDirectory { path, amount: tally.amount, is_open }))
}
