"""The epochs: train, validate, keep the best, checkpoint, resume.

Nothing here knows what a model predicts. That is left to a job's objective and `validate`.
"""

import dataclasses
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from uatr_jax import runtime
from uatr_jax.config import TrainSettings
from uatr_jax.data.features import Features
from uatr_jax.errors import UatrError
from uatr_jax.ops import tuning
from uatr_jax.optimizers.schedules import Rates
from uatr_jax.process import hosts
from uatr_jax.process.console import count, progress, say
from uatr_jax.runs import Metrics, RunDir
from uatr_jax.task import Callback
from uatr_jax.training import manifest, parallel
from uatr_jax.training.batches import Batches
from uatr_jax.training.progress import Merit, Progress, first_choice
from uatr_jax.training.state import Constants, TrainState, Weights, loss_scale
from uatr_jax.training.step import Step

MID_EPOCH_CHECKPOINT_S = 30.0
LEAST_LOSS_SCALE = 2.0**-8


@dataclasses.dataclass(frozen=True)
class Job:
    """What one run trains with."""

    step: Step
    constants: Constants
    """On the devices."""
    batches: Batches
    inputs: Features
    rates: Rates

    def calls(
        self, state: TrainState, epoch: int, first: int = 0
    ) -> Iterator[tuple[TrainState, int, Any]]:
        """Queues the rest of an epoch, yielding the state, steps and summed metrics of each call.

        A yielded state is donated to the next call, so copy it to keep it.
        """
        steps = self.batches.steps_per_epoch
        rates = self.rates(epoch * steps + np.arange(steps))[first:]
        for batches, counted in self.batches.calls(self.inputs, epoch, first):
            state, sums = self.step.run(state, batches, rates[:counted], self.constants)
            rates = rates[counted:]
            yield state, counted, sums

    def compile(self, state: TrainState) -> None:
        """Now, so that no epoch's rate includes it."""
        compiled = self.step.compile(state, self.batches.outline(), self.constants)
        if tuning.current().scratch_on_heap and (memory := compiled.memory_analysis()):
            runtime.fit_allocator(memory.temp_size_in_bytes)


@dataclasses.dataclass(frozen=True)
class Validation:
    """How a task judges an epoch's weights."""

    scores: Callable[[Weights], Metrics]
    """A row holds each as `validation_NAME`."""
    merit: Merit
    shown: str
    """The score that is printed."""
    refit: Callable[[Weights], Weights] = lambda weights: weights
    """Adapts the weights to the training part, at the points in `train.refit_at`."""


class _Diverged(Exception):
    pass


def _require_finite(loss: float) -> None:
    if not math.isfinite(loss):
        raise _Diverged(f"The loss became {loss}")


def _resume(state: TrainState, checkpoints: Any) -> tuple[TrainState, Weights, Progress]:
    """The latest state and the best weights, on the devices. `state` is the run's first."""
    like = {"state": state._replace(loss_scale=None), "best": state.weights.of_model}
    trees, done, scale = like, Progress(), state.loss_scale
    if stored := hosts.from_leader(lambda: checkpoints.restore(like)):
        trees, done = stored[0], Progress.from_stored(stored[1])
        say(f"Resuming after {count(done.epochs, 'epoch')} and {count(done.steps, 'step')}.")
    if scale is not None and done.loss_scale:
        scale = loss_scale(*done.loss_scale)
    latest: Any = trees["state"]
    best: Any = trees["best"]
    return parallel.replicate(latest._replace(loss_scale=scale)), parallel.replicate(best), done


def _train_epoch(
    job: Job, state: TrainState, done: Progress, bar: tqdm, save: Callable[[TrainState], None]
) -> TrainState:
    queued: list[tuple[int, Any]] = []
    since = time.perf_counter()

    def settle(keep: int) -> None:
        while len(queued) > keep:
            steps, sums = jax.device_get(queued.pop(0))
            _require_finite(sums["loss"])
            done.add(int(steps), sums)
            bar.update(int(steps))

    calls = job.calls(state, done.epochs, done.steps)
    for state, steps, sums in calls:
        queued.append((steps, sums))
        settle(keep=1)  # Waiting for the call before leaves the device with work.
        unfinished = done.steps + steps < job.batches.steps_per_epoch
        if unfinished and time.perf_counter() - since > MID_EPOCH_CHECKPOINT_S:
            settle(keep=0)
            done.seconds += time.perf_counter() - since
            since = time.perf_counter()
            save(state)
    settle(keep=0)
    done.seconds += time.perf_counter() - since
    if state.loss_scale is not None and state.loss_scale.scale < LEAST_LOSS_SCALE:
        raise _Diverged("The gradients overflowed at every loss scale")
    return state


def _row(done: Progress, scores: Metrics, batch_size: int) -> Metrics:
    _require_finite(scores.get("loss", 0))
    names = sorted(done.sums, key=lambda name: (name != "loss", name))
    return {
        "epoch": done.epochs + 1,
        **{f"train_{name}": done.sums[name] / done.steps for name in names},
        **{f"validation_{name}": score for name, score in scores.items()},
        "examples_per_s": done.steps * batch_size / done.seconds,
    }


def _blend(mean: Weights, latest: Weights, share: float) -> Weights:
    """On the host, since XLA would take seconds to compile it."""

    def one(old: np.ndarray, new: np.ndarray) -> np.ndarray:
        return old + np.float32(share) * (new - old) if new.dtype == np.float32 else new

    return jax.tree.map(one, *jax.device_get((mean, latest)))


def _kept(best: Weights, latest: Weights, done: Progress, settings: TrainSettings) -> Weights:
    """With `choose=average` this is stochastic weight averaging (Izmailov et al. 2018)."""
    if settings.choose == "average" and (averaged := done.epochs - first_choice(settings)) > 0:
        return parallel.replicate(_blend(best, latest, 1 / (averaged + 1)))
    return parallel.replicate(latest) if done.best_epoch == done.epochs else best


def _announce(done: Progress, settings: TrainSettings, shown: str) -> None:
    row, epoch = done.history[-1], done.epochs
    is_best = settings.choose == "best" and done.best_epoch == epoch >= first_choice(settings)
    say(
        f"Epoch {epoch}/{settings.epochs}: loss {row['train_loss']:.3f}, validation {shown} "
        f"{row[f'validation_{shown}']:.3f}, {row['examples_per_s']:,.0f} examples/s"
        + (" (best)" if is_best else "")
    )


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


def _stop_if_due(done: Progress, settings: TrainSettings, callbacks: Sequence[Callback]) -> None:
    has_more = not done.is_over(settings)
    if has_more and done.is_out_of_patience(settings):
        done.stopped = True
        say(f"Stopping early: no epoch has been better than epoch {done.best_epoch}.")
    if _callbacks_stop(callbacks, done.history[-1]) and has_more:
        done.stopped = True
        say("Stopping early, as a callback has asked.")


def _explain(cause: _Diverged, done: Progress, run: RunDir, precision: str) -> UatrError:
    best = done.best_epoch
    kept = f"The best checkpoint, of epoch {best}, is kept in {run.path}. " if best else ""
    wider = "--config.train.precision=float32 or " if precision == "float16" else ""
    return UatrError(
        f"{cause} in epoch {done.epochs + 1}, so training has stopped. "
        f"{kept}Try {wider}a lower --config.optimizer.learning_rate in a new workdir."
    )


def fit(
    job: Job,
    state: TrainState,
    validation: Validation,
    settings: TrainSettings,
    run: RunDir,
    callbacks: Sequence[Callback] = (),
) -> tuple[Weights, Progress]:
    """Trains from `state`, or from the run's checkpoint. Gives the model's chosen weights."""
    checkpoints, steps_per_epoch = run.checkpoints(), job.batches.steps_per_epoch
    state, best, done = _resume(state, checkpoints)
    refit_epochs = {round(share * settings.epochs) for share in settings.refit_at}
    total_steps = settings.epochs * steps_per_epoch

    def steps_taken() -> int:
        return done.epochs * steps_per_epoch + done.steps

    def save(state: TrainState) -> None:
        if (scale := jax.device_get(state.loss_scale)) is not None:
            done.loss_scale = float(scale.scale), int(scale.fin_steps)
        copy = parallel.replicate(state._replace(loss_scale=None))
        checkpoints.offer(steps_taken(), {"state": copy, "best": best}, done.as_stored())

    if not done.is_over(settings):
        manifest.record_attempt(run, job.step.precision, steps_taken(), total_steps)
        job.compile(state)
    with (
        checkpoints,
        run.metrics_log(done.history) as log,
        progress("Training", total=total_steps, initial=steps_taken(), unit="step", delay=0) as bar,
    ):
        while not done.is_over(settings):
            try:
                state = _train_epoch(job, state, done, bar, save)
                latest = state.weights.of_model
                if done.epochs + 1 in refit_epochs:
                    latest = validation.refit(latest)
                    state = state._replace(
                        weights=latest.with_objective(state.weights.of_objective)
                    )
                row = _row(done, validation.scores(latest), job.batches.batch_size)
            except _Diverged as cause:
                raise _explain(cause, done, run, job.step.precision) from None
            done = done.after(row, settings, validation.merit)
            best = _kept(best, latest, done, settings)
            try:
                log(row)
                _announce(done, settings, validation.shown)
                _stop_if_due(done, settings, callbacks)
            finally:  # So the epoch is kept even if a callback raises.
                save(state)
    return best, done
