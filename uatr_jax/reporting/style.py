"""How every page and figure looks."""

import base64
import contextlib
import io
import warnings
from collections.abc import Iterator

import jinja2
import matplotlib
from matplotlib.figure import Figure

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("uatr_jax.reporting", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
)


@contextlib.contextmanager
def style() -> Iterator[None]:
    """Class names stay text: no `$...$` mathematics, and the browser's fonts for any script."""
    settings = {
        "text.parse_math": False,
        "svg.fonttype": "none",
        "font.size": 9,
        "figure.constrained_layout.use": True,
        "axes.spines.top": False,
        "axes.spines.right": False,
    }
    with matplotlib.rc_context(settings), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph|constrained_layout")
        yield


def data_uri(figure: Figure) -> str:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
