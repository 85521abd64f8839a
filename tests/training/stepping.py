"""The train step without a run around it, and ways to break into a run's epochs."""

import jax
import numpy as np
import optax

from uatr_jax import losses, objectives
from uatr_jax.config import AugmentSettings
from uatr_jax.inference.scoring import Scoring
from uatr_jax.optimizers import Optimizer
from uatr_jax.training import parallel
from uatr_jax.training.stack import Stack
from uatr_jax.training.state import Constants, TrainState
from uatr_jax.training.step import Step
from uatr_jax.types import Batch


def batch_of(inputs, labels):
    """One call's batches, from `[steps, batch, ...]` arrays."""
    labels = np.int32(labels)
    indices = np.arange(labels.size, dtype=np.int32).reshape(labels.shape)
    inputs = jax.device_put(np.float32(inputs), parallel.by_example())
    return Batch(inputs, labels, indices % 2, indices)


class Stepping:
    """Steps a `Classifier` at one rate. `optimizer` is an `Optimizer` or an Optax factory."""

    def __init__(self, model, loss=None, optimizer=optax.sgd, rate=0.1, objective=None, **options):
        self.loss = loss or losses.build("cross_entropy", (1, 1))
        self.model, self.rate = model, rate
        self.objective = objective or objectives.Stateless(objectives.supervised)
        optimizer = optimizer if isinstance(optimizer, Optimizer) else Optimizer(optimizer)
        self.step = Step(model, self.objective, optimizer, [self.loss], **options)
        self.initial = lambda: TrainState.first(model, self.objective, optimizer)
        self.constants = parallel.replicate(Constants.of(0, 9, self.loss.class_counts))

    def first_state(self):
        return parallel.replicate(self.initial())

    def run(self, state, batches):
        """A step on each batch. It uses `state` up, and gives the next with the summed metrics."""
        rates = np.full(len(batches.inputs), self.rate)
        return self.step.run(state, batches, rates, len(rates), self.constants)

    def trace(self, batches):
        return self.step.trace(self.initial(), batches, self.constants)

    def outputs(self, weights, features):
        """In evaluation mode, for one `[batch, ...]` array."""
        scoring = Scoring(self.model, self.loss, AugmentSettings())
        return jax.jit(scoring.outputs)(weights.of_model, features)


def interrupt(_):
    raise KeyboardInterrupt


def spoil_epoch(monkeypatch, spoilt_epoch, spoil):
    """Passes the metrics of the third step of an epoch, counted from 0, through `spoil`."""
    calls = Stack.calls

    def spoilt(self, state, inputs, places):
        is_due = any(place and place.epoch == spoilt_epoch for place in places)
        for index, (state_now, steps, sums) in enumerate(calls(self, state, inputs, places)):
            yield state_now, steps, spoil(sums) if is_due and index == 2 else sums

    monkeypatch.setattr(Stack, "calls", spoilt)
