"""Checks of arguments' types. What a value may be is for the library to say."""

import math
import os
from collections.abc import Mapping, Sequence

from ._errors import InvalidInputError, WrongTypeError

Path = str | os.PathLike[str]
Command = str | bytes | Sequence[str | bytes | os.PathLike[str]]
Data = str | bytes | bytearray | memoryview

_MAX_COUNT = 2**63 - 1


class Program(list[str]):
    """A harness's command: words that run as under `docker exec`, with no shell."""

    def __init__(self, words: Sequence[str], *, one_stream: bool = False) -> None:
        super().__init__(words)
        self.one_stream = one_stream
        """Whether stderr goes to stdout, so that the order of the two is kept."""


def wrong_type(keyword: str, wanted: str, value: object) -> WrongTypeError:
    """The error for a wrong type. The value itself is left out, since it may be a secret."""
    return WrongTypeError(f"{keyword}: expected {wanted}, not {type(value).__name__}")


def text(keyword: str, value: object) -> str:
    if not isinstance(value, str):
        raise wrong_type(keyword, "a string", value)
    try:
        value.encode()
    except UnicodeEncodeError:
        raise InvalidInputError(f"{keyword}: it is not valid Unicode") from None
    return value


def optional_text(keyword: str, value: object) -> str | None:
    return None if value is None else text(keyword, value)


def texts(keyword: str, value: object) -> list[str]:
    if not isinstance(value, list | tuple):
        raise wrong_type(keyword, "a list of strings", value)
    return [text(keyword, item) for item in value]


def optional_texts(keyword: str, value: object) -> list[str] | None:
    return None if value is None else texts(keyword, value)


def path(keyword: str, value: object) -> str:
    return text(keyword, os.fspath(value) if isinstance(value, os.PathLike) else value)


def host_path(keyword: str, value: object) -> str:
    """Checks a path on the host. Unlike one in a sandbox, it need not be UTF-8."""
    if not isinstance(value, str | os.PathLike):
        raise wrong_type(keyword, "a path", value)
    return os.fsdecode(data(keyword, os.fspath(value)))


def data(keyword: str, value: object) -> bytes:
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if not isinstance(value, str):
        raise wrong_type(keyword, "a string or bytes", value)
    try:
        return value.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise InvalidInputError(f"{keyword}: it is not valid Unicode") from None


def switch(keyword: str, value: object) -> bool:
    if value is not None and not isinstance(value, bool):
        raise wrong_type(keyword, "True or False", value)
    return bool(value)


def count(keyword: str, value: object, maximum: int = _MAX_COUNT) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise wrong_type(keyword, "a whole number", value)
    if not 0 <= value <= maximum:
        raise InvalidInputError(f"{keyword}: it must be between 0 and {maximum}")
    return value


def short(keyword: str, value: object) -> int:
    return count(keyword, value, maximum=65535)


def millis(keyword: str, seconds: object) -> int | None:
    """Seconds as milliseconds, rounded up: a short time must not become 0, which may be no limit."""
    if seconds is None:
        return None
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise wrong_type(keyword, "a number of seconds", seconds)
    if not seconds >= 0:
        raise InvalidInputError(f"{keyword}: it must be 0 or more seconds")
    century = 100 * 365 * 24 * 3600
    return math.ceil(min(seconds, century) * 1000)


def user(value: object) -> str | None:
    if isinstance(value, int) and not isinstance(value, bool):
        return str(count("user", value))
    return optional_text("user", value)


def variables(keyword: str, value: object) -> list[tuple[str, str]]:
    if value is None:
        return []
    if not isinstance(value, Mapping):
        raise wrong_type(keyword, "a dict of strings", value)
    return [(text(keyword, name), path(f"{keyword}[{name!r}]", value[name])) for name in value]


def rules(secret_commands: object, **lists: object) -> dict[str, list[str]]:
    """The rules for the network that are given, by their settings' keys."""
    given = {key: texts(key, value) for key, value in lists.items() if value is not None}
    if secret_commands is not None:
        commands = variables("secret_commands", secret_commands)
        given["secret_commands"] = [f"{name}={command}" for name, command in commands]
    return given


def words(value: object) -> list[bytes]:
    if not isinstance(value, Sequence):
        raise wrong_type("command", "a script, or a list of words", value)
    return [
        data(f"command[{at}]", os.fspath(word) if isinstance(word, os.PathLike) else word)
        for at, word in enumerate(value)
    ]


def command(
    command: object,
    *,
    workdir: object,
    env: object,
    user_name: object,
    session: object,
    fresh: object,
    timeout: object = None,
    stdin: object = None,
    piped_stdin: object = False,
    max_output: object = None,
) -> dict[str, object]:
    """A command as the native module takes it."""
    is_script = isinstance(command, Data)
    if stdin is not None and piped_stdin:
        raise InvalidInputError("stdin and piped_stdin were both given", "give one of them")
    return {
        "script": data("command", command) if is_script else b"",
        "words": None if is_script else words(command),
        "direct": isinstance(command, Program),
        "one_stream": isinstance(command, Program) and command.one_stream,
        "workdir": None if workdir is None else path("workdir", workdir),
        "env": variables("env", env),
        "user": user(user_name),
        "session": optional_text("session", session),
        "fresh": switch("fresh", fresh),
        "timeout_ms": millis("timeout", timeout),
        "stdin": None if stdin is None else data("stdin", stdin),
        "piped_stdin": switch("piped_stdin", piped_stdin),
        "max_output": None if max_output is None else count("max_output", max_output),
    }
