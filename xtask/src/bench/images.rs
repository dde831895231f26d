//! Images on the native runtime: a start beside other tools, unpacking, and 500 sandboxes at once.

use std::process::Stdio;

use super::git::millis;
use super::latency::{DOCKER_RUN, compare, interleave};
use super::{Bench, IMAGE, Row, Samples, timings};
use crate::Result;
use crate::fixture::{Fixture, processes_with};
use crate::lab::read;

const SANDBOXES: usize = 500;
const AT_ONCE: usize = 20;

pub fn measure(bench: &Bench) -> Result<Vec<Row>> {
    let fixture =
        bench.fixture("images", &[("SANDBOX_RUNTIME", "native"), ("SANDBOX_IMAGE", IMAGE)])?;
    let no_image = bench.empty_fixture("no-image", &[])?;
    let _podman = bench.lab.podman()?;
    let [sandbox, podman, tree] =
        [&bench.binary, &bench.lab.0.join("podman/podman"), &bench.lab.0.join("debian")]
            .map(|path| path.to_string_lossy().into_owned());
    let bubblewrap = [
        "bwrap",
        "--unshare-all",
        "--ro-bind",
        &tree,
        "/",
        "--proc",
        "/proc",
        "--dev",
        "/dev",
        "bash",
        "-c",
        "true",
    ];
    let rows = interleave(vec![
        (
            "`sandbox run true`, native with an image",
            timings(&fixture, 20, 0, &[&sandbox, "run", "true"]),
        ),
        (DOCKER_RUN, timings(&fixture, 3, 0, &["docker", "run", "--rm", "--init", IMAGE, "true"])),
        (
            "`podman run --rm`",
            timings(&fixture, 3, 0, &[&podman, "run", "--rm", "--network=none", IMAGE, "true"]),
        ),
        ("bubblewrap running bash, with no limits", timings(&fixture, 20, 0, &bubblewrap)),
        (
            "`sandbox run true`, native with no image",
            timings(&no_image, 20, 0, &[&sandbox, "run", "true"]),
        ),
    ])?;
    let mut rows = compare(&rows, &[(0, 1), (0, 2), (0, 3), (4, 3)]);
    rows.extend(unpacking(bench, &fixture)?);
    rows.push(many_sandboxes(&fixture)?);
    Ok(rows)
}

/// Takes in an archive of the lab's Debian with Java and Node, whose one layer is compressed as a registry's is.
/// A new file in it keeps Docker from finding that it has the layer already.
fn unpacking(bench: &Bench, fixture: &Fixture) -> Result<Vec<Row>> {
    let pack = r#"date +%N >new; tar -c new -C "$0" . | tee plain.tar | gzip -1 >layer.tar.gz
        id=$(sha256sum plain.tar | cut -d' ' -f1); rm plain.tar
        arch=$(dpkg --print-architecture)
        echo '{"architecture":"'$arch'","os":"linux","config":{},"rootfs":{"type":"layers","diff_ids":["sha256:'$id'"]}}' >config.json
        echo '[{"Config":"config.json","RepoTags":["bench-unpack:1"],"Layers":["layer.tar.gz"]}]' >manifest.json
        tar -cf image.tar config.json manifest.json layer.tar.gz"#;
    read(
        &mut fixture.program("sh", &["-ec", pack, &bench.lab.0.join("clients").to_string_lossy()]),
    )?;
    let [mut ours, mut tar, mut docker]: [Samples; 3] = Default::default();
    let timed = |command| read(&mut fixture.program("sync", &[])).and_then(|_| millis(command));
    for round in 0..3 {
        let (store, tree) = (
            format!("store-{round}"),
            format!("mkdir {round}; tar -C {round} -xzf layer.tar.gz; sync -f ."),
        );
        ours.0.push(timed(fixture.sandbox(&[
            "image",
            "pull",
            "--image-dir",
            &store,
            "docker-archive:image.tar",
        ]))?);
        tar.0.push(timed(fixture.program("sh", &["-ec", &tree]))?);
        docker.0.push(timed(fixture.program("docker", &["load", "-i", "image.tar"]))?);
        read(&mut fixture.program("docker", &["rmi", "bench-unpack:1"]))?;
    }
    let what = "unpacking an image, native";
    Ok(vec![
        Row::times(what, "`tar -xzf` and `sync`", [ours.median(), tar.median()]),
        Row::times(what, "`docker load`", [ours.median(), docker.median()]),
    ])
}

fn many_sandboxes(fixture: &Fixture) -> Result<Row> {
    let started = std::time::Instant::now();
    let open = |task: usize| {
        fixture
            .sandbox(&["exec", "--task", &task.to_string(), "true"])
            .stdin(Stdio::null())
            .status()
    };
    let working: usize = std::thread::scope(|scope| {
        let opener = |first| {
            scope.spawn(move || {
                (first..SANDBOXES)
                    .step_by(AT_ONCE)
                    .filter(|task| open(*task).is_ok_and(|status| status.success()))
                    .count()
            })
        };
        let openers: Vec<_> = (0..AT_ONCE).map(opener).collect();
        openers.into_iter().map(|opener| opener.join().unwrap_or(0)).sum()
    });
    let seconds = started.elapsed().as_secs_f64();
    // Each process's share of the pages that it has in common with others.
    let share = |pid: i32| -> Option<f64> {
        let counts = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?;
        counts
            .lines()
            .find_map(|line| line.strip_prefix("Pss:")?.trim_end_matches("kB").trim().parse().ok())
    };
    let inside = processes_with("mountinfo", "/guest /.sandbox ");
    let mib = inside.into_iter().filter_map(share).sum::<f64>() / 1024.0 / SANDBOXES as f64;
    read(&mut fixture.sandbox(&["rm", "--all", "--purge", "--yes"]))?;
    if working < SANDBOXES {
        return Err(format!("only {working} of {SANDBOXES} sandboxes worked").into());
    }
    let what = "500 idle native sandboxes of one image, opened 20 at a time";
    Ok(Row::figure(what, format!("{seconds:.0} s, {mib:.1} MiB each")))
}
