"""The operations that networks are made of, each in the form that suits the platform.

Nothing outside this package knows which platform it runs on. `accelerate` brings them to a module:
`rewrite` traces it, `patterns` recognises its layers there, and `fusions` replaces them.
"""

from uatr_jax.ops.cpu import signature
from uatr_jax.ops.cpu.ahead import compiling_ahead
from uatr_jax.ops.platform import devices, portable, tracing_for

__all__ = ["compiling_ahead", "devices", "portable", "signature", "tracing_for"]
