"""[PREFIX...]: times the echo of keys by a `cat` on a raw terminal, which PREFIX may start."""

import json
import os
import pty
import sys
import time

KEYS = 200

pid, terminal = pty.fork()
if pid == 0:
    words = [*sys.argv[1:], "sh", "-c", f"stty raw -echo; echo READY; dd bs=1 count={KEYS}"]
    os.execvp(words[0], words)

screen = b""
while b"READY\n" not in screen:
    screen += os.read(terminal, 4096)
    if screen.endswith(b"[y/N] "):
        os.write(terminal, b"n\n")

millis = []
for _ in range(KEYS):
    time.sleep(0.005)
    started = time.perf_counter()
    os.write(terminal, b"x")
    os.read(terminal, 1)
    millis.append((time.perf_counter() - started) * 1000)
os.waitpid(pid, 0)
print(json.dumps({"millis": millis}))
