//! The stopwatch of `cargo xtask bench`. It prints each duration in milliseconds, as JSON.
//!
//! `timings COUNT PAUSE_MS` times `true` through the library, in the sandbox that the environment
//! describes. `timings COUNT PAUSE_MS PROGRAM…` times a whole process instead.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// This process's resident KiB and open descriptors.
fn footprint() -> Result<(u64, usize)> {
    let pages: u64 = std::fs::read_to_string("/proc/self/statm")?
        .split(' ')
        .nth(1)
        .unwrap_or_default()
        .parse()?;
    Ok((pages * 4, std::fs::read_dir("/proc/self/fd")?.count()))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [count, pause, program @ ..] = &arguments[..] else {
        return Err("usage: timings COUNT PAUSE_MS [PROGRAM…]".into());
    };
    let (count, pause): (usize, _) = (count.parse()?, Duration::from_millis(pause.parse()?));
    let sandbox = if program.is_empty() {
        Some(sandbox::Settings::from_environment().open().await?)
    } else {
        None
    };
    let (mut millis, mut footprints) = (vec![-1.0; count], Vec::new());
    for (index, sample) in millis.iter_mut().enumerate() {
        let started = Instant::now();
        let succeeded = match &sandbox {
            Some(sandbox) => sandbox.exec("true").await?.success(),
            None => Command::new(&program[0])
                .args(&program[1..])
                .stdin(Stdio::null())
                .output()?
                .status
                .success(),
        };
        *sample = started.elapsed().as_secs_f64() * 1000.0;
        if !succeeded {
            return Err(format!("{program:?} failed").into());
        }
        if index == 99 || index + 1 == count {
            footprints.push(footprint()?);
        }
        std::thread::sleep(pause);
    }
    println!("{}", serde_json::json!({ "millis": millis, "footprints": footprints }));
    Ok(())
}
