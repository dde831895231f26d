"""The logger `sandbox_rs`."""

import logging
from collections.abc import Iterable

from ._results import Notice

log = logging.getLogger("sandbox_rs")


def log_notices(notices: Iterable[Notice]) -> None:
    for notice in notices:
        level = logging.INFO if notice.level == "info" else logging.WARNING
        log.log(level, "%s", notice.message, extra={"notice": notice})
