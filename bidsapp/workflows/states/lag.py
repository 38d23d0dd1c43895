"""``--hemodynamic-lag auto``: the lag of one task, from a sample of its training runs."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from bidsapp.core.seeds import create_rng
from bidsapp.errors import DataError
from bidsapp.settings import DEFAULT_LAG_S
from bidsapp.states import labels
from bidsapp.states.lag import CANDIDATE_LAGS_S, select_lag
from bidsapp.states.runs import StandardisedRun, assign_subject_folds
from bidsapp.workflows.participant import results
from bidsapp.workflows.participant.outputs import BROADBAND
from bidsapp.workflows.states.events import LabelledRun

logger = logging.getLogger(__name__)

_MAX_RUNS = 40
_MIN_FAMILIES = 8  # Sampled even if they have more than _MAX_RUNS runs.


def select_task_lag(runs: Sequence[LabelledRun], families: Mapping[str, str], seed: int) -> float:
    """Return the lag in seconds for the training ``runs`` of one task.

    ``seed`` draws a sample of whole ``families``, which map subjects to families.
    """
    owners = [families[run.record.metadata.entities["sub"]] for run in runs]
    folds = assign_subject_folds(owners, _MIN_FAMILIES, create_rng(seed, "lag"), _MAX_RUNS)
    parcels = results.load_series(runs[0].record, None, BROADBAND).space
    sample, subjects, states = [], [], {lag: list[np.ndarray]() for lag in CANDIDATE_LAGS_S}
    for index in (index for fold in folds for index in fold):
        with suppress(DataError):  # The training job reports an invalid run.
            series = results.load_series(runs[index].record, parcels, BROADBAND)
            events = runs[index].events.read_blocks()
            sample.append(StandardisedRun(series.values))
            subjects.append(owners[index])
            for lag, run_states in states.items():
                run_states.append(labels.compute_true_states(events, series.times, lag))
    lag = select_lag(sample, states, subjects, DEFAULT_LAG_S)
    logger.info(
        "Task %s: a haemodynamic lag of %g s", runs[0].record.metadata.entities["task"], lag
    )
    return lag
