"""How every page and figure looks."""

import base64
import contextlib
import io
import warnings
from collections.abc import Iterator

import jinja2
import markupsafe
import matplotlib
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

# In inches: a column of a two-column journal's page, and both.
COLUMN, PAGE = 3.45, 7.1
# Type of a size for print is small on a screen.
_PIXELS_AN_INCH = 130
# Petroff's (2021), which readers with colour blindness can tell apart.
_COLOURS = [
    "#3f90da",
    "#ffa90e",
    "#bd1f01",
    "#94a4a2",
    "#832db6",
    "#a96b59",
    "#e76300",
    "#b9ac70",
    "#717581",
    "#92dadd",
]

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
        "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
        "font.size": 8,
        "xtick.labelsize": 7,
        "ytick.labelsize": 7,
        "legend.fontsize": 7,
        "legend.frameon": False,
        "lines.linewidth": 1.2,
        "axes.prop_cycle": cycler(color=_COLOURS),
        "figure.constrained_layout.use": True,
        "axes.spines.top": False,
        "axes.spines.right": False,
    }
    with matplotlib.rc_context(settings), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph|constrained_layout")
        yield


def shortened(name: str, longest: int) -> str:
    """Without its middle, since names that begin alike often differ at their ends."""
    half = longest // 2
    return name if len(name) <= longest else f"{name[:half]}…{name[1 - half :]}"


def data_uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _as_image(figure: Figure, description: str) -> markupsafe.Markup:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    figure.set_layout_engine("none")  # Its other formats keep this layout, which is slow to find.
    return markupsafe.Markup('<img src="{}" width="{:.0f}" alt="{}">').format(
        data_uri("image/svg+xml", svg.getvalue()),
        figure.get_figwidth() * _PIXELS_AN_INCH,
        description,
    )


TEMPLATES.filters["image"] = _as_image
