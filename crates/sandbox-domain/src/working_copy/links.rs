//! Which links may be made in the user's directory.

use super::InnerPath;

const MAX_HOPS: usize = 40;

/// Gives the target of the link at a path, if one is there.
pub type LinkAt<'a> = &'a dyn Fn(&InnerPath) -> Option<Vec<u8>>;

/// Whether a link at `path` leads to a place within the directory, and not into `.git`.
///
/// A `..` may stand only at the target's start. After a name, its meaning would change with every
/// later change to that name.
pub fn stays_inside(path: &InnerPath, target: &[u8], link_at: LinkAt<'_>) -> bool {
    let mut here: Vec<Vec<u8>> = path.names().map(Vec::from).collect();
    let (mut ahead, mut link, mut hops) = (Vec::new(), Some(target.to_vec()), 0);
    loop {
        if let Some(target) = link.take() {
            hops += 1;
            let Some(names) = names_of(&target).filter(|_| hops <= MAX_HOPS) else { return false };
            here.pop();
            ahead.extend(names.into_iter().rev());
        }
        let Some(name) = ahead.pop() else { return true };
        if name == b".." {
            if here.pop().is_none() {
                return false;
            }
            continue;
        }
        here.push(name);
        match InnerPath::new(here.join(&b'/')) {
            Some(reached) if !reached.enters_git() => link = link_at(&reached),
            _ => return false,
        }
    }
}

/// Splits a link's target into names. `None` if it is empty or absolute, or has a `..` after a name.
fn names_of(target: &[u8]) -> Option<Vec<Vec<u8>>> {
    let names = target.split(|byte| *byte == b'/').filter(|name| !matches!(*name, b"" | b"."));
    let names: Vec<Vec<u8>> = names.map(Vec::from).collect();
    let climbs_late = names.iter().skip_while(|name| *name == b"..").any(|name| name == b"..");
    (!target.is_empty() && !target.starts_with(b"/") && !climbs_late).then_some(names)
}
