"""The peers for a swath: Pillow cuts the same tiles, and the twin of the detector scores them.

Run as `python -m benchmarks.usual_search ENGINE FOLDER IMAGE`, where the folder holds the twin and
the tiles' corners. It keeps each tile's best cell, so it is spared the merging of boxes.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import onnx_peer

BATCH = 8

Cells = Callable[[np.ndarray], np.ndarray]


def in_pytorch(folder: Path, compiled: bool) -> Cells:
    """Where the processor has bfloat16 the weights are in it, which is faster than autocast."""
    import torch

    from benchmarks.twins import training

    kind = torch.bfloat16 if training.cpu_has_bfloat16() else torch.float32
    twin = torch.load(folder / "twin.pt", weights_only=False)
    twin.to(kind, memory_format=torch.channels_last)
    if compiled:
        twin = torch.compile(twin, dynamic=False, options={"freezing": True})

    def cells(x: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return twin(torch.from_numpy(x).to(kind)).float().numpy()

    return cells


ENGINES: dict[str, Callable[[Path], Cells]] = {
    "PyTorch": lambda folder: in_pytorch(folder, compiled=False),
    "PyTorch, compiled": lambda folder: in_pytorch(folder, compiled=True),
    "onnxruntime": lambda folder: onnx_peer.load(folder / "twin.onnx"),
}


def tiles_of(image: Image.Image, corners: np.ndarray, side: int) -> np.ndarray:
    crops = (image.crop(box).convert("F") for box in corners.tolist())
    tiles = np.stack([crop.resize((side, side), Image.Resampling.BILINEAR) for crop in crops]) / 255
    return (tiles - tiles.mean((1, 2), keepdims=True)) / (tiles.std((1, 2), keepdims=True) + 1e-4)


def main(engine: str, folder: str, path: str) -> None:
    cells, plan = ENGINES[engine](Path(folder)), dict(np.load(Path(folder, "tiles.npz")))
    image, corners, best = Image.open(path).convert("L"), plan["corners"], []
    for first in range(0, len(corners), BATCH):
        batch = np.resize(corners[first : first + BATCH], (BATCH, 4))
        values = cells(tiles_of(image, batch, int(plan["side"])))
        best.append(values[np.arange(BATCH), values[..., 4].argmax(1)])
    np.savetxt(Path(folder, "best.csv"), np.vstack(best)[: len(corners)], delimiter=",")


if __name__ == "__main__":
    main(*sys.argv[1:])
