"""The settings of a run that trains a network."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveInt,
    model_validator,
)

from uatr_jax.config.augment import AugmentSettings
from uatr_jax.config.data import SPLIT_KEYS
from uatr_jax.config.fields import Fraction, Text, several
from uatr_jax.config.optimizer import OptimizerSettings
from uatr_jax.config.registry import Section
from uatr_jax.config.tasks import RunSettings

# What is passed to the compiled step as numbers, or never reaches it.
_OWN_TO_A_RUN: dict[str, Any] = {
    "seed": True,
    "data": SPLIT_KEYS,
    "loss": True,
    "optimizer": {"learning_rate", "schedule", "schedule_options", "warmup", "weight_decay"},
    "train": {
        "epochs",
        "balance",
        "group_balance",
        "choose",
        "choose_after",
        "patience",
        "start_from",
        "keep_head",
        "refit_at",
    },
    "test": True,
}


class TrainSettings(Section):
    epochs: PositiveInt
    batch_size: PositiveInt
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    deterministic: bool = False
    """Whether a GPU uses only kernels that repeat to the bit, and takes them untimed."""
    balance: Annotated[float, Field(ge=0, le=1)] = 0.0
    group_balance: Annotated[float, Field(ge=0, le=1)] = 0.0
    choose: Literal["best", "average"] = "best"
    choose_after: Fraction = 0.0
    patience: PositiveInt | None = None
    """Training stops after this many epochs without a better one on validation."""
    start_from: Text = ""
    keep_head: bool | Literal["auto"] = "auto"
    """Whether a run that starts from another takes its head and feature scaling too.

    With `auto` it does if the two have the same classes, data and front end.
    """
    frozen: bool = False
    """Whether only the head is trained."""
    refit_at: tuple[Fraction, ...] = ()
    steps_per_call: PositiveInt | None = None
    feature_memory_gb: NonNegativeFloat | None = None
    """The most that features may take of each device's memory."""
    host_memory_gb: NonNegativeFloat | None = None
    """The most that they may take of the host's, if they do not fit the devices."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.frozen and not self.start_from:
            raise ValueError("frozen keeps the initial weights, so it needs start_from.")
        if self.keep_head is True and not self.start_from:
            raise ValueError("keep_head keeps the head of another run, so it needs start_from.")
        if self.choose == "average" and self.patience:
            raise ValueError(
                "patience waits for a best epoch, and choose=average has none: it averages the "
                "last epochs of a full schedule. Set choose to best, or patience to None."
            )
        if self.choose == "average" and max(self.refit_at, default=0) > self.choose_after:
            raise ValueError(
                "weights cannot be averaged across an update of the grid. Set choose_after to "
                f"{max(self.refit_at)} or more, the last of refit_at."
            )
        return self


class TestSettings(Section):
    snr_db: Annotated[tuple[float, ...], BeforeValidator(several)] = ()
    """The test set is also scored with white noise added at each of these ratios."""
    worst_errors: Annotated[int, Field(ge=0, le=32)] = 4
    """How many the run keeps for its report, each with its sound and a saliency map."""


class NetworkSettings(RunSettings):
    """What every run has that is trained by gradient descent."""

    optimizer: OptimizerSettings = OptimizerSettings()
    train: TrainSettings

    def shared_by_a_stack(self) -> dict[str, Any]:
        """The settings in which runs must agree to be trained as one program."""
        return self.model_dump(exclude=_OWN_TO_A_RUN)


class Settings(NetworkSettings):
    """`frontend`, `model`, `loss` and `objective` each hold a `name` and its options."""

    frontend: dict[str, Any]
    augment: AugmentSettings = AugmentSettings()
    model: dict[str, Any]
    loss: dict[str, Any]
    objective: dict[str, Any] = Field(default={"name": "supervised"})
    test: TestSettings = TestSettings()
