"""Whether the attention maps replicate when the network is trained on other subjects."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd

from bidsapp.core.grouping import group_by_key
from bidsapp.core.seeds import create_rng
from bidsapp.core.space import Space
from bidsapp.engine.jobs import JobStep, OutputDataset, Step
from bidsapp.errors import DataError
from bidsapp.io import models
from bidsapp.settings import Settings
from bidsapp.states import attention
from bidsapp.states.labels import UNLABELLED
from bidsapp.states.runs import assign_subject_folds
from bidsapp.workflows.participant import results
from bidsapp.workflows.states import training
from bidsapp.workflows.states.attention import average_runs
from bidsapp.workflows.states.events import LabelledRun
from bidsapp.workflows.states.maps import create_map_job, load_networks
from bidsapp.workflows.states.models import MapStepInputs, get_state_spec
from bidsapp.workflows.states.outputs import ATTENTION_RELIABILITY

if TYPE_CHECKING:
    from bidsapp.states.geometric import GeometricStates

logger = logging.getLogger(__name__)

_MAX_RUNS = 200


def score_attention_replication(
    dataset: OutputDataset,
    inputs: MapStepInputs,
    runs: Sequence[LabelledRun],
    families: Mapping[str, str],
    settings: Settings,
) -> Step[None]:
    """Declare in ``dataset`` the split-half reliability of the attention maps of ``inputs``.

    A temporary network is trained under ``settings`` on each half of the ``families`` of the
    training ``runs``. Halves that shared one network would share its noise too, and overrate it.
    No table is written without attention, or if the halves cannot be trained.
    """
    model = models.open_model(inputs.directory)
    job = create_map_job(dataset, "replication", model, [*filter(None, [inputs.parcel_table])])
    owners, rng = (
        training.encode_families(runs, families),
        create_rng(settings.random_seed, "halves"),
    )
    halves = [
        [runs[i] for i in sorted(half)] for half in assign_subject_folds(owners, 2, rng, _MAX_RUNS)
    ]

    def map_half(half: Sequence[LabelledRun], states: list[str]) -> Iterator[np.ndarray]:
        estimator = get_state_spec(model.name).create_estimator(
            settings, model.details.repetition_time
        )
        parcels = training.train_estimator(None, estimator, half, families, settings)
        for subject_runs in group_by_key(
            half, lambda run: run.record.metadata.entities["sub"]
        ).values():
            maps = (
                _map_run(cast("GeometricStates", estimator), run, parcels) for run in subject_runs
            )
            yield average_runs(filter(None, maps), states)

    def write_reliability() -> None:
        if len(halves) < 2 or not settings.training.attention:
            return
        states = sorted(
            {s for half in halves for run in half for s in run.read_true_states().tolist()}
            - {UNLABELLED}
        )
        networks = load_networks(model, inputs.parcel_table)[1]
        try:
            first, second = (
                attention.compute_contrasts(map_half(h, states), networks) for h in halves
            )
        except DataError as error:
            logger.warning("The reliability of the attention maps is unknown. %s", error)
            return
        tables = (
            attention.compare_contrasts(first[level].mean, second[level].mean).assign(
                state=states, level=level
            )
            for level in attention.LEVELS
        )
        sizes = [len({run.record.metadata.entities["sub"] for run in half}) for half in halves]
        table = pd.concat(tables)[list(ATTENTION_RELIABILITY.columns)]
        job.write_output(ATTENTION_RELIABILITY, table, {"SubjectsPerHalf": sizes})

    return JobStep(job, write_reliability)


def _map_run(estimator: GeometricStates, run: LabelledRun, parcels: Space) -> dict[str, np.ndarray]:
    series = results.load_series(run.record, parcels, training.get_series_spec(estimator))
    return estimator.attention(series.values, run.events.read_states(series.times))
