"""A child process that never outlives this one, and leaves no children of its own behind."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

# A solver keeps its interpreter from running any thread, so a third process does the watching.
# Its input closes when we close it or when we die, however that happens.
_WATCHER = """
import contextlib, os, sys
sys.stdin.read()
with contextlib.suppress(OSError):
    os.kill(*map(int, sys.argv[1:]))
"""


@contextmanager
def supervised(command: Sequence[str], log: Path) -> Iterator["subprocess.Popen[bytes]"]:
    with log.open("w") as output:
        child = subprocess.Popen(
            command, stdout=output, stderr=output, stdin=subprocess.DEVNULL, start_new_session=True
        )
    # A negative number names the child's whole group, where there are groups.
    victim = (-child.pid, signal.SIGKILL) if os.name == "posix" else (child.pid, signal.SIGTERM)
    watcher = [sys.executable, "-I", "-S", "-c", _WATCHER, *map(str, map(int, victim))]
    try:
        with subprocess.Popen(watcher, stdin=subprocess.PIPE, start_new_session=True):
            yield child
    finally:
        child.kill()
        child.wait()
