"""Our own recipe for sonar crops from unseen scenes. It downloads 90 MB of pretrained weights.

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
        image_size=by_dataset(config, (140, 140), simulated=(70, 70)),
        keep_aspect=True,
        margin=by_dataset(config, 0.25, simulated=0.0),  # Some seabed in view helps DINOv2.
        grey=True,  # A palette tells the sonar's maker, not the target.
        standardise=True,
    )
    config.augment = dict(flip="all", average_views=True)
    config.model = dict(name="dinov2")
    config.loss = dict(name="cross_entropy")
    config.optimizer = dict(name="adam", learning_rate=3e-3)
    config.train = dict(
        start_from="pretrained",
        frozen=True,  # A network that is free to learn remembers a rare class's few scenes.
        epochs=6,
        batch_size=16,
        balance=1.0,
        choose="average",  # A validation set this small would choose an epoch by luck.
        choose_after=2 / 3,
    )
    return config


def _fine_tuned(name: str) -> Variant:
    changes = {
        "model": dict(name=name),
        "frontend.image_size": (128, 128),
        "augment": dict(rotation=180.0, crop=0.25, flip="both", average_views=True),
        "optimizer": dict(name="adamw", learning_rate=1e-3, weight_decay=0.05, warmup=0.1),
    }
    train = dict(frozen=False, epochs=14, balance=0.7, choose_after=0.6)
    return Variant(f"{name}, fine-tuned", changes | {f"train.{key}": train[key] for key in train})


def get_sweeps() -> dict[str, Sweep]:
    whole = Variant("robust_sonar")
    ablation = [
        whole,
        Variant("no margin", {"frontend.margin": 0.0}),
        Variant("in colour", {"frontend.grey": False}),
        Variant("stretched", {"frontend.keep_aspect": False}),
        Variant("one view", {"augment.average_views": False}),
        Variant("each crop once an epoch", {"train.balance": 0.0}),
        Variant("best epoch", {"train.choose": "best"}),
    ]
    backbones = [
        whole,
        _fine_tuned("resnet50"),
        _fine_tuned("mobilenet_v3_large"),
        *networks(["resnet50", "mobilenet_v3_large"]),
    ]
    papers = [
        whole,
        Variant("improved MobileViT", recipe="configs/sonar_mobilevit.py"),
        Variant("improved MobileViT, reduced", recipe="configs/sonar_mobilevit_small.py"),
    ]
    return {
        "recipe": Sweep("The recipe alone", [whole]),
        "ablation": Sweep("The recipe, one change at a time", ablation),
        "backbones": Sweep("Pretrained networks, frozen and fine-tuned", backbones),
        "papers": Sweep("The recipe beside the paper's", papers),
    }
