"""Comparisons with the features, masks and labels of the ICA-AROMA reference, on real data."""

import nibabel
import numpy as np
import pytest

from benchmarks.real_scans import measure_aroma
from bidsapp.core.space import Voxels
from bidsapp.denoise import aroma
from bidsapp.io.images import read_mask
from bidsapp.io.template import load_template
from bidsapp.workflows.participant.preprocessing import MASK_FILES


@pytest.fixture
def aroma_directory(real_data):
    return real_data / "aroma"


def is_noise(*features):
    return np.array(aroma.find_noise_reasons(*features)) != ""


def test_temporal_features_match_reference(aroma_directory, rng):
    directory = aroma_directory / "meica-features"
    mixing, motion = np.loadtxt(directory / "melodic_mix"), np.loadtxt(directory / "mc_fsl.txt")
    actual = aroma.compute_high_frequency_content(mixing, 2)
    np.testing.assert_allclose(actual, np.load(directory / "HFC.npy"))
    actual = aroma.compute_motion_correlation(mixing, motion, rng)
    np.testing.assert_allclose(actual, np.load(directory / "max_correls.npy"), atol=0.01)


def test_classification_matches_reference(aroma_directory):
    features = np.loadtxt(aroma_directory / "real-maps/feature_scores.txt").T
    expected = np.loadtxt(aroma_directory / "real-maps/classified_motion_ICs.txt", delimiter=",")
    assert (np.flatnonzero(is_noise(*features)) + 1).tolist() == expected.tolist()


def test_derived_masks_give_same_labels_as_reference_masks(aroma_directory):
    image = nibabel.load(aroma_directory / "real-maps/melodic_IC_thr.nii.gz")
    voxels = Voxels(image.get_fdata().any(axis=-1), image.affine)
    motion, _, high_frequency, _ = np.loadtxt(aroma_directory / "real-maps/feature_scores.txt").T
    labels = []
    for masks in (
        aroma.AromaMasks(
            *(read_mask(aroma_directory / "masks" / name, voxels) for name in MASK_FILES)
        ),
        load_template().resample_aroma_masks(voxels),
    ):
        edge, csf = aroma.compute_spatial_fractions(image.get_fdata()[voxels.mask].T, masks)
        labels.append(is_noise(motion, edge, high_frequency, csf))
    assert np.sum(labels[0] == labels[1]) >= 42


def test_derived_masks_overlap_reference_masks(aroma_directory):
    grid = load_template().brain.get_full_space()
    masks = load_template().resample_aroma_masks(grid)
    for name, actual in zip(MASK_FILES[:2], masks, strict=False):
        expected = read_mask(aroma_directory / "masks" / name, grid)
        assert 2 * (actual & expected).sum() / (actual.sum() + expected.sum()) > 0.75


def test_real_motion_is_removed_and_labels_match_reference_masks(
    real_data, aroma_directory, tmp_path
):
    runs = measure_aroma(real_data / "scans/motion-pair-mni", aroma_directory / "masks", tmp_path)
    assert runs.dvars_left["sub-01_task-motor_acq-moving"] <= 0.55
    assert runs.agreement.min() >= 0.9
