"""The CNN-LSTM on its 192-value vector, with the recipe of its paper's Table 4.

For the paper's choice of ShipsEar recordings, set `data.selection` to `cnn_lstm`.
"""

from ml_collections import ConfigDict

from uatr_jax.config import by_dataset, data_section, only_for
from uatr_jax.sweeps import Protocol, Sweep, Variant, beyond_the_papers

# The recordings of its Table 2.
SHIPSEAR = Protocol("shipsear", classes=5, recordings=69, clip_s=3, test_share=0.2)


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.seed = 0
    config.data = data_section(clip_s=3.0, silence_db=40.0)
    # A mean over time tells less than a map does, so the demonstration needs more vessels.
    config.data.fleet.update(vessels=200, seconds=6.0)
    # The paper's 4:1, with validation taken from the training set.
    config.data.fractions = by_dataset(config, (0.72, 0.08, 0.2), simulated=(0.58, 0.17, 0.25))
    config.frontend = dict(name="fused_vector", sample_rate=22_050)
    config.model = dict(name="cnn_lstm")
    config.loss = dict(name="cross_entropy")
    # The paper names only Adam; the rest are Keras's defaults.
    config.optimizer = dict(name="adam", learning_rate=1e-3, schedule="constant")
    config.optimizer.epsilon = only_for(config.optimizer, 1e-7, "adam", "adamw")
    config.train = dict(epochs=100, batch_size=64)
    return config


def get_sweeps() -> dict[str, Sweep]:
    joint = Variant("CNN-LSTM", {}, paper=0.9214)
    networks = [
        joint,
        Variant("1-D CNN", {"model.lstm": False}, paper=0.8418),
        Variant("LSTM", {"model.cnn": False}, paper=0.7610),
    ]
    features = [
        Variant(name, {"frontend.name": name})
        for name in ("fused_vector", "mel_vector", "mfcc_vector")
    ]
    return {
        "baselines": Sweep(
            "Tables 5 and 6 and Figure 12: the three networks", networks, SHIPSEAR, 30
        ),
        "repeats": Sweep("Figure 12: the joint network alone", [joint], SHIPSEAR, 30),
        "features": Sweep("The fused vector and its largest parts", features),
        **beyond_the_papers(),
    }
