"""The `report` command's work: run folders into tables and plots."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from uatr_jax.console import count, progress, say
from uatr_jax.errors import UatrError, unknown_choice
from uatr_jax.reporting import comparison_figures
from uatr_jax.reporting.document import Document, Section, Table
from uatr_jax.runs import RunDir, find_runs
from uatr_jax.studies import tallies
from uatr_jax.studies.collection import Run, Variant, comparisons

Row = dict[str, Any]

METHOD = (
    "A figure is the mean over draws of the split, with the folds of a draw pooled; ± is the "
    "standard deviation of single runs. Intervals are 95%, from resampling groups and draws, and "
    "are blank where there are too few groups. A difference is from the first row, on the same "
    "examples. Costs are the network's alone, for one example."
)


def _mean_scores(draws: Iterable[pd.DataFrame]) -> Row:
    return (
        pd.DataFrame(tallies.scores(tallies.total(own)) for own in draws)
        .astype(float)
        .mean()
        .to_dict()
    )


def _scores(variant: Variant, reference: Variant) -> Row:
    draws, first = variant.pooled(), variant.first
    row = {"variant": variant.name, "runs": len(variant.runs), **_mean_scores(draws.values())}
    single = pd.DataFrame(_mean_scores([run.by_group]) for run in variant.runs)
    row |= {f"{name}_sd": single[name].std() for name in ("accuracy", "f1")}
    if tallies.has_enough_groups(list(draws.values())):
        for name in ("accuracy", "f1"):
            resamples = tallies.resampled(list(draws.values()), name)
            row[f"{name}_low"], row[f"{name}_high"] = tallies.interval(resamples)
    if variant is not reference and (shared := variant.shared_draws(reference)):
        ours, theirs = ([pooled[key] for key in shared] for pooled in (draws, reference.pooled()))
        row["f1_difference"] = _mean_scores(ours)["f1"] - _mean_scores(theirs)["f1"]
        if tallies.has_enough_groups(ours):
            gaps = tallies.resampled(ours, "f1") - tallies.resampled(theirs, "f1")
            row["f1_difference_low"], row["f1_difference_high"] = tallies.interval(gaps)
    if first.is_detector:
        row = {key: value for key, value in row.items() if not key.startswith("accuracy")}
        row["ap50"] = np.mean([run.result[run.part]["ap50"] for run in variant.runs])
        row["fit_s"] = np.mean([run.result["fit_seconds"] for run in variant.runs])
        return row
    if first.result.get("example", "clip") == "clip":
        row["recording_accuracy"] = _mean_scores(variant.pooled("by_recording").values())[
            "accuracy"
        ]
    each = pd.DataFrame(tallies.by_class(tallies.total(own))["f1"] for own in draws.values()).mean()
    row |= {f"f1 of {name}": value for name, value in zip(first.classes, each, strict=True)}
    return row | {"parameters": first.result["num_params"]}


def _costs(run: Run, latency: bool, known: dict[str, Row]) -> Row:
    from uatr_jax import runtime
    from uatr_jax.inference.network import untrained
    from uatr_jax.studies import cost

    key = json.dumps([run.config["model"], run.config["frontend"], run.data.clip_s, run.classes])
    if key not in known:
        runtime.cache_compilations()
        try:
            settings, frontend, network = untrained(run.folder)
        except UatrError as error:
            say(f"Costs are left blank: {error}")
            return known.setdefault(key, {})
        shape = frontend.output_shape(frontend.input_shape(settings.data))
        known[key] = {"multiply_adds": cost.multiply_adds(network, shape)}
        known[key] |= {"latency_ms": cost.latency_ms(network, shape)} if latency else {}
    return known[key]


def _unlike_paper(run: Run) -> list[str]:
    """The ways in which a run's data and protocol differ from its paper's."""
    paper, data = run.place["protocol"], run.data
    if run.result["dataset"] != paper["dataset"]:
        return [f"are on {run.result['dataset']} data"]
    share = 1 / data.folds if data.folds else data.fractions[2]
    recordings = run.split["source"].nunique()
    thinned = data.train_share < 1 or data.train_per_class
    ways = {
        "are scored on validation": run.part != "test",
        "are not split by clip": data.split != "clip",
        f"have {len(run.classes)} classes": len(run.classes) != paper["classes"],
        f"have {recordings} recordings": abs(recordings / paper["recordings"] - 1)
        > (0.3 if thinned else 0.05),
        f"have clips of {data.clip_s:g} s": data.clip_s != paper["clip_s"],
        f"test on {share:.0%}": abs(share - paper["test_share"]) > 0.01,
        "change the method": any(
            key.startswith(("model.", "frontend.", "loss.", "data.train_", "train.start_from"))
            for key in run.place["overrides"]
        ),
    }
    return [way for way, differs in ways.items() if differs]


def _notes(variants: Sequence[Variant]) -> Iterator[str]:
    run = variants[0].first
    data, result = run.data, run.result
    if result["simulated"]:
        yield "SIMULATED data: these figures say nothing about real targets."
    how = f"{data.folds} folds" if data.folds else ":".join(f"{100 * s:g}" for s in data.fractions)
    scored = pd.concat(one.split[one.split["part"] == one.part] for one in variants[0].runs)
    examples = count(
        len(scored.drop_duplicates(["source", "start_s"])), result.get("example", "clip")
    )
    yield (
        (
            f"{result['dataset']}, split by {data.split} ({how})"
            if data.split in ("group", "recording", "clip")
            else f"{result['dataset']}, split as in {Path(data.split).name}"
        )
        + (f", selection {data.selection}" * (data.selection != "all"))
        + f". The {run.part} parts hold {examples} of {count(scored['group'].nunique(), 'group')}."
    )
    if any(one.result["leaks"] for variant in variants for one in variant.runs):
        yield "LEAKING: groups are in more than one part, so these figures flatter every variant."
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


def _in_noise(variant: Variant) -> dict[float, float]:
    """Accuracy at each ratio, with the folds of each draw pooled."""
    by_draw: list[dict[float, float]] = []
    for runs in variant.draws.values():
        by_draw.append({})
        for levels in zip(*(run.result.get("noise", ()) for run in runs), strict=True):
            confusion = sum(np.array(level[runs[0].part]["confusion"]) for level in levels)
            by_draw[-1][levels[0]["snr_db"]] = np.trace(confusion) / np.sum(confusion)
    return pd.DataFrame(by_draw).mean().to_dict()


def _section(variants: Sequence[Variant], rows: list[Row]) -> Section:
    first, notes = variants[0].first, list(_notes(variants))
    for variant, row in zip(variants, rows, strict=True):
        if (place := variant.first.place).get("paper") is None or not place["protocol"]:
            continue
        if not (ways := _unlike_paper(variant.first)):
            row["paper_accuracy"] = place["paper"]
        elif not notes[-1].startswith("The paper's"):
            notes.append(
                f"The paper's figures are for all of {place['protocol']['dataset']}, split by "
                f"clip. They are left out, because these runs {' and '.join(ways)}."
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
    noisy = {variant.name: _in_noise(variant) for variant in variants}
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


def _find(folders: Sequence[Path]) -> list[RunDir]:
    for folder in folders:
        if not folder.is_dir():
            raise UatrError(f"{folder} is not a folder.")
    return list(
        {run.path.resolve(): run for folder in folders for run in find_runs(folder)}.values()
    )


def summarise(
    folders: Iterable[str | os.PathLike[str]] | str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    *,
    part: str = "test",
    latency: bool = True,
) -> Document:
    """Writes `report.html`, `.md`, `.csv` and `.tex`, and the plots."""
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
            runs.append(run := Run(folder, part))
            run.by_group  # noqa: B018 (a damaged table is found here)
        except (UatrError, OSError) as error:
            runs = [run for run in runs if run.folder is not folder]
            cause = str(error).replace(str(folder.path), folder.path.name)
            left_out.append(["/".join(folder.path.parts[-3:]), cause])
    if not runs:
        causes = "".join(f"\n  {name}: {cause}" for name, cause in left_out[:5])
        raise UatrError(f"There is no finished run in {', '.join(map(str, given))}.{causes}")

    sections, figures, known = [], [], dict[str, Row]()
    for variants in comparisons(runs):
        rows = [
            _scores(one, variants[0])
            | ({} if one.first.is_detector else _costs(one.first, latency, known))
            for one in progress("Scoring", variants)
        ]
        sections.append(section := _section(variants, rows))
        first = variants[0].first
        about = {"table": len(sections), "title": section.title, "part": part}
        about |= {key: first.result[key] for key in ("dataset", "simulated", "split", "leaks")}
        figures += [about | row for row in rows]
    if left_out:
        sections.append(Section("Left out", [], [Table(["Run", "Why"], left_out, numeric=False)]))
    timed = ""
    if any("latency_ms" in row for row in figures):
        import jax

        timed = f" Latency was timed for this report, on: {jax.local_devices()[0].device_kind}."
    document = Document(f"Results on the {part} part", METHOD + timed, sections, figures)
    document.write(Path(output).expanduser() if output else given[0] / "report", "report")
    return document
