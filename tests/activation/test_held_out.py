"""Inner-fold scores, laterality, peaks and prediction intervals."""

import numpy as np
import pytest
from scipy import stats

from bidsapp import TileGLM, summarise_runs
from bidsapp.activation import laterality
from bidsapp.activation.estimator import MapTrainingSet
from bidsapp.activation.held_out import HeldOutScores
from bidsapp.activation.peaks import find_peak_indices
from bidsapp.activation.stack.interval import PredictionInterval
from bidsapp.core.space import Parcels, Voxels
from tests.activation.synthetic import make_parcels, make_subjects


def test_scores_of_a_contrast_equal_those_of_the_subtracted_maps(rng):
    space, weights = make_parcels(200), np.array([1.0, 0, -1])
    side = np.where(space.hemispheres == "L", 1, -1)
    mean, dominance = rng.normal(size=(3, 200)), rng.normal(size=(2, 12, 3, 1))
    predicted = mean + dominance[0] * side
    observed = predicted + dominance[1] * side + rng.normal(size=predicted.shape)
    scores = HeldOutScores().initialise_sums(space)
    for pair in zip(observed, predicted, strict=True):
        scores.add_subject(*pair, mean)
    scores.finish_sums()
    contrasts = weights @ np.array([observed, predicted])
    centred = contrasts - contrasts.mean(axis=2, keepdims=True)
    expected = np.corrcoef(centred.reshape(2, -1))[0, 1]
    assert scores.compute_correlations(weights)[0] == pytest.approx(expected)
    differences = contrasts[..., side > 0].mean(axis=2) - contrasts[..., side < 0].mean(axis=2)
    expected = stats.pearsonr(*differences).statistic
    assert scores.compute_laterality_validity(weights) == pytest.approx((expected, 12))


def test_inner_folds_show_an_overfitted_model_and_leave_its_weights(rng):
    rest = make_subjects(rng, 6, 60, 12)
    maps = rng.normal(size=(2, 60)) + 0.5 * rng.normal(size=(6, 2, 60))
    model = TileGLM().fit(rest, maps)
    predicted = model.predict(rest)
    model.score_inner_folds(MapTrainingSet.from_subjects(rest, maps), 5)
    scores = model.summary()["held_out"]
    assert (scores["n_subjects"], scores["model"] < scores["group_mean"] - 0.2) == (6, True)
    np.testing.assert_array_equal(model.predict(rest), predicted)


def test_laterality_is_positive_on_the_left_and_needs_hemispheres_and_evidence():
    space, values = Parcels(tuple("abcd"), np.array(list("LLRR"))), np.array([3, 3, 1, np.nan])
    assert laterality.compute_laterality_index(values, values, space) == 0.5
    assert np.isnan(laterality.compute_laterality_index(values, values, Parcels(space.names)))
    cases = (0.8, 20), (0.8, 6), (0.5, 20), (-0.16, 500), (np.nan, 20)
    assert [laterality.is_dominance_predicted(*case) for case in cases] == [True, *[False] * 4]


def test_peaks_are_local_maxima_and_not_the_flanks_of_one():
    space = Voxels(np.ones((60, 1, 1), bool), np.diag([2.0, 2, 2, 1]))
    x = space.coordinates[:, 0]
    values = 5 * np.exp(-(((x - 20) / 18) ** 2)) + np.exp(-(((x - 100) / 6) ** 2)) - 0.1
    assert find_peak_indices(values, space, 5) == [10, 50]


def test_interval_covers_heavy_tailed_errors_and_their_contrast(rng):
    log_amplitudes = rng.normal(0, 0.4, (60, 300))
    errors = rng.standard_t(5, (60, 2, 300)) * np.exp(rng.normal(0, 0.5, 300))
    errors[:, 1] = 2 * errors[:, 0] + errors[:, 1]
    errors *= np.exp(0.5 * log_amplitudes)[:, None]
    errors[0, 1] = errors[1, :, :9] = np.nan
    interval = PredictionInterval().initialise_sums(300)
    for pair in zip(errors[:10], log_amplitudes, strict=False):
        interval.add_subject(*pair)
    interval.calibrate_widths()
    widths, weights = list(map(interval.compute_half_widths, log_amplitudes[10:])), np.r_[1, -1]
    contrast_widths = [interval.combine_half_widths(values, weights) for values in widths]
    assert interval.exponent_ == pytest.approx(0.5, abs=0.11)
    assert np.mean(np.abs(errors[10:]) < widths) == pytest.approx(0.9, abs=0.02)
    assert np.mean(np.abs(weights @ errors[10:]) < contrast_widths) == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("value", [np.inf, -np.inf])
def test_infinite_rest_values_are_rejected(rng, value):
    runs = rng.normal(size=(2, 30, 8))
    runs[1, 4, 2] = value
    with pytest.raises(ValueError, match=r"runs\[1\] has 1 infinite values"):
        summarise_runs(runs)
