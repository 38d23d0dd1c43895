"""Slice timing, echo combination and confounds, against their definitions."""

import numpy as np
import pytest

from bidsapp.preprocess.confounds import compute_confounds
from bidsapp.preprocess.resampling import combine_echoes
from bidsapp.preprocess.slice_timing import shift_slices


def test_slices_are_interpolated_to_one_time_and_dummies_do_not_leak():
    shifts, times = np.array([0.5, 0.2, 0, -0.45]), np.arange(60.0)[:, None]
    acquired = (100 + np.sin(0.9 * (times - shifts))).astype(np.float32)
    acquired[:2] = 1000
    actual = np.array(list(shift_slices(acquired, shifts, dummy_count=2)))
    assert (actual[:2] == 1000).all()
    assert np.abs(actual - 100 - np.sin(0.9 * times))[6:-4].max() < 0.02
    assert np.abs(actual[2:] - 100).max() < 1.3


def test_echoes_are_weighted_by_their_bold_sensitivity(rng):
    echo_times, t2star = np.array([0.012, 0.03, 0.048]), np.array([0.01, 0.03, 0.08])
    decay = np.exp(-echo_times[:, None] / t2star)
    echoes = 1000 * decay[:, None] * rng.normal(1, 0.01, (30, 3))
    weights = echo_times[:, None] * decay
    expected = (echoes * weights[:, None]).sum(axis=0) / weights.sum(axis=0)
    np.testing.assert_allclose(list(combine_echoes(echoes, echo_times, 1)), expected, rtol=1e-4)


def test_confounds_follow_their_definitions(rng):
    values, noise = rng.normal(500, 5, (100, 400)).astype(np.float32), rng.normal(size=100)
    masks = {"white_matter": np.arange(400) < 30, "csf": np.zeros(400, bool)}
    values[:, :30] += 8 * noise[:, None]
    motion = np.zeros((100, 6))
    motion[50:] = [0.3, 0, 0, 0, 0.01, 0]
    table = compute_confounds(values, motion, masks, 2.0, dummy_count=2)
    np.testing.assert_allclose(table.white_matter, values[:, :30].mean(axis=1), rtol=1e-5)
    assert not {"csf", "c_comp_cor_00", "motion_outlier01", "cosine03"} & set(table)
    assert table.framewise_displacement[50] == pytest.approx(0.8)
    assert (table.motion_outlier00[50], table.non_steady_state_outlier01[1]) == (1, 1)
    assert table.trans_x_derivative1_power2[50] == pytest.approx(0.09)
    assert table.loc[0, ["dvars", "rmsd", "rot_x_derivative1"]].isna().all()
    assert table.std_dvars.mean() == pytest.approx(1, abs=0.1)
    assert abs(np.corrcoef(table.a_comp_cor_00[2:], noise[2:])[0, 1]) > 0.9
    assert abs(table.a_comp_cor_00 @ table.cosine02) < 1e-4
