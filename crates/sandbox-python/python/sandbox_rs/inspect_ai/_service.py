"""What a task's `sandbox=` says, whichever of its forms it has."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Build:
    dockerfile: Path
    context: Path
    flags: tuple[str, ...] = ()


@dataclass
class Service:
    settings: dict[str, object]
    name: str = "default"
    build: Build | None = None
    user: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    """Given with each command, since a Compose file may take secrets from the environment."""
    command: list[str] = field(default_factory=list)
    """What runs in the background from the start."""
    expects_network: bool = False
    """The user's own settings may narrow it, as with `allow`."""
