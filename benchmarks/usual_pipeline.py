"""The peers for prediction: librosa, then BAHTNet's twin in batches, then a CSV file.

Run as `python -m benchmarks.usual_pipeline ENGINE FOLDER RECORDING OUTPUT`, where the folder holds
the twin and its scaling. It imports no JAX, and no engine but its own.
"""

import csv
import sys
from collections.abc import Callable
from pathlib import Path

import librosa
import numpy as np
from scipy.special import softmax

from benchmarks import onnx_peer, references

RATE, CLIP, STRETCH, BATCH = 22_050, 110_250, 110, 32

Logits = Callable[[np.ndarray], np.ndarray]


def _in_pytorch(folder: Path) -> Logits:
    import torch

    from benchmarks.twins import training

    twin = torch.load(folder / "twin.pt", weights_only=False)
    twin.to(memory_format=torch.channels_last)

    def logits(x: np.ndarray) -> np.ndarray:
        with torch.inference_mode(), training.half_precision("cpu", training.cpu_has_bfloat16()):
            return twin(torch.from_numpy(x)).float().numpy()

    return logits


ENGINES: dict[str, Callable[[Path], Logits]] = {
    "PyTorch": _in_pytorch,
    "onnxruntime": lambda folder: onnx_peer.load(folder / "twin.onnx"),
}


def _at_unit_level(clips: np.ndarray) -> np.ndarray:
    """As the run was trained: over the deviation within stretches of 5 ms."""
    stretches = clips[:, : CLIP // STRETCH * STRETCH].reshape(len(clips), -1, STRETCH)
    return (clips - clips.mean(1, keepdims=True)) / np.sqrt(stretches.var(2).mean(1, keepdims=True))


def main(engine: str, folder: str, recording: str, output: str) -> None:
    logits, scaling = ENGINES[engine](Path(folder)), dict(np.load(Path(folder, "scaling.npz")))
    sound, _ = librosa.load(recording, sr=RATE)
    clips = sound[: len(sound) // CLIP * CLIP].reshape(-1, CLIP)
    with Path(output).open("w", newline="") as file:
        for first in range(0, len(clips), BATCH):
            batch = clips[first : first + BATCH]
            features = references.cm3f(_at_unit_level(batch)).astype(np.float32)
            scaled = (features - scaling["mean"]) / scaling["std"]
            scores = softmax(scaling["gain"] * logits(scaled.transpose(0, 3, 1, 2)), axis=1)
            csv.writer(file).writerows([5 * n, *row] for n, row in enumerate(scores, first))


if __name__ == "__main__":
    main(*sys.argv[1:])
