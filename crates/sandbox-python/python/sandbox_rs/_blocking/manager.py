# Written by `cargo xtask docs` from _asyncio/manager.py.
"""All that is done to sandboxes from outside."""

from __future__ import annotations

import builtins
import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from .. import _arguments
from .._arguments import Path
from .._fake import Fake
from .._keywords import Settings
from .._results import (
    Allowlist,
    Checkup,
    Connection,
    Decision,
    Fork,
    Handled,
    Info,
    Notice,
    PastCommand,
    Plan,
    Reaped,
    Snapshot,
    build,
    checkup_of,
    fork_of,
    handled_of,
    info_of,
    notices_of,
    plan_of,
    reaped_of,
    snapshot_of,
)
from .._settings import OnProgress, native_settings
from .._waiting import wait_in_thread

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Manager:
    """Looks at, stops and removes sandboxes, and keeps their snapshots and rules for the network.

    It takes the keywords of `Sandbox.open`. `list`, `reap` and the methods that end in
    `_all` are about the whole profile, and the rest about `task`.
    """

    def __init__(
        self,
        task: str | None = None,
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

    def list(
        self, *, all_profiles: bool = False, stored: bool = False, usage: bool = False
    ) -> builtins.list[Info]:
        """Describes the profile's sandboxes, and wakes none.

        `stored` adds the tasks that have only durable directories or snapshots left. With that or
        `usage`, each is measured in full, as by `status`, which takes longer.
        """
        call = self._native.list(
            _arguments.switch("all_profiles", all_profiles),
            _arguments.switch("stored", stored),
            _arguments.switch("usage", usage),
        )
        return [info_of(info) for info in json.loads(wait_in_thread(call))]

    def status(self, *, id: str | None = None) -> Info:
        """Describes the task's sandbox or the one of this name or id, or raises `NotFoundError`."""
        call = self._native.status(_arguments.optional_text("id", id))
        return info_of(json.loads(wait_in_thread(call)))

    def history(self) -> builtins.list[PastCommand]:
        """The latest commands that ran in the task with `history` on, the oldest first."""
        listed = json.loads(wait_in_thread(self._native.history()))
        return [build(PastCommand, command) for command in listed]

    def stop(self) -> bool:
        """Ends the sandbox's processes, and keeps its files. False if the task has none."""
        return wait_in_thread(self._native.stop())

    def remove(self, *, id: str | None = None) -> bool:
        """Removes the sandbox, and keeps its durable directories. False if the task has none.

        With `id`, it is the sandbox of that name or id, which may be a private one.
        """
        if id is None:
            return wait_in_thread(self._native.remove())
        return wait_in_thread(self._native.remove_by_id(_arguments.text("id", id)))

    def unapplied_work(self) -> str | None:
        """What only the task has of its copy or its mounted repository, which `purge` would lose."""
        work: str | None = json.loads(wait_in_thread(self._native.unapplied_work()))
        return work

    def purge(self) -> bool:
        """As `remove`, and deletes the durable directories, the snapshots and the history too."""
        return wait_in_thread(self._native.purge())

    def stop_all(self) -> builtins.list[Handled]:
        """Stops every long-lived sandbox of the profile. Each task has its own result."""
        return handled_of(wait_in_thread(self._native.stop_all()))

    def remove_all(self) -> builtins.list[Handled]:
        """As `remove` for every task of the profile. It also ends their private sandboxes."""
        return handled_of(wait_in_thread(self._native.remove_all(False)))

    def purge_all(self) -> builtins.list[Handled]:
        """As `remove_all` and `purge`, also for tasks that have only files left."""
        return handled_of(wait_in_thread(self._native.remove_all(True)))

    def snapshots(self) -> builtins.list[Snapshot]:
        """Describes the task's snapshots, the oldest first."""
        listed = json.loads(wait_in_thread(self._native.snapshots()))
        return [snapshot_of(snapshot) for snapshot in listed]

    def save_snapshot(self, name: str, *, force: bool = False) -> Snapshot:
        """Saves the task's files and shell state. `force` replaces a snapshot of that name."""
        name, force = _arguments.text("name", name), _arguments.switch("force", force)
        return snapshot_of(json.loads(wait_in_thread(self._native.save_snapshot(name, force))))

    def remove_snapshot(self, name: str) -> None:
        """Deletes a snapshot. Sandboxes that started from it go on."""
        wait_in_thread(self._native.remove_snapshot(_arguments.text("name", name)))

    def rollback(
        self, name: str, *, only: str | None = None, discard: bool = False
    ) -> builtins.list[Notice]:
        """Puts the task back to a snapshot, after saving the present as `before-rollback`.

        Its processes end. Open handles go on, and their next result has a notice.
        `only` puts back one directory, such as `/workspace`, and keeps the rest as it is.
        `discard` saves nothing of the present, for when that cannot be saved.
        """
        name, discard = _arguments.text("name", name), _arguments.switch("discard", discard)
        call = self._native.rollback(name, _arguments.optional_text("only", only), discard)
        return notices_of(json.loads(wait_in_thread(call)))

    def fork(
        self, *tasks: str, from_snapshot: str | None = None, force: bool = False
    ) -> builtins.list[Fork]:
        """Starts each of `tasks` from a snapshot, or from this task as it is now.

        Each has its own result: see `Fork.check`. `force` replaces the sandbox of one that exists.
        """
        call = self._native.fork(
            _arguments.optional_text("from_snapshot", from_snapshot),
            [_arguments.text("tasks", task) for task in tasks],
            _arguments.switch("force", force),
        )
        return [fork_of(fork) for fork in json.loads(wait_in_thread(call))]

    def rules(self) -> Allowlist:
        """The hosts that the task may reach, and its secrets by name."""
        return build(Allowlist, json.loads(wait_in_thread(self._native.rules())))

    def set_rules(
        self,
        *allow: str,
        secrets: Sequence[str] = (),
        secret_commands: Mapping[str, str] | None = None,
        deny: Sequence[str] | None = None,
        allow_private: Sequence[str] | None = None,
        allow_requests: Sequence[str] | None = None,
    ) -> builtins.list[Notice]:
        """Replaces `allow` and `secrets` at once. With none, the sandbox is offline.

        The other rules stay unless they are given.
        """
        rules = _arguments.rules(
            secret_commands,
            allow=allow,
            secrets=secrets,
            deny=deny,
            allow_private=allow_private,
            allow_requests=allow_requests,
        )
        return notices_of(json.loads(wait_in_thread(self._native.change_rules(False, rules))))

    def add_rules(
        self,
        *allow: str,
        secrets: Sequence[str] = (),
        secret_commands: Mapping[str, str] | None = None,
        deny: Sequence[str] = (),
        allow_private: Sequence[str] = (),
        allow_requests: Sequence[str] = (),
    ) -> builtins.list[Notice]:
        """Keeps the task's rules, and adds these."""
        rules = _arguments.rules(
            secret_commands,
            allow=allow,
            secrets=secrets,
            deny=deny,
            allow_private=allow_private,
            allow_requests=allow_requests,
        )
        return notices_of(json.loads(wait_in_thread(self._native.change_rules(True, rules))))

    def remove_rules(self, *rules: str) -> builtins.list[Notice]:
        """Takes away hosts, secrets by their names, or rules as `rules` lists them."""
        call = self._native.remove_rules(_arguments.texts("rules", rules))
        return notices_of(json.loads(wait_in_thread(call)))

    def check_host(self, target: str) -> Decision:
        """Says which rule decides for `HOST[:PORT]` or `METHOD HOST/PATH`, without connecting."""
        call = self._native.check_host(_arguments.text("target", target))
        return build(Decision, json.loads(wait_in_thread(call)))

    def network_log(self) -> builtins.list[Connection]:
        """The latest connections and refusals, the oldest first."""
        logged = json.loads(wait_in_thread(self._native.network_log()))
        return [build(Connection, {"method": None, "path": None} | entry) for entry in logged]

    def reached(self) -> builtins.list[str]:
        """The fewest rules that allow all that the log shows as reached, for `set_rules`."""
        return builtins.list(json.loads(wait_in_thread(self._native.reached())))

    def reap(
        self, *, older_than: float | None = None, dry_run: bool = False, all_profiles: bool = False
    ) -> Reaped:
        """Removes leftovers, and sandboxes that stopped long ago or `older_than` seconds ago."""
        call = self._native.reap(
            _arguments.millis("older_than", older_than),
            _arguments.switch("dry_run", dry_run),
            _arguments.switch("all_profiles", all_profiles),
        )
        return reaped_of(wait_in_thread(call))

    def plan(self) -> Plan:
        """Says what would be created, and creates nothing."""
        return plan_of(*wait_in_thread(self._native.plan()))

    def doctor(self) -> builtins.list[Checkup]:
        """Says which runtimes work here, and how to fix the others."""
        return [checkup_of(each) for each in json.loads(wait_in_thread(self._native.doctor()))]
