"""The `predict` command's work: many files into a CSV file, with verdicts, events and pictures."""

import contextlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from uatr_jax import runtime
from uatr_jax.errors import UatrError
from uatr_jax.inference.extras import Extras, ExtrasWriter
from uatr_jax.inference.findings import Input, Options, Predictor
from uatr_jax.inference.inputs import describe_passed_over, find_inputs
from uatr_jax.inference.journal import Done, Journal
from uatr_jax.inference.model import Model
from uatr_jax.inference.notes import listing
from uatr_jax.inference.stamps import examine_and_stamp, stamp_if_unchanged
from uatr_jax.io import tables
from uatr_jax.io.outputs import Kept, OutputFolder
from uatr_jax.process.console import count, progress, say

_UNREADABLE = "unreadable: "


class Coco(NamedTuple):
    """Where a detector's boxes go as COCO results."""

    output: Path
    ids_from: Path | None = None
    """An annotation file, whose ids of images and categories they then have."""


def _check(model: Model, output: Path, extras: Extras) -> None:
    model.check_output(output, ".csv")
    if extras.events and model.medium == "image":
        raise UatrError("--events is for recordings, and this run takes images.")
    if not 0 <= extras.least_confidence <= 1:
        raise UatrError(f"--min-confidence must be from 0 to 1 (got {extras.least_confidence}).")


def _verdicts(predictor: Predictor, done: Iterable[Done], failures: Mapping[str, str]) -> str:
    blank = [""] * len(predictor.verdict_columns)
    rows = [["file", *predictor.verdict_columns, "flags"]]
    rows += [[one.name, *one.verdict, "; ".join(one.flags)] for one in done]
    rows += [[name, *blank, cause] for name, cause in failures.items()]
    return tables.as_text(rows)


def _check_verdicts(
    folder: OutputFolder, by_file: Path, predictor: Predictor, earlier: Sequence[Done]
) -> None:
    """Without a record of the file, the journal shows whether it is as a scan wrote it."""
    if earlier and by_file.is_file() and not folder.knows(by_file):
        failed = b"," * (len(predictor.verdict_columns) + 1)
        marks = [failed + quote + _UNREADABLE.encode() for quote in (b"", b'"')]
        lines = by_file.read_bytes().splitlines(keepends=True)
        scored = b"".join(line for line in lines if not any(mark in line for mark in marks))
        if _verdicts(predictor, earlier, {}).encode().startswith(scored):
            folder.record(by_file)
    folder.check(by_file)


def _score(
    predictor: Predictor,
    left: Sequence[Input],
    options: Options,
    journal: Journal,
    writer: ExtrasWriter,
) -> dict[str, str]:
    """Adds each file to the journal, and gives the cause for each that it could not."""
    finished, failures = len(journal.done), {}
    if finished:
        say(f"Resuming after {count(finished, 'file')}.")
    findings = examine_and_stamp(predictor, left, options)
    for finding, stamp in progress(
        "Scanning", findings, total=finished + len(left), initial=finished, unit="file"
    ):
        if finding.error:
            failures[finding.name] = _UNREADABLE + finding.error
            continue
        try:
            writer.write(finding)
        except Kept as kept:
            failures[finding.name] = str(kept)
            continue
        rows = tables.as_text(predictor.rows(finding))
        journal.add(finding.name, stamp, rows, predictor.verdict(finding), finding.flags)
    return failures


@contextlib.contextmanager
def _also_as_coco(
    model: Model, inputs: Sequence[Input], scanned: Path, coco: Coco, overwrite: bool
) -> Iterator[None]:
    """Refuses what it can first. Afterwards it converts the whole CSV file, resumed or not."""
    results = model.coco_ids([one.path for one in inputs], coco.ids_from)
    model.check_output(coco.output, ".json")
    if coco.ids_from and coco.output.resolve() == coco.ids_from.resolve():
        raise UatrError(f"{coco.output} holds the annotations. Give --coco another file.")
    (folder := OutputFolder(coco.output.parent, overwrite)).check(coco.output)
    yield
    rows = [cells for _, cells in tables.read_rows(scanned, ",")[1:]]
    folder.write_text(coco.output, json.dumps(results.of(rows)) + "\n")
    say(f"COCO results: {coco.output}")


@runtime.library_call()
def scan(
    model: Model,
    paths: Sequence[str],
    output: Path,
    options: Options,
    extras: Extras,
    overwrite: bool,
    coco: Coco | None = None,
) -> None:
    """Goes on past bad files, and raises at the end if there were any."""
    _check(model, output, extras)
    inputs, passed_over = find_inputs(
        paths, model.medium, [extras.pictures] if extras.pictures else []
    )
    predictor, asked = model.predictor, [str(Path(path)) for path in paths]
    settings = {"run": model.run.model_fingerprint(), "precision": model.precision, **dict(options)}
    settings |= {f"choice of {key}": str(value) for key, value in vars(extras).items()}
    journal, by_file = Journal(output, predictor.columns(options)), output.with_suffix(".files.csv")
    converting = _also_as_coco(model, inputs, output, coco, overwrite) if coco else None
    with journal.lock(), converting or contextlib.nullcontext():
        earlier = [] if overwrite else journal.read(settings, asked)
        folder = OutputFolder(output.parent, overwrite)
        _check_verdicts(folder, by_file, predictor, earlier)
        present = {str(one.path) for one in inputs}
        unchanged = {
            done.name: stamp
            for done in progress("Checking", earlier, unit="file")
            if done.name in present and (stamp := stamp_if_unchanged(done, model.medium))
        }
        left = [one for one in inputs if str(one.path) not in unchanged]
        writer = ExtrasWriter(predictor, inputs, options, extras, overwrite)
        writer.refuse_edits(left)
        with journal.open(settings, asked, unchanged, present):
            failures = _score(predictor, left, options, journal, writer)
        folder.write_text(by_file, _verdicts(predictor, journal.done.values(), failures))
    _report(journal, by_file, describe_passed_over(passed_over, model.medium))
    for what, where in (("Events", extras.events), ("Pictures", extras.pictures)):
        if where:
            say(f"{what}: {where}")
    if failures:
        causes = {name: cause.removeprefix(_UNREADABLE) for name, cause in failures.items()}
        raise UatrError(listing("Could not score", causes))


def _report(journal: Journal, by_file: Path, passed_over: str) -> None:
    if passed_over:
        say(passed_over)
    if journal.gone:
        say(
            f"The rows of {count(len(journal.gone), 'file')} no longer there, such as "
            f"{journal.gone[0]}, were moved to {journal.gone_output}."
        )
    if flagged := {
        name: "; ".join(done.flags) for name, done in journal.done.items() if done.flags
    }:
        say(listing("Flagged", flagged))
    scored = count(len(journal.done), "file")
    say(f"Scored {scored}: {journal.output}\nA verdict for each: {by_file}")
