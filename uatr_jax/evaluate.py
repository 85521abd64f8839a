"""Scores a run on its own test set, or on another dataset whose classes have the same names."""

import json

from uatr_jax import cli
from uatr_jax.errors import UatrError
from uatr_jax.io.outputs import OutputFolder


def main() -> None:
    parser = cli.parser(
        "evaluate",
        __doc__,
        usage="%(prog)s --run=RUN [--output=FILE.json] [--config.data.KEY=VALUE ...]",
        epilog="For another dataset: --config.data.name=folder --config.data.path=FOLDER. "
        "To pair classes: --config.data.rename.THEIRS=OURS.",
    )
    cli.add_run(parser)
    parser.add_argument(
        "--output", type=cli.path, metavar="FILE.json", help="write every figure here"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace even an edited file")
    given, overrides = cli.parse(parser)
    if others := [key for key in overrides if not key.startswith("data.")]:
        raise UatrError(
            f"Only --config.data.* can be set here, not {others[0]}: the run fixes the rest."
        )

    # Imported late, so that --help does not wait for JAX.
    from uatr_jax.config.loading import as_nested
    from uatr_jax.inference.evaluation import describe
    from uatr_jax.inference.model import load

    model = load(given.run, given.config)
    if given.output:
        model.check_output(given.output, ".json")
        (folder := OutputFolder(given.output.parent, given.overwrite)).check(given.output)
    result = model.evaluate(**as_nested(overrides).get("data", {}))
    print(describe(result))
    if given.output:
        folder.write_text(given.output, json.dumps(result, indent=2, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    cli.run(main)
