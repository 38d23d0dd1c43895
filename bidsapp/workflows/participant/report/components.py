"""A run's independent components, with the reason for each label."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bidsapp.core.space import NOT_FOUND, Voxels, gather_values
from bidsapp.denoise.aroma import FEATURES, HYPERPLANE, MAX_CSF_FRACTION, MAX_HIGH_FREQUENCY
from bidsapp.io import files, images
from bidsapp.io.tables import read_output_table
from bidsapp.io.template import is_mni152_space
from bidsapp.reports.drawing import BLUE, GREY, ORANGE, compute_colour_limit, render_overlay
from bidsapp.reports.section import PAGE_WIDTH, Section
from bidsapp.reports.views import View, create_view
from bidsapp.workflows.participant.outputs import AROMA_METRICS, ICA_COMPONENTS, ICA_MIXING
from bidsapp.workflows.participant.records import ProcessedRun

_COLOURS = {"signal": BLUE, "noise": ORANGE}
_REASONS = {
    "motion_edge": "lies beyond the line of motion correlation and edge fraction",
    "high_frequency": f"has a high-frequency content over {MAX_HIGH_FREQUENCY}",
    "csf": f"has a CSF fraction over {MAX_CSF_FRACTION}",
    "edited": "was given this label in the edited table",
}
_FEATURE_NAMES = ("Motion correlation", "Edge fraction", "High-frequency content", "CSF fraction")
_HEIGHT, _DPI = 1.3, 130


def add_components(section: Section, run: ProcessedRun) -> None:
    """Add to ``section`` the AROMA features of ``run``, and a figure for each component."""
    metrics = read_output_table(table_path := run.get_path(AROMA_METRICS))
    section.add_heading("Independent components")
    section.add_text(
        f"{(metrics['label'] == 'noise').sum()} of {len(metrics)} are noise, and were removed. To "
        f"overrule a label, edit {table_path.name} and run the participant level again."
    )
    if metrics["edge_fraction"].isna().all():
        section.add_text(
            "Without a volume, only high frequencies could mark noise.", is_warning=True
        )
    _draw_features(section, metrics)
    rows = zip(metrics.itertuples(), _draw_components(section, run, metrics), strict=True)
    cards = [_build_card(row) | {"path": section.format_link(path)} for row, path in rows]
    section.add_block("components", components=cards, size=[PAGE_WIDTH, _HEIGHT])


def _build_card(row: Any) -> dict[str, Any]:
    reasons = [_REASONS[name] for name in row.reason.split("+")] if pd.notna(row.reason) else []
    values = (getattr(row, name) for name in FEATURES)
    features = zip(("motion", "edge", "high frequency", "CSF"), values, strict=True)
    return {
        "number": row.component,
        "label": row.label,
        "reason": f"It {', and '.join(reasons) or 'meets no criterion for noise'}.",
        "features": " · ".join(f"{name} {x:.2f}" for name, x in features if np.isfinite(x)),
    }


def _draw_features(section: Section, metrics: pd.DataFrame) -> None:
    caption = "A component in either shaded area is noise (orange). The others are signal (blue)."
    colours, (offset, motion_weight, edge_weight) = metrics["label"].map(_COLOURS), HYPERPLANE
    boundaries = (
        ([0.0, 1.0], [-offset / edge_weight, -(offset + motion_weight) / edge_weight]),
        ([0, MAX_HIGH_FREQUENCY, MAX_HIGH_FREQUENCY, 1], [MAX_CSF_FRACTION] * 2 + [0] * 2),
    )
    with section.add_figure("features", caption, 2.7, 7.0) as figure:
        for index, boundary in zip((0, 2), boundaries, strict=True):
            axes = figure.add_axes((0.09 + index / 4, 0.17, 0.38, 0.8), xlim=(0, 1), ylim=(0, 1))
            axes.fill_between(*boundary, 1, color=ORANGE, alpha=0.1, linewidth=0)
            x, y = (metrics[name].fillna(0) for name in FEATURES[index : index + 2])
            axes.scatter(x, y, s=16, c=colours, alpha=0.8, linewidths=0, clip_on=False)
            axes.set(xlabel=_FEATURE_NAMES[index], ylabel=_FEATURE_NAMES[index + 1])
            axes.set(xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])


def _draw_components(section: Section, run: ProcessedRun, metrics: pd.DataFrame) -> Iterator[Path]:
    view, maps = _read_displayed_maps(run)
    mixing = read_output_table(run.get_path(ICA_MIXING)).to_numpy(float)
    renderer = _ComponentRenderer(view, len(mixing), run.metadata.repetition_time)
    for row, values, time_course in zip(metrics.itertuples(), maps, mixing.T, strict=True):
        overlay = render_overlay(view, values, compute_colour_limit(values))
        image = renderer.draw_component(overlay, time_course, _COLOURS[row.label])
        path = section.register_figure(f"ic{row.component:03d}", ".png")
        with files.write_atomically(path) as stream:
            image.save(stream, "png", compress_level=1, dpi=(_DPI, _DPI))
        yield path


def _read_displayed_maps(run: ProcessedRun) -> tuple[View, np.ndarray]:
    """Return a view, and the component maps of ``run``. Only the displayed voxels are read."""
    path, space_name = run.get_path(ICA_COMPONENTS), run.metadata.preprocessing.space
    is_mni = is_mni152_space(space_name) or space_name == "fsLR"  # A CIFTI run's volume is in MNI.
    view = create_view(space := images.read_space(path), is_mni)
    if isinstance(space, Voxels):
        is_displayed = np.zeros(space.size, bool)
        is_displayed[view.index[view.index != NOT_FOUND]] = True
        view = replace(view, index=gather_values(is_displayed.cumsum() - 1, view.index, NOT_FOUND))
        space = space.select_locations(is_displayed)
    return view, images.read_values(path, space)


class _ComponentRenderer:
    """Draws a map, a time course and a spectrum. The axes are slow to draw, so they are cached."""

    def __init__(self, view: View, n_volumes: int, repetition_time: float) -> None:
        from matplotlib.backends.backend_agg import FigureCanvasAgg
        from matplotlib.figure import Figure

        self._canvas = FigureCanvasAgg(figure := Figure((PAGE_WIDTH, _HEIGHT), _DPI))
        size = np.array(view.index.shape[::-1])
        scale = min(0.6 * PAGE_WIDTH * _DPI / size[0], 0.82 * _HEIGHT * _DPI / size[1])
        self._map_size = tuple((scale * size).astype(int).tolist())
        self._top = int(0.84 * _HEIGHT * _DPI) - self._map_size[1]
        for x, text in view.labels:
            figure.text(scale * x / _DPI / PAGE_WIDTH, 0.04, text, ha="center", size=7, color=GREY)
        times = repetition_time * np.arange(n_volumes)
        frequencies = np.fft.rfftfreq(n_volumes, repetition_time)[1:]
        self._lines = []
        for left, width, points, limits, name in (
            (0.615, 0.22, times, (-5, 5), "Time course (s)"),
            (0.855, 0.13, frequencies, (0, 1.05), "Spectrum (Hz)"),
        ):
            axes = figure.add_axes((left, 0.17, width, 0.66), xlim=(0, points[-1]), ylim=limits)
            axes.set_title(name, size=7)
            axes.set_yticks([])
            axes.tick_params(labelsize=7)
            self._lines += axes.plot(points, 0 * points, linewidth=0.6, animated=True)
        self._canvas.draw()
        self._background = self._canvas.copy_from_bbox(figure.bbox)

    def draw_component(self, overlay: np.ndarray, time_course: np.ndarray, colour: str) -> Any:
        """Return a PIL image of the map ``overlay`` and of ``time_course``, drawn in ``colour``."""
        from PIL import Image

        spectrum = np.abs(np.fft.rfft(time_course))[1:]
        curves = time_course * min(1, 5 / np.abs(time_course).max()), spectrum / spectrum.max()
        self._canvas.restore_region(self._background)
        for line, curve in zip(self._lines, curves, strict=True):
            line.set(ydata=curve, color=colour)
            self._canvas.figure.draw_artist(line)
        image = Image.fromarray(np.asarray(self._canvas.buffer_rgba())).convert("RGB")
        brain = Image.fromarray(overlay).resize(self._map_size, Image.Resampling.NEAREST)
        image.paste(brain, (0, self._top))
        return image
