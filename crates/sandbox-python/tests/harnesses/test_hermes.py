import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import yaml
from guides import follow
from scripted_model import scripted_model

from sandbox_rs import Manager, Sandbox


def configure(world, url=os.environ["http_proxy"], plugins=("sandbox_rs",), **terminal):
    directory = world.root / "home/.hermes"
    directory.mkdir(exist_ok=True)
    config = {
        "model": {
            "provider": "custom",
            "base_url": url,
            "default": "scripted",
            "api_key": "none",
            "context_length": 200000,
        },
        "plugins": {"enabled": list(plugins)},
        "security": {"tirith_enabled": False, "allow_lazy_installs": False},
        "terminal": {
            "backend": "docker",
            "docker_image": world.image,
            "docker_network": False,
            **terminal,
        },
    }
    (directory / "config.yaml").write_text(yaml.safe_dump(config))


def converse(world, calls, **terminal):
    with scripted_model(calls) as (url, results):
        configure(world, url, **terminal)
        words = ["chat", "-Q", "-t", "terminal,file,code_execution", "-q", "go"]
        program = Path(sys.executable).with_name("hermes")
        subprocess.run([program, *words], stdin=subprocess.DEVNULL, check=True, timeout=180)
    assert len(results) == len(calls)
    return results


def inside_hermes(code):
    start = """
        import json, cli
        from hermes_cli.plugins import discover_plugins
        discover_plugins()
        from tools import terminal_tool as tool
        def terminal(command, **options):
            return json.loads(tool.terminal_tool(command, **options))
    """
    code = textwrap.dedent(start) + textwrap.dedent(code)
    subprocess.run([sys.executable, "-c", code], stdin=subprocess.DEVNULL, check=True, timeout=120)


def test_its_terminal_file_and_code_tools_act_in_our_sandbox(docker):
    note = f"/opt/{docker.namespace}/note.txt"
    code = f"""
import os
from hermes_tools import terminal
open({note!r}, "a").write("by code\\n")
print(os.path.exists("/.sandbox"), terminal("echo $WHO")["output"])
"""
    results = converse(
        docker,
        [
            ("terminal", {"command": "cd /usr && export WHO=world"}),
            ("terminal", {"command": "echo $WHO $PWD $FIXED; exit 3"}),
            ("write_file", {"path": note, "content": "first é\n"}),
            (
                "patch",
                {"mode": "replace", "path": note, "old_string": "first", "new_string": "second"},
            ),
            ("execute_code", {"code": code}),
            ("read_file", {"path": note}),
            ("search_files", {"pattern": "by code", "path": "/opt"}),
            ("terminal", {"command": "echo begun; sleep 60", "timeout": 1}),
        ],
        docker_env={"FIXED": "set"},
    )
    second = json.JSONDecoder().raw_decode(results[1])[0]
    assert (second["output"], second["exit_code"]) == ("world /usr set", 3)
    assert "True world" in results[4]
    assert "second é" in results[5] and note in results[6]
    assert "begun" in results[7] and "timed out" in results[7]
    assert not Path(note).parent.exists()
    with Sandbox.open_existing(profile="hermes") as box:
        assert box.files.read_text(note) == "second é\nby code\n"


def test_under_another_backend_nothing_runs_on_the_host(world):
    calls = [
        ("terminal", {"command": "touch ran"}),
        ("execute_code", {"code": f"open('{Path.cwd()}/ran', 'w')"}),
        ("write_file", {"path": "ran", "content": ""}),
    ]
    assert all("backend: docker" in result for result in converse(world, calls, backend="local"))
    assert not Path("ran").exists()


def test_idleness_an_interrupt_and_a_loss(docker):
    configure(docker)
    inside_hermes("""
        import threading, time
        from sandbox_rs import Manager
        from tools.interrupt import set_interrupt
        from tools.process_registry import process_registry
        assert not tool._docker_has_host_access({})
        terminal("export WHO=world")
        job = terminal("sleep 1; echo late", background=True)
        tool.cleanup_all_environments()
        assert terminal("echo $WHO")["output"] == "world"
        assert "late" in process_registry.wait(job["session_id"], 30)["output"]

        me = threading.get_ident()
        threading.Timer(0.5, set_interrupt, [True, me]).start()
        assert terminal("sleep 60")["exit_code"] == 130
        set_interrupt(False, me)

        Manager(profile="hermes").stop()
        environment = tool._active_environments["default"]
        assert len(environment.execute("seq 1000000")["output"]) == 6888896
        assert "[sandbox: " in terminal("true")["output"]

        terminal("mkdir /tmp/gone; cd /tmp/gone; echo kept > ~/file; rmdir $PWD")
        assert environment.execute("cat ~/file", cwd="/tmp/gone")["output"] == "kept\\n"
        assert "it was not run" in terminal("touch wrong", workdir="/tmp/gone")["output"]
        assert terminal("ls")["output"] == "file"

        # Hermes runs a command again if `execute` raises.
        threading.Timer(1, Manager(profile="hermes").stop).start()
        terminal("echo once >> ~/count; sleep 60")
        assert environment.execute("cat ~/count")["output"] == "once\\n"
    """)


def test_a_mounted_directory_keeps_the_prompts_on_and_has_its_own_sandbox(docker, monkeypatch):
    configure(docker, docker_mount_cwd_to_workspace=True)
    for name in ("one", "two"):
        directory = docker.root / name
        directory.mkdir()
        monkeypatch.chdir(directory)
        inside_hermes("""
            assert tool._docker_has_host_access({})
            assert terminal("touch made; pwd")["output"] == "/workspace"
        """)
        assert (directory / "made").exists()
    assert len(Manager(profile="hermes").list()) == 2


def test_a_newer_hermes_gets_a_backend_by_its_contract(docker):
    configure(docker, backend="sandbox_rs")
    code = """
        import abc, sys, types
        class TerminalEnvironmentProvider(abc.ABC):
            @abc.abstractmethod
            def is_available(self): ...
            @abc.abstractmethod
            def create_environment(self, *, cwd, timeout, **kwargs): ...
        contract = types.SimpleNamespace(TerminalEnvironmentProvider=TerminalEnvironmentProvider)
        sys.modules["agent.terminal_env_provider"] = contract
        from sandbox_rs.hermes import register
        found = []
        register(types.SimpleNamespace(register_terminal_environment_provider=found.append))
        [provider] = found
        assert (provider.name, provider.skip_container_guards) == ("sandbox_rs", True)
        environment = provider.create_environment(cwd="~", timeout=30, container_config={}, later=1)
        result = environment.execute("pwd; cat; exit 2", stdin_data="in", later=1)
        assert (result["output"], result["returncode"], result["exit_code"]) == ("/root\\nin", 2, 2)
        assert "[sandbox" not in environment.execute("true", bounded_capture=True)["output"]

        # It starts each command where the last one that reported its directory ended.
        moved = environment.execute("cd /tmp", cwd="/root", bounded_capture=True)
        assert (moved.get("cwd_observed"), moved.get("cwd")) == (True, "/tmp"), moved
        assert environment.execute("pwd", cwd=moved["cwd"])["output"] == "/tmp\\n"
        assert "cwd_observed" not in environment.execute("cd /; sleep 9", timeout=0.2)

        import pathlib, pytest, tools.environments.base as base
        base.FileFetchError = type("FileFetchError", (RuntimeError,), {})
        environment.execute("printf 'a\\\\0b' >~/made; ln -s ~/made link; mkfifo pipe; readlink() { :; }")
        assert environment._remote_home == "/root"
        assert environment.fetch_realpath(environment.cwd + "/link") == "/root/made"
        assert environment.fetch_realpath("/no/such/file") is None
        environment.fetch_file("/root/made", pathlib.Path("got"), max_bytes=3)
        assert pathlib.Path("got").read_bytes() == bytes([97, 0, 98])
        for path in ("/root/made", "/root", "/absent", "/dev/zero", environment.cwd + "/pipe"):
            with pytest.raises(base.FileFetchError):
                environment.fetch_file(path, pathlib.Path("refused"), max_bytes=2)
        assert not pathlib.Path("refused").exists()
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(code)], check=True)


def test_the_guide_to_hermes_works(docker):
    calls = [("terminal", {"command": "echo written by the model >/root/today.txt"})]
    with scripted_model(calls) as (url, _):
        configure(docker, url, plugins=[], backend="local", docker_image="absent")
        said = follow("hermes", docker.image)
    assert "running" in said and "\nwritten by the model\n" in said
    assert Manager(profile="hermes").list() == []
