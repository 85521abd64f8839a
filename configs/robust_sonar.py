"""Our own recipe for sonar crops from unseen scenes. It downloads 100 MB of ImageNet weights.

docs/results.md has what was tried on validation, and the scores.
"""

from ml_collections import ConfigDict

from uatr_jax.config import by_dataset, data_section
from uatr_jax.sweeps import Sweep, Variant, networks


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.seed = 0
    config.data = data_section()
    config.data.fractions = by_dataset(config, (0.8, 0.1, 0.1), simulated=(0.6, 0.15, 0.25))
    config.frontend = dict(
        name="image",
        image_size=by_dataset(config, (128, 128), simulated=(64, 64)),
        keep_aspect=True,
        grey=True,  # A palette tells the sonar's maker, not the target.
        standardise=True,
    )
    config.augment = dict(rotation=180.0, crop=0.25, flip="both", average_views=True)
    config.model = dict(name="resnet50")
    config.loss = dict(name="cross_entropy")
    config.optimizer = dict(name="adamw", learning_rate=1e-3, weight_decay=0.05, warmup=0.1)
    config.train = dict(
        start_from="imagenet",
        epochs=by_dataset(config, 14, simulated=5),
        batch_size=16,
        balance=0.7,
        choose="average",  # A validation part this small would choose an epoch by luck.
        choose_after=0.6,
    )
    return config


def get_sweeps() -> dict[str, Sweep]:
    whole = Variant("robust_sonar")
    ablation = [
        whole,
        Variant("from scratch", {"train.start_from": ""}),
        Variant("turned by 15 degrees at most", {"augment.rotation": 15.0}),
        Variant("in colour", {"frontend.grey": False}),
        Variant("with mixup", {"augment.mixup": 0.4}),
        Variant("one view", {"augment.average_views": False}),
        Variant("best epoch", {"train.choose": "best"}),
    ]
    papers = [
        whole,
        Variant("improved MobileViT", recipe="configs/sonar_mobilevit.py"),
        Variant("improved MobileViT, reduced", recipe="configs/sonar_mobilevit_small.py"),
    ]
    backbones = networks(["resnet50", "resnet18", "efficientnet_b0", "mobilenet_v3_large"])
    return {
        "recipe": Sweep("The recipe alone", [whole]),
        "ablation": Sweep("The recipe, one change at a time", ablation),
        "backbones": Sweep("Pretrained networks", backbones),
        "papers": Sweep("The recipe beside the paper's", papers),
    }
