"""Run as a script, it is a task's gate: a process that outlives the program that started it.

It loads the native module alone, which keeps it small and quick to start.
"""

import os
import sys

if __name__ == "__main__":
    sys.path.append(os.path.dirname(__file__))
    sys.exit(__import__("_native").main(__file__, sys.argv))
