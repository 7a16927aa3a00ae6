"""Results as small HTML tables, which is how notebooks show them."""

from __future__ import annotations

from collections.abc import Mapping
from html import escape


def summary(headline: str, facts: Mapping[str, object]) -> str:
    """Names beside values. All of it is text, which a notebook must not typeset."""
    left = 'style="text-align: left"'
    rows = "".join(
        f"<tr><th {left}>{escape(name)}</th><td {left}>{escape(str(value))}</td></tr>"
        for name, value in facts.items()
        if value is not None
    )
    return as_text(f"<p><strong>{escape(headline)}</strong></p><table>{rows}</table>")


def as_text(html: str) -> str:
    """HTML in which a label such as "$5 to $9" is not taken for mathematics."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'
