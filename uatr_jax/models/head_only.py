"""A frozen classifier from its embedding on. The cut is found in a trace, so any network has one.

It holds if the logits see the input only through the embedding, and nothing that training changes
or draws reaches the embedding.
"""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from flax import nnx
from jax.extend import core
from jaxtyping import Array, Float

from uatr_jax import ops
from uatr_jax.models.classifier import Classifier
from uatr_jax.types import Keys, Outputs


def _variables(atoms: Any) -> set[core.Var]:
    return {atom for atom in atoms if isinstance(atom, core.Var)}


@dataclasses.dataclass(frozen=True)
class _Trace:
    """Of `(features, keys, state) -> (outputs, state)`."""

    program: core.ClosedJaxpr
    inputs: Any
    outputs: Any
    """These two are the program's variables, in those trees."""

    @classmethod
    def of(cls, model: Classifier, shape: tuple[int, ...], keys: Keys) -> Self:
        graph, state = nnx.split(model)

        def call(features: Array, keys: Keys, state: nnx.State) -> tuple[Outputs, nnx.State]:
            own = nnx.merge(graph, state, copy=True)
            return Classifier.__call__(own, features, keys), nnx.state(own)

        arguments = jax.ShapeDtypeStruct(shape, np.float32), keys, state
        with ops.portable():
            program, results = jax.make_jaxpr(call, return_shape=True)(*arguments)
        inputs = jax.tree.unflatten(jax.tree.structure(arguments), program.jaxpr.invars)
        outputs = jax.tree.unflatten(jax.tree.structure(results), program.jaxpr.outvars)
        return cls(program, inputs, outputs)

    @property
    def features(self) -> core.Var:
        return self.inputs[0]

    @property
    def embedding(self) -> core.Var:
        return self.outputs[0].embedding

    def _behind(self, results: Any, given: Any = ()) -> tuple[list[core.JaxprEqn], set[core.Var]]:
        """The equations that lead to `results` from what is `given`, and all that they read."""
        equations, read = [], _variables(results).difference(given)
        for equation in reversed(self.program.jaxpr.eqns):
            if read.intersection(equation.outvars):
                equations.append(equation)
                read |= _variables(equation.invars).difference(given)
        return equations[::-1], read

    def backbone(self) -> tuple[list[core.JaxprEqn], set[core.Var]]:
        return self._behind([self.embedding])

    def head(self) -> tuple[list[core.JaxprEqn], set[core.Var]]:
        return self._behind(self.program.jaxpr.outvars, given=[self.embedding])

    def changing(self) -> set[core.Var]:
        """The keys, the head's weights, and any other state that the call has changed."""
        (_, keys, before), (_, after) = self.inputs, self.outputs
        pairs = zip(jax.tree.leaves(before), jax.tree.leaves(after), strict=True)
        changed = [old for old, new in pairs if new is not old]
        return set(jax.tree.leaves((keys, before["network"]["head"], changed)))

    def has_cut(self) -> bool:
        return (
            isinstance(self.embedding, core.Var)
            and self.embedding is not self.features
            and self.features not in self.head()[1]
            and self.changing().isdisjoint(self.backbone()[1])
        )


class Cut(NamedTuple):
    width: int
    """Of the embedding."""
    backbone: frozenset[Any]
    """The paths, in the model's state, of the arrays that decide the embedding."""


def find_cut(model: Classifier, shape: tuple[int, ...]) -> Cut | None:
    """None unless the model can be cut, at an embedding that is the same in training and after."""
    training, evaluating = nnx.clone(model), nnx.clone(model)
    training.train()
    evaluating.eval()
    keys = jax.eval_shape(lambda: jax.random.split(jax.random.key(0)))
    traces = _Trace.of(training, (2, *shape), keys), _Trace.of(evaluating, (2, *shape), None)
    if not all(trace.has_cut() for trace in traces):
        return None
    in_training, after = ([one.primitive for one in trace.backbone()[0]] for trace in traces)
    if in_training != after:
        return None
    embedding: Any = traces[0].embedding.aval
    state, read = jax.tree.leaves_with_path(traces[0].inputs[2]), traces[0].backbone()[1]
    return Cut(embedding.shape[1], frozenset(path for path, array in state if array in read))


class HeadOnly(Classifier):
    """Has the weights of a model that can be cut, and is called on that model's embeddings."""

    def __init__(self, model: Classifier, shape: tuple[int, ...]) -> None:
        self.network, self.mean, self.std = model.network, model.mean, model.std
        self.precision, self.resize, self.shape = model.precision, model.resize, shape
        self.input_type = model.input_type

    def __call__(self, embeddings: Float[Array, "b width"], keys: Keys = None) -> Outputs:
        trace = _Trace.of(self, (len(embeddings), *self.shape), keys)
        whole = trace.program.jaxpr
        head = whole.replace(invars=[trace.embedding, *whole.invars[1:]], eqns=trace.head()[0])
        arguments = jax.tree.leaves((embeddings, keys, nnx.state(self)))
        results = core.jaxpr_as_fun(core.ClosedJaxpr(head, trace.program.consts))(*arguments)
        outputs, state = jax.tree.unflatten(jax.tree.structure(trace.outputs), results)
        nnx.update(self, state)
        return outputs
