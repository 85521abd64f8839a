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
from uatr_jax.reporting.style import TEMPLATES, style
from uatr_jax.reporting.typeset import Table, latex, markdown

_LATEX_PREAMBLE = """% Needs \\usepackage{booktabs,graphicx}.
% Names in a script other than Latin also need XeLaTeX or LuaLaTeX, and a font that has it."""
PNG_DPI = 200


@dataclasses.dataclass
class Section:
    title: str
    notes: list[str]
    tables: list[Table] = dataclasses.field(default_factory=list)
    figures: dict[str, Figure] = dataclasses.field(default_factory=dict)
    captions: dict[str, str] = dataclasses.field(default_factory=dict)
    """Of the figures that have one."""
    name: str = ""
    """Begins the LaTeX labels of its tables."""
    provenance: str = ""
    """Its data and their faults, in a few words."""


@dataclasses.dataclass(repr=False)
class Document:
    """Prints as Markdown, and shows as HTML in a notebook."""

    title: str
    preface: str
    sections: Sequence[Section]
    rows: list[dict[str, Any]]
    """The numbers behind the tables, unrounded."""

    def _blocks(self, pictures: bool) -> Iterator[str]:
        yield from (f"# {markdown(self.title)}", markdown(self.preface))
        for number, section in enumerate(self.sections, 1):
            yield f"## {markdown(section.title)}"
            yield from map(markdown, section.notes)
            for table in section.tables:
                yield from filter(None, (markdown(table.caption), table.markdown()))
            for name in section.figures if pictures else ():
                yield f"![{name}]({name}-{number}.png)"
                yield from filter(None, [markdown(section.captions.get(name, ""))])

    def __repr__(self) -> str:
        return "\n\n".join(self._blocks(pictures=False))

    @style()
    def _repr_html_(self, whole_page: bool = False) -> str:
        template = TEMPLATES.get_template("document.html" if whole_page else "sections.html")
        return template.render(document=self)

    def _latex_tables(self) -> Iterator[str]:
        """A section's first caption has all its notes. No table goes without its provenance."""
        for number, section in enumerate(self.sections, 1):
            words = [*re.findall("[a-z0-9]+", section.name.lower()), str(number)]
            if labelled := [table for table in section.tables if table.name]:
                yield "% " + latex(section.title)
            for table in labelled:
                notes = section.notes if table is labelled[0] else [section.provenance]
                caption = " ".join(filter(None, [table.caption, table.legend, *notes]))
                yield table.latex(caption, "tab:" + "-".join([*words, table.name]))

    def _texts(self) -> dict[str, str]:
        numbers = pd.DataFrame(self.rows, dtype=object)
        numbers = numbers.where(numbers.notna(), None)
        return {
            "html": self._repr_html_(whole_page=True),
            "md": "\n\n".join(self._blocks(pictures=True)) + "\n",
            "tex": "\n\n".join([_LATEX_PREAMBLE, *self._latex_tables()]) + "\n",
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
                figure.savefig(partial, format=Path(name).suffix[1:], dpi=PNG_DPI)
        say(f"Written: {folder / stem}.{{{','.join(kinds)}}}")
