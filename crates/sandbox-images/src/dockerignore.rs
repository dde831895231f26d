//! Which files of a build's context are left out.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use sandbox_domain::build::Build;
use sandbox_fs::sources::{self, Wildcard};

const MAX_SIZE: u64 = 1 << 20;

/// The patterns, each with whether it is an exception.
pub struct Ignored(Vec<(Wildcard, bool)>);

impl Ignored {
    /// Reads the file that is named for the Dockerfile, or else the context's `.dockerignore`.
    pub fn of(build: &Build) -> io::Result<Self> {
        let mut own = build.dockerfile.clone().into_os_string();
        own.push(".dockerignore");
        let Some(path) = [own.into(), build.context.join(".dockerignore")]
            .into_iter()
            .find(|it: &PathBuf| it.is_file())
        else {
            return Ok(Self(Vec::new()));
        };
        let read = || {
            let mut bytes = Vec::new();
            if std::fs::File::open(&path)?.take(MAX_SIZE + 1).read_to_end(&mut bytes)? as u64
                > MAX_SIZE
            {
                return Err(io::Error::other("it is over the limit of 1 MiB"));
            }
            Self::parse(&encoding_rs::UTF_8.decode(&bytes).0)
        };
        read().map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))
    }

    fn parse(text: &str) -> io::Result<Self> {
        let lines = text.split(['\r', '\n']).filter(|line| !line.starts_with('#')).map(str::trim);
        let pattern = |line: &str| {
            let (text, is_exception) =
                line.strip_prefix('!').map_or((line, false), |rest| (rest.trim(), true));
            let cleaned = PathBuf::from_iter(sources::names_in(text.as_ref()));
            Ok((Wildcard::new(&cleaned.to_string_lossy())?, is_exception))
        };
        lines.filter(|line| !line.is_empty()).map(pattern).collect::<io::Result<_>>().map(Self)
    }

    /// Whether the last pattern that matches `path`, or a directory above it, leaves it out.
    pub fn has(&self, path: &Path) -> bool {
        let matches = |pattern: &Wildcard| {
            path.ancestors().any(|it| it != Path::new("") && pattern.matches(it))
        };
        self.0
            .iter()
            .rfind(|(pattern, _)| matches(pattern))
            .is_some_and(|(_, is_exception)| !is_exception)
    }

    /// Whether something in a directory that is left out may be taken all the same.
    pub fn has_exceptions(&self) -> bool {
        self.0.iter().any(|(_, is_exception)| *is_exception)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_match_decides_and_a_name_counts_only_from_the_top() {
        let ignored =
            Ignored::parse("# note\r\n/build/\r\n*.md\r\n !README.md \r\n**/*.pyc\r\n").unwrap();
        for path in ["build", "build/a/b", "a.md", "x.pyc", "src/x.pyc"] {
            assert!(ignored.has(path.as_ref()), "{path}");
        }
        for path in ["src/build", "docs/a.md", "README.md", "# note"] {
            assert!(!ignored.has(path.as_ref()), "{path}");
        }
    }
}
