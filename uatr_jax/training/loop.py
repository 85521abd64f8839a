"""The epochs: train, validate, keep the best, checkpoint, resume."""

import copy
import dataclasses
import math
import time
from collections.abc import Sequence

import jax
import numpy as np

from uatr_jax import hosts
from uatr_jax.config import TrainSettings
from uatr_jax.console import count, progress, say
from uatr_jax.errors import UatrError
from uatr_jax.metrics import classification_scores
from uatr_jax.runs import Metrics, RunDir
from uatr_jax.training import parallel
from uatr_jax.training.state import Totals, Weights
from uatr_jax.training.steps import loss_scale
from uatr_jax.training.trainer import Trainer

MID_EPOCH_CHECKPOINT_S = 30.0
LEAST_LOSS_SCALE = 2.0**-8


@dataclasses.dataclass
class Progress:
    """Where a run stands. With the seed, this fixes every batch that is still to come."""

    history: list[Metrics] = dataclasses.field(default_factory=list)
    best_epoch: int = 0
    # The epoch under way:
    steps: int = 0
    loss_sum: float = 0.0
    accuracy_sum: float = 0.0
    seconds: float = 0.0
    loss_scale: tuple[float, int] | None = None
    """Kept here rather than with the arrays, so that a run can resume in another precision."""


def _merit(row: Metrics) -> tuple[float, float]:
    return row["validation_macro_f1"], -row["validation_loss"]


def _blend(mean: Weights, latest: Weights, share: float) -> Weights:
    """On the host, since XLA would take seconds to compile it."""

    def one(old: np.ndarray, new: np.ndarray) -> np.ndarray:
        return old + np.float32(share) * (new - old) if new.dtype == np.float32 else new

    return parallel.replicate(jax.tree.map(one, *jax.device_get((mean, latest))))


class Loop:
    def __init__(
        self,
        trainer: Trainer,
        validation_rows: np.ndarray,
        classes: Sequence[str],
        settings: TrainSettings,
        run: RunDir,
    ) -> None:
        self.trainer, self.validation_rows, self.classes = trainer, validation_rows, classes
        self.epochs, self.averaging, self.run = settings.epochs, settings.choose == "average", run
        self.first_choice = min(int(settings.choose_after * self.epochs + 1e-6) + 1, self.epochs)
        self.refit_epochs = {round(share * self.epochs) for share in settings.refit_at}
        self.total_steps = self.epochs * trainer.steps_per_epoch
        self.checkpoints = run.checkpoints()
        self.state, self.progress = trainer.steps.initial_state(), Progress()
        like = {"state": self.state._replace(loss_scale=None), "best": self.state.weights}
        if stored := hosts.from_leader(lambda: self.checkpoints.restore(like)):
            trees, self.progress = parallel.replicate(stored[0]), Progress(**stored[1])
            scale = self.state.loss_scale
            if scale is not None and self.progress.loss_scale:
                scale = parallel.replicate(loss_scale(*self.progress.loss_scale))
            self.state, self.best = trees["state"]._replace(loss_scale=scale), trees["best"]
            epochs, steps = len(self.progress.history), self.progress.steps
            say(f"Resuming after {count(epochs, 'epoch')} and {count(steps, 'step')}.")
        else:
            self.best = parallel.replicate(self.state.weights)

    @property
    def step(self) -> int:
        return len(self.progress.history) * self.trainer.steps_per_epoch + self.progress.steps

    def fit(self) -> tuple[Weights, int]:
        """Runs the remaining epochs. Gives the chosen weights, and their last epoch."""
        if len(self.progress.history) < self.epochs:
            self.trainer.compile()
        with (
            self.checkpoints,
            self.run.metrics_log(self.progress.history) as log,
            progress(
                "Training", total=self.total_steps, initial=self.step, unit="step", delay=0
            ) as self.bar,
        ):
            while len(self.progress.history) < self.epochs:
                self._train_epoch()
                log(self._finish_epoch())
        return self.best, self.progress.best_epoch

    def _train_epoch(self) -> None:
        queued: list[tuple[int, Totals]] = []
        since = time.perf_counter()

        def settle(keep: int) -> None:
            while len(queued) > keep:
                steps, totals = jax.device_get(queued.pop(0))
                self._require_finite(totals.loss)
                self.progress.steps += int(steps)
                self.progress.loss_sum += float(totals.loss)
                self.progress.accuracy_sum += float(totals.accuracy)
                self.bar.update(int(steps))

        calls = self.trainer.train(self.state, len(self.progress.history), self.progress.steps)
        for self.state, steps, totals in calls:
            queued.append((steps, totals))
            settle(keep=1)  # Waiting for the call before leaves the device with work.
            unfinished = self.progress.steps + steps < self.trainer.steps_per_epoch
            if unfinished and time.perf_counter() - since > MID_EPOCH_CHECKPOINT_S:
                settle(keep=0)
                self.progress.seconds += time.perf_counter() - since
                since = time.perf_counter()
                self._checkpoint()
        settle(keep=0)
        self.progress.seconds += time.perf_counter() - since

    def _finish_epoch(self) -> Metrics:
        done, rows = self.progress, self.validation_rows
        epoch = len(done.history) + 1
        if self.state.loss_scale is not None and self.state.loss_scale.scale < LEAST_LOSS_SCALE:
            raise self._divergence("The gradients overflowed at every loss scale")
        if epoch in self.refit_epochs:
            self.state = self.trainer.refit(self.state)
        evaluation = self.trainer.evaluate(self.state.weights, rows)
        self._require_finite(evaluation.loss.sum())
        scores = classification_scores(
            self.trainer.labels[rows], evaluation.predicted, self.classes
        )
        row = {
            "epoch": epoch,
            "train_loss": done.loss_sum / done.steps,
            "train_accuracy": done.accuracy_sum / done.steps,
            "validation_loss": float(evaluation.loss.mean()),
            "validation_accuracy": scores["accuracy"],
            "validation_macro_f1": scores["macro_f1"],
            "examples_per_s": done.steps * self.trainer.batch_size / done.seconds,
        }
        earliest = epoch <= self.first_choice
        chosen = (
            earliest or self.averaging or _merit(row) > _merit(done.history[done.best_epoch - 1])
        )
        self.progress = Progress([*done.history, row], epoch if chosen else done.best_epoch)
        if self.averaging and not earliest:
            self.best = _blend(self.best, self.state.weights, 1 / (epoch - self.first_choice + 1))
        elif chosen:
            self.best = parallel.replicate(self.state.weights)
        self._checkpoint()
        say(
            f"Epoch {epoch}/{self.epochs}: loss {row['train_loss']:.3f}, validation accuracy "
            f"{row['validation_accuracy']:.3f}, {row['examples_per_s']:,.0f} examples/s"
            + (" (best)" if chosen and epoch >= self.first_choice and not self.averaging else "")
        )
        return row

    def _checkpoint(self) -> None:
        if (scale := jax.device_get(self.state.loss_scale)) is not None:
            self.progress.loss_scale = float(scale.scale), int(scale.fin_steps)
        state = parallel.replicate(self.state._replace(loss_scale=None))
        self.checkpoints.offer(
            self.step, {"state": state, "best": self.best}, vars(copy.copy(self.progress))
        )

    def _require_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            raise self._divergence(f"The loss became {loss}")

    def _divergence(self, cause: str) -> UatrError:
        best = self.progress.best_epoch
        kept = f"The best checkpoint, of epoch {best}, is kept in {self.run.path}. " if best else ""
        wider = "" if self.state.loss_scale is None else "--config.train.precision=float32 or "
        return UatrError(
            f"{cause} in epoch {len(self.progress.history) + 1}, so training has stopped. "
            f"{kept}Try {wider}a lower --config.optimizer.learning_rate in a new workdir."
        )
