//! Asking the host's git what it ignores, with one process for any number of questions.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Stdio};

use sandbox_domain::Result;

use super::command::words;
use super::on_host::GitOnHost;

/// A pipe holds this much, so git can read all of a batch before we read its answers.
const MAX_BATCH: usize = 8 << 10;

pub struct CheckIgnore {
    git: GitOnHost,
    child: Child,
    answers: Option<BufReader<ChildStdout>>,
}

impl CheckIgnore {
    pub fn start(git: &GitOnHost) -> Result<Self> {
        let arguments =
            ["check-ignore", "--no-index", "--stdin", "-z", "--verbose", "--non-matching"];
        let mut child = git.spawn(&words(&arguments), Stdio::piped())?;
        Ok(Self { git: git.clone(), answers: child.stdout.take().map(BufReader::new), child })
    }

    /// Whether each path is ignored. A directory that is not on the disk ends in `/`.
    pub fn ask(&mut self, paths: &[Vec<u8>]) -> Result<Vec<bool>> {
        self.exchange(paths).map_err(|_| {
            let mut reason = Vec::new();
            drop((self.child.stdin.take(), self.answers.take()));
            // With no reason, the error still names the repository.
            let _ =
                self.child.stderr.take().map(|stderr| stderr.take(2000).read_to_end(&mut reason));
            self.git.refusal(&reason)
        })
    }

    fn exchange(&mut self, paths: &[Vec<u8>]) -> io::Result<Vec<bool>> {
        let (Some(questions), Some(answers)) = (&mut self.child.stdin, &mut self.answers) else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        let mut ignored = Vec::with_capacity(paths.len());
        while ignored.len() < paths.len() {
            let (mut batch, mut asked) = (Vec::new(), 0);
            for path in paths[ignored.len()..].iter() {
                if batch.len() > MAX_BATCH {
                    break;
                }
                // With the dot, a name that starts with `:` is no magic word.
                batch.extend([b"./", &path[..], b"\0"].concat());
                asked += 1;
            }
            questions.write_all(&batch)?;
            for _ in 0..asked {
                let mut fields: [Vec<u8>; 4] = Default::default();
                for field in &mut fields {
                    answers.read_until(0, field)?;
                    field.pop().ok_or(io::ErrorKind::UnexpectedEof)?;
                }
                let [_, _, pattern, path] = fields;
                // To git, `dir/` also names an empty name in that directory, which `dir/*` matches.
                let is_of_content = path.ends_with(b"/") && pattern.ends_with(b"*");
                ignored.push(!matches!(pattern[..], [] | [b'!', ..]) && !is_of_content);
            }
        }
        Ok(ignored)
    }
}

impl Drop for CheckIgnore {
    fn drop(&mut self) {
        // It changes nothing, so how it ends cannot matter.
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
