"""An LSTM's recurrence."""

from jaxtyping import Array, Float

from uatr_jax.ops import cpu, platform, reference

# The CNN-LSTM's sequence has 20 steps. Without its CNN it has 192, which would compile for minutes.
MOST_UNROLLED = 24


def last_output(
    tanh: bool, drives: Float[Array, "b steps gates"], recurrent: Float[Array, "width gates"]
) -> Float[Array, "b width"]:
    """`drives` are what the inputs add to the gates. Without `tanh`, sigmoids take its place."""
    if cpu.usable(drives):
        return cpu.kernels("lstm").last_output(tanh, drives, recurrent)
    # A GPU launches each turn of a loop from the host, and a step without loops at once.
    unroll = MOST_UNROLLED if platform.name() == "gpu" else 1
    return reference.last_output(tanh, drives, recurrent, unroll)
