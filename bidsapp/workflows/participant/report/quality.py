"""A subject's runs: motion, carpets, components, coverage and degrees of freedom."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bidsapp.engine.job_records import JobRecord, decode_records
from bidsapp.errors import format_list
from bidsapp.io import files
from bidsapp.io.derivatives import read_relation_table
from bidsapp.io.tables import read_output_table
from bidsapp.reports.drawing import BLUE, GREY, ORANGE
from bidsapp.reports.section import Section
from bidsapp.states.labels import encode_run_lengths
from bidsapp.workflows.participant.outputs import AROMA_METRICS, CARPET, CORRELATION, QUALITY
from bidsapp.workflows.participant.records import ProcessedRun, ProcessMetadata
from bidsapp.workflows.participant.report import components, quality_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CARPET_TITLES = {
    "input": "Before denoising",
    "broadband": "After denoising: broadband, as z-maps and most models take it",
    "cleaned": "After denoising: cleaned, as the connectivity takes it",
}
_DOF_LABELS = {
    "dof_censored": "Censored",
    "dof_filter": "Filter or trend",
    "dof_confounds": "Confounds",
    "dof_aggressive_components": "Aggressive ICA",
    "dof_left": "Left",
}


def build_summary_section(section: Section, records: Sequence[JobRecord]) -> None:
    """Write into ``section`` the input type and the quality table of the runs in ``records``."""
    if not (runs := decode_records(records, QUALITY, ProcessMetadata)):
        return section.add_text("No run has finished.")
    preprocessing = runs[0].metadata.preprocessing
    source = " in ".join(filter(None, [preprocessing.input_type, preprocessing.space]))
    section.add_text(f"Finished runs: {len(runs)}, from {source}. Atlas: {preprocessing.atlas}.")
    quality_table.add_table(section, quality_table.build_table(runs, flag_outliers=False))


def build_run_section(section: Section, records: Sequence[JobRecord]) -> None:
    """Write into ``section`` the quality figures of the single run in ``records``."""
    (run,) = decode_records(records, QUALITY, ProcessMetadata)
    for error in run.output_errors:
        section.add_text(error, is_warning=True)
    if paths := run.get_paths(CARPET):
        arrays = files.read_arrays(paths[0])
        _draw_carpets(section, arrays, run.metadata.preprocessing.fd_thresh)
        _draw_parcels(section, run, arrays)
    else:
        section.add_text("For this run's carpet and coverage, run the participant level again.")
    if run.get_paths(AROMA_METRICS):
        components.add_components(section, run)


def _draw_carpets(section: Section, arrays: Mapping[str, np.ndarray], max_fd: float | None) -> None:
    names, times = [name for name in _CARPET_TITLES if name in arrays], arrays["times"]
    has_motion, margin = "displacement" in arrays, (times[1] - times[0]) / 2
    heights, span = [0.6] * has_motion + [1.0] * len(names), (times[0] - margin, times[-1] + margin)
    height = 0.6 + 1.55 * sum(heights)
    caption = (
        f"Each row is one of {len(arrays['groups'])} locations, from -2.5 to 2.5 of its own SDs. "
        "Motion and breathing show as vertical bands, which denoising should weaken."
    ) + " Censored volumes are orange." * (not arrays["kept"].all())
    with section.add_figure("carpet", caption, height) as figure:
        figure.subplots_adjust(0.09, 0.45 / height, 0.99, 1 - 0.25 / height, hspace=0.25)
        grid = figure.add_gridspec(len(heights), height_ratios=heights)
        all_axes = [figure.add_subplot(grid[row], xlim=span) for row in range(len(heights))]
        if has_motion:
            _draw_motion(all_axes[0], times, arrays["displacement"], max_fd)
        starts, lengths = encode_run_lengths(arrays["groups"])
        for name, axes in zip(names, all_axes[has_motion:], strict=True):
            values = arrays[name].T.astype(np.float32)
            axes.imshow(values, "gray", vmin=-2.5, vmax=2.5, extent=(*span, len(values), 0))
            axes.set(title=_CARPET_TITLES[name], facecolor=ORANGE)
            axes.set_yticks(starts + lengths / 2, arrays["groups"][starts], size=8)
            axes.hlines(starts[1:], *span, BLUE, linewidth=0.8)
        for axes in all_axes[:-1]:
            axes.set_xticks([])
        all_axes[-1].set_xlabel("Time (s)")


def _draw_motion(axes: Axes, times: np.ndarray, fd: np.ndarray, max_fd: float | None) -> None:
    axes.plot(times, fd, color=BLUE, linewidth=0.8)
    axes.set(title="Framewise displacement", ylabel="mm", ylim=(0, max(0.55, 1.05 * fd.max())))
    axes.locator_params("y", nbins=3)
    if max_fd:
        axes.axhline(max_fd, color=ORANGE, linewidth=0.8, linestyle="--")


def _draw_parcels(section: Section, run: ProcessedRun, arrays: Mapping[str, np.ndarray]) -> None:
    quality, coverage = read_output_table(run.get_path(QUALITY)).iloc[0], arrays["coverage"]
    min_coverage = run.metadata.preprocessing.min_coverage or 0
    uncovered = arrays["parcels"][(coverage < min_coverage) | (coverage == 0)]
    caption = f"Parcels without a time series: {format_list(uncovered, 30)}. " + (
        f"Of {quality['dof_volumes']:.0f} volumes, {quality['dof_left']:.0f} degrees of freedom "
        "are left. Non-aggressive ICA is not charged."
        if pd.notna(quality["dof_left"])
        else "The input was filtered already, so its degrees of freedom are not known."
    )
    with section.add_figure("coverage", caption, 2.7) as figure:
        axes = figure.add_axes((0.06, 0.18, 0.3, 0.72), ylim=(0, 1.02), xlim=(0, len(coverage)))
        edges = np.arange(len(coverage) + 1)
        axes.fill_between(edges, [*coverage, 0], step="post", color=GREY, lw=0)
        axes.axhline(min_coverage, color=ORANGE, linewidth=0.8, linestyle="--")
        axes.set(title="Atlas coverage", xlabel="Parcel", yticks=[0, 0.5, 1])
        _draw_degrees_of_freedom(figure.add_axes((0.49, 0.18, 0.18, 0.72)), quality)
        for path in run.get_paths(CORRELATION):
            axes = figure.add_axes((0.73, 0.18, 0.195, 0.72), xticks=[], yticks=[], xlabel="Parcel")
            image = axes.imshow(read_relation_table(path)[0], "RdBu_r", vmin=-1, vmax=1)
            axes.set_title("Correlation")
            figure.colorbar(image, figure.add_axes((0.935, 0.18, 0.012, 0.72)), ticks=[-1, 0, 1])


def _draw_degrees_of_freedom(axes: Axes, quality: pd.Series) -> None:
    counts = quality[list(_DOF_LABELS)].to_numpy(float)
    bars = axes.barh(range(len(counts)), np.nan_to_num(counts).clip(0), color=[GREY] * 4 + [BLUE])
    axes.bar_label(bars, ["n/a" if np.isnan(n) else f"{n:.0f}" for n in counts], padding=3)
    axes.set(title="Degrees of freedom", xticks=[], xlim=(0, quality["dof_volumes"]))
    axes.set_yticks(range(len(counts)), list(_DOF_LABELS.values()))
    axes.invert_yaxis()
