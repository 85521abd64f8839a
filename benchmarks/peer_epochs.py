"""PyTorch's epochs, which ours are timed against."""

import copy
import itertools
from collections.abc import Callable
from typing import NamedTuple

import torch

from benchmarks.epochs import Examples
from benchmarks.measure import peer_name
from benchmarks.twins.training import Objective, cpu_has_bfloat16, epoch_runner

TORCH_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Way(NamedTuple):
    """Of running a twin."""

    compiled: bool
    graphed: bool = False
    bfloat16: bool = False


def ways(compiling: bool) -> list[Way]:
    """Those worth timing here, without CUDA graphs."""
    autocasts = [False, True] if TORCH_DEVICE == "cpu" and cpu_has_bfloat16() else [False]
    choices = itertools.product([False, True] if compiling else [False], autocasts)
    return [Way(compiled, bfloat16=bfloat16) for compiled, bfloat16 in choices]


class Peer(NamedTuple):
    twin: torch.nn.Module
    objective: Objective
    optimizer: Callable[..., torch.optim.Optimizer]

    def epoch(self, examples: Examples, batch_size: int, way: Way) -> Callable[[], None]:
        torch.backends.cudnn.benchmark = True
        features, labels = (torch.from_numpy(array).to(TORCH_DEVICE) for array in examples)
        own = copy.deepcopy(self.twin).to(TORCH_DEVICE, memory_format=torch.channels_last)
        return epoch_runner(
            own,
            self.objective,
            self.optimizer(own.parameters()),
            features,
            labels.long(),
            batch_size,
            **way._asdict(),
        )

    def epochs(
        self, examples: Examples, batch_size: int, compiling: bool
    ) -> dict[str, Callable[[], None]]:
        chosen = ways(compiling)
        if TORCH_DEVICE == "cuda":
            chosen = [Way(compiled=False), *(way._replace(graphed=True) for way in chosen)]
        return {peer_name(*way): self.epoch(examples, batch_size, way) for way in chosen}
