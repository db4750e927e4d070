"""A primal-dual interior-point method for a small programme.

With a variable e for each column and row with slopes, the programme is linear:

    reward + d + Σ_rows e ≤ 0     in each column but the start's, where it is minimised    (ν)
    θ·g ≤ e                       in each column, at each corner θ of the row              (μ)
    multipliers ≥ 0                                                                        (s)

The letters on the right name the dual variables: ν is an occupation measure, and μ/ν says where in
its box a column *believes* each row to be. Every iterate satisfies the inequalities, so each is a
proof, and the caller stops as soon as one is good enough.

The e, ν and μ of a column are eliminated in closed form. What is left is a system in y, in which
each column has a weight, and each row enters through the mean and the covariance of its corners.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from cmarl_opt._base.arrays import Floats
from cmarl_opt._base.budget import Budget
from cmarl_opt._search import settings

from .factored import FactoredSystem
from .programme import Curvature, Goal, Programme, Solution


def minimise(lp: Programme, y: Floats, goal: Goal, steps_left: Floats, budget: Budget) -> Solution:
    """From the parent's y. `steps_left` is a potential that takes 1 off every column."""
    system, slack = FactoredSystem(lp), goal.gap(goal.parent)
    potentials, _, multipliers = lp.pattern.parts(y)
    np.maximum(multipliers, slack / 10, out=multipliers)
    potentials[0] += (lp.excess(system.terms(y))[:-1].max() + slack) * steps_left

    steps = islice(_iterates(lp, system, y, slack / lp.per_step / 10), settings.INTERIOR_STEPS)
    for number, iterate in enumerate(steps):
        bound, closing = lp.tried(iterate.solution, goal)
        if closing:
            return closing
        if budget.over or (number and _cannot_close(lp, iterate, bound, goal)):
            break
    return lp.tightened(iterate.solution, goal.gap(bound) / 20)


class _Iterate(NamedTuple):
    solution: Solution
    floor: float
    """About the least that the bound can be, if that is finite."""
    infeasibility: float
    """The most by which ν and μ miss one of their equations, per step."""


def _cannot_close(lp: Programme, iterate: _Iterate, bound: float, goal: Goal) -> bool:
    """Whether further steps would leave most of the gap."""
    gap, gain = goal.gap(bound), goal.parent - bound
    if bound - iterate.floor > gap * settings.UNCERTAIN_SHARE / (1 if gain > 0 else 7):
        return False
    if gain > gap / 10 or not lp.pattern.multiplier_count:
        return True
    # A box may miss a limit by as little as the relaxation's own error, its width squared.
    return iterate.infeasibility < goal.width**2 / 100 + 1e-13


def _iterates(lp: Programme, system: FactoredSystem, y: Floats, slack: float) -> Iterator[_Iterate]:
    """Mehrotra's predictor-corrector steps, from a y that leaves some slack in every column.

    The start's column gets `slack`. The steps end if floating point cannot go on.
    """
    newton, start, terms = _Newton(lp, system), y, system.terms(y)
    x, z = newton.centred(y, terms, slack)
    gap = first_gap = x[:-1] @ z[:-1]
    while True:
        mu, s, nu = newton.parts(x)
        moments = np.concatenate([nu[None], lp.corners.T @ mu])
        residual = system.transposed(moments)
        residual[newton.multipliers] -= s
        floor = -z[-1] - gap - abs((y - start) @ residual)
        solution = Solution(y, terms[1:], lp.excess(terms), nu, moments[1:] / nu)
        yield _Iterate(solution, lp.per_step * floor, lp.per_step * np.abs(residual).max())

        scales = x / z
        scales[-1] = 0
        if not newton.prepare(scales):
            return
        dx, dy, dz, _ = newton.direction(-x, residual)
        primal, dual = _step(x, dx), _step(z, dz)
        centring = ((x + primal * dx)[:-1] @ (z + dual * dz)[:-1] / gap) ** 2
        target = centring * gap / (len(x) - 1) - min(primal, dual) * dx * dz
        dx, dy, dz, changes = newton.direction(target / z - x, residual)
        primal, dual = _step(x, dx, settings.TO_BOUNDARY), _step(z, dz, settings.TO_BOUNDARY)
        x, y, z, terms = x + primal * dx, y + dual * dy, z + dual * dz, terms + dual * changes
        gap, size = x[:-1] @ z[:-1], lp.per_step * np.abs(y).max()
        if not size < settings.ASTRAY or not gap > settings.EXHAUSTED * first_gap:
            return


def _step(values: Floats, changes: Floats, share: float = 1.0) -> float:
    """The step, at most 1, that goes `share` of the way to where a value reaches 0."""
    return share / max(-float(np.minimum.reduce(changes[:-1] / values[:-1])), share)


class _Newton:
    """The dual variables are one vector x = (μ, s, ν), and the inequalities' slacks another, z.

    The last entries are the start's. They are no pair: its ν stays 1, and its z is −objective.
    """

    def __init__(self, lp: Programme, system: FactoredSystem) -> None:
        self.lp, self.pattern, self.system = lp, lp.pattern, system
        self.shape = len(lp.corners), len(lp.rewards)
        self.ends = (end := self.shape[0] * self.shape[1]), end + lp.pattern.multiplier_count
        self.multipliers = lp.pattern.slices[2]

    def parts(self, x: Floats) -> tuple[Floats, Floats, Floats]:
        first, second = self.ends
        return x[:first].reshape(self.shape), x[first:second], x[second:]

    def centred(self, y: Floats, terms: Floats, slack: float) -> tuple[Floats, Floats]:
        """x and z. A column's slack is divided evenly between it and its e."""
        lp, pattern = self.lp, self.pattern
        by_corner = lp.corners @ terms[1:]
        maxima, parts = pattern.row_maxima(by_corner), len(pattern.corner_counts) + 1
        excess = lp.rewards + terms[0] + maxima.sum(axis=0)
        shares = excess / -parts
        shares[-1] = slack / parts
        corners = maxima[pattern.row_of_corner] - by_corner + shares
        z = np.concatenate([corners.ravel(), y[self.multipliers], shares])
        x = 1 / lp.per_step / (1 / shares[:-1]).sum() / z
        x[-1], z[-1] = 1, shares[-1] - slack - excess[-1]
        # Each row's μ must sum to the column's ν from the start, because no step changes that.
        beliefs, _, occupations = self.parts(x)
        beliefs *= (occupations / (pattern.row_sums @ beliefs))[pattern.row_of_corner]
        return x, z

    def prepare(self, scales: Floats) -> bool:
        """For scales = x/z."""
        pattern, self.scales = self.pattern, scales
        of_mu, of_s, self.of_nu = self.parts(scales)
        totals = pattern.row_sums @ of_mu
        self.per_row = 1 / totals
        self.means = (self.lp.corners.T @ of_mu) * self.per_row[pattern.row_of_coordinate]
        self.damping = 1 / (1 + self.of_nu * self.per_row.sum(axis=0))
        self.weights = self.of_nu * self.damping
        return self.system.prepare(Curvature(self.weights, self.means, of_mu, totals, of_s))

    def direction(self, wanted: Floats, residual: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Changes in x, y, z and the terms that remove `residual`; dx + scales · dz = wanted."""
        lp, pattern = self.lp, self.pattern
        wanted[-1] = 0
        for_mu, for_s, for_nu = self.parts(wanted)
        by_row = pattern.row_sums @ for_mu
        base = (for_nu + self.of_nu * (by_row * self.per_row).sum(axis=0)) * self.damping
        pulls = lp.corners.T @ for_mu + (base - by_row)[pattern.row_of_coordinate] * self.means
        side = -residual - self.system.transposed(np.concatenate([base[None], pulls]))
        side[self.multipliers] += for_s
        dy = self.system.solve(side)

        changes = self.system.terms(dy)
        at_means = changes[1:] * self.means
        rise = changes[0] + at_means.sum(axis=0)
        above_mean = (by_row - (self.weights * rise + base)) * self.per_row
        corners = pattern.own_coordinates @ at_means - lp.corners @ changes[1:]
        corners += above_mean[pattern.row_of_corner]
        dz = np.concatenate([corners.ravel(), dy[self.multipliers], -rise - above_mean.sum(axis=0)])
        return wanted - self.scales * dz, dy, dz, changes
