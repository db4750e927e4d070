"""What may end a search early: the clock, Ctrl-C, and an allowance of work."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from .kernels.compiler import compilation


class Stopped(Exception):
    """The search ends before it has settled. The tree that it leaves is still a proof."""


class Budget:
    """Work is counted, not timed, so that the same input always gives the same certificate.

    A unit of work is about a microsecond.
    """

    def __init__(self, time_limit: float) -> None:
        self.time_limit = time_limit
        self.allowance = math.inf
        self.reserved = 0.0  # seconds kept back for writing and checking the proof
        self.interrupted = False
        self._start = time.perf_counter() - compilation.seconds

    @property
    def seconds(self) -> float:
        """The time so far, less any spent on compiling."""
        return time.perf_counter() - compilation.seconds - self._start

    @property
    def over(self) -> bool:
        return self.interrupted or self.seconds + self.reserved >= self.time_limit

    def spend(self, work: float) -> None:
        """Account for work that is about to be done, or raise `Stopped`."""
        if self.over:
            raise Stopped("interrupted" if self.interrupted else "time limit")
        if work > self.allowance:
            raise Stopped("no exact proof was found within the effort allowed")
        self.allowance -= work

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Let the first Ctrl-C stop the search in good order. A second one acts as usual."""
        if (
            threading.current_thread() is not threading.main_thread()
            or signal.getsignal(signal.SIGINT) is not signal.default_int_handler
        ):
            yield
            return

        def note(*_: object) -> None:
            self.interrupted = True
            signal.signal(signal.SIGINT, signal.default_int_handler)

        signal.signal(signal.SIGINT, note)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
