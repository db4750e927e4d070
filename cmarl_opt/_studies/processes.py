"""An executor on local processes.

Unlike the pools of `multiprocessing` it needs no `__main__` guard in users' scripts, works inside
another pool's worker, and loses only one call when a process dies.
"""

import logging
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

# Signals are for the parent, which ends its children when it has put its own work in order.
_CHILD = f"""
import logging, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
signal.signal(signal.SIGTERM, signal.SIG_IGN)
sys.path[:] = sys.argv[2:]
logging.basicConfig(format="worker %(process)d: %(message)s")
logging.getLogger("cmarl_opt.search").setLevel(int(sys.argv[1]))
from {__name__} import serve
serve()
"""


class Processes(ThreadPoolExecutor):
    """Each thread hands its calls to a child of its own. Leaving `with` abandons the rest."""

    def __init__(self, count: int) -> None:
        super().__init__(count)
        self._children: list[Any] = []
        self._own = threading.local()
        self._starting, self._ended = threading.Lock(), False

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return super().submit(self._call, (function, args, kwargs))

    def __exit__(self, *_: object) -> None:
        with self._starting:
            self._ended = True
        for child in self._children:
            child.kill()
        self.shutdown(cancel_futures=True)
        for child in self._children:
            with suppress(OSError), child:  # This closes its pipes, and waits for it.
                pass

    def _call(self, call: object) -> Any:
        request, child = pickle.dumps(call), self._child()
        try:
            child.stdin.write(request)
            child.stdin.flush()
            error, value = pickle.load(child.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            child.kill()
            child.wait()
            raise BrokenExecutor from None
        if error:
            raise error
        return value

    def _child(self) -> Any:
        with self._starting:
            if self._ended:
                raise BrokenExecutor
            if not hasattr(self._own, "child") or self._own.child.poll() is not None:
                level = logging.getLogger("cmarl_opt.search").getEffectiveLevel()
                command = [sys.executable, "-P", "-c", _CHILD, str(level), *sys.path]
                pipe = subprocess.PIPE
                self._own.child = subprocess.Popen(command, stdin=pipe, stdout=pipe)
                self._children.append(self._own.child)
            return self._own.child


def serve() -> None:
    """Answer calls until the input closes, as it does when the parent ends in any way."""
    calls: SimpleQueue[Any] = SimpleQueue()
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not get among the answers.

    def listen() -> None:
        with suppress(Exception):
            while True:
                calls.put(pickle.load(sys.stdin.buffer))
        os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        function, args, kwargs = calls.get()
        try:
            answer = pickle.dumps((None, function(*args, **kwargs)))
        except Exception as error:
            answer = pickle.dumps((error, None))
        answers.write(answer)
        answers.flush()
