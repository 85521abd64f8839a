"""Times uatr-jax beside its peers. Exits with 1 if a target is missed or a check fails."""

import argparse
import dataclasses
import importlib
import importlib.metadata
import json
import os
import sys
from pathlib import Path

from uatr_jax import cli
from uatr_jax.io import files
from uatr_jax.process import threads

_BY_MODULE = {
    "frontends": ("cm3f", "fefm", "vector"),
    "networks": (
        "bahtnet",
        "mgfgnet",
        "cnn_lstm",
        "mobilevit",
        "resnet18",
        "efficientnet_b0",
        "densenet121",
    ),
    "jobs": ("prepare", "whole_job", "repeats"),
    "annotations": ("annotations",),
    "detector": ("swarm", "detector", "near_copies"),
    "swaths": ("swath",),
    "prediction": ("predict", "predict_memory"),
    "embedding": ("clap", "clap_memory"),
    "gradients": ("gradients",),
    "epochs": ("stacked",),
    "feeding": ("feeding",),
    "commands": ("start_up", "demo", "memory"),
    "own_networks": ("dense", "separable", "waveform"),
    "interfaces": ("own_methods", "arrays"),
}
BENCHMARKS = {name: module for module, names in _BY_MODULE.items() for name in names}
# These run only when they are named, and alone.
APART = {"accelerator": "accelerator", "compiling": "compiling"}
NETWORKS = ("cnn_lstm", "bahtnet", "mgfgnet", "mobilevit")


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        help=f"any of {', '.join(BENCHMARKS)} (default: all); or one of {', '.join(APART)}",
    )
    parser.add_argument("--recordings", type=Path, help="a folder of WAV files, in place of noise")
    parser.add_argument("--swath", type=Path, help="a sonar image, in place of speckle")
    parser.add_argument("--detector", type=Path, help="a run of robust_detector to search it with")
    parser.add_argument("--sizes", type=int, default=2, help="1 times only each paper's own size")
    parser.add_argument(
        "--compiled-sizes", type=int, default=2, help="at how many of those to try torch.compile"
    )
    embedding = parser.add_argument_group("clap and clap_memory")
    embedding.add_argument("--recording-minutes", type=int, default=60, help="fewer is quicker")
    embedding.add_argument("--rounds", type=int, default=3, help="how often each command is timed")
    parser.add_argument("--json", type=cli.path, help="also write the rows here, as they come")
    apart = parser.add_argument_group("accelerator and compiling")
    apart.add_argument("--networks", nargs="+", choices=NETWORKS, help="default: all four")
    apart.add_argument("--minutes", type=float, default=7.5, help="when accelerator gives up")
    apart.add_argument("--tiny", action="store_true", help="accelerator at a size for a CPU")
    options = parser.parse_args()
    if unknown := set(options.names) - BENCHMARKS.keys() - APART.keys():
        choices = ", ".join(BENCHMARKS | APART)
        parser.error(f"unknown benchmark {', '.join(unknown)}; choose from {choices}")
    if APART.keys() & set(options.names) and len(options.names) > 1:
        parser.error(f"{' and '.join(APART)} each run alone")
    options.networks = options.networks or NETWORKS
    return options


def _share_this_process() -> None:
    import jax

    from uatr_jax import runtime

    runtime.tune_process()  # The peers share this process, and gain from it too.
    peers = [
        next(importlib.metadata.distributions(name=name), None)
        for name in ("jax", "torch", "librosa")
    ]
    versions = ", ".join(f"{package.name} {package.version}" for package in peers if package)
    print(f"{jax.devices()[0].device_kind}, {threads.CORES} cores; {versions}", flush=True)


def main() -> None:
    options, rows = _options(), []

    def save() -> None:
        if options.json:
            listed = [dataclasses.asdict(row) | {"missed": bool(row.missed)} for row in rows]
            files.write_text(options.json, json.dumps(listed, indent=1, default=float))

    save()  # A path that cannot be written is found before the work.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The peers need the GPU too.
    if options.names == ["compiling"]:
        os.environ["JAX_PLATFORMS"] = "cpu"
    if options.names != ["accelerator"]:  # Which leaves the device to processes of its own.
        _share_this_process()
    for name in options.names or BENCHMARKS:
        module = importlib.import_module(f"benchmarks.{(BENCHMARKS | APART)[name]}")
        for row in getattr(module, name)(options):
            print(row, flush=True)
            rows.append(row)
            save()
    sys.exit(any(row.missed for row in rows))


if __name__ == "__main__":
    main()
