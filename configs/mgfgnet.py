"""MGFGNet on its fused pictures, with the recipe of its paper's Section 3.2.

The defaults of `fefm`, `mgfgnet` and `taylor_mce` are the paper's; docs/configs.md lists their
options.
"""

from ml_collections import ConfigDict

from uatr_jax.config import by_dataset, data_section


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.seed = 0
    config.data = data_section(clip_s=5.0)
    config.data.fractions = by_dataset(config, (0.8, 0.1, 0.1), simulated=(0.58, 0.17, 0.25))
    config.frontend = dict(
        name=by_dataset(config, "fefm", sctd="image", marine_debris="image"),
        image_size=by_dataset(config, (480, 640), simulated=(128, 96)),  # Height, width.
    )
    config.model = dict(name="mgfgnet")
    config.loss = dict(name="taylor_mce")
    config.optimizer = dict(
        name="adam",
        learning_rate=1e-3,
        epsilon=1e-7,
        weight_decay=5e-4,
        schedule="cosine",  # The paper gives only the initial rate.
    )
    config.train = dict(
        epochs=by_dataset(config, 120, simulated=10),
        batch_size=by_dataset(config, 32, simulated=16),
    )
    return config
