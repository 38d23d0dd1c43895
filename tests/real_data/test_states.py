"""The supervised state models on the task datasets without HCP's strong activation."""

import pytest

from benchmarks.states import data, geometric
from bidsapp import GeometricStates, StateDecoder

pytestmark = pytest.mark.usefixtures("real_data")


def test_multitask_purity_depends_on_the_attended_edges():
    training, test = next(data.split_folds(data.load_real_study("multitask"), 3))
    model = data.fit_model(GeometricStates(n_steps=400, validation_fraction=0), training)
    assert data.score_model(model, test).purity.mean() > 0.88
    masks = dict(geometric.iterate_masks(model, training))
    attended, random = (
        data.score_model(geometric.mask_edges(model, masks[name]), test).purity.mean()
        for name in ("attended", "random")
    )
    assert attended < random - 0.03


def test_pain_is_decoded_and_clustered():
    training, test = next(data.split_folds(data.load_real_study("pain"), 3))
    decoder = data.fit_model(StateDecoder(repetition_time=2), training)
    assert data.score_model(decoder, test).accuracy.mean() > 0.72
    network = data.fit_model(GeometricStates(n_steps=300), training)
    assert data.score_model(network, test).purity.mean() > 0.57
