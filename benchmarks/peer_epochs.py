"""PyTorch's epochs, which ours are timed against."""

import copy
from collections.abc import Callable
from typing import NamedTuple

import torch

from benchmarks.epochs import Examples
from benchmarks.measure import peer_name
from benchmarks.twins.training import Objective, epoch_runner

TORCH_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Peer(NamedTuple):
    twin: torch.nn.Module
    objective: Objective
    optimizer: Callable[..., torch.optim.Optimizer]

    def epoch(
        self, examples: Examples, batch_size: int, compiled: bool, graphed: bool
    ) -> Callable[[], None]:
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
            compiled=compiled,
            graphed=graphed,
        )

    def epochs(
        self, examples: Examples, batch_size: int, compiling: bool
    ) -> dict[str, Callable[[], None]]:
        graphs = TORCH_DEVICE == "cuda"
        ways = [(False, False), *[(False, True)] * graphs, *[(True, graphs)] * compiling]
        return {peer_name(*way): self.epoch(examples, batch_size, *way) for way in ways}
