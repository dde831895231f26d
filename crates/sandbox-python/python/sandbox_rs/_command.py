"""The `sandbox` command that the wheel installs."""

import os
import signal
import sys

from . import _native


def main() -> int:
    # Python has changed what these do, and the command expects to find them untouched.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    return _native.main(os.path.abspath(sys.argv[0]), sys.argv)
