"""A Compose file's text as data, with its variables filled in."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from .._errors import InvalidInputError

_VARIABLE = re.compile(
    r"""\$(?: (?P<dollar>\$)
            | (?P<bare>[A-Za-z_]\w*)
            | \{ (?P<name>[A-Za-z_]\w*)
                 (?: (?P<colon>:?) (?P<operator>[-?+]) (?P<word>(?:[^{}]|\{[^{}]*\})*) )? \}
            | \{ )""",
    re.VERBOSE,
)


class _Loader(yaml.SafeLoader):
    """Reads YAML 1.2 as Compose does: `no` and `12:30` are text, and numbers keep their spelling."""


_Loader.yaml_implicit_resolvers = {}
_Loader.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile("(?i)(true|false)$"), None)
_Loader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile("(?i)(~|null|)$"), None)
_Loader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile("<<$"), None)


def parse(file: Path, variables: Mapping[str, str]) -> Any:
    try:
        return _filled(yaml.load(file.read_bytes(), _Loader), variables)
    except (OSError, yaml.YAMLError) as error:
        raise InvalidInputError(f"it cannot be read: {error}") from error


def _filled(value: object, variables: Mapping[str, str]) -> Any:
    """Fills variables into the parsed values, so that their text cannot become YAML."""
    if isinstance(value, dict):
        return {key: _filled(item, variables) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, variables) for item in value]
    if isinstance(value, str):
        return _VARIABLE.sub(lambda match: _value_of(match, variables), value)
    return value


def _value_of(match: re.Match[str], variables: Mapping[str, str]) -> str:
    if match["dollar"]:
        return "$"
    name = match["bare"] or match["name"]
    if not name:
        raise InvalidInputError(f"cannot fill in {match.string!r}", "write $$ for a plain $")
    is_set = bool(variables.get(name)) if match["colon"] else name in variables
    if match["operator"] == "+":
        return str(_filled(match["word"], variables)) if is_set else ""
    if is_set:
        return variables[name]
    if match["operator"] == "-":
        return str(_filled(match["word"], variables))
    raise InvalidInputError(
        f"{name} is not set", match["word"] or f"set it, or write ${{{name}:-}}"
    )
