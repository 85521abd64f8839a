"""The PyTorch training loops that ours is timed against."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

Objective = Callable[[nn.Module, Tensor, Tensor], Tensor]

# Lion and Adam ignore the scale of a gradient. A fixed one spares the peer the checks that ours
# makes, and GradScaler's wait for the device, which a CUDA graph cannot hold.
FLOAT16_LOSS_SCALE = 1024


def cpu_has_bfloat16() -> bool:
    """Without the instructions, bfloat16 is emulated, and far slower than float32."""
    found = torch.cpu.get_capabilities()
    return any(found.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


def half_precision(device: str, bfloat16: bool = False) -> torch.autocast:
    """On a GPU, the type that ours takes there. On a CPU, `bfloat16` or nothing."""
    if device == "cpu":
        return torch.autocast(device, torch.bfloat16, enabled=bfloat16)
    generation = torch.cuda.get_device_capability()[0]
    dtype = torch.float16 if generation == 7 else torch.bfloat16
    return torch.autocast(device, dtype, enabled=generation >= 7, cache_enabled=False)


def cross_entropy(twin: nn.Module, x: Tensor, labels: Tensor) -> Tensor:
    return nn.functional.cross_entropy(twin(x), labels)


class Lion(torch.optim.Optimizer):
    """Lion over all the tensors at once, as PyTorch's own optimisers work."""

    def __init__(self, params: Iterable[Tensor], lr: float):
        super().__init__(params, {"lr": lr})
        self.params = self.param_groups[0]["params"]
        self.momenta = [torch.zeros_like(param) for param in self.params]

    @torch.no_grad()
    def step(self) -> None:
        gradients = [param.grad for param in self.params]
        updates = torch._foreach_lerp(self.momenta, gradients, 0.1)
        torch._foreach_sign_(updates)
        torch._foreach_add_(self.params, updates, alpha=-self.defaults["lr"])
        torch._foreach_lerp_(self.momenta, gradients, 0.01)


def epoch_runner(
    twin: nn.Module,
    objective: Objective,
    optimizer: torch.optim.Optimizer,
    features: Tensor,
    labels: Tensor,
    batch_size: int,
    *,
    compiled: bool,
    graphed: bool,
    bfloat16: bool = False,
) -> Callable[..., None]:
    """An epoch over features already on the device: channels last, and 16 bits on a GPU.

    `graphed` replays the whole step, optimiser included, as one CUDA graph. `bfloat16` turns
    autocast on for a CPU.
    """
    on_gpu = features.is_cuda
    rows = torch.zeros(batch_size, dtype=torch.long, device=features.device)

    autocast = half_precision(features.device.type, bfloat16)

    def loss_of(x: Tensor, y: Tensor) -> Tensor:
        return objective(twin, x.permute(0, 3, 1, 2) if x.ndim == 4 else x, y)

    forward = torch.compile(loss_of, dynamic=False) if compiled else loss_of

    def step() -> None:
        optimizer.zero_grad()
        with autocast:
            loss = forward(features[rows], labels[rows])
        (FLOAT16_LOSS_SCALE * loss if autocast.fast_dtype == torch.float16 else loss).backward()
        optimizer.step()

    run_step = _as_cuda_graph(step) if graphed else step

    def epoch(chosen: Tensor | None = None) -> None:
        """Over the `chosen` rows, or all. The last batch is filled up from the first."""
        order = torch.randperm(len(labels if chosen is None else chosen), device=features.device)
        order = order if chosen is None else chosen[order]
        for batch in torch.cat([order, order[: -len(order) % batch_size]]).split(batch_size):
            rows.copy_(batch)
            run_step()
        if on_gpu:
            torch.cuda.synchronize()

    return epoch


def _as_cuda_graph(step: Callable[[], None]) -> Callable[[], None]:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        step()
    return graph.replay
