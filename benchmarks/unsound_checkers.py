"""Break a checker in one way at a time, and see that the tests' certificates notice.

    python benchmarks/unsound_checkers.py [WORD]      only the faults whose name holds WORD

Each fault is a small edit to a checker's source, made in memory. It is caught if the checker then
gives a wrong verdict on a stored or a random certificate of the tests; a crash counts only for
the plain checker, some of whose requirements guard a look-up. The exit code is 1 if any fault goes
unnoticed.
"""

import importlib
import re
import sys
import types
from pathlib import Path
from typing import Any, NamedTuple

from cmarl_opt import checker, plain_checker

TESTS = Path(__file__).parents[1] / "tests"


class Fault(NamedTuple):
    rule: int | None
    name: str
    old: str
    new: str
    module: types.ModuleType = checker


def dropped(rule: int, name: str, condition: str) -> Fault:
    """The fault of not requiring a condition."""
    return Fault(rule, name, f"require({condition}", f"require(True or {condition}")


LOOK_INTO = "candidates[i].append("
IS_SPLIT = "any(rows[x] in leaf.boxes for rows in self.policies.rows)"

FAULTS = [
    dropped(1, "rows need not sum to 1", 'sum(shares) == total, "a row'),
    dropped(1, "probabilities may be negative", 'numerator >= 0, "a p'),
    dropped(1, "unavailable actions may be played", "all(compress(allowed, row))"),
    Fault(2, "the policy never leaves its start", "[0]] if game.discount", "[0]] if False"),
    Fault(2, "the greatest d bounds from below", "T * least", "T * greatest"),
    dropped(3, "constraints need not be met", "values[k][0] >= limit"),
    dropped(3, "the claim need not be reached", "values[0][0] >= lower"),
    dropped(4, "a leaf may be missing", "not pending"),
    dropped(4, "a cut may lie outside its box", "lo[action] <= ceiling"),
    Fault(4, "only the first leaves are checked", "while batch :=", "if batch :="),
    Fault(4, "both subtrees get the first side", "(len(trail), second,", "(len(trail), first,"),
    dropped(5, "multipliers may be negative", "all(numerator >= 0"),
    Fault(5, "e counts once", "own_base + T * e", "own_base + e"),
    Fault(5, "a horizon is a step short", "Fraction(self.horizon)", "Fraction(self.horizon - 1)"),
    Fault(5, "only the start is reachable", "self.table(point).forms)", "[])"),
    Fault(
        5,
        "version 1 skips unreachable states",
        "if self.version == 2 else",
        "if self.version < 3 else",
    ),
    Fault(
        5,
        "split states but the first are skipped",
        LOOK_INTO,
        f"x and {IS_SPLIT} or {LOOK_INTO}",
    ),
    Fault(
        5,
        "split states with three agents are skipped",
        LOOK_INTO,
        f"len(policies.rows) > 2 and {IS_SPLIT} or {LOOK_INTO}",
    ),
    Fault(5, "a corner is missed", "return sorted(vertices)", "return sorted(vertices)[:2]"),
    Fault(5, "the knapsack takes the worst first", "rooms), reverse=True)", "rooms))"),
    Fault(
        5,
        "leaves side by side overflow",
        "size * max([table.peak for table in policies.tables])",
        "size // 4",
    ),
    Fault(5, "one leaf's bar holds for all", "|= digits.half << shift", "|= halves"),
    Fault(5, "an action at lo = 0 is never played", "box.lo if full else box.hi", "box.lo"),
    Fault(5, "only one leaf is looked into", "while negative:", "if negative:"),
    Fault(
        6,
        "the claim has a tolerance",
        "B.numerator, B.den",
        "B.numerator - Fraction(B.denominator, 10**25), B.den",
    ),
    Fault(6, "B = 0 proves infeasibility", "numerator < 0 else", "numerator <= 0 else"),
    Fault(
        6,
        "the optimum's tree bounds correlated play",
        "check_tree(policies, proof, claim.upper)",
        "proof['tree'] == tree or check_tree(policies, proof, claim.upper)",
    ),
    dropped(7, "any word names a class", "all(word in WORDS"),
    dropped(7, "'local' needs no observations", '"local" not in words'),
    dropped(7, "a row's actions may differ", "same_on_rows(rows, actions)"),
    Fault(7, "every class is shared", '0 if "shared" in self.words else m', "0"),
    Fault(7, "every tied class is stationary", '"stationary" in self.words else', "True else"),
    Fault(7, "every tied class is local", 'if labels and "local" in self.words', "if labels"),
    Fault(7, "unknown keys pass", "return only(found, what, *known)", "return found"),
    dropped(8, "the policy may break a tie", "same_on_rows(policies.rows, rows)"),
    dropped(8, "the policy may randomise", "all(sum(row) == 1"),
    dropped(9, "any class may omit 'at'", "policies.played_once"),
    Fault(9, "the dual's agent is deterministic", "game), version=", "game), policies.words, "),
    dropped(10, "alike agents may be tied", 'not policies.tied, "'),
    dropped(10, "alike agents' boxes may differ", "rescaled(box, both)"),
    Fault(10, "any agents are alike", "self.symmetric(x, agent, other)", "True"),
    Fault(
        10, "only the first agent is compared", "(x, agent, other)", "(x, agent, split['alike'][0])"
    ),
    Fault(
        10,
        "availability is not compared",
        "if policies.available[point][agent] !=",
        "if [] and 0 !=",
    ),
    Fault(10, "both sides bind all agents", "[(row, above)]", "[(r, above) for r, _ in first]"),
    Fault(11, "slopes add nothing at the start", "total += Fraction(most", "total += Fraction(0"),
    Fault(11, "slopes add nothing to d", "+ most % mask", ""),
    Fault(11, "only two corners of a sloped row count", "map(add, best, gains)", "best"),
    Fault(11, "prices stay out of g", "own += sum(map(mul, spread[row], h))", "pass"),
    Fault(11, "prices are free without slopes", "own += min(", "own += 0 * min("),
    Fault(11, "one price counts on a shared row", "if row in unsloped", "if False"),
    Fault(
        11, "columns side by side overflow", "* H * bottom * box_scale * max(units.values())", "* H"
    ),
    dropped(11, "a row may have two slopes", "row not in sloped"),
    dropped(12, "weights may be negative", "all(weight >= 0"),
    dropped(12, "weights need not sum to 1", "sum(weights) == 1"),
    Fault(
        12,
        "a mixture may leave the class",
        "policy_values(policies, part",
        "policy_values(PolicyClass(policies.game), part",
    ),
    Fault(12, "weights do not count", "sum(map(mul, weights, lows))", "max(lows)"),
    dropped(13, "leaves may differ in λ", "len(weights) == 1"),
    Fault(
        13, "leaves may differ in w", "self.weights.add(weights)", "self.weights.add(weights[1:])"
    ),
    Fault(
        13,
        "only ordinary leaves count",
        "self.weights.add(weights)",
        "'line' in node and self.weights or self.weights.add(weights)",
    ),
    Fault(13, "the optimum's tree proves any claim", " or dual.upper < optimum.upper", ""),
    Fault(14, "a value may rise", "if new > old:", "if False:"),
    Fault(14, "the unit may be negative", "require(unit > 0", "require(unit"),
    Fault(14, "the last lowered point is unchecked", "for x in before:", "for x in points[:-1]:"),
    Fault(14, "values leak into the sibling", "u[x] = old\n", "pass\n"),
    Fault(14, "ρ·u leaks into the sibling", "(self.start, self.e) =", "(_, self.e) ="),
    Fault(14, "a bar leaks into the sibling", "self.barred[row] = 0", "pass"),
    Fault(14, "a lowering's e is forgotten", "self.e = e, e_size =", "e, e_size ="),
    Fault(
        14,
        "a move's mean is kept",
        "parts.moves, {}",
        "parts.moves, vars(self).setdefault('m', {})",
    ),
    Fault(14, "a leaf forgets e", "+ per_e * e", ""),
    Fault(
        14,
        "the allowed actions are found once",
        "allowed.get(pick_rows(barred))",
        "[*allowed.values(), 0][0]",
    ),
    Fault(14, "the scan starts with the worst", "sorted(left, reverse=True)", "sorted(left)"),
    Fault(
        14,
        "a lowered fraction is rounded",
        "if rest else whole",
        "if False else whole + bool(rest)",
    ),
    Fault(15, "a shared row is played once", ' or "shared" in self.words or', " or"),
    Fault(15, "a stationary row is played once", ' or "stationary" in self.words\n', "\n"),
    Fault(15, "no horizon is needed", "not self.game.horizon or ", ""),
    Fault(15, "a bound may be a fraction", "{*box.lo, *box.hi}", "set()"),
    dropped(15, "leaves may differ in λ", "len(same) == 1"),
    Fault(15, "leaves may differ in w", "same.add(weights)", "same.add(weights[1:])"),
    Fault(15, "only the innermost split counts", "if same is None and ", "if "),
    Fault(15, "the second subtree is free", "second, same)", "second, None)"),
]


def source(module: types.ModuleType) -> str:
    return Path(str(module.__file__)).read_text(encoding="utf-8")


def plain_faults() -> list[Fault]:
    """The plain checker without each requirement of its rules, in turn."""
    rules = source(plain_checker).partition("class Rules:")[2].partition("\n\n\n")[0]
    return [
        Fault(None, f"no {reason}", line, line.replace("need(", "(", 1), plain_checker)
        for line, reason in re.findall(r'(need\(.*, f?(".*")\))', rules)
    ]


class Case(NamedTuple):
    name: str
    certificate: Any
    valid: bool


def cases() -> list[Case]:
    sys.path.insert(0, str(TESTS))
    tests = importlib.import_module("test_proof_rules")
    stored = [Case(p.stem, checker.read_json(p), p in tests.GOOD) for p in tests.BAD + tests.GOOD]
    return stored + [
        Case(f"seed {seed}", certificate, valid)
        for seed in tests.SEEDS
        for certificate, valid in tests.claims_at_the_edge(seed)
    ]


def outcome(fault: Fault, cases: list[Case]) -> str:
    if source(fault.module).count(fault.old) != 1:
        return "MISSED: the edit no longer fits the source"
    faulty = sys.modules["faulty"] = types.ModuleType("faulty")
    exec(source(fault.module).replace(fault.old, fault.new), vars(faulty))
    for name, certificate, valid in cases:
        try:
            faulty.check(certificate)
            accepted = True
        except faulty.Rejected:
            accepted = False
        except Exception:
            if fault.module is plain_checker:
                return f"caught by {name}, on which it crashes"
            continue
        if accepted != valid:
            return f"caught by {name}"
    return "MISSED: every verdict is right"


def main(word: str = "") -> int:
    faults = [fault for fault in FAULTS + plain_faults() if word in fault.name]
    certificates, missed = cases(), 0
    for fault in faults:
        result = outcome(fault, certificates)
        print(
            f"{f'rule {fault.rule}' if fault.rule else 'plain'}, {fault.name}: {result}", flush=True
        )
        missed += result.startswith("MISSED")
    print(f"{len(faults) - missed} of {len(faults)} unsound checkers are caught")
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:2]))
