"""The `report` command's work: run folders into tables and plots."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import jax

from uatr_jax import runtime
from uatr_jax.errors import UatrError, unknown_choice
from uatr_jax.process.console import progress
from uatr_jax.reporting.document import Document, Section
from uatr_jax.reporting.typeset import Table
from uatr_jax.runs import RunDir, find_runs
from uatr_jax.studies.compare.collection import Run, comparisons, leakage_of, title_of
from uatr_jax.studies.compare.rows import Row, Scorer, costs
from uatr_jax.studies.compare.sections import section

METHOD = (
    "A score is the mean over draws of the split, with the folds of a draw pooled; ± is the "
    "standard deviation of single runs. Brackets hold 95% intervals, from resampling groups and "
    "draws, and are left out where there are too few groups. A change is from the first row, on "
    "the same examples. The best value in a column is in bold."
)


def _find(folders: Sequence[Path]) -> list[RunDir]:
    for folder in folders:
        if not folder.is_dir():
            raise UatrError(f"{folder} is not a folder.")
    return list(
        {run.path.resolve(): run for folder in folders for run in find_runs(folder)}.values()
    )


@runtime.library_call()
def summarise(
    folders: Iterable[str | os.PathLike[str]] | str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    *,
    part: str = "test",
    latency: bool = True,
) -> Document:
    """Compares finished runs, and writes the tables and figures for a paper.

    It writes `report.html`, `report.md`, `report.csv` and `report.tex`, and each figure as PDF and
    PNG. Runs that differ only in their seeds and folds share a row.

    Args:
        folders: a run, a sweep or any folder above runs, or several of these.
        output: where to write. By default it is `report/` in the first folder.
        part: "test", or "validation" to choose among variants without looking at the test set.
        latency: whether to compile each network and time it on this machine.

    Returns:
        The report, which prints as Markdown and shows as HTML in a notebook. Its `rows` are those
        of `report.csv`: a dictionary of unrounded figures for each variant.

    Example:
        >>> report = uatr_jax.summarise(run, "tables", latency=False)
        >>> [row] = report.rows
        >>> row["runs"], 0 <= row["mean_ap"] <= 1
        (1, True)
    """
    given = [
        Path(one).expanduser()
        for one in ([folders] if isinstance(folders, str | os.PathLike) else folders)
    ]
    if part not in ("test", "validation"):
        raise UatrError(unknown_choice("part", part, ("test", "validation")))
    runs, left_out = [], []
    for folder in _find(given):
        try:
            if cause := not folder.result() and (folder.place_in_sweep() or {}).get("failure"):
                raise UatrError(f"failed: {cause}")
            runs.append(Run(folder, part))
        except (UatrError, OSError) as error:
            cause = str(error).replace(str(folder.path), folder.path.name)
            left_out.append(["/".join(folder.path.parts[-3:]), cause])
    if not runs:
        causes = "".join(f"\n  {name}: {cause}" for name, cause in left_out[:5])
        raise UatrError(f"There is no finished run in {', '.join(map(str, given))}.{causes}")

    sections, numbers, known = [], [], dict[str, Row]()
    for variants in comparisons(runs):
        scores = Scorer(variants[0])
        rows = [
            scores(one) | ({} if one.first.is_detector else costs(one.first, latency, known))
            for one in progress("Scoring", variants)
        ]
        sections.append(own := section(variants, rows))
        first = variants[0].first
        about = {"table": len(sections), "title": own.title, "part": part}
        about |= {"dataset": title_of(variants)}
        about |= {key: first.result[key] for key in ("simulated", "split")}
        numbers += [
            about | leakage_of(one.runs) | row for one, row in zip(variants, rows, strict=True)
        ]
    if left_out:
        sections.append(Section("Left out", [], [Table(["Run", "Why"], left_out, numeric=False)]))
    timed = ""
    if any("latency_ms" in row for row in numbers):
        timed = f" Latency was timed for this report, on: {jax.local_devices()[0].device_kind}."
    document = Document(f"Results on the {part} set", METHOD + timed, sections, numbers)
    document.write(Path(output).expanduser() if output else given[0] / "report", "report")
    return document
