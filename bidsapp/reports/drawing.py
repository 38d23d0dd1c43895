"""Drawing helpers that several figures share: map overlays, colours and axes."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bidsapp.reports.section import PAGE_WIDTH, Section
from bidsapp.reports.views import View

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

BLUE, ORANGE, GREY = "#0b5cad", "#c2410c", "#8a94a3"
OVERLAP_COLOURS = {"Observed": "#e08a00", "Predicted": "#2563eb", "Both": "#15803d"}

_LEFT_MARGIN, _RIGHT_MARGIN, _TOP_MARGIN = 1.25, 0.85, 0.25  # In inches.
_MAX_ROW_HEIGHT = 1.5


def sample_colormap(colormap: str, fractions: np.ndarray) -> np.ndarray:
    """Return RGB in [0, 1], ``(..., 3)``, at ``fractions`` in [0, 1] of the named ``colormap``."""
    from matplotlib import colormaps

    return colormaps[colormap](fractions)[..., :3]


def _parse_hex_colour(colour: str) -> np.ndarray:
    return np.array(list(bytes.fromhex(colour[1:]))) / 255


def compute_colour_limit(values: np.ndarray) -> float:
    """Return a colour limit that is robust to outliers in ``values``.

    It is the 99.5th percentile of the finite, non-zero magnitudes, or 1 if there are none.
    """
    magnitudes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(np.percentile(magnitudes, 99.5)) if len(magnitudes) else 1.0


def render_overlay(view: View, values: np.ndarray, limit: float) -> np.ndarray:
    """Return a uint8 RGB image of ``(locations,)`` ``values`` over the anatomy of ``view``.

    Positive values are red and negative ones blue. They saturate at ``limit``, and become
    transparent towards zero.
    """
    fractions = np.nan_to_num(view.render_values(values) / limit).clip(-1, 1)
    opacity = (3 * np.abs(fractions)).clip(max=1)
    return _blend_with_anatomy(view, _get_diverging_colours(fractions), opacity)


def render_overlap(view: View, observed: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Return a uint8 RGB image of two masks in ``OVERLAP_COLOURS`` over the anatomy of ``view``.

    ``observed`` and ``predicted`` are boolean, ``(locations,)``.
    """
    codes = np.nan_to_num(view.render_values(observed + 2 * predicted)).astype(int)
    colours = np.array([np.ones(3), *map(_parse_hex_colour, OVERLAP_COLOURS.values())])
    return _blend_with_anatomy(view, colours[codes], codes > 0)


def _get_diverging_colours(fractions: np.ndarray) -> np.ndarray:
    return sample_colormap("RdBu_r", 0.5 + fractions / 2)


def _blend_with_anatomy(view: View, colours: np.ndarray, opacity: np.ndarray) -> np.ndarray:
    anatomy = np.nan_to_num(view.shade, nan=1)[..., None]
    return (255 * (anatomy + opacity[..., None] * (colours - anatomy))).round().astype(np.uint8)


class ColourScale(NamedTuple):
    """A colour bar from ``low`` to ``high``. ``key`` maps further legend labels to colours."""

    low: float
    high: float
    key: Mapping[str, str] = {}

    @classmethod
    def from_maps(cls, maps: Collection[np.ndarray]) -> ColourScale:
        """Return a common scale for ``maps``: symmetric if any is negative, else from zero."""
        limit = max(map(compute_colour_limit, maps))
        is_signed = any((values < 0).any() for values in maps)
        return cls(-limit if is_signed else 0, limit)


def draw_maps(
    section: Section,
    name: str,
    caption: str,
    view: View,
    rows: Mapping[str, np.ndarray],
    scale: ColourScale | Mapping[str, ColourScale],
    **entities: str,
) -> None:
    """Add a figure of vertically stacked overlays with a common ``scale`` to ``section``.

    Several scales are given by the label of the first row that each applies to.
    ``rows`` maps each label to an image rendered on ``view``. ``name`` and ``entities`` form the
    file name, and ``caption`` is shown on the page.
    """
    n_rows, n_columns = view.index.shape
    pixel_size = min(
        (PAGE_WIDTH - _LEFT_MARGIN - _RIGHT_MARGIN) / n_columns, _MAX_ROW_HEIGHT / n_rows
    )
    right = _LEFT_MARGIN + pixel_size * n_columns
    bottom = _TOP_MARGIN + pixel_size * n_rows * len(rows)
    width, height = right + _RIGHT_MARGIN, bottom + 0.1
    with section.add_figure(name, caption, height, width, **entities) as figure:
        axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0), autoscale_on=False)
        axes.set_axis_off()
        image = np.vstack(list(rows.values()))
        axes.imshow(image, extent=(_LEFT_MARGIN, right, bottom, _TOP_MARGIN))
        for centre, text in view.labels:
            x = _LEFT_MARGIN + pixel_size * centre
            axes.text(x, _TOP_MARGIN / 2, text, ha="center", va="center", size=8)
        for index, text in enumerate(rows):
            y = _TOP_MARGIN + pixel_size * n_rows * (index + 0.5)
            axes.text(_LEFT_MARGIN - 0.08, y, truncate_text(text, 18), ha="right", va="center")
        scales = {next(iter(rows)): scale} if isinstance(scale, ColourScale) else scale
        tops = [_TOP_MARGIN + pixel_size * n_rows * list(rows).index(label) for label in scales]
        ends = [top - 0.15 for top in tops[1:]]
        for row_scale, top, end in zip(scales.values(), tops, [*ends, bottom], strict=True):
            _draw_scale(axes, row_scale, right + 0.08, top, end)


def _draw_scale(axes: Axes, scale: ColourScale, left: float, top: float, bottom: float) -> None:
    end = min(bottom - 0.17 * len(scale.key) - 0.1 * bool(scale.key), top + 1)
    colours = _get_diverging_colours(np.linspace(1, scale.low / scale.high, 64)[:, None])
    axes.imshow(colours, extent=(left, left + 0.1, end, top))
    for y, value in (top, scale.high), (end, scale.low):
        axes.text(left + 0.13, y, f"{value:.3g}", va="center", size=8)
    for index, (text, colour) in enumerate(scale.key.items()):
        axes.text(left, bottom - 0.17 * index, f"■ {text}", color=colour, size=8)


def truncate_text(text: str, max_length: int = 24) -> str:
    """Shorten each line of ``text`` to ``max_length`` characters.

    The ellipsis replaces the middle, as names often differ at their ends.
    """
    half = (max_length - 1) // 2
    return "\n".join(
        line if len(line) <= max_length else f"{line[:half]}…{line[-half:]}"
        for line in text.split("\n")
    )


def add_panels(figure: Figure, n_panels: int, n_columns: int | None = None) -> list[Axes]:
    """Add and return ``n_panels`` axes to ``figure``, in a constrained layout.

    A row has ``n_columns`` axes, or all of them if that is None.
    """
    figure.set_layout_engine("constrained")
    n_columns = min(n_panels, n_columns or n_panels)
    n_rows = -(-n_panels // n_columns)
    return [figure.add_subplot(n_rows, n_columns, index + 1) for index in range(n_panels)]


def draw_matrix(
    axes: Axes,
    values: np.ndarray,
    row_names: Sequence[str],
    column_names: Sequence[str],
    **style: Any,
) -> Any:
    """Draw 2D ``values`` on ``axes`` as a heat map, and return the image.

    ``row_names`` and ``column_names`` are shown for up to 30 entries, and the numbers for up to 12
    rows and columns. ``style`` is passed to ``imshow``.
    """
    image = axes.imshow(values, **style)
    for axis, names in (axes.yaxis, row_names), (axes.xaxis, column_names):
        labels = [truncate_text(name, 18) for name in names] if len(names) <= 30 else []
        axis.set_ticks(range(len(labels)), labels, size=8)
    axes.tick_params(axis="x", labelrotation=90)
    for (row, column), value in np.ndenumerate(values) if max(values.shape) <= 12 else ():
        if np.isfinite(value):
            colour = "white" if np.mean(image.to_rgba(value)[:3]) < 0.55 else "black"
            axes.text(column, row, f"{value:.2f}", ha="center", va="center", size=7, color=colour)
    return image
