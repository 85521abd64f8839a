"""Says, without training a network, whether a dataset and its split can be trusted."""

from uatr_jax import cli


def main() -> None:
    parser = cli.parser(
        "audit", __doc__, epilog="Choose the data and the split with --config.data.KEY=VALUE."
    )
    cli.add_config(parser)
    parser.add_argument(
        "--workdir",
        type=cli.path,
        default="runs/audit",
        metavar="DIR",
        help="for audit.html and audit.json",
    )
    parser.add_argument(
        "--lists",
        nargs="+",
        type=cli.path,
        default=[],
        metavar="FILE",
        help="a published split: a path a line, and train, val or test in each file's name",
    )
    given, overrides = cli.parse(parser)

    # Imported late, so that --help does not wait for JAX.
    from uatr_jax.config import load_config
    from uatr_jax.studies.audit.checks import audit_dataset

    print(audit_dataset(load_config(given.config, overrides), given.workdir, given.lists))


if __name__ == "__main__":
    cli.run(main)
