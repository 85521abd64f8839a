"""Our own recipe for unseen vessels in unseen noise. It downloads 10 MB of ImageNet weights.

It was chosen on simulated ships, for want of enough real ones; see docs/results.md.
"""

from ml_collections import ConfigDict

from uatr_jax.config import by_dataset, data_section, except_for
from uatr_jax.sweeps import Sweep, Variant, beyond_the_papers


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.seed = 0
    config.data = data_section(clip_s=5.0)
    config.data.fractions = by_dataset(config, (0.8, 0.1, 0.1), simulated=(0.58, 0.17, 0.25))
    config.frontend = dict(name="fbank", hop_length=1024)
    config.frontend.n_fft = except_for(config.frontend, 4096, "cqt")
    config.augment = dict(mask=0.15, mixup=0.4, channel_db=4.0, noise_snr_db=(-5.0, 30.0))
    # Another hydrophone, or another range, mostly tilts the spectrum.
    config.augment.tilt_db = except_for(config.frontend, 4.0, "identity")
    config.model = dict(name="mobilenet_v3_small")
    config.loss = dict(name="cross_entropy")
    config.optimizer = dict(name="adamw", learning_rate=1.5e-3, weight_decay=0.05, warmup=0.1)
    config.train = dict(
        start_from="pretrained",
        epochs=25,
        batch_size=16,
        balance=0.5,
        group_balance=0.5,  # Or a ferry that passes daily would stand for its whole class.
        choose="average",
        choose_after=0.6,
    )
    return config


def get_sweeps() -> dict[str, Sweep]:
    whole = Variant("robust_audio")
    ablation = [
        whole,
        Variant("from scratch", {"train.start_from": ""}),
        Variant("no tilt", {"augment.tilt_db": None}),
        Variant(
            "no background or channel", {"augment.noise_snr_db": None, "augment.channel_db": 0.0}
        ),
        Variant("no masks or mixup", {"augment.mask": 0.0, "augment.mixup": 0.0}),
        Variant(
            "CQT", {"frontend.name": "cqt", "frontend.fmin": 8.0, "frontend.bins_per_octave": 14}
        ),
        Variant("each clip once an epoch", {"train.balance": 0.0, "train.group_balance": 0.0}),
        Variant("best epoch", {"train.choose": "best"}),
    ]

    def papers(bahtnet: dict[str, object], mgfgnet: dict[str, object]) -> list[Variant]:
        return [
            whole,
            Variant("clap_audio", recipe="configs/clap_audio.py"),
            Variant("BAHTNet", bahtnet, recipe="configs/bahtnet.py"),
            Variant("MGFGNet", mgfgnet, recipe="configs/mgfgnet.py"),
            Variant("CNN-LSTM", recipe="configs/cnn_lstm.py"),
        ]

    short: dict[str, object] = {"train.epochs": 25, "train.batch_size": 16}
    return {
        "ablation": Sweep("The recipe, one change at a time", ablation),
        "papers": Sweep(
            "The recipe beside CLAP and the papers', on the same clips", papers({}, {})
        ),
        "papers_reduced": Sweep(
            "The same, with 25 epochs for the two large networks and MGFGNet at 96x128",
            papers(short, short | {"frontend.image_size": (128, 96)}),
        ),
        **beyond_the_papers(),
    }
