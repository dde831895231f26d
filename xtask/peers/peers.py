"""Times `true` in a peer: `peers.py hermes|swerex-shell|swerex-execute COUNT IMAGE`.

It prints each duration in milliseconds, as JSON.
"""

import asyncio
import json
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path


async def sample(count: int, run: Callable[[], Awaitable[int]]) -> list[float]:
    """The first call is a warm-up."""
    millis = []
    for _ in range(count + 1):
        started = time.perf_counter()
        if await run() != 0:
            raise RuntimeError("the peer's command failed")
        millis.append((time.perf_counter() - started) * 1000)
    return millis[1:]


async def hermes(count: int, image: str) -> list[float]:
    from tools.environments.docker import DockerEnvironment

    peer = DockerEnvironment(
        image=image, task_id=secrets.token_hex(8), network=False, persist_across_processes=False
    )

    async def run() -> int:
        return int(peer.execute("true")["returncode"])

    try:
        return await sample(count, run)
    finally:
        removal = await asyncio.create_subprocess_exec(
            "docker", "rm", "-f", peer._container_id, stdout=subprocess.DEVNULL
        )
        await removal.wait()


async def swerex(count: int, in_shell: bool) -> list[float]:
    """Its server runs on the host's loopback, with no container, which is its best case."""
    from swerex.runtime.abstract import BashAction, Command, CreateBashSessionRequest
    from swerex.runtime.remote import RemoteRuntime

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    token = secrets.token_hex(16)
    program = Path(sys.executable).with_name("swerex-remote")
    server = await asyncio.create_subprocess_exec(
        *[str(program), "--host", "127.0.0.1", "--port", str(port), "--auth-token", token],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    peer = RemoteRuntime(host="http://127.0.0.1", port=port, auth_token=token)

    async def run() -> int:
        if in_shell:
            return int((await peer.run_in_session(BashAction(command="true"))).exit_code)
        return int((await peer.execute(Command(command=["bash", "-c", "true"]))).exit_code)

    try:
        await peer.wait_until_alive(timeout=60)
        await peer.create_session(CreateBashSessionRequest())
        return await sample(count, run)
    finally:
        server.terminate()
        await server.wait()


def main() -> None:
    name, count, image = sys.argv[1], int(sys.argv[2]), sys.argv[3]
    timing = hermes(count, image) if name == "hermes" else swerex(count, name == "swerex-shell")
    print(json.dumps({"millis": asyncio.run(timing)}))


if __name__ == "__main__":
    main()
