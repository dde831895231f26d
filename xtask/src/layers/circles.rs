//! Finding files of one crate that import each other.

use std::collections::{BTreeMap, BTreeSet};

use super::Source;

/// A module's or an item's path, from the crate's root.
type Name = Vec<String>;

/// Each module, and the paths that it names.
type Modules = BTreeMap<Name, Vec<Name>>;

/// Names one circle, if there is any.
pub fn find(sources: &[Source]) -> Option<String> {
    let mut modules = Modules::new();
    for source in sources {
        let module = module_of(&source.path);
        modules.insert(module.clone(), paths_in(&source.code, &module));
    }
    let mut imports: BTreeMap<&Name, BTreeSet<&Name>> = BTreeMap::new();
    for (module, paths) in &modules {
        let homes = paths.iter().filter_map(|path| home_of(path, &modules));
        // A directory's own file declares its parts and hands their items on, which is no import.
        imports.insert(module, homes.filter(|home| !home.starts_with(module)).collect());
    }
    // Take away those that import nothing that is left. All that then remain lead into a circle.
    while let Some(leaf) = imports.iter().find(|(_, used)| used.is_empty()).map(|(leaf, _)| *leaf) {
        imports.remove(leaf);
        imports.values_mut().for_each(|used| _ = used.remove(leaf));
    }
    let mut trail = vec![*imports.keys().next()?];
    loop {
        let next = *imports[trail.last()?].first()?;
        if let Some(start) = trail.iter().position(|passed| *passed == next) {
            let names: Vec<String> = trail[start..].iter().map(|name| name.join("::")).collect();
            let package = sources[0].path.split('/').next()?;
            return Some(format!(
                "in {package}, these import each other in a circle: {}",
                names.join(", ")
            ));
        }
        trail.push(next);
    }
}

fn module_of(path: &str) -> Name {
    let parts = path.trim_end_matches(".rs").split('/').skip(2);
    parts.filter(|part| !["lib", "mod"].contains(part)).map(String::from).collect()
}

/// The module that defines what `path` names, also if a directory's own file hands it on.
fn home_of<'a>(path: &Name, modules: &'a Modules) -> Option<&'a Name> {
    let (module, paths) = modules.iter().rfind(|(module, _)| path.starts_with(module))?;
    let item = path.get(module.len());
    let handed_on = paths.iter().find(|inner| {
        inner.starts_with(module) && inner.len() > module.len() + 1 && inner.last() == item
    });
    match handed_on {
        Some(inner) if inner != path => home_of(inner, modules),
        _ => Some(module),
    }
}

/// Every path in `code` that starts at `crate` or `super`, and those of its `pub use` lines.
fn paths_in(code: &str, module: &Name) -> Vec<Name> {
    let code = code.replace("pub use ", "self::").replace("self::crate", "crate");
    let starts =
        ["crate::", "super::", "self::"].into_iter().flat_map(|word| code.match_indices(word));
    let mut paths = Vec::new();
    for (at, _) in starts.filter(|(at, _)| !code[..*at].ends_with("::")) {
        read_tree(&code[at..], module.clone(), &mut paths);
    }
    paths
}

/// Reads `a::b` or `a::{b, c::d}` from the start of `text`, and gives what follows it.
fn read_tree<'a>(text: &'a str, mut path: Name, paths: &mut Vec<Name>) -> &'a str {
    let text = text.trim_start();
    if let Some(mut rest) = text.strip_prefix('{') {
        loop {
            rest = read_tree(rest, path.clone(), paths);
            let (_, after) = rest.split_at(rest.find([',', '}']).unwrap_or(rest.len()));
            match after.strip_prefix(',') {
                Some(more) => rest = more,
                None => return after.get(1..).unwrap_or_default(),
            }
        }
    }
    let end = text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len());
    let (word, rest) = text.split_at(end);
    match word {
        "" => return rest,
        "self" => {}
        "crate" => path.clear(),
        "super" => drop(path.pop()),
        _ => path.push(word.into()),
    }
    if let Some(rest) = rest.strip_prefix("::") {
        return read_tree(rest, path, paths);
    }
    paths.push(path);
    rest
}

#[cfg(test)]
mod tests {
    use super::*;

    fn circle(files: &[(&str, &str)]) -> Option<String> {
        let source = |(path, code): &(&str, &str)| Source {
            path: format!("x/src/{path}"),
            code: code.to_string(),
        };
        find(&files.iter().map(source).collect::<Vec<_>>())
    }

    #[test]
    fn a_circle_is_found_through_groups_directories_and_items_that_are_handed_on() {
        let mut files = [
            ("lib.rs", "pub use a::A;"),
            ("a.rs", "use crate::{b::{self, Other}, f::C};"),
            ("b.rs", ""),
            ("f/mod.rs", "pub use c::{B, C};"),
            ("f/c.rs", "fn c() { super::d::d() }"),
            ("f/d.rs", "use crate::A;"),
        ];
        assert!(circle(&files).unwrap().ends_with(": a, f::c, f::d"));
        files[5].1 = "use crate::b::Other;";
        assert_eq!(circle(&files), None);
    }
}
