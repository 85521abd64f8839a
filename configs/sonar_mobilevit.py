"""The improved MobileViT on sonar crops, with the recipe of its paper's Table 2.

Table 4's rows are `model.skips`, `model.res2net` and `loss.name` (`ib` or `cross_entropy`).
"""

from ml_collections import ConfigDict

from uatr_jax.config import by_dataset, data_section


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.seed = 0
    config.data = data_section()
    config.data.fractions = by_dataset(config, (0.8, 0.1, 0.1), simulated=(0.6, 0.15, 0.25))
    config.frontend = dict(
        name="image", image_size=by_dataset(config, (224, 224), simulated=(48, 48))
    )
    # The paper names these three, and gives no amounts.
    config.augment = dict(rotation=20.0, crop=0.2, flip="both")
    config.model = dict(name="mobilevit", size="xs", skips=True, res2net=True)
    config.loss = dict(name="ib")
    config.optimizer = dict(
        name="adam", learning_rate=by_dataset(config, 2e-4, simulated=1e-3), schedule="cosine"
    )
    config.train = dict(
        epochs=by_dataset(config, 150, simulated=18),
        batch_size=8,
        choose_after=2 / 3,  # Or the chosen weights might never have met the IB loss.
    )
    return config
