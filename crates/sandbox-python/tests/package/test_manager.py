import json
import subprocess
import sys
from pathlib import Path

import pytest

import sandbox_rs
from sandbox_rs import DriftError, Fake, Manager, NotFoundError, OutcomeUnknownError, Sandbox


def test_a_task_is_listed_stopped_reaped_and_purged(anywhere):
    manager = Manager("demo")
    with pytest.raises(NotFoundError):
        manager.status()
    with Sandbox.open("demo") as box:
        box.files.write("kept", "yes")
    assert [(info.task, info.state) for info in manager.list()] == [("demo", "running")]
    assert manager.stop() and manager.status().state == "stopped"
    assert [info.task for info in manager.reap(older_than=0).removed] == ["demo"]
    with Sandbox.open("demo") as box:
        assert box.files.read("kept") == b"yes"
    assert manager.purge()
    with Sandbox.open("demo") as box:
        assert box.files.list() == []


def test_drift_says_what_to_do_in_pythons_words(world):
    Sandbox.open(idle_timeout=100).close()
    with pytest.raises(DriftError) as caught:
        Sandbox.open(idle_timeout=200)
    assert "recreate=True" in caught.value.hint
    Sandbox.open(idle_timeout=200, recreate=True).close()


def test_a_plan_and_a_checkup_create_nothing(world):
    manager = Manager(runtime="native")
    plan = manager.plan()
    assert ("network", "off") in [(item.kind, item.value) for item in plan.items]
    assert "no-new-privileges" in str(plan)
    assert any(checkup.works for checkup in manager.doctor() if checkup.runtime == "native")
    assert manager.list() == []


def test_the_fake_answers_and_fails_as_it_is_told():
    fake = Fake()
    fake.respond(lambda script: (3, script.upper()))
    with Sandbox.open(fake=fake, image="any") as box:
        output = box.exec("make")
        assert (output.exit_code, output.stdout) == (3, "MAKE")
        fake.lose_next_command()
        with pytest.raises(OutcomeUnknownError):
            box.exec("deploy")
        fake.remove_all()
        assert "recreated" in [notice.kind for notice in box.exec("ls").notices]
    assert fake.commands() == ["make", "deploy", "ls"]


def test_the_command_shares_a_task_with_the_package(anywhere):
    def command(*words):
        program = Path(sys.executable).with_name("sandbox")
        return subprocess.run([program, *words], capture_output=True, text=True, check=False)

    assert sandbox_rs.__version__ in command("--version").stdout
    for _ in range(2):
        assert command("exec", "export WHO=world; exit 7").returncode == 7
    with Sandbox.open() as box:
        assert box.exec("echo $WHO").stdout == "world\n"
    assert json.loads(command("status", "--json").stdout)["id"] == Manager().status().id
    assert command("rm", "--purge").returncode == 0


def test_the_task_and_the_profile_come_from_the_environment_as_in_the_cli(anywhere, monkeypatch):
    with Sandbox.open() as box:
        box.files.write("whose", "default")
    with monkeypatch.context() as patch:
        patch.setenv("SANDBOX_TASK", "job1")
        Sandbox.open().files.write("whose", "job1")
        assert Sandbox.open_existing().files.read_text("whose") == "job1"
        assert Sandbox.open("default").files.read_text("whose") == "default"
        assert Manager().status().task == "job1"
        assert Manager().purge()
        patch.setenv("SANDBOX_PROFILE", "other")
        assert not Manager("default").purge()
    assert [info.task for info in Manager().list()] == ["default"]
