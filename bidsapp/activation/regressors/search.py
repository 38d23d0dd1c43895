"""The paper's hyperparameter search: one parameter at a time, on the whole brain as one tile."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bidsapp.activation.estimator import MapTrainingSet
from bidsapp.activation.regressors.ensemble import Ensemble, Rows, gather_rows
from bidsapp.core.arrays import divide_or_zero
from bidsapp.core.progress import track_progress
from bidsapp.core.seeds import create_rng

TUNING_FRACTION = 0.2
"""Of the subjects who are not held out: the paper tuned on 50 subjects, and trained on 200."""

MAX_ROWS = 24_000


def search_hyperparameters(
    estimator: Ensemble, tuning_set: MapTrainingSet
) -> tuple[dict[str, Any], pd.DataFrame]:
    """Return the best parameters of ``estimator``, and a table of all candidates' errors.

    Each candidate is fitted to four fifths of ``tuning_set``, and scored on the other fifth.
    """
    tiles, seed = [np.arange(tuning_set.space.size)], estimator.seed
    training, validation = (
        next(gather_rows(subset, tiles, MAX_ROWS, seed))
        for subset in tuning_set.split_folds(5, create_rng(seed, "search"))[0]
    )
    best: dict[str, Any] = {}
    tables = []
    for name, values in estimator.get_search_grid(tuning_set.n_features).items():
        errors = [
            _compute_rmse(replace(estimator, **best, **{name: value}), training, validation)
            for value in track_progress(f"Searching {estimator.name}'s {name}", values)
        ]
        best[name] = values[int(np.argmin(errors))]
        table = pd.DataFrame({"parameter": name, "value": values, "rmse": errors})
        tables.append(table.assign(chosen=np.equal(values, best[name])))
    return best, pd.concat(tables, ignore_index=True)


def _compute_rmse(estimator: Ensemble, training: Rows, validation: Rows) -> float:
    """Return the root mean square validation error, in SDs of each map."""
    models = estimator.fit_rows(training, create_rng(estimator.seed, "trial"))
    errors = estimator.predict_rows(models, validation.features) - validation.targets
    scales = np.concatenate([model["scale"] for model in models])
    return float(np.sqrt(np.nanmean(divide_or_zero(errors, scales) ** 2)))
