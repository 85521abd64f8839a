"""A config's transforms as one function of a batch."""

import collections
import dataclasses
import inspect
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Key

from uatr_jax.config import AugmentSettings
from uatr_jax.data.transforms import plan, salts
from uatr_jax.data.transforms.marks import Transform
from uatr_jax.errors import UatrError
from uatr_jax.frontends import FrontEnd


@dataclasses.dataclass(frozen=True)
class _Bound:
    """A transform with its options."""

    name: str
    function: Transform
    options: Mapping[str, Any]
    salt: int | None
    """None for a transform that takes the example's own key, and salts it itself."""

    def __call__(self, key: Key[Array, ""], example: Array, *more: Array) -> Array:
        if self.salt is not None:
            key = jax.random.fold_in(key, self.salt)
        return self.function(key, example, *more, **self.options)


def _bind(item: Mapping[str, Any], frontend: Any, salt: int | None = None) -> _Bound:
    options = dict(item)
    function = plan.TRANSFORMS.choices[options.pop("name")]
    if "sample_rate" in inspect.signature(function).parameters and frontend.medium == "audio":
        options["sample_rate"] = frontend.sample_rate
    return _Bound(item["name"], function, options, salt)


def _check_own(transform: _Bound, shape: tuple[int, ...]) -> None:
    """Traces a user's transform, so that a mistake shows before anything is computed."""
    example = jax.ShapeDtypeStruct(shape, np.float32)
    try:
        result = jax.eval_shape(lambda x: transform(jax.random.key(0), x), example)
    except Exception as error:
        raise UatrError(
            f"The transform {transform.name} failed on an example of shape {shape}. It must take "
            "a key and one example, and use jax.numpy and jax.random, since it is compiled.\n"
            f"{type(error).__name__}: {error}"
        ) from error
    if (getattr(result, "shape", None), getattr(result, "dtype", None)) != (shape, np.float32):
        raise UatrError(
            f"The transform {transform.name} must return float32 values of the shape that it was "
            f"given, {shape}, not {result}."
        )


def _check_level_matters(frontend: FrontEnd, input_shape: tuple[int, ...]) -> None:
    """Ratios and differences of levels, such as DEMON and ΔMFCC, are the same at any gain."""
    noise = np.random.default_rng(0).standard_normal(input_shape, np.float32)
    faint, loud = np.asarray(frontend.compact(np.stack([noise / 4, noise])))
    if np.abs(loud - faint).max() <= 1e-3 * np.abs(loud).max():
        raise UatrError(
            "The transform gain would have no effect, since this front end gives the same "
            "features at any level. Remove it."
        )


class Pipeline:
    """Takes training inputs to features: the listed waveform transforms, any tilt, the front end,
    the transforms of `augment`'s other keys, and then the listed feature transforms.

    It holds no arrays and depends on no seed or split, so a compiled step may close over it.
    """

    def __init__(
        self, settings: AugmentSettings, frontend: FrontEnd, input_shape: tuple[int, ...]
    ) -> None:
        self._frontend = frontend
        self._on_waveforms: list[_Bound] = []
        by_keys = plan.default_list(settings)
        self._on_features = [_bind(item, frontend) for item in by_keys if not plan.on_sound(item)]
        repeats = collections.Counter[str]()
        for item in settings.transforms:
            name, on_sound = item["name"], plan.on_sound(item)
            # By name, not by place, so that an ablation of one leaves the others' draws alone.
            salt = salts.LISTED + zlib.crc32(f"{name} {repeats[name]}".encode()) % 2**30
            repeats[name] += 1
            transform = _bind(item, frontend, salt)
            (self._on_waveforms if on_sound else self._on_features).append(transform)
            if name not in plan.TRANSFORMS.shipped:
                shape = input_shape if on_sound else frontend.compact_shape(input_shape)
                _check_own(transform, shape)
        # A hydrophone hears the ship and any background alike, so its tilt comes last.
        self._on_waveforms += [
            _bind(item, frontend, salts.TILT) for item in by_keys if plan.on_sound(item)
        ]
        if plan.gain_needs_the_front_end(settings):
            _check_level_matters(frontend, input_shape)

    @property
    def changes_waveforms(self) -> bool:
        """Whether it must be given waveforms, in place of features that were computed once."""
        return bool(self._on_waveforms)

    def __call__(
        self,
        keys: Key[Array, " b"],
        inputs: Float[Array, "b *inputs"],
        recordings: Sequence[Array] = (),
    ) -> Float[Array, "b *shape"]:
        """`recordings` holds the stretches of each listed `background`, in order."""
        if self.changes_waveforms:
            inputs = self._frontend.compact(self.on_waveforms(keys, inputs, recordings))
        for transform in self._on_features:
            inputs = jax.vmap(transform)(keys, inputs)
        return inputs

    def on_waveforms(
        self,
        keys: Key[Array, " b"],
        waves: Float[Array, "b samples"],
        recordings: Sequence[Array] = (),
    ) -> Float[Array, "b samples"]:
        """The clips as the front end gets them."""

        def one_clip(key: Key[Array, ""], wave: Array) -> Array:
            unused = iter(recordings)
            for transform in self._on_waveforms:
                stretches = [next(unused)] if transform.name == "background" else []
                wave = transform(key, wave, *stretches)
            return wave

        return jax.vmap(one_clip)(keys, waves)
