import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nilearn.glm.first_level import compute_regressor
from scipy import linalg, signal, stats

from benchmarks.validity import NullRun, make_events, measure_false_positives
from bidsapp.glm import design, zmaps

ROWS = [(20, 20, "a"), (80, 20, ""), (140, 20, "a"), (200, 20, "b"), (9000, 20, "late")]
TIMES = 2.0 * np.arange(150)
ONLY_A = {"a": {"a": 1}}


def make_table(rows):
    return pd.DataFrame(rows, columns=["onset", "duration", "condition"])


def make_model(contrasts=ONLY_A, rows=ROWS, sample_mask=None, times=TIMES) -> zmaps.TaskModel:
    sample_mask = np.ones(len(times), bool) if sample_mask is None else sample_mask
    return zmaps.TaskModel(
        times, make_table(rows), np.empty((len(times), 0)), sample_mask, contrasts
    )


def compute_z(*estimates):
    return zmaps.compute_fixed_effects_z(
        *(np.concatenate(arrays) for arrays in zip(*estimates, strict=True))
    )


def make_noise(rng, volume_count, location_count, coefficient):
    """White noise plus a slow AR(1) process, whose weight grows from location to location."""
    shocks = rng.normal(size=(volume_count + 100, location_count))
    slow = signal.lfilter([(1 - coefficient**2) ** 0.5], [1, -coefficient], shocks, axis=0)[100:]
    return rng.normal(size=slow.shape) + np.linspace(0, 2, location_count) * slow


def test_contrasts_with_absent_conditions_are_omitted(rng):
    values = rng.normal(size=(150, 3))
    values[:, 1] = np.nan
    task = make_model({"ab": {"a": 1, "b": -1}, "ac": {"a": 1, "late": -1}})
    assert (list(task.contrasts), task.inestimable_contrasts) == (["ab"], [])
    assert np.isnan(task.estimate_effects(values).effects[0]).tolist() == [False, True, False]
    assert make_model({"c": {"c": 1}}).estimate_effects(values).effects.shape == (0, 3)


def test_censored_and_collinear_conditions_are_inestimable():
    contrasts = {name: {name: 1} for name in "abc"} | {"a+c": {"a": 1, "c": 1}}
    task = make_model(
        contrasts, [(20, 20, "a"), (20, 20, "c"), (200, 20, "b")], sample_mask=TIMES < 190
    )
    assert (list(task.contrasts), task.inestimable_contrasts) == (["a+c"], ["a", "b", "c"])


@given(st.floats(-20, 250), st.floats(0.5, 60), st.floats(-3, 3))
def test_regressors_agree_with_nilearn(onset, duration, amplitude):
    events = make_table([(onset, duration, "a")]).assign(modulation=amplitude)
    timing = np.array([[onset], [duration], [amplitude]])
    expected = compute_regressor(timing, "glover", TIMES, oversampling=400)[0][:, 0]
    np.testing.assert_allclose(design.compute_regressor(events, TIMES), expected, atol=0.01)


def test_impulse_response_equals_that_of_a_centred_one_second_event():
    impulse, second = make_table([(20.5, 0, "a")]), make_table([(20, 1, "a")])
    expected = design.compute_regressor(second, TIMES)
    np.testing.assert_allclose(design.compute_regressor(impulse, TIMES), expected, atol=0.004)


def test_event_before_the_first_volume_is_modelled(rng):
    rows = [(-3, 1, "a"), (-40, 1, "gone"), (100, 20, "b")]
    task = make_model(ONLY_A | {"gone": {"gone": 1}}, rows)
    response = design.compute_regressor(make_table(rows[:1]), TIMES)
    effects = task.estimate_effects(30 * response[:, None] + rng.normal(size=(150, 200))).effects
    assert (list(task.contrasts), effects.mean()) == (["a"], pytest.approx(30, rel=0.05))


@pytest.mark.parametrize(
    ("duration", "min_hz", "max_hz"), [(15, 0.009, 0.01), (90, 0.003, 1 / 180), (180, 0, 1 / 360)]
)
def test_high_pass_cutoff_is_below_the_design_frequency(duration, min_hz, max_hz):
    rows = [(onset, duration, "a") for onset in range(10, 700, 2 * duration)]
    assert min_hz <= make_model(rows=rows, times=2.0 * np.arange(370)).high_pass_hz <= max_hz


@pytest.mark.parametrize("block_seconds", [0, 15, 60])
@pytest.mark.parametrize(("repetition_time", "coefficient"), [(0.72, 0.93), (2, 0.6), (2, 0)])
def test_false_positive_rate_is_nominal(rng, repetition_time, coefficient, block_seconds):
    shape = round(300 / repetition_time), 1000
    runs = [NullRun(make_noise(rng, *shape, coefficient), repetition_time) for _ in range(10)]
    rate_at_05, rate_at_001 = measure_false_positives(runs, block_seconds, len(runs))
    assert 0.04 < rate_at_05 < 0.062
    assert rate_at_001 < 0.003


@pytest.mark.parametrize("location_count", [1, 4])
def test_false_positive_rate_is_nominal_with_few_locations(rng, location_count):
    runs = [NullRun(make_noise(rng, 150, 5, 0.7)[:, -location_count:], 2) for _ in range(300)]
    assert 0.025 < measure_false_positives(runs, 20, len(runs))[0] < 0.08


@pytest.mark.parametrize("block_seconds", [0, 20])
def test_z_approximates_least_squares_with_the_true_covariance(rng, block_seconds):
    events, covariance = (
        make_events(block_seconds, 298, rng),
        linalg.toeplitz(0.5 ** np.arange(150)),
    )
    response = design.compute_regressor(events[events.condition == "a"], TIMES)
    other_response = design.compute_regressor(events[events.condition == "b"], TIMES)
    columns = np.column_stack(
        [response, other_response, design.compute_drifts(response[:, None], TIMES)[0]]
    )
    error = np.linalg.pinv(columns.T @ np.linalg.solve(covariance, columns))[0, 0] ** 0.5
    noise = np.linalg.cholesky(covariance) @ rng.normal(size=(150, 2000))
    estimates = make_model(rows=events).estimate_effects(3 * error * response[:, None] + noise)
    assert estimates.effects.mean() == pytest.approx(3 * error, rel=0.03)
    assert 2.8 < compute_z(estimates).mean() < 3.05


def test_z_is_invariant_to_units_and_other_contrasts(rng):
    values = make_noise(rng, 150, 50, 0.7)
    expected = compute_z(make_model().estimate_effects(values))
    rescaled = make_model(ONLY_A | {"b": {"b": 1}}).estimate_effects(
        values * 10 ** rng.uniform(-3, 3, 50)
    )
    np.testing.assert_allclose(compute_z([array[:1] for array in rescaled]), expected, atol=1e-6)


def test_fixed_effects_of_noise_are_standard_normal_where_any_run_covers(rng):
    first, second = (make_model().estimate_effects(rng.normal(size=(150, 3000))) for _ in range(2))
    for estimates, uncovered in (first, 1500), (second, 1):
        estimates.effects[0, :uncovered] = estimates.variances[0, :uncovered] = np.nan
    z = compute_z(first, second)
    assert np.isnan(z).sum() == 1
    assert [np.nanstd(half) for half in np.split(z, 2)] == pytest.approx([1, 1], abs=0.06)


def test_runs_are_weighted_by_inverse_variance():
    z = zmaps.compute_fixed_effects_z(
        np.array([[3.0], [6]]), np.array([[1.0], [16]]), np.full(2, 1e9)
    )
    assert z.item() == pytest.approx((3 + 6 / 16) / (1 + 1 / 16) ** 0.5)


def test_fixed_effects_z_is_valid_with_few_degrees_of_freedom(rng):
    scales = np.array([[1.0], [1], [2], [4]])
    effects = scales * rng.normal(size=(4, 100_000))
    variances = scales**2 * rng.chisquare(15, effects.shape) / 15
    z = zmaps.compute_fixed_effects_z(effects, variances, np.full(4, 15.0))
    assert np.mean(np.abs(z) > stats.norm.isf(0.025)) == pytest.approx(0.05, abs=0.004)
