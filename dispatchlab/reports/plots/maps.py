"""Map panels: north up, with a scale bar, and with roads or else coordinates."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
import shapely
from matplotlib.collections import PolyCollection
from matplotlib.colors import Colormap, ListedColormap, to_hex
from matplotlib.ticker import MaxNLocator

from dispatchlab.reports import figures
from dispatchlab.reports.figures import Annotation, Chart, ColourScale, Panel
from dispatchlab.reports.formatting import format_count
from dispatchlab.reports.geojson import compute_area_polygons
from dispatchlab.roads.drawing import CELL_DEGREES, CELL_M, NetworkDrawing
from dispatchlab.roads.tags import CLASS_INDEX
from dispatchlab.runtime.cache import Array

_HEIGHT_RANGE_PX = 240, 640
_MARGIN_PX = 26
_MIN_SQUARE_PX = 8
_KM_PER_DEGREE = CELL_M / 1000 / CELL_DEGREES  # Of latitude.


def add_map_panel(chart: Chart, drawing: NetworkDrawing, title: str, unit: str = "") -> Panel:
    """Add a map of `drawing` to `chart`, with `title` and the `unit` of its colours."""
    lon, lat = drawing.coarsen_points(drawing.lon, drawing.lat)
    centre = np.array([lon.min() + lon.max(), lat.min() + lat.max()]) / 2
    km_per_degree = _KM_PER_DEGREE * np.array([math.cos(math.radians(centre[1])), 1])
    size_km = np.array([np.ptp(lon), np.ptp(lat)]) * km_per_degree + CELL_M / 1000
    max_size_px = np.array([figures.MAP_WIDTH_PX, _HEIGHT_RANGE_PX[1]]) - 2 * _MARGIN_PX
    km_per_px = (size_km / max_size_px).max()
    height_px = max(size_km[1] / km_per_px + 2 * _MARGIN_PX, _HEIGHT_RANGE_PX[0])
    half_size = np.array([figures.MAP_WIDTH_PX, height_px]) / 2 * km_per_px / km_per_degree
    (west, south), (east, north) = centre - half_size, centre + half_size

    panel = chart.add_panel(title, unit, height_px=height_px, is_map=True)
    panel.axes.set(xlim=(west, east), ylim=(south, north))
    panel.axes.set_axis_off()
    if len(drawing.roads):
        _draw_roads(panel, drawing)
    else:
        _draw_graticule(panel)
    _draw_scale_bar(panel, km_per_px, km_per_degree[0])
    return panel


def _draw_roads(panel: Panel, drawing: NetworkDrawing) -> None:
    """Draw the minor and the major roads of `drawing` on `panel`, each as one line with gaps."""
    is_major = drawing.roads["road_class"] <= CLASS_INDEX["secondary"]
    points = np.insert(drawing.shape.astype(float), drawing.shape_start[1:], np.nan, axis=0)
    is_major_point = np.repeat(is_major, np.diff(drawing.shape_start) + 1)
    for is_selected, width in ((~is_major_point, 0.35), (is_major_point, 0.8)):
        panel.axes.plot(*points[is_selected].T, color=figures.DARK_GREY, alpha=0.5, linewidth=width, zorder=2)


def _draw_graticule(panel: Panel) -> None:
    axes = panel.axes
    (west, east), (south, north) = axes.get_xlim(), axes.get_ylim()
    style: dict[str, Any] = {"color": figures.GREY, "linewidth": 0.6, "zorder": 2}
    for lon in _list_inner_ticks(west, east):
        axes.axvline(lon, **style)
        panel.labels.append(Annotation(lon, north, f"{abs(lon):g}° {'EW'[int(lon < 0)]}", "minor below"))
    for lat in _list_inner_ticks(south, north):
        axes.axhline(lat, **style)
        panel.labels.append(Annotation(west, lat, f"{abs(lat):g}° {'NS'[int(lat < 0)]}", "minor right"))


def _list_inner_ticks(low: float, high: float) -> list[float]:
    ticks = np.round(MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(low, high), 6)
    return [tick for tick in ticks if abs(tick - (low + high) / 2) < 0.39 * (high - low)]


def _draw_scale_bar(panel: Panel, km_per_px: float, km_per_degree_of_longitude: float) -> None:
    max_km = km_per_px * figures.MAP_WIDTH_PX / 4
    power = 10 ** math.floor(math.log10(max_km))
    length_km = max(factor * power for factor in (1, 2, 5) if factor * power <= max_km)
    start = panel.axes.get_xlim()[0] + 10 * km_per_px / km_per_degree_of_longitude
    end = start + length_km / km_per_degree_of_longitude
    lat = panel.axes.get_ylim()[0] + 12 * km_per_px / _KM_PER_DEGREE
    panel.axes.plot([start, end], [lat, lat], "|-", color=figures.TEXT_COLOUR, markersize=7, zorder=3)
    text = f"{length_km:,g} km" if length_km >= 1 else f"{1000 * length_km:g} m"
    panel.labels.append(Annotation(end, lat, text, "minor right"))


def set_colour_scale(
    panel: Panel, colormap_name: str, limits: tuple[float, float], format_value: Callable[[float], str]
) -> dict[str, Any]:
    """Give `panel` the legend of `colormap_name` between `limits`, with labels from `format_value`.

    Returns the options that make a Matplotlib collection use it.
    """
    # The darkest colours would hide roads and labels, and the lightest would look like no data.
    start, end = (0.12, 0.88) if limits[0] < 0 else (0.08, 0.85)
    colormap: Colormap = ListedColormap(matplotlib.colormaps[colormap_name](np.linspace(start, end, 65)))
    panel.colour_scale = ColourScale(
        [to_hex(colour) for colour in colormap(np.linspace(0, 1, 9))],
        [format_value(value) for value in np.linspace(*limits, 3)],
    )
    return {"cmap": colormap.with_extremes(bad=figures.GREY), "clim": limits}


def round_up_limit(value: float) -> float:
    """Return a round number that is at least `value`, which is positive, and whose half is round too."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(factor * power for factor in (1, 2, 4, 6, 8, 10) if factor * power >= value)


def draw_density(panel: Panel, drawing: NetworkDrawing, points: Array, noun: str) -> None:
    """Shade `panel`, a map of `drawing`, by the count of (lon, lat) `points`, each of which is a `noun`.

    They are counted in squares of whole cells, so that no position is shown more precisely than its cell.
    """
    cell_size = np.array(drawing.get_cell_size())
    degrees_per_px = np.ptp(panel.axes.get_ylim()) / panel.height_px
    side = math.ceil(_MIN_SQUARE_PX * degrees_per_px / CELL_DEGREES)  # In cells.
    counts = pd.DataFrame(np.rint(points / cell_size) // side).value_counts(sort=False).sort_index()
    origins = counts.index.to_frame().to_numpy(float).reshape(-1, 1, 2)
    corners = ((origins + np.array([(0, 0), (1, 0), (1, 1), (0, 1)])) * side - 0.5) * cell_size
    limit = round_up_limit(counts.to_numpy().max(initial=2))
    options = set_colour_scale(panel, "Blues", (0, limit), "{:,.0f}".format)
    panel.axes.add_collection(
        PolyCollection(corners, array=counts.to_numpy(), edgecolor="face", linewidth=0.3, **options),
        autolim=False,
    )
    centres = corners.mean(axis=1)
    panel.unit = f"{noun}s in each square of {side * CELL_M / 1000:g} km"
    panel.add_tooltips(centres[:, 0], centres[:, 1], (format_count(count, noun) for count in counts))


def draw_areas(
    panel: Panel,
    drawing: NetworkDrawing,
    areas: pd.DataFrame,
    tooltips: Sequence[str],
    colour_options: dict[str, Any] | None = None,
) -> None:
    """Outline and name `areas` on `panel`, a map of `drawing`, each with one of `tooltips`.

    `areas` has the columns `area`, `lon`, `lat` and `is_emphasised`. With the `colour_options` of
    `set_colour_scale`, each is shaded by its `value`.
    """
    lon, lat = drawing.coarsen_points(areas["lon"].to_numpy(float), areas["lat"].to_numpy(float))
    # Coarsening can give several areas one centre.
    groups = areas.assign(lon=lon, lat=lat, tooltip=tooltips).groupby(["lon", "lat"])
    centres = groups.size().index.to_frame().to_numpy()
    polygons = compute_area_polygons(centres, drawing.merge_nodes()[0])
    outlines = [shapely.get_coordinates(polygon) for polygon in polygons]
    if colour_options:
        fill = PolyCollection(outlines, array=groups["value"].mean().to_numpy(), **colour_options)
        panel.axes.add_collection(fill, autolim=False)
    borders = PolyCollection(outlines, facecolor="none", edgecolor="#52606d", linewidth=0.8, zorder=3)
    panel.axes.add_collection(borders, autolim=False)
    panel.add_tooltips(centres[:, 0], centres[:, 1], groups["tooltip"].agg("\n".join))
    for centre, (_, rows) in zip(centres, groups, strict=True):
        style = "emphasised" if rows["is_emphasised"].any() else ""
        panel.labels.append(Annotation(centre[0], centre[1], ", ".join(rows["area"]), style))
