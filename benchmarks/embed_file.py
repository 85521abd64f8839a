"""Our side of `embedding`: `python -m benchmarks.embed_file RUN PRECISION RECORDING OUTPUT`."""

import sys

import numpy as np

import uatr_jax


def main(run: str, precision: str, recording: str, output: str) -> None:
    _, embeddings = uatr_jax.load(run, precision=precision).embed(recording)
    np.save(output, embeddings)


if __name__ == "__main__":
    main(*sys.argv[1:])
