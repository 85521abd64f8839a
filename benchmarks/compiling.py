"""Each paper's train step, compiled for GPUs and lowered for a TPU, with no such device at hand.

Needs JAX's CUDA plugin and ptxas; docs/accelerators.md has the command.
"""

import argparse
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from benchmarks.cards import H100, T4, Card
from benchmarks.measure import Row
from benchmarks.papers import DEEPSHIP_CLIPS, Paper
from uatr_jax.data import feature_tables, features, placement
from uatr_jax.ops import platform, precision
from uatr_jax.training import parallel
from uatr_jax.training.stack import Stack
from uatr_jax.training.together import STACKED_MEMORY_RATIO

MOST_GRAPHS = {"bahtnet": 5, "cnn_lstm": 1}
STACKED, STACKED_NETWORKS = 8, ("bahtnet", "cnn_lstm")
_LAUNCH = re.compile(r"( *)\d+: k(\w+)")


class _Launches(NamedTuple):
    """Of one turn of the loop over steps."""

    graphs: int
    outside_graphs: int
    kernels: int
    """All of them, in graphs or not, and the calls of cuDNN and cuBLAS."""


def _launches(thunks: str) -> _Launches:
    graphs = others = kernels = 0
    graph_depth = None
    for line in thunks.partition("body:\n")[2].splitlines():
        if not (launch := _LAUNCH.match(line)):
            continue
        depth, kind = len(launch[1]), launch[2]
        if depth == 0:
            break
        kernels += kind != "CommandBuffer"
        if graph_depth is None or depth <= graph_depth:
            graph_depth = depth if kind == "CommandBuffer" else None
            graphs += kind == "CommandBuffer"
            others += kind != "CommandBuffer"
    return _Launches(graphs, others, kernels)


def _trace(paper: Paper, half: str, runs: int = 1) -> tuple[Stack, jax.stages.Traced]:
    step, state = paper.step(half)
    stack = Stack(step, [paper.job(DEEPSHIP_CLIPS)] * runs)
    return stack, step.trace(*stack.outline(state))


def _compile(lowered: jax.stages.Lowered) -> tuple[Any, _Launches]:
    with tempfile.TemporaryDirectory() as dump:
        step = lowered.compile({"xla_dump_to": dump})
        [thunks] = Path(dump).glob("*thunk_sequence_after_thunk_passes.txt")
        return step, _launches(thunks.read_text())


def _stacked_rows(
    work: str, paper: Paper, half: str, alone: _Launches, bytes_alone: int
) -> Iterator[Row]:
    stack, traced = _trace(paper, half, STACKED)
    step, launches = _compile(traced.lower())
    work = f"{STACKED} of {work}"
    yield Row(work, "CUDA graphs", launches.graphs, at_least=1)
    yield Row(work, "kernels", launches.kernels)
    yield Row(work, "kernels over those of one", launches.kernels / alone.kernels, "x", at_most=2)
    memory = (stack.device_bytes(step) - stack.queued_bytes) / STACKED / bytes_alone
    yield Row(work, "a run's memory over its own alone", memory, "x", at_most=STACKED_MEMORY_RATIO)


def _precision_rows(work: str, step: jax.stages.Traced, half: str, text: str) -> Iterator[Row]:
    products = precision.multiply_adds(step.jaxpr.jaxpr)
    share = 100 * products[half] / products.total()
    yield Row(work, f"multiply-adds in {half}", share, "%", at_least=50)
    in_float32 = [
        line
        for line in text.splitlines()
        if re.search(r"stablehlo\.(dot_general|convolution).*: \(tensor<\S*f32>", line)
    ]
    rounded = sum("HIGHEST" not in line for line in in_float32)
    yield Row(work, "float32 products left to be rounded", rounded, at_most=0)


def _table_bytes(paper: Paper, half: str, call: tuple[int, ...]) -> tuple[int, int]:
    """Each device's share of DeepShip's features, and the most scratch to make or gather them."""
    layout = features.layout_of(paper.frontend, paper.inputs, half, parallel.by_example())
    shape, dtype = layout.stored
    rows = len(features.in_rows_of(np.arange(DEEPSHIP_CLIPS), layout.chunk)) * layout.chunk
    table, chunk, clips = (
        jax.ShapeDtypeStruct(own, kind, sharding=layout.by_row)
        for own, kind in (
            ((rows, *shape), dtype),
            ((layout.chunk, *shape), dtype),
            ((layout.chunk, *paper.inputs), np.float32),
        )
    )
    programs = [
        features.extractor(paper.frontend, layout).lower(clips),
        feature_tables.writer(layout).lower(table, chunk, np.int32(0)),
        feature_tables.gatherer(layout).lower(table, np.zeros(call[:2], np.int32)),
    ]
    # With the results, of which a table that is written in place is not one.
    needs = [program.compile().memory_analysis() for program in programs]
    scratch = max(
        one.temp_size_in_bytes + one.output_size_in_bytes - one.alias_size_in_bytes for one in needs
    )
    return rows * layout.row_bytes // layout.devices, scratch


def _on_gpu(name: str, card: Card, number: int = 1) -> Iterator[Row]:
    devices, paper = card.devices(number), Paper.named(name)
    half = precision.native(devices[0])
    work = f"{name}'s step for {number} {card.name}"
    with platform.tracing_for("gpu", devices):
        stack, traced = _trace(paper, half)
        lowered = traced.lower()
        yield from _precision_rows(work, traced, half, lowered.as_text())
        step, launches = _compile(lowered)
        most = MOST_GRAPHS.get(name) if number == 1 else None
        yield Row(work, "CUDA graphs", launches.graphs, at_least=1, at_most=most)
        yield Row(work, "launches outside them", launches.outside_graphs, at_most=most)
        yield Row(work, "kernels", launches.kernels)
        yield Row(work, "scratch", step.memory_analysis().temp_size_in_bytes / 1e9, "GB")
        if card is H100 and name in STACKED_NETWORKS:
            own_bytes = stack.device_bytes(step) - stack.queued_bytes
            yield from _stacked_rows(work, paper, half, launches, own_bytes)
        if card is T4 and name in ("bahtnet", "mgfgnet"):
            table, scratch = _table_bytes(paper, half, stack.call_shape)
            room = placement.room_beside(stack.device_bytes(step), card.limit)
            yield Row(work, "DeepShip's features, a device", table / 1e9, "GB", at_most=room / 1e9)
            spare = placement.SPARE_BYTES / 1e9
            yield Row(work, "scratch to make or gather them", scratch / 1e9, "GB", at_most=spare)


def _on_tpu(name: str) -> Iterator[Row]:
    paper = Paper.named(name)
    with platform.tracing_for("tpu"):
        _, traced = _trace(paper, "bfloat16")
        text = traced.lower(lowering_platforms=("tpu",)).as_text()
    work = f"{name}'s step, lowered for a TPU"
    yield from _precision_rows(work, traced, "bfloat16", text)
    yield Row(work, "calls of CPU kernels", text.count("uatr_jax_kernel"), at_most=0)


def compiling(options: argparse.Namespace) -> Iterator[Row]:
    for name in options.networks:
        yield from _on_gpu(name, T4)
        yield from _on_gpu(name, H100)
        yield from _on_tpu(name)
        if name == "bahtnet":  # Kaggle's pair.
            yield from _on_gpu(name, T4, 2)
