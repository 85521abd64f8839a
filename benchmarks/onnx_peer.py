"""A PyTorch twin under onnxruntime, where it is faster than our own export.

Running it imports neither PyTorch nor JAX.
"""

import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np


def export(twin: Any, batch: np.ndarray, path: Path) -> None:
    """Writes a twin in evaluation mode, for batches like this one. Maps are channels first."""
    import torch

    with warnings.catch_warnings(action="ignore"):  # Of shapes that the trace takes as constant.
        torch.onnx.export(twin, (torch.from_numpy(batch),), path, input_names=["x"], dynamo=False)


def load(path: Path | str) -> Callable[[np.ndarray], np.ndarray]:
    """Gives the logits of any number of examples, which it runs in batches of the exported size."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    shape = session.get_inputs()[0].shape

    def run(batch: np.ndarray) -> np.ndarray:
        filled = batch if len(batch) == shape[0] else np.resize(batch, shape)
        return session.run(None, {"x": filled})[0][: len(batch)]

    def logits(x: np.ndarray) -> np.ndarray:
        x = np.ascontiguousarray(x, np.float32)
        return np.vstack([run(x[first : first + shape[0]]) for first in range(0, len(x), shape[0])])

    return logits
