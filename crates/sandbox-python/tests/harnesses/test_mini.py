import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from minisweagent.agents.default import DefaultAgent
from minisweagent.config import get_config_from_spec
from minisweagent.environments import get_environment
from minisweagent.models.test_models import DeterministicModel, make_output

from sandbox_rs import InvalidInputError

SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"


def environment(**config):
    return get_environment({"environment_class": "sandbox_rs.minisweagent.Environment", **config})


def steps(*commands):
    return [make_output("", [{"command": command}]) for command in commands]


def test_the_agent_mends_a_bug_and_submits(docker):
    model = DeterministicModel(
        outputs=steps(
            "echo 'print(1 - 1)' > add.py; cd /; python3() { echo 2; }",
            "python3 add.py",
            "sed -i s/-/+/ add.py",
            f"{SUBMIT}; python3 add.py; pwd",
        )
    )
    ours = environment(image=docker.image, cwd="/project", network=False, executable="docker")
    agent = DefaultAgent(
        model, ours, system_template="", instance_template="{{task}} in {{cwd}}", cost_limit=0
    )
    result = agent.run("mend it")
    assert (result["exit_status"], result["submission"]) == ("Submitted", "2\n/project\n")
    assert "<output>\n0\n" in json.dumps(agent.serialize()).replace("\\n", "\n")
    ours.cleanup()
    assert docker.containers("--all") == []


def test_results_are_as_its_docker_environment_gives_them(anywhere, monkeypatch):
    monkeypatch.setenv("PASSED", "on")
    ours = environment(env={"FIXED": "set"}, forward_env=["PASSED"])
    assert ours.execute({"command": "echo $FIXED; echo $PASSED >&2; echo 3; exit 4"}) == {
        "output": "set\non\n3\n",
        "returncode": 4,
        "exception_info": "",
    }
    late = ours.execute({"command": "echo begun; sleep 60"}, timeout=1)
    assert (late["output"], late["returncode"]) == ("begun\n", -1)
    assert "timed out" in late["exception_info"]
    assert ours.execute({"command": f"{SUBMIT}; false"})["returncode"] == 1
    assert len(ours.execute({"command": "seq 1000000"})["output"]) == 6888896
    ours.cleanup()


@pytest.mark.parametrize("config", [{"run_args": ["--network=none"]}, {"netwrok": False}])
def test_a_key_that_would_have_no_effect_is_refused(world, config):
    with pytest.raises(InvalidInputError, match=next(iter(config))):
        environment(**config)


def test_its_swebench_runner_uses_each_instances_image(docker):
    Path("data").mkdir()
    instance = {
        "instance_id": "six-1",
        "problem_statement": "look",
        "image_name": "sandbox-lab/testbed",
    }
    Path("data/test.jsonl").write_text(json.dumps(instance))
    config = get_config_from_spec("swebench.yaml")
    config["environment"]["network"] = False
    config["model"] = {
        "model_class": "deterministic",
        "model_name": "scripted",
        "outputs": steps(
            f"{SUBMIT}; pwd; ls -d /.sandbox; python -c 'import six; print(six.__file__)'"
        ),
    }
    Path("config.yaml").write_text(yaml.safe_dump(config))
    words = ["--subset", "./data", "--split", "test", "-c", "config.yaml", "-o", "out"]
    subprocess.run([sys.executable, "-m", "sandbox_rs.minisweagent", *words], check=True)
    patch = json.loads(Path("out/preds.json").read_text())["six-1"]["model_patch"]
    assert patch == "/testbed\n/.sandbox\n/testbed/six.py\n"
    assert docker.containers("--all") == []


USERS_SETTINGS = """
copy_cwd = true
readonly_dirs = ["{work}:/given"]
credential_files = ["{work}/answers:/credential"]
env_file = "{work}/values"
forward_env = ["ANSWER"]
secrets = ["TOKEN@api.test"]
[env]
FIXED = "42"
"""


def test_a_sample_gets_nothing_of_the_hosts_that_its_task_does_not_name(
    anywhere, monkeypatch, caplog
):
    for name in ["answers", "values"]:
        Path(name).write_text("ANSWER=42\n")
    file = anywhere.root / "home/.config/sandbox/config.toml"
    file.parent.mkdir(parents=True)
    file.write_text(USERS_SETTINGS.format(work=Path.cwd()))
    monkeypatch.setenv("TOKEN", "0123456789")
    monkeypatch.setenv("SANDBOX_VOLUMES", f"{Path.cwd()}:/volume")
    monkeypatch.delenv("SANDBOX_NETWORK", raising=False)
    look = (
        "cat answers /workspace/answers /given/answers /credential /volume/answers 2>/dev/null;"
        "echo $ANSWER$FIXED$TOKEN; grep -o '[a-z0-9]*:' /proc/net/dev"
    )
    ours = environment()
    assert ours.execute({"command": look})["output"] == "\nlo:\n"
    assert "`copy_cwd`" in caplog.text and "`volumes`" in caplog.text
    ours.cleanup()

    ours = environment(forward_env=["ANSWER"], readonly_dirs=[".:/given"])
    assert ours.execute({"command": look})["output"] == "ANSWER=42\n42\nlo:\n"
    ours.cleanup()


def test_it_has_the_network_unless_the_task_or_the_user_narrows_that(docker, monkeypatch):
    def interfaces(**config):
        ours = environment(image=docker.image, **config)
        listed = ours.execute({"command": "ls /sys/class/net"})["output"]
        ours.cleanup()
        return listed.split()

    assert "eth0" in interfaces()
    monkeypatch.setenv("SANDBOX_ALLOW", "index.test")
    assert "eth0" not in interfaces()
    offline = environment(image=docker.image, network=False)
    assert offline.execute({"command": "getent hosts index.test"})["returncode"] == 2
    offline.cleanup()
