"""Choose the row to split, from where a line's greedy actions lead. There are two rules.

The *frontier* rule takes the open row that play is likeliest to meet first. With deterministic
moves it builds a trajectory step by step, where no single split lowers the bound. The *conflict*
rule takes the row that loses most by settling on one action, and so passes over rows that do not
matter. Each is far better than the other on some games.
"""

from cmarl_opt._search.compiling.marks import in_place, inlined
from cmarl_opt._search.settings import MOST_LAPS

from .boxes import allows
from .lowering import ahead
from .structures import STAMP, STEPS, Search, View


@in_place
def choose(search: Search, line: int) -> tuple[int, int]:
    """A row and an action; a row of −1 if the greedy actions meet no open row."""
    reached = _order_points(search, line, search.advice.by_conflict)
    if search.advice.by_conflict:
        _count_visits(search, line, reached, True)
        row, action = _in_conflict(search, line, reached)
        if row >= 0:
            return row, action
    _count_visits(search, line, reached, False)
    return _at_frontier(search, line, reached)


@inlined
def _is_open(rows: View, options: View, point: int) -> bool:
    for agent in range(rows.shape[1]):  # noqa: SIM110 (Numba has no generator expressions)
        if options[rows[point, agent]] > 1:
            return True
    return False


@in_place
def _order_points(search: Search, line: int, past_open: bool) -> int:
    """Put the points that greedy actions reach in `walk.order`, successors first; their count."""
    moves, box, base = search.moves, search.box, line * search.moves.points
    first, successor, (seen, path, next_move, order, _) = moves.first, moves.successor, search.walk
    search.counts[STAMP] += 2
    entered, reached = search.counts[STAMP], 0
    for start in moves.start:
        path[0], depth = start, 0 if seen[start] < entered else -1
        while depth >= 0:
            point = path[depth]
            cell = point * moves.joints + box.choice[base + point]
            if seen[point] < entered:
                goes_on = past_open or not _is_open(moves.row, box.options, point)
                seen[point], next_move[point] = entered, first[cell if goes_on else cell + 1]
            move = next_move[point]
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
def _count_visits(search: Search, line: int, reached: int, past_open: bool) -> None:
    """Send the start's mass down the greedy actions, and clear the scores of the rows on the way.

    If it stops at open rows, it goes only one lap, and so counts first arrivals.
    """
    moves, box, order = search.moves, search.box, search.walk.order
    inflow, visits, score = search.advice.inflow, search.advice.visits, search.advice.score
    for i in range(reached):
        inflow[order[i]] = visits[order[i]] = 0.0
        for agent in range(moves.agents):
            for action in range(score.shape[1]):
                score[moves.row[order[i], agent], action] = 0.0
    for i in range(len(moves.start)):
        inflow[moves.start[i]] = moves.start_chance[i]
    steps = 8 * reached
    for _ in range(MOST_LAPS if past_open else 1):
        lap_starts_at = steps
        for i in range(reached - 1, -1, -1):
            point = order[i]
            mass, inflow[point] = inflow[point], 0.0
            visits[point] += mass
            if mass and (past_open or not _is_open(moves.row, box.options, point)):
                cell = point * moves.joints + box.choice[line * moves.points + point]
                steps += 4 + moves.first[cell + 1] - moves.first[cell]
                for move in range(moves.first[cell], moves.first[cell + 1]):
                    inflow[moves.successor[move]] += mass * moves.weight[move]
        if steps == lap_starts_at:
            break
    search.counts[STEPS] += steps


@in_place
def _at_frontier(search: Search, line: int, reached: int) -> tuple[int, int]:
    """The open row that most mass meets first, and the action that most of that mass wants."""
    moves, box, mass, order = search.moves, search.box, search.advice.score, search.walk.order
    best_row, best_action, most = -1, -1, -1.0
    for i in range(reached - 1, -1, -1):
        point = order[i]
        joint = box.choice[line * moves.points + point]
        for agent in range(moves.agents):
            row, wanted = int(moves.row[point, agent]), int(moves.action[joint, agent])
            if box.options[row] > 1:
                mass[row, wanted] += search.advice.visits[point]
                total = 0.0
                for action in range(mass.shape[1]):
                    total += mass[row, action]
                    wanted = action if mass[row, action] > mass[row, wanted] else wanted
                if total > most:
                    best_row, best_action, most = row, wanted, total
    return best_row, best_action


@in_place
def _in_conflict(search: Search, line: int, reached: int) -> tuple[int, int]:
    """The row whose cheapest action loses most over its points, and that action."""
    moves, box, regret, order = search.moves, search.box, search.advice.score, search.walk.order
    for i in range(reached):
        if _is_open(moves.row, box.options, order[i]):
            _add_regrets(search, line, order[i])
    # Ties alone are no conflict.
    best_row, best_action, most = -1, -1, 4 * moves.total_discount * search.lines.noise[line]
    for i in range(reached):
        for agent in range(moves.agents):
            row, cheapest = int(moves.row[order[i], agent]), -1
            for action in range(regret.shape[1]):
                is_cheaper = cheapest < 0 or regret[row, action] < regret[row, cheapest]
                cheapest = action if is_cheaper and not box.bars[row, action] else cheapest
            search.advice.suggested[row] = cheapest
            if box.options[row] > 1 and regret[row, cheapest] > most:
                best_row, best_action, most = row, cheapest, regret[row, cheapest]
    return best_row, best_action


@inlined
def _add_regrets(search: Search, line: int, point: int) -> None:
    """What each agent's actions lose at one point, if the other agents adapt."""
    moves, lines, box, best_q = search.moves, search.lines, search.box, search.advice.best_q
    first, actions, agents, base = moves.first, moves.action, moves.agents, line * moves.points
    slot, regret, steps = base + point, search.advice.score, 3 * moves.joints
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
            steps += 4 + first[cell + 1] - first[cell]
            for agent in range(agents):
                best_q[agent, actions[joint, agent]] = max(best_q[agent, actions[joint, agent]], q)
    for agent in range(agents):
        for action in range(best_q.shape[1]):
            if action != actions[box.choice[slot], agent]:  # The greedy action wins a tie.
                loss = max(box.value[slot] - best_q[agent, action], lines.noise[line])
                regret[moves.row[point, agent], action] += search.advice.visits[point] * loss
    search.counts[STEPS] += steps
