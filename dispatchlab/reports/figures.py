"""Charts that fit any page width.

A chart is a grid of panels, which the page reflows into one column on a phone. Matplotlib draws each panel's
axes as SVG, at about the size at which it is shown. Titles, legends and names are HTML, so they can wrap.
"""

import base64
import io
import math
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, Literal, NamedTuple

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE = "#0072b2"
ORANGE = "#e69f00"
GREEN = "#009e73"
RED = "#d55e00"
PURPLE = "#cc79a7"
SKY_BLUE = "#56b4e9"

GREY = "#c9ced6"
DARK_GREY = "#7b8794"
TEXT_COLOUR = "#1f2933"
SERIES_COLOURS = (BLUE, ORANGE, GREEN, PURPLE, SKY_BLUE, RED)
STATE_COLOURS = {"carrying": BLUE, "fetching": ORANGE, "rebalancing": GREEN, "idle": "#9aa5b1"}
CHARGING_COLOURS = {"charging": PURPLE, "queueing": RED, "stranded": TEXT_COLOUR}

# One point of a figure is one CSS pixel. The widths follow the grid in charts.css.
MAP_WIDTH_PX = 460
_NARROW_WIDTH_PX = 310
_WIDE_WIDTHS_PX = {1: 940, 2: 460}  # By the number of columns.
_MARGINS_PX = 23, 8, 24  # Right, top and bottom. They hold half a tick label, or one line of them.
_POINTS_PER_INCH = 72
_RASTER_DPI = 2 * _POINTS_PER_INCH
_CHARACTER_WIDTH_PX = 7
_LINE_HEIGHT_PX = 15
_ZERO_TOLERANCE = 1e-9
_STYLE: dict[Any, Any] = {
    "font.size": 12,
    "font.sans-serif": ["DejaVu Sans"],  # Only for measuring. The page sets its own font.
    "text.color": TEXT_COLOUR,
    "text.parse_math": False,  # Dollar signs in a name are literal.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa5b1",
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.color": "#e8ebef",
    "lines.linewidth": 1.8,
    "lines.markersize": 5,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.major.pad": 6,
    "ytick.major.pad": 5,
    "agg.path.chunksize": 20_000,
    "svg.fonttype": "none",
}
_GROUP_ID = re.compile(r'<g id="[^"]*"')

type Shape = Literal["area", "line", "dashed", "dot", "ring", "★", "◆", "▲", "✕", "|"]


class LegendEntry(NamedTuple):
    """The meaning of one kind of mark."""

    label: str
    colour: str
    shape: Shape = "line"


class ColourScale(NamedTuple):
    """The legend of a continuous colour map."""

    colours: list[str]
    tick_labels: list[str]  # Evenly spaced.


class Annotation(NamedTuple):
    """A text at a point of a panel. A tooltip with a NaN coordinate applies along that whole axis."""

    x: float
    y: float
    text: str
    style: str = ""  # CSS classes of a label.


class Picture(NamedTuple):
    """A panel's axes at one width. Coordinates are percentages, from the top left corner."""

    layout: str  # "narrow" or "wide" if the page chooses between two pictures, or else "fixed" or "map".
    markup: Markup
    labels: list[Annotation]
    tooltips: list[tuple[float | None, float | None, str]]


class _GroupingFormatter(ScalarFormatter):
    """Tick labels with thousands separators, and with no offset."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:z,.10g}" if abs(x) > _ZERO_TOLERANCE else "0"

    def get_offset(self) -> str:
        return ""


def _create_axes() -> Axes:
    axes = Figure().add_axes((0, 0, 1, 1))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(_GroupingFormatter())
    axes.locator_params(nbins=6, steps=[1, 2, 5, 10])
    return axes


@dataclass
class Panel:
    """One pair of axes, and the text around them."""

    title: str
    unit: str = ""  # Of the y axis.
    x_label: str = ""
    height_px: float = 190
    is_map: bool = False  # A map is a raster image with no text, so one picture suits any width.
    axes: Axes = field(default_factory=_create_axes)
    # From the width of the axes in pixels to the label of each x tick. By default, ticks are numbers.
    build_x_ticks: Callable[[float], Mapping[float, str]] | None = None
    legend: list[LegendEntry] = field(default_factory=list)
    colour_scale: ColourScale | None = None
    labels: list[Annotation] = field(default_factory=list)
    tooltips: list[Annotation] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)

    def add_tooltips(self, x: Any, y: Any, texts: Iterable[str]) -> None:
        """Show the nearest of `texts` on hover. They are at `x` and `y`, either of which may be None.

        A point with an undefined coordinate is not drawn, and so gets no tooltip.
        """
        texts = list(texts)
        points = np.column_stack([np.broadcast_to(np.asarray(each, float), len(texts)) for each in (x, y)])
        is_drawn = np.isfinite(points[:, [x is not None, y is not None]]).all(axis=1)
        self.tooltips += (
            Annotation(points[index, 0], points[index, 1], texts[index]) for index in np.flatnonzero(is_drawn)
        )


@dataclass
class Chart:
    """A grid of panels, with a legend that they share."""

    max_columns: int = 3
    panels: list[Panel] = field(default_factory=list)
    legend: list[LegendEntry] = field(default_factory=list)

    @property
    def column_count(self) -> int:
        """The number of columns on a wide page, which leaves the rows as even as possible."""
        panel_count = max(len(self.panels), 1)
        return math.ceil(panel_count / math.ceil(panel_count / self.max_columns))

    def add_panel(self, title: str, unit: str = "", **options: Any) -> Panel:
        """Append and return a panel with `title`, the y axis's `unit`, and `options` for other fields."""
        self.panels.append(panel := Panel(title, unit, **options))
        return panel


def render_chart[**Arguments](draw: Callable[Arguments, Chart]) -> Callable[Arguments, Chart]:
    """Decorate `draw` to run in the common style, and to return its chart with each panel's pictures."""

    @wraps(draw)
    def draw_and_render(*arguments: Arguments.args, **options: Arguments.kwargs) -> Chart:
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser draws the text.
            chart = draw(*arguments, **options)
            for panel in chart.panels:
                _widen_empty_range(panel.axes)
            margins_px = [_measure_y_labels(panel.axes) for panel in chart.panels]
            if chart.column_count == 1:  # Stacked panels share their x axis.
                margins_px = [max(margins_px, default=0)] * len(margins_px)
            for panel, margin_px in zip(chart.panels, margins_px, strict=True):
                for layout, width_px in _choose_widths(panel, chart.column_count).items():
                    panel.pictures.append(_render_picture(panel, layout, width_px, margin_px))
        return chart

    return draw_and_render


def _choose_widths(panel: Panel, column_count: int) -> dict[str, int]:
    if panel.is_map:
        return {"map": MAP_WIDTH_PX}
    if column_count in _WIDE_WIDTHS_PX:
        return {"wide": _WIDE_WIDTHS_PX[column_count], "narrow": _NARROW_WIDTH_PX}
    return {"fixed": _NARROW_WIDTH_PX}


def _widen_empty_range(axes: Axes) -> None:
    """Give the y axis of `axes` a range of 1 if all its values are zero, and not one of rounding errors."""
    if axes.get_autoscaley_on() and np.abs(axes.dataLim.intervaly).max() < _ZERO_TOLERANCE:
        axes.set_ylim(-0.05, 1)


def _measure_y_labels(axes: Axes) -> float:
    """Return the left margin of `axes` in pixels. Matplotlib's layout engines would double the time."""
    labels = axes.yaxis.get_major_formatter().format_ticks(list(axes.get_yticks()))
    lengths = (len(label) + label.count("%") for label in labels)  # That sign is twice as wide.
    return max(16, 10 + _CHARACTER_WIDTH_PX * max(lengths, default=0))


def _render_picture(panel: Panel, layout: str, width_px: float, left_px: float) -> Picture:
    axes = panel.axes
    left_px, right_px, top_px, bottom_px = (0, 0, 0, 0) if panel.is_map else (left_px, *_MARGINS_PX)
    axes_width_px = width_px - left_px - right_px
    if panel.build_x_ticks:
        ticks = panel.build_x_ticks(axes_width_px)
        limits = axes.get_xlim()
        axes.set_xticks(list(ticks), list(ticks.values()))
        axes.set_xlim(limits)
        bottom_px += _LINE_HEIGHT_PX * max((label.count("\n") for label in ticks.values()), default=0)
    height_px = panel.height_px + top_px + bottom_px
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.set_size_inches(width_px / _POINTS_PER_INCH, height_px / _POINTS_PER_INCH)
    axes.set_position(
        (left_px / width_px, bottom_px / height_px, axes_width_px / width_px, panel.height_px / height_px)
    )
    markup = _encode_image(figure) if panel.is_map else _encode_svg(figure, layout)
    tooltips = [
        (None if math.isnan(each.x) else each.x, None if math.isnan(each.y) else each.y, each.text)
        for each in _convert_to_percent(axes, panel.tooltips)
    ]
    return Picture(layout, markup, _convert_to_percent(axes, panel.labels), tooltips)


def _encode_svg(figure: Figure, layout: str) -> Markup:
    buffer = io.StringIO()
    metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    # A browser ignores a clip path in a hidden picture, so each `layout` needs ids of its own.
    with matplotlib.rc_context({"svg.hashsalt": layout}):
        figure.savefig(buffer, format="svg", dpi=_RASTER_DPI, metadata=metadata, transparent=True)
    return Markup(_GROUP_ID.sub("<g", "<svg" + buffer.getvalue().partition("<svg")[2]))


def _encode_image(figure: Figure) -> Markup:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="webp", dpi=_RASTER_DPI, pil_kwargs={"quality": 85, "method": 0})
    return Markup('<img alt="" src="data:image/webp;base64,{}">').format(
        base64.b64encode(buffer.getvalue()).decode()
    )


def _convert_to_percent(axes: Axes, annotations: list[Annotation]) -> list[Annotation]:
    """Return `annotations` with their data coordinates on `axes` as percentages of its figure."""
    points = np.array([each[:2] for each in annotations], float).reshape(-1, 2)
    is_defined = np.isfinite(points)
    fractions = (axes.transData - axes.figure.transSubfigure).transform(np.where(is_defined, points, 1))
    percents = np.where(is_defined, (0, 100) + fractions * (100, -100), np.nan).round(1).tolist()
    return [each._replace(x=x, y=y) for each, (x, y) in zip(annotations, percents, strict=True)]
