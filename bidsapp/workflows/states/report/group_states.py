"""The group report's section on one task's state models: training, errors, maps and dynamics."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bidsapp.derivative_jobs import read_single_table
from bidsapp.engine.job_records import JobRecord, decode_records
from bidsapp.reports.drawing import ORANGE, add_panels, draw_matrix, truncate_text
from bidsapp.reports.section import Section
from bidsapp.workflows.states.models import StoredStateModel, get_state_spec
from bidsapp.workflows.states.outputs import STATES, STATES_CONFUSION
from bidsapp.workflows.states.records import LabellingMetadata, LabellingRecord
from bidsapp.workflows.states.report import reliability, state_maps, timelines
from bidsapp.workflows.states.report.verdicts import open_state_models, read_dynamics

_MAX_TIMELINES = 40


def build_section(section: Section, sources: Sequence[JobRecord]) -> None:
    """Add to ``section`` the results in ``sources`` of the state models of its task."""
    task, dynamics = section.entities["task"], read_dynamics(sources)
    models = [model for model in open_state_models(sources) if model.details.task == task]
    if dynamics is None or not models:
        return
    model_names = [model.name for model in models]
    _draw_training(section, models)
    dynamics = dynamics[dynamics["model_task"] == task]
    reliability.add_reliability(section, sources, models, dynamics)
    if (counts := read_single_table(sources, STATES_CONFUSION)) is not None:
        _add_state_scores(section, counts[counts["task"] == task], model_names)
    _draw_timelines(section, decode_records(sources, STATES, LabellingMetadata))
    state_maps.add_state_maps(section, sources, model_names)
    section.add_heading("Dwell times and transitions")
    for model, rows in dynamics.groupby("model", sort=False):
        _draw_dynamics(section, model, _select_poolable_runs(model, rows))


def _draw_training(section: Section, models: Sequence[StoredStateModel]) -> None:
    models = [model for model in models if get_state_spec(model.name).has_training_plot(model)]
    if not models:
        return
    section.add_heading("Training")
    caption = (
        "From training subjects alone. A network keeps the weights with the least validation loss. "
        "caps, leida and hmm take a number of states on which two halves of the subjects agree."
    )
    with section.add_figure("training", caption, 2.7, min(10, 4.5 * len(models))) as figure:
        for axes, model in zip(add_panels(figure, len(models)), models, strict=True):
            get_state_spec(model.name).draw_training(axes, model)
            axes.set_title(model.name)
            axes.legend()


def _compute_state_scores(counts: pd.DataFrame) -> pd.DataFrame:
    """Return each state's recall, precision and F1, from one method's confusion ``counts``."""
    true, predicted = (counts.groupby(column)["n_volumes"].sum() for column in ("true", "found"))
    correct = counts[counts["true"] == counts["found"]].set_index("true")["n_volumes"]
    correct, predicted = (sums.reindex(true.index, fill_value=0) for sums in (correct, predicted))
    scores = {"Volumes": true, "Recall": correct / true, "Precision": correct / predicted}
    return pd.DataFrame(scores | {"F1": 2 * correct / (true + predicted)}).rename_axis("State")


def _add_state_scores(section: Section, counts: pd.DataFrame, models: Sequence[str]) -> None:
    if counts.empty:
        return
    section.add_heading("Scores of each state")
    section.add_text(
        "Over all held-out volumes. A cluster counts as the condition that it stands for."
    )
    scores = {name: _compute_state_scores(rows) for name, rows in counts.groupby("model")}
    baseline = {"F1 of the clock alone": scores["time_only"]["F1"]}
    table = pd.concat({name: scores[name].assign(**baseline) for name in models}, names=["Model"])
    section.add_table(table.reset_index())
    methods, states = [*models, "time_only"], list(scores["time_only"].index)
    caption = "Each row is a true state, and shows what its held-out volumes were taken for."
    height, width = 3.4 * -(-len(methods) // 3), min(10, 3.6 * len(methods))
    with section.add_figure("confusion", caption, height, width) as figure:
        for axes, name in zip(add_panels(figure, len(methods), 3), methods, strict=True):
            rows = counts[counts["model"] == name].fillna({"found": "(none)"})
            matrix = rows.pivot_table("n_volumes", "true", "found", "sum", 0)
            columns = states + sorted(set(matrix.columns) - set(states))
            matrix = matrix.reindex(index=states, columns=columns, fill_value=0).to_numpy()
            fractions = matrix / matrix.sum(axis=1, keepdims=True)
            draw_matrix(axes, fractions, states, columns, cmap="Blues", vmin=0, vmax=1)
            axes.set(title=name, xlabel="Found", ylabel="True")


def _draw_timelines(section: Section, labellings: Sequence[LabellingRecord]) -> None:
    held_out = [record for record in labellings if not record.metadata.is_in_sample]
    if not (scans := list(timelines.group_by_scan(held_out or labellings).values())):
        return
    runs = list(map(timelines.read_timelines, scans[:_MAX_TIMELINES]))
    runs.sort(key=lambda run: list(run.rows.get(timelines.EVENTS_ROW, ())))  # By block order.
    row_names = list(dict.fromkeys(name for run in runs for name in run.rows))
    palette = timelines.create_palette(row for run in runs for row in run.rows.values())
    times = max((run.times for run in runs), key=len)
    subset = f"the first {len(runs)} of " * (len(runs) < len(scans))
    caption = f"A row for each of {subset}the {len(scans)} "
    caption += "held-out runs. " if held_out else "training runs, which are in-sample. "
    caption += timelines.EVENTS_CAPTION * (timelines.EVENTS_ROW in row_names)
    panel_height = 0.45 + min(0.12 * len(runs), 2)
    height = len(row_names) * panel_height + 0.4 + timelines.compute_legend_height(palette)
    section.add_heading("Timelines")
    with section.add_figure("timelines", caption, height) as figure:
        for axes, name in zip(add_panels(figure, len(row_names), 1), row_names, strict=True):
            rows = [run.rows.get(name, np.array([], object)) for run in runs]
            timelines.draw_rows(axes, rows, times, palette)
            axes.set(title=name, yticks=[], ylabel="Runs")
            axes.tick_params(labelbottom=name == row_names[-1])
        axes.set_xlabel("Time (s)")
        timelines.add_legend(figure, palette, "outside lower center")


def _select_poolable_runs(model: str, dynamics: pd.DataFrame) -> pd.DataFrame:
    """A supervised model's in-sample labels are less noisy, so held-out ones are not pooled in."""
    is_mixed = get_state_spec(model).is_supervised and not dynamics["in_sample"].all()
    return dynamics[~dynamics["in_sample"]] if is_mixed else dynamics


def _draw_dynamics(section: Section, model: str, table: pd.DataFrame) -> None:
    """Cluster numbers differ between folds, so one fold is drawn unless states are conditions."""
    scope, fold = f"{table['run'].nunique()} runs", table["fold"].min()
    if not get_state_spec(model).predicts_conditions and pd.notna(fold):
        table = table[table["fold"] == fold]
        scope = f"the {table['run'].nunique()} runs of fold {fold:.0f}"
    by_state = table.groupby("state", sort=False)
    conditions = by_state["condition"].first()
    states = [s if pd.isna(c) or c == s else f"{s}: {c}" for s, c in conditions.items()]
    counts = by_state[[f"transitions_to_{state}" for state in conditions.index]].sum().to_numpy()
    fractions = counts / np.where((total := counts.sum(axis=1, keepdims=True)) > 0, total, np.nan)
    in_sample_count = table["run"][table["in_sample"]].nunique()
    sample = f"of which {in_sample_count} are in-sample" if in_sample_count else "all held-out"
    caption = (
        f"{model}, over {scope}, {sample}. Boxes span the quartiles of the "
        "runs. A row of the matrix shows where the changes from that state lead."
    )
    with section.add_figure("dwell", caption, 1.9 + 0.27 * len(states), model=model) as figure:
        *box_axes, matrix_axes = add_panels(figure, 3)
        measures = {"occupancy": "Share of the run", "dwell_time": "Mean dwell time (s)"}
        tick_labels = [truncate_text(state, 18) for state in states]
        for axes, (column, title) in zip(box_axes, measures.items(), strict=True):
            boxes = [values.dropna() for _, values in by_state[column]]
            style = {"color": ORANGE}
            axes.boxplot(boxes, orientation="horizontal", showfliers=False, medianprops=style)
            axes.set_yticks(1 + np.arange(len(states)), tick_labels, size=8)
            axes.set(title=title, xlim=(0, None), ylim=(len(states) + 0.5, 0.5))
        columns = list(conditions.index)
        draw_matrix(matrix_axes, fractions, states, columns, cmap="Blues", vmin=0, vmax=1)
        matrix_axes.set(title="Transitions", xlabel="To")
