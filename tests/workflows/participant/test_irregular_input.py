"""Input that has made other tools fail, or silently give wrong results."""

import gzip
import shutil

import nibabel
import numpy as np
import pandas as pd
import pytest

from bidsapp.cli import simulate
from tests.helpers import (
    FIRST_SUBJECT,
    NO_ICA,
    REST_RUN,
    SERIES_GLOB,
    find_single_file,
    find_source_file,
    read_sidecar,
    read_tsv,
    update_json,
    write_tsv,
)

TASK_RUN = (*FIRST_SUBJECT, "-t", "blocks")


@pytest.fixture
def run_participant(app, bids, tmp_path):
    """A function that runs the participant level into ``tmp_path / name`` and asserts success."""

    def run(name, *options):
        assert app(bids, tmp_path / name, "participant", *options) == (0, [])
        return tmp_path / name

    return run


def transform_image(path, transform):
    image = nibabel.load(path)
    nibabel.save(transform(nibabel.Nifti1Image(image.get_fdata(dtype="f4"), image.affine)), path)


def load_z_map(output_dir, contrast="cond1"):
    return nibabel.load(
        find_single_file(output_dir, f"*contrast-{contrast}_*statmap.nii.gz")
    ).get_fdata()


def find_events(bids):
    return find_single_file(bids / "sub-01", "*events.tsv")


def test_start_time_and_dummy_scans_keep_events_aligned(run_participant, bids):
    """Three descriptions of the same experiment give the same z-map."""
    expected = load_z_map(run_participant("plain", *TASK_RUN, *NO_ICA))
    events, sidecar = (
        read_tsv(find_events(bids)),
        find_source_file(bids, "*blocks*preproc_bold.json"),
    )
    write_tsv(find_events(bids), events.assign(onset=events.onset + 7))
    assert not np.allclose(
        load_z_map(run_participant("late", *TASK_RUN, *NO_ICA)), expected, atol=0.5
    )
    update_json(sidecar, StartTime=8.0)
    np.testing.assert_allclose(
        load_z_map(run_participant("shifted", *TASK_RUN, *NO_ICA)), expected, atol=0.05
    )
    transform_image(
        find_source_file(bids, "*blocks*bold.nii.gz"), lambda image: image.slicer[..., 2:]
    )
    write_tsv(path := find_source_file(bids, "*blocks*timeseries.tsv"), read_tsv(path)[2:])
    update_json(sidecar, StartTime=12.0)
    np.testing.assert_allclose(
        load_z_map(run_participant("cut", *TASK_RUN, *NO_ICA)), expected, atol=0.05
    )


def test_three_non_steady_state_columns_drop_three_volumes_before_ica(run_participant, bids):
    table = read_tsv(path := find_source_file(bids, "*rest*timeseries.tsv"))
    write_tsv(path, table.assign(non_steady_state_outlier02=1.0 * (table.index == 2)))
    before = run_participant("before", *REST_RUN)
    gains = np.r_[0, np.nan, 50, np.ones(97)]
    transform_image(
        find_source_file(bids, "*rest*bold.nii.gz"),
        lambda image: nibabel.Nifti1Image(image.dataobj * gains, image.affine),
    )
    after = run_participant("after", *REST_RUN)
    assert len(read_tsv(find_single_file(after, "*mixing.tsv"))) == 97
    for pattern in ("*mixing.tsv", SERIES_GLOB):
        assert (
            find_single_file(after, pattern).read_text()
            == find_single_file(before, pattern).read_text()
        )


def reorient_image(image):
    return image.as_reoriented([[2, -1], [0, 1], [1, -1]])


def upsample_image(image):
    scaling = nibabel.affines.from_matvec(np.eye(3) / 2, [-0.25] * 3)
    return nibabel.Nifti1Image(
        np.kron(image.dataobj, np.ones((2, 2, 2), "f4")), image.affine @ scaling
    )


def to_scaled_integers(image):
    scaled = nibabel.Nifti1Image((2 * image.get_fdata() - 100).astype("i2"), image.affine)
    scaled.header.set_slope_inter(0.5, 50)
    return scaled


def corrupt_header_tr(image):
    image.header["pixdim"][4] = 2000
    return image


@pytest.mark.parametrize(
    ("pattern", "transform"),
    [
        ("*rest*mask.nii.gz", reorient_image),
        ("*rest*mask.nii.gz", upsample_image),
        ("*rest*bold.nii.gz", reorient_image),
        ("*rest*bold.nii.gz", to_scaled_integers),
        ("*rest*bold.nii.gz", corrupt_header_tr),
    ],
)
def test_image_storage_variants_give_the_same_series(run_participant, bids, pattern, transform):
    expected = read_tsv(find_single_file(run_participant("clean", *REST_RUN), SERIES_GLOB))
    transform_image(find_source_file(bids, pattern), transform)
    pd.testing.assert_frame_equal(
        read_tsv(find_single_file(run_participant("other", *REST_RUN), SERIES_GLOB)),
        expected,
        atol=0.02,
    )


def test_sparse_and_single_voxel_labels_get_columns_on_any_grid(run_participant, bids, tmp_path):
    mask = nibabel.load(find_source_file(bids, "*rest*mask.nii.gz"))
    labels = mask.get_fdata() * np.where(np.arange(mask.shape[0]) < 10, 1, 5)[:, None, None]
    labels[8, 12, 12] = 2
    tables = []
    for name, transform in {
        "same": lambda image: image,
        "reoriented": reorient_image,
        "upsampled": upsample_image,
    }.items():
        nibabel.save(
            transform(nibabel.Nifti1Image(labels, mask.affine)), atlas := tmp_path / f"{name}.nii"
        )
        output_dir = run_participant(
            name, "-t", "rest", *NO_ICA, "--atlas", atlas, "--write-denoised"
        )
        columns = [list(read_tsv(path)) for path in output_dir.rglob(SERIES_GLOB)]
        assert columns == [["1", "2", "5"]] * 3
        tables.append(read_tsv(find_single_file(output_dir / "sub-01", SERIES_GLOB)))
        pd.testing.assert_frame_equal(tables[-1], tables[0])
    voxel = nibabel.load(
        find_single_file(output_dir / "sub-01", "*denoised_bold.nii.gz")
    ).get_fdata()[8, 12, 12]
    np.testing.assert_allclose(tables[0]["2"], voxel, atol=1e-3)


def test_zero_voxels_are_excluded_from_parcel_means(run_participant, bids, tmp_path):
    mask = nibabel.load(find_source_file(bids, "*rest*mask.nii.gz"))
    labels = mask.get_fdata() * np.where(np.arange(mask.shape[0]) < 10, 1, 2)[:, None, None]
    nibabel.save(nibabel.Nifti1Image(labels, mask.affine), tmp_path / "whole.nii")
    is_covered = np.ones(mask.shape)
    is_covered[:10, :10] = 0
    nibabel.save(nibabel.Nifti1Image(labels * is_covered, mask.affine), tmp_path / "part.nii")
    options = (*REST_RUN, *NO_ICA, "--confounds", "none", "--atlas")
    expected = read_tsv(
        find_single_file(run_participant("part", *options, tmp_path / "part.nii"), SERIES_GLOB)
    )
    transform_image(
        find_source_file(bids, "*rest*bold.nii.gz"),
        lambda image: nibabel.Nifti1Image(image.dataobj * is_covered[..., None], image.affine),
    )
    full_options = (*options, tmp_path / "whole.nii")
    pd.testing.assert_frame_equal(
        read_tsv(find_single_file(run_participant("whole", *full_options), SERIES_GLOB)), expected
    )
    strict_series = read_tsv(
        find_single_file(
            run_participant("whole", *full_options, "--min-coverage", 0.9), SERIES_GLOB
        )
    )
    assert strict_series.isna().all().tolist() == [True, False]


def clear_column(path):
    write_tsv(path, read_tsv(path).assign(white_matter=np.nan))


def replace_with_broken_link(path):
    path.unlink()
    path.symlink_to("../../.git/annex/objects/absent")


def exceed_volume_limit(path):
    header = nibabel.load(path).header.copy()
    header.set_data_shape((*header.get_data_shape()[:3], 8001))
    path.write_bytes(gzip.compress(header.binaryblock + bytes(4)))


@pytest.mark.parametrize("dry_run", [(), ("--dry-run",)])
@pytest.mark.parametrize(
    ("pattern", "corrupt", "expected_code", "fragment"),
    [
        ("timeseries.tsv", clear_column, 65, "white_matter has n/a"),
        ("timeseries.tsv", lambda path: path.write_text(""), 65, "is empty"),
        ("timeseries.tsv", lambda path: read_tsv(path).to_csv(path, sep=";"), 65, "by tabs"),
        ("timeseries.tsv", replace_with_broken_link, 66, "datalad get"),
        ("bold.nii.gz", lambda path: path.write_bytes(path.read_bytes()[:-999]), 65, "damaged"),
        ("bold.nii.gz", lambda path: path.write_text(""), 65, "damaged"),
        ("bold.nii.gz", replace_with_broken_link, 66, "datalad get"),
        ("bold.nii.gz", exceed_volume_limit, 65, "8001 volumes, and the limit is 8000"),
        ("mask.nii.gz", lambda path: path.unlink(), 66, "does not exist"),
        ("preproc_bold.json", lambda path: path.write_text("{"), 65, "not valid JSON"),
    ],
)
def test_invalid_file_is_reported_and_other_runs_complete(
    app, bids, tmp_path, pattern, corrupt, expected_code, fragment, dry_run
):
    corrupt(path := find_source_file(bids, f"*blocks*{pattern}"))
    exit_code, (message,) = app(
        bids, tmp_path / "out", "participant", *FIRST_SUBJECT, *NO_ICA, *dry_run
    )
    assert (exit_code, str(path) in message, fragment in message) == (expected_code, True, True), (
        message
    )
    assert len(list(tmp_path.glob(f"out/**/{SERIES_GLOB}"))) == (not dry_run)


def test_long_run_gets_a_plausible_ica_dimensionality_and_all_outputs(app, tmp_path):
    size = "--subjects 1 --voxel-size 6 --repetition-time 0.72 --rest-volumes 2100 --task-runs 0"
    assert simulate.main([str(tmp_path / "bids"), *size.split()]) == 0
    assert app(tmp_path / "bids", tmp_path / "out", "participant") == (0, [])
    assert 15 <= len(read_tsv(find_single_file(tmp_path / "out", "*aroma_metrics.tsv"))) <= 20
    assert read_tsv(find_single_file(tmp_path / "out", SERIES_GLOB)).dropna().shape == (2098, 268)
    assert read_sidecar(find_single_file(tmp_path / "out", "*summary.npz"))["Rank"] == 1048


def test_sparse_acquisition_is_rejected(app, bids, tmp_path):
    update_json(
        find_source_file(bids, "*rest*preproc_bold.json"), RepetitionTime=None, VolumeTiming=[0, 5]
    )
    exit_code, (message,) = app(bids, tmp_path / "out", "participant", *REST_RUN)
    assert (exit_code, "sparse designs" in message) == (65, True)


def test_run_without_the_space_fails_and_other_runs_give_the_map(app, bids, tmp_path):
    bold = find_source_file(bids, "*blocks*bold.nii.gz")
    shutil.copy(bold, bold.with_name("sub-01_task-blocks_run-2_space-T1w_desc-preproc_bold.nii.gz"))
    exit_code, (message,) = app(bids, tmp_path / "out", "participant", *FIRST_SUBJECT, *NO_ICA)
    assert (exit_code, "exists for sub-01_task-blocks_run-2" in message) == (66, True)
    assert find_single_file(tmp_path / "out", SERIES_GLOB)
    sources = read_sidecar(find_single_file(tmp_path / "out", "*cond1*statmap.nii.gz"))["Sources"]
    assert ["run-1" in name for name in sources] == [True]


def to_spreadsheet_format(path):
    header, *rows = (" \t ".join(line.split("\t")) + "\t" for line in path.read_text().splitlines())
    path.write_bytes("\r\n".join([header, "", *rows, "\t\t", ""]).encode("utf-8-sig"))


def test_spreadsheet_formatted_tables_give_identical_maps(run_participant, bids):
    expected = load_z_map(run_participant("clean", *TASK_RUN))
    to_spreadsheet_format(find_events(bids))
    table = read_tsv(path := find_source_file(bids, "*blocks*timeseries.tsv"))
    write_tsv(path, table.assign(note=np.where(table.index == 7, "coughed", "")))
    to_spreadsheet_format(path)
    np.testing.assert_array_equal(load_z_map(run_participant("saved", *TASK_RUN)), expected)


def test_condition_missing_from_one_run_is_estimated_from_the_other(run_participant, bids):
    one_run = run_participant("one", *TASK_RUN, *NO_ICA)
    for path in list(bids.rglob("sub-01/func/*blocks_run-1*")):
        shutil.copy(path, str(path).replace("run-1", "run-2"))
    events = read_tsv(events_path := find_single_file(bids / "sub-01", "*run-2_events.tsv"))
    write_tsv(events_path, events.replace({"trial_type": {"cond1": "other"}}))
    two_runs = run_participant("two", *TASK_RUN, *NO_ICA)
    np.testing.assert_allclose(
        load_z_map(two_runs, "cond1"), load_z_map(one_run, "cond1"), atol=1e-4
    )
    np.testing.assert_allclose(
        load_z_map(two_runs, "other"), load_z_map(one_run, "cond1"), atol=1e-4
    )
    assert load_z_map(two_runs, "cond2").std() > 1.3 * load_z_map(one_run, "cond2").std()


def test_events_after_the_run_end_are_logged_and_ignored(app, run_participant, bids):
    expected = load_z_map(run_participant("clean", *TASK_RUN, *NO_ICA))
    with find_events(bids).open("a") as file:
        file.write("900\t10\tcond1\n950\t10\tlate\n")
    output_dir = run_participant("late", *TASK_RUN, *NO_ICA)
    assert f"{find_events(bids)}: 2 events start after the end" in app.log
    np.testing.assert_array_equal(load_z_map(output_dir), expected)
    assert not list(output_dir.rglob("*contrast-late*"))


@pytest.mark.parametrize(
    ("text", "fragment"),
    [
        ("onset\tblock\n20\ta\n", "'onset', 'block'"),
        ("onset\tduration\ttrial_type\n20\t-3\ta\n", "line 2"),
        ("onset\tduration\ttrial_type\n20000\t30000\ta\n", "not in milliseconds"),
        ("onset\tduration\ttrial_type\n20,5\t30\ta\n", "decimal point"),
    ],
)
def test_invalid_events_fail_only_the_z_maps(app, bids, tmp_path, text, fragment):
    find_events(bids).write_text(text)
    exit_code, (message,) = app(bids, tmp_path / "out", "participant", *TASK_RUN, *NO_ICA)
    assert (exit_code, str(find_events(bids)) in message, fragment in message) == (65, True, True)
    assert find_single_file(tmp_path / "out", "*stat-mean_timeseries.tsv")


def test_fmriprep_1_2_names_and_raw_dataset_timing_are_supported(run_participant, bids):
    update_json(sidecar := find_source_file(bids, "*rest*preproc_bold.json"), StartTime=None)
    expected = find_single_file(run_participant("new", *REST_RUN), SERIES_GLOB).read_text()
    sidecar.unlink()
    path = find_source_file(bids, "*rest*timeseries.tsv")
    path.rename(str(path).replace("timeseries", "regressors"))
    (bids / "derivatives").rename(bids / "out")
    (bids / "out/fmriprep/dataset_description.json").unlink()
    output_dir = run_participant("old", *REST_RUN, "-d", f"fmriprep={bids / 'out'}")
    assert find_single_file(output_dir, SERIES_GLOB).read_text() == expected


def test_fmriprep_aroma_output_is_used_only_on_request_and_skips_ica(app, run_participant, bids):
    bold, confounds = (
        find_source_file(bids, "*rest*bold.nii.gz"),
        find_source_file(bids, "*rest*timeseries.tsv"),
    )
    name = "sub-01_task-rest_run-1_space-MNI152NLin6Asym_desc-smoothAROMAnonaggr_bold"
    shutil.copy(bold, bold.with_name(f"{name}.nii.gz"))
    assert (
        "2009cAsym"
        in find_single_file(run_participant("default", *REST_RUN), "*aroma_metrics.tsv").name
    )
    output_dir = run_participant("requested", *REST_RUN, "--space", "MNI152NLin6Asym")
    assert not list(output_dir.rglob("*aroma_metrics.tsv"))
    assert (
        read_sidecar(find_single_file(output_dir, SERIES_GLOB))["Settings"]["denoised_before"]
        == "smoothAROMAnonaggr"
    )
    write_tsv(confounds, read_tsv(confounds).assign(csf=np.sin(np.arange(100) / 3)))
    rerun_dir = run_participant("stale", *REST_RUN, "--space", "MNI152NLin6Asym")
    assert (
        find_single_file(rerun_dir, SERIES_GLOB).read_text()
        == find_single_file(output_dir, SERIES_GLOB).read_text()
    )
