"""Trains the jobs that one process is handed: in stacks where they allow it, and else in turn."""

import contextlib
import dataclasses
import traceback
from collections.abc import Iterator, Sequence

from uatr_jax import runtime
from uatr_jax.errors import Busy, UatrError
from uatr_jax.process.console import say
from uatr_jax.studies.sweep.planning import FINISHED, Job, Outcome
from uatr_jax.studies.sweep.stacking import even_size
from uatr_jax.training.experiment import Experiment, opened
from uatr_jax.training.learner import Learner
from uatr_jax.training.reuse import Reuse
from uatr_jax.training.together import NetworkFitting, fit_together


@dataclasses.dataclass
class _Run:
    job: Job
    outcome: Outcome = FINISHED
    experiment: Experiment | None = None
    learner: Learner | None = None
    """If it has been trained in a stack."""

    @contextlib.contextmanager
    def failing_alone(self) -> Iterator[None]:
        try:
            with runtime.explaining_exhausted_memory():
                yield
        except Busy as error:
            self.outcome = Outcome("busy", str(error))
        except (UatrError, OSError) as error:
            self.outcome = Outcome("failed", str(error))
        except Exception:
            self.outcome = Outcome("failed", traceback.format_exc(limit=-3).strip())

    @property
    def to_train(self) -> NetworkFitting | None:
        """What could join a stack."""
        if self.experiment is None or self.experiment.result or self.outcome.message:
            return None
        fitting = self.experiment.fitting
        return fitting if isinstance(fitting, NetworkFitting) else None

    def complete(self) -> None:
        if self.experiment is None or self.outcome.message:
            return
        with self.failing_alone():
            if self.learner and (fitting := self.to_train):
                self.experiment.finish(fitting.scores(self.learner))
            self.experiment.complete()


def _in_stacks(runs: Sequence[_Run]) -> Iterator[list[tuple[_Run, NetworkFitting]]]:
    waiting = [(run, fitting) for run in runs if (fitting := run.to_train)]
    while waiting:
        first, *others = waiting
        stack, waiting = [first], []
        for other in others:
            (stack if first[1].stacks_with(other[1]) else waiting).append(other)
        if len(stack) > 1:
            yield stack


def _train_together(stack: Sequence[tuple[_Run, NetworkFitting]]) -> None:
    """A failure that several share may be the stack's and not their own, so they go on alone."""
    say(f"Training {len(stack)} runs as one program.")
    try:
        learners = fit_together([fitting for _, fitting in stack])
    except Exception as error:  # As when memory runs out, or a user's code cannot be mapped.
        cause = f"{type(error).__name__}: {error}".partition("\n")[0][:300]
        say(f"They cannot go on together, so they will one by one. {cause}")
        return
    failed = sum(learner.failure is not None for learner in learners)
    if failed > 1:
        say(f"{failed} of them have failed, and are tried again one by one.")
    for (run, _), learner in zip(stack, learners, strict=True):
        if learner.failure is None or failed == 1:
            run.learner = learner


def train(jobs: Sequence[Job], reuse: Reuse, together: int | None) -> Iterator[Outcome]:
    """An outcome for each job, in order. Without `together`, a stack is as large as fits."""
    waiting, most = list(jobs), together
    while waiting:
        with contextlib.ExitStack() as folders:
            runs: list[_Run] = []
            left = len(waiting)
            while waiting and len(runs) < even_size(left, most or left):
                runs.append(run := _Run(waiting.pop(0)))
                with run.failing_alone():
                    opening = opened(run.job.config, run.job.run.path, reuse)
                    run.experiment = folders.enter_context(opening)
                    if most is None and waiting and (fitting := run.to_train):
                        most = fitting.room_for_runs()
            for stack in _in_stacks(runs):
                _train_together(stack)
            for run in runs:
                run.complete()
                yield run.outcome
