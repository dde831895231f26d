import json

import pytest
from e2b import BuildException, SandboxException, wait_for_url
from flavours import IS_NEW, not_served, until

IMAGE = "sandbox-lab/debian"


@pytest.fixture
def name(sdk):
    """A template's name, which is free again after the test."""
    yield "app"
    sdk.Sandbox.delete_snapshot("app")
    sdk.Sandbox.delete_snapshot("child")


def test_a_template_has_its_files_variables_user_and_program(sdk, create, name, tmp_path):
    for path in ("site/page", "site/.hidden", "one.txt", "two.txt", "other.md"):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(path)
    template = (
        sdk.Template(file_context_path=tmp_path)
        .from_image(IMAGE)
        .run_cmd("echo building; echo $(whoami) >/built", user="root")
        .set_envs({"PATH": "/opt/tools:$PATH", "ODD": 'a "b" `c` $(d) \\e $HOME pa$$w0 $1 \\$x'})
        .set_user("worker")
        .set_workdir("/srv/app")
        .copy("site", "public")
        .copy("*.txt", "/srv/texts", user="root", mode=0o600)
        .copy("other.md", "renamed")
        .set_start_cmd(
            "python3 -m http.server -b 127.0.0.1 -d public 8000",
            wait_for_url("127.0.0.1:8000/page"),
        )
    )
    assert not sdk.Template.exists(name)
    log = []
    sdk.Template.build(template, name, memory_mb=256, on_build_logs=log.append)
    assert "building" in [line.message for line in log]
    assert sdk.Template.exists(name) and sdk.Template.alias_exists(name)

    box = create(name)
    script = "curl -s 127.0.0.1:8000/.hidden; echo; cat /built; echo $PWD ${PATH%%:*} $ODD"
    script += "; stat -c '%n %U' renamed public/page; stat -c '%n %U %a' /srv/texts/*"
    assert box.commands.run(script).stdout.splitlines() == [
        "site/.hidden",
        "root",
        '/srv/app /opt/tools a "b" `c` $(d) \\e /home/user pa$$w0 $1 $x',
        "renamed worker",
        "public/page worker",
        "/srv/texts/one.txt root 600",
        "/srv/texts/two.txt root 600",
    ]
    assert box.get_info().memory_mb == 256

    sdk.Template.build(sdk.Template().from_template(name).run_cmd("touch more"), "child")
    sdk.Sandbox.delete_snapshot(name)
    assert create("child").commands.run("ls").stdout == "more\npublic\nrenamed\n"


def test_a_failed_rebuild_names_its_step_and_leaves_the_last_good_build(sdk, create, name):
    dockerfile = f"FROM {IMAGE}\nENV VERSION=1\nWORKDIR /app\n"
    sdk.Template.build(sdk.Template().from_dockerfile(dockerfile), name)
    broken = sdk.Template().skip_cache().from_base_image().run_cmd("echo the cause; exit 3")
    with pytest.raises(BuildException, match=r"(?s)exited with 3.*the cause"):
        sdk.Template.build(broken, name)
    assert create(name).commands.run("echo $VERSION $PWD").stdout == "1 /app\n"


def test_a_start_command_that_fails_fails_the_build_with_its_output(sdk, name):
    for ready in ("false", "true"):
        template = sdk.Template().from_base_image().set_start_cmd("echo boom >&2; exit 7", ready)
        with pytest.raises(BuildException, match=r"start command exited with 7.*boom"):
            sdk.Template.build(template, name)


def test_tags_choose_among_builds(sdk, create, name):
    def build(version):
        template = sdk.Template().from_base_image().set_envs({"VERSION": version})
        info = sdk.Template.build_in_background(template, f"{name}:v{version}")
        until(lambda: sdk.Template.get_build_status(info).status.value == "ready")
        return info

    first, _ = build("1"), build("2")
    assert sdk.Template.assign_tags(f"{name}:v1", "stable").build_id == first.build_id
    sdk.Template.remove_tags(name, "v1")
    assert [it.tag for it in sdk.Template.get_tags(first.template_id)] == ["v2", "stable"]
    assert create(f"{name}:stable").commands.run("echo $VERSION").stdout == "1\n"
    with pytest.raises(SandboxException, match="does not exist"):
        create(f"{name}:v1")
    if IS_NEW:
        assert [it.names for it in sdk.Template.list().next_items()] == [[name]]
        assert sdk.Template.get_info(name).build_count == 2
        builds = sdk.Template.list_builds(name, tags=["stable"]).next_items()
        assert [it.build_id for it in builds] == [first.build_id]
        assert sdk.Template.delete(name) and not sdk.Template.delete(name)


def test_each_named_base_is_asked_for_by_its_image(sdk, name):
    """The server is told never to pull, so each build fails with the image that it would take."""
    for method in [it for it in dir(sdk.Template.inner) if it.endswith("_image")]:
        if method not in ("from_image", "from_base_image"):
            template = getattr(sdk.Template(), method)()
            image = json.loads(sdk.Template.to_json(template))["fromImage"]
            assert sdk.Template.to_dockerfile(template) == f"FROM {image}\n"
            with pytest.raises(BuildException, match=image):
                sdk.Template.build(template, name)
    assert not sdk.Template.exists(name)


def test_no_image_is_a_path_and_no_registry_is_given_a_password(sdk, name):
    for image in ("/etc", "oci-archive:/etc/a.tar", "registry.invalid/app"):
        with pytest.raises(BuildException, match=r"40[03]"):
            sdk.Template.build(sdk.Template().from_image(image), name)
    for template in (
        sdk.Template().from_image(IMAGE, "someone", "secret"),
        sdk.Template().from_aws_registry(IMAGE, "id", "secret", "region"),
        sdk.Template().from_gcp_registry(IMAGE, {"key": "secret"}),
    ):
        with not_served("fromImageRegistry"):
            sdk.Template.build(template, name)
