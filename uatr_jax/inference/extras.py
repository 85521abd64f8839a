"""What a scan writes for each file when asked: its events and its picture."""

import collections
import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from uatr_jax.errors import UatrError, bullets
from uatr_jax.inference import events
from uatr_jax.inference.findings import Finding, Input, Options
from uatr_jax.io.outputs import OutputFolder

RAVEN, AUDACITY, PICTURE = ".selections.txt", ".labels.txt", ".png"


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
        one.path: one.relative
        if uses[str(one.relative).casefold()] == 1
        else Path(*one.path.resolve().parts[1:])
        for one in inputs
    }


class ExtrasWriter:
    def __init__(
        self,
        predictor: Any,
        inputs: Sequence[Input],
        options: Options,
        extras: Extras,
        overwrite: bool,
    ) -> None:
        self._predictor, self._options, self._extras = predictor, options, extras
        self._names, self._folders = _unique_names(inputs), dict[str, OutputFolder]()
        if extras.events:
            self._folders[RAVEN] = self._folders[AUDACITY] = OutputFolder(extras.events, overwrite)
        if extras.pictures:
            self._folders[PICTURE] = OutputFolder(extras.pictures, overwrite)

    def _target(self, one: Input, suffix: str) -> Path:
        return self._folders[suffix].folder / f"{self._names[one.path]}{suffix}"

    def refuse_edits(self, inputs: Sequence[Input]) -> None:
        """A file of unknown origin passes, since it may prove to hold what would be written."""
        edited = [
            str(target)
            for one in inputs
            for suffix, folder in self._folders.items()
            if folder.knows(target := self._target(one, suffix)) and folder.is_in_the_way(target)
        ]
        if edited:
            raise UatrError(
                f"This scan would replace files that have been edited:{bullets(edited)}\nThey "
                "were left as they are. Move them, choose another folder, or add --overwrite."
            )

    def _writing(self, finding: Finding, suffix: str) -> contextlib.AbstractContextManager[Path]:
        same = events.same_selections if suffix == RAVEN else bytes.__eq__
        return self._folders[suffix].writing(self._target(finding.input, suffix), same)

    def write(self, finding: Finding) -> None:
        """Raises `Kept` rather than replace an edit."""
        if self._extras.events:
            self._write_events(finding)
        if self._extras.pictures:
            with self._writing(finding, PICTURE) as partial:
                self._draw(finding, partial)

    def _write_events(self, finding: Finding) -> None:
        card = self._predictor.card
        merged = events.merge(
            finding, card.classes, card.multi_label, self._extras.least_confidence
        )
        channel, top_hz = self._predictor.channel(self._options), card.band[0]
        raven = events.raven_table(merged, finding.input.path.name, channel, top_hz)
        with self._writing(finding, RAVEN) as partial:
            partial.write_text(raven, encoding="utf-8")
        with self._writing(finding, AUDACITY) as partial:
            partial.write_text(events.audacity_labels(merged), encoding="utf-8")

    def _draw(self, finding: Finding, target: Path) -> None:
        from uatr_jax.reporting import boxes, predictions  # Slow to import.

        predictor, path = self._predictor, finding.input.path
        if predictor.medium == "audio":
            predictions.draw_timeline(
                target,
                path,
                rate=predictor.card.reading["sample_rate"],
                channel=predictor.channel(self._options),
                spans=finding.places,
                scores=finding.scores,
                unknown=finding.confidence == 0,
                classes=predictor.classes,
                unknown_label=predictor.unknown_label,
            )
        else:
            captions = [
                f"{label} {score:.2f}"
                for label, score in zip(finding.labels, finding.confidence, strict=True)
            ]
            picture = finding.input.read_image(predictor.literal)
            boxes.draw_boxes(target, picture, finding.places, captions)
