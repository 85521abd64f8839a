"""The improved MobileViT on sonar crops, with the recipe of its paper's Table 2."""

import itertools

from ml_collections import ConfigDict

from uatr_jax.config import by_dataset, data_section
from uatr_jax.sweeps import Sweep, Variant, networks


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


def get_sweeps() -> dict[str, Sweep]:
    """The paper's figures are for a mix of data that is partly private, so none is shown."""
    modules = [
        Variant(
            " + ".join(itertools.compress(("skips", "Res2Net", "IB"), flags)) or "plain",
            {
                "model.skips": flags[0],
                "model.res2net": flags[1],
                "loss": dict(name="ib" if flags[2] else "cross_entropy"),
            },
        )
        for flags in sorted(itertools.product((True, False), repeat=3), key=sum)
    ]
    others = networks(["resnet50", "mobilenet_v3_large", "densenet121", "vit", "swin_t"])
    plain = {"loss": dict(name="cross_entropy")}
    baselines = [
        modules[-1],
        modules[0],
        *(Variant(one.name, {**one.changes, **plain}) for one in others),
    ]
    sizes = [
        Variant(size, {**modules[0].changes, "model.size": size}) for size in ("xs", "xxs", "s")
    ]
    return {
        "sizes": Sweep("Table 1: sizes of the plain MobileViT", sizes),
        "modules": Sweep("Table 4: the three changes to MobileViT", modules),
        "improvement": Sweep("Table 4: its first and last rows", [modules[0], Variant("improved")]),
        "baselines": Sweep("Tables 5 and 6: networks", baselines),
    }
