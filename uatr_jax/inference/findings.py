"""What a model is asked, and what it says of one file."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field, NonNegativeInt

from uatr_jax.config.fields import Tile
from uatr_jax.config.registry import Section
from uatr_jax.io import audio, images

UNKNOWN = "unknown"


class Options(Section):
    hop_s: Annotated[float, Field(ge=0.01, le=86_400)] | None = None
    """From one window to the next; by default a window's length."""
    channel: NonNegativeInt | None = None
    timestamp_format: str | None = None
    unknown: bool = True
    """Whether input far from anything in training is labelled `unknown`."""
    tile: Tile | None = None
    """For a detector; by default as its run has it."""
    min_score: Annotated[float, Field(ge=0, le=1)] | None = None
    """Of a detector's boxes; by default the threshold that its run chose."""


class Input(NamedTuple):
    """A file, or data in memory that go by the name in `path`."""

    path: Path
    relative: Path
    """Its place below the folder that was given, which names its events and its picture."""
    data: Any = None
    """`[frames, channels]` of sound at `sample_rate`, an image, or features."""
    sample_rate: Any = None

    def open_sound(
        self, rate: int, channel: int | None
    ) -> contextlib.AbstractContextManager[audio.Sound]:
        if self.data is None:
            return audio.open_sound(self.path, rate, channel)
        sound = audio.sound_of(self.data, self.path, self.sample_rate, rate, channel)
        return contextlib.nullcontext(sound)

    def read_image(self, literal: bool) -> images.Picture:
        if self.data is None:
            return images.read_image(self.path, literal)
        if not isinstance(self.data, np.ndarray):
            return images.picture_of(self.data, self.path, literal)
        return images.picture_of_array(self.data, self.path, literal)


@dataclasses.dataclass
class Finding:
    """Each array has a row for each window, image or box."""

    input: Input
    error: str | None = None
    flags: list[str] = dataclasses.field(default_factory=list)
    places: np.ndarray = dataclasses.field(default_factory=lambda: np.empty((0, 0)))
    """A start and an end in seconds, nothing, or a box in pixels."""
    labels: Sequence[str] = ()
    confidence: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0))
    scores: np.ndarray = dataclasses.field(default_factory=lambda: np.empty((0, 0)))
    times: Sequence[Sequence[str]] = ()
    """Dates and times of day, when they were asked for."""
    embeddings: bytearray = dataclasses.field(default_factory=bytearray)
    """Rows of float32, when they were asked for."""

    @property
    def name(self) -> str:
        return str(self.input.path)


class Predictor:
    """What `predict` needs of a classifier or a detector."""

    medium: str
    reading: dict[str, Any]
    """How a dataset is read for it: options of the dataset's builder."""
    literal: bool
    """As its run's `data.literal`."""
    classes: list[str]
    cautions: list[str]
    verdict_columns: list[str]

    def columns(self, options: Options) -> list[str]:
        raise NotImplementedError

    def examine(self, inputs: Iterable[Input], options: Options) -> Iterator[Finding]:
        """One finding for each input, in order. A bad file gives one with an `error`."""
        raise NotImplementedError

    def rows(self, finding: Finding) -> Iterator[list[Any]]:
        raise NotImplementedError

    def verdict(self, finding: Finding) -> list[Any]:
        raise NotImplementedError


def unknown_label(classes: Sequence[str]) -> str:
    """What input far from anything in training is called, which is never the name of a class."""
    label, taken = UNKNOWN, {name.casefold() for name in classes}
    while label in taken:
        label += " (rejected)"
    return label


def rounded(values: np.ndarray, digits: int = 6) -> Any:
    return np.asarray(values, float).round(digits).tolist()


def cautions(simulated: bool, calibrated: bool = True) -> list[str]:
    notes = {
        "This run was trained on SIMULATED data, and says nothing about real targets.": simulated,
        "This run has no confidence.npz, so its scores are not calibrated and only silence is "
        "'unknown'. Train it again to get one.": not calibrated,
    }
    return [note for note, applies in notes.items() if applies]
