"""One run between its steps: validate, keep the best, stop early, checkpoint, resume.

Nothing here knows what a model predicts. That is left to the objective and a `Validation`.
"""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from uatr_jax.config import TrainSettings
from uatr_jax.errors import UatrError
from uatr_jax.process import hosts
from uatr_jax.process.console import count, say
from uatr_jax.runs import Metrics, RunDir
from uatr_jax.task import Callback
from uatr_jax.training import manifest, parallel
from uatr_jax.training.progress import Merit, Progress, first_choice
from uatr_jax.training.stack import Job, Place
from uatr_jax.training.state import TrainState, Weights, loss_scale

LEAST_LOSS_SCALE = 2.0**-8


@dataclasses.dataclass(frozen=True)
class Validation:
    """How a task judges an epoch's weights."""

    scores: Callable[[Weights], Metrics]
    """A row holds each as `validation_NAME`."""
    merit: Merit
    shown: str
    """The score that is printed."""
    refit: Callable[[Weights], Weights] = lambda weights: weights
    """Adapts the weights to the training set, at the points in `train.refit_at`."""


def _blend(mean: Weights, latest: Weights, share: float) -> Weights:
    """On the host, since XLA would take seconds to compile it."""

    def one(old: np.ndarray, new: np.ndarray) -> np.ndarray:
        return old + np.float32(share) * (new - old) if new.dtype == np.float32 else new

    return jax.tree.map(one, *jax.device_get((mean, latest)))


def _callbacks_stop(callbacks: Sequence[Callback], row: Metrics) -> bool:
    """Only the first process calls them. The others learn its answer, or that one has raised."""
    failures: list[Exception] = []

    def ask() -> bool | None:
        try:
            answers = [callback(dict(row)) for callback in callbacks]
            return any(answers)
        except Exception as error:
            failures.append(error)
            return None

    if (answer := hosts.from_leader(ask)) is None:
        raise failures[0] if failures else UatrError("A callback has raised in process 0.")
    return answer


@dataclasses.dataclass
class Learner:
    """Goes on from `state`, or from the run's checkpoint. In the end `best` has its weights."""

    job: Job
    state: TrainState
    """As of the last epoch or checkpoint. It is never donated."""
    validation: Validation
    settings: TrainSettings
    run: RunDir
    precision: str
    callbacks: Sequence[Callback] = ()
    label: str = ""
    """What its messages begin with."""

    def __post_init__(self) -> None:
        self.best, self.done = self.state.weights.of_model, Progress()
        self.failure: Exception | None = None
        self.held = contextlib.ExitStack()
        """Its checkpoints and its log. Closing them writes the last checkpoint."""
        self._steps_per_epoch = self.job.batches.steps_per_epoch
        self.total_steps = self.settings.epochs * self._steps_per_epoch

    @property
    def steps_taken(self) -> int:
        return self.done.epochs * self._steps_per_epoch + self.done.steps

    @property
    def place(self) -> Place | None:
        """None once it has ended or failed."""
        if self.failure or self.done.is_over(self.settings):
            return None
        return Place(self.done.epochs, self.done.steps)

    @contextlib.contextmanager
    def failing_alone(self) -> Iterator[None]:
        """An error becomes this run's `failure`, so that the others of its stack go on."""
        try:
            with contextlib.ExitStack() as closing:
                closing.push(self.held)
                yield
                if self.place:
                    closing.pop_all()
        except Exception as error:
            self.failure = error

    def begin(self) -> None:
        self._checkpoints = self.run.checkpoints()
        like = {"state": self.state._replace(loss_scale=None), "best": self.best}
        if stored := hosts.from_leader(lambda: self._checkpoints.restore(like)):
            trees, done = stored[0], Progress.from_stored(stored[1])
            self._say(
                f"Resuming after {count(done.epochs, 'epoch')} and {count(done.steps, 'step')}."
            )
            scale = self.state.loss_scale
            if scale is not None and done.loss_scale:
                scale = loss_scale(*done.loss_scale)
            self.state = trees["state"]._replace(loss_scale=scale)
            self.best, self.done = trees["best"], done
        self.best = parallel.replicate(self.best)
        if self.place:
            manifest.record_attempt(self.run, self.precision, self.steps_taken, self.total_steps)
        self.held.enter_context(self._checkpoints)
        self._log = self.held.enter_context(self.run.metrics_log(self.done.history))

    def count_steps(self, steps: int, sums: Mapping[str, Any]) -> None:
        self._require_finite(sums["loss"])
        self.done.add(steps, sums)

    def save_within_epoch(self, state: TrainState) -> None:
        if self.done.steps < self._steps_per_epoch:  # Or the epoch's own would have its number.
            self.state = state
            self._save()

    def end_epoch(self, state: TrainState) -> None:
        settings = self.settings
        if state.loss_scale is not None and state.loss_scale.scale < LEAST_LOSS_SCALE:
            raise self._diverged("The gradients overflowed at every loss scale")
        latest = parallel.replicate(state.weights.of_model)
        if self.done.epochs + 1 in {round(share * settings.epochs) for share in settings.refit_at}:
            latest = self.validation.refit(latest)
            state = state._replace(weights=latest.with_objective(state.weights.of_objective))
        row = self._row(self.validation.scores(latest))
        self.state, self.done = state, self.done.after(row, settings, self.validation.merit)
        self._keep(latest)
        try:
            self._log(row)
            self._announce(row)
            self._stop_if_due(row)
        finally:  # So the epoch is kept even if a callback raises.
            self._save()

    def _say(self, message: str) -> None:
        say(self.label + message)

    def _save(self) -> None:
        if (scale := jax.device_get(self.state.loss_scale)) is not None:
            self.done.loss_scale = float(scale.scale), int(scale.fin_steps)
        trees = {"state": self.state._replace(loss_scale=None), "best": self.best}
        self._checkpoints.offer(self.steps_taken, trees, self.done.as_stored())

    def _diverged(self, cause: str) -> UatrError:
        best = self.done.best_epoch
        kept = f"The best checkpoint, of epoch {best}, is kept in {self.run.path}. " if best else ""
        wider = "--config.train.precision=float32 or " if self.precision == "float16" else ""
        return UatrError(
            f"{cause} in epoch {self.done.epochs + 1}, so training has stopped. "
            f"{kept}Try {wider}a lower --config.optimizer.learning_rate in a new workdir."
        )

    def _require_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            raise self._diverged(f"The loss became {loss}")

    def _row(self, scores: Metrics) -> Metrics:
        self._require_finite(scores.get("loss", 0))
        done = self.done
        names = sorted(done.sums, key=lambda name: (name != "loss", name))
        return {
            "epoch": done.epochs + 1,
            **{f"train_{name}": done.sums[name] / done.steps for name in names},
            **{f"validation_{name}": score for name, score in scores.items()},
            "examples_per_s": done.steps * self.job.batches.batch_size / done.seconds,
        }

    def _keep(self, latest: Weights) -> None:
        """With `choose=average` this is stochastic weight averaging (Izmailov et al. 2018)."""
        averaged = self.done.epochs - first_choice(self.settings)
        if self.settings.choose == "average" and averaged > 0:
            self.best = parallel.replicate(_blend(self.best, latest, 1 / (averaged + 1)))
        elif self.done.best_epoch == self.done.epochs:
            self.best = latest

    def _announce(self, row: Metrics) -> None:
        settings, epoch, shown = self.settings, self.done.epochs, self.validation.shown
        is_chosen = self.done.best_epoch == epoch >= first_choice(settings)
        self._say(
            f"Epoch {epoch}/{settings.epochs}: loss {row['train_loss']:.3f}, validation {shown} "
            f"{row[f'validation_{shown}']:.3f}, {row['examples_per_s']:,.0f} examples/s"
            + (" (best)" if is_chosen and settings.choose == "best" else "")
        )

    def _stop_if_due(self, row: Metrics) -> None:
        done = self.done
        has_more = not done.is_over(self.settings)
        if has_more and done.is_out_of_patience(self.settings):
            done.stopped = True
            self._say(f"Stopping early: no epoch has been better than epoch {done.best_epoch}.")
        if _callbacks_stop(self.callbacks, row) and has_more:
            done.stopped = True
            self._say("Stopping early, as a callback has asked.")
