"""The arrays of the networks that format 1 stored in another form."""

import re
from collections.abc import Callable, Iterator, Mapping

import numpy as np

_Named = Iterator[tuple[str, np.ndarray]]

# LayerNorm had one epsilon, 1e-5, so DINOv2 kept its stream this much larger to get 1e-6.
_STREAM_GAIN = 10**0.5
_ADDS_TO_STREAM = r"network\.(class_token|positions|embed\..*|layers\.\d+\.(project|narrow)\..*)$"


def _cnn_lstm(name: str, array: np.ndarray) -> _Named:
    """Its convolutions were dense layers over three steps."""
    if name.endswith(".taps.kernel"):
        array = array.reshape(3, -1, array.shape[1])
    yield name.replace(".taps.", "."), array


def _vggish(name: str, array: np.ndarray) -> _Named:
    yield re.sub(r"(network\.layers\.\d+)\.bias$", r"\1.conv.bias", name), array


def _yamnet(name: str, array: np.ndarray) -> _Named:
    """Its norms kept a scale of ones."""
    if not name.endswith(".norm.scale"):
        yield name, array


def _dinov2(name: str, array: np.ndarray) -> _Named:
    if re.search(_ADDS_TO_STREAM, name):
        # A smaller weight has a larger gradient, whose mean and mean square the optimiser keeps.
        power = 1 if ".mu." in name else 2 if ".nu." in name else -1
        array = array * np.float32(_STREAM_GAIN**power)
    yield name, array


_CHANGES: dict[str, Callable[[str, np.ndarray], _Named]] = {
    "cnn_lstm": _cnn_lstm,
    "dinov2": _dinov2,
    "vggish": _vggish,
    "yamnet": _yamnet,
}


def upgraded(model_name: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The flat arrays of a checkpoint's `best` or `state`, as today's network has them."""
    if (change := _CHANGES.get(model_name)) is None:
        return dict(arrays)
    return dict(pair for name, array in arrays.items() for pair in change(name, array))
