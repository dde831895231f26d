//! Telling whether a copied link stays inside its copy.

use std::path::{Component, Path};

/// Whether a link to `target`, in a directory `depth` below the copy's top, may lead out of the copy.
///
/// A `..` behind a name counts as leading out, since that name may itself be a link.
pub fn leads_out(target: &Path, depth: usize) -> bool {
    let mut parts = target.components().filter(|part| *part != Component::CurDir).peekable();
    let climbs = std::iter::from_fn(|| parts.next_if_eq(&Component::ParentDir)).count();
    climbs > depth || parts.any(|part| !matches!(part, Component::Normal(_)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_relative_link_that_climbs_no_higher_than_the_top_stays_inside() {
        for (target, depth) in [("a", 0), (".", 0), ("./a/b", 0), ("../a", 1), ("../..", 2)] {
            assert!(!leads_out(target.as_ref(), depth), "{target}");
        }
        for (target, depth) in [("/a", 9), ("..", 0), ("../../a", 1), ("a/../b", 9), ("./../a", 0)]
        {
            assert!(leads_out(target.as_ref(), depth), "{target}");
        }
    }
}
