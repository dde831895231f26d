"""The two ways to wait for a call of the native module. Giving up on the wait cancels the call."""

from __future__ import annotations

import itertools
import weakref
from typing import TYPE_CHECKING, TypeVar

from . import _native
from ._logging import flush_native_log

if TYPE_CHECKING:
    import asyncio

_Result = TypeVar("_Result")

# Python handles a signal only between calls, so this is the most that Ctrl-C has to wait.
_TICK_MILLIS = 50
_CLEANUP_TIMEOUT_MILLIS = 2000


def wait_in_thread(call: _native.Call[_Result]) -> _Result:
    try:
        while not call.wait(_TICK_MILLIS):
            flush_native_log()
        flush_native_log()
    except Exception:
        call.cancel()
        raise
    except BaseException:
        # The interpreter may be about to exit, so let the call clear up first.
        call.cancel()
        call.wait(_CLEANUP_TIMEOUT_MILLIS)
        raise
    return call.result()


class _Waiters:
    """The calls that one event loop waits for. They share one descriptor."""

    def __init__(self) -> None:
        self.waker = _native.Waker()
        self.futures: dict[int, asyncio.Future[None]] = {}
        self.tickets = itertools.count()

    def wake(self) -> None:
        for ticket in self.waker.take():
            future = self.futures.get(ticket)
            if future is not None and not future.done():
                future.set_result(None)
        flush_native_log()


_by_loop: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Waiters]
_by_loop = weakref.WeakKeyDictionary()


async def wait_in_loop(call: _native.Call[_Result]) -> _Result:
    # It takes longer to import than this whole package, and a blocking program has no use for it.
    import asyncio

    try:
        loop = asyncio.get_running_loop()
        waiters = _by_loop.get(loop)
        if waiters is None:
            waiters = _by_loop[loop] = _Waiters()
            loop.add_reader(waiters.waker.fileno(), waiters.wake)
        ticket = next(waiters.tickets)
        over = waiters.futures[ticket] = loop.create_future()
        try:
            call.wake_when_over(waiters.waker, ticket)
            await over
        finally:
            del waiters.futures[ticket]
    except BaseException:
        call.cancel()
        raise
    return call.result()
