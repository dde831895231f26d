"""The library's log and its notices, through `logging`."""

import asyncio
import logging
import subprocess
import sys
import threading
import time

import pytest

import sandbox_rs
from sandbox_rs import AsyncSandbox, Manager, Notice, Sandbox, _errors, _logging, _native


def engine_calls(caplog):
    return [record for record in caplog.records if "engine call" in record.getMessage()]


def test_events_follow_the_loggers_level_and_hold_no_value_or_command(anywhere, caplog):
    Manager().list()
    assert not engine_calls(caplog)
    started = time.time()
    caplog.set_level(logging.DEBUG, "sandbox_rs")
    with Sandbox.private("logged", env={"TOKEN": "hunter2"}) as box:
        assert box.exec("echo $TOKEN hunter3").stdout == "hunter2 hunter3\n"
    record = engine_calls(caplog)[0]
    assert (record.name, record.levelno) == ("sandbox_rs", logging.DEBUG)
    assert started <= record.created <= time.time() and record.pathname.endswith(".rs")
    assert record.fields["task"] == "logged" and "task=logged" in record.getMessage()
    assert "hunter" not in caplog.text
    # A record is made by a thread of Python's own, never by one of the runtime's.
    assert {record.thread for record in caplog.records} == {threading.get_ident()}


def test_only_a_listing_warns_of_an_unused_engine_that_is_down(world, caplog, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("DOCKER_HOST", f"unix://{world.root}/no.sock")
        assert not Manager().reap().failures
        assert "no.sock" not in caplog.text
        Manager().list()
    assert "no.sock" in caplog.text


def test_nothing_is_queued_while_the_level_is_off(world, caplog):
    with caplog.at_level(logging.DEBUG, "sandbox_rs"):
        Manager().list()
    call = Manager()._native.list(False, False, False)
    assert call.wait(30_000) and not any("engine call" in r for r in _native.take_log_records()[0])


def test_an_event_loop_gets_records_while_no_call_is_awaited(world, caplog):
    async def main():
        async with await AsyncSandbox.private():
            caplog.clear()
            _call = Manager()._native.list(False, False, False)
            while not engine_calls(caplog):
                await asyncio.sleep(0.01)

    with caplog.at_level(logging.DEBUG, "sandbox_rs"):
        asyncio.run(asyncio.wait_for(main(), 30))


BUSY_UNTIL_EXIT = """
import logging, os, sys, threading
from sandbox_rs import Sandbox
logging.basicConfig(level=logging.DEBUG, stream=sys.stdout, format="%(process)d %(message)s")
def churn():
    while True:
        Sandbox.private().close()
threading.Thread(target=churn, daemon=True).start()
for _ in range(5):
    if not (pid := os.fork()):
        Sandbox.private().close()
        os._exit(0)
    assert os.waitpid(pid, 0)[1] == 0
"""


def test_a_program_that_logs_can_fork_and_exit_in_the_middle_of_calls(world):
    words = [sys.executable, "-c", BUSY_UNTIL_EXIT]
    ran = subprocess.run(words, capture_output=True, text=True, timeout=120, check=False)
    assert ran.returncode == 0, ran.stderr
    assert len({line.split()[0] for line in ran.stdout.splitlines() if "engine call" in line}) == 6


def test_a_notice_is_logged_at_its_level(caplog):
    with caplog.at_level(logging.INFO, "sandbox_rs"):
        _logging.log_notices([Notice("adopted", "a", "info"), Notice("restarted", "b", "warning")])
    assert [record.levelname for record in caplog.records] == ["INFO", "WARNING"]


@pytest.mark.parametrize(
    ("kind", "name", "base"),
    [
        ("busy", "BusyError", sandbox_rs.EngineUnavailableError),
        ("already_exists", "AlreadyExistsError", sandbox_rs.InvalidInputError),
        ("corrupt", "CorruptError", sandbox_rs.SandboxError),
    ],
)
def test_a_kind_of_error_has_its_class(kind, name, base):
    error = _errors.from_fields({"kind": kind, "message": "m", "hint": "h"})
    assert type(error) is getattr(sandbox_rs, name) and isinstance(error, base)
