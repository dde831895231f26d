//! Scripts that plainly cannot change a function, such as `git status` or `ls -l src | head`.
//!
//! After one, the shell need not write out all its functions. This is no parser, and errs on one side only:
//! any word may be a command's name, and a script with any doubtful character is not plain.

/// Characters with which nothing can be defined, expanded or escaped.
const HARMLESS: &[u8] = b"\"'-_./=,:+%@#";
const SEPARATORS: &[u8] = b" \t\n;|&<>";
/// The builtins and keywords of bash that define or remove a function, change its attributes, or run
/// code that is given as text. Those that only might, by way of an array's index, are here too.
#[rustfmt::skip]
const CODE_BUILTINS: &[&str] = &[
    ".", "alias", "bind", "builtin", "command", "compgen", "complete", "declare", "enable", "eval", "exec",
    "export", "fc", "function", "getopts", "history", "jobs", "let", "local", "mapfile", "printf", "read",
    "readarray", "readonly", "set", "shopt", "source", "test", "trap", "typeset", "unset", "wait",
];

/// Whether `script` cannot change a function. `is_defined` says whether the session has a function or an alias of a name.
pub fn is_plain(script: &[u8], is_defined: impl Fn(&[u8]) -> bool) -> bool {
    let is_harmless = |byte: &u8| {
        byte.is_ascii_alphanumeric() || HARMLESS.contains(byte) || SEPARATORS.contains(byte)
    };
    let is_inert = |word: &[u8]| {
        let bare: Vec<u8> = word.iter().copied().filter(|byte| !b"\"'".contains(byte)).collect();
        !is_defined(&bare) && !CODE_BUILTINS.iter().any(|name| name.as_bytes() == bare)
    };
    script.iter().all(is_harmless) && script.split(|byte| SEPARATORS.contains(byte)).all(is_inert)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_script_that_can_reach_no_definition_is_plain() {
        let is_plain = |script: &str| is_plain(script.as_bytes(), |name| name == b"nvm");
        for script in ["true", "cd src && git log -1 | grep 'a b' >out.txt", "A=1 make -j2; ls"] {
            assert!(is_plain(script), "{script}");
        }
        let others = [
            "f() { :; }",
            "nvm use",
            "A=1 n'v'm",
            "ls;unset -f f",
            "ls&&. ./f",
            "2>x e\"va\"l x",
            "e\\val x",
            "$CMD",
            "ev?l x",
            "~",
            "if true\nthen source f\nfi",
        ];
        for script in others {
            assert!(!is_plain(script), "{script}");
        }
    }
}
