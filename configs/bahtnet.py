"""BAHTNet on CM3F features, with the recipe of its paper's Section 3.2.

The defaults of `cm3f`, `bahtnet` and `lmf` are the paper's; docs/configs.md lists their options.
"""

from ml_collections import ConfigDict

from uatr_jax.config import by_dataset, data_section


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.seed = 0
    config.data = data_section(clip_s=5.0)
    config.data.fractions = by_dataset(
        config, (0.8, 0.1, 0.1), shipsear=(0.72, 0.08, 0.2), simulated=(0.58, 0.17, 0.25)
    )
    config.frontend = dict(name="cm3f")
    config.model = dict(name="bahtnet")
    config.loss = dict(name="lmf")
    config.optimizer = dict(
        name="lion", learning_rate=4e-4, momentum=0.9, schedule="cosine", weight_decay=0.0
    )
    config.train = dict(
        epochs=by_dataset(config, 300, simulated=8),
        batch_size=16,
        refit_at=(0.1, 0.25, 0.5),  # When the KAN's grid is updated, as shares of the run.
    )
    return config
