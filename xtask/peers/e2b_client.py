"""Times E2B's SDK against `sandbox serve`, beside its peers: `e2b_client.py SANDBOX`.

It prints each row's durations in milliseconds, as JSON.
"""

import asyncio
import itertools
import json
import multiprocessing
import os
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import e2b

import sandbox_rs

IMAGE = os.environ["SANDBOX_IMAGE"]
BURST = 100
OPEN_SANDBOXES = 1000

Millis = dict[str, list[float]]


def timed(millis: Millis, row: str, work: Callable[[], Any]) -> Any:
    started = time.perf_counter()
    result = work()
    millis.setdefault(row, []).append((time.perf_counter() - started) * 1000)
    return result


def do_nothing(listener: socket.socket) -> None:
    """Answers each request on one connection at a time as a command that ends at once."""
    events: list[object] = [{"event": {"start": {"pid": 1}}}, {"event": {"end": {"exited": True}}}]
    texts = [json.dumps(event).encode() for event in events]
    body = b"".join(struct.pack(">BI", 0, len(text)) + text for text in texts) + b"\2\0\0\0\2{}"
    head = (
        b"HTTP/1.1 200 OK\r\ncontent-type: application/connect+json\r\ncontent-length: %d\r\n\r\n"
    )
    while True:
        connection = listener.accept()[0]
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while received := connection.recv(1 << 16):
            if received.endswith((b"}", b"0\r\n\r\n")):
                connection.sendall(head % len(body) + body)


def by_the_sdk() -> e2b.Sandbox:
    box = e2b.Sandbox.create()
    box.commands.run("true")
    return box


def starts(millis: Millis) -> None:
    def with_a_command(box: sandbox_rs.Sandbox) -> sandbox_rs.Sandbox:
        if box.exec("true").exit_code != 0:
            raise RuntimeError("the command failed")
        return box

    def task() -> sandbox_rs.Sandbox:
        return with_a_command(sandbox_rs.Sandbox.open("task", layout="image", persistent=False))

    def private() -> sandbox_rs.Sandbox:
        return with_a_command(sandbox_rs.Sandbox.private(layout="image"))

    for _ in range(41):
        timed(millis, "create", by_the_sdk).kill()
        timed(millis, "task", task).close()
        sandbox_rs.Manager("task").purge()
        timed(millis, "private", private).close()


def warm_commands(millis: Millis) -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    idle_server = multiprocessing.Process(target=do_nothing, args=(listener,), daemon=True)
    idle_server.start()
    with by_the_sdk() as box:
        idle_url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        idle = e2b.Sandbox.connect(box.sandbox_id, sandbox_url=idle_url)
        for _ in range(300):
            timed(millis, "warm", lambda: box.commands.run("true"))
            timed(millis, "idle", lambda: idle.commands.run("true"))


async def at_once(count: int) -> list[e2b.AsyncSandbox]:
    async def one() -> e2b.AsyncSandbox:
        box = await e2b.AsyncSandbox.create(timeout=3600)
        await box.commands.run("true")
        return box

    return await asyncio.gather(*[one() for _ in range(count)])


async def kill(boxes: list[e2b.AsyncSandbox]) -> None:
    for start in range(0, len(boxes), BURST):
        await asyncio.gather(*[box.kill() for box in boxes[start : start + BURST]])


def docker_runs() -> None:
    words = ["docker", "run", "--rm", "--init", "--network=none", IMAGE, "true"]
    runs = [subprocess.Popen(words) for _ in range(BURST)]
    if any([run.wait() for run in runs]):  # noqa: C419 -- each is waited for
        raise RuntimeError("a `docker run` failed")


def uploads(millis: Millis, server: int) -> int:
    """Gives the server's peak memory afterwards, in MiB."""
    with Path("big").open("wb") as file:
        file.writelines(itertools.repeat(os.urandom(1_000_000), 1000))
    with by_the_sdk() as box, Path("big").open("rb") as file:
        timed(millis, "upload", lambda: box.files.write("big", file))
    with sandbox_rs.Sandbox.private(layout="image") as own:
        timed(millis, "put", lambda: own.files.put("big", "/big"))
    return int(Path(f"/proc/{server}/status").read_text().split("VmHWM:")[1].split()[0]) >> 10


def main() -> None:
    words = [sys.argv[1], "serve", "--json", "--quiet", "--listen", "127.0.0.1:0"]
    millis: Millis = {}
    with subprocess.Popen(words, stdout=subprocess.PIPE) as server, asyncio.Runner() as loop:
        said = json.loads(next(iter(server.stdout or [])))
        os.environ.update(E2B_API_URL=said["url"], E2B_SANDBOX_URL=said["url"])
        os.environ["E2B_API_KEY"] = said["api_key"]
        boxes: list[e2b.AsyncSandbox] = []
        try:
            warm_commands(millis)
            starts(millis)
            for _ in range(3):
                loop.run(kill(timed(millis, "burst", lambda: loop.run(at_once(BURST)))))
                timed(millis, "docker", docker_runs)
            for _ in range(OPEN_SANDBOXES // BURST):
                boxes += loop.run(at_once(BURST))
            memory = uploads(millis, server.pid)
        finally:
            loop.run(kill(boxes))
            server.terminate()
    print(json.dumps({**millis, "memory": memory}))


if __name__ == "__main__":
    main()
