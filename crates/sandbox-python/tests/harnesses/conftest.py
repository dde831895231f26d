"""A harness must reach no server but those that a test has started."""

import os
import socket

# It is bound and never listens, so whatever goes through this proxy is refused at once.
DEAD_END = socket.socket()
DEAD_END.bind(("127.0.0.1", 0))

for name in ("http_proxy", "https_proxy"):
    os.environ[name] = os.environ[name.upper()] = f"http://127.0.0.1:{DEAD_END.getsockname()[1]}"
os.environ.update(
    no_proxy="127.0.0.1",
    NO_PROXY="127.0.0.1",
    HARBOR_TELEMETRY="off",
    HF_HUB_OFFLINE="1",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
)
