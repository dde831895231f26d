"""What the adapters share: how a sample's sandbox is set up, and how output is read."""

from collections.abc import Mapping
from typing import Any

from . import _native
from ._results import Output
from ._settings import native_settings

MAX_OUTPUT = 256 << 20
"""`max_output` for a harness that expects all of a command's output."""

_MERGED = ["/bin/sh", "-c", 'exec "$@" 2>&1', "sh"]


def open_for_sample(
    task: str | None,
    settings: Mapping[str, object],
    *,
    needs_network: bool = False,
    **defaults: object,
) -> _native.Call[_native.Sandbox]:
    """Starts a private sandbox that is like the container that a harness's own backend makes.

    `settings` are the task's, and may have `config` and `profile` too. The user's own file and
    variables beat `defaults`, but can give the sample nothing of the host's. A task that
    `needs_network` gets it, or the user's rules, or an error.
    """
    # A task's file may also serve for working by hand, with directories that samples must not share.
    given = {"mount_cwd": False, "persistent": False, **settings}
    config, profile = given.pop("config", None), given.pop("profile", None)
    defaults |= {"layout": "image", "entrypoint": "keep"}
    if needs_network:
        defaults["network"] = True
    return native_settings(
        given,
        task=task,
        profile=profile,
        config=config,
        defaults=defaults,
        sample=True,
        needs_network=needs_network,
    ).open_private()


def mkdir_keywords(directory: object) -> dict[str, Any]:
    """The keywords of an `exec` that makes a missing directory, as `docker run --workdir` does."""
    words = program(["mkdir", "-p", "--", str(directory)])
    return {"command": words, "user": 0, "workdir": "/", "fresh": True}


def program(words: list[str]) -> list[str]:
    """Runs a program as `docker exec` does: never a function, an alias or a builtin of its name."""
    return ["exec", *words]


def program_with_one_stream(words: list[str]) -> list[str]:
    """As `program`, with stderr sent to stdout, so that the order of the two is kept."""
    return program([*_MERGED, *words])


def all_text(output: Output) -> str:
    """Both streams, each with a mark in place of what `max_output` left out."""
    return output.stdout + output.stderr
