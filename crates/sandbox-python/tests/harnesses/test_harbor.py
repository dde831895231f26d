import json
import subprocess
import sys
from pathlib import Path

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
    words = ["run", "-p", "task", "-a", "oracle", "--env", "sandbox_rs.harbor:Environment", *flags]
    ran = subprocess.run(
        [Path(sys.executable).with_name("harbor"), *words],
        capture_output=True,
        text=True,
        check=False,
    )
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


def test_a_task_with_a_compose_file_is_refused(world):
    printed, _ = trial({**TASK, "environment/docker-compose.yaml": "services: {}"})
    assert "UnsupportedError" in printed
