//! An agent as data: one `[agents.NAME]` of a settings file.

use std::collections::{BTreeMap, BTreeSet};

use super::preferences::UserFile;
use crate::network::hostnames::Pattern;
use crate::network::rule_set::RuleSet;
use crate::network::rules::{Rule, SecretUse};
use crate::settings::environment::{EnvName, Variables};
use crate::settings::{Input, Value};
use crate::state::identity::is_plain;
use crate::{Error, ErrorKind, Result};

const FIELDS: &str =
    "command, env, secrets, base_url, allow, quiet_hosts, files, omit, prepare, install and login";

/// The agents that are known, by name.
#[derive(Debug, Clone, Default)]
pub struct Agents(BTreeMap<String, Agent>);

#[derive(Debug, Clone, Default)]
pub struct Agent {
    /// Empty for a program that has no entry.
    pub name: String,
    pub command: AgentCommand,
    pub env: Variables,
    /// It needs at least one of these. The first is the model's key.
    pub secrets: Vec<SecretUse>,
    /// The variable that may name another server than the first secret's host.
    pub base_url: Option<EnvName>,
    pub allow: RuleSet<Rule>,
    /// The hosts that it tries by itself, and whose refusal is not worth reporting.
    pub quiet_hosts: BTreeSet<Pattern>,
    pub files: Vec<UserFile>,
    /// The keys to leave out of those of its files that are JSON or TOML.
    pub omit: Vec<String>,
    /// A script that runs inside before each start.
    pub prepare: String,
    /// How to install it, and how to get a key, for errors.
    pub install: String,
    pub login: String,
}

#[derive(Debug, Clone, PartialEq)]
pub enum AgentCommand {
    Words(Vec<String>),
    /// A line of shell, which may use variables.
    Line(String),
}

impl Default for AgentCommand {
    fn default() -> Self {
        Self::Words(Vec::new())
    }
}

impl Agents {
    /// Reads the table `agents`. An entry for an agent that is known changes only the fields that it has.
    pub fn read(&mut self, table: &Value) -> Result<()> {
        for (name, entry) in fields(table).map_err(|error| error.within("agents"))? {
            let new = || Agent { name: name.clone(), ..Agent::default() };
            let agent = self.0.entry(name.clone()).or_insert_with(new);
            agent.read(entry).map_err(|error| error.within(format_args!("agents.{name}")))?;
        }
        Ok(())
    }

    pub fn get(&self, name: &str) -> Result<&Agent> {
        self.0.get(name).ok_or_else(|| {
            let known = Vec::from_iter(self.0.keys().map(String::as_str)).join(", ");
            let message = format!("there is no agent {name:?}; those there are: {known}");
            let hint = "add one as [agents.NAME] in your settings file, or put -- before any other program";
            Error::new(ErrorKind::NotFound, message, hint)
        })
    }

    /// The names of their programs.
    pub fn programs(&self) -> impl Iterator<Item = &str> {
        self.0.values().filter_map(Agent::program)
    }
}

fn fields(value: &Value) -> Result<&[(String, Value)]> {
    match value {
        Value::Table(fields) => Ok(fields),
        _ => Err(Error::invalid(
            "it is not a table",
            "write it as [agents.NAME], with its fields below",
        )),
    }
}

impl Agent {
    /// Any program, with no key, hosts or files of its own.
    pub fn of_program(program: &str) -> Self {
        Self { command: AgentCommand::Words(vec![program.into()]), ..Self::default() }
    }

    /// The first word of its command, unless that is a path or needs a shell to read it.
    pub fn program(&self) -> Option<&str> {
        let first = match &self.command {
            AgentCommand::Words(words) => words.first()?,
            AgentCommand::Line(line) => line
                .split_whitespace()
                .find(|word| *word != "exec")
                .filter(|it| it.chars().all(is_plain))?,
        };
        (!first.contains('/')).then_some(first)
    }

    fn read(&mut self, entry: &Value) -> Result<()> {
        if !self.name.starts_with(|c: char| c.is_ascii_alphanumeric())
            || !self.name.chars().all(is_plain)
        {
            return Err(Error::invalid(
                "that is no name for an agent",
                "use letters, digits, `_`, `.` and `-`",
            ));
        }
        for (key, value) in fields(entry)? {
            self.read_field(key, value).map_err(|error| error.within(key))?;
        }
        if self.command == AgentCommand::default() {
            return Err(Error::invalid(
                "it has no `command`",
                r#"add one, such as command = ["aider", "--yes"]"#,
            ));
        }
        let mut names = self.secrets.iter().map(|secret| &secret.name);
        if let Some(name) = names.find(|name| self.env.contains_key(name)) {
            let message = format!("{} is both in `env` and a secret", name.as_str());
            return Err(Error::invalid(
                message,
                "keep it out of `env`, which the sandbox can read",
            ));
        }
        Ok(())
    }

    fn read_field(&mut self, key: &str, value: &Value) -> Result<()> {
        let no_path = || Err(Error::invalid("it takes no path", "leave that out"));
        let input = Input { value, resolve: &|_| no_path(), here: &no_path };
        match key {
            "command" if matches!(value, Value::List(_)) => {
                let words = input.texts()?;
                words
                    .first()
                    .map(|first| Value::Text(first.clone()).word().map(drop))
                    .transpose()?;
                self.command = AgentCommand::Words(words);
            }
            "command" => self.command = AgentCommand::Line(value.word()?.into()),
            "env" => self.env.extend(input.variables()?),
            "secrets" => self.secrets = input.parsed_entries()?,
            "base_url" => self.base_url = Some(value.parse()?),
            "allow" => self.allow = input.parsed_words()?,
            "quiet_hosts" => self.quiet_hosts = input.parsed_words()?,
            "files" => self.files = input.parsed_entries()?,
            "omit" => self.omit = input.texts()?,
            "prepare" => self.prepare = input.script()?,
            "install" => self.install = value.text()?.into(),
            "login" => self.login = value.text()?.into(),
            _ => {
                return Err(Error::invalid(
                    "there is no such field",
                    format!("the fields are {FIELDS}"),
                ));
            }
        }
        Ok(())
    }
}
