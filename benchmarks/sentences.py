"""Hold each sentence of a report against the truth, for `stress.py`.

The truth about a quantity is an interval: one number where brute force finds it. A sentence is
false if no value in that interval bears it out. One that has no rule here is reported too.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

from awkward import Case, Vector, dot

import cmarl_opt
from cmarl_opt import Interval

Rules = dict[str, Callable[..., object]]
"""A sentence, in which # is a number and * any text, and whether it holds for those."""

_NOTHING = -math.inf
_NUMBER = r"(\[\S+, \S+\]|≈?-?(?:inf|[\d./]*\d(?:\.\.\.)?(?:e[+-]?\d+)?))"


class Truth(NamedTuple):
    case: Case
    optimum: Interval
    dual: Interval
    listed: list[Vector]
    """V_0 … V_K of each deterministic policy of the class; none if there are too many."""


class AuditTruth(NamedTuple):
    game: Truth
    values: Vector
    alone: list[Interval]
    """The best feasible value that each agent reaches by itself."""
    claim: Fraction
    multipliers: Vector
    slight: Fraction
    """No verdict may overlook more."""


def agree(one: Interval, other: Interval | Fraction) -> bool:
    other = other if isinstance(other, Interval) else Interval(other, other)
    return one.lower <= other.upper and other.lower <= one.upper


def false_in_result(
    truth: Truth, result: cmarl_opt.Result, explanation: cmarl_opt.Explanation
) -> Iterator[str]:
    case, optimum, dual = truth.case, truth.optimum, truth.dual
    low, high = result.optimum, result.dual  # Each also bounds the other.
    ceiling, floor = min(low.upper, high.upper), max(low.lower, high.lower)
    widths = Interval(low.lower, ceiling).width, Interval(floor, high.upper).width
    settled = max(widths) <= result.tolerance
    infeasible = optimum.lower == _NOTHING == ceiling
    rules: Rules = {
        "Optimal.": lambda: settled and optimum.upper > _NOTHING,
        "Infeasible: no * meet the constraints.": lambda _: settled and infeasible,
        "Stopped: *.": lambda why: "may" not in why and not (settled and result.gap is None),
        "No * meet the constraints.": lambda _: infeasible,
        "Only the dual is still open.": lambda: infeasible and not settled,
        "What would help: *.": lambda advice: not re.search("determ|shared|fewer", advice),
        "The nearest policy found, which is not known to be feasible:": lambda: not result.policy,
        "Limits are on the * over a whole episode, not on each step.": lambda kind: (
            case.horizon and (kind == "sum") == (case.discount == 1)
        ),
        "Limits are on the discounted sum: *": lambda _: not case.horizon,
        "Correlation would help: *": lambda _: infeasible and dual.upper > _NOTHING,
        "Correlation would not help: *": lambda _: dual.lower == _NOTHING == result.dual.upper,
        "Whether correlation would help is not known.": lambda: result.status == "stopped",
        "Drawing one of these * reaches the lower end of the dual*": lambda *_: _reaches(
            case, explanation, result.dual
        ),
    }
    yield from _false([*result.blocks(), *explanation.blocks()], rules | _about_the_class(case))
    if {True: dual.upper <= optimum.lower, False: dual.lower > optimum.upper, None: False}[
        explanation.correlation_helps
    ]:
        yield "correlation_helps is wrong"
    for k, reach in enumerate(explanation.ranges, 1):
        if any(values[k] not in reach for values in truth.listed):
            yield f"a policy leaves the range of signal {k}"


def false_in_audit(truth: AuditTruth, audit: cmarl_opt.Audit) -> Iterator[str]:
    case, optimum, value = truth.game.case, truth.game.optimum, truth.values[0]
    slacks = case.slacks(truth.values)
    feasible, distance = min(slacks) >= 0, optimum + -value
    gains = [reached + -value for reached in truth.alone]
    most_alone = max((gain.lower for gain in gains), default=_NOTHING)
    error = truth.claim - value
    rules: Rules = {
        "The policy is feasible.": lambda: feasible,
        "The policy is infeasible.": lambda: not feasible,
        "The policy is too near a limit *": lambda _: not audit.evaluation.exact,
        "It misses the limit on c* by #.": lambda k, miss: agree(miss, -slacks[int(k)]),
        "It is within # of the limit on c*, on *": lambda by, k, _: abs(slacks[int(k)]) <= by.upper,
        "No * meet these constraints.": lambda _: optimum.lower == _NOTHING,
        "Its value is # above the optimum because it is infeasible.": lambda by: (
            agree(-by, distance) and not feasible
        ),
        "One agent alone can make it feasible: *.": lambda names: all(
            gains[int(name[-1])].upper > _NOTHING for name in names.split(", ")
        ),
        "No agent can make it feasible alone; a joint change can.": lambda: (
            most_alone == _NOTHING < optimum.upper
        ),
        "It is optimal.": lambda: feasible and distance.lower == 0,
        "It is optimal to within #.": lambda by: (
            feasible and distance.lower <= min(by.upper, truth.slight)
        ),
        "Agent agent* alone can gain #.": lambda m, gain: agree(gain, gains[int(m)]),
        "Its distance from the optimum lies in #.": lambda lies: agree(lies, distance),
        "No agent can improve it alone; a joint change gains #.": lambda gain: (
            most_alone <= 0 and agree(gain, distance)
        ),
        "No agent can gain more than # alone; a joint change gains #.": lambda most, gain: (
            most_alone <= most.upper and agree(gain, distance)
        ),
        "A better policy gains #.": lambda gain: distance.upper > 0 and agree(gain, distance),
        "The agents share their policy, so none can change it alone.": lambda: not gains,
        "The claimed value # agrees with *": lambda *_: abs(error) <= truth.slight,
        "The claimed value # is # above the policy's value.": lambda _, by: agree(by, error),
        "The claimed value # is # below the policy's value.": lambda _, by: agree(by, -error),
        "The claimed value # lies within the bounds *": lambda *_: not audit.evaluation.exact,
        "It is above the dual, so *": lambda _: truth.claim > truth.game.dual.lower,
        "It is above the optimum, so *": lambda _: truth.claim > optimum.lower,
    }
    yield from _false(audit.blocks(), rules | _about_multipliers(truth) | _about_the_class(case))
    if value not in audit.evaluation.bounds or audit.feasible not in (None, feasible):
        yield "the value or the feasibility is wrong"
    if not all(map(agree, [audit.suboptimality, *audit.gains], [distance, *gains])):
        yield "the suboptimality or a gain is wrong"


def _about_multipliers(truth: AuditTruth) -> Rules:
    case, dual = truth.game.case, truth.game.dual

    def lagrangian(values: Vector) -> Fraction:
        return values[0] + dot(truth.multipliers, case.slacks(values))

    own = lagrangian(truth.values)
    most = max([own, *map(lagrangian, truth.game.listed)])
    # A deterministic policy attains the maximum, unless tied rows may randomise.
    all_tried = truth.game.listed and ("deterministic" in case.words or not case.words)
    function = Interval(most, most if all_tried else math.inf)
    start = "At these multipliers the dual function is #, which is"
    return {
        f"{start} its minimum.": lambda at: agree(at, function) and agree(at, dual),
        f"{start} above its minimum, #.": lambda at, least: (
            agree(at, function) and agree(least, dual) and function.upper > dual.lower
        ),
        f"{start} not known to be above its minimum, #.": lambda at, least: (
            agree(at, function) and agree(least, dual)
        ),
        "The policy's Lagrangian falls # short of it, and Σ multiplier × slack is #; *": (
            lambda short, priced, _: (
                agree(short, function + -own) and agree(priced, own - truth.values[0])
            )
        ),
    }


def _about_the_class(case: Case) -> Rules:
    def is_the_class(text: str) -> bool:
        words = {word for word in ("local", "shared", "deterministic") if word in text}
        return words == set(case.words) - {"stationary"}

    timed = case.horizon and "stationary" not in case.words
    without_a_claim = [
        "The bounds are still proved.",
        "The checker accepted the proof *",
        "game: *",
        "The other * are in the JSON output.",
        "With probability *",
        "States where the relaxation correlates: *",
        "A little slack settles that; *",
        "What one agent can gain alone was not settled.",
        "The exact values would take too long, *",
        "Not everything is known to the tolerance, *",
    ]
    return dict.fromkeys(without_a_claim, lambda *_: True) | {
        "The optimum is over *": is_the_class,
        "The optimum and the dual are over *": is_the_class,
        "They may depend on the step.": lambda: timed,
        "They are stationary.": lambda: not timed,
    }


def _reaches(case: Case, explanation: cmarl_opt.Explanation, dual: Interval) -> bool:
    """Whether the mixture is feasible, and earns the dual's lower end."""
    weights, values = [], []
    for draw in explanation.mixture:
        policy = draw.policy or list(map(_one_hot, draw.actions, case.shape))
        if (rows := case.rows_of(policy)) is None:
            return False
        weights.append(Fraction(draw.weight))
        values.append(case.values(rows))
    means = [dot(weights, list(column)) for column in zip(*values, strict=True)]
    return sum(weights) == 1 and means[0] >= dual.lower and min(case.slacks(means)) >= 0


def _one_hot(actions: Any, count: int) -> Any:
    if isinstance(actions, int):
        return [Fraction(a == actions) for a in range(count)]
    return [_one_hot(each, count) for each in actions]


def _false(blocks: Iterable[object], rules: Rules) -> Iterator[str]:
    for block in blocks:
        for sentence in re.split(r"(?<=\.) (?=[A-Z])", block) if isinstance(block, str) else ():
            verdicts = [
                holds(*parts)
                for form, holds in rules.items()
                if (parts := _parts(form, sentence)) is not None
            ]
            if not (verdicts and all(verdicts)):
                yield f"{'false' if verdicts else 'no rule for'}: {sentence}"


def _parts(form: str, sentence: str) -> list[Any] | None:
    pattern = re.escape(form).replace(r"\*", "(.*)").replace(r"\#", _NUMBER)
    if not (match := re.fullmatch(pattern, sentence)):
        return None
    pairs = zip(re.findall("[*#]", form), match.groups(), strict=True)
    return [_meant(text) if mark == "#" else text for mark, text in pairs]


def _meant(text: str) -> Interval:
    """The values that a printed number may stand for."""
    if text.startswith("["):
        lower, upper = map(_meant, text[1:-1].split(", "))
        return Interval(lower.lower, upper.upper)
    digits = text.removeprefix("≈").replace("...", "")
    if "inf" in text:
        return Interval(float(digits), float(digits))
    unit = Fraction(10) ** int(Decimal(digits).as_tuple().exponent) if digits != text else 0
    return Interval(Fraction(digits) - unit, Fraction(digits) + unit)
