"""The `predict` command's work: many files into a CSV file, with verdicts, events and pictures."""

import collections
import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from uatr_jax import files, tables
from uatr_jax.console import count, progress, say
from uatr_jax.errors import FileError, UatrError
from uatr_jax.inference import events
from uatr_jax.inference.findings import Finding, Input, Options
from uatr_jax.inference.journal import Journal
from uatr_jax.inference.model import Model, find_inputs, listing


@dataclasses.dataclass(frozen=True)
class Extras:
    """Folders for what is written file by file."""

    events: Path | None = None
    pictures: Path | None = None
    least_confidence: float = 0.0


def _unique_names(inputs: Sequence[Input]) -> dict[Path, Path]:
    """Namesakes from different folders go by their whole paths."""
    uses = collections.Counter(str(one.relative).casefold() for one in inputs)
    return {
        path: relative if uses[str(relative).casefold()] == 1 else Path(*path.resolve().parts[1:])
        for path, relative in inputs
    }


def _write_extras(
    predictor: Any, finding: Finding, name: Path, options: Options, extras: Extras
) -> None:
    def place(folder: Path, suffix: str) -> Path:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        return folder / f"{name}{suffix}"

    path, audio = finding.input.path, predictor.medium == "audio"
    if extras.events:
        merged = events.merge(finding, extras.least_confidence)
        raven = place(extras.events, ".selections.txt")
        events.write_raven(
            raven, merged, path.name, predictor.channel(options), predictor.card.band[0]
        )
        events.write_audacity(place(extras.events, ".labels.txt"), merged)
    if not extras.pictures:
        return
    from uatr_jax.reporting import predictions  # Slow to import.

    if audio:
        predictions.draw_timeline(
            *(
                place(extras.pictures, ".png"),
                path,
                predictor.card.reading["sample_rate"],
                predictor.channel(options),
            ),
            *(finding.places, finding.scores, finding.confidence == 0, predictor.classes),
        )
    else:
        captions = [
            f"{label} {score:.2f}"
            for label, score in zip(finding.labels, finding.confidence, strict=True)
        ]
        predictions.draw_boxes(place(extras.pictures, ".png"), path, finding.places, captions)


def _check(model: Model, output: Path, extras: Extras) -> None:
    model.check_output(output, ".csv")
    if extras.events and model.medium != "audio":
        raise UatrError("--events is for recordings, and this run takes images.")
    if not 0 <= extras.least_confidence <= 1:
        raise UatrError(f"--min-confidence must be from 0 to 1 (got {extras.least_confidence}).")


def scan(
    model: Model,
    paths: Sequence[str],
    output: Path,
    options: Options,
    extras: Extras,
    overwrite: bool,
) -> None:
    """Goes on past bad files, and raises at the end if there were any."""
    _check(model, output, extras)
    inputs = find_inputs(paths, model.medium, avoiding=[extras.pictures] if extras.pictures else [])
    names, stamps, predictor = _unique_names(inputs), {}, model.predictor
    for one in inputs:
        with contextlib.suppress(FileError):  # It is reported when it is read.
            stamps[str(one.path)] = files.stamp(one.path)[
                :2
            ]  # A copy that keeps its date is the same.
    settings = {"run": model.run.model_fingerprint(), **dict(options)}
    settings |= {f"choice of {key}": str(value) for key, value in vars(extras).items()}
    by_file = output.with_suffix(".files.csv")
    if by_file.exists() and not output.exists() and not overwrite:
        raise UatrError(
            f"{by_file} exists, and was left as it is. Choose another --output, or add --overwrite."
        )
    journal, failures = Journal(output, predictor.columns(options)), {}
    with journal.open(settings, [str(Path(path)) for path in paths], stamps, overwrite):
        left = [one for one in inputs if str(one.path) not in journal.done]
        if finished := len(inputs) - len(left):
            say(f"Resuming after {count(finished, 'file')}.")
        findings = predictor.examine(left, options)
        for finding in progress(
            "Scanning", findings, total=len(inputs), initial=finished, unit="file"
        ):
            if finding.error:
                failures[finding.name] = finding.error
                continue
            _write_extras(predictor, finding, names[finding.input.path], options, extras)
            rows, stamp = tables.as_text(predictor.rows(finding)), stamps.get(finding.name, [])
            journal.add(finding.name, stamp, rows, predictor.verdict(finding), finding.flags)

        flagged = {name: "; ".join(done.flags) for name, done in journal.done.items() if done.flags}
        blank = [""] * len(predictor.verdict_columns)
        verdicts = [
            [name, *done.verdict, flagged.get(name, "")] for name, done in journal.done.items()
        ]
        verdicts += [[name, *blank, f"unreadable: {cause}"] for name, cause in failures.items()]
        tables.write_table(by_file, ["file", *predictor.verdict_columns, "flags"], verdicts)
    if flagged:
        say(listing("Flagged", flagged))
    say(f"Scored {count(len(journal.done), 'file')}: {output}\nA verdict for each: {by_file}")
    if failures:
        raise UatrError(listing("Could not read", failures))
