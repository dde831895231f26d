"""Times each feature on `native` beside a plain tool: `features.py SANDBOX [PART...]`.

Each line that it prints is a JSON list: the feature, the tool, and their medians in milliseconds.
"""

import contextlib
import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

SANDBOX = sys.argv[1]
LARGE = "300 MB"
TREE = "20,000 files"
# In each, `small` has 1 KB and `large` 300 MB of short lines, and `tree` has 20,000 files.
FILL = """seq 280 >small; seq 34600000 >large; mkdir tree; cd tree
for n in $(seq 200); do mkdir $n; (cd $n; seq $n 30000 | split -n r/100); done; sleep .1"""

Work = Callable[[], object] | str


def run(work: Work) -> None:
    """Calls a function, or runs a script in which `$S` is the binary."""
    if isinstance(work, str):
        env = {**os.environ, "S": SANDBOX}
        done = subprocess.run(
            ["sh", "-ec", work],
            env=env,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            check=False,
        )
        if done.returncode:
            raise RuntimeError(f"{work}: {done.stderr.decode()}")
    else:
        work()


def compare(
    what: str, ours: Work, beside: str, theirs: Work, *, before: Work = ":", rounds: int = 3
) -> None:
    """The two take turns. `before` is not timed, and the disk has nothing to write after it."""
    millis: list[list[float]] = [[], []]
    for _ in range(rounds):
        if before != ":":
            run(before)
        for work, samples in zip([ours, theirs], millis, strict=True):
            if rounds <= 3:
                os.sync()
            started = time.perf_counter()
            run(work)
            samples.append((time.perf_counter() - started) * 1000)
    print(json.dumps([what, beside, *map(statistics.median, millis)]), flush=True)


def small(what: str, ours: Work, before: Work = ":") -> None:
    """For work that is too small to have a tool of its own."""
    compare(what, ours, "starting `cat`", "cat small", before=before, rounds=21)


def set_aside(*names: str) -> str:
    """A script that moves these away. ext4 is slow to give out inodes after a deletion."""
    return f"for n in {' '.join(names)}; do [ ! -e $n ] || mv $n $(mktemp -d old.XXXXXX); done"


def commands() -> None:
    for words in [
        *("--version", "exec true", "run true", "status", "ls", "plan", "ports", "history"),
        *("put small /tmp/small", "get small copy", "job ls", "snapshot ls", "image ls", "reap"),
        *("net ls", "net log", "net set a.test", "net check a.test", "net set", "doctor"),
    ]:
        small(f"`{words}`", f"$S {words}")
    small("`stop`", "$S stop", before="$S exec true")
    small("a command that wakes its sandbox", "$S exec true", before="$S stop")
    small("a task's first command", "$S exec --task new true", before="$S rm --purge --task new")
    small("`rm --purge`", "$S rm --purge --task new", before="$S exec --task new true")

    pipe = "cat large | cat"
    compare(f"`exec` with {LARGE} of output", "$S exec cat large | cat", "a pipe", pipe)
    compare(f"`exec` with {LARGE} of input", "$S exec -i 'cat >/dev/null' <large", "a pipe", pipe)
    job = "id=$($S exec -d cat large); $S job wait $id; $S job logs $id"
    compare(f"a job with {LARGE} of output", job, "a log file", "cat large >log; cat log")
    for size, name in [(LARGE, "large"), (TREE, "tree")]:
        fresh = f"{set_aside('copy', 'got')}; $S exec '{set_aside('put')}'"
        plain = f"cp -r {name} copy"
        compare(f"`put` of {size}", f"$S put {name} put", "`cp -r`", plain, before=fresh)
        compare(f"`get` of {size}", f"$S get {name} got", "`cp -r`", plain, before=fresh)


def snapshots() -> None:
    """Ours wait for the disk, so the copy does too."""
    run("$S put --task tree tree tree; sleep .1")
    copy, beside = "cp -a tree copy; sync -f .", "`cp -a` and `sync`"
    for what, ours, before in [
        ("a first snapshot", "$S snapshot save --task tree s", "$S snapshot rm --task tree s || :"),
        ("`fork --from`", "$S fork --task tree --from s fork$$", ":"),
        ("`run --from`", "$S run --task tree --from s true", ":"),
    ]:
        compare(f"{what} of {TREE}", ours, beside, copy, before=f"{set_aside('copy')}; {before}")
    diff = "$S diff --task tree --from s"
    compare(f"`diff --from` in {TREE}", diff, "`diff -r`", "diff -r tree copy")
    fork = "$S fork --task tree --from s last; rm -rf copy; cp -a tree copy"
    purge = "$S rm --purge --task last"
    compare(f"`rm --purge` of {TREE}", purge, "`rm -r`", "rm -r copy", before=fork, rounds=1)


def download(port: int) -> None:
    buffer = bytearray(1 << 20)
    with socket.create_connection(("127.0.0.1", port)) as connection:
        while connection.recv_into(buffer):
            pass


def package() -> None:
    import sandbox_rs

    serve = """import socket
server = socket.create_server(("127.0.0.1", 0)); print(server.getsockname()[1], flush=True)
while True:
    with server.accept()[0] as client: client.sendfile(open("large", "rb"))"""
    data, manager = Path("large").read_bytes(), sandbox_rs.Manager()
    with sandbox_rs.Sandbox.open() as box:
        files = box.files
        for name, work in {
            "exec": lambda: box.exec("true"),
            "files.read": lambda: files.read("small"),
            "files.write": lambda: files.write("written", data[:1000]),
            "files.stat": lambda: files.stat("small"),
            "files.list": lambda: files.list("tree"),
            "files.mkdir": lambda: files.mkdir("made"),
            "start_job` and `wait_job": lambda: box.wait_job(box.start_job("true")),
            "ports": box.ports,
            "Manager.status": manager.status,
            "Manager.list": manager.list,
        }.items():
            small(f"Python's `{name}`", work)

        def piped(**streams: Any) -> Work:
            return lambda: subprocess.run(["cat"], check=True, **streams)

        for name, ours, beside, theirs in [
            (
                "exec` with input",
                lambda: box.exec("cat >/dev/null", stdin=data),
                "`subprocess.run`",
                piped(input=data, stdout=subprocess.DEVNULL),
            ),
            (
                "exec` with output",
                lambda: box.exec("cat large", max_output=len(data)),
                "`subprocess.run`",
                lambda: subprocess.run(["cat", "large"], check=True, capture_output=True),
            ),
            (
                "files.read_chunks`",
                lambda: sum(map(len, files.read_chunks("large"))),
                "`read_bytes`",
                Path("large").read_bytes,
            ),
            (
                "files.write`",
                lambda: files.write("written", data),
                "`write_bytes`",
                lambda: Path("written").write_bytes(data),
            ),
        ]:
            compare(f"Python's `{name}, {LARGE}", ours, beside, theirs)

        server = box.spawn(["python3", "-c", serve])
        chunk = server.read()
        with (
            box.forward(int(chunk.data if chunk else 0)) as forward,
            started(["/usr/bin/python3", "-c", serve]) as direct,
        ):
            port = int(direct())
            compare(
                f"{LARGE} through `forward`",
                lambda: download(forward.local_port),
                "directly, on loopback",
                lambda: download(port),
            )
        server.cancel()


@contextlib.contextmanager
def started(words: list[str]) -> Iterator[Callable[..., bytes]]:
    """Runs a program, and gives a function that sends it a message, if any, and reads a line."""
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
        assert program.stdin and program.stdout
        stdin, stdout = program.stdin, program.stdout

        def ask(*messages: object) -> bytes:
            stdin.writelines(json.dumps(message).encode() + b"\n" for message in messages)
            stdin.flush()
            return stdout.readline()

        try:
            yield ask
        finally:
            program.terminate()


def mcp() -> None:
    with started([SANDBOX, "mcp"]) as ask:

        def message(method: str, **params: object) -> dict[str, object]:
            return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}

        def tool(name: str, **arguments: object) -> Work:
            def call() -> None:
                reply = json.loads(ask(message("tools/call", name=name, arguments=arguments)))
                if reply["result"].get("isError"):
                    raise RuntimeError(reply)

            return call

        client = {"name": "benchmark", "version": "1"}
        ask(message("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client))
        ask({"jsonrpc": "2.0", "method": "notifications/initialized"}, message("ping"))
        small("MCP's `exec`", tool("exec", command="true"))
        small("MCP's `read_file`", tool("read_file", path="small"))
        small("MCP's `write_file`", tool("write_file", path="written", content="a\n" * 500))
        small("MCP's `list_files`", tool("list_files", path="tree"))
        small("MCP's `list_jobs`", tool("list_jobs"))
        edit = tool("edit_file", path="edited", old="\n200\n", new="\nchanged\n")
        small("MCP's `edit_file`", edit, before="$S exec cp small edited")
        cut = "cat large | tail -c 50000"
        compare(f"MCP's `exec`, {LARGE}", tool("exec", command="cat large"), "`cat` and `tail`", cut)
        ends = "cat large | wc -l; head -c 25000 large; tail -c 25000 large"
        read = tool("read_file", path="large")
        compare(f"MCP's `read_file`, {LARGE}", read, "`cat`, `wc -l` and `tail`", ends)
        read = tool("read_file", path="large", start_line=30_000_000, end_line=30_000_100)
        lines = "sed -n '30000000,30000100p;30000100q' large"
        compare("MCP's `read_file`, from line 30,000,000", read, "`sed -n`", lines)
        cut = "head -c 8000000 large >edited"
        before, sed = f"{cut}; $S exec '{cut}'", "sed -i 's/^200$/changed/' edited"
        compare("MCP's `edit_file`, 8 MB", edit, "`sed -i`", sed, before=before)


def server() -> None:
    import e2b

    with started([SANDBOX, "serve", "--json", "--quiet", "--listen", "127.0.0.1:0"]) as ask:
        said = json.loads(ask())
        os.environ.update(E2B_API_URL=said["url"], E2B_SANDBOX_URL=said["url"])
        os.environ["E2B_API_KEY"] = said["api_key"]
        with e2b.Sandbox.create() as box:
            files, data = box.files, Path("large").read_bytes()
            for name, work in {
                "commands.run": lambda: box.commands.run("true"),
                "commands.list": box.commands.list,
                "files.write": lambda: files.write("small", data[:1000]),
                "files.read": lambda: files.read("small"),
                "files.list": lambda: files.list("/usr/lib"),
                "files.get_info": lambda: files.get_info("small"),
                "get_info": box.get_info,
                "set_timeout": lambda: box.set_timeout(600),
                "list": lambda: e2b.Sandbox.list().next_items(),
                "pause` and `connect": lambda: (box.pause(), box.connect(timeout=600)),
            }.items():
                small(f"the SDK's `{name}`", work)
            compare(
                f"the SDK's `files.write`, {LARGE}",
                lambda: files.write("large", data),
                "`write_bytes`",
                lambda: Path("written").write_bytes(data),
            )
            compare(
                f"the SDK's `files.read`, {LARGE}",
                lambda: sum(map(len, files.read("large", format="stream"))),
                "`read_bytes`",
                Path("large").read_bytes,
            )

            def make_room() -> None:
                run(set_aside("many"))
                box.commands.run(set_aside("many"))

            many = [{"path": f"many/{n}", "data": data[:1000]} for n in range(1000)]
            compare(
                "the SDK's `write_files`, 1,000 files",
                lambda: files.write_files(many),
                "`split`",
                "mkdir many; head -c 1000000 large | (cd many; split -a 3 -b 1000)",
                before=make_room,
            )


PARTS = {part.__name__: part for part in [commands, snapshots, package, mcp, server]}

if __name__ == "__main__":
    try:
        run(FILL)
        subprocess.run([SANDBOX, "exec", FILL + "; cd .."], stdout=subprocess.DEVNULL, check=True)
        for name in sys.argv[2:] or PARTS:
            PARTS[name]()
    finally:
        run("$S rm --all --purge --yes")
        for old in Path().glob("old.*"):
            shutil.rmtree(old)
