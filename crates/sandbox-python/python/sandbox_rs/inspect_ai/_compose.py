"""A Compose file with one service, as our settings. What cannot be honoured is an error."""

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._errors import InvalidInputError, SandboxError, UnsupportedError
from . import _compose_text
from ._service import Build, Service

_SETTING_OF = {
    "image": "image",
    "platform": "platform",
    "working_dir": "cwd",
    "cpus": "cpus",
    "mem_limit": "memory",
    "pids_limit": "pids",
    "runtime": "oci_runtime",
}
_OTHER_KNOWN_KEYS = {
    "build",
    "command",
    "deploy",
    "entrypoint",
    "environment",
    "network_mode",
    "networks",
    "pull_policy",
    "user",
    "volumes",
}
# A sandbox does these anyway, or they make no difference to one.
_IGNORED_KEYS = {
    "expose",
    "init",
    "mem_reservation",
    "restart",
    "stdin_open",
    "stop_grace_period",
    "tty",
}
_NETWORK_OF = {"none": "off", "bridge": "on", "default": "on", "host": "host"}
_KEEPS_ALIVE = re.compile(
    r"(\S*sh -c )?(tail -[fF] /dev/null|sleep (infinity|\d+\w?))|\S*/?(ba)?sh"
)


def read(file: Path, metadata: Mapping[str, object]) -> Service:
    variables = dict(os.environ)
    for key, value in metadata.items():
        variables[f"SAMPLE_METADATA_{key.replace(' ', '_').upper()}"] = str(value)
    try:
        return service_of(_compose_text.parse(file, variables), file.absolute().parent)
    except SandboxError as error:
        raise type(error)(f"{file}: {error.message}", error.hint) from None
    except (AttributeError, RecursionError, TypeError, ValueError) as error:
        raise InvalidInputError(f"{file}: a key has a value of the wrong form: {error}") from error


def service_of(document: Any, directory: Path) -> Service:
    services = document.get("services") if isinstance(document, dict) else None
    if not isinstance(services, dict) or not services:
        raise InvalidInputError("it has no `services`")
    if len(services) > 1:
        raise UnsupportedError(
            f"it has several services ({', '.join(map(str, services))}), and a sandbox is one",
            "run this task with Inspect's `docker` sandbox",
        )
    [(name, keys)] = services.items()
    if not isinstance(keys, dict):
        raise InvalidInputError(f"services.{name} must have keys, such as `image`")
    _refuse_unknown(f"services.{name}", keys, {*_SETTING_OF, *_OTHER_KNOWN_KEYS, *_IGNORED_KEYS})
    if "image" not in keys and "build" not in keys:
        raise InvalidInputError(f"services.{name} has neither `image` nor `build`")
    settings = {ours: keys[theirs] for theirs, ours in _SETTING_OF.items() if theirs in keys}
    settings |= _limits(keys.get("deploy") or {})
    network = _network(keys, document.get("networks") or {})
    if network != "on":
        settings["network"] = network
    if "volumes" in keys:
        settings["volumes"] = [_volume(volume, directory) for volume in keys["volumes"]]
    if keys.get("pull_policy") in ("always", "never"):
        settings["pull"] = keys["pull_policy"]
    if "entrypoint" in keys:
        settings["entrypoint"] = "replace"
    command = _words(keys.get("entrypoint")) + _words(keys.get("command"))
    return Service(
        settings,
        name=str(name),
        expects_network=network == "on",
        build=_build(keys["build"], directory) if "build" in keys else None,
        user=str(keys["user"]) if "user" in keys else None,
        env=_variables(keys.get("environment")),
        command=[] if _KEEPS_ALIVE.fullmatch(" ".join(command)) else command,
    )


def _refuse_unknown(place: str, keys: Mapping[str, Any], known: set[str]) -> None:
    unknown = [
        f"{place}.{key}"
        for key, value in keys.items()
        if key not in known and not str(key).startswith("x-") and value not in (None, False, [])
    ]
    if unknown:
        raise UnsupportedError(
            f"{', '.join(unknown)} cannot be honoured",
            "take that out, or run this task with Inspect's `docker` sandbox",
        )


def _words(command: Any) -> list[str]:
    return shlex.split(command) if isinstance(command, str) else [str(w) for w in command or []]


def _variables(given: Any) -> dict[str, str]:
    """Compose's list or table of variables. A name with no value takes the caller's."""
    if isinstance(given, list):
        parts = [entry.partition("=") for entry in given]
        given = {name: value if equals else None for name, equals, value in parts}
    variables = {}
    for name, value in (given or {}).items():
        if value is not None:
            variables[name] = str(value).lower() if isinstance(value, bool) else str(value)
        elif name in os.environ:
            variables[name] = os.environ[name]
    return variables


def _limits(deploy: Mapping[str, Any]) -> dict[str, object]:
    _refuse_unknown("deploy", deploy, {"resources"})
    resources = deploy.get("resources") or {}
    reserved, limits = resources.get("reservations") or {}, resources.get("limits") or {}
    _refuse_unknown("deploy.resources.reservations", reserved, {"cpus", "memory"})
    _refuse_unknown("deploy.resources.limits", limits, {"cpus", "memory", "pids"})
    return dict(limits)


def _network(keys: Mapping[str, Any], networks: Mapping[str, Any]) -> str:
    if mode := keys.get("network_mode"):
        if mode not in _NETWORK_OF:
            raise UnsupportedError(f"network_mode: {mode} cannot be honoured")
        return _NETWORK_OF[mode]
    joined = [networks.get(name) or {} for name in keys.get("networks") or ["default"]]
    for network in joined:
        _refuse_unknown("networks", network, {"internal", "driver", "name"})
    return "off" if all(network.get("internal") for network in joined) else "on"


def _volume(volume: Any, directory: Path) -> dict[str, object]:
    if isinstance(volume, str):
        source, _, rest = volume.partition(":")
        target, _, options = rest.partition(":")
        volume = {"source": source, "target": target, "read_only": "ro" in options.split(",")}
    source = volume.get("source") or ""
    # Compose gives each sample a named volume of its own, where ours would be shared by all.
    if not volume.get("target") or (
        volume.get("type") != "bind" and source[:1] not in (".", "/", "~")
    ):
        raise UnsupportedError(
            f"volumes: {source or volume.get('target')} is not a mount of a host's path",
            "take it out: a sample's own files last as long as its sandbox",
        )
    return {
        "source": str(directory / Path(source).expanduser()),
        "target": volume["target"],
        "read_only": bool(volume.get("read_only")),
    }


def _build(given: Any, directory: Path) -> Build:
    keys = {"context": given} if isinstance(given, str) else given
    _refuse_unknown("build", keys, {"context", "dockerfile", "args", "target", "no_cache", "pull"})
    flags = [f"--build-arg={name}={value}" for name, value in _variables(keys.get("args")).items()]
    if keys.get("target"):
        flags.append(f"--target={keys['target']}")
    if keys.get("no_cache"):
        flags.append("--no-cache")
    if keys.get("pull"):
        flags.append("--pull")
    context = directory / keys.get("context", ".")
    return Build(context / keys.get("dockerfile", "Dockerfile"), context, tuple(flags))
