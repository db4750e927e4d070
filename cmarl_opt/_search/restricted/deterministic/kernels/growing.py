"""Grow the tree below every leaf whose bound is above a threshold."""

from math import inf

from cmarl_opt._search.compiling.marks import in_place, merged

from .boxes import adopt, enter, leave, undo
from .branching import choose
from .lowering import lower
from .structures import (
    CLOSED,
    COMPLETE,
    ENTRIES,
    FIRST_OWN_ENTRY,
    FORCED,
    FRESH,
    NODES,
    SPLIT,
    STEPS,
    Search,
)


@merged
def grow(search: Search, threshold: float, last_step: int) -> int:
    """Depth first, from the root and back to it. Returns a node that is complete, or else −1.

    It also turns back once the count of steps passes `last_step`, or the arrays are nearly full.
    """
    box, entries, nodes, counts = search.box, search.entries, search.nodes, search.counts
    node, complete, may_go_on = 0, -1, True
    enter(box, entries, nodes, node)
    while node >= 0:
        if nodes.status[node] != SPLIT:
            if nodes.status[node] != COMPLETE:
                _settle(search, node)
            complete = node if nodes.status[node] == COMPLETE else -1
            has_room = counts[NODES] + 2 <= len(nodes.status)
            has_room &= counts[ENTRIES] + len(box.value) <= len(entries.slot)
            may_go_on = complete < 0 and has_room and counts[STEPS] < last_step
        if nodes.status[node] == SPLIT:
            never, always = nodes.child[node], nodes.child[node] + 1
            higher = never if nodes.top[never] > nodes.top[always] else always
            nodes.top[node] = nodes.top[higher]
            if may_go_on and nodes.top[higher] > threshold:
                node = higher
                enter(box, entries, nodes, node)
                counts[STEPS] += 4 + nodes.end_entry[node] - nodes.first_entry[node]
                continue
        leave(box, entries, nodes, node)
        node = nodes.parent[node]
    return complete


@in_place
def _settle(search: Search, node: int) -> None:
    """Lower the lines at a leaf, and close it or split it."""
    nodes, counts = search.nodes, search.counts
    # A leaf that a higher cutoff closed starts again.
    undo(search.box, search.entries, nodes.first_entry[node], nodes.end_entry[node])
    counts[FIRST_OWN_ENTRY] = nodes.first_entry[node] = counts[ENTRIES]
    for fully in (False, True):  # Only a box with one policy needs its lines' last digits.
        if _lower_all(search, node, fully):
            nodes.status[node] = CLOSED
            return
        row, action = choose(search, nodes.line[node])
        if row >= 0:
            nodes.status[node], nodes.child[node] = SPLIT, counts[NODES]
            nodes.row[node], nodes.action[node] = row, action
            for child in range(counts[NODES], counts[NODES] + 2):
                nodes.status[child], nodes.parent[child] = FRESH, node
                nodes.top[child] = nodes.own[child] = nodes.own[node]
                nodes.line[child] = nodes.line[node]
                nodes.first_entry[child] = nodes.end_entry[child] = 0
            counts[NODES] += 2
            return
    nodes.status[node] = COMPLETE


@in_place
def _lower_all(search: Search, node: int, fully: bool) -> bool:
    """Give a node its best line and that line's bound. True if that closes it."""
    lines, nodes, counts, order = search.lines, search.nodes, search.counts, search.lines.order
    is_closed, nodes.own[node] = False, inf
    for i in range(len(order)):
        line, first_entry = order[i], counts[ENTRIES]
        bound = lower(search, line, fully)
        is_closed = bound <= lines.cutoff[line]
        is_closed &= nodes.status[node] != FORCED or lines.is_limit[line] == 1
        if is_closed or (bound < nodes.own[node] and not lines.is_limit[line]):
            nodes.line[node], nodes.own[node] = line, bound
            nodes.top[node] = -inf if lines.is_limit[line] else bound
        if is_closed:
            order[0], order[i] = line, order[0]
            if not fully:
                _drop_entries(search, nodes.first_entry[node], first_entry)
            break
    nodes.end_entry[node] = counts[ENTRIES]
    return is_closed


@in_place
def _drop_entries(search: Search, first: int, end: int) -> None:
    """Take back the newest node's first entries, and move its later ones into their place."""
    entries, counts = search.entries, search.counts
    undo(search.box, entries, first, end)
    for old in range(end, counts[ENTRIES] if end > first else end):
        new = old - (end - first)
        entries.slot[new], entries.value[new] = entries.slot[old], entries.value[old]
        entries.choice[new], entries.previous[new] = entries.choice[old], entries.previous[old]
        adopt(search.box, entries, new)
    counts[ENTRIES] -= end - first
