"""The summary table of a study: for a person, as CSV and as LaTeX."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal

from cmarl_opt._reports.blocks import Block, Reportable, Table
from cmarl_opt._reports.cells import HOW_TO_READ, Cell, cell_text

from .jobs import Outcome

Medium = Literal["text", "csv", "latex"]
Labelled = tuple[str, Sequence[tuple[Cell, Outcome]]]

_CLAIMS = ("optimum", "dual", "gap")


class Study(Reportable):
    def labelled(self, medium: Medium) -> Labelled:
        """The heading of the first column, and each row with its label."""
        raise NotImplementedError

    def to_csv(self) -> str:
        """Two columns per interval, as decimals rounded outward, which any plotting tool reads."""
        heading, rows = self.labelled("csv")
        cells = [[label, o.status, o.optimum, o.dual, o.gap, o.reason] for label, o in rows]
        return Table([heading, "status", *_CLAIMS, "reason"], cells, _CLAIMS).to_csv()

    def to_latex(self) -> str:
        """A `tabular` that needs the booktabs package."""
        heading, rows = self.labelled("latex")
        cells = [[label, o.optimum, o.dual, o.gap] for label, o in rows]
        return Table([heading, *_CLAIMS], cells).to_latex()

    def blocks(self) -> Iterator[Block]:
        """Reasons go under the table, which then fits 80 columns."""
        heading, rows = self.labelled("text")
        cells = [[label, o.optimum, o.dual, o.gap, o.status] for label, o in rows]
        yield Table([heading, *_CLAIMS, "status"], cells)
        yield HOW_TO_READ
        labels = defaultdict(list)
        for label, outcome in rows:
            if outcome.reason:
                labels[outcome.status, outcome.reason].append(cell_text(label))
        for (status, reason), names in labels.items():
            which = "; ".join(names) if len(names) <= 3 else f"{len(names):,} rows"
            yield f"{status.capitalize()} ({which}): {reason}."
