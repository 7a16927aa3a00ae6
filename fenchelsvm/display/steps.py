"""One step of a derivation, in text, LaTeX and Markdown."""

import textwrap
from dataclasses import dataclass

from fenchelsvm.display.notation import Prose, Row, rows_as_latex, rows_as_text

_INDENT = "   "


@dataclass(frozen=True)
class Step:
    """A title, a paragraph that gives the reason, and the formulas that result."""

    title: str
    reason: Prose
    rows: list[Row]

    def text(self, number: int) -> str:
        formulas = textwrap.indent(rows_as_text(self.rows), 2 * _INDENT)
        return f"{number}. {self.title}\n{self.reason.text(_INDENT)}\n\n{formulas}"

    def latex(self, number: int) -> str:
        return (
            f"\\noindent\\textbf{{{number}. {self.title}.}} {self.reason.latex()}\n"
            f"\\[\n{rows_as_latex(self.rows)}\n\\]"
        )

    def markdown(self, number: int) -> str:
        return (
            f"**{number}. {self.title}.** {self.reason.latex()}\n\n"
            f"$${rows_as_latex(self.rows)}$$"
        )
