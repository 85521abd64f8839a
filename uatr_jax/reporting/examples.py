"""The test examples that a classifier's report shows: one of each class, and the worst errors."""

import io
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import soundfile
import soxr

from uatr_jax import frontends
from uatr_jax.config.data import ARRAYS
from uatr_jax.errors import UatrError
from uatr_jax.io.tables import label_names
from uatr_jax.reporting.panels import Painter, Panel
from uatr_jax.reporting.style import data_uri
from uatr_jax.runs import Errors, RunDir, Samples

# The sample rates that every browser plays.
PLAYABLE_HZ = 8000, 48_000


class Mistake(NamedTuple):
    verdict: str
    score: str
    place: str
    is_wrong: bool
    is_mapped: bool
    panels: list[Panel]
    sound: np.ndarray
    sample_rate: int | None

    @property
    def sound_uri(self) -> str:
        rate, flac = int(np.clip(self.sample_rate or 0, *PLAYABLE_HZ)), io.BytesIO()
        sound = self.sound
        if rate != self.sample_rate:
            sound = soxr.resample(sound / 2**15, self.sample_rate, rate)
        soundfile.write(flac, sound, rate, format="flac")
        return data_uri("audio/flac", flac.getvalue())


def _listed(cell: str, multi_label: bool) -> str:
    return (" and ".join(label_names(cell)) or "nothing") if multi_label else cell


class Examples:
    def __init__(self, run: RunDir, result: Mapping[str, Any]) -> None:
        self._run, self._result, manifest = run, result, run.manifest()
        self._samples, config = run.arrays("samples", Samples), run.config()
        self._is_of_arrays = config["data"]["name"] == ARRAYS
        self._sample_rate = config["frontend"].get("sample_rate")
        try:
            frontend = frontends.build(**config["frontend"])
        except UatrError:  # The user's own, in a process that lacks it.
            frontend = None
        self._painter = Painter(
            frontend,
            self._samples.channel_names.tolist(),
            is_image=manifest["medium"] == "image",
            input_length=manifest["input_shape"][0],
        )

    def of_each_class(self) -> list[tuple[str, list[Panel]]]:
        pictured = zip(self._samples.feature_labels, self._samples.features, strict=True)
        return [(self._result["classes"][label], self._painter(own)) for label, own in pictured]

    def worst(self) -> list[Mistake]:
        """Empty if the run kept none."""
        if not self._run.has_arrays("errors"):
            return []
        errors = self._run.arrays("errors", Errors)
        return [self._mistake(errors, index) for index in range(len(errors.sources))]

    def _mistake(self, errors: Errors, index: int) -> Mistake:
        label, predicted = (
            _listed(cells[index], self._result.get("multi_label", False))
            for cells in (errors.labels, errors.predicted)
        )
        place, start = str(errors.sources[index]), errors.starts_s[index]
        if self._is_of_arrays:
            place = f"row {place}"
        elif self._sample_rate:
            place += f", from {start:.10g} s"
        elif start:
            place += f", box {start:g}"
        features, is_mapped = errors.features[index], index < len(errors.saliency)
        if is_mapped:
            panels = self._painter.explained(features, errors.saliency[index])
        else:
            panels = self._painter(features)
        return Mistake(
            verdict=f"{label}, rightly named"
            if label == predicted
            else f"{label}, taken for {predicted}",
            score=f"{errors.at_issue[index]} scored {errors.scores[index]:.2f}",
            place=place,
            is_wrong=label != predicted,
            is_mapped=is_mapped,
            panels=panels,
            sound=errors.sounds[index],
            sample_rate=self._sample_rate,
        )
