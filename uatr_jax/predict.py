"""Runs a trained model over files or folders. Run the same command again to resume."""

from uatr_jax import cli


def main() -> None:
    parser = cli.parser("predict", __doc__)
    parser.add_argument("paths", nargs="+", metavar="FILE_OR_FOLDER", help="recordings or images")
    cli.add_run(parser)
    parser.add_argument(
        "--output",
        required=True,
        type=cli.path,
        metavar="FILE.csv",
        help="FILE.files.csv gets a verdict for each file",
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="start afresh, replacing even edited outputs"
    )
    parser.add_argument(
        "--pictures",
        type=cli.path,
        metavar="DIR",
        help="draw each spectrogram and its scores, or each image's boxes",
    )
    parser.add_argument(
        "--no-unknown",
        dest="unknown",
        action="store_false",
        help="name a class even for input unlike the training data",
    )
    parser.add_argument(
        "--precision",
        metavar="TYPE",
        help="float32, or bfloat16, which is faster on a CPU that has it; default: as in training",
    )
    sound = parser.add_argument_group("recordings")
    sound.add_argument("--hop", type=float, metavar="SECONDS", help="default: a window's length")
    sound.add_argument("--channel", type=int, metavar="N", help="from 0; default: as in training")
    sound.add_argument(
        "--timestamp-format",
        metavar="FORMAT",
        help="of the time in file names, such as %%Y%%m%%dT%%H%%M%%SZ",
    )
    sound.add_argument(
        "--events", type=cli.path, metavar="DIR", help="write Raven tables and Audacity labels"
    )
    sound.add_argument(
        "--min-confidence", type=float, default=0.0, metavar="P", help="of the windows in an event"
    )
    boxes = parser.add_argument_group("detectors")
    boxes.add_argument(
        "--tile",
        metavar="PIXELS",
        help="the side of what is searched as one scene, or `whole`; default: as in training",
    )
    boxes.add_argument("--min-score", type=float, metavar="P", help="default: the run's threshold")
    boxes.add_argument("--coco", type=cli.path, metavar="FILE.json", help="also write COCO results")
    boxes.add_argument(
        "--coco-ids",
        type=cli.path,
        metavar="FILE.json",
        help="the annotation file whose ids they are to have",
    )
    given = parser.parse_intermixed_args()
    if given.coco_ids and not given.coco:
        parser.error("--coco-ids needs --coco")

    # Imported late, so that --help does not wait for JAX.
    from uatr_jax.inference.extras import Extras
    from uatr_jax.inference.model import load
    from uatr_jax.inference.scan import Coco, scan

    model = load(given.run, given.config, precision=given.precision)
    options = model.options(
        hop_s=given.hop,
        channel=given.channel,
        timestamp_format=given.timestamp_format,
        unknown=given.unknown,
        tile=given.tile,
        min_score=given.min_score,
    )
    extras = Extras(given.events, given.pictures, given.min_confidence)
    coco = Coco(given.coco, given.coco_ids) if given.coco else None
    scan(model, given.paths, given.output, options, extras, given.overwrite, coco)


if __name__ == "__main__":
    cli.run(main, when_stopped="Stopped. The same command resumes this scan.")
