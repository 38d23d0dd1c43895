"""Task maps from rest: scores by contrast, subject-by-subject matrices, curves and an example."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bidsapp.activation.comparison import BASELINE
from bidsapp.derivative_jobs import read_single_table
from bidsapp.engine.job_records import JobRecord, filter_by_output, list_paths
from bidsapp.io.tables import read_output_table
from bidsapp.reports.drawing import BLUE, GREY, add_panels, draw_matrix
from bidsapp.reports.section import Section
from bidsapp.workflows.activation import outputs
from bidsapp.workflows.activation.report import task_maps
from bidsapp.workflows.participant.outputs import OBSERVED_MAP, QUALITY

_MAX_FOLDS = 5
_X_AXES = {"subjects": ("n_training", "Training subjects"), "averaged": ("n_averaged", "Members")}
"""The column and the label of each curve's horizontal axis."""


def build_section(section: Section, sources: Sequence[JobRecord]) -> None:
    """Add to ``section`` the held-out scores in ``sources``, and the median subject's maps."""
    metrics = read_single_table(sources, outputs.ACTIVATION_METRICS)
    assert metrics is not None
    methods = list(dict.fromkeys(metrics["model"]))
    by_subject = metrics.pivot_table("correlation", "subject", "model").dropna()
    if by_subject.empty:
        return
    _draw_gains(section, by_subject[methods])
    section.add_heading("Held-out correlation for each contrast")
    by_contrast = metrics.pivot_table("correlation", ["task", "contrast"], "model")[methods]
    section.add_table(by_contrast.reset_index(), dict.fromkeys(methods, 3))
    section.add_heading("Subject by subject")
    for path in list_paths(sources, outputs.ACTIVATION_MATRICES)[:_MAX_FOLDS]:
        _draw_matrices(section, path)
    if (curves := read_single_table(sources, outputs.ACTIVATION_CURVES)) is not None:
        _draw_curves(section, curves)
    subject = by_subject[methods[0]].sort_values(kind="stable").index[(len(by_subject) - 1) // 2]
    section.add_heading(f"Maps of {subject}")
    section.add_text(f"This held-out subject has the median correlation for {methods[0]}.")
    records = filter_by_output(sources, OBSERVED_MAP, outputs.PREDICTED_MAP, outputs.ALIGNED_MAPS)
    records = [r for r in records if Path(r.outputs[0].path).name.startswith(f"{subject}_")]
    records = [r for r in records if r.cache_key.fields.get("model") in (None, *methods)]
    task_maps.add_maps(section, [*filter_by_output(sources, QUALITY, outputs.BASIS), *records])


def _draw_gains(section: Section, by_subject: pd.DataFrame) -> None:
    models = [name for name in by_subject if name != BASELINE]
    caption = (
        "A point for each held-out subject: the correlation with their observed maps, averaged "
        "over contrasts. Above the line, the model is closer than the average training map."
    )
    margin = 0.01 + 0.1 * np.ptp(by_subject.to_numpy())
    limits = by_subject.min(axis=None) - margin, by_subject.max(axis=None) + margin
    with section.add_figure("gains", caption, 2.8, min(10, 3.1 * len(models))) as figure:
        for axes, model in zip(add_panels(figure, len(models)), models, strict=True):
            axes.plot(limits, limits, color=GREY, linewidth=0.8)
            axes.scatter(by_subject[BASELINE], by_subject[model], s=14, color=BLUE, alpha=0.7, lw=0)
            axes.set(title=model, xlabel="Average map", ylabel="Model", xlim=limits, ylim=limits)


def _draw_matrices(section: Section, path: Path) -> None:
    table, fold = read_output_table(path), path.parent.name.partition("fold-")[2]
    subjects = list(dict.fromkeys(table["subject"]))
    if len(subjects) < 2:
        return section.add_text("This needs two subjects who are held out together.")
    means = table.groupby(["model", "scale", "subject"], sort=False)[subjects].mean()
    panels = list(means.groupby(["model", "scale"], sort=False))
    caption = (f"Fold {fold}. " if fold else "") + (
        "Correlations of observed (rows) with predicted maps (columns), averaged over contrasts. "
        "A bright diagonal means that predictions are individual. Normalised is z-scored by "
        "column, then by row."
    )
    entities = {"fold": fold} if fold else {}
    with section.add_figure("subjects", caption, 3.6 * len(panels) / 2, 8.4, **entities) as figure:
        for axes, (key, rows) in zip(add_panels(figure, len(panels), 2), panels, strict=True):
            values = rows.droplevel(["model", "scale"]).loc[subjects].to_numpy(float)
            figure.colorbar(draw_matrix(axes, values, subjects, subjects, cmap="viridis"))
            axes.set_title(", ".join(key))


def _draw_curves(section: Section, curves: pd.DataFrame) -> None:
    section.add_heading("Learning curves")
    panels = list(curves.groupby("curve", sort=False))
    caption = "The mean held-out correlation. The dashed line is the same subjects' average map."
    with section.add_figure("curves", caption, 2.8, 4.5 * len(panels)) as figure:
        for axes, (curve, table) in zip(add_panels(figure, len(panels)), panels, strict=True):
            column, title = _X_AXES[curve]
            for model, rows in table.groupby("model", sort=False):
                axes.plot(rows.groupby(column)["correlation"].mean(), "o-", label=model)
            axes.plot(table.groupby(column)[f"{BASELINE}_correlation"].mean(), "--", color=GREY)
            axes.set(xlabel=title, ylabel="Correlation")
            axes.legend()
