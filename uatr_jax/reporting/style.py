"""How every figure looks."""

import contextlib
import warnings
from collections.abc import Iterator

import matplotlib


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
