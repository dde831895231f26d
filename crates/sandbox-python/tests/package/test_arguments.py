import pickle
from pathlib import Path

import pytest

import sandbox_rs
from sandbox_rs import Fake, InvalidInputError, Manager, Sandbox, SandboxError, Settings

ENDLESS = []
ENDLESS.append(ENDLESS)
ODD = [object(), b"\xff", "\ud800", "\0", "", -1, 2**70, 1.5, float("nan"), float("inf"), True]
ODD += [[], [None], [1], ENDLESS, {}, {1: 2}, {"=": "\0"}, {"a"}]


@pytest.mark.parametrize(
    "keywords",
    [
        {"memory": "lots"},
        {"memory": object()},
        {"cpus": float("nan")},
        {"pids": 1.5},
        {"network": "maybe"},
        {"volumes": [3]},
        {"env": {"A": None}},
        {"image": b"debian"},
        {"task": 3},
        {"task": ""},
        {"recreate": "yes"},
        {"progress": 3},
        {"memroy": "1g"},
        {"memroy": None},
    ],
    ids=repr,
)
def test_a_bad_setting_is_named(keywords):
    [keyword] = keywords
    with pytest.raises(InvalidInputError, match=keyword):
        Sandbox.open(fake=Fake(), **keywords)


@pytest.mark.parametrize(
    "keywords",
    [
        {"command": None},
        {"command": []},
        {"command": ["echo", 1]},
        {"command": "a\0b"},
        {"timeout": -1},
        {"timeout": "5"},
        {"env": {"A": 1}},
        {"env": {"A B": "c"}},
        {"env": ["A=b"]},
        {"workdir": "a\0"},
        {"user": -1},
        {"session": ""},
        {"stdin": 3},
        {"max_output": -1},
        {"fresh": "no"},
    ],
    ids=repr,
)
def test_a_bad_option_is_named_and_runs_nothing(keywords):
    [keyword] = keywords
    fake = Fake()
    box = Sandbox.open(fake=fake, image="any")
    with pytest.raises(InvalidInputError, match=keyword):
        box.exec(**{"command": "true", **keywords})
    assert fake.commands() == []


def works_or_is_refused(call, *arguments, **keywords):
    try:
        call(*arguments, **keywords)
    except SandboxError as error:
        assert error.kind != "internal", (arguments, keywords)


@pytest.mark.parametrize("keyword", [*Settings.__annotations__, "task", "profile", "config"])
def test_no_odd_setting_gives_an_error_of_another_kind(keyword, world):
    for value in ODD:
        works_or_is_refused(lambda **k: Manager(**k).plan(), fake=Fake(), **{keyword: value})


def test_no_odd_argument_gives_an_error_of_another_kind(world):
    options = ["workdir", "env", "user", "session", "timeout", "stdin", "max_output", "fresh"]
    with Sandbox.private() as box:
        files = box.files
        for value in ODD:
            for option in options:
                works_or_is_refused(box.exec, "true", **{option: value})
            for method in (box.exec, box.job_log, box.wait_job, box.kill_job, box.forward):
                works_or_is_refused(method, value)
            for method in (files.read, files.stat, files.list, files.remove, files.read_text):
                works_or_is_refused(method, value)
            for method in (files.write, files.put, files.get, files.write_chunks):
                works_or_is_refused(method, value, "x")
                works_or_is_refused(method, "x", value)
        assert box.exec("echo alive").stdout == "alive\n"


def test_lists_tables_paths_and_numbers_are_pythons_own(world):
    Path("data").mkdir()
    Path("data/a").write_text("mounted")
    with Sandbox.private(
        volumes=({"source": Path("data"), "target": "/data", "read_only": True},),
        env={"A": "1"},
        timeout=0.5,
        network=False,
        image=None,
    ) as box:
        output = box.exec("cat /data/a; echo $A; touch /data/b || sleep 60")
    assert (output.stdout, output.outcome) == ("mounted1\n", "timed_out")


def test_every_error_survives_pickling_as_under_multiprocessing():
    kinds = [getattr(sandbox_rs, name) for name in sandbox_rs.__all__ if name.endswith("Error")]
    for kind in kinds:
        copy = pickle.loads(pickle.dumps(kind("what", "remedy")))
        assert (type(copy), copy.message, copy.hint) == (kind, "what", "remedy")
