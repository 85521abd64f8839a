"""Trains a model and scores it on the test part. Run the same command again to resume."""

from uatr_jax import cli


def main() -> None:
    parser = cli.parser(
        "train",
        __doc__,
        usage="%(prog)s --config=FILE [--workdir=RUN] [--config.KEY=VALUE ...]",
        epilog="Any key can be set, as in --config.data.name=deepship --config.data.path=FOLDER "
        "--config.train.epochs=10. A wrong key is answered with the right ones.",
    )
    parser.add_argument(
        "--config", required=True, metavar="FILE", help="such as configs/bahtnet.py"
    )
    parser.add_argument(
        "--workdir", metavar="RUN", help="the run folder (default: one under runs/)"
    )
    options, overrides = cli.parse(parser)

    # Imported late, so that --help does not wait for JAX.
    from uatr_jax.config import check, load_config

    config = load_config(options.config, overrides)
    check(config)

    from uatr_jax.training.experiment import train_and_evaluate

    train_and_evaluate(config, options.workdir)


if __name__ == "__main__":
    cli.run(main, when_stopped="Stopped. The same command resumes this run.")
