"""The tables of one comparison, each with its own caption and no wider than a page."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from uatr_jax.reporting.typeset import PAGE_WIDTH, Cell, Number, Table, width_of
from uatr_jax.studies.compare.collection import Run
from uatr_jax.studies.compare.rows import Row, column

# More than this is left to be shrunk, so that some figures stand beside every name.
WIDEST_NAME = 40

Best = Literal["highest", "lowest"] | None


class Column(NamedTuple):
    heading: str
    key: str
    form: str = ".3f"
    best: Best = "highest"
    with_interval: bool = True

    def _number(self, row: Row, key: str) -> str:
        return "" if pd.isna(value := row.get(key)) else format(value, self.form)

    def _after(self, row: Row) -> str:
        spread, low, high = (
            self._number(row, column(self.key, statistic)) for statistic in ("sd", "low", "high")
        )
        after = f" ± {spread}" if spread else ""
        return f"{after} [{low}, {high}]" if low and self.with_interval else after

    def cells(self, rows: Sequence[Row]) -> list[Cell]:
        """Values that read the same are equally good, and none is best if all do."""
        texts, best = [self._number(row, self.key) for row in rows], None
        values = {text: row[self.key] for text, row in zip(texts, rows, strict=True) if text}
        if self.best and len(values) > 1:
            best = (max if self.best == "highest" else min)(values, key=values.__getitem__)
        return [
            Number(text, self._after(row), text == best) if text else ""
            for text, row in zip(texts, rows, strict=True)
        ]


def _change(heading: str, key: str) -> Column:
    return Column(f"{heading}, change from first row", column(key, "difference"), "+.3f", None)


def _legend(columns: Sequence[Column], rows: Sequence[Row]) -> str:
    """Explains only the marks that the table has."""
    numbers = [cell for own in columns for cell in own.cells(rows) if isinstance(cell, Number)]
    marks = {
        "± is the standard deviation of single runs.": any("±" in one.after for one in numbers),
        "Brackets hold 95% intervals over groups.": any("[" in one.after for one in numbers),
        f"A change is from {rows[0]['variant']}, on the same examples.": any(
            own.form.startswith("+") for own in columns
        ),
        "The best value is in bold.": any(one.is_best for one in numbers),
    }
    return " ".join(text for text, is_used in marks.items() if is_used)


def _pages(widths: Sequence[int], room: int) -> list[np.ndarray]:
    """The columns' places, shared evenly among as few tables as have room for them."""
    for count in range(1, len(widths) + 1):
        pages = np.array_split(np.arange(len(widths)), count)
        if count == len(widths) or all(np.take(widths, page).sum() <= room for page in pages):
            return pages
    return []


def _tables(
    name: str, what: str, columns: Sequence[Column], rows: Sequence[Row]
) -> Iterator[Table]:
    """Empty columns are left out, and those that a page has no room for go on in another table."""
    names = [row["variant"] for row in rows]
    filled = [own for own in columns if any(own.cells(rows))]
    widths = [width_of(own.heading, own.cells(rows)) for own in filled]
    room = PAGE_WIDTH - min(width_of("Variant", names), WIDEST_NAME)
    for number, places in enumerate(_pages(widths, room), 1):
        page = [filled[place] for place in places]
        yield Table(
            ["Variant", *(own.heading for own in page)],
            list(zip(names, *(own.cells(rows) for own in page), strict=True)),
            name=name if number == 1 else f"{name}-{number}",
            caption=what if number == 1 else f"{what.removesuffix('.')} (continued, {number}).",
            legend=_legend(page, rows),
        )


Layout = dict[str, tuple[str, list[Column]]]
"""Under each table's name, what it shows and its columns."""

_RUNS = Column("Runs", "runs", "d", None)


def _of_classifiers(run: Run) -> Layout:
    where, examples = f"on the {run.part} set", f"{run.result['example']}s"
    mean_ap = [Column("Mean AP", "mean_ap"), _change("Mean AP", "mean_ap")]
    f1 = [Column("Macro-F1", "f1"), _change("Macro-F1", "f1")]
    unknown = Column(f"Share of {examples} unknown", "unknown_share", best=None)
    means = [Column("Macro precision", "precision"), Column("Macro recall", "recall")]
    ap = [Column(f"AP of {name}", f"ap of {name}") for name in run.classes]
    if run.multi_label:
        exact = Column("Exact-match accuracy", "accuracy", with_interval=False)
        main = f"Mean average precision (AP) over the classes, {where}.", [_RUNS, *mean_ap, unknown]
        rest = (
            f"Precision, recall and F1 {where}, with a class named from a score of 0.5.",
            [*f1, exact, *means],
        )
    else:
        accuracy = Column("Accuracy", "accuracy", with_interval=False)
        paper = Column("Accuracy in the paper", "paper_accuracy", best=None)
        main = f"Accuracy and macro-F1 {where}.", [_RUNS, accuracy, paper, *f1]
        by_recording = Column("Accuracy by recording", "recording_accuracy")
        rest = (
            f"Mean average precision (AP) and further scores {where}.",
            [*mean_ap, by_recording, *means, unknown],
        )
    return {
        "scores": main,
        "further": rest,
        "f1": (
            f"The F1 of each class {where}.",
            [Column(f"F1 of {name}", f"f1 of {name}") for name in run.classes],
        ),
        "ap": (f"The average precision (AP) of each class against the rest, {where}.", ap),
        "ap-change": (
            f"The change in each class's average precision (AP) {where}.",
            [_change(f"AP of {name}", f"ap of {name}") for name in run.classes],
        ),
    }


def _of_detectors(run: Run, rows: Sequence[Row]) -> Layout:
    counted = [Column("F1", "f1"), _change("F1", "f1")]
    counted += [Column("Precision", "precision"), Column("Recall", "recall")]
    # One that names its boxes has a harder task than one that does not, so neither is the best.
    is_alike = len({any(key.startswith("map50 of") for key in row) for row in rows}) == 1
    best: Best = "highest" if is_alike else None
    ranked = [Column("AP50", "ap50"), Column("mAP50", "map50", best=best)]
    ranked += [Column("mAP50-95", "map50_95", best=best)]
    ranked += [Column(f"mAP50 of {name}", f"map50 of {name}") for name in run.result["classes"]]
    alarms = Column("False alarms per empty scene", "false_alarms_per_empty_scene", best="lowest")
    return {
        "scores": (
            f"Detection of targets of any class on the {run.part} set, at an IoU of 0.5.",
            [_RUNS, *counted, alarms],
        ),
        "ap": (
            f"Average precision on the {run.part} set, as means of the runs. AP50 is for targets "
            "of any class. mAP is COCO's, over the classes for a detector that names its boxes.",
            ranked,
        ),
    }


def tables(run: Run, rows: Sequence[Row], ratios_db: Sequence[float]) -> list[Table]:
    layout = _of_detectors(run, rows) if run.is_detector else _of_classifiers(run)
    layout["noise"] = (
        f"Accuracy on the {run.part} set with white noise added, by signal-to-noise ratio.",
        [Column(f"Accuracy at {own:g} dB", f"accuracy at {own:g} dB") for own in ratios_db],
    )
    layout["costs"] = (
        "The time that one run takes to fit."
        if run.is_detector
        else "The size of each network, and its cost for one example without the front end.",
        [
            Column("Parameters", "parameters", ",d", "lowest"),
            Column("Multiply-adds", "multiply_adds", ",d", "lowest"),
            Column("Latency (ms)", "latency_ms", ".2f", "lowest"),
            Column("Fitting time (s)", "fit_s", ".1f", "lowest"),
        ],
    )
    return [table for name, own in layout.items() for table in _tables(name, *own, rows)]
