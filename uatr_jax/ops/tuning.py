"""How the layers above should size and order their work on the platform at hand."""

import dataclasses

from uatr_jax.ops import platform


@dataclasses.dataclass(frozen=True)
class Tuning:
    """The defaults are an accelerator's."""

    label: str
    """The platform's name, for messages."""
    call_bytes: float = 128e6
    """One call takes many train steps, as long as their inputs stay this small."""
    loops_over_maps: bool = True
    """Whether steps on maps share a call too. A CPU's are long, and Ctrl-C has to wait for it."""
    fits_calls_to_epoch: bool = False
    """An accelerator gathers spare batches far sooner than it compiles for another fold's size."""
    stacks_runs: bool = True
    """Whether several runs as one program are faster than in turn. One run keeps a CPU busy."""
    evaluation_batches: int = 2
    """Evaluation keeps no activations, so an accelerator that can train a batch can score two."""
    prediction_batch: int = 64
    """On CPU a larger batch would fall out of the cache."""
    clip_by_clip: bool = False
    """Whether a front end takes one clip at a time, which then stays in the processor's cache."""
    scratch_on_heap: bool = False
    """Whether a step's scratch memory comes from the process's own allocator."""
    hosts_share_compilations: bool = True
    """CPU hosts hang if one loads from the cache what another compiles."""
    fewest_values_a_device: float = 0
    """On fewer input values a step, a GPU waits more for launches than for arithmetic."""


_BY_PLATFORM = {
    "cpu": Tuning(
        "CPU",
        call_bytes=2e6,
        loops_over_maps=False,
        fits_calls_to_epoch=True,
        stacks_runs=False,
        evaluation_batches=1,
        prediction_batch=8,
        clip_by_clip=True,
        scratch_on_heap=True,
        hosts_share_compilations=False,
    ),
    "gpu": Tuning("GPU", fewest_values_a_device=2e6),
}


def current() -> Tuning:
    name = platform.name()
    return _BY_PLATFORM.get(name) or Tuning(name.upper())
