"""All that is done to sandboxes from outside."""

from __future__ import annotations

import builtins
import json
from typing import TYPE_CHECKING

from .. import _arguments
from .._arguments import Path
from .._fake import Fake
from .._keywords import Settings
from .._results import Checkup, Info, Plan, Reaped, build, checkup_of, plan_of, reaped_of
from .._settings import OnProgress, native_settings
from .._waiting import wait_in_loop

if TYPE_CHECKING:
    from typing_extensions import Unpack


class AsyncManager:
    """Looks at, stops and removes sandboxes, and never opens one.

    It takes the keywords of `AsyncSandbox.open`. `list` and `reap` are about the whole profile,
    and the rest about `task`.
    """

    def __init__(
        self,
        task: str | None = "default",
        *,
        profile: str | None = None,
        config: Path | None = None,
        progress: OnProgress | None = None,
        fake: Fake | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        self._native = native_settings(
            settings, task=task, profile=profile, config=config, progress=progress, fake=fake
        ).manager()

    async def list(self) -> builtins.list[Info]:
        """Describes the profile's sandboxes."""
        return [build(Info, info) for info in json.loads(await wait_in_loop(self._native.list()))]

    async def status(self) -> Info:
        """Describes the task's sandbox, or raises `NotFoundError`."""
        return build(Info, json.loads(await wait_in_loop(self._native.status())))

    async def stop(self) -> bool:
        """Ends the sandbox's processes, and keeps its files. False if the task has none."""
        return await wait_in_loop(self._native.stop())

    async def remove(self) -> bool:
        """Removes the sandbox, and keeps its durable folders. False if the task has none."""
        return await wait_in_loop(self._native.remove())

    async def purge(self) -> bool:
        """As `remove`, and deletes the durable home and workspace too."""
        return await wait_in_loop(self._native.purge())

    async def reap(
        self, *, older_than: float | None = None, dry_run: bool = False, all_profiles: bool = False
    ) -> Reaped:
        """Removes leftovers, and sandboxes that stopped long ago or `older_than` seconds ago."""
        call = self._native.reap(
            _arguments.millis("older_than", older_than),
            _arguments.switch("dry_run", dry_run),
            _arguments.switch("all_profiles", all_profiles),
        )
        return reaped_of(await wait_in_loop(call))

    async def plan(self) -> Plan:
        """Says what would be created, and creates nothing."""
        return plan_of(*await wait_in_loop(self._native.plan()))

    async def doctor(self) -> builtins.list[Checkup]:
        """Says which runtimes work here, and how to mend the others."""
        return [checkup_of(each) for each in json.loads(await wait_in_loop(self._native.doctor()))]
