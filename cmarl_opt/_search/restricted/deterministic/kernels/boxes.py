"""Move between nodes, by changing one box in place."""

from cmarl_opt._search.compiling.marks import in_place, inlined

from .structures import ENTRIES, FIRST_OWN_ENTRY, Box, Entries, Nodes, View


@in_place
def enter(box: Box, entries: Entries, nodes: Nodes, node: int) -> None:
    """Go from a node's parent to the node."""
    _apply_cut(box, nodes, node, 1)
    for entry in range(nodes.first_entry[node], nodes.end_entry[node]):
        adopt(box, entries, entry)


@in_place
def leave(box: Box, entries: Entries, nodes: Nodes, node: int) -> None:
    """Go from a node to its parent."""
    undo(box, entries, nodes.first_entry[node], nodes.end_entry[node])
    _apply_cut(box, nodes, node, -1)


@in_place
def _apply_cut(box: Box, nodes: Nodes, node: int, change: int) -> None:
    if node:
        parent = nodes.parent[node]
        restrict(box, nodes.row[parent], nodes.action[parent], node != nodes.child[parent], change)


@in_place
def restrict(box: Box, row: int, action: int, always: bool, change: int) -> None:
    """Make a row always or never play an action. A `change` of −1 takes that back."""
    options = 0
    for other in range(box.bars.shape[1]):
        if (other == action) != always:
            box.bars[row, other] += change
        options += box.bars[row, other] == 0
    box.options[row] = options


@inlined
def allows(bars: View, rows: View, actions: View, agents: int, point: int, joint: int) -> bool:
    for agent in range(agents):  # noqa: SIM110 (Numba has no generator expressions)
        if bars[rows[point, agent], actions[joint, agent]]:
            return False
    return True


@inlined
def record(box: Box, entries: Entries, counts: View, slot: int, value: float, choice: int) -> None:
    """Set a slot. A node has at most one entry for it."""
    entry = box.latest[slot]
    if entry < counts[FIRST_OWN_ENTRY]:
        entries.slot[counts[ENTRIES]], entries.previous[counts[ENTRIES]] = slot, entry
        box.latest[slot] = entry = counts[ENTRIES]
        counts[ENTRIES] += 1
    box.value[slot] = entries.value[entry] = value
    box.choice[slot] = entries.choice[entry] = choice


@inlined
def adopt(box: Box, entries: Entries, entry: int) -> None:
    slot = entries.slot[entry]
    box.value[slot], box.choice[slot] = entries.value[entry], entries.choice[entry]
    box.latest[slot] = entry


@in_place
def undo(box: Box, entries: Entries, first: int, end: int) -> None:
    for entry in range(first, end):
        adopt(box, entries, entries.previous[entry])
