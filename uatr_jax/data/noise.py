"""Examples with white noise added, for measuring accuracy against it."""

from collections.abc import Callable

import numpy as np

Reader = Callable[[np.ndarray], np.ndarray]


def with_noise(read: Reader, snr_db: float) -> Reader:
    """The ratio is to each example's own variance. Every run hears the same noise in an example."""

    def noisy(rows: np.ndarray) -> np.ndarray:
        examples = np.array(read(rows), np.float32)
        for row, example in zip(rows, examples, strict=True):
            # One value for a pixel's three colours, as a sonar has.
            shape = (*example.shape[:2], 1) if example.ndim == 3 else example.shape
            noise = np.random.default_rng(row).standard_normal(shape, np.float32)
            level = np.sqrt(example.var(tuple(range(min(example.ndim, 2)))).mean())
            example += noise * level * 10 ** (-snr_db / 20)
        return examples

    return noisy
