"""What a run's steps and evaluations are fed from, and which memory it is kept in."""

import dataclasses
import functools

import jax
import numpy as np

from uatr_jax.config import NetworkSettings
from uatr_jax.data import placement
from uatr_jax.data.dataset import Dataset
from uatr_jax.data.feature_tables import Layout
from uatr_jax.data.features import Features, layout_of
from uatr_jax.frontends import FrontEnd
from uatr_jax.ops import tuning
from uatr_jax.process import hosts
from uatr_jax.process.console import count, say
from uatr_jax.training import parallel
from uatr_jax.training.reuse import Reuse


@dataclasses.dataclass(frozen=True)
class Inputs:
    dataset: Dataset
    frontend: FrontEnd
    settings: NetworkSettings
    precision: str
    with_waveforms: bool = False
    """Whether the step is fed waveforms, for its transforms to change."""

    @property
    def _tables(self) -> dict[str, FrontEnd | None]:
        """Any waveforms come first, since every step reads them."""
        features: dict[str, FrontEnd | None] = {"features": self.frontend}
        return {"waveforms": None, **features} if self.with_waveforms else features

    def _layout(self, frontend: FrontEnd | None) -> Layout:
        return layout_of(frontend, self.dataset.input_shape, self.precision, parallel.by_example())

    def _places(self, layouts: list[Layout], step_bytes: int) -> list[str]:
        examples, train = len(self.dataset.examples), self.settings.train
        return hosts.from_leader(lambda: placement.choose(layouts, examples, train, step_bytes))

    def device_bytes(self, step_bytes: int) -> float:
        """What would be kept on each device, beside a step that needs `step_bytes` of it."""
        layouts = [self._layout(frontend) for frontend in self._tables.values()]
        return sum(
            len(self.dataset.examples) * layout.row_bytes / layout.devices
            for layout, place in zip(layouts, self._places(layouts, step_bytes), strict=True)
            if place == "device"
        )

    def keep(self, step_bytes: int, reuse: Reuse) -> tuple[Features, Features]:
        """What the step is fed, and the clean features. Waveform transforms make them differ."""
        train, dataset, tables = self.settings.train, self.dataset, self._tables
        examples = len(dataset.examples)
        layouts = [self._layout(frontend) for frontend in tables.values()]
        places = self._places(layouts, step_bytes)
        devices = count(jax.device_count(), tuning.current().label)
        where = "; ".join(
            placement.describe(what, place, layout, examples)
            for what, place, layout in zip(tables, places, layouts, strict=True)
        )
        name = self.settings.model_dump()["model"]["name"]
        say(f"{name} on {devices} in {self.precision}; {where}.")
        shape = self.frontend.output_shape(dataset.input_shape)
        if advice := parallel.advice_on_devices(train.batch_size, shape):
            say(advice)
        if not self.with_waveforms:
            reuse("waveforms", None, lambda: None)  # Frees those of an earlier run.
        kept = []
        for (what, frontend), place, layout in zip(tables.items(), places, layouts, strict=True):
            made_from = (dataset.read, examples, frontend, layout, place, train.deterministic)
            kept.append(reuse(what, made_from, functools.partial(Features, *made_from)))
        return kept[0], kept[-1]

    def keep_array(self, rows: np.ndarray, step_bytes: int) -> Features:
        """A row for each example, in the room that the step and the features leave."""
        layout = Layout(rows.shape[1:], None, parallel.by_example())
        layouts = [*map(self._layout, self._tables.values()), layout]
        place = self._places(layouts, step_bytes)[-1]
        return Features(rows.__getitem__, len(rows), None, layout, place)
