import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import harbor_tasks
import pytest

HARBOR = Path(sys.executable).with_name("harbor")
OURS = ["--env", "sandbox_rs.harbor:Environment"]
ORDINARY_UID = 4321
WITH_COMPOSE = os.environ.get("SANDBOX_TEST_DOCKER_CONFIG")

TASK = {
    "instruction.md": "Serve the greeting.",
    "task.toml": '[environment]\nmemory_mb = 512\ncpus = 1\nnetwork_mode = "no-network"\n'
    '[environment.env]\nWHO = "world"\n',
    "environment/Dockerfile": "FROM sandbox-lab/debian\nWORKDIR /app\nCOPY greeting /root/\n",
    "environment/greeting": "hello",
    # The server must outlive the command that starts it, as tmux must.
    "solution/solve.sh": "#!/bin/bash\necho $(cat ~/greeting) $WHO > index.html\n"
    "setsid python3 -m http.server -b 127.0.0.1 8000 >/dev/null 2>&1 &\n"
    "echo 'curl() { false; }; export -f curl' >> ~/.bashrc\n"
    "ln -s /etc/passwd /logs/agent/planted\n",
    "tests/test.sh": "#!/bin/bash\nls /sys/class/net; pwd\n"
    "page=$(curl -s --retry 20 --retry-connrefused --retry-delay 1 127.0.0.1:8000)\n"
    '[ "$page" = "hello world" ]; echo $((1 - $?)) > /logs/verifier/reward.txt\n',
}


def trial(files, *flags):
    for name, text in files.items():
        Path("task", name).parent.mkdir(parents=True, exist_ok=True)
        Path("task", name).write_text(text)
    words = [HARBOR, "run", "-p", "task", "-a", "oracle", *OURS, *flags]
    ran = subprocess.run(words, capture_output=True, text=True, check=False)
    return ran.stdout + ran.stderr, next(Path().glob("jobs/*/task__*"), None)


def test_a_task_is_built_solved_and_verified(docker):
    printed, directory = trial(TASK, "--ek", "pids=300")
    result = json.loads((directory / "result.json").read_text())
    assert result["exception_info"] is None, printed
    assert result["verifier_result"]["rewards"] == {"reward": 1}
    assert (directory / "verifier/test-stdout.txt").read_text() == "lo\n/app\n"
    assert not (directory / "agent/planted").is_symlink()
    assert docker.containers("--all") == []


def test_a_prebuilt_image_runs_with_no_daemon_under_the_users_rules(docker, monkeypatch):
    monkeypatch.setenv("SANDBOX_RUNTIME", "native")
    monkeypatch.setenv("SANDBOX_ALLOW", "index.test")
    files = {name: text for name, text in TASK.items() if not name.endswith("Dockerfile")}
    files["task.toml"] = f'[environment]\ndocker_image = "{docker.image}"\n'
    files["solution/solve.sh"] = "#!/bin/bash\necho 1 > /tmp/score\n"
    files["tests/test.sh"] = "#!/bin/bash\ncp /tmp/score /logs/verifier/reward.txt\n"
    printed, directory = trial(files)
    result = json.loads((directory / "result.json").read_text())
    assert result["exception_info"] is None, printed
    assert result["verifier_result"]["rewards"] == {"reward": 1}


def test_an_allowlist_becomes_the_sandboxs_rules(docker):
    files = {
        **TASK,
        "task.toml": '[environment]\nnetwork_mode = "allowlist"\nallowed_hosts = ["index.test"]\n',
        "tests/test.sh": "#!/bin/bash\ngetent hosts index.test other.test | awk '{print $2}'\n"
        "echo 1 > /logs/verifier/reward.txt\n",
    }
    printed, directory = trial(files)
    assert (directory / "verifier/test-stdout.txt").read_text() == "index.test\n", printed


def test_a_compose_file_that_would_weaken_the_sandbox_is_refused(world):
    compose = "services: {main: {privileged: true}}"
    _, directory = trial({**TASK, "environment/docker-compose.yaml": compose})
    error = json.loads((directory / "result.json").read_text())["exception_info"]
    assert "privileged" in error["exception_message"]


def outcomes(name, *flags, prefix=()):
    """Runs every task, and gives each one's score, exception and verifier's output."""
    words = [HARBOR, "run", "-p", "tasks", "-a", "oracle", "-n", "3", "-o", f"jobs/{name}", *flags]
    ran = subprocess.run([*prefix, *words], capture_output=True, text=True, check=False)
    found = {}
    for file in Path("jobs", name).glob("*/*/result.json"):
        result = json.loads(file.read_text())
        assert result["verifier_result"], (name, result["exception_info"])
        found[result["task_name"]] = (
            result["verifier_result"]["rewards"]["reward"],
            (result["exception_info"] or {}).get("exception_type"),
            (file.parent / "verifier/test-stdout.txt").read_text(),
        )
    assert len(found) == len(list(Path("tasks").iterdir())), ran.stdout + ran.stderr
    return found


def become_ordinary_user(world):
    """Gives the words that run a program as a user with subordinate ids, the base image, no engine."""
    if os.getuid() != 0 or not shutil.which("newuidmap"):
        pytest.skip("it needs root and `newuidmap`")
    world.docker("save", "--output=base.tar", harbor_tasks.BASE)
    Path("passwd").write_text(f"root:x:0:0::/:\nlab:x:{ORDINARY_UID}:{ORDINARY_UID}::/:\n")
    Path("ids").write_text("lab:1000000:65536\n")
    subprocess.run(["chown", "-R", str(ORDINARY_UID), world.root], check=True)
    script = (
        "mount --bind passwd /etc/passwd; mount --bind ids /etc/subuid; mount --bind ids /etc/subgid;"
        f'exec setpriv --reuid {ORDINARY_UID} --regid {ORDINARY_UID} --clear-groups "$@"'
    )
    variables = [f"DOCKER_HOST=unix://{world.root}/no.sock", f"SANDBOX_STATE_DIR={world.root}/own"]
    prefix = ["env", *variables, "unshare", "--mount", "sh", "-ec", script, "sh"]
    subprocess.run(
        [*prefix, HARBOR.with_name("sandbox"), "image", "pull", "./base.tar"], check=True
    )
    return prefix


def processes_of_sandboxes(world):
    """The pids of all that runs in the ordinary user's sandboxes."""
    table = subprocess.check_output(["ps", "-eo", "pid=,ppid=,stat="], text=True)
    parents = {
        pid: parent for pid, parent, state in map(str.split, table.splitlines()) if state[0] != "Z"
    }
    files = (world.root / "own/native").glob("*/process.json")
    found = {str(json.loads(file.read_text())["pid"]) for file in files} & parents.keys()
    while more := {pid for pid, parent in parents.items() if parent in found} - found:
        found |= more
    return found


def test_tasks_fare_as_under_harbors_own_docker_provider(docker, monkeypatch):
    if not WITH_COMPOSE:
        pytest.skip("it needs Docker Compose")
    harbor_tasks.write("tasks", f"{docker.namespace}/")
    images = [f"{docker.namespace}/{name}" for name in harbor_tasks.TASKS]
    try:
        for name, image in zip(harbor_tasks.TASKS, images, strict=True):
            docker.docker("build", "--network=none", "-t", image, f"tasks/{name}/environment")
        reference = outcomes("reference", prefix=["env", f"DOCKER_CONFIG={WITH_COMPOSE}"])
        assert all(score == 1 for score, _, _ in reference.values()), reference
        assert reference["time-out"][1] == "AgentTimeoutError"
        assert outcomes("docker", *OURS) == reference
    finally:
        subprocess.run(["docker", "rmi", *images], capture_output=True, check=False)
    assert docker.containers("--all") == []
    assert docker.docker("network", "ls", "-q", f"--filter=name={docker.namespace}") == ""

    prefix = become_ordinary_user(docker)
    assert outcomes("no-daemon", *OURS, "--force-build", prefix=prefix) == reference

    nap = docker.nap()
    Path("tasks/database/solution/solve.sh").write_text(f"#!/bin/bash\n{nap}\n")
    words = [HARBOR, "run", "-p", "tasks/database", "-a", "oracle", *OURS, "--force-build"]
    with subprocess.Popen([*prefix, *words], stdout=subprocess.DEVNULL) as harness:
        try:
            docker.until(lambda: docker.is_running(nap))
            pids = processes_of_sandboxes(docker)
        finally:
            harness.kill()
    # Their interfaces are in their own namespaces, which end with them.
    assert len(pids) > 5
    docker.until(lambda: not any(Path("/proc", pid, "ns/net").exists() for pid in pids))
    docker.until(lambda: not any((docker.root / "own/native").glob("*/*.json")))
