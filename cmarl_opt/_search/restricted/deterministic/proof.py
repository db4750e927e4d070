"""Turn a tree of lines into a proof, and foresee what that will cost."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction

import numpy as np

from cmarl_opt._base.arrays import Floats, Ints
from cmarl_opt._base.budget import Budget
from cmarl_opt._base.numbers import Extended
from cmarl_opt._proof.cost import Cost, Ledger
from cmarl_opt._proof.parts import Leaf, Line, LineLeaf, Lowering, Split, UpperBound
from cmarl_opt._search.restricted.exact_choices import user_weights
from cmarl_opt._search.restricted.leaves import ExactLeaf, Weights

from .arrays import Arrays
from .kernels import settings
from .kernels.structures import SPLIT, Thinning


def line_proof(
    arrays: Arrays,
    weights: Sequence[Weights],
    exact: Mapping[int, ExactLeaf],
    ceiling: Extended,
    claim: Extended,
) -> UpperBound:
    """`weights` are the lines', and `exact` has the leaves that no line brings under `ceiling`."""
    game, size = arrays.game, arrays.size
    status, _, _, row, action, _, _, line, own, _ = (np.asarray(c)[:size] for c in arrays.nodes)
    total_ceiling = math.nextafter(float(ceiling) / game.per_step, -math.inf)
    exponents, cutoffs = _units(arrays, total_ceiling)
    arrays.set_cutoffs(cutoffs, cutoffs)
    thinning = arrays.thinned()
    order = thinning.preorder
    by_line = own[order] <= cutoffs[line[order]]

    used = np.unique(line[order[by_line]]).tolist()
    number_of, units = {old: new for new, old in enumerate(used)}, 10.0**exponents
    roots = np.asarray(arrays.search.entries.value)[: arrays.slots].reshape(len(units), -1)
    lines = [
        Line(
            user_weights(game, weights[i])[1:],
            not weights[i][0],
            Fraction(10) ** int(exponents[i] + game.scaling.exponents[0]),
            _rounded_up(roots[i] / units[i]),
        )
        for i in used
    ]

    lowered = _lowerings(arrays, thinning, units, number_of)
    splits = np.column_stack([game.first_uses[row[order], ::-1], action[order]]).tolist()
    tree: list[Split | Leaf | LineLeaf] = []
    columns = order, by_line, status[order] == SPLIT, line[order]
    for position, (node, is_low, is_split, i) in enumerate(
        zip(*(c.tolist() for c in columns), strict=True)
    ):
        if is_low:
            tree.append(LineLeaf(number_of[i], lowered[position]))
        elif is_split:
            tree.append(Split(*splits[position], lowered=lowered[position]))
        else:
            leaf = exact[node]
            tree.append(Leaf(user_weights(game, leaf.weights)[1:], leaf.potential, leaf.infeasible))
    return UpperBound(claim, tree, lines)


def _units(arrays: Arrays, ceiling: float) -> tuple[Ints, Floats]:
    """For each line, the power of ten that its values are rounded up to, and its leaves' cutoff.

    Rounding adds under one unit to ρ·u and to e. The unit is as coarse as the highest leaf allows.
    """
    line, own = (np.asarray(c)[: arrays.size] for c in (arrays.nodes.line, arrays.nodes.own))
    is_settled = np.asarray(arrays.nodes.status)[: arrays.size] >= SPLIT
    highest = np.full(len(arrays.is_limit), arrays.nodes.top[0])
    for i in np.flatnonzero(arrays.is_limit):
        highest[i] = own[is_settled & (line == i)].max(initial=-np.inf)
    most = np.where(arrays.is_limit, 0.0, ceiling) - arrays.errors
    room, roundings = np.fmin(most - highest, 1.0), 2 + 1 / arrays.game.per_step
    exponents = np.floor(np.log10(np.maximum(room / (2 * roundings), 1e-307))).astype(np.int64)
    return exponents, most - roundings * 10.0**exponents


def _lowerings(
    arrays: Arrays, thinning: Thinning, units: Floats, number_of: Mapping[int, int]
) -> list[list[Lowering]]:
    """[position in the proof]: what that node lowers."""
    kept, order = np.flatnonzero(thinning.demand < np.inf), thinning.preorder
    firsts, ends = (
        np.asarray(c)[order] for c in (arrays.nodes.first_entry, arrays.nodes.end_entry)
    )
    owners = np.flatnonzero(ends > firsts)
    owners = owners[np.argsort(firsts[owners])]
    positions = owners[np.searchsorted(firsts[owners], kept, "right") - 1]
    keys = positions * arrays.slots + np.asarray(arrays.search.entries.slot)[kept]
    by_key = np.argsort(keys)
    groups, points = np.divmod(keys[by_key], arrays.search.moves.points)
    values = _rounded_up(thinning.demand[kept[by_key]] / units[groups % len(units)])
    # Millions of entries can share a few hundred integer objects.
    point_list = np.arange(arrays.search.moves.points).astype(object)[points].tolist()

    starts = np.flatnonzero(np.diff(groups, prepend=-1))
    bounds = [*starts.tolist(), len(groups)]
    lowered: list[list[Lowering]] = [[] for _ in order]
    for group, start, end in zip(groups[starts].tolist(), bounds, bounds[1:], strict=False):
        position, line = divmod(group, len(units))
        lowered[position].append(
            Lowering(number_of[line], point_list[start:end], values[start:end])
        )
    return lowered


def _rounded_up(values: Floats) -> list[int]:
    whole = np.ceil(values)
    if np.abs(whole).max(initial=0) < 2.0**62:
        return list(whole.astype(np.int64).tolist())
    return list(map(int, whole.tolist()))


class Forecast:
    """Keeps a tree's cost in the ledger.

    How many entries a proof keeps is known only by thinning, which is not free. So the tree is
    thinned only when its cost starts to matter, and the shares that this finds serve for a while.
    """

    def __init__(self, owner: object, arrays: Arrays, ledger: Ledger, budget: Budget) -> None:
        self._owner, self._arrays, self._ledger, self._budget = owner, arrays, ledger, budget
        moves = arrays.search.moves
        self._node_share = self._entry_share = 1.0
        self._terms_per_value = 4 * moves.joints + len(moves.weight) / moves.points
        self._measured_entries = arrays.slots
        self._cost = self._exact_cost = Cost()

    def add(self, exact_leaf: Cost) -> None:
        self._ledger.require_room(exact_leaf)
        self._exact_cost += exact_leaf

    def update(self) -> None:
        self._cost = self._of_lines()
        is_stale = self._arrays.entry_count > settings.THINNING_GROWTH * self._measured_entries
        matters = self._cost.seconds > self._budget.remaining / 2
        if is_stale and (matters or not self._ledger.has_room(self._cost * 0.5)):
            self._measure()
            self._cost = self._of_lines()
        self._ledger.enter(self._owner, self._cost + self._exact_cost)

    def require_room(self) -> None:
        """For one more turn of growth."""
        self._ledger.require_room(self._cost * settings.SPARE_SHARE)

    def _of_lines(self) -> Cost:
        arrays = self._arrays
        nodes = self._node_share * arrays.size
        values = self._entry_share * (arrays.entry_count - arrays.slots)
        return self._ledger.line_tree(len(arrays.is_limit), nodes, nodes, values)

    def _measure(self) -> None:
        arrays = self._arrays
        arrays.set_cutoffs(arrays.nodes.top[0], -2 * arrays.errors)
        thinning = arrays.thinned()
        values = np.count_nonzero(thinning.demand < np.inf)
        self._measured_entries = arrays.entry_count
        self._node_share = len(thinning.preorder) / arrays.size
        self._entry_share = values / (arrays.entry_count - arrays.slots)
        self._terms_per_value = thinning.terms[0] / max(values, 1)
