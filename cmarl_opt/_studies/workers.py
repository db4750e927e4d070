"""Run jobs on an executor, so that one game's failure does not stop the rest."""

from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import closing, nullcontext
from itertools import islice

from loky import cpu_count

from cmarl_opt._base.budget import Stop
from cmarl_opt._base.errors import InputError, brief
from cmarl_opt._base.options import count_option

from .cluster import Cluster, ClusterLost
from .jobs import Done, Job, Outcome, work
from .processes import Processes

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
        self.count = cpu_count() if count is None else count_option("workers", count)

    def run(self, jobs: Iterable[Job], finish: Callable[[Done], None]) -> Outcome:
        """Hand each job to `finish` as it ends. Returns the outcome of any job that never did."""
        pool = Processes(self.count) if self.executor is None else nullcontext(self.executor)
        try:
            with pool as executor, closing(_completed(iter(jobs), executor)) as completed:
                for job, future in completed:
                    finish(_result(job, future))
        except ClusterLost as error:
            return Outcome("stopped", reason=str(error))
        except KeyboardInterrupt:
            pass
        return Outcome("stopped", reason=Stop.INTERRUPTED.value)


def _completed(
    jobs: Iterator[Job], executor: Executor
) -> Generator[tuple[Job, Future[Done]], None, None]:
    running: dict[Future[Done], Job] = {}
    try:
        while True:
            # One submission at a time, so that finished work is stored while later games load.
            fresh = list(islice(jobs, 1 if len(running) < _IN_FLIGHT else 0))
            running |= {_submit(executor, job): job for job in fresh}
            if not running:
                return
            finished, _ = wait(running, 0 if fresh else _SECONDS_PER_LOOK, FIRST_COMPLETED)
            for future in sorted(finished, key=Future.cancelled):
                if future.cancelled():
                    raise ClusterLost
                yield running.pop(future), future
            if isinstance(executor, Cluster) and not (fresh or finished):
                executor.check()
    finally:
        for future in running:  # The executor may be the caller's, and go on.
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
