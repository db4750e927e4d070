"""Explore a simulator, and start again whenever something that was assumed proves false."""

from cmarl_opt._base.errors import InputError
from cmarl_opt._base.progress import Report

from .content import Moved
from .counters import CountersMatter
from .episodes import try_out
from .exploration import Exploration
from .growth import Growth
from .self_check import SelfCheck
from .simulator import Simulator
from .stepping import Stepper
from .table import Table, Timing


def read_table(
    simulator: Simulator, timing: Timing, check_seed: int | None, report: Report
) -> Table:
    """The simulator must be borrowed. With no seed there is no self-check."""
    if simulator.state is None:
        for unreadable in simulator.content.unreadable():
            raise InputError(
                f"the environment holds an object of the class {unreadable.__qualname__}, whose "
                "content cannot be read; if it has no part in the game, pass a `state`"
            )
    idle, seed_holders = try_out(simulator), dict(simulator.masked)
    kept: dict[str, int | None] = {}
    while True:
        simulator.masked = seed_holders | {counter.path: counter.start for counter in idle}
        growth = Growth(simulator.state is None, kept)
        exploration = Exploration(Stepper(simulator, idle), timing, growth, report)
        check = None if check_seed is None else SelfCheck(exploration, check_seed, report)
        try:
            exploration.run()
            simulator.signals.check_keys()
            if check:
                check.finish()
        except Moved:
            pass
        except CountersMatter as matter:
            if matter.limit and simulator.state is not None and not kept:
                raise _time_limit(matter.counters[0].name, matter.limit) from None
            idle = [counter for counter in idle if counter not in matter.counters]
            kept |= {counter.name: matter.limit for counter in matter.counters}
        else:
            growth.warn(exploration.table)
            return exploration.table
        simulator.content.note_changes()
        simulator.settle()


def _time_limit(counter: str, limit: int) -> InputError:
    return InputError(
        f"the simulator has a hidden time limit: its counter `{counter}`, which `state` leaves "
        f"out, ends an episode after {limit:,} steps. Pass `horizon={limit}` for such episodes; "
        "for play that goes on for ever, make the environment with a far longer limit"
    )
