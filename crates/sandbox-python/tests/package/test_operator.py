"""Looking at many sandboxes, and cleaning up after them."""

import pytest

from sandbox_rs import Manager, NotFoundError, Sandbox


def test_a_profile_is_measured_stopped_and_purged(anywhere):
    with Sandbox.open("a", history=True) as box:
        box.exec("{ python3 -um http.server -b 127.0.0.1 8000 & } | head -n 1; exit 3")
        assert [(port.port, port.program) for port in box.ports()] == [(8000, "python3")]
    Sandbox.open("b", profile="hermes").close()
    manager = Manager("a")
    assert manager.status().usage.memory_bytes > 1 << 20
    assert [(past.kind, past.exit_code) for past in manager.history()] == [("command", 3)]
    assert [info.task for info in manager.list(all_profiles=True)] == ["a", "b"]
    assert [(task.task, task.done, task.error) for task in manager.stop_all()] == [
        ("a", True, None)
    ]
    manager.remove_all()
    [stored] = manager.list(stored=True)
    assert stored.state == "stored" and stored.usage.disk_bytes > 0
    manager.purge_all()
    assert (manager.list(stored=True), manager.history()) == ([], [])


def test_a_private_sandbox_is_found_by_its_name_and_told_of_its_lifetime(anywhere):
    with Sandbox.private():
        name = Manager().list()[0].name
        assert Manager().status(id=name).private and Manager().remove(id=name)
        with pytest.raises(NotFoundError):
            Manager().status(id=name)
    with Sandbox.private(max_lifetime=3) as box:
        anywhere.until(lambda: all(info.state != "running" for info in Manager().list()))
        assert any("max_lifetime of 3s" in notice.message for notice in box.exec("true").notices)
