"""A frozen backbone's embeddings, computed once and kept in the cache for every epoch and run."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from flax import nnx
from jax import Array
from tqdm import tqdm

from uatr_jax import models, objectives
from uatr_jax.config import Settings
from uatr_jax.data.features import Features, in_rows_of
from uatr_jax.data.splits import Split
from uatr_jax.data.transforms import views
from uatr_jax.inference.scoring import Scoring
from uatr_jax.io import memos
from uatr_jax.models import head_only
from uatr_jax.models.classifier import Classifier, graph_at_rest
from uatr_jax.ops import tuning
from uatr_jax.process import hosts
from uatr_jax.process.console import count, progress, say
from uatr_jax.training import limits, parallel
from uatr_jax.training.state import Weights
from uatr_jax.training.together import NetworkFitting
from uatr_jax.types import Outputs

FOLDER = "embeddings"
# Examples in one file of the cache. A kill loses no more than that.
BLOCK = 256
# Embedding all the views may cost a run this much more than going without, as the next one gains.
MOST_EXTRA_WORK = 1.5


class HeadScoring(Scoring):
    """For a `HeadOnly`, on `[b, views, width]` embeddings."""

    def outputs(
        self, weights: Sequence[nnx.State], features: Array, average_views: bool = True
    ) -> Outputs:
        each = jnp.unstack(features, axis=1)
        is_averaged = average_views and self._augment.average_views
        return views.mean_outputs(self.model(weights), each if is_averaged else each[:1])


class Backbone:
    """Holds no weights, so the runs of a sweep trace it only once."""

    def __init__(
        self,
        model: Classifier,
        settings: Settings,
        shape: tuple[int, ...],
        view_count: int,
        cut: head_only.Cut,
    ) -> None:
        self._augment, self._features_shape = settings.augment, shape
        self._arrays_read = cut.backbone
        self.shape = (view_count, cut.width)
        """Of an example's embeddings."""
        self._graph = graph_at_rest(model)
        on_devices = parallel.over_devices(self._embed_batch, agree=False)
        self._embed = parallel.jit(on_devices, settings.train.deterministic)
        a_device = math.ceil(tuning.current().prediction_batch / view_count)
        self._batch_size = a_device * jax.device_count()

    def head(self, model: Classifier) -> head_only.HeadOnly:
        return head_only.HeadOnly(model, self._features_shape)

    def as_drawn(self, keys: Array, embeddings: Array, _recordings: Any = ()) -> Array:
        """The step's transform, in place of the flips."""
        return views.as_drawn(self._augment, keys, embeddings)

    def _embed_batch(self, weights: Weights, batches: Array) -> Array:
        model = nnx.merge(self._graph, *weights, copy=True)
        embeddings = model(jnp.concatenate(views.views_of(self._augment, batches[0]))).embedding
        return embeddings.reshape(self.shape[0], -1, self.shape[1]).swapaxes(0, 1)

    def _digest(self, weights: Weights) -> str:
        """Of the program and the weights that it reads, so that no edit finds old embeddings."""
        shape = (1, self._batch_size, *self._features_shape)
        batch = jax.ShapeDtypeStruct(shape, np.float32, sharding=parallel.by_example())
        program = self._embed.lower(parallel.shapes_of(weights), batch).as_text()
        arrays = jax.tree.leaves_with_path(weights.stats)
        return memos.digest(program, *(own for path, own in arrays if path in self._arrays_read))

    def _compute(
        self, weights: Weights, features: Features, rows: np.ndarray, bar: tqdm
    ) -> np.ndarray:
        found = []
        for batch in features.batches(list(in_rows_of(rows, self._batch_size)[:, None])):
            found.append(self._embed(weights, batch))
            jax.block_until_ready(found[-2:-1])  # Or batches from the host would pile up.
            bar.update(self._batch_size)
        return np.concatenate(found)[: len(rows)]

    def embeddings(self, weights: Weights, features: Features, examples: int) -> np.ndarray:
        """`[examples, views, width]`. Only those of features that are new are computed."""
        weights = parallel.replicate(weights)
        folder = f"{FOLDER}/{self._digest(weights)}"
        blocks = _in_blocks(np.arange(examples))
        digests = np.array([memos.digest(one) for rows in blocks for one in features.take(rows)])
        # Hosts compute a block together, so the first one's cache decides for them all.
        table, lacking = hosts.from_leader(lambda: _recalled(folder, digests, self.shape))
        with progress("Embeddings", total=len(lacking)) as bar:
            for rows in _in_blocks(lacking):
                table[rows] = self._compute(weights, features, rows, bar)
                block = {"digests": digests[rows], "embeddings": table[rows]}
                key = digests[rows].tolist()
                hosts.from_leader(functools.partial(memos.keep, folder, key, block))
        say(
            f"The head is trained on embeddings of {count(self.shape[0], 'view')} of each example: "
            f"{len(lacking):,} computed, {examples - len(lacking):,} from the cache."
        )
        return table


def _in_blocks(rows: np.ndarray) -> list[np.ndarray]:
    return [rows[start : start + BLOCK] for start in range(0, len(rows), BLOCK)]


def _recalled(
    folder: str, digests: np.ndarray, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """The embeddings that are kept of features with these `digests`, and the rows that lack one."""
    places, distinct = pd.factorize(digests)
    wanted = pd.Index(distinct)
    table, is_kept = np.zeros((len(wanted), *shape), np.float32), np.zeros(len(wanted), bool)
    for block in memos.recall_all(folder):
        rows = wanted.get_indexer(block["digests"])
        table[rows[rows >= 0]] = block["embeddings"][rows >= 0]
        is_kept[rows[rows >= 0]] = True
    return table[places], np.flatnonzero(~is_kept[places])


def _pays(settings: Settings, split: Split, examples: int, view_count: int) -> bool:
    """By the examples that pass through the backbone. A short run sees only some of the views."""
    train, validation, test = (len(split.rows(part)) for part in ("train", "validation", "test"))
    finally_scored = validation + test + min(train, limits.NOVELTY_SAMPLE)
    without = settings.train.epochs * (train + validation)
    without += finally_scored * (view_count if settings.augment.average_views else 1)
    return view_count * examples <= MOST_EXTRA_WORK * without


def backbone_of(run: NetworkFitting, shape: tuple[int, ...], split: Split) -> Backbone | None:
    """None unless training on kept embeddings is the same as training on the features."""
    model, settings = run.model, run.settings
    assert isinstance(settings, Settings)
    train, augment = settings.train, settings.augment
    # A user's objective may change the inputs, and a user's `refit` the backbone.
    has_own_objective = settings.objective["name"] not in objectives.OBJECTIVES.shipped
    has_own_refit = train.refit_at and settings.model["name"] not in models.NETWORKS.shipped
    if not train.frozen or has_own_objective or has_own_refit:
        return None
    if not views.are_all_that_training_sees(augment, shape):
        return None
    example = jax.ShapeDtypeStruct((1, *shape), np.float32)
    view_count = len(jax.eval_shape(lambda batch: views.views_of(augment, batch), example))
    if not _pays(settings, split, len(run.dataset.examples), view_count):
        return None

    def make() -> Backbone | None:
        cut = head_only.find_cut(model, shape)
        return Backbone(model, settings, shape, view_count, cut) if cut else None

    return run.reuse("backbone", run.model_key(), make)
