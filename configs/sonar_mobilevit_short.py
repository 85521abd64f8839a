"""The paper's MobileViT-XS on a schedule that a CPU can finish, to set beside the plain one.

It is meant for `data.name=sctd+marine_debris`, the public part of the paper's data. Its settings
were chosen on a validation set; see docs/results.md.
"""

from ml_collections import ConfigDict

from uatr_jax.config import load_config
from uatr_jax.sweeps import Sweep, load_sweeps


def get_config() -> ConfigDict:
    config = load_config("configs/sonar_mobilevit.py")
    config.frontend = dict(
        name="image",
        image_size=(96, 96),
        keep_aspect=True,
        grey=True,
        standardise=True,
        band_pass=(1.0, 8.0),
    )
    # At 1e-3 both networks learn far more slowly, and the improved one most of all.
    config.optimizer = dict(name="adam", learning_rate=3e-4, schedule="cosine", warmup=0.1)
    config.train = dict(epochs=10, batch_size=16, balance=1.0, choose_after=2 / 3)
    return config


def get_sweeps() -> dict[str, Sweep]:
    return load_sweeps("configs/sonar_mobilevit.py")
