import numpy as np
import pytest
import torch
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge

from bidsapp.activation.estimator import MapTrainingSet
from bidsapp.activation.regressors import ensemble, rprop
from bidsapp.activation.regressors.forest import TileForest, flatten_trees
from bidsapp.activation.regressors.glm import TileGLM
from bidsapp.activation.regressors.network import TileNetwork
from bidsapp.activation.regressors.search import search_hyperparameters
from bidsapp.core.device import configure_torch
from tests.activation import reference
from tests.activation.synthetic import compute_mean_r, make_subjects


def make_nonlinear_maps(rest):
    return np.array(
        [[np.abs(x[0]), 100 + 50 * x[1] * (x[2] > 0)] for x in (r.connectivity for r in rest)]
    )


def test_glm_averages_per_subject_ridges_and_skips_missing_data(rng):
    rest, maps = make_subjects(rng, 4, 600), rng.normal(size=(3, 2, 600))
    maps[0, 1], rest[1].connectivity[:, 5] = np.nan, np.nan
    model = TileGLM().fit(rest[:3], maps)
    tile, predictions = model.tiles_ == model.tiles_[5], []
    for subject, y in zip(rest[1:3], maps[1:], strict=True):
        rows = tile & subject.covered
        ridge = Ridge(model.ridge * rows.sum()).fit(subject.connectivity[:, rows].T, y[1, rows])
        predictions.append(ridge.predict(rest[3].connectivity[:, tile].T))
    np.testing.assert_allclose(model.predict(rest[3])[1, tile], np.mean(predictions, 0), atol=1e-5)
    np.testing.assert_allclose(model.group_mean_, np.nanmean(maps, axis=0), atol=1e-6)


def test_paper_glm_equals_the_pooled_pseudo_inverse(rng):
    rest, maps = make_subjects(rng, 4), rng.normal(size=(4, 2, 300))
    for subject in rest:
        subject.connectivity[1] = subject.connectivity[0]
    maps[0, 1] = np.nan
    model = TileGLM.paper().fit(rest, maps)
    tile = model.tiles_ == 3
    x = np.vstack(
        [np.c_[np.ones(tile.sum()), subject.connectivity[:, tile].T] for subject in rest[1:]]
    )
    expected = np.linalg.pinv(x) @ maps[1:, 1, tile].ravel()
    np.testing.assert_allclose(model.weights_[3, :, 1], expected, atol=1e-5)


def test_flattened_trees_predict_as_scikit_learn(rng):
    x, y = rng.normal(size=(400, 5)).astype("f4"), rng.normal(size=(400, 3))
    reference_forest = RandomForestRegressor(7, min_samples_leaf=2, random_state=0).fit(x, y)
    model = flatten_trees([tree.tree_ for tree in reference_forest.estimators_])
    on_thresholds = np.tile(model["threshold"][:300, None], 5)
    new_features = np.vstack([x, on_thresholds, np.nextafter(on_thresholds, np.inf)])
    predicted = TileForest().predict_rows(
        [model | {"offset": np.zeros(3), "scale": np.ones(3)}], new_features
    )
    np.testing.assert_allclose(predicted, reference_forest.predict(new_features), atol=2e-3)


@pytest.mark.parametrize("sizes", [(4, 5, 2), (4, 3, 3, 1)])
def test_jointly_trained_members_equal_torch_rprop(rng, sizes):
    x = rng.normal(size=(1500, 4)).astype("f4")
    y = np.float32(np.sin(x[:, : sizes[-1]]) + rng.normal(size=(1500, sizes[-1])))
    shapes = [(3, 1 + n, m) for n, m in zip(sizes, sizes[1:], strict=False)]  # noqa: RUF007
    initial_weights = [rng.normal(0, 0.5, shape).astype("f4") for shape in shapes]
    thirds = rng.integers(3, size=(3, 1500))
    masks = np.stack([thirds == 0, thirds == 1], axis=1)
    layers = rprop.train_networks(initial_weights, x, y, masks, rprop.Settings(0.01, 60, 6, "cpu"))
    for member, (training, validation) in enumerate(masks):
        initial_layers = [layer[member] for layer in initial_weights]
        expected = reference.train_network(
            initial_layers, (x[training], y[training]), (x[validation], y[validation]), 0.01, 60
        )(x)
        values = x
        for index, layer in enumerate(layers):
            values = (np.tanh(values) if index else values) @ layer[member, 1:] + layer[member, 0]
        np.testing.assert_allclose(values, expected, atol=1e-3)


@pytest.mark.parametrize("per_map", [False, True])
@pytest.mark.parametrize("estimator_class", [TileNetwork, TileForest])
def test_ensembles_fit_nonlinear_maps_with_missing_targets(rng, estimator_class, per_map):
    rest = make_subjects(rng, 14)
    maps = make_nonlinear_maps(rest)
    maps[:5, 1] = np.nan
    model = estimator_class(tile_size=150, per_map=per_map, n_averaged=2).fit(rest[:10], maps[:10])
    predicted = model.predict(rest[10:])
    linear = TileGLM(tile_size=150).fit(rest[:10], maps[:10])
    assert compute_mean_r(maps[10:], predicted) > 0.88
    assert compute_mean_r(maps[10:], map(linear.predict, rest[10:])) < 0.5


@pytest.mark.parametrize("estimator_class", [TileNetwork, TileForest])
def test_map_missing_in_half_of_the_subjects_is_not_shrunk(rng, estimator_class):
    rest = make_subjects(rng, 9)
    maps = make_nonlinear_maps(rest[:8])[:, [0, 0]]
    maps[:4, 1] = np.nan
    predicted = estimator_class(tile_size=150).fit(rest[:8], maps).predict(rest[8])
    assert np.polyfit(*predicted, 1)[0] == pytest.approx(1, abs=0.1)


def test_gather_rows_caps_rows_and_is_independent_of_batch_size(rng, monkeypatch):
    rest = make_subjects(rng, 5)
    training_set = MapTrainingSet.from_subjects(rest, make_nonlinear_maps(rest))
    tiles = np.array_split(np.arange(300), 7)
    expected = list(ensemble.gather_rows(training_set, tiles, 100, 0))
    monkeypatch.setattr(ensemble, "BATCH_BYTES", 7000)
    np.testing.assert_equal(list(ensemble.gather_rows(training_set, tiles, 100, 0)), expected)
    for rows in expected:
        assert np.bincount(rows.families).tolist() == [20] * 5
        np.testing.assert_array_equal(rows.targets[:, 0], np.abs(rows.features[:, 0]))


def test_search_selects_more_than_two_hidden_units(rng):
    rest = make_subjects(rng, 5)
    estimator = TileNetwork(n_averaged=1, max_epochs=60)
    best, candidates = search_hyperparameters(
        estimator, MapTrainingSet.from_subjects(rest, make_nonlinear_maps(rest))
    )
    assert best["n_hidden"] > 2
    best_candidates = candidates.loc[candidates.groupby("parameter").rmse.idxmin()]
    assert (best_candidates.chosen.all(), candidates.chosen.sum()) == (True, 3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_matches_cpu_accuracy_and_is_deterministic(simulate_samples):
    training, test = simulate_samples("mixed")

    def predict_on(device):
        model = TileNetwork(device=configure_torch(device, 1)).fit(training.rest, training.maps)
        return model.predict(test.rest)

    on_cpu, on_gpu = predict_on("cpu"), predict_on("cuda")
    assert compute_mean_r(test.maps, on_gpu) == pytest.approx(
        compute_mean_r(test.maps, on_cpu), abs=0.003
    )
    assert compute_mean_r(on_cpu, on_gpu) > 0.99
    np.testing.assert_array_equal(predict_on("cuda"), on_gpu)
