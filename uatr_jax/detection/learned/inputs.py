"""What the learned detector is fed: views of scenes, or a frozen backbone's maps of them."""

import functools
import hashlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from flax import nnx

from uatr_jax.data.dataset import Rows
from uatr_jax.data.features import in_rows_of
from uatr_jax.detection.boxes import padded
from uatr_jax.detection.examples import Example, Examples, Targets
from uatr_jax.detection.learned.network import BoxModel
from uatr_jax.detection.learned.objective import Labels
from uatr_jax.detection.learned.views import View
from uatr_jax.detection.search import Scene
from uatr_jax.detection.settings import ViewSettings
from uatr_jax.frontends import FrontEnd
from uatr_jax.io import memos
from uatr_jax.ops import compiler, tuning
from uatr_jax.training.state import Weights

FOLDER = "maps"
# Labels have room for a multiple of this many boxes, so that folds share a compiled step.
BOXES_AT_ONCE = 16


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
        return (
            self._view(example, number).of_targets(example.targets) if number else example.targets
        )

    def labels(self) -> Labels:
        each = [self._targets(*one) for one in self.listed]
        boxes, classes, unsure = (padded(own, BOXES_AT_ONCE) for own in zip(*each, strict=True))
        arrays: Any = boxes, classes.astype(np.int32), unsure
        return Labels(*arrays)

    def read(self, rows: Rows) -> np.ndarray:
        scenes: dict[int, Scene] = {}

        def one(example: Example, number: int) -> Scene:
            if id(example) not in scenes:
                scenes[id(example)] = self._examples.read(example)
            scene = scenes[id(example)]
            return self._view(example, number).of_scene(scene) if number else scene

        return np.stack([one(*self.listed[row]) for row in rows])


class KeptMaps:
    """Reads a frozen backbone's maps, each of which is computed once and kept in the cache."""

    def __init__(
        self,
        read_scenes: Callable[[Rows], np.ndarray],
        frontend: FrontEnd,
        model: BoxModel,
        deterministic: bool,
    ) -> None:
        graph, weights = model.graph_at_rest(), Weights.of(model)

        def maps(weights: Weights, scenes: jax.Array) -> jax.Array:
            model = nnx.merge(graph, *weights, copy=True)
            return model.maps(frontend.compact(scenes)).astype(np.float32)

        options = compiler.options(deterministic=deterministic)
        self._batch_size = tuning.current().prediction_batch
        shape = (self._batch_size, *frontend.reading["image_size"], 3)
        self._read_scenes, self._weights = read_scenes, weights
        self._lowered = jax.jit(maps, compiler_options=options).lower(
            self._weights, jax.ShapeDtypeStruct(shape, np.float32)
        )
        # Of the program and the weights that it reads, so that no edit finds old maps.
        self._digest = hashlib.sha256(self._lowered.as_text().encode())
        for array in jax.tree.leaves(weights.stats["network"]["backbone"]):
            self._digest.update(np.ascontiguousarray(array).data)

    @functools.cached_property
    def _compiled(self) -> jax.stages.Compiled:
        return self._lowered.compile()

    def _key(self, scene: Scene) -> str:
        digest = self._digest.copy()
        digest.update(np.ascontiguousarray(scene).data)
        return digest.hexdigest()

    def __call__(self, rows: Rows) -> np.ndarray:
        scenes = self._read_scenes(rows)
        keys = list(map(self._key, scenes))
        kept: dict[str, Any] = {key: memos.recall(FOLDER, key) for key in keys}
        lacking = np.array([keys.index(key) for key, own in kept.items() if own is None], int)
        for places in in_rows_of(lacking, self._batch_size):
            maps = np.asarray(self._compiled(self._weights, scenes[places]), np.float16)
            for place, own in dict(zip(places, maps, strict=True)).items():
                kept[keys[place]] = {"map": own}
                memos.keep(FOLDER, keys[place], kept[keys[place]])
        return np.stack([kept[key]["map"] for key in keys], dtype=np.float32)
