"""Times uatr-jax beside its peers. Exits with 1 if a target is missed."""

import argparse
import dataclasses
import importlib
import importlib.metadata
import json
import os
import sys
from pathlib import Path

from uatr_jax import runtime, threads

BENCHMARKS = {
    **dict.fromkeys(("cm3f", "fefm", "vector"), "frontends"),
    **dict.fromkeys(("bahtnet", "mgfgnet", "cnn_lstm", "mobilevit"), "networks"),
    **dict.fromkeys(("resnet18", "efficientnet_b0", "densenet121"), "networks"),
    **dict.fromkeys(("prepare", "whole_job", "repeats"), "jobs"),
    **dict.fromkeys(("swarm", "detector", "near_copies"), "detector"),
    **dict.fromkeys(("predict", "predict_memory"), "prediction"),
    "gradients": "gradients",
    **dict.fromkeys(("start_up", "demo", "memory"), "commands"),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(BENCHMARKS)} (default: all)")
    parser.add_argument("--recordings", type=Path, help="a folder of WAV files, in place of noise")
    parser.add_argument("--sizes", type=int, default=2, help="1 times only each paper's own size")
    parser.add_argument(
        "--compiled-sizes", type=int, default=2, help="at how many of those to try torch.compile"
    )
    parser.add_argument("--json", type=Path, help="also write the rows here")
    options = parser.parse_args()
    if unknown := set(options.names) - BENCHMARKS.keys():
        parser.error(f"unknown benchmark {', '.join(unknown)}; choose from {', '.join(BENCHMARKS)}")

    runtime.reuse_freed_memory()  # The peers share this process, and gain from it too.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # They share the GPU as well.
    import jax

    peers = [
        next(importlib.metadata.distributions(name=name), None)
        for name in ("jax", "torch", "librosa")
    ]
    versions = ", ".join(f"{package.name} {package.version}" for package in peers if package)
    print(f"{jax.devices()[0].device_kind}, {threads.CORES} cores; {versions}", flush=True)
    rows = []
    for name in options.names or BENCHMARKS:
        for row in getattr(importlib.import_module(f"benchmarks.{BENCHMARKS[name]}"), name)(
            options
        ):
            print(row, flush=True)
            rows.append(row)
    if options.json:
        options.json.write_text(
            json.dumps([dataclasses.asdict(row) for row in rows], indent=1, default=float)
        )
    sys.exit(any(row.missed for row in rows))


if __name__ == "__main__":
    main()
