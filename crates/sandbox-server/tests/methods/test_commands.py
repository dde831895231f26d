import pytest
from e2b import (
    CommandExitException,
    InvalidArgumentException,
    NotFoundException,
    PtySize,
    TimeoutException,
)
from flavours import newer, until


def output_of(box, command, **keywords):
    return box.commands.run(command, **keywords).stdout


def test_a_command_has_its_user_directory_and_variables_and_leaves_no_state(box):
    show = "echo $(whoami) $PWD $HOME $OF_SANDBOX $OWN $E2B_SANDBOX_ID"
    assert output_of(box, f"{show}; cd /; export OWN=old") == output_of(box, show)
    assert output_of(box, show) == f"user /home/user /home/user 1 {box.sandbox_id}\n"
    said = output_of(box, show, user="root", cwd="/tmp", envs={"OWN": "$x", "OF_SANDBOX": "2"})
    assert said == f"root /tmp /root 2 $x {box.sandbox_id}\n"
    assert output_of(box, "echo $PATH", envs={"PATH": "/own:/usr/bin"}) == "/own:/usr/bin\n"


def test_a_failure_has_its_code_and_both_streams(box):
    with pytest.raises(CommandExitException) as failure:
        box.commands.run("echo out; echo é >&2; exit 7")
    assert (failure.value.exit_code, failure.value.stdout) == (7, "out\n")
    assert failure.value.stderr == "é\n"
    for wrong in ({"cwd": "/missing"}, {"user": "missing"}):
        with pytest.raises(InvalidArgumentException, match="missing"):
            box.commands.run("true", **wrong)


def test_long_output_arrives_whole(box):
    assert output_of(box, "seq 500000") == "".join(f"{n}\n" for n in range(1, 500001))


def test_a_timeout_ends_the_command_and_its_children(box):
    with pytest.raises(TimeoutException):
        box.commands.run("sleep 701 & sleep 701", timeout=1)
    until(lambda: output_of(box, "pgrep -xf 'sleep 701' | wc -l") == "0\n")


def test_a_background_command_is_listed_joined_again_and_fed(box):
    started = box.commands.run("cat; echo end", background=True, stdin=True, envs={"A": "1"})
    (listed,) = [it for it in box.commands.list() if it.pid == started.pid]
    assert (listed.args[-1], listed.envs) == ("cat; echo end", {"A": "1"})
    started.disconnect()
    joined = box.commands.connect(started.pid)
    box.commands.send_stdin(started.pid, "one\n")
    box.commands.close_stdin(started.pid)
    assert joined.wait().stdout == "one\nend\n"
    with pytest.raises(NotFoundException):
        box.commands.send_stdin(started.pid, "late")


def test_a_kill_ends_a_command_once(box):
    started = box.commands.run("sleep 702; true", background=True)
    assert box.commands.kill(started.pid)
    with pytest.raises(CommandExitException):
        started.wait()
    assert not box.commands.kill(started.pid)
    assert output_of(box, "pgrep -xf 'sleep 702' | wc -l") == "0\n"


def stream_input(sdk, part, pid, *pieces):
    if not sdk.is_async:
        return part.stream_input(pid, iter(pieces))

    async def send():
        async with part.stream_input(pid).inner as stream:
            for piece in pieces:
                await stream.send(piece)

    return sdk.wrap(send())


@newer
def test_input_streams(sdk, box):
    started = box.commands.run("wc -c", background=True, stdin=True)
    stream_input(sdk, box.commands, started.pid, b"x" * 3_000_000, "yz")
    started.close_stdin()
    assert started.wait().stdout == "3000002\n"


class Terminal:
    def __init__(self, sdk, open_it):
        self.screen = []
        self.keywords = {} if sdk.is_async else {"on_pty": self.screen.append}
        self.handle = open_it(**({"on_data": self.screen.append} if sdk.is_async else {}))

    def text_at_exit(self):
        self.handle.wait(**self.keywords)
        return b"".join(self.screen).decode()


def test_a_terminal_is_resized_left_and_joined_again(sdk, box):
    first = Terminal(sdk, lambda **on: box.pty.create(PtySize(rows=24, cols=80), **on))
    pid = first.handle.pid
    first.handle.disconnect()
    again = Terminal(sdk, lambda **on: box.pty.connect(pid, **on))
    box.pty.resize(pid, PtySize(rows=30, cols=100))
    box.pty.send_stdin(pid, b"echo $(stty size) $TERM $(whoami); exit\n")
    assert "30 100 xterm-256color user" in again.text_at_exit()

    other = Terminal(sdk, lambda **on: box.pty.create(PtySize(rows=24, cols=80), **on))
    assert box.pty.kill(other.handle.pid)
    with pytest.raises(CommandExitException):
        other.text_at_exit()


@newer
def test_a_terminals_input_streams(sdk, box):
    terminal = Terminal(sdk, lambda **on: box.pty.create(PtySize(rows=24, cols=80), **on))
    stream_input(sdk, box.pty, terminal.handle.pid, b"echo $((6 *", b" 7)); exit\n")
    assert "42" in terminal.text_at_exit()


def test_git_runs_as_commands(box):
    box.git.init("/home/user/repo")
    box.files.write("repo/a", "1")
    box.git.add("/home/user/repo")
    box.git.commit("/home/user/repo", "first", author_name="A", author_email="a@a.test")
    assert box.git.status("/home/user/repo").is_clean
