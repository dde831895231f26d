"""Building a Dockerfile, with the engine's own program."""

import asyncio
import hashlib
import os
import shutil
import weakref
from collections.abc import Mapping
from pathlib import Path

from ._errors import EngineUnavailableError, ImageUnavailableError

_MAX_QUOTED_CHARACTERS = 4000

# A build's task, by image. Samples that start together wait for one build.
_builds: weakref.WeakValueDictionary[str, asyncio.Task[None]] = weakref.WeakValueDictionary()


def _engine(settings: Mapping[str, object]) -> str:
    named = settings.get("engine_binary") or os.environ.get("SANDBOX_ENGINE_BINARY")
    for name in [str(named)] if named else ["docker", "podman"]:
        if found := shutil.which(name):
            return found
    raise EngineUnavailableError(
        f"a Dockerfile needs {named or 'docker or podman'}, which is not installed",
        "install it, or name an image that is already built",
    )


async def _run(words: list[str], dockerfile: Path) -> None:
    builder = await asyncio.create_subprocess_exec(
        *words,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    try:
        printed, _ = await builder.communicate()
    finally:
        if builder.returncode is None:
            builder.terminate()
    if builder.returncode != 0:
        end = printed.decode(errors="replace").strip()[-_MAX_QUOTED_CHARACTERS:]
        raise ImageUnavailableError(f"cannot build {dockerfile}:\n{end}")


async def build(
    dockerfile: Path, context: Path, settings: Mapping[str, object], flags: tuple[str, ...] = ()
) -> str:
    """Builds an image and returns its name. It stays on the engine, as a cache for later builds."""
    dockerfile, context = dockerfile.absolute(), context.absolute()
    if platform := settings.get("platform"):
        flags = (*flags, f"--platform={platform}")
    inputs = repr((dockerfile, context, flags)).encode()
    image = f"sandbox-rs-build:{hashlib.sha256(inputs).hexdigest()[:16]}"
    running = _builds.get(image)
    if running is None or running.done() or running.get_loop() is not asyncio.get_running_loop():
        words = [_engine(settings), "build", "--force-rm", f"--tag={image}", f"--file={dockerfile}"]
        running = asyncio.create_task(_run([*words, *flags, str(context)], dockerfile))
        _builds[image] = running
    await asyncio.shield(running)
    return image
