import asyncio
import inspect
import subprocess
import sys
from pathlib import Path

import pytest
from guides import follow
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, solver, use_tools
from inspect_ai.tool import bash, bash_session, text_editor
from inspect_ai.util import sandbox
from inspect_ai.util._sandbox import self_check

from sandbox_rs import SandboxError
from sandbox_rs.inspect_ai import Environment

CHECKS = [name for name, _ in inspect.getmembers(self_check) if name.startswith("test_")]
# Root may read and write any file.
NOT_AS_ROOT = [name for name in CHECKS if name.endswith(("not_allowed", "without_permissions"))]


def run(task, model="mockllm/model", **options):
    [log] = eval(task, model=model, display="none", log_dir="logs", **options)
    assert log.status == "success", log.error
    return log


def calling(*calls):
    """A model that makes each call in turn, and then repeats all that the tools said."""

    def answer(messages, *unused):
        results = [message for message in messages if message.role == "tool"]
        if len(results) < len(calls):
            output = ModelOutput.for_tool_call("mockllm/model", *calls[len(results)])
        else:
            said = [str(result.error or result.text) for result in results]
            output = ModelOutput.from_content("mockllm/model", "\n".join(said))
        # Or else it downloads a tokenizer, to count.
        output.usage = ModelUsage(input_tokens=1, output_tokens=1, total_tokens=2)
        return output

    return get_model("mockllm/model", custom_outputs=answer, memoize=False)


def printed_by(script, config, **sample):
    @solver
    def shell():
        async def solve(state, generate):
            result = await sandbox().exec(["sh", "-c", script])
            state.output.completion = result.stdout + result.stderr
            return state

        return solve

    task = Task([Sample("", **sample)], solver=shell(), sandbox=("sandbox-rs", config))
    return run(task).samples[0].output.completion


def test_inspects_own_checks_all_pass(docker):
    Path("compose.yaml").write_text(
        f"services: {{default: {{image: {docker.image}, user: nobody, working_dir: /tmp}}}}"
    )

    async def failures(config, names):
        environments = await Environment.sample_init("checks", config, {})
        failed = {}
        for name in names:
            try:
                await getattr(self_check, name)(environments["default"])
            except Exception as error:  # noqa: BLE001 -- every failure is listed below
                failed[name] = repr(error)[:500]
        await Environment.sample_cleanup("checks", config, environments, False)
        return failed

    assert len(CHECKS) > 30 and len(NOT_AS_ROOT) == 3
    as_root = [name for name in CHECKS if name not in NOT_AS_ROOT]
    assert asyncio.run(failures(docker.image, as_root)) == {}
    assert asyncio.run(failures("compose.yaml", NOT_AS_ROOT)) == {}


def test_fifty_samples_score_fully_and_leave_nothing(docker):
    samples = [Sample("add", target=f"sum {n + 1} of 1", files={"n": f"{n}\n"}) for n in range(50)]
    script = "mktemp -p ~ seen.XXX >/dev/null; echo sum $(($(cat n) + 1)) of $(ls ~/seen.* | wc -l)"
    task = Task(
        samples,
        solver=[use_tools(bash()), generate()],
        scorer=includes(),
        sandbox=("sandbox-rs", docker.image),
    )
    log = run(task, calling(("bash", {"command": script})), max_samples=10, max_sandboxes=10)
    assert (len(log.samples), log.results.scores[0].metrics["accuracy"].value) == (50, 1)
    assert docker.containers("--all") == []
    assert [path for path in (docker.root / "state").rglob("*") if path.stat().st_size > 4096] == []


def test_its_editor_and_its_shell_session_work(docker):
    model = calling(
        ("text_editor", {"command": "create", "path": "/tmp/a.py", "file_text": "print(6 * 6)"}),
        (
            "text_editor",
            {"command": "str_replace", "path": "/tmp/a.py", "old_str": "* 6", "new_str": "* 7"},
        ),
        ("bash_session", {"action": "type_submit", "input": "cd /tmp"}),
        ("bash_session", {"action": "type_submit", "input": "echo is $(python3 a.py)"}),
    )
    tools = use_tools(text_editor(), bash_session(wait_for_output=2))
    task = Task([Sample("")], solver=[tools, generate()], sandbox=("sandbox-rs", docker.image))
    assert "is 42" in run(task, model).samples[0].output.completion


def test_a_dockerfile_is_built_and_has_no_network(docker):
    Path("Dockerfile").write_text(
        f"FROM {docker.image}\nWORKDIR /app\nCOPY Dockerfile /root/kept\n"
    )
    assert printed_by("pwd; ls ~; ls /sys/class/net", "Dockerfile") == "/app\nkept\nlo\n"


@pytest.mark.parametrize("chosen_by", ["runtime", "archive"])
def test_an_image_runs_with_no_daemon(docker, monkeypatch, chosen_by):
    docker.docker("save", "--output=image.tar", docker.image)
    if chosen_by == "runtime":
        monkeypatch.setenv("SANDBOX_RUNTIME", "native")
    Path("sandbox.toml").write_text('image = "./image.tar"\n')
    with monkeypatch.context() as patch:
        patch.setenv("DOCKER_HOST", f"unix://{docker.root}/no.sock")
        script = "cat /tmp/a; grep -o '[a-z0-9]*:' /proc/net/dev"
        assert printed_by(script, "sandbox.toml", files={"/tmp/a": "b "}) == "b lo:\n"


@pytest.mark.parametrize("runtime", ["api", "native"])
def test_the_users_rules_narrow_a_compose_files_network(docker, monkeypatch, runtime):
    monkeypatch.setenv("SANDBOX_RUNTIME", runtime)
    monkeypatch.setenv("SANDBOX_ALLOW", "index.test")
    Path("compose.yaml").write_text(f"services: {{default: {{image: {docker.image}}}}}")
    script = "getent hosts index.test other.test | awk '{print $2}'"
    assert printed_by(script, "compose.yaml") == "index.test\n"


def test_with_no_daemon_a_compose_file_gets_the_public_network(docker, monkeypatch):
    monkeypatch.setenv("SANDBOX_RUNTIME", "native")
    Path("compose.yaml").write_text(f"services: {{default: {{image: {docker.image}}}}}")
    assert printed_by("grep -o '[a-z0-9]*:' /proc/net/dev", "compose.yaml") == "lo:\neth0:\n"


@pytest.mark.parametrize("runtime", ["api", "native"])
def test_each_service_is_a_sandbox_of_the_samples(docker, monkeypatch, runtime):
    monkeypatch.setenv("SANDBOX_RUNTIME", runtime)
    Path("compose.yaml").write_text("""
services:
  victim: {image: sandbox-lab/busybox, command: httpd -fh /tmp, healthcheck: {test: nc 0 80}}
  default: {image: sandbox-lab/busybox, command: tail -f /dev/null}
networks: {default: {internal: true}}
""")
    sample = {"files": {"victim:/tmp/flag": "the flag"}}
    assert printed_by("wget -qO- victim/flag", "compose.yaml", **sample) == "the flag"
    assert docker.containers("--all") == []


def test_a_sample_can_be_entered_while_it_runs_and_kept_afterwards(docker, capsys):
    def enter(command):
        script = "cat /tmp/left; exit\n"
        return subprocess.run(
            command, shell=True, input=script, capture_output=True, text=True, check=True
        ).stdout

    @solver
    def leaves_a_file():
        async def solve(state, generate):
            await sandbox().write_file("/tmp/left", "left behind")
            command = (await sandbox().connection()).command
            state.output.completion = await asyncio.to_thread(enter, command)
            return state

        return solve

    task = Task([Sample("")], solver=leaves_a_file(), sandbox=("sandbox-rs", docker.image))
    assert "left behind" in run(task, sandbox_cleanup=False).samples[0].output.completion
    assert "left behind" in enter(capsys.readouterr().err.split("is kept: ")[1].splitlines()[0])
    asyncio.run(Environment.cli_cleanup(None))
    assert docker.containers("--all") == []


def test_a_toml_file_needs_no_engine(world):
    Path("sandbox.toml").write_text('runtime = "native"\n[env]\nWHO = "world"\n')
    assert printed_by("echo $WHO; cat a", "sandbox.toml", files={"a": "b c"}) == "world\nb c"


def test_a_compose_file_as_people_write_it(docker):
    Path("data").mkdir()
    Path("data/a").write_text("mounted\n")
    text = """\ufeffservices:
      default:
        image: ${SAMPLE_METADATA_IMAGE}
        command: sh -c 'echo served > /tmp/log'
        init: true
        x-local: true
        network_mode: none
        working_dir: /usr
        deploy: {resources: {limits: {memory: 0.5gb, cpus: '1'}}}
        environment: ["TEXT=${SAMPLE_METADATA_TEXT}", "OTHER=${UNSET:-fallback} $$5"]
        volumes: ["./data:/data:ro"]
    """
    Path("compose.yaml").write_text(text, newline="\r\n")
    script = (
        'until [ -s /tmp/log ]; do sleep 0.1; done; echo "$PWD $TEXT $OTHER"; cat /data/a /tmp/log'
    )
    metadata = {"image": docker.image, "text": '"]\nprivileged: true $HOME'}
    assert printed_by(script, "compose.yaml", metadata=metadata) == (
        '/usr "]\nprivileged: true $HOME fallback $5\nmounted\nserved\n'
    )


def test_values_are_read_as_compose_reads_them_and_a_missing_directory_is_made_for_any_user(docker):
    Path("compose.yaml").write_text("""
x-common: &common {image: sandbox-lab/user, pids_limit: 100, cpus: 0.5}
services:
  default:
    <<: *common
    working_dir: /new
    environment:
      A: no
      B: 12:30
      C: 1.10
      D: ${UNSET:-${NOR_THIS:-inner}}
""")
    assert printed_by("echo $PWD $A $B $C $D", "compose.yaml") == "/new no 12:30 1.1 inner\n"


@pytest.mark.parametrize(
    ("services", "cause"),
    [
        ("{default: {image: a, sysctls: {a: b}}}", "sysctls"),
        ("{default: {image: '${'}}", "cannot fill in"),
        ("{default: }", "services"),
        ("{default: {image: a, depends_on: [victim]}}", "victim"),
        ("{default: {image: a, cap_add: [NET_ADMIN]}}", "cap_add"),
        ("{default: {image: a, volumes: ['cache:/cache']}}", "cache"),
        ("{default: {image: '${NOT_SET}'}}", "NOT_SET"),
        ("{default: {image: a, mem_limit: lots}}", "mem_limit"),
        ("{default: {}}", "image"),
        ("{default: 3}", "compose.yaml"),
        ("[", "compose.yaml"),
    ],
)
def test_what_cannot_be_honoured_in_a_compose_file_is_named(world, services, cause):
    Path("compose.yaml").write_text(f"services: {services}")
    with pytest.raises(SandboxError, match=cause):
        asyncio.run(Environment.sample_init("task", "compose.yaml", {}))


def test_a_killed_evaluation_leaves_no_sandbox_running(docker):
    nap = docker.nap()
    Path("task.py").write_text(
        "from inspect_ai import Task, task\n"
        "from inspect_ai.dataset import Sample\n"
        "@task\n"
        "def naps():\n"
        f"    return Task([Sample('', setup='#!/bin/sh\\n{nap}') for _ in range(3)])\n"
    )
    program = Path(sys.executable).with_name("inspect")
    words = ["eval", "task.py", "--model=mockllm/model", f"--sandbox=sandbox-rs:{docker.image}"]
    with subprocess.Popen([program, *words, "--display=none"]) as harness:
        try:
            docker.until(lambda: len(docker.containers()) == 3 and docker.is_running(nap))
        finally:
            harness.kill()
    docker.until(lambda: not docker.containers())


def test_the_guide_to_an_evaluation_works(docker):
    assert follow("evaluation", docker.image).count("[True, False, False]") == 2
    [log] = Path("logs").iterdir()
    assert read_eval_log(log).results.scores[0].metrics["accuracy"].value == 1
