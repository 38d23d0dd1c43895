"""The estimators follow scikit-learn's conventions."""

import pickle
import subprocess
import sys
import weakref
from dataclasses import asdict, replace

import numpy as np
import pytest
from sklearn.base import clone, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    LeaveOneOut,
    cross_val_predict,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline

from bidsapp.activation.basis import GroupBasis
from bidsapp.activation.regressors.forest import TileForest
from bidsapp.activation.regressors.glm import TileGLM
from bidsapp.activation.regressors.network import TileNetwork
from bidsapp.activation.stack.model import Stack
from bidsapp.activation.summary import summarise_runs
from bidsapp.core.lazy_sequence import LazySequence
from tests.activation.synthetic import compute_mean_r, simulate_study

MODELS = [
    Stack(n_folds=2),
    TileGLM(),
    TileNetwork(n_averaged=1, max_epochs=10, tile_size=100),
    TileForest(n_averaged=1, n_trees=3, tile_size=100),
]
for_all_models = pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)

RUNS, MAPS = simulate_study()


@pytest.fixture(scope="module")
def summaries():
    return [summarise_runs([run]) for run in RUNS]


@pytest.fixture(scope="module")
def rest(summaries):
    return GroupBasis().fit_transform(summaries)


@for_all_models
def test_fit_preserves_parameters_and_clone_is_unfitted(model, rest):
    fitted = clone(model).set_params(seed=np.int64(3)).fit(rest, MAPS)
    assert fitted.get_params() == model.get_params() | {"seed": 3} == asdict(fitted)
    assert is_regressor(fitted)
    np.testing.assert_equal(pickle.loads(pickle.dumps(fitted)).predict(rest), fitted.predict(rest))
    with pytest.raises(NotFittedError):
        clone(fitted).predict(rest)
    with pytest.raises(NotFittedError):
        clone(fitted).score(rest, MAPS)
    with pytest.raises(NotFittedError):
        clone(fitted).summary()


def test_basis_preserves_parameters_and_transforms_one_subject_or_a_list(summaries):
    basis = GroupBasis(group_rank=30).fit(summaries, y="ignored")
    assert basis.get_params() == asdict(GroupBasis(group_rank=30))
    expected = basis.transform(summary=summaries[1]).connectivity
    np.testing.assert_array_equal(basis.transform(summaries)[1].connectivity, expected)
    with pytest.raises(NotFittedError):
        clone(basis).transform(summaries[0])


@for_all_models
def test_cross_validation_accepts_lists_and_arrays(model, rest):
    expected = clone(model).fit(rest[3:], MAPS[3:]).score(rest[:3], MAPS[:3])
    assert cross_val_score(model, rest, MAPS, cv=2, error_score="raise")[0] == expected
    search = GridSearchCV(model, {"seed": np.arange(2)}, cv=2).fit(rest, list(MAPS))
    assert search.cv_results_["split0_test_score"][0] == expected
    assert search.predict(rest).shape == MAPS.shape


def test_cross_validation_accepts_single_test_subjects(rest):
    scores = cross_val_score(TileGLM(), rest, MAPS, cv=LeaveOneOut())
    predicted = cross_val_predict(TileGLM(), rest, MAPS, cv=LeaveOneOut())
    assert scores.mean() == pytest.approx(compute_mean_r(MAPS, predicted))


def test_pipeline_fits_the_basis_within_each_fold(summaries):
    basis, families = GroupBasis().fit(summaries[:4]), np.array([0, 0, 0, 0, 1, 1])
    stack = Stack().fit(basis.transform(summaries[:4]), MAPS[:4], families[:4])
    scores = cross_val_score(
        make_pipeline(GroupBasis(), Stack()),
        summaries,
        MAPS,
        groups=families,
        cv=GroupKFold(2),
        params={"stack__families": families},
    )
    assert scores[1] == stack.score(basis.transform(summaries[4:]), MAPS[4:])


def test_score_is_the_mean_correlation_over_available_maps(rest):
    model, maps = TileGLM().fit(rest, MAPS), MAPS[:2].copy()
    maps[0, 0] = maps[1, :, :5] = np.nan
    first, second = model.predict(rest[0]), model.predict(rest[1])
    np.testing.assert_array_equal(model.predict(rest[:2]), [first, second])
    pairs = [(maps[0, 1], first[1]), *zip(maps[1, :, 5:], second[:, 5:], strict=True)]
    expected = [np.corrcoef(*pair)[0, 1] for pair in pairs]
    assert model.score(rest[:2], maps) == pytest.approx(np.mean(expected))
    assert model.score(rest[0], maps[0]) == pytest.approx(expected[0])


@pytest.mark.parametrize("estimator", [GroupBasis(), *MODELS], ids=repr)
def test_fit_does_not_materialise_lazy_sequences(estimator, summaries, rest):
    is_basis = isinstance(estimator, GroupBasis)
    loaded, loaded_counts = weakref.WeakSet(), []

    def load_subject(subject):
        loaded_counts.append(len(loaded))
        loaded.add(copy := replace(subject))
        return copy

    subjects = LazySequence(load_subject, summaries if is_basis else rest)
    clone(estimator).fit(subjects, LazySequence(np.copy, MAPS))
    assert max(loaded_counts) <= (1 if is_basis else 2)


@pytest.mark.parametrize(
    ("estimator_class", "name", "value"),
    [
        (GroupBasis, "n_components", 0),
        (GroupBasis, "group_rank", None),
        (Stack, "n_folds", 1),
        (Stack, "seed", -1),
        (TileGLM, "ridge", -0.1),
        (TileGLM, "tile_size", np.nan),
        (TileGLM, "pooled", "no"),
        (TileNetwork, "n_hidden", 2.5),
        (TileNetwork, "learning_rate", 0),
        (TileNetwork, "device", "gpu"),
        (TileForest, "max_leaves", 1),
        (TileForest, "n_trees", True),
    ],
)
def test_fit_names_an_invalid_parameter_and_its_value(
    summaries, rest, estimator_class, name, value
):
    estimator = estimator_class(**{name: value})
    with pytest.raises(ValueError, match=f"{name}={value!r}"):
        estimator.fit(summaries if estimator_class is GroupBasis else rest, MAPS)


def test_wrong_input_type_names_the_preparation_steps(summaries, rest):
    model, basis = TileGLM().fit(rest, MAPS), GroupBasis().fit(summaries)
    message = r"summarise_runs.*GroupBasis\.transform"
    for subjects in RUNS, list(RUNS), RUNS[0], summaries, summaries[0], None:
        with pytest.raises(ValueError, match=message):
            TileGLM().fit(subjects, MAPS)
        with pytest.raises(ValueError, match=message):
            model.predict(subjects)
    for subjects in RUNS, rest, rest[0], None:
        with pytest.raises(ValueError, match=message):
            GroupBasis().fit(subjects)
        with pytest.raises(ValueError, match=message):
            basis.transform(subjects)


def test_mismatched_lengths_name_the_argument(rest):
    with pytest.raises(ValueError, match="maps has length 5; expected a list of length 6"):
        TileGLM().fit(rest, MAPS[1:])
    with pytest.raises(ValueError, match="families has length 2"):
        TileGLM().fit(rest, MAPS, "ab")
    with pytest.raises(ValueError, match="maps has type NoneType"):
        TileGLM().fit(rest, MAPS).score(rest, None)


def test_stack_rejects_features_without_modes_and_stays_unfitted(summaries):
    stack, rest = Stack(), GroupBasis().fit(summaries).transform(summaries, with_modes=False)
    with pytest.raises(ValueError, match="with_modes=True"):
        stack.fit(rest, MAPS)
    with pytest.raises(NotFittedError):
        stack.predict(rest)


def test_participant_level_modules_import_no_slow_library():
    modules = [
        *(f"glm.{name}" for name in ("contrasts", "event_units", "zmaps")),
        *(f"activation.{name}" for name in ("comparison", "features", "scores", "summary")),
    ]
    imports = ", ".join(f"bidsapp.{module}" for module in modules)
    slow = {"sklearn", "torch", "numba", "scipy.stats"}
    code = f"import sys, {imports}; print({slow} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
