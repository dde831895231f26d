"""The server's own promises: restarts, keys, limits and ports."""

import contextlib
import json
import os
import resource
import socket
import struct
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
import websockets
from e2b import RateLimitException, Sandbox, SandboxException, Template
from servers import IMAGE, SANDBOX, until
from websockets.sync.client import connect

resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)


def headers_for(box):
    return {"E2b-Sandbox-Id": box.sandbox_id, "X-Access-Token": box._envd_access_token}


def begin(server, line, headers, body=b""):
    """Sends the start of a request, and leaves the connection open."""
    connection = socket.create_connection(("127.0.0.1", server.port))
    lines = [f"{line} HTTP/1.1", "Host: here", *[f"{name}: {it}" for name, it in headers.items()]]
    with contextlib.suppress(ConnectionError):
        connection.sendall("\r\n".join([*lines, "", ""]).encode() + body)
    return connection


def status_on(connection):
    return int(connection.recv(12).split()[1])


def frame(message):
    return struct.pack(">BI", 0, len(text := json.dumps(message).encode())) + text


def is_running(command):
    return subprocess.call(["pgrep", "-xf", command], stdout=subprocess.DEVNULL) == 0


@pytest.mark.parametrize("runtime", ["native", "docker"])
def test_a_restart_loses_no_sandbox_process_output_or_deadline(serve, runtime):
    server = serve("--pids", "300", runtime=runtime)
    box, paused, short = Sandbox.create(timeout=600), Sandbox.create(), Sandbox.create()
    script = "echo once >>runs; until [ -e go ]; do sleep 0.05; done; echo late; exit 0"
    waiting = box.commands.run(script, background=True, timeout=0)
    sleeper = paused.commands.run("sleep 600", background=True, timeout=0)
    watch, end = box.files.watch_dir("~"), box.get_info().end_at
    nap = f"sleep 600.{os.getpid()}"
    short.commands.run(nap, background=True, timeout=0)
    until(lambda: is_running(nap))
    paused.pause()
    short.set_timeout(1)
    server.kill()
    until(lambda: not is_running(nap))

    server.flags[1] = "400"
    server.start()
    box.files.write("go", "")
    until(lambda: box.commands.list() == [])
    assert box.commands.connect(waiting.pid).wait().stdout == "late\n"
    assert (box.files.read("runs"), box.get_info().end_at) == ("once\n", end)
    assert "go" in [event.name for event in watch.get_new_events()]
    assert [it.pid for it in paused.connect().commands.list()] == [sleeper.pid]
    until(lambda: len(server.sandboxes()) == 2)


def test_a_paused_sandbox_uses_no_cpu_and_its_commands_timeouts_wait(serve):
    serve()
    box = Sandbox.create()
    mark = f"spin{os.getpid()}"
    box.commands.run(f"exec -a {mark} sh -c 'while :; do :; done'", background=True, timeout=4)
    pid = until_found(["pgrep", "-f", f"^{mark}"])
    box.pause()
    assert Path(f"/proc/{pid}/stat").read_text().split()[2] == "T"
    time.sleep(4)
    assert len(box.connect().commands.list()) == 1
    until(lambda: box.commands.list() == [])


def until_found(words):
    until(lambda: subprocess.run(words, capture_output=True, check=False).stdout)
    return int(subprocess.check_output(words))


def test_processes_that_were_lost_are_reported_once_and_the_files_stay(serve):
    server = serve()
    box = Sandbox.create()
    box.commands.run("echo kept >note; sleep 600", background=True, timeout=0)
    until(lambda: box.files.exists("note"))
    for call in (box.connect, lambda: box.files.make_dir("new")):
        if call == box.connect:
            box.pause()
        server.cli("stop", "--task", box.sandbox_id)
        with pytest.raises(SandboxException, match="its processes were lost. Its files are kept"):
            call()
        assert (box.commands.list(), box.files.read("note")) == ([], "kept\n")


def test_a_sandbox_that_its_operator_has_removed_is_not_made_again(serve):
    server = serve()
    box = Sandbox.create()
    box.pause()
    server.cli("rm", "--task", box.sandbox_id)
    with pytest.raises(SandboxException, match="not found"):
        box.connect()
    assert (Sandbox.list().next_items(), server.sandboxes()) == ([], [])


def test_the_reaper_leaves_a_template_whole(serve):
    server = serve(runtime="docker")
    Template.build(Template().from_base_image().run_cmd("echo built >note"), "app")
    server.cli("reap", "--older-than", "0")
    with Sandbox.create("app") as box:
        assert box.files.read("note") == "built\n"
    assert Template.delete("app")


def test_each_key_has_its_own_sandboxes_and_none_is_logged_or_readable_inside(serve, tmp_path):
    keys = ["e2b_" + "a" * 40, "e2b_" + "b" * 40]
    (tmp_path / "keys").write_text("\r\n".join(keys))
    server = serve("--api-key-file", tmp_path / "keys", "--verbose")
    box = Sandbox.create()
    Template.build(Template().from_base_image(), "app")
    assert Sandbox.list(api_key=keys[1]).next_items() == []
    assert not Template.exists("app", api_key=keys[1])
    assert not Sandbox.kill(box.sandbox_id, api_key=keys[1])

    echo = "import socket; c = socket.create_server(('127.0.0.1', 80)).accept()[0]\n"
    echo += "c.sendall(b'HTTP/1.0 200 OK\\r\\n\\r\\n' + c.recv(9999))"
    box.commands.run('python3 -c "$ECHO"', envs={"ECHO": echo}, user="root", background=True)
    secrets = [keys[0], box._envd_access_token, box.traffic_access_token]
    headers = {**headers_for(box), "E2b-Sandbox-Port": "80", "X-API-KEY": keys[0], "X-Own": "1"}
    headers["E2b-Traffic-Access-Token"] = box.traffic_access_token
    answers = []
    until(lambda: answers.append(httpx.get(server.url, headers=headers)) or answers[-1].is_success)
    assert "x-own: 1" in answers[-1].text
    inside = box.commands.run("cat /proc/*/environ /.sandbox/*.json; true", user="root").stdout
    stored = "".join(it.read_text() for it in server.root.glob("state/*/**/sandboxes-*/*"))
    for text in (answers[-1].text, inside, stored, server.log()):
        assert text and not any(secret in text for secret in secrets)


def test_a_websocket_reaches_a_port(serve):
    server = serve()
    box = Sandbox.create()
    package = Path(websockets.__file__).parent
    box.files.write_files(
        [
            {"path": str(file.relative_to(package.parent)), "data": file.read_bytes()}
            for file in package.rglob("*.py")
        ]
    )
    echo = "from websockets.sync.server import serve\n"
    echo += "s = serve(lambda c: [c.send(m * 2) for m in c], '127.0.0.1', 8765, max_size=None)\n"
    echo += "open('up', 'w'); s.serve_forever()"
    box.commands.run('python3 -c "$ECHO"', envs={"ECHO": echo}, background=True)
    until(lambda: box.files.exists("up"))
    with connect(
        f"ws://{box.get_host(8765)}",
        sock=socket.create_connection(("127.0.0.1", server.port)),
        additional_headers={"E2b-Traffic-Access-Token": box.traffic_access_token},
        max_size=None,
    ) as link:
        for message in ("hello", os.urandom(3_000_000)):
            link.send(message)
            assert link.recv() == message * 2


def test_no_more_sandboxes_start_than_the_limit_and_a_repeated_request_makes_one(serve):
    server = serve("--max-sandboxes", "3")

    def create(key):
        headers = {"X-API-KEY": server.key, "Idempotency-Key": str(key)}
        return httpx.post(f"{server.url}/v2/sandboxes", json={}, headers=headers, timeout=99)

    with ThreadPoolExecutor(10) as pool:
        assert len({it.json()["sandboxID"] for it in pool.map(create, ["same"] * 5)}) == 1
        statuses = sorted(it.status_code for it in pool.map(create, range(10)))
    assert statuses == [201] * 2 + [429] * 8
    with pytest.raises(RateLimitException, match="maximum number of concurrent"):
        Sandbox.create(retries=0)
    assert len(server.sandboxes()) == 3


def test_bad_requests_get_an_error_that_names_the_cause(serve):
    server = serve("--cpus", "1")
    for body, status, cause in [
        (b"{", 400, "EOF"),
        (b"[" * 100_000, 400, "body"),
        (b'{"timeout": -1}', 400, "-1"),
        (b'{"timeout": 99999999}', 400, "86400"),
        (b'{"timeout": 0}', 400, "at least 1 s"),
        (b'{"cpuCount": 2}', 400, "limit of 1"),
        (b'{"memoryMB": 0}', 400, "at least"),
        (b'{"envVars": {"a=b": "c"}}', 400, "variable's name"),
        (b'{"templateID": "../../x"}', 404, "does not exist"),
        (b'{"volumes": ["/:/host"]}', 501, "volumes"),
        (json.dumps({"metadata": {"a": "x" * 200_000}}).encode(), 400, "128 KiB"),
    ]:
        key = {"X-API-KEY": server.key}
        answer = httpx.post(f"{server.url}/sandboxes", content=body, headers=key)
        assert (answer.status_code, answer.json()["code"]) == (status, status), body[:99]
        assert cause in answer.json()["message"]
    for path in ("/volumes", "/secrets", "/sandboxes/x/logs"):
        assert httpx.get(server.url + path, headers=key).status_code == 501
    assert server.sandboxes() == []


def test_a_refusal_reaches_a_client_that_is_still_sending(serve):
    server = serve()
    box, paused = Sandbox.create(), Sandbox.create()
    paused.pause()
    content = bytes(30 << 20)
    for line, headers, status in [
        ("POST /sandboxes", {}, 401),
        ("POST /sandboxes", {"X-API-KEY": server.key}, 413),
        ("POST /volumes", {"X-API-KEY": server.key}, 501),
        ("POST /files?path=a", headers_for(paused), 502),
        ("POST /files?path=/etc/passwd/a", headers_for(box), 400),
    ]:
        connection = begin(server, line, {**headers, "Content-Length": len(content)})
        assert status_on(connection) == status, line
        connection.sendall(content)
    with pytest.raises(SandboxException, match="paused"):
        paused.files.write("a", content)


def test_an_upload_that_is_cut_short_leaves_the_old_file(serve):
    server = serve()
    box = Sandbox.create()
    box.files.write("note", "old")
    form = b'--b\r\nContent-Disposition: form-data; name="file"; filename="note"\r\n\r\nnew'
    for kind, body in [
        ({"Content-Type": "multipart/form-data; boundary=b"}, form),
        ({"Content-Encoding": "gzip"}, b"\x1f\x8b\x08\0\0\0\0\0\0\x03\xcb\x4b"),
    ]:
        url, headers = f"{server.url}/files?path=note", {**headers_for(box), **kind}
        assert httpx.post(url, content=body, headers=headers).status_code == 400
    cut = begin(server, "POST /files?path=note", {**headers_for(box), "Content-Length": 9}, b"new")
    cut.shutdown(socket.SHUT_WR)
    cut.recv(1)
    until(lambda: [it.name for it in box.files.list("~")] == ["note"])
    assert box.files.read("note") == "old"


def test_past_each_limit_there_is_a_refusal_and_memory_stays_bounded(serve):
    # The cap is on what the server allocates. Its sandboxes may lift it for themselves.
    server = serve(wrapper=["prlimit", f"--data={900 << 20}:unlimited"])
    box, other = Sandbox.create(), Sandbox.create()
    before, key, token = server.peak_memory(), {"X-API-KEY": server.key}, headers_for(box)
    stream = {**token, "Content-Type": "application/connect+json"}
    form = {**token, "Content-Type": "multipart/form-data; boundary=b"}
    for line, headers, body, status in [
        ("POST /sandboxes", {**key, "Content-Length": 2 << 20}, b"", 413),
        ("POST /process.Process/SendInput", {**token, "Content-Length": 9 << 20}, b"", 413),
        ("POST /files?path=a", {**token, "Content-Length": 33 << 30}, b"", 413),
        ("POST /files", {**form, "Content-Length": 1 << 30}, b"x" * (1200 << 10), 413),
        (
            "POST /process.Process/Start",
            {**stream, "Content-Length": 5},
            b"\0\xff\xff\xff\xff",
            413,
        ),
        ("GET /sandboxes", {**key, "X-Long": "x" * 300_000}, b"", 431),
    ]:
        assert status_on(begin(server, line, headers, body)) == status, line

    # Large messages that never end fill the room for those, and keep no small one out.
    large = {**token, "Content-Length": 8 << 20}
    held = [begin(server, "POST /process.Process/List", large, b" " * (7 << 20)) for _ in range(40)]
    assert status_on(held[-1]) == 429
    assert other.commands.run("echo alive").stdout == "alive\n"
    for connection in held:
        connection.close()
    other.files.write("big", (bytes(1 << 20) for _ in range(300)))
    assert sum(map(len, other.files.read("big", format="stream"))) == 300 << 20
    assert server.peak_memory() - before < 150

    # Clients that never read hold up their own commands, and no other.
    flood = frame({"process": {"cmd": "sh", "args": ["-c", "head -c 9M /dev/zero; sleep 600"]}})
    flooding = {**stream, "Content-Length": len(flood)}
    held = []
    for target in (box, other):
        headers = flooding | headers_for(target)
        held += [begin(server, "POST /process.Process/Start", headers, flood) for _ in range(150)]
        until(lambda target=target: len(target.commands.list()) == 150)
    # Past 256 of them, a stream is broken off, and its command goes on.
    count = "pgrep -cx head; true"
    until(lambda: sum(int(it.commands.run(count).stdout) for it in (box, other)) == 256)
    waiting = {**token, "Content-Length": 2}
    held += [begin(server, "POST /process.Process/List", waiting) for _ in range(512)]
    until(lambda: httpx.get(f"{server.url}/health", headers=token).status_code == 429)
    # Nor do connections that show no key keep a client out.
    held += [socket.create_connection(("127.0.0.1", server.port)) for _ in range(3000)]
    assert httpx.get(f"{server.url}/health", headers=headers_for(other)).status_code == 204
    for connection in held:
        connection.close()
    assert server.peak_memory() - before < 500


def test_with_no_image_the_only_user_stands_in_for_both(serve):
    server = serve(image=None)
    with Sandbox.create() as box:
        box.files.write("note", "text")
        assert box.commands.run("cat note", user="root").stdout == "text"
        (fork,) = box.fork()
        assert fork.commands.run("cat note").stdout == "text"
    assert "sandboxes are offline" in server.log() and "only one user" in server.log()


def test_an_image_with_no_bash_is_pointed_out_and_cwd_is_where_commands_start(serve):
    server = serve("--cwd", "/srv/new", runtime="docker", image="sandbox-lab/busybox")
    with Sandbox.create() as box:
        assert box.commands.run("whoami; pwd", shell=["sh", "-c"]).stdout == "user\n/srv/new\n"
    assert "has no /bin/bash" in server.log() and "only one user" not in server.log()


def test_the_server_refuses_to_start_where_its_keys_would_leak(tmp_path):
    (tmp_path / "keys").write_text("e2b_" + "a" * 40)
    for flags, cause in [
        (["--listen", "0.0.0.0:0"], "--behind-proxy"),
        (
            ["--api-key-file", "keys", "--volume", f"{tmp_path}:/data:ro"],
            "every sandbox could read",
        ),
        (["--api-key-file", "missing"], "missing"),
    ]:
        words = [SANDBOX, "serve", "--runtime", "native", "--listen", "127.0.0.1:0", *flags]
        variables = {"HOME": str(tmp_path.with_suffix(".home"))}
        ran = subprocess.run(
            words, cwd=tmp_path, env=variables, capture_output=True, timeout=60, check=False
        )
        assert ran.returncode == 125 and cause in ran.stderr.decode(), ran.stderr


def test_the_guides_lines_work(image_dir, tmp_path):
    page = (Path(__file__).parents[4] / "docs/guides/e2b.md").read_text()
    script = "".join(rest.split("```")[0] for rest in page.split("```sh\n")[1:])
    script = script.replace("python:3.12", IMAGE).replace("pip install e2b", "true")
    script = script.replace("--allow public", "--listen 127.0.0.1:0")
    path = f"{SANDBOX.parent}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    variables = {"PATH": path, "HOME": str(tmp_path), "E2B_DOMAIN": "e2b.invalid"}
    variables |= {"SANDBOX_RUNTIME": "native", "SANDBOX_IMAGE_DIR": str(image_dir)}
    printed = subprocess.check_output(
        ["bash", "-ec", f"trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{script}"],
        env={**variables, "SANDBOX_PULL": "never"},
        cwd=tmp_path,
        text=True,
        timeout=300,
    )
    assert printed.startswith("Python 3.") and "hello from the template" in printed
