import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nilearn import signal
from scipy.signal import sosfiltfilt

from bidsapp.denoise import confounds, temporal
from bidsapp.errors import DataError

BAND = (0.009, 0.08)


def clean_values(values, nuisance, sample_mask, repetition_time, band):
    no_noise = temporal.LinearProjection.from_regressors(np.zeros((len(sample_mask), 1)))
    return temporal.Cleaner(
        no_noise, nuisance, sample_mask, repetition_time, band
    ).clean_all_volumes(values)


@given(st.integers(150, 300), st.sampled_from([0.72, 2.0]), st.integers(1, 6))
def test_cleaning_without_filter_matches_nilearn(n_volumes, repetition_time, n_confounds):
    rng = np.random.default_rng(n_volumes)
    values, nuisance = rng.normal(size=(n_volumes, 4)), rng.normal(size=(n_volumes, n_confounds))
    expected = signal.clean(values, confounds=nuisance, t_r=repetition_time, standardize=None)
    cleaned = clean_values(values, nuisance, np.ones(n_volumes, bool), repetition_time, None)
    np.testing.assert_allclose(cleaned, expected, atol=1e-6)


@given(st.integers(40, 300), st.sampled_from([0.72, 2.0]))
def test_filter_matches_scipy_with_symmetric_padding(n_volumes, repetition_time):
    values = np.random.default_rng(n_volumes).normal(size=(n_volumes, 3))
    sections = temporal.design_bandpass_filter(BAND, repetition_time)
    mirrored = np.pad(values, ((3000, 3000), (0, 0)), "symmetric")
    expected = sosfiltfilt(sections, mirrored, axis=0)[3000:-3000]
    np.testing.assert_allclose(temporal.filter_zero_phase(sections, values), expected, atol=1e-6)


@pytest.mark.parametrize("repetition_time", [0.4, 0.72, 2.0])
def test_band_pass_has_no_edge_transient(rng, repetition_time):
    cleaned = clean_values(
        rng.normal(size=(400, 2000)), np.empty((400, 0)), np.ones(400, bool), repetition_time, BAND
    )
    relative_sd = cleaned.std(axis=1) / cleaned[100:-100].std()
    assert 0.6 < relative_sd.min() < relative_sd.max() < 1.5


def test_confound_regression_does_not_reintroduce_stop_band_power(rng):
    times = 2.0 * np.arange(300)
    slow, fast = np.sin(2 * np.pi * 0.03 * times), np.sin(2 * np.pi * 0.2 * times)
    values = (slow + np.sin(2 * np.pi * 0.05 * times))[:, None]
    cleaned = clean_values(values, (slow + 5 * fast)[:, None], np.ones(300, bool), 2, BAND)[:, 0]
    assert abs(cleaned @ fast) / (fast @ fast) < 0.01


def test_censored_volumes_are_nan_and_do_not_affect_other_volumes(rng):
    values, nuisance = rng.normal(size=(120, 3)), rng.normal(size=(120, 2))
    sample_mask = ~np.isin(np.arange(120), [0, 40, 41, 119])
    before = clean_values(values, nuisance, sample_mask, 2, BAND)
    values[~sample_mask] += 1000
    nuisance[~sample_mask] += 10
    after = clean_values(values, nuisance, sample_mask, 2, BAND)
    np.testing.assert_allclose(after, before, atol=1e-8)
    assert np.array_equal(np.isnan(after[:, 0]), ~sample_mask)


def test_censored_volumes_are_interpolated_linearly(rng):
    values, sample_mask = rng.normal(size=(120, 1)), ~np.isin(np.arange(120), [0, 40, 41, 42, 119])
    interpolated = np.interp(np.arange(120), np.flatnonzero(sample_mask), values[sample_mask, 0])[
        :, None
    ]
    expected = clean_values(interpolated, np.empty((120, 0)), np.ones(120, bool), 2, BAND)
    actual = clean_values(values, np.empty((120, 0)), sample_mask, 2, BAND)
    np.testing.assert_allclose(actual[sample_mask], expected[sample_mask])


def test_degrees_of_freedom_of_a_working_memory_run():
    degrees_of_freedom = temporal.DegreesOfFreedom.from_sample_mask(
        np.ones(405, bool), 0.72, BAND, 15, 0
    )
    assert degrees_of_freedom.remaining == 41 - 15


@pytest.fixture
def table(rng):
    names = [*confounds.MOTION, "gray_matter", "global_signal", "white_matter", "csf"]
    names += [f"a_comp_cor_{i:02d}" for i in range(9)]
    return pd.DataFrame(rng.normal(size=(20, len(names))), columns=names)


@pytest.mark.parametrize(
    ("names", "n_all", "n_task_safe"),
    [
        ("paper", 15, 12),
        ("24P", 24, 24),
        ("36P", 36, 24),
        ("acompcor", 17, 17),
        ("none", 0, 0),
        ("24P csf trans_x", 25, 25),
    ],
)
def test_presets_have_expected_regressor_counts(table, names, n_all, n_task_safe):
    sizes = [
        confounds.build_regressors(table, names.split(), excluded).shape[1]
        for excluded in ((), confounds.TISSUES)
    ]
    assert sizes == [n_all, n_task_safe]


def test_only_leading_nan_of_difference_measure_is_filled(table):
    table["dvars"] = np.r_[np.nan, np.ones(19)]
    assert confounds.select_columns(table, ["dvars"])["dvars"][0] == 0
    table["csf"] = np.nan
    with pytest.raises(DataError, match="csf has n/a"):
        confounds.build_regressors(table, ["paper"])
