"""The operations' inner loops for x86 CPUs, written in Numba and called from inside XLA programs.

XLA's own are two to four times slower there, mostly through transposes and extra passes over
memory. The operations use these where `usable`, and plain JAX everywhere else. Every way into
a kernel is an `op.Op`, which checks its operands against a function in `reference`.
"""

import functools
import importlib
import os
from collections.abc import Iterable
from platform import machine
from types import ModuleType

import jax
import jax.numpy as jnp

from uatr_jax.errors import UatrError, unknown_choice
from uatr_jax.ops import platform
from uatr_jax.process import console

TARGET = "uatr_jax_kernel"
SWITCH = "UATR_JAX_KERNELS"
# The instruction sets that each value of the switch allows, widest first.
_ALLOWED = {"auto": ("avx512f", "avx2"), "avx2": ("avx2",), "off": ()}
WITH_BFLOAT16 = "avx512bf16"
"""The signature where AVX-512 also has products in bfloat16."""

in_use: set[str] = set()
"""The kernels that this process has loaded."""


def _allowed() -> tuple[str, ...]:
    choice = os.environ.get(SWITCH, "").strip().lower() or "auto"
    if choice not in _ALLOWED:
        raise UatrError(unknown_choice(f"{SWITCH} value", choice, _ALLOWED))
    return _ALLOWED[choice]


@functools.cache
def instruction_set() -> str:
    """The widest vectors that the processor has and the switch allows, or nothing."""
    if not _allowed() or machine() != "x86_64" or jax.default_backend() != "cpu":
        return ""
    from llvmlite import binding

    features = binding.get_host_cpu_features()
    return next((name for name in _allowed() if features[name] and features["fma"]), "")


@functools.cache
def signature() -> str:
    """Names the instruction set that the CPU kernels run with.

    The first call reads the switch and tests the kernels. A traced program is right only for one
    signature, so a cache of such programs must have it in its key.

    Returns:
        `"avx512bf16"`, `"avx512f"` or `"avx2"`, or `""` if the layers use plain JAX.

    Example:
        >>> from uatr_jax import ops
        >>> ops.signature() in ("avx512bf16", "avx512f", "avx2", "")
        True
    """
    _allowed()  # A mistyped value is an error, and no reason to fall back.
    try:
        if instruction_set():
            from uatr_jax.ops.cpu import self_test

            self_test.run()
    except Exception as error:  # Numba, LLVM and XLA may each fail in ways of their own.
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        console.say(
            f"The CPU kernels cannot run here: {cause}. Using plain JAX, which is slower. "
            f"Set {SWITCH}=off to skip this test."
        )
        return ""
    if instruction_set() == "avx512f" and "+avx512bf16" in kernels("simd").TARGET_FEATURES:
        return WITH_BFLOAT16
    return instruction_set()


def is_asked_to_round() -> bool:
    """Whether JAX is now set to allow bfloat16 in products of float32 arrays."""
    return jax.config.jax_default_matmul_precision == "bfloat16"  # type: ignore[attr-defined]


def rounds_products() -> bool:
    """Whether a kernel that is launched now should round its factors to bfloat16."""
    return is_asked_to_round() and signature() == WITH_BFLOAT16


def usable(*arrays: jax.Array) -> bool:
    """Whether the kernels run here, and take arrays of these types and sizes."""
    if platform.name() != "cpu" or not signature():
        return False
    return all(array.dtype == jnp.float32 and 0 < array.size < 2**31 for array in arrays)


def kernels(module: str) -> ModuleType:
    """One of this package's modules. They import Numba, which accelerators do not need."""
    return importlib.import_module(f"{__name__}.{module}")


def register(names: Iterable[str]) -> None:
    """Tracing does this. A program that was traced in another process needs it done."""
    for name in names:
        from uatr_jax.ops.cpu import launch

        launch.register(name)
