"""The `predict` command's work: many files into a CSV file, with verdicts, events and pictures."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from uatr_jax import files, media, tables
from uatr_jax.console import count, progress, say
from uatr_jax.errors import FileError, UatrError
from uatr_jax.inference import timestamps
from uatr_jax.inference.extras import Extras, ExtrasWriter
from uatr_jax.inference.findings import Input, Options, Predictor
from uatr_jax.inference.inputs import describe_passed_over, find_inputs
from uatr_jax.inference.journal import Done, Journal
from uatr_jax.inference.model import Model, listing
from uatr_jax.outputs import Kept, Outputs
from uatr_jax.threads import map_ahead

_UNREADABLE = "unreadable: "


def _check(model: Model, output: Path, extras: Extras) -> None:
    model.check_output(output, ".csv")
    if extras.events and model.medium != "audio":
        raise UatrError("--events is for recordings, and this run takes images.")
    if not 0 <= extras.least_confidence <= 1:
        raise UatrError(f"--min-confidence must be from 0 to 1 (got {extras.least_confidence}).")


def _stamp(path: Path) -> list[int]:
    try:
        return [*files.stamp(path), files.checksum(path)]
    except (FileError, OSError):  # It is reported when it is read.
        return []


def _stamp_if_unchanged(done: Done, medium: str) -> list[int] | None:
    """A file is read again only if its times differ, and a copy of it is the same file."""
    path = Path(done.name)
    with contextlib.suppress(FileError):
        if (now := files.stamp(path)) == done.stamp[:3]:
            return done.stamp
        if len(done.stamp) > 2:
            same_size = now[0] == done.stamp[0]
            return new if same_size and (new := _stamp(path))[3:] == done.stamp[3:] else None
        # A scan that kept no checksum also believed a recording's header, and missed its pauses.
        if now[:2] == done.stamp and not (medium == "audio" and _is_flagged(path)):
            return _stamp(path)
    return None


def _is_flagged(recording: Path) -> bool:
    with media.open_audio(recording) as audio:
        return bool(audio.flags or timestamps.clock_times(recording, [], None)[1])


def _verdicts(predictor: Predictor, done: Iterable[Done], failures: Mapping[str, str]) -> str:
    blank = [""] * len(predictor.verdict_columns)
    rows = [["file", *predictor.verdict_columns, "flags"]]
    rows += [[one.name, *one.verdict, "; ".join(one.flags)] for one in done]
    rows += [[name, *blank, cause] for name, cause in failures.items()]
    return tables.as_text(rows)


def _check_verdicts(
    folder: Outputs, by_file: Path, predictor: Predictor, earlier: Sequence[Done]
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
    stamps = map_ahead(_stamp, [one.path for one in left], workers=1)
    findings = zip(stamps, predictor.examine(left, options), strict=True)
    for stamp, finding in progress(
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
    inputs, passed_over = find_inputs(
        paths, model.medium, [extras.pictures] if extras.pictures else []
    )
    predictor, asked = model.predictor, [str(Path(path)) for path in paths]
    settings = {"run": model.run.model_fingerprint(), **dict(options)}
    settings |= {f"choice of {key}": str(value) for key, value in vars(extras).items()}
    journal, by_file = Journal(output, predictor.columns(options)), output.with_suffix(".files.csv")
    with journal.lock():
        earlier = [] if overwrite else journal.read(settings, asked)
        folder = Outputs(output.parent, overwrite)
        _check_verdicts(folder, by_file, predictor, earlier)
        present = {str(one.path) for one in inputs}
        unchanged = {
            done.name: stamp
            for done in progress("Checking", earlier, unit="file")
            if done.name in present and (stamp := _stamp_if_unchanged(done, model.medium))
        }
        left = [one for one in inputs if str(one.path) not in unchanged]
        writer = ExtrasWriter(predictor, inputs, options, extras, overwrite)
        writer.refuse_edits(left)
        with journal.open(settings, asked, unchanged, present):
            failures = _score(predictor, left, options, journal, writer)
        folder.write_text(by_file, _verdicts(predictor, journal.done.values(), failures))
    _report(journal, by_file, describe_passed_over(passed_over, model.medium))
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
