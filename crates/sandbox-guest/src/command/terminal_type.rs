//! Giving a terminal a `TERM` that the sandbox's programs have a description of.

use std::collections::BTreeMap;
use std::path::Path;

const TERMINFO_DIRS: [&str; 4] =
    ["/etc/terminfo", "/lib/terminfo", "/usr/share/terminfo", "/usr/lib/terminfo"];
/// What today's terminals all imitate, the best first.
const FALLBACKS: [&str; 2] = ["xterm-256color", "xterm"];

/// Replaces a `TERM` among `variables`, such as `xterm-kitty`, that the sandbox does not know. `env` has the image's variables.
pub fn replace_if_unknown(variables: &mut [(String, String)], env: &BTreeMap<String, String>) {
    let named = ["TERMINFO", "TERMINFO_DIRS"].into_iter().filter_map(|name| env.get(name));
    let dirs: Vec<&str> = named.flat_map(|dirs| dirs.split(':')).chain(TERMINFO_DIRS).collect();
    let is_known = |name: &&str| {
        let Some(initial) = name.get(..1) else { return false };
        dirs.iter().any(|dir| Path::new(dir).join(initial).join(name).exists())
    };
    for (_, value) in variables.iter_mut().filter(|(name, _)| name == "TERM") {
        if value != "dumb"
            && !is_known(&value.as_str())
            && let Some(fallback) = FALLBACKS.into_iter().find(is_known)
        {
            *value = fallback.into();
        }
    }
}
