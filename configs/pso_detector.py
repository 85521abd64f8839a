"""The PSO detector on whole sonar scenes.

To name its boxes, set `model.classifier` to a run of configs/sonar_mobilevit.py on the same split.
"""

from ml_collections import ConfigDict

from uatr_jax.config import by_dataset, data_section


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
