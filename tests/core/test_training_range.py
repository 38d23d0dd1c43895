import numpy as np
import pytest

from bidsapp.core.space import Parcels, create_unnamed_parcels
from bidsapp.core.training_range import RunProfile, TrainingRange, compute_relative_reliability

N_PARCELS = 40
SWAP = np.roll(np.arange(N_PARCELS), N_PARCELS // 2)


def simulate_run(subject, asymmetry=0.6):
    """Return 300 volumes of two hemispheres whose networks differ by ``asymmetry``."""
    population, rng = np.random.default_rng(0), np.random.default_rng(subject + 1)
    networks = np.tile(population.normal(size=(8, N_PARCELS // 2)), 2)
    networks += asymmetry * population.normal(size=networks.shape)
    networks += 0.3 * rng.normal(size=networks.shape)
    values = rng.normal(size=(300, 8)) @ networks + 2 * rng.normal(size=(300, N_PARCELS))
    return values * np.exp(population.normal(0, 0.4, N_PARCELS))


def fit_range(runs, parcels=None):
    profiles = [RunProfile.from_series(run, 2) for run in runs]
    subjects = list(map(str, range(len(runs))))
    return TrainingRange().fit(profiles, subjects, parcels or create_unnamed_parcels(40), 600)


def check_run(limits, values):
    return " ".join(limits.list_run_violations(RunProfile.from_series(values, 2)))


@pytest.mark.parametrize("asymmetry", [0, 0.6])
@pytest.mark.parametrize("subject_count", [1, 2, 3, 10])
def test_new_subjects_pass_with_short_censored_or_partial_data(subject_count, asymmetry):
    limits = fit_range([simulate_run(subject, asymmetry) for subject in range(subject_count)])
    for run in (simulate_run(subject, asymmetry) for subject in range(10, 30)):
        partial = run.copy()
        partial[::3] = partial[:, :7] = np.nan
        assert [check_run(limits, values) for values in (run, run[:75], partial)] == [""] * 3


@pytest.mark.parametrize(
    ("corrupt", "fragment"),
    [
        (lambda run, rng: rng.normal(size=run.shape) * run.std(axis=0), "with the training mean"),
        (lambda run, rng: rng.permutation(run, axis=1), "with the training mean"),
        (lambda run, rng: run[:, SWAP], "hemispheres are swapped"),
        (lambda run, rng: 10 * run, "units"),
        (lambda run, rng: run / 10, "units"),
        (lambda run, rng: 3 * run / run.std(axis=0), "not standardised"),
    ],
)
def test_corrupted_run_is_refused_with_the_expected_value(rng, corrupt, fragment):
    message = check_run(fit_range(list(map(simulate_run, range(8)))), corrupt(simulate_run(9), rng))
    assert (fragment in message, "expected" in message) == (True, True)


def test_centroids_pair_the_hemispheres_of_an_atlas_in_any_order(rng):
    order, points = rng.permutation(N_PARCELS), rng.uniform(5, 60, (N_PARCELS // 2, 3))
    coordinates = np.vstack([points * [-1, 1, 1], points])[order]
    parcels = Parcels(tuple(map(str, order)), np.repeat(["L", "R"], 20)[order], coordinates)
    limits = fit_range([simulate_run(subject)[:, order] for subject in range(8)], parcels)
    assert "swapped" in check_run(limits, simulate_run(9)[:, SWAP[order]])


def test_range_stores_no_array_with_an_axis_of_subjects():
    ranges = (fit_range(list(map(simulate_run, range(count)))) for count in (3, 7))
    first, second = ({key: a.shape for key, a in limits.to_arrays().items()} for limits in ranges)
    assert first == second


def test_duration_limit_and_reliability_follow_the_training_duration():
    limits = fit_range([simulate_run(0)])
    assert limits.list_duration_violations(150) == []
    assert limits.list_duration_violations(80) == [
        "The usable duration is 80 s; expected at least 120 s (training scans: 600 s)."
    ]
    values = [compute_relative_reliability(duration, 720) for duration in (240, 720, 2000)]
    assert values == pytest.approx([2 / 3, 1, 1])


def test_group_maps_replace_a_missing_range(rng):
    run, networks = simulate_run(0), np.linalg.eigh(np.corrcoef(simulate_run(1).T))[1][:, -6:].T
    limits = TrainingRange.from_group_maps(networks, create_unnamed_parcels(N_PARCELS))
    assert check_run(limits, 1000 * run) == ""
    assert "with the training mean" in check_run(limits, rng.permutation(run, axis=1))
    without_maps = TrainingRange.from_group_maps(None, None)
    assert "white noise" in check_run(without_maps, rng.normal(size=run.shape))
