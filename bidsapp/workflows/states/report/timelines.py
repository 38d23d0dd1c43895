"""Figures of the predicted states over time, with the true states."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bidsapp.core.grouping import group_by_key
from bidsapp.engine.job_records import JobRecord, decode_records
from bidsapp.io.entities import format_entities, get_acquisition, parse_entities
from bidsapp.io.tables import read_output_table
from bidsapp.reports.drawing import sample_colormap, truncate_text
from bidsapp.reports.section import PAGE_WIDTH, Section
from bidsapp.states.labels import BASELINE, UNLABELLED
from bidsapp.workflows.cohort.models import describe_out_of_sample
from bidsapp.workflows.states.outputs import STATES
from bidsapp.workflows.states.records import LabellingMetadata, LabellingRecord

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.typing import LegendLocType

EVENTS_ROW = "Events"
EVENTS_CAPTION = (
    "The events are shifted by the haemodynamic lag. A cluster has the colour of the condition "
    "that it stands for in training. White is unlabelled."
)

type Palette = Mapping[str, np.ndarray]


class Timelines(NamedTuple):
    """One run's volume ``times`` in seconds, and ``rows`` of states: the true and each model's."""

    times: np.ndarray
    rows: dict[str, np.ndarray]


def build_section(section: Section, sources: Sequence[JobRecord]) -> None:
    """Add to ``section`` a timeline for each run that has labellings in ``sources``."""
    for scan, records in group_by_scan(decode_records(sources, STATES, LabellingMetadata)).items():
        times, rows = read_timelines(records)
        entities = get_acquisition(parse_entities(Path(scan)))
        caption = f"{format_entities(entities)}. {EVENTS_CAPTION * (EVENTS_ROW in rows)} "
        if models := [record.metadata.model for record in records if record.metadata.is_in_sample]:
            caption += f"In-sample, as this subject helped to train: {', '.join(models)}."
        else:
            caption += describe_out_of_sample([record.metadata.is_in_sample for record in records])
        palette = create_palette(rows.values())
        height = 0.7 + 0.3 * len(rows) + compute_legend_height(palette)
        bottom = (0.5 + compute_legend_height(palette)) / height
        bounds = 0.1, bottom, 0.88, 1 - 0.1 / height - bottom
        with section.add_figure("timeline", caption, height, PAGE_WIDTH, **entities) as figure:
            axes = figure.add_axes(bounds, xlabel="Time (s)")
            draw_rows(axes, list(rows.values()), times, palette)
            axes.set_yticks(np.arange(len(rows)) + 0.5, list(rows))
            add_legend(figure, palette, "lower center")


def group_by_scan(labellings: Iterable[LabellingRecord]) -> dict[str, list[LabellingRecord]]:
    """Return ``labellings`` by the file name prefix of their run."""
    return group_by_key(labellings, lambda record: record.metadata.scan)


def read_timelines(labellings: Sequence[LabellingRecord]) -> Timelines:
    """Read the ``labellings`` of one run. A state is named after its condition, if it has one."""
    rows: dict[str, np.ndarray] = {}
    for record in labellings:
        table = read_output_table(record.get_path(STATES))
        names = {s: name or f"State {s}" for s, name in record.metadata.conditions.items()}
        predicted = [names.get(state, UNLABELLED) for state in table["state"]]
        rows[record.metadata.model], times = np.array(predicted, object), table["time"].to_numpy()
        if (blocks := record.metadata.true_blocks) and EVENTS_ROW not in rows:
            rows = {EVENTS_ROW: _expand_blocks(blocks, times)} | rows
    return Timelines(times, rows)


def _expand_blocks(blocks: Sequence[tuple[float, float, str]], times: np.ndarray) -> np.ndarray:
    """Return the condition of the block that contains each volume's midpoint."""
    states, midpoints = np.full(len(times), UNLABELLED, object), times + (times[1] - times[0]) / 2
    for onset, duration, condition in blocks:
        states[(midpoints > onset) & (midpoints < onset + duration)] = condition
    return states


def create_palette(rows: Iterable[Iterable[str]]) -> Palette:
    """Return an RGB colour for each state in ``rows``. The baseline is grey."""
    all_states = {state for row in rows for state in row}
    states = sorted(all_states - {BASELINE, UNLABELLED})
    if len(states) <= 18:  # Saturated colours first. The greys, 14 and 15, are skipped.
        order = [n for n in (*range(0, 20, 2), *range(1, 20, 2)) if n not in (14, 15)]
        colours = sample_colormap("tab20", np.array(order))
    else:
        colours = sample_colormap("turbo", np.linspace(0, 1, len(states)))
    baseline = {BASELINE: np.full(3, 0.85)} if BASELINE in all_states else {}
    return baseline | dict(zip(states, colours, strict=False))


def draw_rows(axes: Axes, rows: Sequence[np.ndarray], times: np.ndarray, palette: Palette) -> None:
    """Draw ``rows`` of states on ``axes`` in ``palette``. ``times`` are the longest row's."""
    image, end_time = np.ones((len(rows), len(times), 3)), times[-1] + (times[1] - times[0])
    for line, row in zip(image, rows, strict=True):
        for state, colour in palette.items():
            line[: len(row)][row == state] = colour
    axes.imshow(image, extent=(times[0], end_time, len(rows), 0))
    axes.hlines(range(1, len(rows)), times[0], end_time, "white", lw=min(2, 12 / len(rows)))


def compute_legend_height(palette: Palette) -> float:
    """Return the height in inches of the legend of ``palette``."""
    return 0.2 * -(-len(palette) // 6) + 0.1


def add_legend(figure: Figure, palette: Palette, location: LegendLocType) -> None:
    """Add the legend of ``palette`` to ``figure`` at ``location``."""
    from matplotlib.patches import Patch

    handles = [Patch(color=tuple(colour)) for colour in palette.values()]
    labels = [f" {truncate_text(name, 20)}" for name in palette]
    figure.legend(handles, labels, loc=location, ncols=6)
