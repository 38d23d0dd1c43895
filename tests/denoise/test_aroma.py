import nibabel
import numpy as np
import pytest
from nilearn.image import smooth_img
from scipy import signal

from bidsapp.core.arrays import compute_correlation
from bidsapp.core.space import Voxels
from bidsapp.denoise import aroma, ica, order
from bidsapp.denoise.smoothing import Smoother


def test_smoothing_agrees_with_nilearn_on_anisotropic_voxels(rng):
    volumes, affine = np.zeros((20, 18, 16, 2)), np.diag([2.0, 3, 4, 1])
    volumes[6:-6, 5:-5, 4:-4] = rng.normal(size=(8, 8, 8, 2))
    mask = volumes[..., 0] != 0
    expected = smooth_img(nibabel.Nifti1Image(volumes, affine), 6).get_fdata()[mask].T
    smoothed = Smoother(Voxels(mask, affine), 6).smooth_voxels(volumes[mask].T.copy())
    np.testing.assert_allclose(smoothed / smoothed.std(), expected / expected.std(), atol=2e-3)


@pytest.mark.parametrize("voxel_size", [1.5, 2, 2.4])
def test_downsampled_sd_interpolates_to_full_resolution_sd(rng, voxel_size):
    mask = ((np.indices((48,) * 3) - 23) ** 2).sum(axis=0) < 23**2
    voxels = Voxels(mask, np.diag([voxel_size] * 3 + [1.0]))
    scales = (20 + voxels.coordinates[:, 0]).astype("f4")
    values = rng.standard_normal((300, voxels.size), "f4") * scales
    smoother = Smoother(voxels, 6)
    samples = smoother.smooth_and_downsample(values)
    assert samples.shape[1] < 1.3 * voxels.size * (voxel_size / 4) ** 3
    ratio = smoother.interpolate_samples(samples.std(axis=0)) / smoother.smooth_voxels(values).std(
        axis=0
    )
    assert np.quantile(np.abs(ratio - 1), 0.95) < 0.1


@pytest.mark.parametrize(("voxel_size", "autocorrelation"), [(2, 0), (3, 0.2), (3, 0.6), (6, 0)])
def test_order_and_time_courses_are_recovered_after_smoothing(rng, voxel_size, autocorrelation):
    voxels = Voxels(np.ones((30, 30, 30), bool), np.diag([voxel_size] * 3 + [1.0]))
    maps = np.zeros((12, 30, 30, 30))
    corners = 10 * rng.permutation(np.argwhere(np.ones((3, 3, 3))))[:12]
    for component_map, (x, y, z) in zip(maps, corners, strict=True):
        component_map[x : x + 7, y : y + 7, z : z + 7] = 2
    time_courses = rng.normal(size=(200, 12))
    noise = signal.lfilter([1], [1, -autocorrelation], rng.normal(size=(200, 27000)), axis=0)
    values = (time_courses @ maps.reshape(12, -1) + noise).astype(np.float32)
    smoothed = Smoother(voxels, 6).smooth_and_downsample(values - values.mean(axis=0))
    components = ica.decompose_run(smoothed.copy(), None, rng)
    assert 12 <= components.mixing.shape[1] <= 18
    assert np.abs(compute_correlation(time_courses, components.mixing)).max(axis=1).min() > 0.9
    z_maps = components.weights @ smoothed / components.noise_sd
    assert np.median(np.abs(z_maps)) == pytest.approx(0.67, abs=0.35)


def test_order_and_time_courses_are_recovered_from_long_run(rng):
    maps = rng.exponential(size=(8, 4000)) * (rng.random((8, 4000)) < 0.1)
    time_courses = rng.normal(size=(2500, 8))
    values = time_courses @ maps + rng.normal(size=(2500, 4000))
    components = ica.decompose_run(values.astype("f4"), None, rng)
    assert 8 <= components.mixing.shape[1] <= 10
    assert np.abs(compute_correlation(time_courses, components.mixing)).max(axis=1).min() > 0.99


@pytest.mark.parametrize("coefficient", [0.3, 0.6, 0.9])
@pytest.mark.parametrize("component_count", [0, 10])
def test_autocorrelated_noise_adds_no_components(rng, coefficient, component_count):
    values = rng.normal(size=(250, 4000))
    values += rng.normal(size=(250, component_count)) @ rng.normal(size=(component_count, 4000)) / 3
    values = signal.lfilter([1], [1, -coefficient], values, axis=0)[50:]
    values -= values.mean(axis=0)
    assert order.estimate_order(values @ values.T, 4000) == max(1, component_count)


def test_order_estimate_detects_components_without_eigenvalue_gap(rng):
    """Strong motion gives many components, with no gap between them and the noise."""
    time_courses = rng.normal(size=(140, 110)) * 0.95 ** np.arange(110)
    values = time_courses @ rng.normal(size=(110, 5000)) + 0.02 * rng.normal(size=(140, 5000))
    assert 30 < order.estimate_order(values @ values.T, 5000) < 65


def test_order_is_capped_above_1000_volumes(rng):
    maps = rng.normal(size=(400, 5000))
    values = rng.normal(size=(1100, 400)) @ maps + rng.normal(size=(1100, 5000))
    assert order.estimate_order(values @ values.T, 5000) == 200


def test_motion_correlation_detects_lags_and_derivatives_despite_constant_column(rng):
    motion = rng.normal(size=(200, 6))
    motion[:, 5] = 0
    shifted, differenced = np.r_[0, motion[:-1, 0]], np.r_[0, np.diff(motion[:, 1])]
    squared = motion[:, 2] * rng.choice([-1, 1], 200)
    mixing = np.column_stack([shifted, differenced, squared, rng.normal(size=200)])
    r = aroma.compute_motion_correlation(mixing, motion, rng)
    np.testing.assert_allclose(r[:3], 1)
    assert r[3] < 0.35


def test_high_frequency_content_matches_sinusoid_frequency():
    times = 2.0 * np.arange(400)[:, None]
    mixing = np.sin(2 * np.pi * times * [0.05, 0.2]) + 1e-3 * np.sin(2 * np.pi * times * 0.24)
    mixing *= np.hanning(400)[:, None]
    expected = (np.array([0.05, 0.2]) - 0.01) / 0.24
    actual = aroma.compute_high_frequency_content(mixing, 2)
    np.testing.assert_allclose(actual, expected, atol=0.01)


def test_spatial_fractions_match_closed_form_values():
    masks = aroma.AromaMasks(*np.eye(4, dtype=bool)[:3])
    edge, csf = aroma.compute_spatial_fractions(np.array([[2.0, -1, 3, 4], [0, 0, 0, 0]]), masks)
    assert (edge.tolist(), csf.tolist()) == ([0.5, 0], [0.2, 0])


def test_only_aggressive_mode_removes_variance_shared_with_signal(rng):
    signal_time_course = rng.normal(size=100)
    mixing = np.column_stack([signal_time_course, signal_time_course + rng.normal(size=100)])
    mixing -= mixing.mean(axis=0)
    remove_nonaggressive, remove_aggressive = (
        aroma.create_noise_projection(mixing, np.array([False, True]), aggressive).compute_residuals
        for aggressive in (False, True)
    )
    np.testing.assert_allclose(remove_nonaggressive(mixing @ [2, 3] + 7), 2 * mixing[:, 0] + 7)
    np.testing.assert_allclose(remove_aggressive(mixing[:, 1]), 0, atol=1e-10)
    assert np.var(remove_aggressive(mixing[:, 0])) < 0.7 * np.var(mixing[:, 0])


@pytest.mark.parametrize("aggressive", [False, True])
def test_removal_handles_zero_and_all_noise_components(rng, aggressive):
    mixing = rng.normal(size=(50, 3))
    no_noise, all_noise = (
        aroma.create_noise_projection(mixing, np.full(3, is_noise), aggressive)
        for is_noise in (False, True)
    )
    np.testing.assert_array_equal(no_noise.compute_residuals(mixing), mixing)
    np.testing.assert_allclose(np.std(all_noise.compute_residuals(mixing), axis=0), 0, atol=1e-10)
