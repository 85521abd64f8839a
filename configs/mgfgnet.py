"""MGFGNet on its fused pictures, with the recipe of its paper's Section 3.2.

The defaults of `fefm`, `mgfgnet` and `taylor_mce` are the paper's; docs/configs.md lists their
options.
"""

from ml_collections import ConfigDict

from uatr_jax.config import by_dataset, data_section, except_for, only_for
from uatr_jax.sweeps import Protocol, Sweep, Variant, beyond_the_papers, networks

DEEPSHIP = Protocol("deepship", classes=4, recordings=609, clip_s=5, test_share=0.1)
SHIPSEAR = Protocol("shipsear", classes=5, recordings=90, clip_s=5, test_share=0.1)
BASELINES = (
    "resnet18",
    "resnet34",
    "resnet50",
    "resnet101",
    "csp_resnet18",
    "efficientnet_b0",
    "efficientnet_b1",
    "efficientnet_b2",
    "efficientnet_b3",
    "densenet121",
    "csp_densenet",
    "vit",
    "mobilenet_v1",
    "mobilenet_v2",
    "mobilenet_v3_small",
    "mobilenet_v3_large",
)
VECTORS = ("fused_vector", "mel_vector", "mfcc_vector")
# Accuracy on DeepShip with each map in colour.
COLOURED = {"fefm": 0.991, "cqt": 0.975, "mfcc": 0.952, "delta_mfcc": 0.954, "delta2_mfcc": 0.958}


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.seed = 0
    config.data = data_section(clip_s=5.0)
    config.data.fractions = by_dataset(config, (0.8, 0.1, 0.1), simulated=(0.58, 0.17, 0.25))
    config.frontend = dict(name=by_dataset(config, "fefm", sctd="image", marine_debris="image"))
    size = by_dataset(config, (480, 640), simulated=(128, 96))  # Height, width.
    config.frontend.image_size = except_for(config.frontend, size, *VECTORS)
    config.model = dict(name="mgfgnet")
    config.loss = dict(name="taylor_mce")
    config.optimizer = dict(
        name="adam",
        learning_rate=1e-3,
        weight_decay=5e-4,
        schedule="cosine",  # The paper gives only the initial rate.
    )
    config.optimizer.epsilon = only_for(config.optimizer, 1e-7, "adam", "adamw")
    config.train = dict(
        epochs=by_dataset(config, 120, simulated=10),
        batch_size=by_dataset(config, 32, simulated=16),
    )
    return config


def _losses(*figures: float) -> list[Variant]:
    named = ("taylor_mce", "cross_entropy", "focal", "bce")
    return [
        *(
            Variant(name, {"loss": dict(name=name)}, paper)
            for name, paper in zip(named, figures, strict=True)
        ),
        *(
            Variant(
                f"taylor_mce, terms {a} and {b}", {"loss": dict(name="taylor_mce", terms=(a, b))}
            )
            for a, b in ((1, 2), (1, 3), (2, 3))
        ),
    ]


def get_sweeps() -> dict[str, Sweep]:
    """The paper's figures are those that its text gives or implies; we lacked its tables."""
    coloured = {name: {"frontend.name": name, "frontend.colour": True} for name in COLOURED}
    features = [
        *(Variant(f"{name} in colour", coloured[name], paper) for name, paper in COLOURED.items()),
        *(
            Variant(name, coloured[name] | {"frontend.colour": False})
            for name in list(COLOURED)[1:]
        ),
    ]
    positions = [
        Variant("after layer 7", {"model.cafm_after": 7}, paper=0.991),
        Variant("no CAFM", {"model.cafm_after": None}),
        Variant("before layer 1", {"model.cafm_after": 0}),
        *(Variant(f"after layer {n}", {"model.cafm_after": n}) for n in (1, 2, 3, 4, 5, 6, 8)),
    ]
    crossed = [
        Variant(f"{network}, {name}", {"model": dict(name=network), **changes})
        for name, changes in coloured.items()
        for network in ("mgfgnet", *BASELINES)
    ]
    sizes = [
        Variant("all", {}, paper=0.991),
        *(
            Variant(f"{n} a class", {"data.train_per_class": n})
            for n in (100, 200, 400, 800, 1600, 3200)
        ),
    ]
    return {
        "features": Sweep("Table 6: features", features, DEEPSHIP),
        "cafm_position": Sweep("Section 3.4.2: the position of CAFM", positions, DEEPSHIP),
        "losses": Sweep("Table 7: losses", _losses(0.991, 0.967, 0.969, 0.972), DEEPSHIP),
        "losses_shipsear": Sweep(
            "Table 7: losses, for ShipsEar", _losses(0.995, 0.937, 0.953, 0.959), SHIPSEAR
        ),
        "baselines": Sweep(
            "Tables 9 and 10 and Figure 8: networks, on any of its three datasets",
            networks({"mgfgnet": 0.995} | dict.fromkeys(BASELINES)),
            SHIPSEAR,
        ),
        "features_by_network": Sweep("Table 8 and Figure 7: features by network", crossed),
        "training_sizes": Sweep("Figure 9: training clips in each class", sizes, DEEPSHIP),
        **beyond_the_papers(),
    }
