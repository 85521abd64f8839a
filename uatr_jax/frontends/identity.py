"""The inputs as they are: raw waveforms, or features that were made elsewhere."""

import dataclasses
from typing import Annotated, Any, Literal

import numpy as np
from jaxtyping import Array, Float
from pydantic import Field, PositiveInt

from uatr_jax.config import DataSettings
from uatr_jax.errors import UatrError
from uatr_jax.frontends.base import AudioFrontEnd, FrontEnd, ImageSize, SampleRate

Shape = Annotated[tuple[PositiveInt, ...], Field(min_length=1, max_length=3)]

# A deviation this far below a feature's mean is only rounding.
_ROUNDING = 1e-6


def _deviation_unless_constant(mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    """The inputs' unit is unknown. One that never moves in training is left about as it is."""
    return np.where(std > _ROUNDING * np.abs(mean), std, np.maximum(np.abs(mean), 1))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Waveform(AudioFrontEnd):
    """`[samples]`, or with `rank=2` `[samples, 1]`."""

    rank: int = 1  # type: ignore[misc]

    scaled_over = (0,)

    @property
    def domain(self) -> str:
        return "waveform"

    def transform(self, wave: Float[Array, " samples"]) -> Float[Array, "samples ..."]:
        return wave if self.rank == 1 else wave[:, None]

    def deviation(self, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
        return _deviation_unless_constant(mean, std)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadyFeatures(FrontEnd):
    """Features of `shape`, with a last axis of one channel added or dropped to give `rank` axes."""

    shape: tuple[int, ...]
    rank: int  # type: ignore[misc]
    decibels: bool = False

    medium = "features"

    @property
    def in_decibels(self) -> bool:
        return self.decibels and self.rank == 3

    @property
    def scaled_over(self) -> tuple[int, ...]:  # type: ignore[override]
        """Each value of a vector has its own scale, and so has each channel of anything else."""
        is_vector = self.shape[1:] in ((), (1,))
        return () if is_vector else tuple(range(self.rank - 1))

    @property
    def reading(self) -> dict[str, Any]:
        return {}

    def input_shape(self, data: DataSettings) -> tuple[int, ...]:
        return self.shape

    def _check_batch(self, shape: tuple[int, ...]) -> None:
        if shape[1:] != self.shape:
            wanted = ", ".join(map(str, self.shape))
            raise UatrError(f"This front end takes [batch, {wanted}], not shape {shape}.")

    def transform(self, example: Float[Array, "*shape"]) -> Float[Array, "..."]:
        return example.reshape((*self.shape, 1)[: self.rank])

    def deviation(self, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
        return _deviation_unless_constant(mean, std)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Identity:
    """The `frontend.*` keys of `identity`, which choose between its two forms."""

    sample_rate: SampleRate = 22_050
    absolute_level: bool = True
    image_size: ImageSize = None
    decibels: bool = False
    """Whether ready features are sound levels, `[bins, frames]`, as some transforms need."""
    shape: Shape | None = None
    """Of one example of ready features. A run takes it from its arrays; waveforms have none."""
    rank: Literal[1, 2, 3] | None = None
    """The axes of one example that the network takes. A run takes it from its network."""

    def chosen(self) -> FrontEnd:
        axes = len(self.shape) if self.shape else 1
        rank = self.rank or axes
        fitting = [axes, axes + 1] if axes < 3 else [axes]
        if self.shape and axes > 1 and self.shape[-1] == 1:
            fitting.insert(0, axes - 1)
        if rank not in fitting:
            given = f"features of shape {self.shape}" if self.shape else "raw waveforms"
            remedy = "model.name=cnn_lstm" if 1 in fitting else "model.name=small_cnn"
            raise UatrError(
                f"The network takes examples of rank {rank}, but frontend.name=identity gives it "
                f"{given}, which fit rank {' or '.join(map(str, fitting))}. Choose a network that "
                f"fits, such as {remedy}, or set `input_rank` in a network of your own."
            )
        if self.shape:
            return ReadyFeatures(
                shape=self.shape, rank=rank, image_size=self.image_size, decibels=self.decibels
            )
        return Waveform(sample_rate=self.sample_rate, absolute_level=self.absolute_level, rank=rank)
