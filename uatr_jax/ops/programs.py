"""A traced program as bytes, for a later process with the same `signature`."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
from jax import export

from uatr_jax.ops import cpu


def serialise(function: Callable[..., Any], *arguments: Any) -> tuple[bytes, list[str]]:
    """The program, and the names of the kernels that it may call."""
    ours = export.DisabledSafetyCheck.custom_call(cpu.TARGET)
    program = export.export(jax.jit(function), disabled_checks=[ours])(*arguments)
    return bytes(program.serialize()), sorted(cpu.in_use)


def deserialise(program: bytes, kernels: Iterable[str]) -> Callable[..., Any]:
    cpu.register(kernels)
    return export.deserialize(bytearray(program)).call
