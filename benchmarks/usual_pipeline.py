"""The peer for prediction: librosa, then BAHTNet's twin in batches, then a CSV file.

Run as `python -m benchmarks.usual_pipeline WEIGHTS RECORDING OUTPUT`. It imports no JAX.
"""

import csv
import sys
from pathlib import Path

import librosa
import numpy as np
import torch

from benchmarks import references
from benchmarks.twins.bahtnet import BAHTNet

RATE, CLIP, BATCH = 22_050, 110_250, 32


@torch.inference_mode()
def main(weights: str, recording: str, output: str) -> None:
    stored = torch.load(weights)
    twin = BAHTNet(stored["classes"]).eval()
    twin.load_state_dict(stored["network"])
    twin.to(memory_format=torch.channels_last)
    sound, _ = librosa.load(recording, sr=RATE)
    clips = sound[: len(sound) // CLIP * CLIP].reshape(-1, CLIP)
    with Path(output).open("w", newline="") as file:
        for first in range(0, len(clips), BATCH):
            batch = clips[first : first + BATCH]
            features = references.cm3f(batch - batch.mean(1, keepdims=True)).astype(np.float32)
            scaled = (torch.from_numpy(features) - stored["mean"]) / stored["std"]
            scores = (stored["gain"] * twin(scaled.permute(0, 3, 1, 2))).softmax(1).tolist()
            csv.writer(file).writerows([5 * n, *row] for n, row in enumerate(scores, first))


if __name__ == "__main__":
    main(*sys.argv[1:])
