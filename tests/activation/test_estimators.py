"""Behaviour common to all rest-to-task models."""

from dataclasses import replace

import numpy as np
import pytest

from bidsapp.activation.estimator import MapModel
from bidsapp.core.fitted import set_options
from bidsapp.core.space import Parcels
from bidsapp.registry import ACTIVATION_MODELS
from bidsapp.workflows.activation.models import get_map_spec
from tests.activation.synthetic import make_subjects

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
for_all_models = pytest.mark.parametrize(
    "estimator_class", [get_map_spec(name).get_estimator_class() for name in ACTIVATION_MODELS]
)


@for_all_models
def test_missing_data_give_nan_and_stored_arrays_round_trip(rng, estimator_class):
    rest, maps = make_subjects(rng, 6, 60), rng.normal(size=(5, 4, 60))
    maps[0, 0] = maps[1:, 1] = maps[:, 2] = maps[:, :, 7] = maps[2, :, 30:] = np.nan
    maps[:, 3, :7], maps[3, 0, 9] = 0, np.inf
    rest[1].connectivity[:, :9] = rest[5].connectivity[:, 50:] = np.nan
    model: MapModel = estimator_class(seed=3).fit(rest[:5], maps)
    expected_mask = np.ones((4, 60), bool)
    expected_mask[2] = expected_mask[:, 7] = expected_mask[:, 50:] = False
    np.testing.assert_array_equal(np.isfinite(model.predict(rest[5])), expected_mask)
    restored = estimator_class(**model.get_stored_parameters()).set_arrays(
        estimator_class(seed=3).fit(rest[:5], maps).to_arrays()
    )
    np.testing.assert_array_equal(restored.predict(rest[5]), model.predict(rest[5]))


@for_all_models
@pytest.mark.parametrize("n_locations", [3, 24, 400])
def test_fit_accepts_two_subjects_a_constant_map_and_no_coordinates(
    rng, estimator_class, n_locations
):
    space = Parcels(tuple(map(str, range(n_locations))))
    rest = [replace(subject, space=space) for subject in make_subjects(rng, 3, n_locations, 2)]
    model = estimator_class()
    set_options(model, tile_size=100)
    model.fit(rest[:2], np.full((2, n_locations), 4.0))
    np.testing.assert_allclose(model.predict(rest[2]), 4, atol=1e-4)


@for_all_models
def test_invalid_input_raises_a_specific_message(rng, estimator_class):
    rest, maps = make_subjects(rng, 3, 30), rng.normal(size=(3, 2, 30))
    with pytest.raises(ValueError, match="not fitted"):
        estimator_class().predict(rest[0])
    with pytest.raises(ValueError, match="2 or more subjects"):
        estimator_class().fit(rest[:1], maps[:1])
    with pytest.raises(ValueError, match="maps have the shape"):
        estimator_class().fit(rest, maps.swapaxes(1, 2))
    with pytest.raises(ValueError, match="features have the shape"):
        estimator_class().fit(rest, maps).predict(make_subjects(rng, 1, 31)[0])
