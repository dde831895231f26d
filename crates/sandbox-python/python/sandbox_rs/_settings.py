"""The keywords of `open`, `private` and `Manager`, as the native module takes them."""

import json
import math
import os
import re
import sys
import warnings
from collections.abc import Callable, Mapping

from . import _arguments, _native
from ._errors import InvalidInputError
from ._fake import Fake
from ._keywords import Settings
from ._results import Progress

OnProgress = Callable[[Progress], object]

_MAX_DEPTH = 4
_LIKE_AN_IMAGE = re.compile(r"[a-z0-9][a-z0-9._/-]*:\w[\w.-]*|[a-z0-9-]+\.[a-z.]+/[a-z0-9._/-]+")


def _plain(keyword: str, value: object, depth: int = 0) -> object:
    """The value in the types that JSON has."""
    if depth > _MAX_DEPTH:
        raise InvalidInputError(f"{keyword}: it is nested too deeply")
    if isinstance(value, os.PathLike) and keyword.startswith("volumes"):
        # `Path("./data")` is spelled `data`, which would be the name of a volume.
        return os.path.abspath(os.path.expanduser(_arguments.path(keyword, value)))
    if isinstance(value, str | os.PathLike):
        return _arguments.path(keyword, value)
    if isinstance(value, int | float):
        if not -(2**63) < value < 2**63 or math.isnan(value):
            raise InvalidInputError(f"{keyword}: the number is out of range")
        return value
    if isinstance(value, Mapping):
        names = [_arguments.text(keyword, name) for name in value]
        return {name: _plain(f"{keyword}[{name!r}]", value[name], depth + 1) for name in names}
    if isinstance(value, list | tuple):
        return [_plain(keyword, item, depth + 1) for item in value]
    raise _arguments.wrong_type(keyword, "a string, a number, a list or a dict", value)


def _as_json(settings: Mapping[str, object]) -> str:
    given = {}
    for key, value in settings.items():
        if value is not None:
            given[_arguments.text("a keyword", key)] = _plain(key, value)
        elif key not in Settings.__annotations__:
            # The library refuses the name, and suggests another.
            given[_arguments.text("a keyword", key)] = ""
    return json.dumps(given)


def _reporter(progress: OnProgress) -> Callable[[str, int, int | None, bool], object]:
    if not callable(progress):
        raise _arguments.wrong_type("progress", "a function", progress)
    return lambda *fields: progress(Progress(*fields))


def _gate_command() -> tuple[str, list[str]] | None:
    """The command for a gate. Where `sys.executable` is no Python, the gate runs in this process."""
    script = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_gate.py")
    is_python = os.path.basename(sys.executable or "").startswith(("python", "pypy"))
    return (sys.executable, ["-I", "-S", script]) if is_python and os.path.exists(script) else None


def warn_if_named_like_an_image(task: object, settings: Mapping[str, object]) -> None:
    """Other libraries take an image first, so `private("python:3.12")` is an easy slip."""
    has_image = any(settings.get(key) for key in ("image", "dockerfile", "compose"))
    if isinstance(task, str) and _LIKE_AN_IMAGE.fullmatch(task) and not has_image:
        message = f"{task!r} names a task here; for an image, write image={task!r}"
        warnings.warn(message, stacklevel=3)


def native_settings(
    settings: Mapping[str, object],
    *,
    task: object = None,
    profile: object = None,
    config: object = None,
    recreate: object = False,
    progress: OnProgress | None = None,
    fake: Fake | None = None,
    defaults: Mapping[str, object] | None = None,
    sample: bool = False,
) -> _native.Settings:
    """Checks the keywords' types, and hands them to the native module.

    `defaults` are an adapter's: every source of settings beats them.
    A `sample` gets nothing of the host's from the user's own settings file and variables.
    """
    if fake is not None and not isinstance(fake, Fake):
        raise _arguments.wrong_type("fake", "a Fake", fake)
    return _native.Settings(
        {
            "task": _arguments.optional_text("task", task),
            "profile": _arguments.optional_text("profile", profile),
            "config": None if config is None else _arguments.host_path("config", config),
            "recreate": _arguments.switch("recreate", recreate),
            "given": _as_json(settings),
            "defaults": _as_json(defaults or {}),
            "sample": sample,
            "progress": None if progress is None else _reporter(progress),
            "gate_command": _gate_command(),
            "fake": None if fake is None else fake._native,
        }
    )
