//! Deciding which name a user meant by one that does not exist.

/// No name of ours is longer, and comparing takes time in proportion.
const MAX_TYPED: usize = 64;

/// The name that `typed` is a misspelling of. Case, and a dash for an underscore, make no difference.
///
/// A name is near if one edit leads to it, or two if it has seven letters or more. Among three letters one edit makes
/// another word, so there none may.
pub fn misspelled<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if typed.len() > MAX_TYPED {
        return None;
    }
    let typed = normalise(typed);
    let with_edits = |name: &'a str| (strsim::osa_distance(&normalise(name), &typed), name);
    let (edits, nearest) = names.into_iter().map(with_edits).min()?;
    let allowed = match typed.len().max(nearest.len()) {
        0..=3 => 0,
        4..=6 => 1,
        _ => 2,
    };
    (edits <= allowed).then_some(nearest)
}

/// The name that `typed` is a misspelling of, or else the only one that starts with it.
pub fn meant<'a>(typed: &str, names: &[&'a str]) -> Option<&'a str> {
    misspelled(typed, names.iter().copied()).or_else(|| {
        let start = normalise(typed);
        let mut longer = names.iter().filter(|name| normalise(name).starts_with(&start));
        longer.next().copied().filter(|_| start.len() >= 3 && longer.next().is_none())
    })
}

fn normalise(name: &str) -> String {
    name.to_ascii_lowercase().replace('-', "_")
}

#[cfg(test)]
mod tests {
    use super::meant;

    #[test]
    fn only_a_near_name_is_offered() {
        let names = ["memory", "mcp", "exec", "copy_cwd", "copy_include", "network"];
        for (typed, name) in
            [("memroy", "memory"), ("mem", "memory"), ("exce", "exec"), ("Copy-Cwd", "copy_cwd")]
        {
            assert_eq!(meant(typed, &names), Some(name));
        }
        for typed in ["cp", "copy", "nonsense", "", "me", "banana", &"memory".repeat(99)] {
            assert_eq!(meant(typed, &names), None, "{typed}");
        }
    }
}
