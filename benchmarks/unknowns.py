"""How often runs say `unknown` of their test sets and of other recordings; their calibration."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import uatr_jax

BINS = 5


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.unknowns", description=__doc__)
    parser.add_argument("others", type=Path, help="a folder of recordings unlike the training data")
    parser.add_argument("runs", type=Path, nargs="+")
    options = parser.parse_args()
    for run in options.runs:
        model, tested = uatr_jax.load(run), pd.read_csv(run / "predictions.csv")
        rejected = round(model.evaluate()["test"]["unknown_share"] * len(tested))
        confidence = tested.filter(regex="^p_").max(axis=1)
        excess = (confidence - (tested["label"] == tested["predicted"])).to_numpy()
        bins = np.array_split(excess[np.argsort(confidence)], BINS)
        error = sum(abs(own.sum()) for own in bins) / len(tested)
        print(
            f"{run}: {rejected} of {len(tested)} test clips unknown; calibration error {error:.3f}"
        )
        if model.medium == "audio":
            for name, labels in model.predict(options.others).groupby("file")["label"]:
                print(
                    f"  {Path(name).name}: {(labels == 'unknown').sum()} of {len(labels)} unknown"
                )


if __name__ == "__main__":
    main()
