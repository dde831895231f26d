//! A Dockerfile's stages, and which of them its target needs. All that cannot be built is refused here, before any step runs.

use std::collections::{BTreeMap, BTreeSet};

use super::Build;
use super::instructions::{self, Instruction, Kind, USE_AN_ENGINE};
use super::lines;
use super::steps::{Globals, ImageDraft, StageState};
use crate::runtime::hardware::{Cpu, Platform};
use crate::settings::expansion::{Syntax, expand};
use crate::settings::{Input, Value};
use crate::{Error, Result};

/// The name of the image that has no file.
pub const SCRATCH: &str = "scratch";

/// What a stage starts from, or a `COPY --from` reads.
#[derive(Debug, Clone, PartialEq)]
pub enum Origin {
    /// An earlier stage, by its number.
    Stage(usize),
    Image(String),
}

#[derive(Debug, Clone)]
pub struct Stage {
    /// Its `FROM`.
    pub from: Instruction,
    pub origin: Origin,
    /// Each with what it copies from, if that is not the context.
    pub instructions: Vec<(Instruction, Option<Origin>)>,
    name: Option<String>,
}

#[derive(Debug, Clone)]
pub struct BuildPlan {
    /// The stages that the target needs, by their numbers. The last is the target.
    pub stages: BTreeMap<usize, Stage>,
    pub globals: Globals,
}

impl BuildPlan {
    /// Reads a Dockerfile's `text`. `cpu` is this machine's, as Rust names it.
    pub fn read(text: &str, build: &Build, cpu: &str) -> Result<Self> {
        let at = |(line, error)| build.at_line(line, error);
        let escape = read_directives(text).map_err(at)?;
        let native: Platform = cpu.parse()?;
        let target = build.platform.clone().unwrap_or(native.clone());
        let arguments = platform_arguments("BUILD", &native)
            .chain(platform_arguments("TARGET", &target))
            .collect();
        let globals = Globals { escape, arguments, given: build.args.clone() };
        let mut plan = Self { stages: BTreeMap::new(), globals };
        for line in lines::logical_lines(text, escape).map_err(at)? {
            let number = line.number;
            let added = instructions::parse(line, escape).and_then(|it| plan.add(it, target.cpu()));
            added.map_err(|error| build.at_line(number, error))?;
        }
        plan.keep_what_is_needed(build.target.as_deref()).map_err(|error| error.within(build))?;
        for stage in plan.stages.values() {
            let mut state = StageState::on(ImageDraft::default());
            for (instruction, _) in &stage.instructions {
                state
                    .apply(&plan.globals, instruction)
                    .map_err(|error| build.at_line(instruction.line, error))?;
            }
        }
        Ok(plan)
    }

    /// How many instructions it carries out.
    pub fn length(&self) -> usize {
        self.stages.values().map(|stage| 1 + stage.instructions.len()).sum()
    }

    fn with_globals(&self, text: &str) -> Result<String> {
        expand(text, Syntax::Dockerfile(self.globals.escape), &|name| {
            Ok(self.globals.arguments.get(name).cloned())
        })
    }

    fn add(&mut self, instruction: Instruction, cpu: Option<Cpu>) -> Result<()> {
        let current = self.stages.len().checked_sub(1);
        match (&instruction.kind, current) {
            (Kind::From { image, name }, _) => {
                let platform =
                    instruction.flag("platform").map(|it| self.with_globals(it)).transpose()?;
                if let Some(platform) = platform.filter(|it| !it.is_empty())
                    && platform.parse::<Platform>()?.excludes(cpu.as_ref())
                {
                    let message =
                        format!("this stage is for {platform}, and the build for another CPU");
                    return Err(Error::unsupported(
                        message,
                        "build all of it for that, with {set platform}",
                    ));
                }
                let (origin, name) =
                    (self.origin(&self.with_globals(image)?, self.stages.len())?, name.clone());
                self.stages.insert(
                    self.stages.len(),
                    Stage { from: instruction, origin, instructions: Vec::new(), name },
                );
            }
            (Kind::Arg(arguments), None) => {
                for (name, default) in arguments {
                    let default = default.as_ref().map(|it| self.with_globals(it)).transpose()?;
                    if let Some(value) = self.globals.given.get(name).cloned().or(default) {
                        self.globals.arguments.insert(name.clone(), value);
                    }
                }
            }
            (_, None) => {
                return Err(Error::invalid(
                    "only ARG may come before the first FROM",
                    "add a FROM above it",
                ));
            }
            (_, Some(current)) => {
                let source = |name: &str| match name.parse() {
                    Ok(number) if number < current => Ok(Origin::Stage(number)),
                    Ok(_) => Err(Error::invalid(
                        format!("there is no stage {name} before this one"),
                        "stages count from 0",
                    )),
                    Err(_) => self.origin(&self.with_globals(name)?, current),
                };
                let source = instruction.flag("from").map(source).transpose()?;
                self.stages
                    .entry(current)
                    .and_modify(|stage| stage.instructions.push((instruction, source)));
            }
        }
        Ok(())
    }

    /// What `name` means in the stage with the number `asking`.
    fn origin(&self, name: &str, asking: usize) -> Result<Origin> {
        if let Some(number) = self.stage_named(name).filter(|number| *number < asking) {
            return Ok(Origin::Stage(number));
        }
        // A stranger's Dockerfile may not name a file of the host's.
        let no_path = |_: &str| {
            Err(Error::invalid(
                format!("{name:?} is not the name of an image"),
                "name an image or an earlier stage",
            ))
        };
        let input =
            Input { value: &Value::Text(name.into()), resolve: &no_path, here: &|| no_path("") };
        input.image().map(|image| Origin::Image(image.0)).map_err(|error| error.within("the image"))
    }

    fn stage_named(&self, name: &str) -> Option<usize> {
        let has_it =
            |stage: &Stage| stage.name.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(name));
        self.stages.iter().rfind(|(_, stage)| has_it(stage)).map(|(number, _)| *number)
    }

    fn keep_what_is_needed(&mut self, target: Option<&str>) -> Result<()> {
        let last = match target {
            Some(name) => self.stage_named(name).ok_or_else(|| {
                Error::invalid(format!("it has no stage {name:?}"), "name one that has `AS`")
            })?,
            None => self.stages.len().checked_sub(1).ok_or_else(|| {
                Error::invalid("it has no FROM", "check that this is a Dockerfile")
            })?,
        };
        let mut needed = BTreeSet::from([last]);
        for (number, stage) in self.stages.iter().rev() {
            if !needed.contains(number) {
                continue;
            }
            for origin in stage
                .instructions
                .iter()
                .filter_map(|(_, from)| from.as_ref())
                .chain([&stage.origin])
            {
                if let Origin::Stage(earlier) = origin {
                    needed.insert(*earlier);
                }
            }
        }
        self.stages.retain(|number, _| needed.contains(number));
        Ok(())
    }
}

/// Checks the directives at the top, and gives the escape character.
fn read_directives(text: &str) -> Result<char, (usize, Error)> {
    let is_dockers =
        |frontend: &str| frontend.trim_start_matches("docker.io/").starts_with("docker/dockerfile");
    if let Some((line, frontend)) =
        lines::directive(text, "syntax").filter(|(_, it)| !is_dockers(it))
    {
        return Err((
            line,
            Error::unsupported(
                format!("the native runtime does not take the syntax {frontend}"),
                USE_AN_ENGINE,
            ),
        ));
    }
    match lines::directive(text, "escape") {
        None | Some((_, "\\")) => Ok('\\'),
        Some((_, "`")) => Ok('`'),
        Some((line, other)) => {
            Err((line, Error::invalid(format!("{other:?} is no escape character"), "use \\ or `")))
        }
    }
}

fn platform_arguments(prefix: &str, platform: &Platform) -> impl Iterator<Item = (String, String)> {
    let whole = platform.to_string();
    let mut parts = whole.split('/').map(String::from).chain(std::iter::repeat(String::new()));
    let values = ["OS", "ARCH", "VARIANT"].map(|name| (name, parts.next().unwrap_or_default()));
    values
        .into_iter()
        .chain([("PLATFORM", whole)])
        .map(move |(name, value)| (format!("{prefix}{name}"), value))
}
