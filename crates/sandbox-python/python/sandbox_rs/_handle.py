"""What becomes of an open sandbox that nobody closes, and of notices that nobody asks for."""

import atexit
import contextlib
import json
import os
import time
import weakref

from . import _forks, _native
from ._errors import SandboxError
from ._logging import flush_native_log, log_notices
from ._results import notices_of

_EXIT_TIMEOUT_SECONDS = 10


class Handle:
    """An open sandbox. Its files, processes and forwards share it, and so keep it open."""

    def __init__(self, native: _native.Sandbox) -> None:
        self.native = native
        _open.add(self)

    def log_notices(self) -> None:
        # A handle that a forked child inherited has nothing to tell it.
        with contextlib.suppress(SandboxError):
            log_notices(notices_of(json.loads(self.native.take_notices())))

    def __del__(self) -> None:
        # The native half closes itself when it is dropped. At exit, this module may be half gone.
        with contextlib.suppress(Exception):
            self.log_notices()


_open: weakref.WeakSet[Handle] = weakref.WeakSet()
os.register_at_fork(before=_forks.record_connections, after_in_child=_forks.release_connections)


@atexit.register
def _close_all() -> None:
    for handle in list(_open):
        handle.log_notices()
        with contextlib.suppress(SandboxError):
            handle.native.close(False)
    # Whatever is cut off here stops by itself, and the reaper removes its remains.
    deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
    with contextlib.suppress(KeyboardInterrupt):
        while _native.unfinished_cleanups() and time.monotonic() < deadline:
            time.sleep(0.001)
    flush_native_log()
