"""Runs one command as Hermes Agent's own program would, and prints its output.

The conformance suite compares that with ours. It must run in Hermes's environment.
"""

import json
import sys

import cli  # noqa: F401 -- importing it reads the .env files and config.yaml
from tools.terminal_tool import cleanup_all_environments, terminal_tool

try:
    result = json.loads(terminal_tool(sys.argv[1], force=True))
finally:
    cleanup_all_environments()
print(result["output"] or result)
