"""Real clients: each method of both SDKs, an OpenAI Agents program, and Harbor."""

import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from e2b import Sandbox
from servers import IMAGE, LAB, SANDBOX, program, until

TESTS = Path(__file__).parents[1]
REPOSITORY = TESTS.parents[2]
MATRIX = list(itertools.product(["e2b", "e2b-old"], ["native", "docker"], ["headers", "names"]))
if not os.environ.get("SANDBOX_TEST_THOROUGH"):
    # Each two choices still meet once.
    MATRIX = [MATRIX[index] for index in (0, 3, 5, 6)]


def certificate(directory):
    """Makes an authority, and gives the flags for a certificate of its for *.e2b.test."""
    new = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    leaf = "-subj /CN=e2b.test -CA ca.pem -CAkey ca.key -keyout key.pem -out cert.pem"
    leaf += " -addext subjectAltName=DNS:*.e2b.test -addext basicConstraints=CA:FALSE"
    for flags in ("-subj /CN=tests -keyout ca.key -out ca.pem", leaf):
        words = [*new, "-nodes", *flags.split()]
        subprocess.run(words, cwd=directory, check=True, capture_output=True)
    return ["--tls-cert", directory / "cert.pem", "--tls-key", directory / "key.pem"]


@pytest.mark.parametrize(("venv", "runtime", "routing"), MATRIX)
def test_every_method_of_the_sdk_works_or_is_refused(serve, tmp_path, venv, runtime, routing):
    flags = ["--allow", "*.allowed.test:80=127.0.0.1:9"]
    words = [
        program(venv, "pytest"),
        "-q",
        "-p",
        "no:cacheprovider",
        "--tb=short",
        TESTS / "methods",
    ]
    if routing == "headers":
        server = serve(*flags, runtime=runtime)
    else:
        # The client runs in a sandbox whose only hosts are the server's names.
        server = serve(*flags, *certificate(tmp_path), "--domain", "e2b.test", runtime=runtime)
        shared = {LAB / "python", REPOSITORY, tmp_path, Path(sys.base_prefix)} - {Path("/usr")}
        words = [
            *[SANDBOX, "run", "--runtime", "native", "--timeout", "0"],
            *["--state-dir", server.root / "client", "--protect-git=false"],
            *["--allow", f"*.e2b.test:443=127.0.0.1:{server.port}"],
            *[f"--volume={path}:{path}:ro" for path in shared],
            *["--", "env", "E2B_DOMAIN=e2b.test", f"E2B_API_KEY={server.key}"],
            *[f"SSL_CERT_FILE={tmp_path}/ca.pem", *words],
        ]
    assert subprocess.run(words, check=False).returncode == 0
    until(lambda: server.sandboxes() == [])
    assert list((server.root / "state").glob("tasks/*")) == []
    assert server.key not in server.log()


def test_an_openai_agents_program_finishes_a_task(serve):
    serve()
    ran = subprocess.run(
        [program("e2b-agents", "python"), TESTS / "programs/agent.py"],
        env={**os.environ, "PYTHONPATH": str(REPOSITORY / "crates/sandbox-python/tests/harnesses")},
        stdout=subprocess.PIPE,
        check=True,
    )
    said = json.loads(ran.stdout)
    assert said["answer"] == "done"
    assert said["file"] == "42\n"
    assert "user /workspace" in said["results"][1]
    assert Sandbox.list().next_items() == []


@pytest.mark.parametrize("runtime", ["native", "docker"])
def test_harbor_scores_a_task_that_has_a_dockerfile(serve, tmp_path, runtime):
    server = serve(runtime=runtime)
    files = {
        "instruction.md": "Serve the greeting.",
        "task.toml": '[environment]\nmemory_mb = 512\ncpus = 1\nnetwork_mode = "no-network"\n',
        "environment/Dockerfile": f"FROM {IMAGE}\nENV WHO=world PATH=/opt/bin:$PATH\nWORKDIR /app\n"
        "COPY greet /opt/bin/\nRUN chmod +x /opt/bin/greet && greet >built\n",
        "environment/greet": "#!/bin/sh\necho hello $WHO\n",
        "solution/solve.sh": "#!/bin/bash\ngreet >index.html\n"
        "setsid python3 -m http.server -b 127.0.0.1 8000 >/dev/null 2>&1 &\n",
        "tests/test.sh": "#!/bin/bash\nid -un; pwd; cat built\n"
        "page=$(curl -s --retry 20 --retry-connrefused --retry-delay 1 127.0.0.1:8000)\n"
        '[ "$page" = "hello world" ]; echo $((1 - $?)) >/logs/verifier/reward.txt\n',
    }
    for name, text in files.items():
        (tmp_path / "task" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "task" / name).write_text(text)
    # Port 9 has no server, so whatever else Harbor asks for is refused at once.
    offline = {"https_proxy": "http://127.0.0.1:9", "no_proxy": "127.0.0.1"}
    offline |= {"HARBOR_TELEMETRY": "off", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    subprocess.run(
        [program("e2b-harbor", "harbor"), "run", "-p", "task", "-a", "oracle", "--env", "e2b"],
        env={**os.environ, **offline, "HOME": str(tmp_path)},
        cwd=tmp_path,
        check=True,
    )
    (trial,) = tmp_path.glob("jobs/*/task__*")
    result = json.loads((trial / "result.json").read_text())
    assert result["exception_info"] is None
    assert result["verifier_result"]["rewards"] == {"reward": 1}
    assert (trial / "verifier/test-stdout.txt").read_text() == "root\n/app\nhello world\n"
    assert server.sandboxes() == []
