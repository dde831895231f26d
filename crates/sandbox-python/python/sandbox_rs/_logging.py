"""The logger `sandbox_rs`, which gets notices and the library's own log."""

import json
import logging
from collections.abc import Iterable
from typing import Any

from . import _native
from ._results import Notice

log = logging.getLogger("sandbox_rs")
_native.set_logger(log)


def log_notices(notices: Iterable[Notice]) -> None:
    for notice in notices:
        level = logging.INFO if notice.level == "info" else logging.WARNING
        log.log(level, "%s", notice.message, extra={"notice": notice})


def flush_native_log() -> None:
    """Logs the events that the native module has queued. Its threads never call Python for that."""
    events, dropped = _native.take_log_records()
    for event in map(json.loads, events):
        if log.isEnabledFor(event["level"]):
            log.handle(_record(event))
    if dropped:
        log.warning("%d log records were dropped, since no call was waiting", dropped)


def _record(event: dict[str, Any]) -> logging.LogRecord:
    """A record whose message is like a line of `--verbose`: `span{key=value}: text key=value`."""
    words: list[str] = []
    fields: dict[str, str] = {}
    for name, of_span in event["spans"]:
        words.append(f"{name}{{{' '.join(_pairs(of_span))}}}:" if of_span else f"{name}:")
        fields.update(of_span or {})
    words += [event["fields"].pop("message", ""), *_pairs(event["fields"])]
    record = log.makeRecord(
        log.name,
        event["level"],
        event["file"],
        event["line"],
        " ".join(words),
        (),
        None,
        extra={"fields": fields | event["fields"]},
    )
    # It has the time of the event, not of its delivery.
    record.relativeCreated -= (record.created - event["time"]) * 1000
    record.created, record.msecs = event["time"], event["time"] % 1 * 1000 // 1
    return record


def _pairs(fields: dict[str, str]) -> list[str]:
    return [f"{key}={value}" for key, value in fields.items()]
