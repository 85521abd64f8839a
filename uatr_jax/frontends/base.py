"""What training, prediction and export ask of a front end."""

import dataclasses
import functools
import math
from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from pydantic import Field

from uatr_jax.config import DataSettings
from uatr_jax.config.data import Medium
from uatr_jax.config.fields import Size
from uatr_jax.errors import UatrError
from uatr_jax.frontends.level import at_unit_level
from uatr_jax.ops import compiler, tuning
from uatr_jax.process.threads import map_ahead

_AXES = {"audio": ("batch", "samples"), "image": ("batch", "height", "width", "3")}

LOWEST_RATE, HIGHEST_RATE = 1_000, 384_000

ImageSize = Size | None
SampleRate = Annotated[int, Field(ge=LOWEST_RATE, le=HIGHEST_RATE)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class FrontEnd:
    """A pure function from a batch of waveforms or images to a batch of features.

    A subclass describes one example, so none can depend on its batch. Its fields become the
    config's `frontend.*` keys. Training keeps the `compact` features and resizes each batch,
    because pictures can be ten times as large.

    To write one, extend `AudioFrontEnd` or `Image`.

    Args:
        image_size: the `(height, width)` to which maps are resized.

    Example:
        >>> frontend = uatr_jax.frontends.build("image", image_size=(16, 16), grey=True)
        >>> images = np.ones((5, 16, 16, 3), np.float32)
        >>> frontend.transform(images[0]).shape, frontend(images).shape
        ((16, 16, 1), (5, 16, 16, 1))
    """

    image_size: ImageSize = None

    rank: ClassVar[int] = 3
    """Axes of one example: 3 for `[bins, frames, channels]`, 1 for a vector."""
    medium: ClassVar[Medium]
    scaled_over: ClassVar[tuple[int, ...]] = ()
    """The axes of one example along which its features share a mean and a deviation."""

    @property
    def scales_itself(self) -> bool:
        """Whether a frozen network can do without the training set's mean and deviation."""
        return False

    @property
    def keeps_its_units(self) -> bool:
        """Whether pretrained weights expect these very values, so that no run rescales them."""
        return False

    @property
    def reading(self) -> dict[str, Any]:
        """How files are to be read for it: options of a dataset's builder."""
        raise NotImplementedError

    def input_shape(self, data: DataSettings) -> tuple[int, ...]:
        raise NotImplementedError

    @property
    def channel_names(self) -> tuple[str, ...]:
        return ()

    @property
    def in_decibels(self) -> bool:
        """Whether the features are sound levels by frequency and time."""
        return False

    @property
    def domain(self) -> str:
        """What the features are like: the `medium`, or "waveform" for sound that is still one."""
        return self.medium

    def deviation(self, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
        """What features are divided by, given their mean and deviation in the training set.

        A bin that barely moves in training, such as one above the recordings' band, must not be
        blown up when it moves elsewhere. A vector's values have no common unit to go by.
        """
        if self.rank != 3:
            return np.maximum(std, 1e-6)
        return np.maximum(std, np.maximum(0.1 * np.median(std, axis=0, keepdims=True), 1e-3))

    def _check_batch(self, shape: tuple[int, ...]) -> None:
        axes = _AXES[self.medium]
        if len(shape) != len(axes):
            raise UatrError(f"This front end takes [{', '.join(axes)}], not shape {shape}.")

    def _prepared(self, example: Array) -> Array:
        """What `transform` is given."""
        return example

    def transform(self, example: Array, /) -> Float[Array, "*shape"]:
        """Computes the features of one example, in JAX. A subclass must define this.

        Args:
            example: one waveform, or one image of `[height, width, 3]`.

        Returns:
            `[bins, frames, channels]`, or a vector if the subclass sets `rank = 1`.
        """
        raise NotImplementedError

    def __call__(self, batch: np.ndarray | Array) -> Float[Array, "b *resized"]:
        """Computes the features of a batch, compiled and in full float32.

        Args:
            batch: waveforms of `[batch, samples]`, or images of `[batch, height, width, 3]`.

        Returns:
            Each example's features, resized to `image_size` if that is set.
        """
        return self.resize(self.compact(batch))

    def compact(self, batch: np.ndarray | Array) -> Float[Array, "b *shape"]:
        self._check_batch(batch.shape)
        if not tuning.current().clip_by_clip or self.domain != "audio":
            return _transform_batch(self, batch)
        # On CPU a clip at a time stays in the cache, and XLA shares so little work badly.
        if isinstance(batch, jax.core.Tracer) or len(batch) == 0:
            return jax.lax.map(functools.partial(_transform, self), batch)
        waves, transform = np.asarray(batch), _on_one_thread()
        features = aligned((len(waves), *self.compact_shape(waves.shape[1:])))

        def fill(index: int) -> None:
            features[index] = transform(self, waves[index])

        list(map_ahead(fill, range(len(waves))))
        return jax.device_put(features)

    def resize(self, features: Float[Array, "b *shape"]) -> Float[Array, "b *resized"]:
        return (
            _resize(features, self.image_size) if self.image_size and self.rank == 3 else features
        )

    def compact_shape(self, inputs: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of one example's compact features, found without compiling."""
        return _transform.eval_shape(self, jax.ShapeDtypeStruct(inputs, jnp.float32)).shape

    def scaling_shape(self, inputs: tuple[int, ...]) -> tuple[int, ...]:
        shape = self.compact_shape(inputs)
        return tuple(1 if axis in self.scaled_over else side for axis, side in enumerate(shape))

    def output_shape(self, inputs: tuple[int, ...]) -> tuple[int, ...]:
        compact = jax.ShapeDtypeStruct((1, *self.compact_shape(inputs)), jnp.float32)
        return jax.eval_shape(self.resize, compact).shape[1:]


@dataclasses.dataclass(frozen=True, kw_only=True)
class AudioFrontEnd(FrontEnd):
    """The base of a front end for sound.

    Args:
        image_size: the `(height, width)` to which maps are resized.
        sample_rate: the rate in Hz to which recordings are resampled.
        absolute_level: whether a clip is transformed as it is, so that its features are in
            librosa's units. Otherwise it is first brought to one level, and gives the same
            features at any gain. A config does that by default.

    Example:
        >>> import dataclasses, jax.numpy as jnp
        >>> @dataclasses.dataclass(frozen=True, kw_only=True)
        ... class Spectrum(uatr_jax.frontends.AudioFrontEnd):
        ...     bins: int = 100
        ...     rank = 1
        ...
        ...     def transform(self, wave):
        ...         return jnp.log1p(abs(jnp.fft.rfft(wave))[: self.bins])
        >>> uatr_jax.register("spectrum", Spectrum)
        >>> Spectrum(bins=64)(np.ones((2, 1000))).shape
        (2, 64)
    """

    sample_rate: SampleRate = 22_050
    absolute_level: bool = True

    medium = "audio"

    @property
    def top_hz(self) -> float:
        """The highest frequency that the features see."""
        return self.sample_rate / 2

    @property
    def reading(self) -> dict[str, Any]:
        return {"sample_rate": self.sample_rate}

    def input_shape(self, data: DataSettings) -> tuple[int, ...]:
        return (data.clip_samples(self.sample_rate),)

    def _prepared(self, example: Array) -> Array:
        return example if self.absolute_level else at_unit_level(example, self.sample_rate)


def aligned(shape: tuple[int, ...]) -> np.ndarray:
    """An empty array on a 64-byte boundary, which JAX takes over without a copy."""
    room = np.empty(math.prod(shape) + 16, np.float32)
    return room[-room.ctypes.data % 64 // 4 :][: math.prod(shape)].reshape(shape)


@functools.partial(jax.jit, static_argnums=1)
def _resize(maps: Array, size: tuple[int, int]) -> Array:
    """Enlarges cells as a plot draws them; shrinks by averaging, so that no line is lost."""
    for axis, length in ((2, size[1]), (1, size[0])):
        cells = maps.shape[axis]
        if length == cells:
            continue
        if length > cells:
            nearest = (2 * np.arange(length) + 1) * cells // (2 * length)
            maps = jnp.take(maps, nearest, axis, mode="clip")
        else:
            shape = (*maps.shape[:axis], length, *maps.shape[axis + 1 :])
            maps = jax.image.resize(maps, shape, "linear")
    return maps


@functools.partial(jax.jit, static_argnums=0)
def _transform(frontend: FrontEnd, wave: Array) -> Array:
    # TPUs and recent GPUs round matrix products to 8-11 bits unless told otherwise.
    with jax.default_matmul_precision("highest"):
        return frontend.transform(frontend._prepared(wave.astype(jnp.float32)))


@functools.partial(jax.jit, static_argnums=0)
def _transform_batch(frontend: FrontEnd, waves: Array) -> Array:
    return jax.vmap(functools.partial(_transform, frontend))(waves)


@functools.cache
def _on_one_thread() -> Any:
    options = compiler.options("cpu, one thread")
    return jax.jit(_transform, static_argnums=0, compiler_options=options)
