//! A copy and a mount of a repository with 20,000 files, of which one changes.

use std::process::Command;
use std::time::Instant;

use super::{Bench, IMAGE, Samples, Verdict};
use crate::Result;
use crate::compat::build_last_release;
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
        let project = Self(Fixture::new(&bench.lab, "git", &bench.binary, env)?);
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

pub fn millis(mut command: Command) -> Result<f64> {
    let started = Instant::now();
    read(&mut command).map(|_| started.elapsed().as_secs_f64() * 1000.0)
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

/// The medians of `exec true` in a mounted repository, by today's binary and by the last release's.
fn in_a_mount(bench: &Bench, env: &[(&str, &str)]) -> Result<[f64; 2]> {
    let (project, old) = (Project::new(bench, 200, env)?, build_last_release(&bench.lab)?);
    let mut samples: [Samples; 2] = Default::default();
    for _ in 0..COMMANDS {
        for ((binary, task), samples) in
            [(&bench.binary, "new"), (&old, "old")].iter().zip(&mut samples)
        {
            let arguments = ["exec", "--task", task, "--network", "off", "--mount-cwd", "true"];
            samples.0.push(millis(project.program(binary, &arguments))?);
        }
    }
    Ok(samples.map(|samples| samples.median()))
}

pub fn ratio(measure: &str, target: &'static str, limit: f64, [ours, peer]: [f64; 2]) -> Verdict {
    let found = format!("{:.2} × ({ours:.1} against {peer:.1} ms)", ours / peer);
    Verdict::new(measure, target, found, ours <= peer * limit)
}

pub fn measure(bench: &Bench) -> Result<Vec<Verdict>> {
    let mut verdicts = Vec::new();
    let mut native = None;
    for (runtime, env) in [("native", &[][..]), ("Docker", &[("SANDBOX_IMAGE", IMAGE)])] {
        let figures = on_a_copy(bench, 200, env)?;
        let [diff, apply, sync, copy] = figures.ours();
        for (what, time) in [("`diff`", diff), ("`apply`", apply), ("an idle `sync`", sync)] {
            let measure = format!("{what}, {runtime}, against `git diff`");
            verdicts.push(ratio(&measure, "at most 2 ×", 2.0, [time, figures.git_diff.median()]));
        }
        let measure = format!("a copy, {runtime}, against `cp -a`");
        verdicts.push(ratio(&measure, "at most 1.5 ×", 1.5, [copy, figures.cp.median()]));
        let measure = format!("a command in a mount, {runtime}, against the last release");
        verdicts.push(ratio(&measure, "at most 1.1 ×", 1.1, in_a_mount(bench, env)?));
        native.get_or_insert(figures);
    }
    let (small, large) = (native.unwrap_or_default(), on_a_copy(bench, 2000, &[])?);
    let growth: Vec<_> =
        large.ours().iter().zip(small.ours()).map(|(large, small)| large / small).collect();
    let found: Vec<_> = growth.iter().map(|growth| format!("{growth:.1} ×")).collect();
    let measure = "`diff`, `apply`, `sync` and a copy, native, with ten times the files";
    let is_met = growth.iter().all(|growth| *growth <= 10.0);
    let found =
        format!("{}; `cp -a` {:.1} ×", found.join(", "), large.cp.median() / small.cp.median());
    verdicts.push(Verdict::new(measure, "at most 10 ×", found, is_met));
    let found =
        format!("{:.0} MiB; {:.0} MiB with ten times the files", small.memory, large.memory);
    verdicts.push(Verdict::new("their peak memory", "under 100 MiB", found, large.memory < 100.0));
    Ok(verdicts)
}
