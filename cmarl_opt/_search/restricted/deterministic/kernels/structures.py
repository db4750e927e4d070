"""The arrays that the kernels work on.

They are passed as memory views, which the interpreter indexes three times as fast as arrays.
"""

from typing import Any, NamedTuple

View = Any

# What is known of a node.
FRESH = 0  # Nothing: it has its parent's bound.
FORCED = 1  # As FRESH, but it must be split, however low floating point finds its bound.
SPLIT = 2
CLOSED = 3  # One line's bound was within its cutoff.
COMPLETE = 4  # No line closes it, and its box leaves one action at every point that is reached.

# Places in `Search.counts`. A step is about one move of a sum.
NODES, ENTRIES, FIRST_OWN_ENTRY, STEPS, STAMP = range(5)


class Moves(NamedTuple):
    """The game. A cell is point × joint actions + joint action.

    The discount is part of the weights, and a move that stays put is solved for: the other weights
    and the rewards of its cell are divided by 1 − γ·P(stay).
    """

    first: View  # [cell], and then the end: where its successors start
    successor: View
    weight: View
    row: View  # [point, agent]
    action: View  # [joint action, agent]
    start: View  # the points where play may start
    start_chance: View
    points: int
    joints: int
    agents: int
    total_discount: float


class Lines(NamedTuple):
    reward: View  # [line, cell]
    ranked: View  # [slot, rank]: the joint actions, best first at the root
    ceiling: View  # [slot, rank]: their q at the root, which no later q exceeds
    owed: View  # [line]: Σ λ_k ξ_k
    noise: View  # [line]: a change this small may be rounding
    span: View  # [line]: how far its bound may have to fall, while no policy is known
    cutoff: View  # [line]: the bound at which it closes a node
    is_limit: View  # [line]: whether it bounds a constraint's slack, and not the objective
    order: View  # the lines, with the last one to close a node first
    padding: float


class Box(NamedTuple):
    """The node that is being visited."""

    bars: View  # [row, action]: how many splits above rule it out
    options: View  # [row]: how many actions are left
    value: View  # [slot]: u
    choice: View  # [slot]: a joint action whose q was the greatest when u was last looked at
    latest: View  # [slot]: the entry that holds the two


class Entries(NamedTuple):
    """The first ones, one for each slot, are the root's lines."""

    slot: View
    value: View
    choice: View
    previous: View  # the entry that this one replaces


class Nodes(NamedTuple):
    """A split's first child never plays its action, and the next node always does."""

    status: View
    parent: View
    child: View
    row: View
    action: View
    first_entry: View
    end_entry: View
    line: View  # the line that gives `own`
    own: View  # that line's bound at the node itself
    top: View  # the greatest bound of a leaf below it; −inf where none holds a feasible policy


class Walk(NamedTuple):
    """[point]: what the last walk along a line's greedy actions left."""

    seen: View  # the stamp of the last walk that entered it; one more once that has left it
    path: View  # the points that it has entered and not yet left
    next_move: View
    order: View  # the points in the order that it left them
    fall: View  # by how much it lowered u


class Advice(NamedTuple):
    """What a split is chosen by."""

    inflow: View  # [point]
    visits: View  # [point]
    score: View  # [row, action]
    best_q: View  # [agent, action]
    suggested: View  # [row]: the action that lost least, where that was last asked
    by_conflict: bool  # which of the two rules in `branching.py` comes first


class Search(NamedTuple):
    moves: Moves
    lines: Lines
    box: Box
    entries: Entries
    nodes: Nodes
    walk: Walk
    advice: Advice
    counts: View


class Thinning(NamedTuple):
    demand: View  # [entry]: the most that its value may be; inf if nothing needs it
    passed_on: View  # [slot]: the demand that its entry has passed on
    preorder: View  # the nodes of the proof
    terms: View  # one number: how many products the checker will need
