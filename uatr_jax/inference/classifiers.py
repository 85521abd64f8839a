"""Runs a classifier over recordings, window by window, or over images or ready-made features."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from uatr_jax.confidence.band import Band
from uatr_jax.data import label_sets
from uatr_jax.errors import FileError
from uatr_jax.inference import timestamps
from uatr_jax.inference.findings import (
    UNKNOWN,
    Finding,
    Input,
    Options,
    Predictor,
    cautions,
    rounded,
    unknown_label,
)
from uatr_jax.inference.scorer import BATCHES_AT_ONCE, Scored, Scorer
from uatr_jax.io import audio, images
from uatr_jax.metrics import decided
from uatr_jax.process.console import progress
from uatr_jax.process.threads import map_ahead
from uatr_jax.runs import RunDir

# Windows between looks at a recording's band.
BAND_INTERVAL = 32


@dataclasses.dataclass
class _Job:
    """A file whose examples are on their way through the network."""

    finding: Finding
    places: list[tuple[float, ...]] = dataclasses.field(default_factory=list)
    results: list[tuple[list[float], float]] = dataclasses.field(default_factory=list)


_Item = tuple[_Job, np.ndarray | None]
"""An example of a file, or None after its last."""


def _batches(items: Iterable[_Item], size: int) -> Iterator[list[_Item]]:
    """Short files share a batch."""
    batch, examples = list[_Item](), 0
    for item in items:
        if examples == size and item[1] is not None:
            yield batch
            batch, examples = [], 0
        batch.append(item)
        examples += item[1] is not None
    yield batch


class ClassifierPredictor(Predictor):
    def __init__(self, run: RunDir, precision: str | None = None) -> None:
        self.scorer = Scorer(run, precision)
        self.card = card = self.scorer.card
        self.medium, self.reading, self.classes = card.medium, card.reading, card.classes
        self.cautions = cautions(card.simulated, card.calibrated)
        self.unknown_label = unknown_label(self.classes)
        self.literal = run.config()["data"]["literal"]
        if self.unknown_label != UNKNOWN:
            self.cautions.append(
                f"This run has a class named {UNKNOWN!r}, so input unlike its training data is "
                f"labelled {self.unknown_label!r}."
            )
        self._score_columns = ["label", "confidence", *(f"p_{name}" for name in self.classes)]
        self.verdict_columns = [*self._score_columns, "unknown_share"]

    def _columns(self, options: Options, between: list[str]) -> list[str]:
        seconds = ["start_s", "end_s"] if self.medium == "audio" else []
        times = ["start_time", "end_time"] if options.timestamp_format else []
        return ["file", *seconds, *between, *times]

    def _row(self, finding: Finding, index: int, between: list[Any]) -> list[Any]:
        times = finding.times[index] if finding.times else ()
        return [finding.name, *rounded(finding.places[index]), *between, *times]

    def columns(self, options: Options) -> list[str]:
        return self._columns(options, self._score_columns)

    def rows(self, finding: Finding) -> Iterator[list[Any]]:
        for index, label in enumerate(finding.labels):
            scores = rounded(np.append(finding.confidence[index], finding.scores[index]))
            yield self._row(finding, index, [label, *scores])

    def place_columns(self, options: Options) -> list[str]:
        """Those of `columns` that say which file, and where in it."""
        return self._columns(options, [])

    def place_rows(self, finding: Finding) -> Iterator[list[Any]]:
        return (self._row(finding, index, []) for index in range(len(finding.places)))

    def verdict(self, finding: Finding) -> list[Any]:
        """From the mean scores of the known windows, unless most are unknown.

        With several labels it takes each class's highest score, so that one passing is enough.
        """
        known = finding.confidence > 0
        scores = finding.scores[known if known.any() else ~known]
        if self.card.multi_label:
            pooled, is_unknown = scores.max(0), not known.any()
        else:
            pooled, is_unknown = scores.mean(0, float), known.mean() < 0.5
        [label], confidence = self._decide(pooled[None], np.array([is_unknown]))
        return [label, *rounded(np.hstack([confidence, pooled, 1 - known.mean()]))]

    def _decide(self, scores: np.ndarray, unknown: np.ndarray) -> tuple[list[str], np.ndarray]:
        """With several labels, the confidence is that of the class that is most in doubt."""
        chosen = decided(scores, self.card.multi_label)
        if self.card.multi_label:
            labels = np.array(label_sets.as_cells(chosen, self.classes))
            confidence = np.maximum(scores, 1 - scores).min(1)
        else:
            labels, confidence = np.array(self.classes)[chosen], scores.max(1)
        labels = np.where(unknown, self.unknown_label, labels)
        return labels.tolist(), np.where(unknown, 0, confidence)

    def channel(self, options: Options) -> int | None:
        return self.card.channel if options.channel is None else options.channel

    def _windows(self, job: _Job, options: Options, bar: Any) -> Iterator[np.ndarray]:
        [length], rate = self.card.input_shape, self.reading["sample_rate"]
        hop = max(round(options.hop_s * rate), 1) if options.hop_s else length
        band, lacks = Band(*map(np.asarray, self.card.band or ())), []
        one = job.finding.input
        with one.open_sound(rate, self.channel(options)) as sound:
            for start, stop, window in audio.covering_windows(sound.blocks, length, hop):
                if len(job.places) % BAND_INTERVAL == 0:
                    lacks.append(band.lack(window, rate, sound.file_rate))
                job.places.append((start / rate, stop / rate))
                bar.update()
                yield window
        job.finding.flags += sound.flags
        if stop - start < length:
            job.finding.flags.append(
                f"shorter than a window of {length / rate:g} s, so repeated to fill one"
            )
        if 2 * len(found := list(filter(None, lacks))) > len(lacks):
            job.finding.flags.append(found[0])
        if one.data is None:
            job.finding.times, flags = timestamps.clock_times(
                one.path, job.places, options.timestamp_format
            )
            job.finding.flags += flags

    def _from_recordings(self, inputs: Iterable[Input], options: Options) -> Iterator[_Item]:
        with progress("Scoring", unit="window") as bar:
            for job in (_Job(Finding(one)) for one in inputs):
                try:
                    yield from ((job, window) for window in self._windows(job, options, bar))
                except FileError as error:
                    job.finding.error = error.cause
                yield job, None

    def _from_images(self, inputs: Iterable[Input]) -> Iterator[_Item]:
        def read(one: Input) -> list[_Item]:
            job = _Job(Finding(one), [()])
            try:
                return [(job, self.crop(one.read_image(self.literal))), (job, None)]
            except FileError as error:
                job.finding.error = error.cause
                return [(job, None)]

        return (item for items in map_ahead(read, inputs) for item in items)

    def _from_features(self, inputs: Iterable[Input]) -> Iterator[_Item]:
        for one in inputs:
            job = _Job(Finding(one), [()])
            if np.isfinite(one.data).all():
                yield job, one.data
            else:
                job.finding.error = "NaN or infinite values"
            yield job, None

    def crop(self, picture: images.Picture, box: images.Box | None = None) -> np.ndarray:
        size, keep_aspect = self.reading["image_size"], self.reading["keep_aspect"]
        if box is not None:
            box = picture.around(box, self.reading.get("margin", 0.0))
        return images.to_unit(picture.levels(size, box, keep_aspect))

    def _items(self, inputs: Iterable[Input], options: Options) -> Iterator[_Item]:
        if self.medium == "audio":
            return self._from_recordings(inputs, options)
        return self._from_images(inputs) if self.medium == "image" else self._from_features(inputs)

    def examine(
        self, inputs: Iterable[Input], options: Options, embed: bool = False
    ) -> Iterator[Finding]:
        def score(batch: list[_Item]) -> tuple[list[_Item], Scored]:
            return batch, self.scorer([example for _, example in batch if example is not None])

        batches = _batches(self._items(inputs, options), self.scorer.batch_size)
        for batch, scored in map_ahead(score, batches, BATCHES_AT_ONCE):
            results = zip(*scored, strict=True)
            for job, example in batch:
                if example is None:
                    yield self._finish(job, options)
                    continue
                # As lists and bytes: small arrays that outlive a batch would pin it in the heap.
                scores, novelty, embedding = next(results)
                job.results.append((scores.tolist(), float(novelty)))
                if embed:
                    job.finding.embeddings += embedding.tobytes()

    def _finish(self, job: _Job, options: Options) -> Finding:
        finding = job.finding
        if finding.error:
            return finding
        finding.scores, novelty = map(np.array, zip(*job.results, strict=True))
        if not np.isfinite(finding.scores).all():
            return Finding(finding.input, "the model's scores for it are not finite")
        finding.places = np.array(job.places)
        finding.labels, finding.confidence = self._decide(
            finding.scores, options.unknown & (novelty > 1)
        )
        return finding
