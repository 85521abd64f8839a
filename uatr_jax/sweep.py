"""Trains every variant of one of a config's tables. Run the same command again to resume."""

import argparse
from pathlib import Path

from uatr_jax import cli
from uatr_jax.errors import UatrError


def _shard(text: str) -> tuple[int, int]:
    try:
        own, of = map(int, text.split("/"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected K/N, such as 2/4, not {text!r}") from None
    return own, of


def main() -> None:
    parser = cli.parser(
        "sweep", __doc__, epilog="--config.KEY=VALUE sets any key that a variant does not."
    )
    cli.add_config(parser)
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("--list", action="store_true", help="show the config's sweeps")
    choice.add_argument("--sweep", metavar="NAME")
    parser.add_argument(
        "--workdir", type=cli.path, metavar="DIR", help="runs go in DIR/NAME/VARIANT/REPEAT"
    )
    parser.add_argument(
        "--repeats", type=int, metavar="N", help="default: data.folds, or else the sweep's own"
    )
    parser.add_argument(
        "--shard", type=_shard, default=(1, 1), metavar="K/N", help="for machine K of N, from 1"
    )
    parser.add_argument(
        "--workers",
        type=int,
        metavar="N",
        help="processes; default: one an accelerator, or else 1, or with vectors one a core",
    )
    parser.add_argument(
        "--together",
        type=int,
        metavar="N",
        help="runs that a process trains as one program; default: what fits an accelerator, or 1",
    )
    given, overrides = cli.parse(parser)

    # Imported late, so that --help does not wait for them.
    from uatr_jax.runtime import tune_process
    from uatr_jax.studies.sweep import planning, running
    from uatr_jax.sweeps import load_sweeps

    if given.list:
        print(running.describe_sweeps(load_sweeps(given.config)))
        return
    tune_process()
    workdir = given.workdir or Path("runs", Path(given.config).stem)
    failures = running.run_sweep(
        given.config,
        given.sweep,
        workdir,
        overrides,
        repeats=given.repeats,
        shard=given.shard,
        workers=given.workers,
        together=given.together,
    )
    folder = planning.folder_of(workdir, given.sweep)
    if given.shard[1] == 1 and any(folder.glob("*/*/result.json")):
        from uatr_jax.studies.compare.summary import summarise

        print(summarise([folder], latency=False))
    if failures:
        raise UatrError(running.describe_failures(failures))


if __name__ == "__main__":
    cli.run(main, when_stopped="Stopped. The same command resumes this sweep.")
