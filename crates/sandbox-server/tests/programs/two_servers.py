"""Two servers on one cluster, which share nothing else. The conformance suite runs this."""

import json
import os
import subprocess
import time
from pathlib import Path

import pytest
from e2b import Sandbox, SandboxException, SandboxState, Template

KEY = "e2b_" + "a" * 40
Path("keys").write_text(KEY)
os.environ["E2B_DOMAIN"] = "e2b.invalid"
servers = []


def start(name):
    words = ["sandbox", "serve", "--json", "--listen", "127.0.0.1:0", "--api-key-file", "keys"]
    words += ["--state-dir", f"../{name}", "--privileges", "minimal"]
    servers.append(subprocess.Popen(words, stdout=subprocess.PIPE))
    url = json.loads(servers[-1].stdout.readline())["url"]
    return {"api_url": url, "sandbox_url": url, "api_key": KEY}


def until(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.2)


def pods():
    listed = subprocess.check_output(["sandbox", "ls", "--json", "--profile", "serve"])
    return sorted(it["task"] for it in json.loads(listed))


def check(one, other):
    image = os.environ["SANDBOX_IMAGE"]
    Template.build(Template().from_image(image).set_envs({"A": "1"}), "app", **one)
    with pytest.raises(Exception, match="501.*not served on the kube runtime"):
        Template.build(Template().from_image(image).run_cmd("true"), "built", **one)
    box = Sandbox.create("app", metadata={"job": "7"}, timeout=900, **other)
    short = Sandbox.create(image, **one)
    on_one = Sandbox.connect(box.sandbox_id, **one)
    script = "echo once >>runs; read line; echo $line $A $(whoami)"
    waiting = on_one.commands.run(script, background=True, stdin=True, timeout=0)
    watcher = on_one.files.watch_dir("~")._watcher_id
    assert [it.pid for it in box.commands.list()] == [waiting.pid]
    on_one.pause()
    assert box.get_info().state == SandboxState.PAUSED and not box.is_running()
    end = on_one.connect().get_info().end_at
    short.set_timeout(2)

    servers[0].kill()
    with pytest.raises(SandboxException):
        waiting.wait()
    joined = box.commands.connect(waiting.pid)
    box.commands.send_stdin(waiting.pid, "typed\n")
    assert joined.wait().stdout == "typed 1 user\n"
    assert (box.files.read("runs"), box.get_info().end_at) == ("once\n", end)
    watch = box.files.watch_dir("/tmp")
    watch._watcher_id = watcher
    box.files.make_dir("later")
    assert "later" in [event.name for event in watch.get_new_events()]
    until(lambda: pods() == [box.sandbox_id])
    assert [it.metadata for it in Sandbox.list(**other).next_items()] == [{"job": "7"}]

    # A server that has a link to it must not bring it back.
    assert Sandbox.kill(box.sandbox_id, **start("third"))
    with pytest.raises(SandboxException, match="was not found"):
        box.commands.run("true")
    assert Template.delete("app", **other) and Template.delete("built", **other)
    until(lambda: pods() == [])


try:
    check(start("first"), start("second"))
finally:
    for server in servers:
        server.kill()
