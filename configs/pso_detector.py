"""The PSO detector on whole sonar scenes.

To name its boxes, set `model.classifier` to a run of configs/sonar_mobilevit.py on the same split.
"""

from typing import get_args

from ml_collections import ConfigDict

from uatr_jax.config import Cue, by_dataset, data_section
from uatr_jax.sweeps import Sweep, Variant


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.seed = 0
    config.data = data_section()
    config.data.fractions = by_dataset(config, (0.8, 0.1, 0.1), simulated=(0.6, 0.15, 0.25))
    config.frontend = dict(name="image", image_size=(192, 192))
    config.model = dict(name="pso_detector", weights="swarm", classifier="")
    config.train = dict(
        epochs=by_dataset(config, 100, simulated=40),  # Iterations of the swarm.
        particles=32,
        neighbours=0,  # The global swarm. Above 0, the local one.
        inertia=(0.9, 0.4),
    )
    return config


def get_sweeps() -> dict[str, Sweep]:
    """The paper's data are private, so none of its figures is shown.

    The last variant of `fusion` downloads pretrained weights.
    """

    def variant(name: str, changes: dict[str, object]) -> Variant:
        return Variant(name, {"model.compare": False, **changes})

    fused = variant("fusion by the swarm", {"model.weights": "swarm"})
    singles = [variant(f"{cue} alone", {"model.cues": (cue,)}) for cue in get_args(Cue)]
    swarms = [variant("global", {"train.neighbours": 0}), variant("local", {"train.neighbours": 2})]
    return {
        "fusion": Sweep(
            "Figure 8: the swarm's weights against fixed ones, and a learned detector",
            [
                fused,
                variant("fusion with equal weights", {"model.weights": "equal"}),
                Variant("robust_detector", recipe="configs/robust_detector.py"),
            ],
            repeats=10,
        ),
        "cues": Sweep("Figure 7: fusion against single cues", [fused, *singles], repeats=10),
        "swarms": Sweep(
            "The global and the local swarm, and how they converge", swarms, repeats=10
        ),
    }
