//! A copy and a mount of a repository with 20,000 files, of which one changes.

use std::borrow::BorrowMut;
use std::process::Command;
use std::time::Instant;

use super::{Bench, IMAGE, Row, Samples};
use crate::Result;
use crate::fixture::Fixture;
use crate::lab::read;

const ROUNDS: usize = 21;
const COPIES: usize = 3;
const COMMANDS: usize = 300;

/// A committed and packed repository in a fixture's directory `project`.
pub struct Project(pub Fixture);

impl Project {
    /// It has `dirs` directories, each with a hundred files of text.
    pub fn new(bench: &Bench, dirs: usize, env: &[(&str, &str)]) -> Result<Self> {
        let project = Self(bench.empty_fixture("git", env)?);
        for dir in 0..dirs {
            let path = project.0.dir.join(format!("project/{}/{dir}", dir % 20));
            std::fs::create_dir_all(&path)?;
            for file in 0..100 {
                let lines = (0..40).map(|line| format!("line {line} of the file {dir}/{file}\n"));
                std::fs::write(path.join(format!("{file}.txt")), lines.collect::<String>())?;
            }
        }
        // Git compares the content of a file that is as new as its index.
        let commit = "git init -q; sleep 1; git add .; git -c gc.auto=0 -c user.name=a -c user.email=a@b commit -qm first; git gc -q";
        read(&mut project.program("sh", &["-ec", commit]))?;
        Ok(project)
    }

    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>, arguments: &[&str]) -> Command {
        let mut command = self.0.program(program, arguments);
        command.current_dir(self.0.dir.join("project"));
        command
    }

    pub fn sandbox(&self, arguments: &[&str]) -> Command {
        self.program(&self.0.binary, arguments)
    }

    /// The peak memory of a call and of the programs that it runs, in MiB.
    fn memory(&self, arguments: &[&str]) -> Result<f64> {
        let mut command = self.program("/usr/bin/time", &["-f", "%M", "-o", "../peak"]);
        read(command.arg(&self.0.binary).args(arguments))?;
        Ok(std::fs::read_to_string(self.0.dir.join("peak"))?.trim().parse::<f64>()? / 1024.0)
    }
}

pub fn millis(mut command: impl BorrowMut<Command>) -> Result<f64> {
    let started = Instant::now();
    read(command.borrow_mut()).map(|_| started.elapsed().as_secs_f64() * 1000.0)
}

/// What one repository measured: times in milliseconds, and the memory in MiB.
#[derive(Default)]
struct Figures {
    git_diff: Samples,
    diff: Samples,
    apply: Samples,
    sync: Samples,
    cp: Samples,
    /// A first command with a copy, less one with none.
    copy: Samples,
    memory: f64,
}

impl Figures {
    fn ours(&self) -> [f64; 4] {
        [&self.diff, &self.apply, &self.sync, &self.copy].map(Samples::median)
    }
}

fn on_a_copy(bench: &Bench, dirs: usize, env: &[(&str, &str)]) -> Result<Figures> {
    let (project, mut figures) = (Project::new(bench, dirs, env)?, Figures::default());
    // Nothing is deleted meanwhile, since ext4 is then slow to give out inodes.
    for round in 0..COPIES {
        let first = |command| read(&mut project.program("sync", &[])).and_then(|_| millis(command));
        let (copy, empty) = (format!("copy{round}"), format!("empty{round}"));
        figures.cp.0.push(first(project.program("cp", &["-a", ".", &format!("../{copy}")]))?);
        let with = first(project.sandbox(&["exec", "--task", &copy, "--copy-cwd", "true"]))?;
        figures.copy.0.push(with - first(project.sandbox(&["exec", "--task", &empty, "true"]))?);
    }
    figures.memory = project.memory(&["exec", "--copy-cwd", "true"])?;
    read(&mut project.program("sync", &[]))?;
    let change = || read(&mut project.sandbox(&["exec", "echo more >>0/0/0.txt"]));
    for _ in 0..ROUNDS {
        change()?;
        figures.diff.0.push(millis(project.sandbox(&["diff"]))?);
        figures.apply.0.push(millis(project.sandbox(&["apply"]))?);
        figures.git_diff.0.push(millis(project.program("git", &["diff"]))?);
        read(&mut project.sandbox(&["sync"]))?;
        std::thread::sleep(std::time::Duration::from_millis(50));
        read(&mut project.sandbox(&["sync"]))?;
        figures.sync.0.push(millis(project.sandbox(&["sync"]))?);
    }
    change()?;
    for verb in ["diff", "apply", "sync"] {
        figures.memory = figures.memory.max(project.memory(&[verb])?);
    }
    Ok(figures)
}

/// The medians of `exec true` in a mounted repository, and with no mount.
fn in_a_mount(bench: &Bench, env: &[(&str, &str)]) -> Result<[f64; 2]> {
    let project = Project::new(bench, 200, env)?;
    let mut samples: [Samples; 2] = Default::default();
    for _ in 0..COMMANDS {
        samples[0].0.push(millis(project.sandbox(&["exec", "--mount-cwd", "true"]))?);
        samples[1].0.push(millis(project.sandbox(&["exec", "--task", "plain", "true"]))?);
    }
    Ok(samples.map(|samples| samples.median()))
}

pub fn measure(bench: &Bench) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    let docker = [("SANDBOX_IMAGE", IMAGE)];
    for (runtime, env, files) in
        [("native", &[][..], 20), ("Docker", &docker, 20), ("native", &[], 200)]
    {
        let figures = on_a_copy(bench, 10 * files, env)?;
        let [diff, apply, sync, copy] = figures.ours();
        let of = format!("of {files},000 files, {runtime}");
        for (what, time) in [("`diff`", diff), ("`apply`", apply), ("an idle `sync`", sync)] {
            let times = [time, figures.git_diff.median()];
            rows.push(Row::times(format!("{what} {of}"), "`git diff`", times));
        }
        rows.push(Row::times(format!("a copy {of}"), "`cp -a`", [copy, figures.cp.median()]));
        rows.push(Row::figure("their peak memory", format!("{:.0} MiB", figures.memory)));
    }
    let what = "`exec true` in a mounted repository, native";
    rows.push(Row::times(what, "with no mount", in_a_mount(bench, &[])?));
    Ok(rows)
}
