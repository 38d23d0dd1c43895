"""Both levels on a simulated raw dataset.

sub-01 has a T1w in a session of its own, two echoes, an SBRef, a field map and a one-sided mark.
sub-02 has no T1w. The run of sub-03 is noise.
"""

import shutil

import nibabel
import numpy as np
import pytest
from nibabel import affines

from bidsapp.cli import simulate
from bidsapp.cli.app import main
from bidsapp.denoise.confounds import MOTION
from tests.helpers import (
    NO_ICA,
    find_single_file,
    read_job_times,
    read_methods,
    read_sidecar,
    read_tsv,
    update_json,
)

MARK_MM = np.array([-40, -20, 30])
OPTIONS = ("participant", *NO_ICA, "--write-preprocessed")


def read_truth(bids, subject, suffix):
    return np.load(find_single_file(bids / "sourcedata", f"sub-{subject}_*_{suffix}.npz"))


def rewrite_first_subject(bids):
    path = find_single_file(bids / "sub-01", "*_bold.nii.gz")
    image, prefix = nibabel.load(path), str(path).removesuffix("_bold.nii.gz")
    distances = np.linalg.norm(
        read_truth(bids, "01", "scanner")["template_coordinates"] - MARK_MM, axis=1
    )
    values = image.get_fdata(dtype=np.float32)
    values[distances.reshape(image.shape[:3]) < 10, 60:70] += 150
    for echo, scale in (1, 1), (2, 0.6):
        nibabel.save(
            nibabel.Nifti1Image(scale * values, image.affine), f"{prefix}_echo-{echo}_bold.nii"
        )
        update_json(
            path.with_name(f"{prefix}_echo-{echo}_bold.json".rpartition("/")[2]),
            EchoTime=0.02 * echo,
        )
    nibabel.save(nibabel.Nifti1Image(values[..., 5], image.affine), f"{prefix}_echo-1_sbref.nii")
    path.unlink()
    (anat := bids / "sub-01/ses-x/anat").mkdir(parents=True)
    (bids / "sub-01/anat/sub-01_T1w.nii.gz").rename(anat / "sub-01_ses-x_T1w.nii.gz")
    (bids / "sub-01/fmap").mkdir()
    (bids / "sub-01/fmap/sub-01_phasediff.nii.gz").touch()


@pytest.fixture(scope="module")
def bids(tmp_path_factory):
    root = tmp_path_factory.mktemp("raw") / "bids"
    size = (
        "--layout raw --subjects 3 --voxel-size 7 --rest-runs 0 --task-volumes 110 --conditions 1"
    )
    assert simulate.main([str(root), *size.split()]) == 0
    rewrite_first_subject(root)
    for subject in "02", "03":
        shutil.rmtree(root / f"sub-{subject}/anat")
    image = nibabel.load(path := find_single_file(root / "sub-03", "*_bold.nii.gz"))
    rng = np.random.default_rng(0)
    noise = rng.uniform(100, 900, (*image.shape[:3], 1)) + rng.normal(size=40)
    nibabel.save(nibabel.Nifti1Image(noise.astype(np.int16), image.affine), path)
    return root


@pytest.fixture(scope="module")
def output_dir(bids):
    output_dir = bids / "derivatives/statecast"
    assert main([str(bids), str(output_dir), *OPTIONS, "--nprocs", "1"]) in (1, 65)
    return output_dir


def test_mark_stays_on_the_left_at_its_coordinates(output_dir):
    image = nibabel.load(find_single_file(output_dir / "sub-01", "*preproc_bold.nii.gz"))
    values = image.get_fdata()
    increase = values[..., 61:69].mean(axis=3) - values[..., np.r_[50:59, 71:80]].mean(axis=3)
    centre = affines.apply_affine(image.affine, np.argwhere(increase > 0.6 * increase.max())).mean(
        0
    )
    assert np.linalg.norm(centre - MARK_MM) < 3.5


@pytest.mark.parametrize("subject", ["01", "02"])
def test_confounds_and_zmap_match_the_truth(bids, output_dir, subject):
    directory, truth = output_dir / f"sub-{subject}", read_truth(bids, subject, "truth")
    confounds = read_tsv(find_single_file(directory, "*confounds_timeseries.tsv"))
    assert confounds.filter(like="non_steady").shape[1] == 2
    expected_motion = read_truth(bids, subject, "scanner")["motion"]
    assert np.corrcoef(confounds[MOTION[0]], expected_motion[:, 0])[0, 1] > 0.9
    zmap = nibabel.load(find_single_file(directory, "*_statmap.nii.gz"))
    to_indices = np.linalg.inv(zmap.affine) @ truth["space_affine"]
    indices = affines.apply_affine(to_indices, np.argwhere(truth["space_mask"])).round().astype(int)
    actual = zmap.get_fdata()[tuple(indices.clip(0).T)]
    assert np.corrcoef(actual, truth["activation_maps"][1])[0, 1] > 0.55


def test_start_time_is_the_middle_of_the_acquisition(bids, output_dir):
    slice_times = read_sidecar(find_single_file(bids / "sub-02", "*_bold.nii.gz"))["SliceTiming"]
    sidecar = read_sidecar(find_single_file(output_dir / "sub-02", "*preproc_bold.nii.gz"))
    assert (sidecar["StartTime"], sidecar["SliceTimingCorrected"]) == (max(slice_times) / 2, True)


def test_reports_show_registrations_and_limitations(output_dir):
    page = (output_dir / "sub-01.html").read_text()
    assert len(list(output_dir.glob("sub-01/figures/*registration*.svg"))) == 2
    assert page.count("Field maps exist, but were not used") == 2
    for phrase in "single-band reference", "across echoes", "without a T1w", "Prefer fMRIPrep":
        assert phrase in read_methods(output_dir)


def test_failed_registration_is_shown_and_never_analysed(output_dir):
    assert "Excluded." in (output_dir / "sub-03.html").read_text()
    assert list(output_dir.glob("sub-03/figures/*registration*.svg"))
    assert not list(output_dir.glob("sub-03/func/*.tsv"))


def test_second_call_is_cached_and_the_dry_run_knows(app, bids, output_dir):
    job_times = read_job_times(output_dir)
    for options in [], ["--dry-run"]:
        (message,) = app(bids, output_dir, *OPTIONS, *options)[1]
        assert "sub-03_task-blocks_run-1_bold.nii.gz failed its registration" in message
    assert "2 up to date, 1 faulty" in app.output
    assert "sub-01: Field maps exist" in app.log
    assert read_job_times(output_dir) == job_times


def test_written_run_gives_the_same_series_as_the_stream(app, bids, output_dir, tmp_path):
    assert app(output_dir, tmp_path, "participant", *NO_ICA, "--participant-label", "01") == (0, [])
    actual, expected = (
        read_tsv(find_single_file(root / "sub-01", "*stat-mean_timeseries.tsv"))
        for root in (tmp_path, output_dir)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_group_level_excludes_the_failure_and_its_model_applies(app, bids, output_dir, tmp_path):
    copy = shutil.copytree(output_dir, tmp_path / "out")
    assert app(bids, copy, "group", "--state-model", "hmm", "--test-label", "02") == (0, [])
    assert "failed its registration" in read_tsv(copy / "group/excluded.tsv").reason[0]
    (states := find_single_file(copy / "sub-02", "*hmm_states.tsv")).unlink()
    model = "--model", copy / "group/models", "--participant-label", "02"
    assert app(bids, copy, "participant", "--write-preprocessed", *model) == (0, [])
    assert len(read_tsv(states)) == 110
