"""Realignment against planted motion."""

import numpy as np
import pytest
from scipy import ndimage

from benchmarks.raw.accuracy import measure_planted_motion
from bidsapp.preprocess import motion
from bidsapp.preprocess.interpolation import interpolate
from bidsapp.preprocess.volume import Volume

VOXEL_SIZE = 4.0
AFFINE = np.diag([VOXEL_SIZE] * 3 + [1])


def test_planted_motion_is_recovered_within_a_tenth(bold):
    errors = measure_planted_motion(bold, np.repeat([0.1, 1, 3], 3), noise=15)
    assert np.abs(errors).max() < 0.1


def test_corrupt_volume_does_not_affect_the_next(bold, rng):
    corrupt = np.roll(bold.values, 20, axis=1) + rng.normal(0, 300, bold.values.shape)
    transforms = motion.estimate_motion([Volume(corrupt, bold.affine), bold], bold)
    np.testing.assert_allclose(transforms[1], np.eye(4), atol=0.01)


def test_reference_is_as_sharp_as_a_volume(bold):
    volumes = [Volume(ndimage.shift(bold.values, (0, y, 0)), AFFINE) for y in (-1.3, 0, 2.1, 0.6)]
    reference = motion.build_reference(volumes).values
    assert min(np.abs(reference - v.values).mean() for v in volumes) < 0.01 * reference.mean()


@pytest.mark.parametrize(
    ("leading", "expected"),
    [([], 0), ([1.3, 1.1, 1.03], 3), ([0.8], 0), ([1, 1.3], 0), ([1.005], 0)],
)
def test_only_leading_bright_volumes_are_not_steady(rng, leading, expected):
    means = 500 * np.r_[leading, rng.normal(1, 0.001, 37)]
    assert motion.count_non_steady_volumes(means) == expected


def test_interpolation_matches_scipy(rng):
    values, indices = rng.normal(size=(7, 9, 5)), rng.uniform(0, [6, 8, 4], (200, 3))
    expected = ndimage.map_coordinates(values, indices.T, mode="reflect")
    actual = interpolate(Volume(values, AFFINE), VOXEL_SIZE * indices)
    np.testing.assert_allclose(actual, expected, atol=1e-3)
