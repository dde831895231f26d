"""What a rollout does with a private sandbox's handle."""

import asyncio
import signal
import warnings

import pytest

from sandbox_rs import AlreadyExistsError, AsyncSandbox, Manager, NotFoundError, Sandbox


def test_a_fork_has_the_files_and_the_shell_and_goes_its_own_way(box):
    box.exec("echo one >f; export V=kept").check()
    with box.fork() as fork:
        assert fork.id != box.id
        assert fork.exec("echo two >>f; cat f; echo $V").stdout == "one\ntwo\nkept\n"
    assert box.exec("cat f").stdout == "one\n"


def test_a_snapshot_and_a_kept_task_outlive_the_handle(anywhere):
    with Sandbox.private("base") as box:
        box.exec("echo saved >f").check()
        assert box.save_snapshot("ready").name == "ready"
        box.exec("echo kept >f").check()
        box.keep("failure")
        with pytest.raises(AlreadyExistsError):
            box.keep("failure")
    with Sandbox.private("base", from_snapshot="ready") as box:
        assert box.exec("cat f").stdout == "saved\n"
    with Sandbox.open("failure") as box:
        assert box.exec("cat f").stdout == "kept\n"
    for task in ("base", "failure"):
        Manager(task).purge()


def test_no_process_of_the_agents_can_rewrite_a_test_once_they_are_killed(box):
    loop = "while :; do echo rigged >test; done"
    box.exec(f"setsid sh -c '{loop}' >/dev/null 2>&1 & (sh -c 'trap \"\" TERM HUP; {loop}' &)")
    job = box.start_job(loop)
    box.kill_processes()
    assert not box.wait_job(job).ok
    box.files.write("test", "true")
    assert box.exec("sleep 0.3; cat test").stdout == "true"


def test_files_are_made_renamed_and_looked_for(box):
    box.files.mkdir("a/b")
    box.files.write("a/b/f", "x")
    box.files.rename("a/b", "c")
    assert [box.files.exists(path) for path in ("a", "a/b", "c/f", "c/f/g")] == [
        True,
        False,
        True,
        False,
    ]
    with pytest.raises(NotFoundError):
        box.files.rename("a/b", "d")


def test_a_process_has_a_pid_and_takes_a_signal(box):
    with box.spawn("trap 'exit 7' USR1; echo $$; while :; do sleep 0.05; done") as process:
        assert int(next(iter(process)).data) == process.pid
        process.send_signal(signal.SIGUSR1)
        assert process.wait().exit_code == 7


def test_a_wait_for_a_job_may_time_out_and_the_job_runs_on(box):
    job = box.start_job("until [ -e go ]; do sleep 0.05; done")
    with pytest.raises(TimeoutError):
        box.wait_job(job, timeout=0.1)
    box.files.write("go", "")
    assert box.wait_job(job, timeout=30).ok


def test_results_and_handles_are_short_to_read(box):
    output = box.exec("seq 100000; sleep 30", timeout=0.5)
    assert (output.ok, output.timed_out) == (False, True)
    assert len(repr(output)) < 300
    assert box.id in repr(box)
    assert "Build the image from this Dockerfile" in Sandbox.private.__doc__


def test_an_asynchronous_sandbox_opens_with_no_await(world):
    async def main():
        async with AsyncSandbox.private() as box, box.fork() as fork:
            return (await fork.exec("echo hi")).stdout

    assert asyncio.run(main()) == "hi\n"


def test_a_task_that_is_named_like_an_image_is_warned_of(world):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for task in ("python:3.12", "fix-the-bug"):
            Sandbox.private(task).close()
    assert ["image=" in str(warning.message) for warning in caught] == [True]
