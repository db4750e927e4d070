"""Find the entries that a proof needs, and how high each may be.

A leaf *demands* of the start's values only what keeps its bound within the claim. An entry that
meets a demand passes the slack on to its successors, as demands of its own. Each demand goes to the
oldest entry that can meet it, which is often the root's. Entries with no demand are left out.
"""

from math import inf

from cmarl_opt._search.compiling.marks import in_place, merged
from cmarl_opt._search.settings import MOST_DEMAND_PASSES

from .boxes import allows, enter, leave
from .lowering import ahead
from .structures import SPLIT, Box, Entries, Search, Thinning, View


@merged
def thin(search: Search, thinning: Thinning) -> int:
    """Fill `thinning` for bounds of `lines.cutoff`, and return how many nodes the proof has.

    A split whose own bound is low enough becomes a leaf. A leaf whose bound is too high demands
    nothing: it has a proof in rationals.
    """
    moves, box, entries, nodes = search.moves, search.box, search.entries, search.nodes
    node, count, came_from = 0, 0, -1
    while node >= 0:
        slack = search.lines.cutoff[nodes.line[node]] - nodes.own[node]
        if came_from == nodes.parent[node]:
            enter(box, entries, nodes, node)
            thinning.preorder[count], count = node, count + 1
            following = nodes.child[node] if nodes.status[node] == SPLIT and slack < 0 else -1
        else:
            following = came_from + 1 if came_from == nodes.child[node] else -1
        if following < 0:
            if slack >= 0:
                starts = moves.start, moves.start_chance, 0, len(moves.start)
                base = nodes.line[node] * moves.points
                _share_out(box, entries, thinning.demand, base, *starts, slack)
            _pass_on(search, thinning, nodes.first_entry[node], nodes.end_entry[node])
            leave(box, entries, nodes, node)
            following = nodes.parent[node]
        came_from, node = node, following
    return count


@in_place
def _pass_on(search: Search, thinning: Thinning, first_entry: int, end_entry: int) -> None:
    """Pass on the demands on one node's entries, until they make no more on each other."""
    moves, lines, box, entries = search.moves, search.lines, search.box, search.entries
    first, successor, weight = moves.first, moves.successor, moves.weight
    demand, passed_on = thinning.demand, thinning.passed_on
    for entry in range(first_entry, end_entry):
        passed_on[entries.slot[entry]] = inf
    is_busy, passes = True, 0
    while is_busy:
        is_busy, passes = False, passes + 1
        for entry in range(end_entry - 1, first_entry - 1, -1):
            slot = entries.slot[entry]
            if demand[entry] >= passed_on[slot]:
                continue
            if passes > MOST_DEMAND_PASSES:
                demand[entry] = entries.value[entry]
            is_busy, is_new, passed_on[slot] = True, passed_on[slot] == inf, demand[entry]
            line, point = slot // moves.points, slot % moves.points
            base = line * moves.points
            for rank in range(moves.joints):
                if lines.ceiling[slot, rank] <= passed_on[slot]:
                    break
                joint = lines.ranked[slot, rank]
                if allows(box.bars, moves.row, moves.action, moves.agents, point, joint):
                    cell = point * moves.joints + joint
                    q = ahead(first, successor, weight, box.value, base, cell)
                    q += lines.reward[line, cell]
                    slack = max(passed_on[slot] - q - lines.padding / 2 * abs(q), 0.0)
                    begin, end = first[cell], first[cell + 1]
                    _share_out(box, entries, demand, base, successor, weight, begin, end, slack)
                    thinning.terms[0] += is_new * (4 + end - begin)


@in_place
def _share_out(
    box: Box,
    entries: Entries,
    demand: View,
    base: int,
    points: View,
    weights: View,
    first: int,
    end: int,
    slack: float,
) -> None:
    """Demand values of points[first:end] that raise their weighted sum by at most `slack`.

    Those that cost no more than an equal share stay at the root's value. The others rise alike.
    """
    share, left, mass, count = 0.0, slack, 0.0, end - first
    for _ in range(2):
        share, left, mass, count = left / max(count, 1), slack, 0.0, 0
        for i in range(first, end):
            cost = weights[i] * (entries.value[base + points[i]] - box.value[base + points[i]])
            if cost <= share:
                left -= cost
            else:
                mass, count = mass + weights[i], count + 1
        if not count:
            return
    rise = max(left, 0.0) / mass
    for i in range(first, end):
        slot = base + points[i]
        if weights[i] * (entries.value[slot] - box.value[slot]) > share:
            most, entry = box.value[slot] + rise, box.latest[slot]
            while entry != slot and entries.value[entries.previous[entry]] <= most:
                entry = entries.previous[entry]
            demand[entry] = min(demand[entry], most)
