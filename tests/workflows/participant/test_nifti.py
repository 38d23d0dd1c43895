"""The participant level on fMRIPrep's NIfTI output."""

import shutil

import nibabel
import numpy as np
import pytest
from nilearn.maskers import NiftiLabelsMasker

from bidsapp.cli import simulate
from bidsapp.denoise.confounds import MOTION
from tests.helpers import (
    FIRST_SUBJECT,
    QUICK,
    REST_RUN,
    SERIES_GLOB,
    find_single_file,
    find_source_file,
    read_outputs,
    read_sidecar,
    read_tsv,
    write_tsv,
)


def save_atlas(bids, path, labels):
    """Save an atlas of slabs along y with ``labels``, within the brain mask; return ``path``."""
    mask = nibabel.load(find_source_file(bids, "*rest*mask.nii.gz"))
    slabs = np.array(labels)[np.arange(mask.shape[1]) * len(labels) // mask.shape[1]]
    nibabel.save(
        nibabel.Nifti1Image((mask.get_fdata() * slabs[:, None]).astype("i2"), mask.affine), path
    )
    return path


def test_denoised_parcel_means_match_nilearn(app, bids, tmp_path):
    atlas = save_atlas(bids, tmp_path / "my atlas.nii.gz", [5, 1, 2])
    options = ["--denoising-method", "none", "--confounds", "csf", *MOTION, "--atlas", atlas]
    result = app(bids, tmp_path / "out", "participant", *REST_RUN, *options, "--no-bandpass")
    assert result == (0, [])
    masker = NiftiLabelsMasker(atlas, detrend=True, standardize=None)
    bold = nibabel.load(find_source_file(bids, "*rest*bold.nii.gz"))
    bold = nibabel.Nifti1Image(bold.get_fdata()[..., 2:], bold.affine)
    confounds = read_tsv(find_source_file(bids, "*rest*timeseries.tsv"))[["csf", *MOTION]][2:]
    actual = read_tsv(find_single_file(tmp_path / "out", "*atlas-myAtlas_stat-mean_timeseries.tsv"))
    assert list(actual) == ["1", "2", "5"]
    np.testing.assert_allclose(actual, masker.fit_transform(bold, confounds=confounds), atol=1e-3)


def test_two_run_z_maps_correlate_with_the_simulated_activation(app, tmp_path):
    bids = tmp_path / "bids"
    size = "--subjects 1 --voxel-size 8 --rest-runs 0 --task-runs 2 --task-volumes 200"
    assert simulate.main([str(bids), *size.split()]) == 0
    contrast = ["--contrast", "one vs two=cond1 - cond2"]
    assert app(bids, tmp_path / "out", "participant", *contrast) == (0, [])
    truth = np.load(find_single_file(bids, "*run-1_truth.npz"))
    maps = dict(zip(truth["state_names"], truth["activation_maps"], strict=True))
    z = nibabel.load(
        find_single_file(tmp_path / "out", "*contrast-oneVsTwo_stat-z_statmap.nii.gz")
    ).get_fdata()
    assert np.corrcoef(z[truth["space_mask"]], maps["cond1"] - maps["cond2"])[0, 1] > 0.7


def test_null_z_values_are_standard_normal_after_aroma(app, bids, tmp_path):
    assert app(bids, tmp_path / "out", "participant", "-t", "blocks") == (0, [])
    null_values = []
    for path in (tmp_path / "out").rglob("*statmap.nii.gz"):
        truth = np.load(find_single_file(bids, f"{path.name[:6]}_task-blocks*truth.npz"))
        z = nibabel.load(path).get_fdata()[truth["space_mask"]]
        null_values.append(z[truth["network_maps"].max(axis=0) < 0.3])
    assert np.concatenate(null_values).std() == pytest.approx(1, abs=0.15)


def test_confounds_from_before_aroma_do_not_reintroduce_noise(app, bids, tmp_path):
    path = find_source_file(bids, "*rest*timeseries.tsv")
    assert app(bids, tmp_path / "a", "participant", *REST_RUN, "--confounds", "none") == (0, [])
    is_noise = (
        read_tsv(find_single_file(tmp_path / "a", "*aroma_metrics.tsv")).label == "noise"
    ).to_numpy()
    noise = (
        read_tsv(find_single_file(tmp_path / "a", "*mixing.tsv"))
        .to_numpy()[:, is_noise]
        .sum(axis=1)
    )
    table = read_tsv(path)
    write_tsv(path, table.assign(tainted=table.global_signal + np.r_[0, 0, 20 * noise]))
    for column in ("global_signal", "tainted"):
        result = app(bids, tmp_path / column, "participant", *REST_RUN, "--confounds", column)
        assert result == (0, [])
    expected, actual = (
        read_tsv(find_single_file(tmp_path / column, SERIES_GLOB))
        for column in ("global_signal", "tainted")
    )
    np.testing.assert_allclose(actual, expected, atol=1e-2)


def test_per_subject_invocations_give_identical_outputs(app, tiny_images, tmp_path):
    result = app(tiny_images, tmp_path / "a", "participant", "--participant-label", "01", "02")
    assert result == (0, [])
    for label in ("02", "sub-01"):
        result = app(tiny_images, tmp_path / "b", "participant", "--participant_label", label)
        assert result == (0, [])
    assert read_outputs(tmp_path / "a") == read_outputs(tmp_path / "b")


def test_uncovered_parcels_are_na_and_pass_the_group_level(app, bids, tmp_path):
    for path in (bids / "derivatives/fmriprep/sub-01").rglob("*bold.nii.gz"):
        image = nibabel.load(path)
        values = image.get_fdata()
        values[:, :7], values[10, 12, 10, 50] = 0, np.nan
        reoriented = nibabel.Nifti1Image(values, image.affine).as_reoriented(
            [[0, -1], [2, 1], [1, 1]]
        )
        nibabel.save(reoriented, path)
    assert app(bids, tmp_path / "out", "participant") == (0, [])
    missing = read_tsv(find_single_file(tmp_path / "out/sub-01", SERIES_GLOB)).isna()
    centroids = read_tsv(tmp_path / "out/atlas-builtin_dseg.tsv").set_index("name").y
    assert missing.all()[centroids < -70].all()
    assert not missing.any()[centroids > -45].any()
    for held_out in ("01", "02"):
        assert app(bids, tmp_path / "out", "group", "--test-label", held_out, *QUICK) == (0, [])
        scores = read_tsv(tmp_path / "out/group/activation_metrics.tsv")
        assert scores.correlation.notna().all()


def test_censoring_preserves_the_time_axis(app, tiny_images, tmp_path):
    options = ["--fd-thresh", 0.3, "--denoising-method", "aggr", "--no-bandpass"]
    assert app(tiny_images, tmp_path, "participant", *REST_RUN, *options) == (0, [])
    is_censored = (
        read_tsv(find_source_file(tiny_images, "*rest*timeseries.tsv")).framewise_displacement[2:]
        > 0.3
    )
    assert (
        read_tsv(find_single_file(tmp_path, SERIES_GLOB)).isna().all(axis=1).tolist()
        == is_censored.tolist()
    )
    quality = read_tsv(find_single_file(tmp_path, "*quality_metrics.tsv")).iloc[0]
    assert quality.dof_left == 98 - is_censored.sum() - 2 - 15 - quality.n_noise_components
    assert is_censored.any()
    assert read_sidecar(find_single_file(tmp_path, SERIES_GLOB))["StartTime"] == 5


def test_missing_confounds_file_is_reported_and_other_runs_complete(app, bids, tmp_path):
    path = find_source_file(bids, "*blocks*timeseries.tsv")
    path.unlink()
    exit_code, (message,) = app(bids, tmp_path / "out", "participant", *FIRST_SUBJECT)
    assert exit_code == 66
    assert f"confounds file {path} does not exist" in message
    assert find_single_file(tmp_path / "out", SERIES_GLOB)


def test_confounds_with_wrong_row_count_are_rejected(app, bids, tmp_path):
    path = find_source_file(bids, "*rest*timeseries.tsv")
    write_tsv(path, read_tsv(path)[:-1])
    exit_code, (message,) = app(bids, tmp_path / "out", "participant", *REST_RUN)
    assert (exit_code, f"{path} has 99 rows" in message) == (65, True)


def test_too_many_regressors_fail_only_the_band_passed_series(app, tiny_images, tmp_path):
    assert app(tiny_images, tmp_path, "participant", *REST_RUN) == (0, [])
    for _ in range(2):
        exit_code, (message,) = app(
            tiny_images, tmp_path, "participant", *REST_RUN, "--confounds", "36P"
        )
        assert exit_code == 65
        assert "98 volumes - 0 censored - 70 filtered out - 36 confounds" in message
    assert not list(tmp_path.rglob(SERIES_GLOB))
    assert find_single_file(tmp_path, "*broadband_timeseries.tsv")


def test_model_embeds_the_custom_atlas_and_masks(app, bids, tmp_path):
    atlas = save_atlas(bids, tmp_path / "atlas-slabs_dseg.nii", range(3, 15))
    (tmp_path / "masks").mkdir()
    for name, labels in {"csf": [0], "edge": [1, 0, 0, 0, 0, 0], "out": [0]}.items():
        save_atlas(bids, tmp_path / f"masks/mask_{name}.nii.gz", labels)
    options = ["-t", "blocks", "--atlas", atlas, "--aroma-masks", tmp_path / "masks"]
    assert app(bids, tmp_path / "a", "participant", *options) == (0, [])
    assert app(bids, tmp_path / "a", "group", *options, *QUICK) == (0, [])
    atlas.unlink()
    shutil.rmtree(tmp_path / "masks")
    model = ["--model", tmp_path / "a/group/models/geometric-blocks"]
    result = app(bids, tmp_path / "b", "participant", *FIRST_SUBJECT, "-t", "blocks", *model)
    assert result == (0, [])
    for pattern in ("*aroma_metrics.tsv", "*atlas-slabs*geometric_states.tsv"):
        assert (
            len(
                {find_single_file(tmp_path / name / "sub-01", pattern).read_text() for name in "ab"}
            )
            == 1
        )
    assert not read_tsv(find_single_file(tmp_path / "b", "*aroma_metrics.tsv")).csf_fraction.any()
    assert app(bids, tmp_path / "b", "participant", *model, "--atlas", "builtin")[0] == 2


def test_native_space_requires_a_custom_atlas(app, bids, tmp_path):
    for path in list(bids.rglob("*space-MNI152NLin2009cAsym*")):
        path.rename(str(path).replace("MNI152NLin2009cAsym", "T1w"))
    exit_code, (message,) = app(bids, tmp_path / "out", "participant", "--space", "T1w")
    assert (exit_code, "not in an MNI152 space" in message) == (2, True)
    options = [
        "--atlas",
        save_atlas(bids, tmp_path / "a.nii", [1, 2]),
        "--denoising-method",
        "none",
    ]
    assert app(bids, tmp_path / "out", "participant", *options) == (0, [])
    exit_code, (message,) = app(bids, tmp_path / "out", "group", "--analysis", "activation")
    assert (exit_code, "voxels do not correspond" in message) == (65, True)
