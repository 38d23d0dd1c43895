"""The group report's part on each state's attention against the other states'."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bidsapp.derivative_jobs import read_single_table
from bidsapp.engine.job_records import JobRecord, decode_records
from bidsapp.errors import format_list
from bidsapp.io import files
from bidsapp.io.derivatives import get_sidecar_path, read_relation_table
from bidsapp.reports.drawing import BLUE, ORANGE, add_panels, truncate_text
from bidsapp.reports.section import Section
from bidsapp.workflows.states import outputs
from bidsapp.workflows.states.records import StateMapMetadata

MIN_RELIABILITY = 0.5
"""The split-half r of a regional map below which it does not replicate."""

_MAX_STATES = 24


def add_reliability(section: Section, sources: Sequence[JobRecord]) -> None:
    """Add to ``section`` whether its task's attention maps replicate, according to ``sources``."""
    records = decode_records(sources, outputs.ATTENTION_RELIABILITY, StateMapMetadata)
    records = [record for record in records if record.metadata.task == section.entities["task"]]
    if (table := read_single_table(records, outputs.ATTENTION_RELIABILITY)) is None:
        text = (
            "It is unknown whether these maps replicate: the training subjects could not be halved."
        )
        return section.add_text(text, is_warning=True)
    regions = table[table["level"] == "region"].set_index("state")
    replicates = (regions["r"] >= MIN_RELIABILITY) & regions["matched"]
    if len(failed := regions.index[~replicates]):
        section.add_text(
            f"The attention map does not replicate for {format_list(failed, _MAX_STATES)}. Do not "
            "interpret it, whatever its confidence intervals; more subjects may help.",
            is_warning=True,
        )
    section.add_text(
        "Two more networks were trained, on separate halves of the training subjects. A state's "
        f"map replicates if its regions correlate at least {MIN_RELIABILITY} between the halves, "
        "and more than with another state's."
    )
    wide = table.pivot(index="state", columns="level", values="r")[table["level"].unique()]
    wide = wide.add_prefix("Split-half r by ").assign(
        Replicates=replicates.map({True: "yes", False: "no"})
    )
    section.add_table(wide.rename_axis("State").reset_index())


def draw_contrasts(section: Section, record: JobRecord[StateMapMetadata]) -> None:
    """Add to ``section`` the attention contrasts in ``record``, by network, region and edge."""
    regions = read_single_table([record], outputs.ATTENTION_REGIONS)
    networks = read_single_table([record], outputs.ATTENTION_NETWORKS)
    assert regions is not None
    assert networks is not None
    sidecar = files.read_json(get_sidecar_path(record.get_path(outputs.ATTENTION_REGIONS)))
    sample = f"{sidecar['NumberOfSubjects']} {'training' if sidecar['InSample'] else 'held-out'}"
    interval = f"Bars are uncorrected 95% intervals over {sample} subjects; orange ones exclude 0."
    caption = f"The mean of each network's regions, against the other states. {interval}"
    _draw_intervals(section, "networks", caption, networks.assign(label=networks["network"]))
    strongest = (
        regions.sort_values(["state", "estimate"], ascending=[True, False]).groupby("state").head(6)
    )
    caption = f"Each state's six most attended regions, selected in the same subjects. {interval}"
    _draw_intervals(section, "regions", caption, strongest.assign(label=strongest["region"]))
    _draw_edges(section, record, regions["network"][regions["state"] == regions["state"].iloc[0]])


def _draw_intervals(section: Section, name: str, caption: str, table: pd.DataFrame) -> None:
    by_state = list(table.groupby("state"))[:_MAX_STATES]
    height = -(-len(by_state) // 3) * (0.7 + 0.16 * len(by_state[0][1]))
    with section.add_figure(
        name, caption + _describe_limit(table["state"].nunique()), height
    ) as figure:
        for axes, (state, rows) in zip(add_panels(figure, len(by_state), 3), by_state, strict=True):
            positions = np.arange(len(rows))
            colours = np.where(rows["ci_low"] * rows["ci_high"] > 0, ORANGE, BLUE).tolist()
            axes.axvline(0, color="grey", linewidth=0.6)
            axes.hlines(positions, rows["ci_low"], rows["ci_high"], colours)
            axes.scatter(rows["estimate"], positions, 10, colours)
            axes.set_yticks(positions, [truncate_text(str(s), 28) for s in rows["label"]], size=7)
            axes.set(title=truncate_text(str(state), 24), ylim=(len(rows) - 0.5, -0.5))


def _draw_edges(section: Section, record: JobRecord[StateMapMetadata], networks: pd.Series) -> None:
    paths = record.get_paths(outputs.ATTENTION_EDGE_CONTRAST)
    order, sizes = (
        np.argsort(networks.to_numpy(str), kind="stable"),
        networks.value_counts().sort_index(),
    )
    caption = (
        "Each edge's attention against the other states, red for more and blue for less, with the "
        "regions ordered by network. Each state has its own colour "
        f"scale.{_describe_limit(len(paths))}"
    )
    paths = paths[:_MAX_STATES]
    with section.add_figure("edges", caption, 2.7 * -(-len(paths) // 3)) as figure:
        for axes, path in zip(add_panels(figure, len(paths), 3), paths, strict=True):
            matrix = np.nan_to_num(read_relation_table(path)[0][np.ix_(order, order)])
            limit = np.quantile(np.abs(matrix), 0.98) or 1
            axes.imshow(matrix, "RdBu_r", vmin=-limit, vmax=limit)
            axes.set_yticks(
                sizes.cumsum() - sizes / 2, [truncate_text(s, 16) for s in sizes.index], size=7
            )
            axes.set(
                title=truncate_text(files.read_json(get_sidecar_path(path))["State"], 24), xticks=[]
            )


def _describe_limit(state_count: int) -> str:
    return f" The first {_MAX_STATES} of {state_count} states are shown." * (
        state_count > _MAX_STATES
    )
