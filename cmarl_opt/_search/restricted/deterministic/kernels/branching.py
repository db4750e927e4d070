"""Choose the row to split, from where a line's greedy actions lead. Two rules each name one.

The *frontier* rule takes the open row that play is likeliest to meet first. With deterministic
moves it builds a trajectory step by step, where no single split lowers the bound. The *conflict*
rule takes a row whose points want different actions, and so passes over rows that do not matter.
Either can need a thousand times the other's nodes, so where they differ, both are tried.
"""

from math import inf

from cmarl_opt._search.compiling.marks import in_place

from .boxes import allows, restrict, undo
from .lowering import ahead, gap, lower
from .settings import CONFLICT_MARGIN, SUBTREE_POWER, VISIT_LAPS
from .structures import ENTRIES, FIRST_OWN_ENTRY, STAMP, STEPS, Search, View


@in_place
def choose(search: Search, line: int, bound: float) -> tuple[int, int]:
    """A row and an action; a row of −1 if the greedy actions meet no open row."""
    reached = _order_points(search, line)
    row, action = _at_frontier(search, line, reached)
    if row < 0 or bound <= search.lines.cutoff[line]:
        return row, action
    rival, rival_action = _in_conflict(search, line, reached, gap(search, line, bound))
    if rival < 0:
        return row, action
    if rival != row:
        size = _tried(search, line, bound, rival, inf) / CONFLICT_MARGIN
        if _tried(search, line, bound, row, size) <= size:
            return row, action
    return rival, rival_action


@in_place
def _order_points(search: Search, line: int) -> int:
    """Put the points that greedy actions reach in `walk.order`, successors first; their count."""
    moves, choice, base = search.moves, search.box.choice, line * search.moves.points
    first, successor, (seen, path, next_move, order, _) = moves.first, moves.successor, search.walk
    search.counts[STAMP] += 2
    entered, reached = search.counts[STAMP], 0
    for start in moves.start:
        path[0], depth = start, 0 if seen[start] < entered else -1
        while depth >= 0:
            point = path[depth]
            cell = point * moves.joints + choice[base + point]
            move = first[cell] if seen[point] < entered else next_move[point]
            seen[point] = entered
            while move < first[cell + 1] and seen[successor[move]] >= entered:
                move += 1
            if move < first[cell + 1]:
                next_move[point], depth = move + 1, depth + 1
                path[depth] = successor[move]
            else:
                order[reached] = point
                reached, depth = reached + 1, depth - 1
    return reached


@in_place
def _count_visits(search: Search, line: int, reached: int, laps: int, past_open: bool) -> None:
    """Send the start's mass down the greedy actions. It stops at an open row, unless `past_open`.

    It also clears the scores of the rows that are met.
    """
    moves, order, (inflow, visits, score, _, _) = search.moves, search.walk.order, search.advice
    for i in range(reached):
        inflow[order[i]] = visits[order[i]] = 0.0
        for agent in range(moves.agents):
            for action in range(score.shape[1]):
                score[moves.row[order[i], agent], action] = 0.0
    for i in range(len(moves.start)):
        inflow[moves.start[i]] = moves.start_chance[i]
    for i in range(laps * reached):
        point = order[reached - 1 - i % reached]
        mass, inflow[point] = inflow[point], 0.0
        visits[point] += mass
        if mass and (past_open or not _is_open(moves.row, search.box.options, point)):
            cell = point * moves.joints + search.box.choice[line * moves.points + point]
            search.counts[STEPS] += 4 + moves.first[cell + 1] - moves.first[cell]
            for move in range(moves.first[cell], moves.first[cell + 1]):
                inflow[moves.successor[move]] += mass * moves.weight[move]


@in_place
def _is_open(rows: View, options: View, point: int) -> bool:
    for agent in range(rows.shape[1]):  # noqa: SIM110 (Numba has no generator expressions)
        if options[rows[point, agent]] > 1:
            return True
    return False


@in_place
def _at_frontier(search: Search, line: int, reached: int) -> tuple[int, int]:
    """The open row that most mass meets first, and the action that most of it wants."""
    moves, box, score, order = search.moves, search.box, search.advice.score, search.walk.order
    _count_visits(search, line, reached, 1, False)
    best_row, best_action, most = -1, -1, -1.0
    for i in range(reached - 1, -1, -1):
        point = order[i]
        joint = box.choice[line * moves.points + point]
        for agent in range(moves.agents):
            row, action = moves.row[point, agent], moves.action[joint, agent]
            if box.options[row] > 1:
                score[row, action] += search.advice.visits[point]
                total, wanted = 0.0, action
                for other in range(score.shape[1]):
                    total += score[row, other]
                    wanted = other if score[row, other] > score[row, wanted] else wanted
                if total > most:
                    best_row, best_action, most = row, wanted, total
    return best_row, best_action


@in_place
def _in_conflict(search: Search, line: int, reached: int, room: float) -> tuple[int, int]:
    """Of the rows that lose by settling on any one action, the one with the smallest subtrees.

    Its action is the one that loses least. `room` is how far the bound has to fall.
    """
    moves, box, regret, order = search.moves, search.box, search.advice.score, search.walk.order
    _count_visits(search, line, reached, VISIT_LAPS, True)
    for i in range(reached):
        if _is_open(moves.row, box.options, order[i]):
            _add_regrets(search, line, order[i])
    best_row, best_action, smallest = -1, -1, inf
    for i in range(reached * moves.agents):
        row = moves.row[order[i // moves.agents], i % moves.agents]
        if box.options[row] > 1 and regret[row, 0] >= 0:
            size, cheapest = 0.0, -1
            for action in range(regret.shape[1]):
                if not box.bars[row, action]:
                    size += _subtree(1 - regret[row, action] / room)
                    if cheapest < 0 or regret[row, action] < regret[row, cheapest]:
                        cheapest = action
            search.advice.suggested[row] = cheapest
            if size < smallest and regret[row, cheapest] > 1e-9 * room:
                best_row, best_action, smallest = row, cheapest, size
            regret[row, 0] = -1.0  # Other points have this row too.
    return best_row, best_action


@in_place
def _add_regrets(search: Search, line: int, point: int) -> None:
    """What each agent's actions lose at one point, if the other agents adapt."""
    moves, lines, box, best_q = search.moves, search.lines, search.box, search.advice.best_q
    first, actions, agents, base = moves.first, moves.action, moves.agents, line * moves.points
    slot, regret, steps = base + point, search.advice.score, 2 * moves.joints
    for agent in range(agents):
        for action in range(best_q.shape[1]):
            best_q[agent, action] = -1e100
    for rank in range(moves.joints):
        joint, may_be_best = lines.ranked[slot, rank], False
        for agent in range(agents):
            may_be_best |= lines.ceiling[slot, rank] > best_q[agent, actions[joint, agent]]
        if may_be_best and allows(box.bars, moves.row, actions, agents, point, joint):
            cell = point * moves.joints + joint
            q = ahead(first, moves.successor, moves.weight, box.value, base, cell)
            q += lines.reward[line, cell]
            steps += 2 + first[cell + 1] - first[cell]
            for agent in range(agents):
                best_q[agent, actions[joint, agent]] = max(best_q[agent, actions[joint, agent]], q)
    for agent in range(agents):
        for action in range(best_q.shape[1]):
            if action != actions[box.choice[slot], agent]:  # The greedy action wins a tie.
                loss = max(box.value[slot] - best_q[agent, action], lines.noise[line])
                regret[moves.row[point, agent], action] += search.advice.visits[point] * loss
    search.counts[STEPS] += steps


@in_place
def _tried(search: Search, line: int, bound: float, row: int, enough: float) -> float:
    """The likely size of the subtrees under a row's actions, or any size above `enough`."""
    box, counts, size, room = search.box, search.counts, 0.0, gap(search, line, bound)
    counts[FIRST_OWN_ENTRY] = first_entry = counts[ENTRIES]
    for action in range(box.bars.shape[1]):
        if size <= enough and not box.bars[row, action]:
            restrict(box, row, action, True, 1)
            size += _subtree(1 - (bound - lower(search, line, False)) / room)
            undo(box, search.entries, first_entry, counts[ENTRIES])
            counts[ENTRIES] = first_entry
            restrict(box, row, action, True, -1)
    return size


@in_place
def _subtree(share: float) -> float:
    """The size of a subtree in which this share of the gap is left, as a share of its parent's."""
    size = 1.0
    for _ in range(SUBTREE_POWER):  # A power would round differently when it is compiled.
        size *= max(share, 0.0)
    return size
