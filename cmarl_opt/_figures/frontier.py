"""The picture of a sweep."""

from itertools import pairwise

import numpy as np
from matplotlib.figure import Figure

from cmarl_opt._reports.cells import printable
from cmarl_opt._studies.sweep import Sweep

from .style import COLOURS, GAP, check_result, finish, keyed, level, panels, reward_label


def frontier(sweep: Sweep) -> Figure:
    """The optimum under the dual, with the gap shaded."""
    check_result(sweep, Sweep, "sweep")
    figure, (axes,) = panels(1, 1)
    limits, outcomes = np.array(list(sweep.points), float), list(sweep.points.values())
    optimum = np.array([level(outcome.optimum) for outcome in outcomes])
    dual = np.array([level(outcome.dual) for outcome in outcomes])
    play = ", ".join(sweep.policies) or "independent"
    mixed = "a shared coin" if sweep.policies else "correlated play"
    axes.plot(limits, dual, "--.", color=COLOURS[1], **keyed(f"{mixed} (the dual)"))
    axes.plot(
        limits, optimum, "-o", color=COLOURS[0], ms=3.5, **keyed(f"{play} play (the optimum)")
    )
    settled = [outcome.settled for outcome in outcomes]
    axes.fill_between(limits, optimum, dual, where=settled, **GAP, **keyed("duality gap"))

    # Each point speaks for the stretch halfway to its neighbours.
    edges = [*limits[:1], *(limits[1:] + limits[:-1]) / 2, *limits[-1:]]
    for (left, right), outcome in zip(pairwise(edges), outcomes, strict=True):
        if outcome.status == "infeasible":
            label, shade = ("needs correlation", "0.92") if outcome.gap else ("infeasible", "0.75")
            axes.axvspan(
                left, right, color=shade, linewidth=0, antialiased=False, zorder=0, **keyed(label)
            )
        elif not outcome.settled:
            axes.axvspan(left, right, fill=False, hatch="//", linewidth=0, **keyed("not settled"))
    sense = sweep.constraint.sense.replace("_", " ")
    axes.set_xlabel(f"limit on {printable(sweep.constraint.name)} ({sense})", parse_math=False)
    axes.set_ylabel(reward_label(sweep.game))
    return finish(figure, sweep.game.name)
