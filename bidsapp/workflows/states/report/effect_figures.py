"""Figures of one test of an effect: every subject's measures, and the transition probabilities."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bidsapp.reports.drawing import (
    BLUE,
    GREY,
    add_panels,
    compute_colour_limit,
    draw_matrix,
    sample_colormap,
    truncate_text,
)
from bidsapp.reports.section import PAGE_WIDTH, Section
from bidsapp.reports.verdicts import ALPHA
from bidsapp.states.inference.design import WITHIN_SUBJECT_EFFECTS
from bidsapp.states.inference.measures import STATE_MEASURES, TRANSITION_PROBABILITY
from bidsapp.workflows.states.records import EffectDescription
from bidsapp.workflows.states.report.measures import MEASURES

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_VECTOR_POINTS = 200  # Panels with more are rasterised, which keeps the files small.
_MAX_DIFFERENCES = 6


def draw_effect(
    section: Section, test: EffectDescription, rows: pd.DataFrame, values: pd.DataFrame, label: str
) -> None:
    """Add to ``section`` the figures of ``test``, whose files are told apart by ``label``.

    ``rows`` are its rows of ``DYNAMICS_TESTS``, and ``values`` those of ``DYNAMICS_SUBJECTS``.
    """
    states = list(values["state"][values["measure"] == "occupancy"].unique())
    _draw_subjects(section, test, rows, values, states, label)
    _draw_transitions(section, test, rows[rows["measure"] == TRANSITION_PROBABILITY], states, label)


def _list_level_means(test: EffectDescription, rows: pd.DataFrame) -> pd.DataFrame:
    """Return the pooled measures by ``level``, each from the term with the most subjects."""
    parts = [
        rows.assign(level=[test.levels[term][index] for term in rows["term"]], mean=rows[column])
        for index, column in enumerate(["mean_reference", "mean"])
    ]
    means = pd.concat(parts).sort_values("n", ascending=False, kind="stable")
    return means.drop_duplicates(["level", "measure", "state"]).sort_values("level", kind="stable")


def _draw_subjects(
    section: Section,
    test: EffectDescription,
    rows: pd.DataFrame,
    values: pd.DataFrame,
    states: list[str],
    label: str,
) -> None:
    is_paired, has_levels = test.effect in WITHIN_SUBJECT_EFFECTS, any(test.levels.values())
    caption = "A point for each subject, without adjustment for covariates. "
    caption += "Lines join a subject's points. " * is_paired
    caption += "Bars are the pooled values that the test compares. " * has_levels
    caption += "A panel's title has its smallest corrected p-value."
    panels = [(measure, state) for state in states for measure in STATE_MEASURES]
    with section.add_figure("subjects", caption, 0.3 + 2.1 * len(states), test=label) as figure:
        for axes, (measure, state) in zip(add_panels(figure, len(panels), 3), panels, strict=True):
            points, tests = (
                t[(t["measure"] == measure) & (t["state"] == state)] for t in (values, rows)
            )
            if has_levels:
                _draw_levels(axes, points, _list_level_means(test, tests), is_paired)
            else:
                _draw_scores(axes, points, test.effect)
            p_value, (name, unit) = tests["p_corrected"].min(), MEASURES[measure]
            title = f"State {truncate_text(state)}" + f", p = {p_value:.2g}" * pd.notna(p_value)
            axes.set_title(title, weight="bold" if p_value < ALPHA else "normal")
            axes.set_ylabel(name.capitalize() + f" ({unit.strip()})" * bool(unit))


def _draw_levels(axes: Axes, points: pd.DataFrame, means: pd.DataFrame, is_paired: bool) -> None:
    table = points.pivot(index="subject", columns="level", values="value")[list(means["level"])]
    positions, is_large = np.arange(table.shape[1]), len(points) > _MAX_VECTOR_POINTS
    x = positions + np.random.default_rng(0).uniform(-0.15, 0.15, (len(table), 1))
    if is_paired:
        line = (np.column_stack([part, np.full(len(x), np.nan)]).ravel() for part in (x, table))
        axes.plot(*line, color=GREY, lw=0.5, alpha=0.5, rasterized=is_large)
    colours = np.tile(sample_colormap("tab10", positions % 10), (len(table), 1))
    axes.scatter(x, table, 5 if is_large else 14, colours, lw=0, zorder=2, rasterized=is_large)
    axes.hlines(means["mean"], positions - 0.28, positions + 0.28, "black", zorder=3)
    names = [truncate_text(level, 16) for level in table]
    axes.set_xticks(
        positions, names, size=8, rotation=20 * (len(names) * max(map(len, names)) > 30)
    )


def _draw_scores(axes: Axes, points: pd.DataFrame, effect: str) -> None:
    is_large = len(points) > _MAX_VECTOR_POINTS
    scores = points["level"].astype(float)
    axes.scatter(scores, points["value"], 5 if is_large else 14, BLUE, lw=0, rasterized=is_large)
    axes.set_xlabel(truncate_text(effect))


def _draw_transitions(
    section: Section, test: EffectDescription, rows: pd.DataFrame, states: list[str], label: str
) -> None:
    """``rows`` are by ascending p-value, so the terms with the smallest ones are drawn."""
    means = _list_level_means(test, rows) if any(test.levels.values()) else rows.assign(level="All")
    terms = sorted(rows["term"].unique()[:_MAX_DIFFERENCES])
    panels = [(level, table, "mean") for level, table in means.groupby("level")]
    panels += [(term, rows[rows["term"] == term], "estimate") for term in terms]
    limit = compute_colour_limit(rows["estimate"].to_numpy())
    styles = {
        "mean": {
            "cmap": "Greys",
            "vmin": 0,
            "vmax": compute_colour_limit(means["mean"].to_numpy()),
        },
        "estimate": {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit},
    }
    caption = (
        "The probability per volume of a change from the row's state to the column's, in grey, and "
        f"the estimated effects on it. A frame marks a corrected p under {ALPHA}."
    )
    size = min(PAGE_WIDTH / 2, 1.6 + 0.3 * len(states))
    n_columns = min(len(panels), int(PAGE_WIDTH // size))
    height, width = size * -(-len(panels) // n_columns), min(PAGE_WIDTH, 1.15 * size * n_columns)
    names = [f"{source} -> {target}" for source in states for target in states]
    with section.add_figure("transitions", caption, height, width, test=label) as figure:
        all_axes = add_panels(figure, len(panels), n_columns)
        for axes, (title, table, column) in zip(all_axes, panels, strict=True):
            cells = table.set_index("state").reindex(names)
            matrix, p_values = (
                cells[[column, "p_corrected"]].to_numpy().T.reshape(2, len(states), -1)
            )
            draw_matrix(axes, matrix, states, states, **styles[column])
            for y, x in np.argwhere(p_values < ALPHA) if column == "estimate" else ():
                axes.bar(x, 0.94, 0.94, y - 0.47, fill=False, edgecolor="gold", linewidth=2)
            axes.set_title(truncate_text(title, 34), size=8)
            axes.set(xlabel="To", ylabel="From")
