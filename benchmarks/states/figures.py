"""Figures of the paper's experiments: a column for each experiment, and a row for each score."""

from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bidsapp.registry import STATE_MODELS

_STYLES = {
    name: {"color": f"C{i}", "linewidth": 2.2 if i < 3 else 1, "marker": "o", "markersize": 3}
    for i, name in enumerate(STATE_MODELS)
} | {"equal_cut": {"color": "k", "linestyle": "--"}, "time_only": {"color": "k", "linestyle": ":"}}
_SCORES = {"purity": "Purity", "accuracy": "Accuracy"}


def draw_figures(results: pd.DataFrame, output_directory: Path) -> None:
    """Write one figure for each study in ``results`` to ``output_directory``."""
    for study, rows in results.groupby(results.experiment.str.split(":").str[0].to_numpy()):
        experiments = list(rows.groupby("experiment", sort=False))
        figure = Figure((3.2 * len(experiments) + 1.4, 6), layout="constrained")
        grid = figure.subplots(len(_SCORES), len(experiments), sharex="col", sharey=True)
        for column, (experiment, subset) in zip(grid.T, experiments, strict=True):
            column[0].set_title(experiment)
            for axes, score in zip(column, _SCORES, strict=True):
                _draw_panel(axes, subset, score)
        lines = {line.get_label(): line for axes in grid[0] for line in axes.containers}
        figure.legend([lines[name] for name in _STYLES], _STYLES, loc="outside right center")
        figure.savefig(output_directory / f"{study}.png", dpi=90)


def _draw_panel(axes: Axes, rows: pd.DataFrame, score: str) -> None:
    """Draw the means over subjects, with their standard errors."""
    subjects = rows.groupby(["model", "level", "subject"], sort=False)[score].mean()
    summary = subjects.groupby(["model", "level"], sort=False).agg(["mean", "sem"])
    for name in summary.index.unique("model").intersection(list(_STYLES)):
        subset = summary.loc[name]
        axes.errorbar(subset.index, subset["mean"], subset["sem"], label=name, **_STYLES[name])
    axes.set(ylim=(0, 1.02), ylabel=_SCORES[score])
    axes.label_outer()
    axes.grid(alpha=0.3)
    if len(max(rows.level, key=len)) > 5:
        for label in axes.get_xticklabels():
            label.set(rotation=35, horizontalalignment="right", rotation_mode="anchor")
