import logging
import pickle
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandbox_rs import CommandError, InvalidInputError, Manager, NotFoundError, Sandbox


def test_a_task_keeps_its_shell_state_between_handles(anywhere):
    with Sandbox.open("demo") as box:
        box.exec("cd /tmp; export WHO=world; greet() { echo hello $WHO; }").check()
    with Sandbox.open("demo") as box:
        output = box.exec("greet")
        assert (output.stdout, output.cwd, output.outcome) == ("hello world\n", "/tmp", "exited")
        assert box.exec("echo ${WHO-unset} $PWD", fresh=True).stdout == "unset /workspace\n"
        assert box.exec("echo ${WHO-unset}", session="other").stdout == "unset\n"
    with pytest.raises(InvalidInputError, match="closed"):
        box.exec("true")


def test_words_bytes_and_options_arrive_as_they_are(box):
    assert (
        box.exec(["printf", "%s|", "a b", "$HOME", "", b"\xff"]).stdout_bytes == b"a b|$HOME||\xff|"
    )
    assert box.exec(r"printf 'a\377' >&2").stderr == "a\ufffd"
    assert box.exec("cat", stdin="é").stdout == "é"
    assert box.exec('echo "$A" $PWD', env={"A": "x  y"}, workdir="/usr").stdout == "x  y /usr\n"
    cut = box.exec("seq 100000", max_output=12)
    assert (cut.stdout_bytes, cut.stdout_dropped) == (b"1\n2\n3\n00000\n", 588895 - 12)
    assert cut.stdout == "1\n2\n3\n[… 588883 bytes dropped …]00000\n"
    assert box.exec("printf 123456 >&2", max_output=3).stderr == "12[… 3 bytes dropped …]6"


def test_a_failure_and_a_time_out_are_results(box):
    late = box.exec("echo begun; sleep 60", timeout=0.5)
    assert (late.exit_code, late.outcome, late.stdout) == (124, "timed_out", "begun\n")
    assert box.exec("sleep 60", timeout=1e-9).outcome == "timed_out"
    with pytest.raises(CommandError, match="(?s)exit code 3.*why") as caught:
        box.exec("echo why >&2; exit 3").check()
    assert pickle.loads(pickle.dumps(caught.value)).output.exit_code == 3


def test_a_forwarded_value_is_read_at_each_call(anywhere, monkeypatch):
    with Sandbox.private(forward_env=["ROTATED"]) as box:
        for value in ("first", "second"):
            monkeypatch.setenv("ROTATED", value)
            assert box.exec("echo $ROTATED").stdout == f"{value}\n"


def test_threads_share_a_handle_and_wait_together(box):
    # None can end until all have started, so this hangs if a wait holds the GIL.
    meet = "touch /tmp/at{}; until [ $(ls /tmp/at* | wc -l) = 8 ]; do sleep 0.02; done; echo {}"
    with ThreadPoolExecutor(8) as pool:
        said = pool.map(lambda n: box.exec(meet.format(n, n), timeout=30).stdout, range(8))
        assert list(said) == [f"{n}\n" for n in range(8)]


def test_output_streams_while_input_is_written(box):
    with box.spawn("read a; echo $a >&2; cat; exit 4", piped_stdin=True) as process:
        with pytest.raises(TimeoutError):
            process.read(timeout=0.05)
        process.write("one\n")
        assert (process.read().stream, process.write(b"two")) == ("stderr", None)
        process.close_stdin()
        assert b"".join(chunk.data for chunk in process) == b"two"
        assert process.wait().exit_code == 4


def test_a_wait_that_runs_out_loses_nothing(box):
    process = box.spawn("echo begun; cat", piped_stdin=True)
    with pytest.raises(TimeoutError):
        process.wait(timeout=0.2)
    process.close_stdin()
    assert process.wait().stdout == "begun\n"


def test_leaving_the_block_ends_a_process(box, world):
    nap = world.nap()
    with box.spawn(f"setsid {nap} & wait") as process:
        world.until(lambda: world.is_running(nap))
    assert process.wait().outcome == "cancelled"
    world.until(lambda: not world.is_running(nap))


def test_a_terminal_has_a_size(box):
    with box.terminal(rows=31, columns=97) as terminal:
        terminal.write("stty size; exit 5\n")
        ended = terminal.wait(timeout=30)
    assert "31 97" in ended.stdout and ended.exit_code == 5


def test_a_job_outlives_its_handle(anywhere):
    with Sandbox.open() as box:
        job = box.start_job("echo one; until [ -e /tmp/go ]; do sleep 0.02; done; echo two; exit 2")
        other = box.start_job(anywhere.nap())
    with Sandbox.open_existing() as box:
        log = box.follow_job(job.id)
        assert next(log) == b"one\n"
        box.files.write("/tmp/go", "")
        assert b"".join(log) == b"two\n"
        assert (box.wait_job(job.id).exit_code, box.job_log(job.id).text) == (2, "one\ntwo\n")
        assert box.kill_job(other.id).outcome == "cancelled"
        assert [each.state for each in box.jobs()] == ["finished", "finished"]
        with pytest.raises(NotFoundError):
            box.job_log("999")


def test_a_port_is_forwarded(box):
    server = "import socket; s = socket.create_server(('127.0.0.1', 8000)); print(flush=True); "
    with box.spawn(["python3", "-c", server + "s.accept()[0].sendall(b'hi')"]) as process:
        process.read()
        with box.forward(8000) as forward, socket.create_connection(forward.address) as client:
            assert client.recv(2) == b"hi"
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(forward.address)


def test_a_loss_is_told_by_the_result_or_else_by_the_log(anywhere, caplog):
    with Sandbox.open() as box, caplog.at_level(logging.WARNING, "sandbox_rs"):
        box.exec("true")
        assert Manager().stop()
        assert "restarted" in [notice.kind for notice in box.exec("true").notices]
        caplog.clear()
        Manager().stop()
        box.files.list("/")
        assert "restarted" in [record.notice.kind for record in caplog.records]
