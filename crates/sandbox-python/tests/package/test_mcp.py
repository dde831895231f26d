"""The MCP server, through the protocol's own Python client."""

import asyncio
import base64
import functools
import json
import os
import re
import subprocess
import sys
import zlib
from pathlib import Path

import mcp
import pytest

from sandbox_rs import Manager, Sandbox

SANDBOX = str(Path(sys.executable).with_name("sandbox"))


class Model:
    def __init__(self, client):
        self.client = client

    async def call(self, tool, fails=False, **arguments):
        """All the text of a result."""
        result = await self.client.call_tool(tool, arguments)
        text = "".join(block.text for block in result.content if block.type == "text")
        assert bool(result.is_error) == fails, text
        return text

    async def start(self, command, **how):
        text = await self.call("exec", command=command, **how)
        return text.split()[2], text

    async def tools(self):
        return {tool.name: tool for tool in (await self.client.list_tools()).tools}


def served(*flags):
    """Runs a test with a `model` whose server has these flags."""

    def decorate(test):
        async def run(world):
            ours = {name: value for name, value in os.environ.items() if "SANDBOX_" in name}
            server = mcp.StdioServerParameters(command=SANDBOX, args=["mcp", *flags], env=ours)
            async with mcp.Client(server) as client:
                await asyncio.wait_for(test(Model(client), world), 180)

        @functools.wraps(test, assigned=("__name__", "__doc__"))
        def outer(anywhere):
            asyncio.run(run(anywhere))

        del outer.__wrapped__
        return outer

    return decorate


def next_offset(text):
    return int(re.search(r"next offset: (\d+)", text)[1])


def png():
    def chunk(body):
        return (len(body) - 4).to_bytes(4, "big") + body + zlib.crc32(body).to_bytes(4, "big")

    header = b"IHDR" + (1).to_bytes(4, "big") * 2 + bytes([8, 0, 0, 0, 0])
    chunks = [header, b"IDAT" + zlib.compress(b"\0\xff"), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))


BUGGY = "def mean(xs):\r\n    total = sum(xs)\r\n    return total / (len(xs) + 1)\r\n\r\n"
BUGGY += "print(mean([2, 4]))\r\n"


@served("--snapshots", "--session", "model")
async def test_a_model_debugs_mends_follows_looks_and_rolls_back(model, _):
    await model.call("write_file", path="mean.py", content=BUGGY)
    await model.call("save_snapshot", name="start")

    job, said = await model.start("python3 -m pdb mean.py", terminal=True)
    assert "(Pdb) " in said
    await model.call("send_input", id=job, text="break 3\n")
    assert "-> return total /" in await model.call("send_input", id=job, text="continue\n")
    said = await model.call("send_input", id=job, text="p total, len(xs) + 1\n")
    assert "(6, 3)" in said and "Breakpoint" not in said
    await model.call("kill_job", id=job)

    old, new = "sum(xs)\n    return total / (len(xs) + 1)", "sum(xs)\n    return total / len(xs)"
    assert "3\t    return total / len(xs)\n" in await model.call(
        "edit_file", path="mean.py", old=old, new=new
    )
    assert "3.0\n5\n" in await model.call("exec", command="python3 mean.py; grep -c $'\\r$' *.py")

    job, _ = await model.start("python3 -u -m http.server -b 127.0.0.1 8000", background=True)
    log = await model.call("read_job", id=job, wait=30)
    while "8000/)" not in log:
        log = await model.call("read_job", id=job, wait=30, offset=next_offset(log))
    await model.call("exec", command="curl -s 127.0.0.1:8000/mean.py")
    news = await model.call("read_job", id=job, wait=30, offset=next_offset(log))
    assert "GET /mean.py" in news and "Serving" not in news

    encoded = base64.b64encode(png()).decode()
    await model.call("exec", command=f"base64 -d >plot.png <<<{encoded}")
    picture = (await model.client.call_tool("read_file", {"path": "plot.png"})).content[0]
    assert (picture.mime_type, picture.data) == ("image/png", encoded)

    await model.call("exec", command="head -c 40 plot.png >cut.png")
    assert "cut short" in await model.call("read_file", path="cut.png", fails=True)

    assert "start" in await model.call("list_snapshots")
    await model.call("rollback", name="start")
    assert (await model.call("read_file", path="mean.py")).startswith(BUGGY)
    assert "not_found" in await model.call("read_file", path="plot.png", fails=True)


@served("--timeout", "45", "--cwd", "/tmp")
async def test_the_instructions_say_where_the_model_is(model, _):
    said = model.client.instructions
    image = os.environ.get("SANDBOX_IMAGE", "no image")
    for fact in [image, "starts in /tmp", "network is off", "45 seconds", "`$!`, `%1` and `wait`"]:
        assert fact in said
    assert not {"rollback", "diff"} & set(await model.tools())
    with pytest.raises(Exception, match="no tool"):
        await model.call("rollback", name="any")
    assert Manager().list() == []


@served("--snapshots", "--copy-cwd")
async def test_all_the_tools_are_few_and_a_copy_has_diff_but_no_apply(model, world):
    tools = await model.tools()
    listed = [tool.model_dump(by_alias=True, exclude_none=True) for tool in tools.values()]
    assert len(json.dumps(listed)) < 8000 and "apply" not in tools
    assert "Nothing has been changed" in await model.call("diff")
    await model.call("write_file", path="new.txt", content="line\n")
    assert "+line\n" in await model.call("diff")
    await model.call("exec", command="seq 20000 >long.txt")
    said = await model.call("diff")
    assert re.search(r"added +\+20000 -0 +long.txt", said) and "+line\n" in said
    assert list((world.root / "work").iterdir()) == []


@served("--session", "model")
async def test_each_reply_has_the_absolute_path_and_the_operator_moves_nobody(model, _):
    assert "Wrote 2 bytes to /workspace/conf.txt" in await model.call(
        "write_file", path="./conf.txt", content="a\n"
    )
    assert "shell is in" not in await model.call("list_files")
    await model.call("exec", command="mkdir api; cd api; echo a >conf.txt")
    with Sandbox.open() as operator:
        operator.exec("cd /etc")
    said = await model.call("edit_file", path="conf.txt", old="a", new="b")
    assert "Edited /workspace/conf.txt" in said and "The shell is in /workspace/api" in said
    assert "/workspace/none\nThe shell" in await model.call("read_file", path="none", fails=True)
    said = await model.call("read_file", path="/workspace/api/conf.txt")
    assert said == "a\n[path] /workspace/api/conf.txt\n"


@served()
async def test_output_is_as_short_as_asked_and_as_a_terminal_would_show_it(model, _):
    # A new sandbox may have notices, such as of limits that this user cannot enforce.
    await model.call("exec", command="true")
    said = await model.call("exec", command="seq 9999", max_output=100)
    assert len(said) < 200 and "\n1\n2\n" in said and said.endswith("9999\n")
    bar = r"printf '\e[32m%s%%\e[0m\r' $(seq 30000); printf '\e[Kdone\n'"
    assert (await model.call("exec", command=bar)).endswith("--- stdout ---\ndone\n")


@served()
async def test_a_long_command_reports_progress(model, _):
    reports = []

    async def note(progress, _total, _message):
        reports.append(progress)
        with Sandbox.open() as box:
            box.exec("echo >>heard")

    script = "until [ $(cat heard | wc -l) = 2 ]; do sleep 0.1; done"
    await model.client.call_tool("exec", {"command": script}, progress_callback=note)
    assert 0 < reports[0] < reports[1] <= reports[0] + 5


@served()
async def test_a_job_is_waited_for_and_typed_to(model, _):
    job, _ = await model.start("until [ -e go ]; do sleep 0.05; done; exit 3", background=True)
    assert "running" in await model.call("read_job", id=job, wait=0.1)
    assert "not started on a terminal" in await model.call("send_input", True, id=job, text="y")
    assert "past its end" in await model.call("read_job", True, id=job, offset=9)
    ending = asyncio.ensure_future(model.call("read_job", id=job, wait=600))
    await model.call("write_file", path="go", content="")
    assert "exited (3)" in await ending

    job, _ = await model.start(r"printf 'a\xe2\x82'; sleep 600", background=True)
    assert (await model.call("read_job", id=job, wait=60)).endswith("\na\n--- next offset: 1 ---")
    await model.call("kill_job", id=job)

    job, _ = await model.start("python3 -q", terminal=True)
    assert "Enter was not pressed" in await model.call("send_input", id=job, text="6 *")
    assert "42\n>>> " in await model.call("send_input", id=job, text="7\n")
    await model.call("send_input", id=job, text="import time; time.sleep(600)\n", wait=0.5)
    assert "KeyboardInterrupt" in await model.call("send_input", id=job, text="\x03")
    await model.call("send_input", id=job, text="\x04")
    while "running" in await model.call("list_jobs"):
        await asyncio.sleep(0.05)
    assert "is over" in await model.call("send_input", True, id=job, text="\n")


@served()
async def test_a_long_file_is_cut_between_lines_in_constant_memory(model, world):
    await model.call(
        "exec", command="seq -f '%0200g' 3000 >long; yes $(seq 99) | head -c 200M >big"
    )
    lines = (await model.call("read_file", path="long")).splitlines()[:-1]
    [gap] = [line for line in lines if len(line) != 200]
    before, after = lines[lines.index(gap) - 1], lines[lines.index(gap) + 1]
    assert f"lines {int(before) + 1} to {int(after) - 1} are left out" in gap
    said = await model.call(
        "read_file", path="big", start_line=700000.0, end_line=700000, numbered=True
    )
    assert said.startswith("700000\t1 2 3 ")
    find = ["pgrep", "-P", str(os.getpid()), "-f", " mcp$"]
    server = await asyncio.to_thread(subprocess.check_output, find, text=True)
    status = Path(f"/proc/{server.strip()}/status").read_text()
    assert int(re.search(r"VmHWM:\s+(\d+)", status)[1]) < 100 << 10


@served()
async def test_an_edit_takes_all_matches_or_shows_the_nearest(model, _):
    await model.call("write_file", path="f", content="one = 1\r\nif x:\r\n\treturn x\r\n")
    said = await model.call("edit_file", True, path="f", old="if x:\n    return x", new="")
    assert "nearest match is at line 2" in said and "3\t\treturn x" in said
    assert "1 more" in await model.call("edit_file", path="f", old="x", new="a\nb", all=True)
    said = await model.call("read_file", path="f")
    assert said.startswith("one = 1\r\nif a\r\nb:\r\n\treturn a\r\nb\r\n")


@served("--allow", "web.test:80=127.0.0.1:9")
async def test_a_refusal_is_explained_in_words_for_the_user(model, _):
    assert "reaches only web.test:80." in model.client.instructions
    said = await model.call("exec", command="curl -s https://other.test")
    assert "sandbox net add other.test" in said and "tell your user" in said
