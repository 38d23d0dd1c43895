"""The group's maps of each state, and its contrasts with the other states."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd

from bidsapp.core.data import Maps
from bidsapp.core.serialisation import encode
from bidsapp.core.space import Parcels
from bidsapp.derivative_jobs import DerivativeJob
from bidsapp.engine.jobs import JobStep, OutputDataset, Step
from bidsapp.errors import prefix_errors
from bidsapp.io import images, models, parcel_tables
from bidsapp.io.derivatives import build_relation_table
from bidsapp.io.entities import to_distinct_labels
from bidsapp.io.output_specs import OutputSpec
from bidsapp.settings import Resources
from bidsapp.states import attention
from bidsapp.workflows.participant import preprocessing
from bidsapp.workflows.states import outputs
from bidsapp.workflows.states.models import StoredStateModel
from bidsapp.workflows.states.training import load_state_estimator

if TYPE_CHECKING:
    from bidsapp.states.decoder import StateDecoder
    from bidsapp.states.hmm import HiddenMarkovStates
    from bidsapp.states.patterns import PatternStates
    from bidsapp.states.profiles import Profiles


def write_profiles(
    dataset: OutputDataset, model_directory: Path, resources: Resources
) -> Step[None]:
    """Declare in ``dataset`` each state's activation and connectivity, relative to the others.

    ``model_directory`` has a decoder, which is loaded within ``resources``.
    """
    model = models.open_model(model_directory)
    job = create_map_job(dataset, "profiles", model, [])

    def write_maps() -> None:
        estimator, parcels = load_state_estimator(model, resources)
        writer = MapWriter(job, model, parcels, {"InSample": True})
        profiles = cast("StateDecoder", estimator).profiles_
        _write_contrasts(writer, estimator.states_.tolist(), profiles)

    return JobStep(job, write_maps)


def write_group_states(
    dataset: OutputDataset, model_directory: Path, parcel_table: Path | None, resources: Resources
) -> Step[None]:
    """Declare in ``dataset`` the map and the network profile of each state of a group model.

    ``model_directory`` has ``caps``, ``leida`` or ``hmm``, which is loaded within ``resources``.
    The networks are those of ``parcel_table`` or of the atlas, or else clusters of connectivity.
    """
    model = models.open_model(model_directory)
    job = create_map_job(dataset, "profiles", model, [*filter(None, [parcel_table])])

    def write_maps() -> None:
        loaded, parcels = load_state_estimator(model, resources)
        estimator = cast("PatternStates | HiddenMarkovStates", loaded)
        writer = MapWriter(job, model, parcels, {"InSample": True})
        states = estimator.states_.tolist()
        if hasattr(estimator, "profiles_"):
            regions = _write_contrasts(writer, states, estimator.profiles_)
        else:
            regions = dict(zip(states, estimator.patterns_, strict=True))
            writer.write_regions(outputs.STATE_PATTERN, regions)
        writer.write_networks(regions, load_networks(model, parcel_table)[1])

    return JobStep(job, write_maps)


def _write_contrasts(
    writer: MapWriter, states: Sequence[str], profiles: Profiles
) -> dict[str, np.ndarray]:
    """Write the connectivity and the activation of each state, and return the latter."""
    edges = dict(zip(states, profiles.connectivity_, strict=True))
    regions = dict(zip(states, profiles.activation_, strict=True))
    writer.write_maps(outputs.STATE_CONNECTIVITY, edges, outputs.STATE_ACTIVATION, regions)
    return regions


@dataclass(frozen=True)
class MapWriter:
    """Writes through ``job`` the maps of ``model`` in ``parcels``, with sidecar ``metadata``."""

    job: DerivativeJob
    model: StoredStateModel
    parcels: Parcels
    metadata: Mapping[str, object]

    def write_maps(
        self,
        edge_spec: OutputSpec,
        edges: Mapping[str, np.ndarray],
        region_spec: OutputSpec,
        regions: Mapping[str, np.ndarray],
    ) -> None:
        """Write each state's matrix in ``edges`` as ``edge_spec``, and its ``regions``.

        Those are written as ``region_spec``, and as an image if the model's atlas is one.
        """
        for state, label in self._convert_states(edges).items():
            table = build_relation_table(edges[state], self.parcels)
            self.job.write_output(edge_spec, table, {**self.metadata, "State": state}, label=label)
        self.write_regions(region_spec, regions)

    def write_regions(self, spec: OutputSpec, regions: Mapping[str, np.ndarray]) -> None:
        """Write each state's ``regions`` as ``spec``: an image if the model's atlas is one."""
        atlas = preprocessing.load_model_atlas(self.model)
        for state, label in self._convert_states(regions).items():
            maps = Maps(regions[state][None], self.parcels)
            metadata = {**self.metadata, "State": state}
            if atlas is not None:
                maps = Maps(maps.values[:, atlas.labels].astype(np.float32), atlas.locations)
            extension = images.get_extension(maps.space)
            self.job.write_output(spec, maps, metadata, label=label, extension=extension)

    def write_networks(self, regions: Mapping[str, np.ndarray], networks: np.ndarray) -> None:
        """Write each state's values in ``regions`` as a table, and their means by ``networks``."""
        columns = {"region": self.parcels.names, "network": networks}
        by_state = {state: pd.DataFrame(columns | {"value": regions[state]}) for state in regions}
        table = pd.concat(by_state, names=["state"]).reset_index("state")
        self.job.write_output(outputs.STATE_REGIONS, table, self.metadata)
        groups = table.groupby(["state", "network"], sort=False)["value"]
        means = groups.agg(mean="mean", n_regions="count").reset_index()
        self.job.write_output(outputs.STATE_NETWORKS, means, self.metadata)

    def _convert_states(self, states: Mapping[str, np.ndarray]) -> dict[str, str]:
        with prefix_errors(f"Task {self.model.details.task}"):
            return to_distinct_labels(states)


def create_map_job(
    dataset: OutputDataset, step: str, model: StoredStateModel, inputs: Sequence[Path]
) -> DerivativeJob:
    """Return the job ``step`` in ``dataset``, which reads ``model`` and the files ``inputs``."""
    assert model.preprocessing
    task = str(model.details.task)
    entities = {"task": task, "desc": model.name}
    fields = {"model": model.name, "task": task, "atlas": model.preprocessing.atlas}
    inputs = [*inputs, model.description_path]
    return DerivativeJob(dataset, step, entities, encode(model.details), inputs, **fields)


def load_networks(model: StoredStateModel, parcel_table: Path | None) -> tuple[Parcels, np.ndarray]:
    """Return the parcels of ``model``, and the network of each.

    Those are from ``parcel_table`` or the atlas, or else clusters of the training connectivity.
    """
    arrays, parcels = model.load_weights()
    assert isinstance(parcels, Parcels)
    if parcel_table is not None:
        networks = parcel_tables.annotate_parcels(parcels, parcel_table).networks
    else:
        atlas = preprocessing.load_model_atlas(model)
        networks = atlas.parcels.networks if atlas else parcel_tables.parse_networks(parcels.names)
    if networks is None:
        networks = attention.cluster_regions(arrays["connectivity"])
    return parcels, np.where(networks == "", "unassigned", networks)
