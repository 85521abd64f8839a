"""Random draws that compile quickly. Compiling JAX's usual generator is most of a test's time."""

import jax


def keys_for(examples):
    return jax.random.split(jax.random.key(0, impl="unsafe_rbg"), examples)


def quick_jit(function):
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})
