"""What an objective is told of its run when it is built."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd
from flax import nnx

from uatr_jax import frontends, ops
from uatr_jax.components.recipe import model_settings
from uatr_jax.data.dataset import Dataset
from uatr_jax.data.features import in_rows_of
from uatr_jax.data.seen import Seen
from uatr_jax.data.splits import Split
from uatr_jax.errors import UatrError
from uatr_jax.models.classifier import Classifier
from uatr_jax.ops import tuning
from uatr_jax.process.console import progress
from uatr_jax.runs import RunDir
from uatr_jax.training import start

if TYPE_CHECKING:
    from uatr_jax.inference.model import Model


class Context:
    """What an objective's constructor is told of its run.

    It shows the training set alone, so an objective cannot learn from the other two.

    Attributes:
        classes: the names of the classes, in the order of `batch.labels`.
        multi_label: whether `batch.labels` has a 0 or a 1 for each class, and not one number.
        groups: the names of the training set's vessels or scenes, in that of `batch.groups`.
        examples: the training set's rows of `split.csv`, under the numbers of `batch.indices`.
        embedding_size: the width of the network's embedding.
        rngs: random keys for the objective's own layers.

    Example:
        >>> class Imitate(uatr_jax.objectives.Objective):
        ...     def __init__(self, context, *, teacher: str):
        ...         model = context.load(teacher)
        ...         self.taught = context.per_example(lambda inputs: model(inputs).logits)
        ...
        ...     def __call__(self, model, batch, key, progress):
        ...         errors = model(batch.inputs).logits - self.taught[batch.indices]
        ...         return (errors**2).mean(), {}
        >>> uatr_jax.register("imitate", Imitate)
    """

    def __init__(
        self,
        dataset: Dataset,
        split: Split,
        frontend: frontends.FrontEnd,
        model: Classifier,
        seed: int,
    ) -> None:
        self._dataset, self._split, self._frontend = dataset, split, frontend
        self._model, self._seed = model, seed
        self.classes, self.multi_label = list(dataset.classes), dataset.multi_label
        self.examples = split.table.loc[split.rows("train")]
        self.groups = sorted(set(self.examples["group"]))
        self.seen: list[Seen] = []
        """What the runs that were loaded had learnt from."""

    def group_numbers(self) -> np.ndarray:
        """Of every example of the dataset; -1 for a group that the training set lacks."""
        numbers = np.full(len(self._dataset.examples), -1, np.int32)
        numbers[self.examples.index] = pd.Index(self.groups).get_indexer(self.examples["group"])
        return numbers

    @functools.cached_property
    def rngs(self) -> nnx.Rngs:
        """For initial weights. They follow the run's seed, and differ from the network's."""
        return nnx.Rngs(jax.random.fold_in(jax.random.key(self._seed), 2**31 - 1))

    @functools.cached_property
    def embedding_size(self) -> int:
        """The width of the network's embedding."""
        shape = self._frontend.compact_shape(self._dataset.input_shape)
        graph, state = nnx.split(self._model)
        with ops.portable():
            outputs = jax.eval_shape(
                lambda state, features: nnx.merge(graph, state, copy=True)(features),
                state,
                jax.ShapeDtypeStruct((2, *shape), np.float32),
            )
        return outputs.embedding.shape[1]

    def load(self, run: str | Path, *, same_classes: bool = True) -> "Model":
        """A finished run to learn from, such as a teacher.

        It is refused if it has learnt from this run's test set. What it has seen then counts as
        seen by this run too.

        Args:
            run: its folder.
            same_classes: whether to refuse a run whose logits stand for other classes.

        Returns:
            What `uatr_jax.load` gives. It takes the inputs that `per_example` passes on.
        """
        from uatr_jax.inference.model import load

        other = RunDir(run)
        classes = other.finished()["classes"]
        theirs = frontends.build(**model_settings(other).frontend).reading
        shape, own_shape = tuple(other.manifest()["input_shape"]), self._dataset.input_shape
        if same_classes and classes != self.classes:
            raise UatrError(
                f"The run in {other.path} has the classes {classes}, not {self.classes}."
            )
        if (shape, theirs) != (own_shape, self._frontend.reading):
            raise UatrError(
                f"The run in {other.path} takes inputs of shape {shape}, read with {theirs}, and "
                f"this one {own_shape}, read with {self._frontend.reading}. Give both the same "
                "data.clip_s and frontend.sample_rate, or the same size of image."
            )
        self.seen.append(start.refuse_leak(other, self._dataset, self._split))
        return load(other.path)

    def per_example(self, function: Callable[[jax.Array], jax.Array]) -> np.ndarray:
        """Applies a JAX function once to the training set's waveforms or images, as they are.

        Args:
            function: gives a row for each input of a batch.

        Returns:
            The rows, in an array that `batch.indices` indexes.
        """
        rows, apply = self.examples.index.to_numpy(), jax.jit(lambda inputs: function(inputs))
        chunks = progress("Objective", in_rows_of(rows, tuning.current().prediction_batch))
        found: Any = np.concatenate([np.asarray(apply(self._dataset.read(own))) for own in chunks])
        table = np.zeros((len(self._dataset.examples), *found.shape[1:]), found.dtype)
        table[rows] = found[: len(rows)]
        return table
