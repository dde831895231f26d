//! The script that starts an agent, and the title of its job.

use super::entry::{Agent, AgentCommand};
use crate::state::identity::{digest, is_plain};

/// A job's title is cut after 200 bytes.
const MAX_TITLE: usize = 160;

impl Agent {
    /// The script that runs it with `arguments`. `quote` appends a word for the shell.
    pub fn script(&self, arguments: &[Vec<u8>], quote: fn(&[u8], &mut Vec<u8>)) -> Vec<u8> {
        let mut script = Vec::new();
        if !self.prepare.is_empty() {
            let failed =
                "echo 'sandbox: `prepare` failed, so the agent was not started' >&2; exit 125";
            let prepare = format!("(\n{}\n) </dev/null >&2 || {{ {failed}; }}\n", self.prepare);
            script.extend(prepare.into_bytes());
        }
        script.extend(b"exec");
        let words = match &self.command {
            AgentCommand::Words(words) => words.clone(),
            AgentCommand::Line(line) => {
                ["sh", "-c", &format!("{} \"$@\"", line.trim_end()), "sh"].map(String::from).into()
            }
        };
        for word in words.iter().map(String::as_bytes).chain(arguments.iter().map(Vec::as_slice)) {
            script.push(b' ');
            quote(word, &mut script);
        }
        script
    }

    /// Its name, or else its program.
    fn label(&self) -> &str {
        match &self.command {
            AgentCommand::Words(words) if self.name.is_empty() => {
                words.first().map_or("", String::as_str)
            }
            _ => &self.name,
        }
    }

    /// What its job is listed as. Two starts have the same title only if they have the same `arguments`.
    pub fn title(&self, arguments: &[Vec<u8>]) -> String {
        let show = |word: &Vec<u8>| match String::from_utf8_lossy(word) {
            word if !word.is_empty() && word.chars().all(is_plain) => format!(" {word}"),
            word => format!(" {word:?}"),
        };
        let title = self.label().to_owned() + &arguments.iter().map(show).collect::<String>();
        if title.len() <= MAX_TITLE {
            return title;
        }
        format!(
            "{}… {}",
            &title[..title.floor_char_boundary(MAX_TITLE)],
            digest(&[title.as_bytes()])
        )
    }

    /// Whether a start with `arguments` means the running job of this title. With none, it means any of this agent's.
    pub fn returns_to(&self, arguments: &[Vec<u8>], title: &str) -> bool {
        title == self.title(arguments)
            || (arguments.is_empty()
                && !self.name.is_empty()
                && title.split(' ').next() == Some(&self.name))
    }
}
