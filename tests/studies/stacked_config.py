"""Sweeps whose runs differ in all that a stack allows, on folds of unequal size.

With SGD, since Adam and Lion would hide a gradient of the wrong scale.
"""

import uatr_jax
from uatr_jax.sweeps import Variant

CNN_LSTM = {
    "model": dict(name="cnn_lstm"),
    "frontend": dict(name="mfcc_vector", sample_rate=8000),
    "train.steps_per_call": 2,
}
OTHER_SCALARS = {
    "loss.gamma": 0.5,
    "optimizer.learning_rate": 0.003,
    "optimizer.weight_decay": 0.3,
    "train.epochs": 3,
}
# It learns nothing, so its patience runs out.
STALLED = {"optimizer.learning_rate": 1e-30, "train.patience": 1}


def get_config():
    return uatr_jax.load_config("configs/bahtnet.py")


def get_sweeps():
    small_cnn = [Variant("plain"), Variant("other", OTHER_SCALARS)]
    cnn_lstm = [Variant("lstm", CNN_LSTM), Variant("lstm stalled", CNN_LSTM | STALLED)]
    diverging = Variant("other", OTHER_SCALARS | {"optimizer.learning_rate": 1e30})
    return {
        "both": [*small_cnn, *cnn_lstm],
        "small_cnn": small_cnn,
        "diverging": [small_cnn[0], diverging],
    }
