"""Runs the `python` blocks of a release's docs: `python_blocks.py DOCS IMAGE`.

Some are fragments, so each gets the names, files and tasks that its page takes for granted.
"""

import ast
import asyncio
import os
import sys
from pathlib import Path

from sandbox_rs import Manager, Sandbox

docs, image = Path(sys.argv[1]), sys.argv[2]
os.environ |= {"SANDBOX_IMAGE": image, "TOKEN": "a-token-for-the-example"}
Path("project/src").mkdir(parents=True)
Path("project/src/main.c").write_text("int main() {}\n")
os.chdir("project")

with Sandbox.open("base") as base, Sandbox.private() as box:
    base.exec("mkdir /testbed").check()
    box.exec("echo needle >file").check()
    # Release 0.2 describes the copy in a page of its own.
    copy = "copy" if (docs / "copy.md").exists() else "git"
    for page in ("python", copy, "network", "snapshots"):
        _, *blocks = (docs / f"{page}.md").read_text().split("```python\n")
        assert blocks, f"{page}.md has no example"
        for block in blocks:
            # The lab's image has Python only by this name.
            source = block.split("```")[0].replace("python:3.12", image)
            source = source.replace('"python', '"python3')
            code = compile(source, f"{page}.md", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            names = {"Manager": Manager, "Sandbox": Sandbox, "box": box, "pattern": "needle"}
            if coroutine := eval(code, names):
                asyncio.run(coroutine)
        # The pages make this task with different settings.
        Manager("app").purge()
