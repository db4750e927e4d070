"""The `cmarl-opt` process."""

import atexit
import gc
import os
import signal
import sys
from typing import Any


def main() -> None:
    # Loading libraries makes many objects that live to the end. Scanning them over and over,
    # and once more on the way out, would take a quarter of a small solve's time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # SIGTERM acts as Ctrl-C does. A program that was started deaf to either stays so.
    heeded = [n for n in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(n) != signal.SIG_IGN]

    def on_signal(handler: Any) -> None:
        for number in heeded:
            signal.signal(number, handler)

    on_signal(_leave)
    from ._cli.app import run

    on_signal(signal.default_int_handler)
    try:
        run()
    finally:
        on_signal(signal.SIG_IGN)  # The exit code is settled.
        _drop_unwritten_output()


def _leave(*_: object) -> None:
    """Answer a Ctrl-C that comes while the libraries load, when there is nothing to lose."""
    os.write(2, b"stopped: interrupted\n")
    os._exit(3)


def _drop_unwritten_output() -> None:
    """Python would try again as it exits, and replace the exit code when that fails."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


if __name__ == "__main__":
    main()
