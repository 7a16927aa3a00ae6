"""What `fenchelsvm.verify` returns, as data, as text and as HTML."""

from __future__ import annotations

import math
from dataclasses import dataclass
from html import escape
from textwrap import fill

_COLUMNS = "method", "primal value", "dual value", "decisions", "violation", "verdict"
_LEGEND = (
    "decisions: the largest difference from those of the best primal point; "
    "violation: of the optimality conditions"
)


@dataclass(frozen=True)
class Result:
    """One method on one convex problem. What it does not give is NaN.

    `verdict` is "agrees", "unfinished" (it stopped short, and contradicts nothing),
    "DISAGREES" or "FAILED". `pair` holds the two labels of a one-against-one problem.
    """

    method: str
    verdict: str
    primal: float = math.nan
    dual: float = math.nan
    decisions: float = math.nan
    violation: float = math.nan
    pair: tuple[object, ...] = ()


@dataclass(frozen=True, repr=False)
class Report:
    """`ok` is true if there are no `failures`. `rows` of the data were used."""

    problem: str
    rows: int
    results: tuple[Result, ...]
    failures: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def ok(self) -> bool:
        return not self.failures

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        table = self._table()
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = [self._headline(), self.problem, ""]
        for row in table:
            cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
            lines.append(("  " + "  ".join(cells)).rstrip())
        lines += [""] * bool(table)
        lines += [fill(text, 88, subsequent_indent="  ") for text in self._remarks()]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        rows = (
            "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
            for number, row in enumerate(self._table())
            for tag in ["td" if number else "th"]
        )
        return (
            # The classes keep a notebook from typesetting a label such as "$5 to $9".
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<p><strong>{escape(self._headline())}</strong><br>"
            f"<code>{escape(self.problem)}</code></p>"
            f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"
            f"{''.join(f'<p>{escape(text)}</p>' for text in self._remarks())}</div>"
        )

    def _headline(self) -> str:
        if self.ok:
            return f"Verified on {self.rows} rows: the derived dual matches the primal."
        return f"NOT verified on {self.rows} rows."

    def _remarks(self) -> list[str]:
        failures = [f"Problem: {text}" for text in self.failures]
        notes = [f"Note: {text}" for text in self.notes]
        return [*failures, *notes, *[f"({_LEGEND})"] * bool(self.results)]

    def _table(self) -> list[tuple[str, ...]]:
        if not self.results:
            return []
        table: list[tuple[str, ...]] = [("classes", *_COLUMNS)]
        for each in self.results:
            values = (_number(v, ".10g") for v in (each.primal, each.dual))
            errors = (_number(v, ".1e") for v in (each.decisions, each.violation))
            pair = " / ".join(map(str, each.pair))
            table.append((pair, each.method, *values, *errors, each.verdict))
        return table if self.results[0].pair else [row[1:] for row in table]


def _number(value: float, layout: str) -> str:
    return "-" if math.isnan(value) else format(value + 0.0, layout)
