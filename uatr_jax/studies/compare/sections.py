"""Lays one comparison out as notes, tables and plots."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from uatr_jax.data.splits import KEYS
from uatr_jax.process.console import count
from uatr_jax.reporting import comparison_figures
from uatr_jax.reporting.document import Section, Table
from uatr_jax.studies.compare.collection import Variant, leakage_of
from uatr_jax.studies.compare.rows import Row, in_noise, unlike_paper


def _notes(variants: Sequence[Variant]) -> Iterator[str]:
    run = variants[0].first
    data, result = run.data, run.result
    if result["simulated"]:
        yield "SIMULATED data: these figures say nothing about real targets."
    how = f"{data.folds} folds" if data.folds else ":".join(f"{100 * s:g}" for s in data.fractions)
    scored = pd.concat(one.scored for one in variants[0].runs)
    examples = count(len(scored.drop_duplicates(["source", "start_s"])), result["example"])
    split = f"by {data.split} ({how})" if data.split in KEYS else f"as in {Path(data.split).name}"
    name = result["dataset"] + f" ({data.selection})" * (data.selection != "all")
    groups = count(scored["group"].nunique(), "group")
    yield f"{name}, split {split}. The {run.part} parts hold {examples} of {groups}."
    leakage = leakage_of([one for variant in variants for one in variant.runs])
    if leakage["leaks"]:
        yield "LEAKING: groups are in more than one part, so these figures flatter every variant."
    elif leakage["leaks"] is None:
        text = "Leakage is unverified: groups are unknown or were capped."
        if (share := leakage["near_twin_share"]) is not None:
            text += f" {share:.0%} of the test examples have a near twin in training."
        yield text
    changed = {
        f"{k}={v}" for one in variants for k, v in one.first.place.get("overrides", {}).items()
    }
    if changed := {text for text in changed if not text.startswith("data.")}:
        yield f"Changed from the config: {', '.join(sorted(changed))}."
    if short := [variant.name for variant in variants if variant.lacks_folds]:
        yield f"Some folds are missing from: {'; '.join(short)}."


def _cell(row: Row, key: str, form: str) -> str:
    def number(name: str) -> str:
        return "" if pd.isna(value := row.get(name)) else format(value, form)

    text = number(key)
    if text and (spread := number(f"{key}_sd")):
        text += f" ± {spread}"
    if key != "accuracy" and (low := number(f"{key}_low")):
        text += f" [{low}, {number(f'{key}_high')}]"
    return text


def _table(rows: Sequence[Row], columns: dict[str, tuple[str, str]]) -> Table:
    """`columns` has a key and a format under each heading. Empty ones are left out."""
    cells = {title: [_cell(row, *how) for row in rows] for title, how in columns.items()}
    cells = {"Variant": [row["variant"] for row in rows]} | {
        t: c for t, c in cells.items() if any(c)
    }
    return Table(list(cells), [list(row) for row in zip(*cells.values(), strict=True)])


def section(variants: Sequence[Variant], rows: list[Row]) -> Section:
    first, notes = variants[0].first, list(_notes(variants))
    for variant, row in zip(variants, rows, strict=True):
        if (place := variant.first.place).get("paper") is None or not place["protocol"]:
            continue
        if not (ways := unlike_paper(variant.first)):
            row["paper_accuracy"] = place["paper"]
        elif not notes[-1].startswith("The paper's"):
            notes.append(
                f"The paper's figures are for all of {place['protocol']['dataset']}, split by "
                f"clip. They are left out, because these runs {' and '.join(ways)}."
            )
    if any("map50" in row for row in rows):
        notes.append(
            "F1 and AP50 are for targets of any class. mAP is COCO's, over the classes for a "
            "detector that names its boxes. AP50 and mAP are means of the runs."
        )
    f1 = "F1" if first.is_detector else "Macro-F1"
    main = {
        "Runs": ("runs", "d"),
        "Accuracy": ("accuracy", ".3f"),
        "Paper": ("paper_accuracy", ".3f"),
    }
    main |= {f1: ("f1", ".3f"), "Difference": ("f1_difference", "+.3f")}
    main |= {"Accuracy by recording": ("recording_accuracy", ".3f")}
    more = {"Precision": ("precision", ".3f"), "Recall": ("recall", ".3f"), "AP50": ("ap50", ".3f")}
    more |= {f"F1 of {name}": (f"f1 of {name}", ".3f") for name in first.classes}
    more |= {"mAP50": ("map50", ".3f"), "mAP50-95": ("map50_95", ".3f")}
    more |= {"False alarms an empty scene": ("false_alarms_per_empty_scene", ".3f")}
    if first.is_detector:
        more |= {
            f"mAP50 of {name}": (f"map50 of {name}", ".3f") for name in first.result["classes"]
        }
    costs = {"Parameters": ("parameters", ",d"), "Multiply-adds": ("multiply_adds", ",d")}
    costs |= {"Latency (ms)": ("latency_ms", ".2f"), "Fitting (s)": ("fit_s", ".1f")}
    tables = [_table(rows, columns) for columns in (main, more, costs)]

    metric = "train_loss" if first.is_detector else "validation_macro_f1"
    curves = {
        variant.name: pd.DataFrame(row for run in variant.runs for row in run.folder.metrics())
        .groupby("epoch")[metric]
        .mean()
        .to_dict()
        for variant in variants
    }
    figures = {
        "scores": comparison_figures.intervals(rows, f1),
        "curves": comparison_figures.lines(curves, "epoch", metric.replace("_", " ")),
    }
    noisy = {variant.name: in_noise(variant) for variant in variants}
    if ratios := sorted({ratio for own in noisy.values() for ratio in own}, reverse=True):
        for row, own in zip(rows, noisy.values(), strict=True):
            row |= {f"accuracy at {ratio:g} dB": value for ratio, value in own.items()}
        tables.append(
            _table(
                rows, {f"Accuracy at {r:g} dB": (f"accuracy at {r:g} dB", ".3f") for r in ratios}
            )
        )
        figures["noise"] = comparison_figures.lines(noisy, "signal-to-noise ratio (dB)", "accuracy")
    return Section(
        first.place.get("title") or f"Runs on {first.result['dataset']}", notes, tables, figures
    )
