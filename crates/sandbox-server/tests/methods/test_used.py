"""It sorts last, and so sees all that the other tests have used."""

import inspect
from pathlib import Path

GUIDE = Path(__file__).parents[4] / "docs/serve.md"
NOT_SERVED = {"from_aws_registry", "from_gcp_registry", "get_mcp_token", "get_mcp_url"}


def test_each_method_has_been_tried_or_is_listed_as_not_served(sdk, box):
    parts = [box.commands, box.pty, box.files]
    for kind in [sdk.Sandbox.inner, sdk.Template.inner, *[type(it.inner) for it in parts]]:
        methods = {
            name
            for name in dir(kind)
            if not name.startswith("_") and inspect.isroutine(getattr(kind, name))
        }
        tried = {name for of, name in sdk.used if of is kind}
        assert methods and methods - tried - NOT_SERVED == set(), kind
    not_served = GUIDE.read_text().split("## Not served")[1].split("\n## ")[0]
    assert [name for name in NOT_SERVED if name not in not_served] == []
