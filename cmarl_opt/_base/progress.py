"""A line on standard error that says how far a long build has come. A short one stays silent."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

QUIET_SECONDS = 2.0
_SECONDS_BETWEEN_REDRAWS, _SECONDS_BETWEEN_LOG_LINES = 0.25, 10.0

Report = Callable[[Callable[[], str]], None]
"""Takes a function that words the progress, and calls it only when a line is due."""


@contextmanager
def progress_line(job: str) -> Iterator[Report]:
    """In a terminal one line is redrawn, and wiped at the end. A log gets a line now and then."""
    due, redraws, width = time.monotonic() + QUIET_SECONDS, sys.stderr.isatty(), 0

    def report(words: Callable[[], str]) -> None:
        nonlocal due, width
        if (now := time.monotonic()) < due:
            return
        line = f"{job}: {words()}"
        if redraws:
            due, width = now + _SECONDS_BETWEEN_REDRAWS, max(width, len(line))
            print(line.ljust(width), end="\r", file=sys.stderr, flush=True)
        else:
            due = now + _SECONDS_BETWEEN_LOG_LINES
            print(line, file=sys.stderr, flush=True)

    try:
        yield report
    finally:
        if width:
            print(" " * width, end="\r", file=sys.stderr, flush=True)
