"""The group report's section on run quality, and on residual motion in connectivity (QC-FC)."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from scipy import stats
from scipy.spatial.distance import pdist

from bidsapp.core.arrays import RunningMean
from bidsapp.core.grouping import group_by_key
from bidsapp.derivative_jobs import read_single_table
from bidsapp.engine.job_records import JobRecord, decode_records
from bidsapp.io.derivatives import read_relation_table
from bidsapp.reports.drawing import BLUE, GREY, ORANGE, add_panels
from bidsapp.reports.section import Section
from bidsapp.workflows.cohort.outputs import EXCLUDED, GROUP_QUALITY
from bidsapp.workflows.participant.outputs import CORRELATION, QUALITY
from bidsapp.workflows.participant.records import ProcessedRun, ProcessMetadata
from bidsapp.workflows.participant.report import quality_table
from bidsapp.workflows.participant.report.viewer import add_parcel_centroids

_MIN_SUBJECTS = 5

type _RunMotion = tuple[ProcessedRun, float]
"""A run and its mean framewise displacement in mm."""


def build_section(section: Section, records: Sequence[JobRecord]) -> None:
    """Add the quality, exclusions and QC-FC of the runs in ``records`` to ``section``.

    Also writes the group's quality table.
    """
    runs = decode_records(records, QUALITY, ProcessMetadata)
    table = quality_table.build_table(runs, flag_outliers=True)
    section.job.write_output(GROUP_QUALITY, table)
    counts = f"{table['flags'].count()} of {len(table)} runs, from {table['subject'].nunique()}"
    section.add_text(f"{counts} subjects, are flagged. {quality_table.FLAG_RULE}")
    flagged_first = table.sort_values("flags", key=pd.isna, kind="stable")
    quality_table.add_table(section, flagged_first, list(flagged_first["subject"] + ".html"))
    if (excluded := read_single_table(records, EXCLUDED)) is not None and len(excluded):
        section.add_heading("Left out of the analyses")
        section.add_table(excluded.rename(columns=str.capitalize))
    section.add_heading("Motion and connectivity")
    motions = zip(runs, table["mean_fd"], strict=True)
    pairs = [(run, fd) for run, fd in motions if np.isfinite(fd) and run.get_paths(CORRELATION)]
    if not pairs:
        section.add_text("The input has no motion estimates.")
    for task, task_pairs in _group_by_entity(pairs, "task").items():
        _add_qcfc(section, task, task_pairs)


def compute_qcfc(subjects: Iterable[tuple[float, np.ndarray]]) -> np.ndarray:
    """Return each edge's Pearson correlation with motion across ``subjects``, in one pass.

    A subject is a mean displacement and ``(edges,)`` values, NaN where missing. The result is NaN
    for an edge with fewer than five subjects or no variance.
    """
    sums = np.zeros((6, 1))
    for motion, edges in subjects:
        is_finite = np.isfinite(edges)
        x, y = is_finite * motion, np.where(is_finite, edges, 0)
        sums = sums + np.array([is_finite, x, y, x * x, y * y, x * y])
    n, x, y, xx, yy, xy = sums
    variances = (n * xx - x**2) * (n * yy - y**2)
    is_defined = (n >= _MIN_SUBJECTS) & (variances > 1e-18)
    return (n * xy - x * y) / np.sqrt(np.where(is_defined, variances, np.nan))


def _group_by_entity(pairs: Sequence[_RunMotion], entity: str) -> dict[str, list[_RunMotion]]:
    return group_by_key(pairs, lambda pair: pair[0].metadata.entities[entity])


def _add_qcfc(section: Section, task: str, pairs: Sequence[_RunMotion]) -> None:
    by_subject, prefix = _group_by_entity(pairs, "sub").values(), f"Task {task}:"
    if len({repr(run.metadata.preprocessing) for run, _ in pairs}) > 1:
        return section.add_text(f"{prefix} its runs have different settings.", is_warning=True)
    if (n := len(by_subject)) < _MIN_SUBJECTS:
        return section.add_text(f"{prefix} this needs {_MIN_SUBJECTS} subjects, and there are {n}.")
    correlations = compute_qcfc(map(_compute_subject_means, by_subject))
    if not (is_finite := np.isfinite(correlations)).any():
        return section.add_text(f"{prefix} motion does not vary between the subjects.")
    correlations, null = correlations[is_finite], stats.beta(n / 2 - 1, n / 2 - 1, loc=-1, scale=2)
    caption = (
        f"{prefix} each edge's correlation with mean displacement, over {n} subjects (QC-FC). "
        f"The median |r| is {np.median(np.abs(correlations)):.3f}, where chance gives "
        f"{null.ppf(0.75):.3f}. {np.mean(np.abs(correlations) > null.ppf(0.975)):.1%} of the "
        "edges have p < 0.05, where chance gives 5%."
    )
    first_run = pairs[0][0]
    parcels = read_relation_table(first_run.get_path(CORRELATION))[1]
    centroids = add_parcel_centroids(parcels, first_run).coordinates
    width = 4.5 if centroids is None else 9
    with section.add_figure("motion", caption, 2.8, width, task=task) as figure:
        axes, *other_axes = add_panels(figure, 1 + (centroids is not None))
        limit = min(1, max(np.abs(correlations).max(), null.ppf(0.999)))
        bins = np.linspace(-limit, limit, 61)
        axes.hist(correlations, bins.tolist(), density=True, color=GREY, label="Edges")
        axes.plot(bins, null.pdf(bins), color=ORANGE, label="Chance")
        axes.set(xlabel="Correlation with motion", ylabel="Density")
        axes.legend()
        if centroids is not None:
            axes, distances = other_axes[0], pd.Series(pdist(centroids)[is_finite])
            binned = pd.DataFrame({"mm": distances, "r": correlations}).groupby(distances // 15)
            axes.hexbin(distances, correlations, gridsize=45, cmap="Greys", mincnt=1, lw=0)
            axes.plot(*binned.mean().to_numpy().T, color=BLUE)
            axes.set(xlabel="Distance between parcels (mm)", ylabel="Correlation with motion")


def _compute_subject_means(pairs: Sequence[_RunMotion]) -> tuple[float, np.ndarray]:
    """Return the displacement and the ``(edges,)`` correlations, averaged over the runs."""
    mean = RunningMean()
    for run, _ in pairs:
        matrix = read_relation_table(run.get_path(CORRELATION))[0]
        mean.add(matrix[np.triu_indices(len(matrix), 1)])
    return float(np.mean([motion for _, motion in pairs])), mean.get_mean()
