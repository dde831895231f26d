"""Times one contender of the benchmark's Python rows, and prints its durations as JSON.

`from_python.py subprocess|exec`, `burst|hermes docker|ours IMAGE`, or `inspect PROVIDER IMAGE`
"""

import asyncio
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from sandbox_rs import Manager, Sandbox


def sample(count: int, run: Callable[[], int], warm_ups: int = 1) -> list[float]:
    millis = []
    for _ in range(warm_ups + count):
        started = time.perf_counter()
        if run() != 0:
            raise RuntimeError("the command failed")
        millis.append((time.perf_counter() - started) * 1000)
    return millis[warm_ups:]


def local() -> list[float]:
    return sample(200, lambda: subprocess.run(["bash", "-c", "true"], check=False).returncode)


def ours() -> list[float]:
    with Sandbox.open() as box:
        return sample(200, lambda: box.exec("true").exit_code)


def burst(runner: str, image: str) -> list[float]:
    """Each of 100 threads makes a sandbox, runs a command in it, and removes it."""

    def one(_: int) -> int:
        if runner == "docker":
            words = ["docker", "run", "--rm", "--init", image, "true"]
            return subprocess.run(words, check=False).returncode
        with Sandbox.private() as box:
            return box.exec("true").exit_code

    with ThreadPoolExecutor(100) as threads:
        count = 2 if runner == "docker" else 7
        return sample(count, lambda: max(threads.map(one, range(100))), warm_ups=0)


def hermes(backend: str, image: str) -> list[float]:
    """The whole tool, with its checks of the command, as a model's call meets it."""
    config = {
        "plugins": {"enabled": ["sandbox_rs"] if backend == "ours" else []},
        "security": {"tirith_enabled": False},
        "terminal": {
            "backend": "docker",
            "docker_image": image,
            "docker_network": False,
            "docker_persist_across_processes": backend == "ours",
        },
    }
    home = Path.home() / ".hermes"
    home.mkdir(exist_ok=True)
    (home / "config.yaml").write_text(json.dumps(config))

    import cli  # noqa: F401 -- importing it reads config.yaml
    from hermes_cli.plugins import discover_plugins
    from tools.terminal_tool import cleanup_all_environments, terminal_tool

    discover_plugins()
    try:
        count = 100 if backend == "ours" else 10
        return sample(count, lambda: int(json.loads(terminal_tool("true"))["exit_code"]))
    finally:
        cleanup_all_environments()
        Manager(profile="hermes").purge()


def inspect(provider: str, image: str) -> list[float]:
    """Each sample has a file copied in, and a mock model that calls `bash` three times."""
    from inspect_ai import Task, eval
    from inspect_ai.dataset import Sample
    from inspect_ai.model import ModelOutput, ModelUsage, get_model
    from inspect_ai.scorer import includes
    from inspect_ai.solver import generate, use_tools
    from inspect_ai.tool import bash
    from inspect_ai.util._sandbox.docker import docker

    # conda-forge's Compose calls its version "dev", which Inspect's check cannot read.
    docker.validate_prereqs = lambda: asyncio.sleep(0)

    commands = ["ls", "echo $(($(cat /tmp/n) + 1)) > /tmp/sum", "echo sum $(cat /tmp/sum)"]

    def answer(messages: list[Any], *unused: object) -> Any:
        turn = sum(message.role == "tool" for message in messages)
        if turn < len(commands):
            output = ModelOutput.for_tool_call("mock", "bash", {"command": commands[turn]})
        else:
            output = ModelOutput.from_content("mock", messages[-1].text)
        output.usage = ModelUsage(input_tokens=1, output_tokens=1, total_tokens=2)
        return output

    # The service that Inspect itself writes for a task with no Compose file.
    service = {"image": image, "command": "tail -f /dev/null", "init": True, "x-local": True}
    service |= {"network_mode": "none", "stop_grace_period": "1s"}
    Path("compose.yaml").write_text(json.dumps({"services": {"default": service}}))
    task = Task(
        [Sample("add", target=f"sum {n + 1}", files={"/tmp/n": f"{n}\n"}) for n in range(50)],
        solver=[use_tools(bash()), generate()],
        scorer=includes(),
        sandbox=(provider, os.path.abspath("compose.yaml")),
    )

    def evaluate() -> int:
        model = get_model("mockllm/model", custom_outputs=answer)
        [log] = eval(task, model=model, display="none", max_samples=10, max_sandboxes=10)
        if log.status != "success":
            raise RuntimeError(log.error)
        return int(log.results.scores[0].metrics["accuracy"].value != 1)

    return sample(1, evaluate, warm_ups=0)


CONTENDERS: dict[str, Callable[..., list[float]]] = {
    "subprocess": local,
    "exec": ours,
    "burst": burst,
    "hermes": hermes,
    "inspect": inspect,
}

if __name__ == "__main__":
    print(json.dumps({"millis": CONTENDERS[sys.argv[1]](*sys.argv[2:])}))
