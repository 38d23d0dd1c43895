"""The group's attention maps: each state's mean, and its contrast with the other states."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bidsapp.core.arrays import RunningMean
from bidsapp.core.grouping import group_by_key
from bidsapp.engine.jobs import JobStep, OutputDataset, Step
from bidsapp.io import models
from bidsapp.io.derivatives import build_relation_table, read_relation_table
from bidsapp.io.entities import to_distinct_labels
from bidsapp.states import attention
from bidsapp.workflows.states import outputs
from bidsapp.workflows.states.maps import MapWriter, create_map_job, load_networks
from bidsapp.workflows.states.records import LabellingRecord

_COLUMNS = ("estimate", "ci_low", "ci_high")


def average_attention(
    dataset: OutputDataset,
    labellings: Sequence[LabellingRecord],
    model_directory: Path,
    parcel_table: Path | None,
) -> Step[None]:
    """Declare in ``dataset`` each condition's attention in ``labellings``, and its contrast.

    Both are also summed by region and by network. The networks are those of ``parcel_table`` or of
    the atlas, or else clusters of the mean connectivity of the model in ``model_directory``.
    """
    records = [record for record in labellings if record.metadata.grouped_by == "condition"]
    states = sorted({state for record in records for state in record.metadata.attention_states})
    model = models.open_model(model_directory)
    inputs = [path for record in records for path in record.get_paths(outputs.ATTENTION)]
    job = create_map_job(dataset, "attention", model, [*inputs, *filter(None, [parcel_table])])

    def write_maps() -> None:
        if not states:
            return
        parcels, networks = load_networks(model, parcel_table)
        by_subject, mean = group_by_key(records, _get_subject), RunningMean()

        def iterate_subjects() -> Iterator[np.ndarray]:
            for subject_records in by_subject.values():
                mean.add(maps := average_runs(map(_read_maps, subject_records), states))
                yield maps

        contrasts = attention.compute_contrasts(iterate_subjects(), networks)
        is_in_sample = any(record.metadata.is_in_sample for record in records)
        metadata = {"InSample": is_in_sample, "NumberOfSubjects": len(by_subject)}
        writer = MapWriter(job, model, parcels, metadata)
        edges = dict(zip(states, mean.get_mean(), strict=True))
        has_heads = model.details.parameters["architecture"]["head_size"]
        neutral = attention.NEUTRAL_ATTENTION if has_heads else 0
        regions = {
            state: attention.compute_region_fractions(edges[state] - neutral) for state in states
        }
        writer.write_maps(outputs.GROUP_ATTENTION, edges, outputs.ATTENTION_MAP, regions)
        _write_contrasts(writer, states, contrasts)
        _write_tables(writer, regions, networks, contrasts)

    return JobStep(job, write_maps)


def average_runs(run_maps: Iterable[Mapping[str, np.ndarray]], states: Sequence[str]) -> np.ndarray:
    """Average ``run_maps`` to ``(states, regions, regions)``, with NaN for missing ``states``."""
    mean = RunningMean()
    for maps in run_maps:
        missing = np.full_like(next(iter(maps.values())), np.nan)
        mean.add(np.array([maps.get(state, missing) for state in states]))
    return mean.get_mean()


def _get_subject(record: LabellingRecord) -> str:
    return record.metadata.scan.partition("/")[0]


def _read_maps(record: LabellingRecord) -> dict[str, np.ndarray]:
    paths = zip(record.metadata.attention_states, record.get_paths(outputs.ATTENTION), strict=True)
    return {state: read_relation_table(path)[0] for state, path in paths}


def _write_contrasts(
    writer: MapWriter, states: Sequence[str], contrasts: Mapping[str, attention.Contrast]
) -> None:
    edges, regions = (
        dict(zip(states, contrasts[level].mean, strict=True)) for level in ("edge", "region")
    )
    writer.write_maps(
        outputs.ATTENTION_EDGE_CONTRAST, edges, outputs.ATTENTION_CONTRAST_MAP, regions
    )
    for limit, matrices in zip(("Lower", "Upper"), contrasts["edge"][1:], strict=True):
        for (state, label), matrix in zip(
            to_distinct_labels(states).items(), matrices, strict=True
        ):
            table, metadata = (
                build_relation_table(matrix, writer.parcels),
                {**writer.metadata, "State": state},
            )
            writer.job.write_output(
                outputs.ATTENTION_EDGE_LIMIT, table, metadata, label=label, limit=limit
            )


def _write_tables(
    writer: MapWriter,
    fractions: Mapping[str, np.ndarray],
    networks: np.ndarray,
    contrasts: Mapping[str, attention.Contrast],
) -> None:
    columns = {"region": writer.parcels.names, "network": networks}
    by_region = {state: pd.DataFrame(columns | {"share": fractions[state]}) for state in fractions}
    by_network = {s: attention.compute_network_fractions(fractions[s], networks) for s in fractions}
    for spec, by_state, level in (
        (outputs.ATTENTION_REGIONS, by_region, "region"),
        (outputs.ATTENTION_NETWORKS, by_network, "network"),
    ):
        table = pd.concat(by_state, names=["state"]).reset_index("state")
        estimates = dict(zip(_COLUMNS, map(np.ravel, contrasts[level]), strict=True))
        writer.job.write_output(spec, table.assign(**estimates), writer.metadata)
