"""A rerun preserves the user's files, and never treats stale outputs as current."""

import os
import shutil

import nibabel
import numpy as np

from tests.helpers import (
    FIRST_SUBJECT,
    QUICK,
    REST_RUN,
    SERIES_GLOB,
    assert_same_outputs,
    find_single_file,
    find_source_file,
    read_tsv,
    update_json,
    write_time_series_dataset,
)

STATES = ("group", *QUICK, "--analysis", "states")


def test_previous_contrasts_and_denoised_runs_are_preserved(app, bids, tmp_path):
    args = (
        bids,
        output_dir := tmp_path / "out",
        "participant",
        *FIRST_SUBJECT,
        "--denoising-method",
        "none",
    )
    first, second = read_tsv(find_single_file(bids / "sub-01", "*events.tsv")).trial_type.unique()
    assert app(*args, "--write-denoised", "--contrast", f"d={first} - {second}") == (0, [])
    paths = [*output_dir.rglob("*denoised_bold*"), *output_dir.rglob("*contrast-d_*")]
    expected = [path.read_bytes() for path in paths]
    assert app(*args, "--contrast", f"e={second} - {first}") == (0, [])
    assert (len(paths), [path.read_bytes() for path in paths]) == (6, expected)
    assert app(*args, "--dummy-scans", 9) == (0, [])
    assert not any(path.exists() for path in paths)


def test_user_files_and_edits_are_preserved(app, time_series, tmp_path):
    args = (time_series, output_dir := tmp_path / "out", "participant", *FIRST_SUBJECT)
    output_dir.mkdir()
    (output_dir / "sub-01.html").write_text("My page")
    (output_dir / ".bidsignore").write_text("notes/\n")
    assert app(*args, reports=True) == (0, [])
    update_json(output_dir / "dataset_description.json", License="CC0")
    find_single_file(output_dir, SERIES_GLOB).write_text("My edit")
    assert app(*args, "--no-bandpass", reports=True) == (0, [])
    assert (output_dir / "sub-01.html").read_text() == "My page"
    assert "statecast" in (output_dir / "sub-01_statecast.html").read_text()
    assert "notes/" in (output_dir / ".bidsignore").read_text().split()
    assert "CC0" in (output_dir / "dataset_description.json").read_text()
    assert find_single_file(output_dir, "*.replaced-*").read_text() == "My edit"


def test_edit_in_the_middle_of_a_large_input_is_detected(app, bids, tmp_path):
    image = nibabel.load(compressed := find_source_file(bids, "*rest*preproc_bold.nii.gz"))
    image.set_data_dtype(np.float32)
    nibabel.save(image, path := compressed.with_suffix(""))
    compressed.unlink()
    args = (
        bids,
        output_dir := tmp_path / "out",
        "participant",
        *REST_RUN,
        "--denoising-method",
        "none",
    )
    assert app(*args) == (0, [])
    before, file_stat = find_single_file(output_dir, SERIES_GLOB).read_text(), path.stat()
    assert file_stat.st_size > 2**21 + 2**17
    with path.open("r+b") as stream:
        stream.seek(file_stat.st_size // 8 * 4)
        values = np.frombuffer(stream.read(2**15), np.uint8)
        stream.seek(-(2**15), os.SEEK_CUR)
        stream.write(np.roll(values, 4).tobytes())
    os.utime(path, ns=(file_stat.st_atime_ns, file_stat.st_mtime_ns))
    assert app(*args) == (0, [])
    assert find_single_file(output_dir, SERIES_GLOB).read_text() != before


def test_model_from_another_split_is_marked_and_not_scored(app, time_series, tmp_path):
    dirs = (time_series, output_dir := tmp_path / "out")
    assert app(*dirs, "participant") == (0, [])
    assert app(*dirs, *STATES, "--state-model", "decoder", "--test-label", "01") == (0, [])
    assert app(*dirs, *STATES, "--state-model", "kmeans", "--test-label", "02") == (0, [])
    statuses = dict(read_tsv(output_dir / "group/models.tsv").iloc[:, :2].to_numpy())
    assert (statuses["decoder-blocks"], statuses["kmeans-blocks"]) == ("earlier", "current")
    assert "decoder" not in set(read_tsv(output_dir / "group/states_metrics.tsv").model)

    args = (
        time_series,
        tmp_path / "new",
        "participant",
        *FIRST_SUBJECT,
        "--model",
        output_dir / "group/models",
    )
    exit_code, (message,) = app(*args, "--contrast", "d=face_up - house")
    assert (exit_code, "--contrast cannot apply" in message) == (2, True)
    (output_dir / "group/models/decoder-blocks/model.json").unlink()
    exit_code, (message,) = app(*args)
    assert (exit_code in (65, 66), "decoder-blocks" in message) == (True, True)


def test_job_record_with_unknown_format_is_rejected(app, time_series, tmp_path):
    dirs = (time_series, output_dir := tmp_path / "out")
    assert app(*dirs, "participant") == (0, [])
    update_json(
        path := find_single_file(output_dir / "sub-01/log", "*rest_process.json"), format_version=99
    )
    for level in ("participant", "group"):
        exit_code, messages = app(*dirs, level)
        assert (exit_code, path.name in messages[0]) == (65, True)


def test_two_datasets_share_a_work_directory(app, time_series, tmp_path):
    other_dataset = write_time_series_dataset(tmp_path / "other", [1])
    shutil.copy(
        find_single_file(time_series / "sub-02", SERIES_GLOB),
        find_single_file(other_dataset, SERIES_GLOB),
    )
    for index, dataset in enumerate((time_series, other_dataset)):
        shared, isolated = tmp_path / f"shared{index}", tmp_path / f"alone{index}"
        result = app(dataset, shared, "participant", *FIRST_SUBJECT, "-w", tmp_path / "work")
        assert result == (0, [])
        assert app(dataset, isolated, "participant", *FIRST_SUBJECT) == (0, [])
        assert_same_outputs(shared, isolated)
    assert (
        len(
            {
                find_single_file(tmp_path / f"shared{index}", SERIES_GLOB).read_text()
                for index in (0, 1)
            }
        )
        == 2
    )
