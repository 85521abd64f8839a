"""Trains a model and scores it on the test set. Run the same command again to resume."""

import sys
import time

from uatr_jax import cli


def main() -> None:
    began_ns, is_new_process = time.time_ns(), "jax" not in sys.modules  # Unlike under `%run`.
    parser = cli.parser(
        "train",
        __doc__,
        usage="%(prog)s --config=FILE [--workdir=RUN] [--config.KEY=VALUE ...]",
        epilog="Any key can be set, as in --config.data.name=deepship --config.data.path=FOLDER "
        "--config.train.epochs=10. A wrong key is answered with the right ones.",
    )
    cli.add_config(parser)
    parser.add_argument(
        "--workdir", metavar="RUN", help="the run folder (default: one under runs/)"
    )
    several = parser.add_argument_group("several hosts; run the same command on each")
    several.add_argument("--distributed", action="store_true", help="under Slurm or on a TPU slice")
    several.add_argument("--coordinator", metavar="HOST:PORT", help="elsewhere: that of process 0")
    several.add_argument("--processes", type=int, metavar="N")
    several.add_argument("--process", type=int, metavar="I", help="this one, from 0")
    options, overrides = cli.parse(parser)

    # Imported late, so that --help does not wait for JAX.
    from uatr_jax.config import check, load_config

    place = options.coordinator, options.processes, options.process
    if options.distributed or place != (None, None, None):
        from uatr_jax.process import hosts

        hosts.join(*place)  # Before a config file can touch a device.
    config = load_config(options.config, overrides)
    check(config)

    from uatr_jax.ops import compiling_ahead, kept_programs
    from uatr_jax.runtime import tune_process

    tune_process()
    if is_new_process:
        kept_programs.keep_for_command(cli.path(options.config), began_ns)
    with compiling_ahead():  # Already, since imports leave the other cores idle.
        from uatr_jax.training.experiment import train_and_evaluate

        train_and_evaluate(config, options.workdir)


if __name__ == "__main__":
    cli.run(main, when_stopped="Stopped. The same command resumes this run.")
