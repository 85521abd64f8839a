"""What stands in for the `confidence.npz` of a run that finished before there was one."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from uatr_jax import frontends
from uatr_jax.confidence import band, calibration, detail, novelty
from uatr_jax.runs.reading import Arrays


def boundless(width: int) -> novelty.Neighbourhood:
    zeros = np.zeros(width, np.float32)
    return novelty.Neighbourhood(zeros, zeros + 1, zeros[None], np.array(np.inf, np.float32))


def neutral(config: Mapping[str, Any], samples: Arrays) -> Arrays:
    """It leaves the scores as they are, and finds nothing strange. Such runs were all on sound."""
    frontend = frontends.build(**config["frontend"])
    assert isinstance(frontend, frontends.AudioFrontEnd)
    records: dict[str, Any] = {
        "calibration": calibration.Calibration(),
        "inputs": boundless(novelty.summarise(samples["features"], "audio").shape[1]),  # type: ignore[arg-type]
        "embeddings": boundless(samples["embeddings"].shape[1]),
        "detail": detail.Detail(),
        "band": band.Band(np.asarray(frontend.top_hz)),
    }
    return {
        f"{part}.{field}": array
        for part, record in records.items()
        for field, array in record._asdict().items()
    }
