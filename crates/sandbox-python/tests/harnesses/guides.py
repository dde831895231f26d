"""The `sh` blocks of a guide, run as they stand but for the image."""

import os
import subprocess
import sys
from pathlib import Path

GUIDES = Path(__file__).parents[4] / "docs/guides"


def follow(guide, image):
    page = (GUIDES / f"{guide}.md").read_text()
    script = "".join(rest.split("```")[0] for rest in page.split("```sh\n")[1:])
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return subprocess.run(
        ["bash", "-exc", script.replace("python:3.12", image)],
        env={**os.environ, "PATH": path},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
        timeout=300,
    ).stdout
