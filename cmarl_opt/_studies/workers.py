"""Run jobs on an executor, so that one game's failure does not stop the rest."""

from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import closing, nullcontext
from itertools import islice

from loky import cpu_count

from cmarl_opt._base.budget import Stop
from cmarl_opt._base.errors import InputError, brief
from cmarl_opt._base.options import callback_option, count_option

from .cluster import Cluster, ClusterLost
from .jobs import Done, Job, Outcome, work
from .processes import Processes

_IN_FLIGHT = 512
_SECONDS_PER_LOOK = 0.5


class Workers:
    """An executor, or else local processes."""

    def __init__(
        self, executor: Executor | None, count: int | None, progress: Callable[..., None] | None
    ) -> None:
        if executor is not None and count is not None:
            raise InputError("give either a number of workers or an executor, not both")
        if executor is not None and not hasattr(executor, "submit"):
            raise InputError(f"executor: expected an Executor, not {brief(executor)}")
        self.executor, self.progress = executor, callback_option("progress", progress)
        self.count = cpu_count() if count is None else count_option("workers", count)

    def run(
        self, jobs: Iterable[Job | Done], total: int, keep: Callable[[Done], Outcome] | None = None
    ) -> list[Outcome]:
        """The outcomes by key, from 0. `keep` gets each job as it ends, and gives its outcome."""
        outcomes, reason = {}, Stop.INTERRUPTED.value
        pool = Processes(self.count) if self.executor is None else nullcontext(self.executor)
        try:
            with pool as executor, closing(_completed(iter(jobs), executor)) as completed:
                for done in completed:
                    outcomes[done.key] = keep(done) if keep else done.outcome
                    if self.progress:
                        self.progress(len(outcomes), total)
        except ClusterLost as error:
            reason = str(error)
        except KeyboardInterrupt:
            pass
        return [outcomes.get(key, Outcome("stopped", reason=reason)) for key in range(total)]


def _completed(jobs: Iterator[Job | Done], executor: Executor) -> Generator[Done, None, None]:
    running: dict[Future[Done], int] = {}
    try:
        while True:
            # One submission at a time, so that finished work is stored while later games load.
            fresh = list(islice(jobs, 1 if len(running) < _IN_FLIGHT else 0))
            running |= {_submit(executor, job): job.key for job in fresh}
            if not running:
                return
            finished, _ = wait(running, 0 if fresh else _SECONDS_PER_LOOK, FIRST_COMPLETED)
            for future in sorted(finished, key=Future.cancelled):
                if future.cancelled():
                    raise ClusterLost
                yield _result(running.pop(future), future)
            if isinstance(executor, Cluster) and not (fresh or finished):
                executor.check()
    finally:
        for future in running:  # The executor may be the caller's, and go on.
            future.cancel()


def _submit(executor: Executor, job: Job | Done) -> Future[Done]:
    ended: Future[Done] = Future()
    try:
        if isinstance(job, Job):
            return executor.submit(work, job)
        ended.set_result(job)
    except BrokenExecutor as error:
        ended.set_exception(error)
    return ended


def _result(key: int, future: Future[Done]) -> Done:
    if (error := future.exception()) is None:
        return future.result()
    cause = "its process died" if isinstance(error, BrokenExecutor) else str(error) or repr(error)
    return Done(key, Outcome("failed", reason=cause))
