"""A linear head on CLAP, which was pretrained on sound. It downloads 615 MB of weights."""

from ml_collections import ConfigDict

from uatr_jax.config import by_dataset, data_section
from uatr_jax.sweeps import Sweep, Variant


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.seed = 0
    config.data = data_section(clip_s=5.0)
    config.data.fractions = by_dataset(config, (0.8, 0.1, 0.1), simulated=(0.58, 0.17, 0.25))
    config.frontend = dict(name="clap_mel")
    config.model = dict(name="clap")
    config.loss = dict(name="cross_entropy")
    config.optimizer = dict(name="adam", learning_rate=3e-3)
    config.train = dict(
        start_from="pretrained",
        frozen=True,
        epochs=40,
        batch_size=32,
        balance=1.0,
        choose="average",  # A small validation set would choose an epoch by luck.
        choose_after=0.5,
    )
    return config


def get_sweeps() -> dict[str, Sweep]:
    whole = Variant("clap_audio")
    fine_tuning = {
        "train.frozen": False,
        "train.epochs": 10,
        "train.batch_size": 16,
        # At the head's rate, the tower would forget what it was pretrained on.
        "optimizer": dict(
            name="adamw", learning_rate=1e-4, weight_decay=0.05, warmup=0.1, clip_norm=1.0
        ),
    }
    ablation = [
        whole,
        Variant("levels as recorded", {"frontend.absolute_level": True}),
        Variant("each clip once an epoch", {"train.balance": 0.0}),
        Variant("best epoch", {"train.choose": "best"}),
        Variant("fine-tuned", fine_tuning),
    ]
    recipes = [
        whole,
        Variant("robust_audio", recipe="configs/robust_audio.py"),
        Variant("BAHTNet", recipe="configs/bahtnet.py"),
    ]
    return {
        "recipe": Sweep("The recipe alone", [whole]),
        "ablation": Sweep("The recipe, one change at a time", ablation),
        "recipes": Sweep("The recipe beside two others, on the same clips", recipes),
    }
