"""What is left when the Python process is interrupted, killed or forked."""

import signal
import subprocess
import sys
import textwrap

import pytest

from sandbox_rs import Manager, Sandbox


def python(code):
    # Which limits are enforced depends on the user. Any other warning still shows.
    quiet = (
        "import logging\n"
        "logging.getLogger('sandbox_rs').addFilter(lambda r: 'not enforced' not in r.getMessage())\n"
    )
    code = quiet + "from sandbox_rs import *\n" + textwrap.dedent(code)
    return subprocess.Popen(
        [sys.executable, "-W", "ignore::DeprecationWarning", "-c", code],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def test_ctrl_c_ends_the_command_and_the_handle_goes_on(anywhere):
    nap = anywhere.nap()
    child = python(f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        box = Sandbox.open()
        try:
            box.exec("setsid {nap} & wait")
        except KeyboardInterrupt:
            print(box.exec("while pgrep -xf '{nap}' >/dev/null; do sleep 0.05; done", timeout=30).outcome)
    """)
    anywhere.until(lambda: anywhere.is_running(nap))
    child.send_signal(signal.SIGINT)
    assert child.communicate(timeout=60)[0] == "exited\n"


def test_sigkill_leaves_no_private_sandbox_running_even_with_a_forked_child(anywhere):
    nap = anywhere.nap()
    child = python(f"""
        import os, signal, time
        box = Sandbox.private()
        if not (pid := os.fork()):
            time.sleep(60)
            os._exit(0)
        print(pid, flush=True)
        box.exec("{nap} &")
        signal.pause()
    """)
    orphan = child.stdout.readline().strip()
    try:
        anywhere.until(lambda: anywhere.is_running(nap))
        child.kill()
        child.wait()
        anywhere.until(lambda: all(info.state != "running" for info in Manager().list()))
        assert not anywhere.is_running(nap)
    finally:
        subprocess.run(["kill", orphan], check=True)


def test_a_private_sandbox_that_nobody_closes_is_removed(anywhere):
    child = python("""
        import threading
        kept = Sandbox.private()
        threading.Thread(target=kept.exec, args=["sleep 60"], daemon=True).start()
        Sandbox.private().exec("true")
    """)
    printed = child.communicate(timeout=60)[0]
    assert child.returncode == 0, printed
    assert Manager().list() == []


def test_files_keep_their_sandbox_open(world):
    files = Sandbox.private().files
    files.write("a", "b")
    assert files.read("a") == b"b"


def test_a_forked_child_opens_its_own_and_cannot_harm_its_parents(anywhere):
    child = python("""
        import os, sys
        box = Sandbox.private()
        box.exec("export WHO=parent")
        if not os.fork():
            try:
                box.exec("true")
            except InvalidInputError as error:
                print("fork" in error.message)
            with Sandbox.private() as own:
                print(own.exec("echo -n child").stdout)
            sys.exit()
        os.wait()
        print(box.exec("echo -n $WHO").stdout)
    """)
    assert child.communicate(timeout=60)[0] == "True\nchild\nparent\n"


FIRST_CALLS = {
    # With the class stubbed out, `native_settings` returns the arguments that it would pass.
    "settings": """
        make, _native.Settings = _native.Settings, dict
        call = partial(make, _settings.native_settings({}))
    """,
    "command": """
        box = Sandbox.private(fake=Fake())
        left_out = dict.fromkeys(["workdir", "env", "user_name", "session"])
        call = partial(box._handle.native.exec, _arguments.command("true", fresh=False, **left_out))
    """,
}


@pytest.mark.parametrize("first_call", FIRST_CALLS)
def test_a_fork_during_another_threads_first_call_leaves_the_child_no_lock(world, first_call):
    # The thread holds the GIL from the sum into the call, so the fork comes where the call first lets go.
    child = python(f"""
        import os, signal, threading
        from functools import partial
        from sandbox_rs import _arguments, _forks, _native, _settings
        {FIRST_CALLS[first_call]}
        _forks._connections = dict
        steps = map(partial.__call__, [partial(sum, range(10**7)), call])
        threading.Thread(target=list, args=[steps]).start()
        sum(range(10**4))
        if not os.fork():
            signal.alarm(10)
            try:
                call()
            finally:
                os._exit(0)
        print(os.wait()[1])
    """)
    assert child.communicate(timeout=60)[0] == "0\n"
