"""Lower one line in a box, along its greedy actions from the start. Every step leaves it valid."""

from math import inf

from cmarl_opt._search.compiling.marks import in_place, inlined
from cmarl_opt._search.settings import LEAST_LEAP, MOST_LINE_STEPS, MOST_SWEEPS

from .boxes import allows, record
from .structures import STAMP, STEPS, Search, View


@in_place
def lower(search: Search, line: int, fully: bool) -> float:
    """The line's bound, once it closes the box or stops moving.

    Unless `fully`, it also ends when its pace shows that it will stay open.
    """
    counts, cutoff = search.counts, search.lines.cutoff[line]
    last_step, bound = counts[STEPS] + MOST_LINE_STEPS, inf
    for sweeps in range(MOST_SWEEPS):
        reached, is_cyclic, switched, pace = _sweep(search, line)
        bound = line_bound(search, line)
        if bound <= cutoff or not is_cyclic or not (pace or switched):
            break
        if sweeps and pace and _leap(search, line, reached):
            bound = line_bound(search, line)
        gap = min(bound - cutoff, search.lines.span[line])
        is_slow = search.moves.total_discount * pace < gap or counts[STEPS] > last_step
        if bound <= cutoff or (sweeps and is_slow and not fully):
            break
    return bound


@inlined
def line_bound(search: Search, line: int) -> float:
    moves, total = search.moves, 0.0
    for i in range(len(moves.start)):
        total += moves.start_chance[i] * search.box.value[line * moves.points + moves.start[i]]
    return float(total + search.lines.padding * abs(total) - search.lines.owed[line])


@inlined
def ahead(first: View, successor: View, weight: View, values: View, base: int, cell: int) -> float:
    """The weighted sum of values[base + y] over a cell's successors y."""
    total = 0.0
    for move in range(first[cell], first[cell + 1]):
        total += weight[move] * values[base + successor[move]]
    return total


@in_place
def _sweep(search: Search, line: int) -> tuple[int, bool, bool, float]:
    """Back up each point after the successors of its greedy action, depth first.

    If that changes the greedy action, its successors are visited too. So without a cycle, one
    sweep is exact. Returns how many points it reached, whether it met a cycle, whether a greedy
    action changed, and the greatest fall.
    """
    moves, lines, box, counts = search.moves, search.lines, search.box, search.counts
    first, successor, weight, joints = moves.first, moves.successor, moves.weight, moves.joints
    value, choice, bars, rows, actions = box.value, box.choice, box.bars, moves.row, moves.action
    seen, path, next_move, order, fall = search.walk
    reward, ranked, ceiling, padding = lines.reward, lines.ranked, lines.ceiling, lines.padding
    agents, noise, base = moves.agents, lines.noise[line], line * moves.points
    counts[STAMP] += 2
    entered, reached, steps = counts[STAMP], 0, 0
    is_cyclic, switched, pace = False, False, 0.0

    for start in moves.start:
        path[0], depth = start, 0 if seen[start] < entered else -1
        while depth >= 0:
            point = path[depth]
            slot = base + point
            held, held_q, is_allowed = choice[slot], -inf, True
            cell = point * joints + held
            if seen[point] < entered:
                seen[point], next_move[point], fall[point] = entered, first[cell], 0.0
                is_allowed = allows(bars, rows, actions, agents, point, held)

            if is_allowed:
                move, end = next_move[point], first[cell + 1]
                while move < end and seen[successor[move]] >= entered:
                    is_cyclic |= seen[successor[move]] == entered
                    move += 1
                if move < end:
                    next_move[point], depth = move + 1, depth + 1
                    path[depth] = successor[move]
                    continue
                held_q = reward[line, cell] + ahead(first, successor, weight, value, base, cell)
                held_q += padding * abs(held_q)
                steps += 4 + end - first[cell]

            blur = noise + padding * abs(value[slot]) / 16
            if held_q < value[slot] - blur:
                best, best_q = held, held_q
                for rank in range(joints):
                    if ceiling[slot, rank] <= best_q:
                        break
                    joint, steps = ranked[slot, rank], steps + 1
                    if joint != held and allows(bars, rows, actions, agents, point, joint):
                        cell = point * joints + joint
                        q = reward[line, cell] + ahead(first, successor, weight, value, base, cell)
                        q += padding * abs(q)
                        steps += 2 + first[cell + 1] - first[cell]
                        if q > best_q:
                            best, best_q = joint, q
                if best_q <= held_q + blur:  # Rounding alone must not swap two actions for ever.
                    best = held
                fall[point] += max(value[slot] - best_q, 0.0)
                record(box, search.entries, counts, slot, min(best_q, value[slot]), best)
                if best != held:
                    switched, next_move[point] = True, first[point * joints + best]
                    continue

            seen[point], order[reached] = entered + 1, point
            reached, depth, pace = reached + 1, depth - 1, max(pace, fall[point])
    counts[STEPS] += steps
    return reached, is_cyclic, switched, pace


@in_place
def _leap(search: Search, line: int, reached: int) -> bool:
    """Repeat the last sweep's falls as many times as keeps the line valid, if that is worth it.

    Round a cycle the falls shrink by a constant factor, so this goes straight to their limit.
    """
    # The greedy actions usually set the limit, and then most others need no look.
    times = inf
    for ranks in (0, search.moves.joints):
        times = _most_repeats(search, line, reached, times, ranks)
        if not LEAST_LEAP <= times < inf:
            return False
    box, fall = search.box, search.walk.fall
    for i in range(reached):
        point = search.walk.order[i]
        if fall[point]:
            slot = line * search.moves.points + point
            lowered = box.value[slot] - times * fall[point]
            record(box, search.entries, search.counts, slot, lowered, box.choice[slot])
    return True


@in_place
def _most_repeats(search: Search, line: int, reached: int, times: float, ranks: int) -> float:
    """At most `times`, as far as the other actions of so many ranks allow, or with 0 the greedy."""
    moves, lines, box, fall = search.moves, search.lines, search.box, search.walk.fall
    first, successor, weight, seen = moves.first, moves.successor, moves.weight, search.walk.seen
    base, swept, steps = line * moves.points, search.counts[STAMP] + 1, 0
    for i in range(reached):
        point = search.walk.order[i]
        slot = base + point
        if times < LEAST_LEAP or not fall[point]:
            continue
        for rank in range(max(ranks, 1)):
            joint = lines.ranked[slot, rank] if ranks else box.choice[slot]
            if ranks:
                if lines.ceiling[slot, rank] <= box.value[slot] - times * fall[point]:
                    break
                is_allowed = allows(box.bars, moves.row, moves.action, moves.agents, point, joint)
                if joint == box.choice[slot] or not is_allowed:
                    continue
            cell, q, q_fall = point * moves.joints + joint, 0.0, 0.0
            for move in range(first[cell], first[cell + 1]):
                q += weight[move] * box.value[base + successor[move]]
                if seen[successor[move]] == swept:
                    q_fall += weight[move] * fall[successor[move]]
            q += lines.reward[line, cell]
            steps += 4 + 2 * (first[cell + 1] - first[cell])
            # Half of the padding is spared, or rounding would allow no leap at all.
            room = box.value[slot] - q - lines.padding / 2 * abs(q) + lines.noise[line]
            closing = fall[point] * (1 + lines.padding / 2) - q_fall
            if closing > 0 and room < times * closing:
                times = room / closing
    search.counts[STEPS] += steps
    return times
