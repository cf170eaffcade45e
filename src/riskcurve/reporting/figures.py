"""The look that all figures share, and saving them."""

import io
import warnings

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from riskcurve.core.display import visible
from riskcurve.core.options import FigureFormat

# Okabe and Ito's palette, which colour-blind readers can tell apart, less its yellow.
_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
_LONGEST_LABEL = 60
_NO_DATES: dict[str, dict[str, None]] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


def color(index: int) -> str:
    """The colour of the series with this index."""
    return _COLORS[index % len(_COLORS)]


def label(name: str) -> str:
    """A name from the user's data, made safe for matplotlib: no maths, no hidden legend entry."""
    text = " ".join(visible(name).split())
    if len(text) > _LONGEST_LABEL:
        half = _LONGEST_LABEL // 2
        text = f"{text[:half]}…{text[-half:]}"
    text = text.replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def new_axes(height: float = 4.2) -> tuple[Figure, Axes]:
    """A figure as wide as the report, with one set of axes."""
    figure = Figure(figsize=(8.6, height), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e6e6e6", linewidth=0.7)
    axes.set_axisbelow(True)
    return figure, axes


def rate_axis(axes: Axes, title: str) -> None:
    """Make the vertical axis run from 0% to 100%."""
    axes.set_ylim(-0.01, 1.01)
    axes.set_ylabel(title)
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def legend_below(figure: Figure) -> None:
    """Put the legend where it cannot cover the data."""
    figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=9)


def saved(figure: Figure, file_format: FigureFormat) -> bytes:
    """The figure as a file's bytes, which are the same every time."""
    buffer = io.BytesIO()
    # SVG keeps text as text, so the browser's fonts cover scripts that matplotlib's lacks.
    settings = mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "riskcurve"})
    with settings, warnings.catch_warnings():
        if file_format == "svg":
            warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(buffer, format=file_format, dpi=150, metadata=_NO_DATES.get(file_format))
    return buffer.getvalue()
