"""Headed notes, tables and plots, as HTML, Markdown, LaTeX, CSV and JSON. Text stays text."""

import dataclasses
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from uatr_jax.errors import UatrError
from uatr_jax.io import files, tables
from uatr_jax.io.outputs import OutputFolder
from uatr_jax.process.console import say
from uatr_jax.reporting.style import TEMPLATES, data_uri, style

_LATEX = {sign: f"\\{sign}" for sign in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "Δ": r"$\Delta$",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "\n": " ",
}
_SHRUNK_TO_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"


def _markdown(text: str) -> str:
    # An underscore within a word, and brackets that make no link, are plain already.
    marks = r"[\\`*<>|&$~#]|(?<![^\W_])_|_(?![^\W_])|\](?=[(:\[])"
    return re.sub(marks, r"\\\g<0>", " ".join(text.split()))


def _latex(text: str) -> str:
    return text.translate(str.maketrans(_LATEX))


@dataclasses.dataclass
class Table:
    header: list[str]
    rows: list[list[str]]
    numeric: bool = True
    """Whether the columns after the first are set to the right."""

    def markdown(self) -> str:
        rows = [list(map(_markdown, row)) for row in (self.header, *self.rows)]
        widths = [min(max(3, *map(len, column)), 60) for column in zip(*rows, strict=True)]
        rows.insert(1, ["-" * width for width in widths])
        return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)

    def latex(self, caption: str) -> str:
        header, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in (self.header, *self.rows))
        columns = "l" + "lr"[self.numeric] * (len(self.header) - 1)
        opening = [r"\begin{table}\centering", rf"\caption{{{_latex(caption)}}}", _SHRUNK_TO_FIT]
        body = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows]
        return "\n".join([*opening, *body, r"\bottomrule", r"\end{tabular}}", r"\end{table}"])


@dataclasses.dataclass
class Section:
    title: str
    notes: list[str]
    tables: list[Table] = dataclasses.field(default_factory=list)
    figures: dict[str, Figure] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(repr=False)
class Document:
    """Prints as Markdown, and shows as HTML in a notebook."""

    title: str
    preface: str
    sections: Sequence[Section]
    rows: list[dict[str, Any]]
    """The numbers behind the tables, unrounded."""

    def _blocks(self, pictures: bool) -> Iterator[str]:
        yield from (f"# {_markdown(self.title)}", _markdown(self.preface))
        for number, section in enumerate(self.sections, 1):
            yield f"## {_markdown(section.title)}"
            yield from map(_markdown, section.notes)
            yield from (table.markdown() for table in section.tables)
            yield from (f"![{name}]({name}-{number}.png)" for name in section.figures if pictures)

    def __repr__(self) -> str:
        return "\n\n".join(self._blocks(pictures=False))

    @style()
    def _repr_html_(self, whole_page: bool = False) -> str:
        template = TEMPLATES.get_template("document.html" if whole_page else "sections.html")
        return template.render(document=self, data_uri=data_uri)

    def _texts(self) -> dict[str, str]:
        numbers = pd.DataFrame(self.rows, dtype=object)
        numbers = numbers.where(numbers.notna(), None)
        latex = [
            table.latex(" ".join([f"{section.title}.", *section.notes]))
            for section in self.sections
            for table in section.tables
        ]
        return {
            "html": self._repr_html_(whole_page=True),
            "md": "\n\n".join(self._blocks(pictures=True)) + "\n",
            "tex": "\n\n".join(["% Needs \\usepackage{booktabs,graphicx}.", *latex]) + "\n",
            "csv": tables.as_text([list(numbers), *numbers.itertuples(index=False)]),
            "json": json.dumps(numbers.to_dict("records"), indent=1, ensure_ascii=False) + "\n",
        }

    @style()
    def write(
        self, folder: Path, stem: str, kinds: Sequence[str] = ("html", "md", "tex", "csv")
    ) -> None:
        """Replaces only unedited files that an earlier call wrote, which a hidden list names."""
        texts = {f"{stem}.{kind}": text for kind, text in self._texts().items() if kind in kinds}
        pictures = {
            f"{name}-{number}.{kind}": figure
            for number, section in enumerate(self.sections, 1)
            for name, figure in section.figures.items()
            for kind in ("png", "pdf")
        }
        listing, names = folder / f".{stem}.files", texts.keys() | pictures.keys()
        ours = set(listing.read_text(encoding="utf-8").split()) if listing.exists() else set()
        if foreign := sorted(name for name in names - ours if (folder / name).exists()):
            raise UatrError(
                f"{folder / foreign[0]} is not from an earlier {stem}, and was left as it is. "
                "Choose another folder."
            )
        outputs = OutputFolder(folder)
        for path in (folder / name for name in sorted(names) if (folder / name).exists()):
            if not outputs.knows(path):  # The list alone vouches for it.
                outputs.record(path)
            if outputs.is_in_the_way(path):
                raise UatrError(
                    f"{path} has been edited, and was left as it is. Move it, or choose another "
                    "folder."
                )
        folder.mkdir(parents=True, exist_ok=True)
        files.write_text(listing, "\n".join(sorted(ours | names)))
        for name, text in texts.items():
            outputs.write_text(folder / name, text)
        for name, figure in pictures.items():
            with outputs.writing(folder / name) as partial:
                figure.savefig(partial, format=Path(name).suffix[1:], dpi=150)
        say(f"Written: {folder / stem}.{{{','.join(kinds)}}}")
