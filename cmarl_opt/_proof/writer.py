"""Write proofs as the newest version of the certificate holds them. See docs/formats.md."""

from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any

from cmarl_opt._base.numbers import exact_text
from cmarl_opt._model.policy import Row

from .parts import Decimals, Leaf, Line, LineLeaf, Proof, Split, Vector, Witness

_PLAIN_EXPONENTS = range(-6, 13)
"""Ordinary units are written with no exponent, as the checker reads plain decimals much faster."""


def proof_json(proof: Proof, *, with_tree: bool = True) -> dict[str, Any]:
    lower, upper = proof
    document: dict[str, Any] = {"lower": exact_text(lower.claim), "upper": exact_text(upper.claim)}
    if lower.witness:
        document |= witness_json(lower.witness)
    if lower.mixture:
        document["mixture"] = [
            {"weight": exact_text(weight)} | witness_json(witness)
            for weight, witness in lower.mixture
        ]
    if with_tree and upper.lines:
        document["lines"] = list(map(_line, upper.lines))
    if with_tree:
        document["tree"] = list(map(_node, upper.tree))
    return document


def witness_json(witness: Witness) -> dict[str, Any]:
    policy = [list(table.map(_row)) for table in witness.policy.tables()]
    return {"policy": policy, "potentials": list(map(_vector, witness.potentials))}


def _row(row: Row) -> int | list[str]:
    texts = list(map(exact_text, row))
    return texts.index("1") if "1" in texts else texts


def _node(node: Split | Leaf | LineLeaf) -> dict[str, Any]:
    written: dict[str, Any]
    if isinstance(node, LineLeaf):
        written = {"line": node.line}
    elif isinstance(node, Split):
        written = {"split": [node.point, node.agent, node.action]}
        if node.at is not None:
            written["at"] = exact_text(Fraction(node.at))
        if node.alike:
            written["alike"] = list(node.alike)
    else:
        written = _weights(node) | {"potential": _vector(node.potential)}
        if node.slopes:
            written["slopes"] = [
                {"row": [point, agent], "values": _table(values)}
                for point, agent, values in node.slopes
            ]
        if node.prices:
            written["prices"] = list(map(_table, node.prices))
    if node.lowered:
        written["lowered"] = list(map(list, node.lowered))
    return written


def _line(line: Line) -> dict[str, Any]:
    return _weights(line) | {"unit": exact_text(line.unit), "potential": line.potential}


def _weights(source: Leaf | Line) -> dict[str, Any]:
    written: dict[str, Any] = {"multipliers": list(map(_multiplier, source.multipliers))}
    return written | {"infeasible": True} if source.infeasible else written


def _multiplier(value: Fraction | Decimal) -> str:
    if isinstance(value, Fraction):
        return exact_text(value)
    return f"{value:f}" if abs(value.adjusted()) < 20 else str(value)


def _table(table: Decimals) -> list[Sequence[str]]:
    texts, actions = _vector(table), table.values.shape[1]
    return [texts[first : first + actions] for first in range(0, len(texts), actions)]


def _vector(numbers: Vector) -> list[str]:
    if not isinstance(numbers, Decimals):
        return list(map(exact_text, numbers))
    values, places, exponent = numbers
    pattern = f"%.{places}fe{exponent}"
    if exponent in _PLAIN_EXPONENTS:
        # The product is rounded too, which a bound's allowance for rounding covers.
        values, pattern = values * 10.0**exponent, f"%.{max(places - exponent, 0)}f"
    return [pattern % value if value else "0" for value in values.ravel().tolist()]
