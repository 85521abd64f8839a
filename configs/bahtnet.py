"""BAHTNet on CM3F features, with the recipe of its paper's Section 3.2.

The defaults of `cm3f`, `bahtnet` and `lmf` are the paper's; docs/configs.md lists their options.
"""

from ml_collections import ConfigDict

from uatr_jax.config import by_dataset, data_section, only_for
from uatr_jax.sweeps import Protocol, Sweep, Variant, beyond_the_papers, networks

SHIPSEAR = Protocol("shipsear", classes=5, recordings=90, clip_s=5, test_share=0.2)
FEATURES = ("cm3f", "mfcc", "mfcc3d", "fbank", "cqt")
# Table 4: each network's accuracy on each of FEATURES.
TABLE_4 = {
    "bahtnet": (0.9978, 0.9261, 0.9373, 0.9709, 0.9688),
    "resnet18": (0.9665, 0.9146, 0.9282, 0.9531, 0.9462),
    "resnet34": (0.9643, 0.9060, 0.9263, 0.9508, 0.9482),
    "resnet50": (0.9619, 0.9037, 0.9194, 0.9508, 0.9352),
    "resnet101": (0.9487, 0.8853, 0.9172, 0.9486, 0.9306),
    "efficientnet_b0": (0.9619, 0.9104, 0.9082, 0.9574, 0.9440),
    "efficientnet_b1": (0.9597, 0.9082, 0.9060, 0.9530, 0.9463),
    "efficientnet_b2": (0.9508, 0.8970, 0.9037, 0.9464, 0.9440),
    "efficientnet_b3": (0.9417, 0.8958, 0.8991, 0.9418, 0.9329),
    "densenet121": (0.9730, 0.9017, 0.9214, 0.9619, 0.9463),
}
SHARES = (1.0, 0.5, 0.1, 0.01)
# Table 9: each network's accuracy with each of SHARES of the labels.
TABLE_9 = {
    "bahtnet": (0.9978, 0.9438, 0.8543, 0.4987),
    "resnet18": (0.9665, 0.9259, 0.7508, 0.4411),
    "efficientnet_b0": (0.9619, 0.9419, 0.7555, 0.4473),
    "densenet121": (0.9730, 0.9329, 0.8094, 0.4723),
}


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
    config.optimizer = dict(name="lion", learning_rate=4e-4, schedule="cosine", weight_decay=0.0)
    config.optimizer.momentum = only_for(config.optimizer, 0.9, "lion", "adam", "adamw", "sgd")
    config.train = dict(
        epochs=by_dataset(config, 300, simulated=8),
        batch_size=16,
        refit_at=(0.1, 0.25, 0.5),  # When the KAN's grid is updated, as shares of the run.
    )
    return config


def get_sweeps() -> dict[str, Sweep]:
    whole = Variant("BAHTNet", {}, paper=0.998)
    features = [
        Variant(name, {"frontend.name": name}, paper)
        for name, paper in zip(FEATURES, TABLE_4["bahtnet"], strict=True)
    ]
    crossed = [
        Variant(f"{network}, {name}", {"model": dict(name=network), "frontend.name": name}, paper)
        for index, name in enumerate(FEATURES)
        for network, row in TABLE_4.items()
        for paper in [row[index]]
    ]
    modules = [  # Table 5 gives no accuracies.
        whole,
        Variant("S1: no CBCARM", {"model.cbcarm": False}),
        Variant("S2: no XCAT", {"model.xcat": False}),
        Variant("S3: side by side", {"model.parallel": True}),
        Variant("S4: MLP head", {"model.head": "mlp"}),
    ]
    cbcarm = [
        whole,
        Variant("C1: no CBM", {"model.cbm": False}, paper=0.980),
        Variant("C2: no CPCA", {"model.cpca": False}, paper=0.984),
    ]
    xcat = [
        whole,
        Variant("X1: no XCA", {"model.xca": False}, paper=0.987),
        Variant("X2: no LPI", {"model.lpi": False}, paper=0.988),
    ]
    losses = [
        Variant("LMF", {"loss": dict(name="lmf")}, paper=0.998),
        Variant("cross-entropy", {"loss": dict(name="cross_entropy")}, paper=0.935),
        Variant("focal", {"loss": dict(name="focal", gamma=2.0)}, paper=0.949),
        Variant("class-balanced", {"loss": dict(name="class_balanced")}, paper=0.980),
    ]
    shares = [
        Variant(
            f"{name}, {share:.0%}", {"model": dict(name=name), "data.train_share": share}, paper
        )
        for name, row in TABLE_9.items()
        for share, paper in zip(SHARES, row, strict=True)
    ]
    published = [
        *networks(["bahtnet", "yamnet", "vggish", "crnn", "mobilenet_v2", "mobilenet_v2_ca"]),
        Variant("mobilevit", {"model": dict(name="mobilevit", skips=False, res2net=False)}),
    ]
    return {
        "features": Sweep("Table 4, BAHTNet's row: features", features, SHIPSEAR),
        "baselines": Sweep(
            "Table 4, CM3F's column: networks",
            networks({name: row[0] for name, row in TABLE_4.items()}),
            SHIPSEAR,
        ),
        "features_by_network": Sweep("Table 4: features by network", crossed, SHIPSEAR),
        "modules": Sweep("Table 5: modules", modules, SHIPSEAR),
        "cbcarm": Sweep("Table 6: the parts of CBCARM", cbcarm, SHIPSEAR),
        "xcat": Sweep("Table 7: the parts of XCAT", xcat, SHIPSEAR),
        "losses": Sweep("Table 8: losses", losses, SHIPSEAR),
        "label_fractions": Sweep("Table 9: shares of the training labels", shares, SHIPSEAR),
        # Their figures seem to be copied from other papers, so none is shown.
        "published": Sweep("Tables 10 and 11: other published networks", published),
        **beyond_the_papers(),
    }
