"""The summary table of a study: for a person, as CSV and as LaTeX."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from cmarl_opt._reports.blocks import Block, Table
from cmarl_opt._reports.cells import HOW_TO_READ, Cell, cell_text

from .jobs import Outcome

Rows = Iterable[tuple[Cell, Outcome]]

_CLAIMS = ("optimum", "dual", "gap")


def blocks(heading: str, rows: Rows) -> Iterator[Block]:
    """Reasons go under the table, which then fits 80 columns."""
    rows = list(rows)
    yield Table(
        [heading, *_CLAIMS, "status"], [[label, *_claims(o), o.status] for label, o in rows]
    )
    yield HOW_TO_READ
    labels = defaultdict(list)
    for label, outcome in rows:
        if outcome.reason:
            labels[outcome.status, outcome.reason].append(cell_text(label))
    for (status, reason), names in labels.items():
        which = "; ".join(names) if len(names) <= 3 else f"{len(names):,} rows"
        yield f"{status.capitalize()} ({which}): {reason}."


def as_csv(heading: str, rows: Rows) -> str:
    """Two columns per interval, as decimals rounded outward, which any plotting tool can read."""
    cells = [[label, o.status, *_claims(o), o.reason] for label, o in rows]
    return Table([heading, "status", *_CLAIMS, "reason"], cells, _CLAIMS).to_csv()


def as_latex(heading: str, rows: Rows) -> str:
    return Table([heading, *_CLAIMS], [[label, *_claims(o)] for label, o in rows]).to_latex()


def _claims(outcome: Outcome) -> list[Cell]:
    return [outcome.optimum, outcome.dual, outcome.gap]
