"""Lays one comparison out as notes, tables and plots."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from uatr_jax.data.splits import KEYS
from uatr_jax.process.console import count
from uatr_jax.reporting.document import Section
from uatr_jax.reporting.style import style
from uatr_jax.studies.compare.collection import Variant, leakage_of, title_of
from uatr_jax.studies.compare.figures import figures
from uatr_jax.studies.compare.rows import Row, in_noise, unlike_paper
from uatr_jax.studies.compare.tables import tables


def _data(variants: Sequence[Variant]) -> str:
    data = variants[0].first.data
    how = f"{data.folds} folds" if data.folds else ":".join(f"{100 * s:g}" for s in data.fractions)
    split = f"by {data.split} ({how})" if data.split in KEYS else f"as in {Path(data.split).name}"
    name = title_of(variants) + f" ({data.selection})" * (data.selection != "all")
    return f"Data: {name}, split {split}."


def _provenance(variants: Sequence[Variant]) -> str:
    leaks = leakage_of([run for variant in variants for run in variant.runs])["leaks"]
    faults = {
        "The data are SIMULATED.": variants[0].first.result["simulated"],
        "The split is LEAKING.": leaks,
        "Leakage is unverified.": leaks is None,
        "Some folds are missing.": any(variant.lacks_folds for variant in variants),
    }
    return " ".join([_data(variants), *(text for text, holds in faults.items() if holds)])


def _notes(variants: Sequence[Variant]) -> Iterator[str]:
    run = variants[0].first
    if run.result["simulated"]:
        yield "SIMULATED data: these figures say nothing about real targets."
    scored = pd.concat(one.scored for one in variants[0].runs)
    examples = count(len(scored.drop_duplicates(["source", "start_s"])), run.result["example"])
    groups = count(scored["group"].nunique(), "group")
    sets = "sets hold" if len(variants[0].runs) > 1 else "set holds"
    yield f"{_data(variants)} The {run.part} {sets} {examples} of {groups}."
    leakage = leakage_of([one for variant in variants for one in variant.runs])
    if leakage["leaks"]:
        yield "LEAKING: the split cuts through groups, so these figures flatter every variant."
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


@style()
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
    noisy = {variant.name: in_noise(variant) for variant in variants}
    for row, own in zip(rows, noisy.values(), strict=True):
        row |= {f"accuracy at {ratio:g} dB": value for ratio, value in own.mean().items()}
    ratios = sorted({ratio for own in noisy.values() for ratio in own}, reverse=True)
    drawn = list(figures(variants, rows, noisy))
    return Section(
        first.place.get("title") or f"Runs on {title_of(variants)}",
        notes,
        tables(first, rows, ratios),
        figures={name: figure for name, figure, _ in drawn},
        captions={name: caption for name, _, caption in drawn},
        name=first.place.get("sweep") or title_of(variants),
        provenance=_provenance(variants),
    )
