"""Our own detector for sonar scenes and surveys. It downloads 90 MB of pretrained weights.

docs/detection.md has how it works, and its scores.
"""

from ml_collections import ConfigDict

from uatr_jax.config import by_dataset, data_section
from uatr_jax.sweeps import Sweep, Variant


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.seed = 0
    config.data = data_section()
    config.data.fractions = by_dataset(config, (0.8, 0.1, 0.1), simulated=(0.6, 0.15, 0.25))
    config.frontend = dict(
        name="image", image_size=by_dataset(config, (224, 224), simulated=(140, 140))
    )
    config.augment = dict(views=by_dataset(config, 8, simulated=4), flip="all")
    config.model = dict(name="robust_detector", backbone="dinov2")
    config.optimizer = dict(name="adamw", learning_rate=3e-3, weight_decay=0.05, warmup=0.1)
    config.train = dict(
        start_from="pretrained",
        frozen=True,
        epochs=16,
        batch_size=16,
        choose="average",  # A validation set this small would choose an epoch by luck.
        choose_after=0.75,
    )
    return config


def get_sweeps() -> dict[str, Sweep]:
    whole = Variant("robust_detector")
    fine_tuned = {"train.frozen": False, "optimizer.learning_rate": 1e-3}
    backbones = [
        whole,
        Variant("resnet18, frozen", {"model.backbone": "resnet18", "frontend.image_size": 224}),
        Variant(
            "resnet18, fine-tuned",
            {"model.backbone": "resnet18", "frontend.image_size": 224, **fine_tuned},
        ),
    ]
    return {
        "recipe": Sweep("The recipe alone", [whole]),
        "backbones": Sweep("Pretrained backbones, frozen and fine-tuned", backbones),
    }
