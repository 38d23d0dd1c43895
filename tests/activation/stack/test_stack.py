from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from bidsapp.activation.estimator import MapTrainingSet
from bidsapp.activation.regressors.glm import TileGLM
from bidsapp.activation.stack import ridges, warps
from bidsapp.activation.stack.learned_warps import FingerprintMatch
from bidsapp.activation.stack.model import Stack
from bidsapp.activation.stack.template import Deviation, GroupTemplate
from tests.activation.synthetic import compute_mean_r, make_subjects


def compute_gain(model, rest, maps):
    return compute_mean_r(maps, map(model.predict, rest)) - compute_mean_r(
        maps, [model.group_mean_] * len(maps)
    )


@pytest.mark.parametrize(
    ("scenario", "learner"), [("warp", "soft_match"), ("amplitude", "amplitude")]
)
def test_stack_outperforms_mean_and_glm_through_the_expected_learner(
    simulate_samples, scenario, learner
):
    training, test = simulate_samples(scenario)
    stack, glm = (model().fit(training.rest, training.maps) for model in (Stack, TileGLM))
    gain = compute_gain(stack, test.rest, test.maps)
    assert gain > max(0.02, compute_gain(glm, test.rest, test.maps))
    assert stack.summary()["blend"][learner] > 0.5
    model_r, baseline_r = stack.correlations_.mean(axis=1)
    assert model_r - baseline_r == pytest.approx(gain, abs=0.015)


def test_enough_held_out_stops_after_two_inner_folds(simulate_samples):
    training, test = simulate_samples("warp")
    stack = Stack(enough_held_out=1).fit(training.rest, training.maps)
    assert (stack.n_held_out_, compute_gain(stack, test.rest, test.maps) > 0.02) == (7, True)


def test_stack_gains_nothing_from_rest_that_is_uninformative(simulate_samples):
    """Its mean map is denoised, so the reference is its prediction from other subjects' rest."""
    training, test = simulate_samples("null")
    stack = Stack().fit(training.rest, training.maps)
    gain = compute_gain(stack, test.rest, test.maps)
    assert gain == pytest.approx(compute_gain(stack, test.rest[::-1], test.maps), abs=0.003)
    assert 0 < gain < 0.01
    assert np.median(stack.reliability_) == pytest.approx(0, abs=0.01)


def test_reliability_is_high_only_where_rest_is_informative(rng):
    rest = make_subjects(rng, 30, 400)
    left = rest[0].space.hemispheres == "L"
    signal = np.array([subject.connectivity[:2] * left for subject in rest])
    stack = Stack().fit(
        rest, 3 * rng.normal(size=(2, 400)) + signal + rng.normal(size=signal.shape)
    )
    assert stack.reliability_[:, left].mean() == pytest.approx(0.5, abs=0.07)
    assert stack.reliability_[:, ~left].mean() == pytest.approx(0, abs=0.03)
    assert stack.error_.mean() == pytest.approx(1, abs=0.05)


def test_stack_is_invariant_to_units_and_robust_to_noisy_rest(simulate_samples, rng):
    training, test = simulate_samples("warp")
    stack, rest = Stack().fit(training.rest, training.maps), test.rest[0]
    units = np.array([1e-3, 1, 1, 500], "f4")[:, None]
    rescaled = Stack().fit(training.rest, training.maps * units)
    amplified = replace(rest, amplitude=1000 * rest.amplitude)
    np.testing.assert_allclose(rescaled.predict(amplified) / units, stack.predict(rest), atol=0.01)
    shuffled = [replace(r, connectivity=rng.permutation(r.connectivity, axis=1)) for r in test.rest]
    assert compute_gain(stack, shuffled, test.maps) > -0.03


def test_flow_equals_ridge_partial_regression_plus_a_self_weight(rng):
    modes, maps = rng.normal(size=(12, 12)), rng.normal(size=(12, 2))
    penalty = warps.FLOW_PENALTIES[0] * np.square(modes).sum() / 12
    subject = Deviation(modes, modes[:, :1], modes, np.ones(12, bool))
    weights = Ridge(penalty, fit_intercept=False).fit(modes[1:].T, modes[0]).coef_
    self_weight = warps.compute_flows(subject, np.eye(12))[0][0, 0]
    expected = self_weight * maps[0] + (1 - self_weight) * weights @ maps[1:]
    np.testing.assert_allclose(warps.compute_flows(subject, maps)[0][0], expected)


def test_fingerprint_match_follows_two_swapped_locations(rng):
    modes, order = rng.normal(size=(60, 30)).astype("f4"), np.r_[1, 0, 2:60]
    template, match = GroupTemplate(), FingerprintMatch()
    template.maps_, template.covered_ = rng.normal(size=(60, 2)), np.ones(60, bool)
    typical, moved = (Deviation(m, m[:, :1], m, template.covered_) for m in (modes, modes[order]))
    match.initialise_sums(template)
    match.add_subject(typical)
    match.solve_weights()
    np.testing.assert_allclose(match.predict(moved, template), template.maps_[order], atol=0.02)


def test_streamed_ridge_equals_scikit_learn(rng):
    rest, maps = make_subjects(rng, 6, 40), rng.normal(size=(6, 2, 40)).astype("f4")
    template, ridge = (
        GroupTemplate().fit(MapTrainingSet.from_subjects(rest, maps)),
        ridges.LocalRidge(),
    )
    ridge.initialise_sums(np.arange(40) % 2, template)
    deviations = list(map(template.compute_deviation, rest))
    for subject, subject_maps in zip(deviations, maps, strict=True):
        ridge.add_subject(subject, subject_maps.T)
    ridge.solve_weights(6)
    x, y = (
        np.vstack([subject.features[1::2] for subject in deviations]),
        np.hstack(maps[..., 1::2]).T,
    )
    reference = Ridge(
        ridges.PENALTY / 6 * np.square(x).sum(axis=0).mean(), fit_intercept=False
    ).fit(x, y)
    np.testing.assert_allclose(
        ridge.predict(deviations[0])[1::2], reference.predict(x[:20]), atol=1e-6
    )


def test_inner_folds_do_not_split_families(rng):
    families = list("aabbbcdeef")
    training_set = MapTrainingSet.from_subjects(
        make_subjects(rng, 10, 20), np.zeros((10, 1, 20)), families
    )
    folds = training_set.split_folds(4, rng)
    assert sorted(index for _, held_out in folds for index in held_out.indices) == list(range(10))
    for fold in folds:
        training, held_out = ({families[index] for index in subset.indices} for subset in fold)
        assert (training & held_out, training | held_out) == (set(), set(families))
