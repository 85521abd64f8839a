"""Ready-made features: a 1-D network on a DEMON spectrum of each of DeepShip's recordings.

python examples/deepship_demon.py deepship_demon.npz runs/demon

The file holds `spectra`, `label`, `vessel` and `date`. docs/demon.md explains each step.
"""

import argparse
import itertools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from flax import nnx
from scipy import ndimage
from sklearn.ensemble import ExtraTreesClassifier

import uatr_jax
from uatr_jax.models import Network, Outputs

FOLDS = 5
EMPTY_BINS = 6  # The spectra have nothing below 0.6 Hz.


def log_spectra(spectra):
    """Less their own means, since a recording's gain says nothing of the ship."""
    spectra = spectra[:, EMPTY_BINS:]
    levels = np.log(spectra + 1e-3 * np.median(spectra, axis=1, keepdims=True))
    return levels - levels.mean(1, keepdims=True)


def lines_and_background(levels):
    """`[recordings, bins, 2]`: the shaft and blade lines, and the slope that they stand on."""
    background = ndimage.median_filter(levels, (1, 41))
    return np.stack([levels - background, background], axis=-1)


class LineFinder(Network):
    input_rank = 2

    def __init__(self, input_shape, num_classes, *, width: int = 32, rngs):
        layers = []
        for channels in (input_shape[-1] + 1, width, width):
            layers.append(nnx.Conv(channels, width, 5, strides=2, rngs=rngs))
            layers += [nnx.BatchNorm(width, momentum=0.9, rngs=rngs), nnx.relu]
        self.body = nnx.Sequential(*layers)
        self.dropout = nnx.Dropout(0.2, rngs=rngs)
        self.head = nnx.Linear(2 * width, num_classes, rngs=rngs)

    def __call__(self, x, keys=None):
        # Pooling would forget where a line is, so each bin carries its own frequency.
        frequency = jnp.broadcast_to(jnp.linspace(-1.7, 1.7, x.shape[1]), x.shape[:2])
        x = self.body(jnp.concatenate([x, frequency[..., None]], axis=-1))
        embedding = jnp.concatenate([x.mean(1), x.max(1)], axis=-1)
        return Outputs(self.head(self.dropout(embedding)), embedding)


@uatr_jax.transforms.on_features
def nudge(key, spectrum, *, bins: int = 2):
    """Moves the lines a little, as another speed would."""
    places = jnp.arange(len(spectrum)) + jax.random.randint(key, (), -bins, bins + 1)
    return spectrum[places.clip(0, len(spectrum) - 1)]


def get_config():
    uatr_jax.register("line_finder", LineFinder)
    uatr_jax.register("nudge", nudge)
    config = uatr_jax.load_config("configs/cnn_lstm.py")
    config.data.update(folds=FOLDS, fractions=(0.75, 0.05, 0.2))
    config.frontend = dict(name="identity")
    config.augment = dict(transforms="nudge")
    config.model = dict(name="line_finder")
    config.optimizer = dict(name="adamw", learning_rate=5e-3, weight_decay=0.05, warmup=0.3)
    config.train = dict(epochs=30, batch_size=32, choose="average", choose_after=0.8)
    return config


def extra_trees_are_right(levels, labels, run):
    """On the run's test set, after learning from its training set."""
    split = pd.read_csv(run / "split.csv")
    train, test = (split["source"][split["part"] == part] for part in ("train", "test"))
    trees = ExtraTreesClassifier(500, random_state=0, n_jobs=-1).fit(levels[train], labels[train])
    return trees.predict(levels[test]) == labels[test]


def cross_validate(recordings, split, folder, draws):
    """The accuracies over the pooled folds of each draw of the split, averaged."""
    levels, labels = log_spectra(recordings["spectra"]), recordings["label"]
    data = uatr_jax.Dataset.from_arrays(lines_and_background(levels), labels, recordings["vessel"])
    config, network, trees = get_config(), [], []
    for draw, fold in itertools.product(range(draws), range(FOLDS)):
        config.seed = draw
        config.data.update(split=split, split_seed=draw, fold=fold, title="DeepShip's DEMON")
        uatr_jax.train_and_evaluate(config, run := folder / f"{draw}-{fold}", data=data)
        predictions = pd.read_csv(run / "predictions.csv")
        network.extend(predictions["predicted"] == predictions["label"])
        trees.extend(extra_trees_are_right(levels, labels, run))
    return {
        "recordings": len(labels),
        "network": np.mean(network),
        "extra trees": np.mean(trees),
        "largest class": pd.Series(labels).value_counts(normalize=True).max(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--draws", type=int, default=3)
    given = parser.parse_args()
    uatr_jax.tune_process()
    everything = dict(np.load(given.file))
    # Cargo ships and tugs were recorded in these two months alone.
    is_shared = np.isin(everything["date"] // 100, (201711, 201712))
    shared = {name: column[is_shared] for name, column in everything.items()}
    protocols = {
        "by_recording": (everything, "recording"),
        "by_vessel": (everything, "group"),
        "shared_dates": (shared, "group"),
    }
    accuracies = {
        name: cross_validate(recordings, split, given.folder / name, given.draws)
        for name, (recordings, split) in protocols.items()
    }
    print(pd.DataFrame.from_dict(accuracies, orient="index").round(3))


if __name__ == "__main__":
    main()
