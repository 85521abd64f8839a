"""Writes a classifier or the learned detector as one ONNX file, from its input to its scores."""

from uatr_jax import cli


def main() -> None:
    parser = cli.parser(
        "export", __doc__, epilog="Needs the onnx extra: pip install 'uatr-jax[onnx]'"
    )
    cli.add_run(parser)
    parser.add_argument("--output", required=True, type=cli.path, metavar="FILE.onnx")
    parser.add_argument("--overwrite", action="store_true", help="replace even an edited file")
    given = parser.parse_args()

    # Imported late, so that --help does not wait for JAX.
    from uatr_jax.inference.model import load

    difference = load(given.run, given.config).export(given.output, overwrite=given.overwrite)
    print(
        f"Wrote {given.output}. Under onnxruntime its scores are within {difference:.1g} of JAX's."
    )


if __name__ == "__main__":
    cli.run(main)
