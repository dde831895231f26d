"""Makes a forked child release its parent's connections.

A private sandbox ends when its connection does. A worker of `multiprocessing` that held a copy of
that would keep the sandbox running after the parent was killed. The connections are whatever the
native runtime waits on, which Linux lists. On other systems the child keeps its copies.
"""

import contextlib
import os
import re
import stat
import threading
from pathlib import Path

from . import _native

_WATCHED = re.compile(r"^tfd:\s*(\d+) .* ino:([0-9a-f]+)", re.MULTILINE)

# The inode of each connection, by descriptor, from just before this thread forked.
_recorded = threading.local()


def _connections() -> dict[int, int]:
    marker = _native.marker()
    if marker is None:
        return {}
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(f"/proc/self/fd/{name}") == "anon_inode:[eventpoll]":
                listed = _WATCHED.findall(Path("/proc/self/fdinfo", name).read_text())
                watched = {int(number): int(inode, 16) for number, inode in listed}
                if watched.get(marker) == os.fstat(marker).st_ino:
                    return watched
    return {}


def record_connections() -> None:
    _recorded.connections = {}
    with contextlib.suppress(OSError):
        _recorded.connections = _connections()


def release_connections() -> None:
    """Points each connection at /dev/null. If it were closed, its number could be used again."""
    for descriptor, inode in getattr(_recorded, "connections", {}).items():
        with contextlib.suppress(OSError):
            found = os.fstat(descriptor)
            is_connection = stat.S_ISSOCK(found.st_mode) or stat.S_ISFIFO(found.st_mode)
            if is_connection and found.st_ino == inode:
                with open(os.devnull, "rb") as nothing:
                    os.dup2(nothing.fileno(), descriptor, inheritable=False)
