"""What the adapters share: how a sample's sandbox is set up, and how output is read."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from . import _native
from ._arguments import Program
from ._results import Output
from ._settings import native_settings

MAX_OUTPUT = 256 << 20
"""`max_output` for a harness that expects all of a command's output."""

KEEP_ALIVE = ["sleep", "infinity"]
"""The command that an image's entrypoint gets, in place of its CMD."""


def open_for_sample(
    task: str | None, settings: Mapping[str, object], **defaults: object
) -> _native.Call[_native.Sandbox]:
    """Starts a private sandbox that is like the container that a harness's own backend makes.

    `settings` are the task's, and may have `config` and `profile` too. The user's own file and
    variables beat `defaults`, but can give the sample nothing of the host's.
    """
    # A task's file may also serve for working by hand, with directories that samples must not share.
    given = {"mount_cwd": False, "persistent": False, **settings}
    config, profile = given.pop("config", None), given.pop("profile", None)
    defaults |= {"layout": "image", "entrypoint": "keep", "privileges": "docker"}
    return native_settings(
        given, task=task, profile=profile, config=config, defaults=defaults, sample=True
    ).open_private()


def compose(
    directory: Path,
    documents: Sequence[Path | str],
    variables: Mapping[str, str] | None = None,
) -> dict[str, object]:
    """The setting `compose` for files, and texts of a harness's own, laid over each other."""
    return {
        "directory": directory,
        "documents": [{"file": part} if isinstance(part, Path) else part for part in documents],
        "variables": variables or {},
    }


def document(name: str, **keys: object) -> str:
    """A Compose document of one service, in which no text is taken for a variable."""
    return json.dumps({"services": {name: keys}}, ensure_ascii=False).replace("$", "$$")


def settings_for_image(image: object, name: str = "default", **keys: object) -> dict[str, object]:
    """The settings that run an image, or an archive of one, as `docker run IMAGE sleep` would."""
    only = document(name, image="given", command=KEEP_ALIVE, **keys)
    return {"image": image, "compose": compose(Path("/"), [only])}


def mkdir_keywords(directory: object) -> dict[str, Any]:
    """The keywords of an `exec` that makes a missing directory, as `docker run --workdir` does."""
    return {"command": Program(["mkdir", "-p", "--", str(directory)]), "user": 0, "workdir": "/"}


def all_text(output: Output) -> str:
    """Both streams, each with a mark in place of what `max_output` left out."""
    return output.stdout + output.stderr
