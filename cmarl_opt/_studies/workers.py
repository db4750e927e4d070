"""Run jobs on an executor, so that one game's failure does not stop the rest."""

import os
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import closing, contextmanager
from itertools import islice

import loky

from cmarl_opt._base.budget import Stop
from cmarl_opt._base.errors import InputError, brief
from cmarl_opt._base.options import count_option

from .cluster import Cluster, ClusterLost
from .jobs import Done, Job, Outcome, work

_IN_FLIGHT = 512
_SECONDS_PER_LOOK = 0.5


class Workers:
    """An executor, or else local processes."""

    def __init__(self, executor: Executor | None, count: int | None) -> None:
        if executor is not None and count is not None:
            raise InputError("give either a number of workers or an executor, not both")
        if executor is not None and not hasattr(executor, "submit"):
            raise InputError(f"executor: expected an Executor, not {brief(executor)}")
        self.executor = executor
        self.count = None if count is None else count_option("workers", count)

    def run(self, jobs: Iterable[Job], finish: Callable[[Done], None]) -> Outcome:
        """Hand each job to `finish` as it ends. Returns the outcome of any job that never did."""
        try:
            if self.executor is None:
                self._run_locally(iter(jobs), finish)
            else:
                with closing(_completed(iter(jobs), self.executor)) as completed:
                    for job, future in completed:
                        finish(_result(job, future))
        except ClusterLost as error:
            return Outcome("stopped", reason=str(error))
        except KeyboardInterrupt:
            pass
        return Outcome("stopped", reason=Stop.INTERRUPTED.value)

    def _run_locally(self, jobs: Iterator[Job], finish: Callable[[Done], None]) -> None:
        while True:
            # A worker that dies takes its pool along. Lost jobs run singly, to find the culprit.
            lost = []
            with _processes(self.count) as pool:
                for job, future in _completed(jobs, pool, until_broken=True):
                    if isinstance(future.exception(), BrokenExecutor):
                        lost.append(job)
                    else:
                        finish(_result(job, future))
            if not lost:
                return
            for job in lost:
                with _processes(1) as pool:
                    finish(_result(job, pool.submit(work, job)))


@contextmanager
def _processes(count: int | None) -> Iterator[Executor]:
    """Loky's pool, which unlike the standard one needs no `__main__` guard in users' scripts."""
    pool = loky.ProcessPoolExecutor(count, initializer=_serve, initargs=(os.getpid(),))
    try:
        yield pool
    finally:
        pool.shutdown(kill_workers=True)


def _serve(parent: int) -> None:
    """Make a worker deaf to Ctrl-C, which is for its parent, and end it when the parent ends."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_SECONDS_PER_LOOK)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def _completed(
    jobs: Iterator[Job], executor: Executor, *, until_broken: bool = False
) -> Generator[tuple[Job, Future[Done]], None, None]:
    running: dict[Future[Done], Job] = {}
    room = _IN_FLIGHT
    try:
        while True:
            # One submission at a time, so that finished work is stored while later games load.
            fresh = list(islice(jobs, 1 if len(running) < room else 0))
            running |= {_submit(executor, job): job for job in fresh}
            if not running:
                return
            finished, _ = wait(running, 0 if fresh else _SECONDS_PER_LOOK, FIRST_COMPLETED)
            for future in sorted(finished, key=Future.cancelled):
                if future.cancelled():
                    raise ClusterLost
                if until_broken and isinstance(future.exception(), BrokenExecutor):
                    room = 0
                yield running.pop(future), future
            if isinstance(executor, Cluster) and not (fresh or finished):
                executor.check()
    finally:
        if not until_broken:  # The executor is the caller's, and goes on.
            for future in running:
                future.cancel()


def _submit(executor: Executor, job: Job) -> Future[Done]:
    try:
        return executor.submit(work, job)
    except BrokenExecutor as error:
        failed: Future[Done] = Future()
        failed.set_exception(error)
        return failed


def _result(job: Job, future: Future[Done]) -> Done:
    if (error := future.exception()) is None:
        return future.result()
    cause = "its process died" if isinstance(error, BrokenExecutor) else str(error) or repr(error)
    return Done(job.key, Outcome("failed", reason=cause))
