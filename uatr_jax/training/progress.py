"""Where a run stands: its epochs so far, which of them is kept, and whether it is over."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Self

from uatr_jax.config import TrainSettings
from uatr_jax.runs import Metrics

Merit = Callable[[Metrics], Any]
"""Of an epoch's row. The highest is the best."""

_SUM = "_sum"


@dataclasses.dataclass
class Progress:
    """With the seed, this fixes every batch that is still to come."""

    history: list[Metrics] = dataclasses.field(default_factory=list)
    best_epoch: int = 0
    stopped: bool = False
    """Whether patience or a callback ended the run before its last epoch."""
    # The epoch under way:
    steps: int = 0
    sums: dict[str, float] = dataclasses.field(default_factory=dict)
    seconds: float = 0.0
    loss_scale: tuple[float, int] | None = None
    """Kept here rather than with the arrays, so that a run can resume in another precision."""

    @property
    def epochs(self) -> int:
        return len(self.history)

    def add(self, steps: int, sums: Mapping[str, Any]) -> None:
        self.steps += steps
        for name, value in sums.items():
            self.sums[name] = self.sums.get(name, 0.0) + float(value)

    def as_stored(self) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if name != "sums"}
        return fields | {name + _SUM: value for name, value in self.sums.items()}

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        progress = cls(**{name: stored[name] for name in stored if not name.endswith(_SUM)})
        sums = {name.removesuffix(_SUM): stored[name] for name in stored if name.endswith(_SUM)}
        progress.add(0, sums)
        return progress

    def after(self, row: Metrics, settings: TrainSettings, merit: Merit) -> "Progress":
        """Once the epoch under way has ended with `row`."""
        epoch = self.epochs + 1
        is_chosen = (
            epoch <= first_choice(settings)
            or settings.choose == "average"
            or merit(row) > merit(self.history[self.best_epoch - 1])
        )
        return Progress([*self.history, row], epoch if is_chosen else self.best_epoch)

    def is_over(self, settings: TrainSettings) -> bool:
        return self.stopped or self.epochs >= settings.epochs

    def is_out_of_patience(self, settings: TrainSettings) -> bool:
        return settings.patience is not None and self.epochs - self.best_epoch >= settings.patience


def first_choice(settings: TrainSettings) -> int:
    """The first epoch that `choose_after` lets a run keep. Until then the latest stands in."""
    return min(int(settings.choose_after * settings.epochs + 1e-6) + 1, settings.epochs)
