"""Tables, and any text, in Markdown and LaTeX. Text stays text."""

import dataclasses
import re
import textwrap
from collections.abc import Callable, Sequence
from typing import NamedTuple

_GREEK = {
    "α": "alpha",  # noqa: RUF001
    "β": "beta",
    "γ": "gamma",  # noqa: RUF001
    "δ": "delta",
    "ε": "epsilon",
    "λ": "lambda",
    "μ": "mu",
    "σ": "sigma",  # noqa: RUF001
    "τ": "tau",
    "Δ": "Delta",
}
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {letter: f"$\\{name}$" for letter, name in _GREEK.items()}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
    }
)
_SHRUNK_TO_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
_EVEN_LINE = r"\vphantom{Ay}"
# In characters of small type: what a heading is wrapped to, and what a column and a page hold.
HEADING_WIDTH, COLUMN_WIDTH, PAGE_WIDTH = 12, 62, 125


def markdown(text: str) -> str:
    # An underscore within a word, and brackets that make no link, are plain already.
    marks = r"[\\`*<>|&$~#]|(?<![^\W_])_|_(?![^\W_])|\](?=[(:\[])"
    return re.sub(marks, r"\\\g<0>", " ".join(text.split()))


def latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", " ".join(text.split()).translate(_LATEX))


class Number(NamedTuple):
    """A cell with a figure, and any deviation and interval after it."""

    value: str
    after: str = ""
    is_best: bool = False

    def marked(self, escape: Callable[[str], str], bold: str) -> str:
        value = escape(self.value)
        return (bold % value if self.is_best else value) + escape(self.after)


Cell = str | Number


def _markdown_cell(cell: Cell) -> str:
    return markdown(cell) if isinstance(cell, str) else cell.marked(str, "**%s**")


def _latex_cell(cell: Cell) -> str:
    if isinstance(cell, str):
        return latex(cell)
    signs = _LATEX | {ord("-"): "$-$"}
    return cell.marked(lambda text: text.translate(signs), r"\textbf{%s}")


def _wrapped(heading: str, cells: Sequence[Cell]) -> list[str]:
    width = max(HEADING_WIDTH, *(len(_markdown_cell(cell)) for cell in cells), 0)
    return textwrap.wrap(heading, width, break_long_words=False, break_on_hyphens=False)


def width_of(heading: str, cells: Sequence[Cell]) -> int:
    """Of a column in LaTeX, in characters, with the space beside it."""
    texts = [cell if isinstance(cell, str) else cell.value + cell.after for cell in cells]
    return 2 + max(map(len, [*texts, *_wrapped(heading, cells)]))


@dataclasses.dataclass
class Table:
    header: list[str]
    rows: Sequence[Sequence[Cell]]
    numeric: bool = True
    """Whether the columns after the first are set to the right."""
    name: str = ""
    """Ends its LaTeX label. A table without one is left out of the LaTeX."""
    caption: str = ""
    legend: str = ""
    """What its marks mean, for where it stands apart from its document's preface."""

    def markdown(self) -> str:
        rows = [list(map(_markdown_cell, row)) for row in (self.header, *self.rows)]
        widths = [min(max(3, *map(len, column)), 60) for column in zip(*rows, strict=True)]
        rows.insert(1, ["-" * width for width in widths])
        return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)

    def latex(self, caption: str, label: str) -> str:
        """It spans both columns of a page if it would not fit in one."""
        columns = list(zip(self.header, zip(*self.rows, strict=True), strict=True))
        sides = "l" + "lr"[self.numeric] * (len(columns) - 1)
        kind = "table" if sum(width_of(*own) for own in columns) <= COLUMN_WIDTH else "table*"
        headings = [
            rf"\shortstack[{side}]{{"
            + r"\\".join(latex(line) + _EVEN_LINE for line in _wrapped(*own))
            + "}"
            for side, own in zip(sides, columns, strict=True)
        ]
        return "\n".join(
            [
                rf"\begin{{{kind}}}\centering",
                rf"\caption{{{latex(caption)}}}",
                rf"\label{{{label}}}",
                r"\smallskip\footnotesize\setlength{\tabcolsep}{4pt}",
                _SHRUNK_TO_FIT,
                rf"\begin{{tabular}}{{{sides}}}",
                r"\toprule",
                " & ".join(headings) + r" \\",
                r"\midrule",
                *(" & ".join(map(_latex_cell, row)) + r" \\" for row in self.rows),
                r"\bottomrule",
                r"\end{tabular}}",
                rf"\end{{{kind}}}",
            ]
        )
