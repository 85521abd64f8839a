"""Turns run folders into tables and plots: HTML, Markdown, CSV and LaTeX."""

from uatr_jax import cli


def main() -> None:
    parser = cli.parser("report", __doc__)
    parser.add_argument(
        "folders", nargs="+", type=cli.path, metavar="DIR", help="runs, or folders above them"
    )
    parser.add_argument(
        "--output", type=cli.path, metavar="FOLDER", help="default: report/ in the first DIR"
    )
    parser.add_argument(
        "--part",
        choices=("test", "validation"),
        default="test",
        help="choose among variants on validation",
    )
    parser.add_argument(
        "--no-latency",
        dest="latency",
        action="store_false",
        help="do not compile and time the networks",
    )
    cli.add_own_parts(parser)
    given = parser.parse_intermixed_args()

    # Imported late, so that --help does not wait for them.
    from uatr_jax.config import load_config
    from uatr_jax.studies.compare.summary import summarise

    if given.config:
        load_config(given.config)
    print(summarise(given.folders, given.output, part=given.part, latency=given.latency))


if __name__ == "__main__":
    cli.run(main)
