"""The improved MobileViT at a size that two CPU cores train in minutes.

This is not the paper's recipe. Its settings were chosen on validation sets; see docs/sonar.md.
"""

from ml_collections import ConfigDict

from uatr_jax.config import by_dataset, load_config
from uatr_jax.sweeps import Sweep, load_sweeps


def get_config() -> ConfigDict:
    config = load_config("configs/sonar_mobilevit.py")

    def unless_debris(usual: object, debris: object) -> object:
        """A wreck lies at any angle in any palette. The tank has one sensor, and an up and down."""
        return by_dataset(config, usual, marine_debris=debris)

    config.frontend = dict(
        name="image",
        image_size=(48, 48),
        keep_aspect=True,
        grey=True,
        standardise=True,
        band_pass=unless_debris((0.6, 2.5), (0.3, 12.0)),
    )
    config.augment = dict(
        rotation=unless_debris(180.0, 10.0),
        crop=unless_debris(0.25, 0.08),
        flip=unless_debris("both", "horizontal"),
        average_views=True,
    )
    config.model.size = "xxs"
    config.optimizer = dict(
        name="adam", learning_rate=unless_debris(3e-4, 6e-4), schedule="cosine", warmup=0.05
    )
    config.train = dict(
        epochs=by_dataset(config, 140, marine_debris=27, simulated=18),
        batch_size=16,
        balance=unless_debris(0.7, 0.0),
        choose_after=2 / 3,
    )
    return config


def get_sweeps() -> dict[str, Sweep]:
    return load_sweeps("configs/sonar_mobilevit.py")
