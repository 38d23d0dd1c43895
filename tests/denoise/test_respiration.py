import numpy as np
import pytest

from bidsapp.denoise import respiration
from bidsapp.denoise.confounds import compute_framewise_displacement
from bidsapp.errors import DataError


def make_motion(rng, repetition_time, breathing_mm):
    """Return a slow random walk, plus ``breathing_mm`` along y at 18.6 breaths per minute."""
    motion = np.cumsum(rng.normal(size=(400, 6)) * np.repeat([0.01, 0.0002], 3), axis=0)
    motion[:, 1] += breathing_mm * np.sin(2 * np.pi * 0.31 * repetition_time * np.arange(400))
    return motion


@pytest.mark.parametrize("repetition_time", [0.4, 0.8, 1.5, 2])
def test_suggested_band_removes_respiration_and_preserves_head_motion(rng, repetition_time):
    motion = make_motion(rng, repetition_time, 0.15)
    band = respiration.find_respiration_band(motion, repetition_time)
    motion[200:, 0] += 2
    for rates in band, (15, 22):
        filtered = respiration.filter_motion(motion, rates, repetition_time)
        displacement = compute_framewise_displacement(filtered)
        assert (displacement.argmax(), displacement[200] > 0.8) == (200, True)
        assert np.delete(displacement, np.r_[:4, 185:215, 396:400]).max() < 0.15


@pytest.mark.parametrize("repetition_time", [0.72, 2, 3.5])
def test_head_motion_is_not_detected_as_respiration(rng, repetition_time):
    for _ in range(30):
        motion = make_motion(rng, repetition_time, 0)
        motion[rng.integers(400, size=3)] += rng.normal(size=(3, 6)) * np.repeat([1, 0.01], 3)
        assert respiration.find_respiration_band(motion, repetition_time) is None


def test_filter_design_rejects_band_that_aliases_to_low_frequencies():
    with pytest.raises(DataError, match="--motion-filter 15 22 aliases"):
        respiration.design_motion_filter((15, 22), 3)
