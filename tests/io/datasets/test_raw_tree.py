"""Discovery and validation of raw datasets. No image here is registered."""

import json
from itertools import permutations, product

import nibabel
import numpy as np
import pytest

from bidsapp.io import raw_images
from bidsapp.io.datasets.discovery import InputFileSet
from bidsapp.settings import Selection, Settings
from tests.helpers import update_json

RUN = "sub-01/func/sub-01_task-rest"
SLICE_TIMES = [0, 1, 0.25, 1.25, 0.5, 1.5]
AFFINE = np.diag([5.0, 6, 7, 1])


def write_image(path, shape=(4, 5, 6, 100), **metadata):
    path.parent.mkdir(parents=True, exist_ok=True)
    values = np.random.default_rng(0).integers(1, 999, shape, np.int16)
    nibabel.save(nibabel.Nifti1Image(values, AFFINE), path)
    if metadata:
        update_json(path.with_name(path.name.split(".")[0] + ".json"), **metadata)


def find_runs(root, **selection):
    settings = Settings(root, root.parent / "out", Selection(**selection))
    return InputFileSet(settings).build_dataset(None, None).runs


@pytest.fixture
def raw(tmp_path):
    write_image(tmp_path / f"bids/{RUN}_bold.nii", RepetitionTime=2, SliceTiming=SLICE_TIMES)
    return tmp_path / "bids"


def test_derivatives_are_preferred_and_statecasts_own_are_not(raw):
    name = f"{RUN}_space-MNI152NLin2009cAsym_desc-preproc_bold.nii"
    write_image(raw / "derivatives/tool" / name)
    assert find_runs(raw)[0].data.name.endswith("preproc_bold.nii")
    description = {"GeneratedBy": [{"Name": "statecast"}]}
    (raw / "derivatives/tool/dataset_description.json").write_text(json.dumps(description))
    write_image(raw / f"derivatives/tool/{RUN}_desc-coreg_boldref.nii")
    assert find_runs(raw)[0].raw_files


def test_t1w_comes_from_any_session_and_follows_the_filter_file(raw):
    for session in "ab":
        write_image(raw / f"sub-01/ses-{session}/anat/sub-01_ses-{session}_T1w.nii.gz", (4, 5, 6))
    assert find_runs(raw)[0].raw_files.t1w.name == "sub-01_ses-a_T1w.nii.gz"
    for session, expected in ("b", "sub-01_ses-b_T1w.nii.gz"), ("c", None):
        (path := raw / "filter.json").write_text(json.dumps({"t1w": {"session": session}}))
        t1w = find_runs(raw, bids_filter_file=path)[0].raw_files.t1w
        assert (t1w and t1w.name) == expected


def test_echoes_form_one_run_without_their_phase(tmp_path):
    for echo, part in product((1, 2), ("mag", "phase")):
        path = tmp_path / f"bids/{RUN}_echo-{echo}_part-{part}_bold.nii"
        write_image(path, RepetitionTime=2, EchoTime=0.01 * echo)
    (run,) = find_runs(tmp_path / "bids")
    assert run.name == "sub-01_task-rest_part-mag"
    assert raw_images.read_acquisition(run).echo_times == (0.01, 0.02)


def test_every_axis_order_gives_the_same_corrected_volumes(raw):
    def read_corrected_run():
        acquisition = raw_images.read_acquisition(run := find_runs(raw)[0])
        volumes = list(acquisition.iterate_volumes(run.data, 0))
        return np.array([volume.values for volume in volumes]), volumes[0].affine

    write_image(path := raw / f"{RUN}_bold.nii", (4, 5, 6, 34))
    image, (expected, _) = nibabel.Nifti1Image.from_bytes(path.read_bytes()), read_corrected_run()
    assert np.abs(expected - np.moveaxis(image.get_fdata(), 3, 0)).max() > 100
    for order, signs in product(permutations(range(3)), product((1, -1), repeat=3)):
        nibabel.save(image.as_reoriented(np.c_[order, signs]), path)
        direction = "ijk"[order[2]] + "-" * (signs[2] < 0)
        update_json(raw / f"{RUN}_bold.json", SliceEncodingDirection=direction)
        values, affine = read_corrected_run()
        np.testing.assert_array_equal(values, expected)
        np.testing.assert_array_equal(affine, AFFINE)


def test_dry_run_lists_the_preprocessing_and_writes_nothing(app, raw, tmp_path):
    assert app(raw, tmp_path / "out", "participant", "--dry-run", "--confounds", "acompcor") == (
        0,
        [],
    )
    assert "motion, slice timing, registration without a T1w, AROMA" in app.output
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("options", [["--dry-run"], []])
@pytest.mark.parametrize(
    ("metadata", "shape", "expected"),
    [
        ({"SliceTiming": [1000 * t for t in SLICE_TIMES]}, None, "not in milliseconds"),
        ({"SliceTiming": SLICE_TIMES[1:]}, None, "has 6 slices"),
        ({"SliceTiming": "interleaved"}, None, "no list of numbers"),
        ({"SliceEncodingDirection": "up"}, None, "SliceEncodingDirection 'up'"),
        ({"RepetitionTime": None}, None, "RepetitionTime"),
        ({}, (4, 5, 6), "four dimensions"),
        ({}, (4, 5, 6, 10), "34 are needed"),
        ({}, (40, 50, 1, 40), "at least 4 voxels"),
    ],
)
def test_invalid_run_is_named(app, raw, tmp_path, options, metadata, shape, expected):
    update_json(raw / f"{RUN}_bold.json", **metadata)
    if shape:
        write_image(raw / f"{RUN}_bold.nii", shape)
    exit_code, (message,) = app(raw, tmp_path / "out", "participant", *options)
    assert (exit_code, f"{RUN}_bold." in message, expected in message) == (65, True, True)


def test_missing_t1w_content_gives_its_runs_a_failure_record(app, raw, tmp_path):
    (anat := raw / "sub-01/anat").mkdir()
    (anat / "sub-01_T1w.nii.gz").symlink_to("absent")
    for options in ["--dry-run"], []:
        exit_code, (message,) = app(raw, tmp_path / "out", "participant", *options)
        assert (exit_code, "sub-01_T1w.nii.gz is a link" in message) == (66, True)
    assert list(tmp_path.glob("out/sub-01/log/*_failure.json"))


def test_options_that_cannot_apply_are_rejected(app, raw, tiny_images, tmp_path):
    exit_code, (message,) = app(raw, tmp_path / "out", "participant", "--space", "fsLR")
    assert (exit_code, "run fMRIPrep" in message) == (2, True)
    exit_code, (message,) = app(
        tiny_images, tmp_path / "out", "participant", "--write-preprocessed"
    )
    assert (exit_code, "preprocessed already" in message) == (2, True)
