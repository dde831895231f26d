//! A `NAME=value` file on the host.

use std::path::PathBuf;

use sandbox_domain::Result;
use sandbox_domain::mounts::host_paths::PathKind;
use sandbox_domain::mounts::layout::ProtectedPaths;
use sandbox_domain::settings::env_file::{ParsedEnvFile, parse};

use super::paths::PathResolver;
use super::text_file;
use crate::host::trace_path;

#[derive(Clone)]
pub struct EnvFile {
    pub path: PathBuf,
    /// Whether it may be missing, and a bad line spoils only its own variable, as with Hermes Agent's.
    pub lenient: bool,
}

impl EnvFile {
    /// Adds its real path to those that no sandbox may read, if it is a regular file.
    pub fn protect(&self, protected: &mut ProtectedPaths) -> Result<()> {
        let trace = trace_path(&self.path)?;
        if trace.kind() == Some(PathKind::File) && !protected.env_files.contains(&trace.real) {
            protected.env_files.push(trace.real);
        }
        Ok(())
    }

    pub fn read(&self, resolver: &PathResolver<'_>) -> Result<ParsedEnvFile> {
        if !self.lenient {
            return parse(&text_file::read(&self.path, resolver)?, &self.path, false);
        }
        if trace_path(&self.path)?.kind() != Some(PathKind::File) {
            return Ok(ParsedEnvFile::default());
        }
        parse(&text_file::read_lossily(&self.path, resolver)?.0, &self.path, true)
    }
}
