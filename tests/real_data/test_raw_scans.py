"""Real raw scans, against the copies that other software preprocessed."""

import numpy as np
from nilearn import datasets, image

from benchmarks.raw.accuracy import copy_with_block_events, correlate_zmaps
from tests.helpers import NO_ICA, find_single_file, read_tsv

ANTS_CORRELATION = 0.787
"""Of the normalised T1w with the template, by ``benchmarks/raw/ants_peer.py``."""


def test_forrest_matches_its_normalised_copy(app, real_data, tmp_path):
    bids = copy_with_block_events(real_data / "scans", tmp_path / "bids")
    for source, name in (bids, "raw"), (real_data / "scans/forrest-mni", "mni"):
        assert app(source, tmp_path / name, "participant", *NO_ICA) == (0, [])
    assert correlate_zmaps(tmp_path / "raw", tmp_path / "mni").min() > 0.85
    assert not list(tmp_path.glob("raw/*/func/*_bold.nii*"))
    t1w = image.get_data(find_single_file(tmp_path / "raw", "*space-*_T1w.nii.gz"))
    mask = image.get_data(datasets.load_mni152_brain_mask(2)) > 0
    template = image.get_data(datasets.load_mni152_template(2))
    assert np.corrcoef(t1w[mask], template[mask])[0, 1] > ANTS_CORRELATION - 0.02


def test_moving_run_without_contrast_or_t1w_runs_through(app, real_data, tmp_path):
    assert app(real_data / "scans/motion-pair-raw", tmp_path, "participant", *NO_ICA) == (0, [])
    actual, expected = (
        read_tsv(find_single_file(root, "*moving_desc-confounds_timeseries.tsv"))
        for root in (tmp_path, real_data / "scans/motion-pair-mni")
    )
    assert list(actual.filter(like="non_steady")) == ["non_steady_state_outlier00"]
    assert actual.framewise_displacement.corr(expected.framewise_displacement) > 0.8
