"""Figures of the group's attention and activation maps of each state."""

from collections.abc import Sequence

import pandas as pd

from bidsapp.derivative_jobs import read_single_table
from bidsapp.engine.job_records import JobRecord, decode_records
from bidsapp.io import files
from bidsapp.io.derivatives import get_sidecar_path
from bidsapp.io.output_specs import OutputSpec
from bidsapp.reports.drawing import (
    ColourScale,
    add_panels,
    compute_colour_limit,
    draw_maps,
    draw_matrix,
    render_overlay,
)
from bidsapp.reports.section import Section
from bidsapp.workflows.participant.outputs import QUALITY
from bidsapp.workflows.participant.records import ProcessMetadata
from bidsapp.workflows.participant.report.viewer import MapViewer
from bidsapp.workflows.states.outputs import (
    ATTENTION_CONTRAST_MAP,
    ATTENTION_MAP,
    STATE_ACTIVATION,
    STATE_NETWORKS,
    STATE_PATTERN,
)
from bidsapp.workflows.states.records import StateMapMetadata
from bidsapp.workflows.states.report import attention

_CAPTIONS = {
    ATTENTION_CONTRAST_MAP.role: (
        "Each region's attention in the state minus that in the other states. It is high where the "
        "network gives weight to a region's signal and edges, and they rise in that state."
    ),
    STATE_ACTIVATION.role: (
        "Each region's signal in the state minus that in the other states, in SDs of a run, from "
        "the training runs."
    ),
    ATTENTION_MAP.role: ATTENTION_MAP.description,
    STATE_PATTERN.role: STATE_PATTERN.description,
}


def add_state_maps(section: Section, sources: Sequence[JobRecord], models: Sequence[str]) -> None:
    """Add to ``section`` the state maps in ``sources`` of these ``models`` in its task."""
    run = decode_records(sources, QUALITY, ProcessMetadata)[0]
    titles = (ATTENTION_MAP, "Attention"), (STATE_ACTIVATION, "Activation")
    for spec, title in *titles, (STATE_PATTERN, "Pattern"):
        for record in decode_records(sources, spec, StateMapMetadata):
            model = record.metadata.model
            if record.metadata.task != section.entities["task"] or model not in models:
                continue
            section.add_heading(f"{title} in each state: {model}")
            viewer = MapViewer(run, record.get_paths(spec)[0])
            if record.get_paths(ATTENTION_CONTRAST_MAP):  # Earlier releases wrote none.
                attention.add_reliability(section, sources)
                _draw_states(section, record, ATTENTION_CONTRAST_MAP, viewer)
                attention.draw_contrasts(section, record)
            else:
                _draw_states(section, record, spec, viewer)
            if (profiles := read_single_table([record], STATE_NETWORKS)) is not None:
                _draw_network_profiles(section, profiles, model)


def _draw_network_profiles(section: Section, table: pd.DataFrame, model: str) -> None:
    means = table.pivot(index="state", columns="network", values="mean").loc[
        table["state"].unique()
    ]
    caption = "The mean of each state's map in each network."
    if means.columns.str.fullmatch(r"module\d+").all():
        caption += (
            " The parcels have no networks, so these are clusters of their connectivity, as the "
            "model's regions table lists them. --parcel-table can name networks."
        )
    height, width = 1.5 + 0.3 * len(means), min(10, 3 + 0.55 * means.shape[1])
    with section.add_figure("profiles", caption, height, width, model=model) as figure:
        (axes,), values = add_panels(figure, 1), means.to_numpy(float)
        limit = compute_colour_limit(values)
        style = {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit}
        figure.colorbar(draw_matrix(axes, values, list(means.index), list(means), **style))
        axes.set_ylabel("State")


def _draw_states(
    section: Section, record: JobRecord[StateMapMetadata], spec: OutputSpec, viewer: MapViewer
) -> None:
    paths = {files.read_json(get_sidecar_path(p))["State"]: p for p in record.get_paths(spec)}
    maps = {state: viewer.read_values(path) for state, path in paths.items()}
    scale = ColourScale.from_maps(maps.values())
    rows = {state: render_overlay(viewer.view, maps[state], scale.high) for state in maps}
    model = record.metadata.model
    draw_maps(section, "brain", _CAPTIONS[spec.role], viewer.view, rows, scale, model=model)
