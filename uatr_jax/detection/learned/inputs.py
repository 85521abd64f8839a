"""What the learned detector is fed: views of scenes, or a frozen backbone's maps of them."""

import functools
import inspect
import itertools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from flax import nnx

from uatr_jax.data.dataset import Rows
from uatr_jax.data.features import in_rows_of
from uatr_jax.detection.boxes import padded
from uatr_jax.detection.examples import Example, Examples, Targets
from uatr_jax.detection.learned import views
from uatr_jax.detection.learned.network import BoxModel
from uatr_jax.detection.learned.objective import Labels
from uatr_jax.detection.learned.views import View
from uatr_jax.detection.search import Scene
from uatr_jax.detection.settings import ViewSettings
from uatr_jax.frontends import FrontEnd
from uatr_jax.io import files, memos
from uatr_jax.models.classifier import graph_at_rest
from uatr_jax.ops import compiler, tuning
from uatr_jax.training.state import Weights

FOLDER = "maps"
# Labels have room for a multiple of this many boxes, so that folds share a compiled step.
BOXES_AT_ONCE = 16


@functools.cache
def _code_of_views() -> str:
    return files.fingerprint(inspect.getsource(views))


class Views:
    """Every view of each training scene, and then each validation scene as it is."""

    def __init__(self, examples: Examples, settings: ViewSettings) -> None:
        self._examples, self._settings = examples, settings
        self.listed = [(one, number) for one in examples.train for number in range(settings.views)]
        self.train_rows = np.arange(len(self.listed))
        self.validation_rows = len(self.listed) + np.arange(len(examples.validation))
        self.listed += [(one, 0) for one in examples.validation]

    def _view(self, example: Example, number: int) -> View:
        height, width = self._examples.settings.size
        name = f"{self._examples.dataset.examples['content'][example.row]} {example.tile}"
        return View.draw(name, number, self._settings, height == width)

    def _targets(self, example: Example, number: int) -> Targets:
        if not number:
            return example.targets
        return self._view(example, number).of_targets(example.targets)

    def labels(self) -> Labels:
        each = [self._targets(*one) for one in self.listed]
        boxes, classes, unsure = (padded(own, BOXES_AT_ONCE) for own in zip(*each, strict=True))
        arrays: Any = boxes, classes.astype(np.int32), unsure
        return Labels(*arrays)

    def _by_scene(self, rows: Rows) -> Iterator[tuple[Scene, list[View | None]]]:
        """A scene's views follow one another, so it is read once. None is the scene as it is."""
        wanted = (self.listed[row] for row in rows)
        for _, group in itertools.groupby(wanted, lambda own: id(own[0])):
            listed = list(group)
            drawn = [self._view(example, number) if number else None for example, number in listed]
            yield self._examples.read(listed[0][0]), drawn

    def read(self, rows: Rows) -> np.ndarray:
        each = self._by_scene(rows)
        return np.stack(
            [view.of_scene(scene) if view else scene for scene, own in each for view in own]
        )

    def fingerprints(self, rows: Rows) -> list[str]:
        """Of all that decides their pixels, which take far longer to make."""
        fingerprints = []
        for scene, own in self._by_scene(rows):
            pixels = memos.digest(scene)
            fingerprints += [f"{pixels} {view} {_code_of_views()}" for view in own]
        return fingerprints


class KeptMaps:
    """Reads a frozen backbone's maps, each of which is computed once and kept in the cache."""

    def __init__(
        self,
        scenes: Views,
        frontend: FrontEnd,
        model: BoxModel,
        deterministic: bool,
    ) -> None:
        graph, weights = graph_at_rest(model), Weights.of(model)

        def maps(weights: Weights, scenes: jax.Array) -> jax.Array:
            model = nnx.merge(graph, *weights, copy=True)
            return model.maps(frontend.compact(scenes)).astype(np.float32)

        options = compiler.options(deterministic=deterministic)
        self._batch_size = tuning.current().prediction_batch
        shape = (self._batch_size, *frontend.reading["image_size"], 3)
        self._scenes, self._weights = scenes, weights
        self._lowered = jax.jit(maps, compiler_options=options).lower(
            self._weights, jax.ShapeDtypeStruct(shape, np.float32)
        )
        # Of the program and the weights that it reads, so that no edit finds old maps.
        arrays = jax.tree.leaves(weights.stats["network"]["backbone"])
        self._backbone = memos.digest(self._lowered.as_text(), *arrays)

    @functools.cached_property
    def _compiled(self) -> jax.stages.Compiled:
        return self._lowered.compile()

    def __call__(self, rows: Rows) -> np.ndarray:
        keys = [(self._backbone, view) for view in self._scenes.fingerprints(rows)]
        kept: dict[Any, Any] = {key: memos.recall(FOLDER, key) for key in keys}
        lacking = np.array([keys.index(key) for key, own in kept.items() if own is None], int)
        for places in in_rows_of(lacking, self._batch_size):
            scenes = self._scenes.read(np.asarray(rows)[places])
            maps = np.asarray(self._compiled(self._weights, scenes), np.float16)
            for place, own in dict(zip(places, maps, strict=True)).items():
                kept[keys[place]] = {"map": own}
                memos.keep(FOLDER, keys[place], kept[keys[place]])
        return np.stack([kept[key]["map"] for key in keys], dtype=np.float32)
