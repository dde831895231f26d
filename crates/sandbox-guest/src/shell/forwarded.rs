//! Keeping a command's forwarded values out of the saved shell state and out of job logs.
//!
//! In saved state a value is replaced by a reference between two NULs, which no shell text can hold.
//! `NAME` is filled in by any call that forwards that variable. `NAME=CHECKSUM` is filled in only with
//! the same value: it stands where the text may be the value by chance, as `postgres` is in a path.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::ops::Range;

use sandbox_fs::copy_and_hash;
use sandbox_fs::hex;
use sandbox_protocol::{Exec, Text};

/// The shortest value that is hidden. One such as `1` or `true` would be found in much that has nothing to do with it.
const MIN_LENGTH: usize = 6;
/// What a log has in place of a value.
const HIDDEN: &[u8] = b"<hidden>";
/// The length of a checksum: enough to tell two values apart, and too short to find a value by.
const CHECKSUM_BYTES: usize = 2;

struct Variable {
    name: String,
    value: Vec<u8>,
    /// `NAME=CHECKSUM`
    pinned: String,
    /// Whether the script names it, and does not have its value as text of its own.
    is_used: bool,
}

/// The forwarded variables of one command.
#[derive(Default)]
pub struct Forwarded {
    variables: Vec<Variable>,
    /// Each way in which a shell may write a value, with that value's index.
    spellings: Vec<(Vec<u8>, usize)>,
}

/// The kind of quotes that a place in a shell's text is in.
#[derive(Clone, Copy, PartialEq)]
enum Quotes {
    None,
    Single,
    Double,
    /// `$'…'`
    Dollar,
}

impl Variable {
    fn new(name: &str, value: &str, script: &[u8]) -> Self {
        let hash = copy_and_hash(value.as_bytes(), &mut std::io::sink()).unwrap_or_default().1;
        let mut words = script.split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_');
        Self {
            name: name.into(),
            value: value.into(),
            pinned: format!("{name}={}", hex(&hash[..CHECKSUM_BYTES])),
            is_used: words.any(|word| word == name.as_bytes())
                && memchr::memmem::find(script, value.as_bytes()).is_none(),
        }
    }
}

impl Forwarded {
    pub fn of(exec: &Exec, script: &[u8]) -> Self {
        let given = exec.overrides.0.iter().filter(|(name, _)| exec.forwarded.contains(name));
        let variables: Vec<_> =
            given.map(|(name, value)| Variable::new(name, value, script)).collect();
        let mut spellings = Vec::new();
        for (index, Variable { value, .. }) in variables.iter().enumerate() {
            if value.len() >= MIN_LENGTH {
                spellings.extend(spellings_of(value).into_iter().map(|text| (text, index)));
            }
        }
        Self { variables, spellings }
    }

    /// Replaces each value in a statement by a reference to that very value.
    pub fn conceal(&self, statement: &mut Text) {
        let found = occurrences(&statement.0, self.spellings.iter().map(|(text, _)| &text[..]));
        for (place, spelling) in found.into_iter().rev() {
            let Variable { pinned, .. } = &self.variables[self.spellings[spelling].1];
            statement.0.splice(place, [b"\0", pinned.as_bytes(), b"\0"].concat());
        }
    }

    /// Lets the references to variables that the script used stand for any later value.
    pub fn unpin(&self, statement: &mut Text) {
        for variable in self.variables.iter().filter(|variable| variable.is_used) {
            let parts = statement.0.split(|byte| *byte == 0).enumerate().map(|(index, part)| {
                let is_its_reference = index % 2 == 1 && part == variable.pinned.as_bytes();
                if is_its_reference { variable.name.as_bytes() } else { part }
            });
            statement.0 = parts.collect::<Vec<_>>().join(&0);
        }
    }

    /// Fills in the references of a saved statement. The error names a variable that this call cannot fill in.
    pub fn fill_in(&self, statement: &mut Text) -> Result<(), String> {
        if !statement.0.contains(&0) {
            return Ok(());
        }
        let (mut filled, mut quotes) = (Vec::new(), Quotes::None);
        let mut parts = statement.0.split(|byte| *byte == 0);
        while let Some(text) = parts.next() {
            filled.extend_from_slice(text);
            quotes = quotes.after(text);
            let Some(reference) = parts.next().map(String::from_utf8_lossy) else { break };
            let is_meant = |known: &&Variable| known.name == reference || known.pinned == reference;
            let name = reference.split('=').next().unwrap_or_default();
            filled.extend(quotes.spell(&self.variables.iter().find(is_meant).ok_or(name)?.value));
        }
        statement.0 = filled;
        Ok(())
    }

    /// A filter for this command's output.
    pub fn mask(&self) -> OutputMask {
        let mut secrets: Vec<Vec<u8>> =
            self.spellings.iter().map(|(text, _)| text.clone()).collect();
        // A terminal changes the line ends of a value that has several lines.
        let values = self.variables.iter().map(|variable| &variable.value);
        for value in values.filter(|value| value.contains(&b'\n')) {
            let lines = value.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
            secrets.extend(lines.filter(|line| line.len() >= MIN_LENGTH).map(Vec::from));
        }
        OutputMask { secrets, held: RefCell::default() }
    }
}

/// Hides values in a stream, also across its pieces.
pub struct OutputMask {
    secrets: Vec<Vec<u8>>,
    /// The end of what came last, if a value may begin with that.
    held: RefCell<Vec<u8>>,
}

impl OutputMask {
    /// Takes the next piece, and gives what can be let through so far.
    pub fn push(&self, piece: &[u8]) -> Vec<u8> {
        let mut text = self.held.take();
        text.extend_from_slice(piece);
        let found = occurrences(&text, self.secrets.iter().map(Vec::as_slice));
        let longest = self.secrets.iter().map(Vec::len).max().unwrap_or(0);
        let first =
            found.last().map_or(0, |(place, _)| place.end).max(text.len().saturating_sub(longest));
        let may_begin =
            |at: &usize| self.secrets.iter().any(|secret| secret.starts_with(&text[*at..]));
        let end = (first..text.len()).find(may_begin).unwrap_or(text.len());
        self.held.replace(text.split_off(end));
        let (mut masked, mut from) = (Vec::new(), 0);
        for (place, _) in found {
            masked.extend([&text[from..place.start], HIDDEN].concat());
            from = place.end;
        }
        masked.extend_from_slice(&text[from..]);
        masked
    }

    /// What was held back, at the end of the stream.
    pub fn finish(&self) -> Vec<u8> {
        self.held.take()
    }
}

/// Where `needles` are in `text`, each with its index, in order and without overlaps.
fn occurrences<'a>(
    text: &[u8],
    needles: impl Iterator<Item = &'a [u8]>,
) -> Vec<(Range<usize>, usize)> {
    let mut found = Vec::new();
    for (index, needle) in needles.enumerate() {
        found.extend(
            memchr::memmem::find_iter(text, needle).map(|at| (at..at + needle.len(), index)),
        );
    }
    found.sort_by_key(|(place, _)| (place.start, Reverse(place.end)));
    found.dedup_by(|later, earlier| later.0.start < earlier.0.end);
    found
}

fn spellings_of(value: &[u8]) -> Vec<Vec<u8>> {
    let mut spellings = vec![
        value.to_vec(),
        Quotes::Single.spell(value),
        Quotes::Double.spell(value),
        // Bash writes characters beyond ASCII as they are, or in the C locale as numbers.
        Quotes::Dollar.spell(value),
        escaped(
            value,
            |byte| if byte.is_ascii() { dollar_escape(byte) } else { Some(octal(byte)) },
        ),
        // As dash and busybox write it.
        escaped(value, |byte| (byte == b'\'').then(|| r#"'"'"'"#.into())),
    ];
    spellings.sort();
    spellings.dedup();
    spellings
}

impl Quotes {
    /// The quotes that are open at the end of `text`, if these were open at its start.
    fn after(mut self, text: &[u8]) -> Self {
        let mut bytes = text.iter().peekable();
        while let Some(byte) = bytes.next() {
            match (self, byte) {
                (Self::None | Self::Double | Self::Dollar, b'\\') => drop(bytes.next()),
                (Self::None, b'$') if bytes.next_if_eq(&&b'\'').is_some() => self = Self::Dollar,
                (Self::None, b'\'') => self = Self::Single,
                (Self::None, b'"') => self = Self::Double,
                (Self::Single | Self::Dollar, b'\'') | (Self::Double, b'"') => self = Self::None,
                _ => {}
            }
        }
        self
    }

    /// `value` as it is written inside these quotes.
    fn spell(self, value: &[u8]) -> Vec<u8> {
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"%+,-./:=@_".contains(byte);
        match self {
            Self::None if value.iter().all(is_plain) => value.to_vec(),
            Self::None => [b"'", &Self::Single.spell(value)[..], b"'"].concat(),
            Self::Single => escaped(value, |byte| (byte == b'\'').then(|| r"'\''".into())),
            Self::Double => escaped(value, |byte| {
                b"\"$\\`".contains(&byte).then(|| format!("\\{}", char::from(byte)))
            }),
            Self::Dollar => escaped(value, dollar_escape),
        }
    }
}

fn dollar_escape(byte: u8) -> Option<String> {
    match b"\x07\x08\t\n\x0b\x0c\r\x1b\\'".iter().position(|special| *special == byte) {
        Some(index) => Some(format!("\\{}", char::from(b"abtnvfrE\\'"[index]))),
        None => byte.is_ascii_control().then(|| octal(byte)),
    }
}

fn octal(byte: u8) -> String {
    format!("\\{byte:03o}")
}

fn escaped(value: &[u8], escape: impl Fn(u8) -> Option<String>) -> Vec<u8> {
    value.iter().flat_map(|byte| escape(*byte).map_or(vec![*byte], String::into_bytes)).collect()
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use sandbox_protocol::Variables;

    use super::*;

    fn forwarding(value: &str) -> Forwarded {
        let overrides = Variables(vec![("T".into(), value.into())]);
        Forwarded::of(&Exec { overrides, forwarded: vec!["T".into()], ..Exec::default() }, b"$T")
    }

    fn bash(script: &[u8], value: &str) -> Vec<u8> {
        let script: &std::ffi::OsStr = std::os::unix::ffi::OsStrExt::from_bytes(script);
        Command::new("bash").arg("-c").arg(script).env("T", value).output().unwrap().stdout
    }

    #[test]
    fn a_sample_of_both_stored_references_is_filled_in() {
        let mut statement = Text(b"declare -- A=\"\0T\0 \0T=2bb8\0\"".into());
        forwarding("secret").fill_in(&mut statement).unwrap();
        assert_eq!(statement.0, b"declare -- A=\"secret secret\"");
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn what_bash_made_of_one_value_comes_back_with_another(
            old in "secret[a-z '\"$`\\\\\n\t\x01é!]{0,8}", new in "[a-z '\"$`\\\\\n\t\x01é!]{0,8}",
        ) {
            let mut statement = Text(bash(br#"A="<$T>"; declare -p A"#, &old));
            forwarding(&old).conceal(&mut statement);
            prop_assert!(!String::from_utf8_lossy(&statement.0).contains("secret"));
            prop_assert_eq!(Forwarded::default().fill_in(&mut statement.clone()), Err("T".into()));
            prop_assert_eq!(forwarding(&old).fill_in(&mut statement.clone()), Ok(()));
            prop_assert_eq!(forwarding("another").fill_in(&mut statement.clone()), Err("T".into()));
            forwarding(&old).unpin(&mut statement);
            forwarding(&new).fill_in(&mut statement).unwrap();
            let shown = bash(&[&statement.0[..], br#"printf %s "$A""#].concat(), "");
            prop_assert_eq!(shown, format!("<{new}>").into_bytes());
        }

        #[test]
        fn a_log_is_masked_however_it_is_cut(text in "(sec|secret|ret|s| |\n){0,20}", piece in 1..9usize) {
            let mask = forwarding("secret").mask();
            let mut masked: Vec<u8> = text.as_bytes().chunks(piece).flat_map(|piece| mask.push(piece)).collect();
            masked.extend(mask.finish());
            prop_assert_eq!(masked, text.replace("secret", "<hidden>").into_bytes());
        }
    }
}
