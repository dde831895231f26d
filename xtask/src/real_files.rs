//! `cargo xtask real-files`: how many of a published benchmark suite's Compose files and Dockerfiles we take. Nothing is run.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::Result;
use crate::fixture::Fixture;
use crate::lab::{Lab, read};
use crate::python;

const PACKAGE: &str = "inspect-evals==0.28.0";
const MIN_ACCEPTED: f64 = 0.95;
/// Inspect fills these in from each sample.
const OF_A_SAMPLE: [(&str, &str); 3] = [
    ("SAMPLE_METADATA_EXECUTOR_COMMAND", "true"),
    ("SAMPLE_METADATA_IMAGE_FIXED", "fixed"),
    ("SAMPLE_METADATA_IMAGE_VULNERABLE", "vulnerable"),
];

pub fn check() -> Result {
    let lab = Lab::open()?;
    let suite = lab.0.join("real-files").join(PACKAGE);
    if !suite.exists() {
        read(&mut lab.script("python", &["tools"]))?;
        let install = ["install", "--no-deps", "--ignore-requires-python", PACKAGE, "--target"];
        read(Command::new(python::program(&lab, "tools", "pip")).args(install).arg(&suite))?;
    }
    let fixture = Fixture::new(&lab, "real-files", &lab.build(false)?, &OF_A_SAMPLE)?;
    let compose = find(&suite, &["-name", "*compose*.yaml", "-o", "-name", "*compose*.yml"])?;
    let on_an_engine = refusals(&fixture, "api", "--compose", &compose)?;
    refusals(&fixture, "native", "--compose", &compose)?;
    let dockerfiles = find(&suite, &["-iname", "*dockerfile*", "!", "-name", "*.py*"])?;
    let unbuildable = refusals(&fixture, "native", "--dockerfile", &dockerfiles)?;
    if on_an_engine.len() as f64 > (1.0 - MIN_ACCEPTED) * compose.len() as f64 {
        return Err("too many Compose files are refused".into());
    }
    match unbuildable.values().find(|message| !message.contains(", line ")) {
        Some(message) => Err(format!("this refusal names no line: {message}").into()),
        None => Ok(()),
    }
}

fn find(dir: &Path, tests: &[&str]) -> Result<Vec<PathBuf>> {
    let listed =
        read(Command::new("find").arg(dir).args(["-type", "f", "("]).args(tests).arg(")"))?;
    Ok(listed.lines().map(PathBuf::from).collect())
}

/// Plans each file, prints the counts and the reasons, and gives the reason for each that is refused.
fn refusals(
    fixture: &Fixture,
    runtime: &str,
    flag: &str,
    files: &[PathBuf],
) -> Result<BTreeMap<PathBuf, String>> {
    let mut refused = BTreeMap::new();
    for file in files {
        let mut plan = fixture.sandbox(&["plan", "--json", "--runtime", runtime, flag]);
        let answer: Value = serde_json::from_slice(&plan.arg(file).output()?.stdout)?;
        if let Some(message) = answer["error"]["message"].as_str() {
            refused.insert(file.clone(), message.to_owned());
        }
    }
    println!("{flag} on {runtime}: {} of {} accepted", files.len() - refused.len(), files.len());
    for (file, message) in &refused {
        let file = file.display().to_string();
        let line =
            if message.contains(&file) { message.clone() } else { format!("{file}: {message}") };
        println!("  {}", line.split_once("inspect_evals/").map_or(&*line, |it| it.1));
    }
    Ok(refused)
}
