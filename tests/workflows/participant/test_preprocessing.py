"""Timing, motion filtering, coverage and event modulation, compared with the ground truth."""

import nibabel
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bidsapp.denoise.confounds import MOTION
from tests.helpers import (
    FIRST_SUBJECT,
    NO_ICA,
    REST_RUN,
    SERIES_GLOB,
    find_single_file,
    find_source_file,
    read_methods,
    read_sidecar,
    read_tsv,
    update_json,
    write_cifti_dataset,
    write_tsv,
)

BOILERPLATE = "BOLD runs were slice-time\ncorrected using `3dTshift` from AFNI."


@pytest.mark.parametrize(
    ("metadata", "methods_text", "start_time"),
    [
        ({}, "No correction.", 0),
        ({}, BOILERPLATE, 1),
        ({"SliceTimingCorrected": False}, BOILERPLATE, 0),
        ({"SliceTimingCorrected": True}, "", 1),
        ({"SliceTimingCorrected": True, "SliceTiming": [0, 0.8, 1.6]}, "", 0.8),
        ({"DelayTime": 0.5}, BOILERPLATE, 0.75),
        ({"SliceTimingCorrected": True, "StartTime": 0.25}, BOILERPLATE, 0.25),
    ],
)
def test_slice_timing_correction_sets_start_time_to_mid_acquisition(
    app, bids, tmp_path, metadata, methods_text, start_time
):
    unset = {"StartTime": None, "SliceTimingCorrected": None}
    update_json(find_source_file(bids, "*rest*preproc_bold.json"), **unset | metadata)
    args = bids, tmp_path / "out", "participant", *REST_RUN, *NO_ICA, "--dummy-scans", 0
    assert app(*args) == (0, [])
    (logs := bids / "derivatives/fmriprep/logs").mkdir(exist_ok=True)
    (logs / "CITATION.md").write_text(methods_text)
    assert app(*args) == (0, [])
    assert read_sidecar(find_single_file(tmp_path / "out", SERIES_GLOB))["StartTime"] == start_time


def test_suggested_motion_filter_prevents_censoring_of_respiration(app, bids, tmp_path):
    update_json(find_source_file(bids, "*rest*preproc_bold.json"), RepetitionTime=0.8)
    table = read_tsv(path := find_source_file(bids, "*rest*confounds_timeseries.tsv"))
    table[list(MOTION)] = 0.0
    table["trans_y"] = 0.15 * np.sin(2 * np.pi * 0.31 * 0.8 * np.arange(len(table)))
    table["framewise_displacement"] = table.trans_y.diff().abs()
    write_tsv(path, table)
    output_dir = tmp_path / "out"
    args = bids, output_dir, "participant", *REST_RUN, *NO_ICA, "--fd-thresh", 0.2, "--no-bandpass"
    assert app(*args) == (0, [])
    assert read_tsv(find_single_file(output_dir, "*quality_metrics.tsv")).dof_censored[0] > 20
    rates = app.log.partition("--motion-filter ")[2].partition(".")[0].split()
    assert app(*args, "--motion-filter", *rates) == (0, [])
    assert read_tsv(find_single_file(output_dir, "*quality_metrics.tsv")).dof_censored[0] == 0
    assert "respiration" not in app.log
    assert f"band-stop filtered at {'-'.join(rates)} breaths" in read_methods(output_dir)


def test_missing_tissue_signals_are_computed_from_the_image(app, bids, tmp_path, rng):
    """A signal that is added to both the white matter and the cortex is regressed out."""
    path, output_dir = find_source_file(bids, "*rest*confounds_timeseries.tsv"), tmp_path / "out"
    write_tsv(path, read_tsv(path)[list(MOTION)])
    image = nibabel.load(bold := find_source_file(bids, "*rest*preproc_bold.nii.gz"))
    signal, values = rng.normal(size=image.shape[3]), image.get_fdata()
    nibabel.save(nibabel.Nifti1Image(values + 50 * signal * (values != 0), image.affine), bold)
    assert app(bids, output_dir, "participant", *REST_RUN, *NO_ICA, "--no-bandpass") == (0, [])
    series = find_single_file(output_dir, SERIES_GLOB)
    assert read_sidecar(series)["ConfoundsFromImage"] == ["gray_matter", "white_matter", "csf"]
    assert read_tsv(series).corrwith(pd.Series(signal)).abs().max() < 0.2
    assert "and the mean CSF signal computed from the image" in read_methods(output_dir)
    result = app(bids, output_dir, "participant", *REST_RUN, "--confounds", "36P", "--no-bandpass")
    assert result == (0, [])


def test_near_zero_grayordinates_are_uncovered(app, tmp_path, rng):
    bids, output_dir = write_cifti_dataset(tmp_path / "bids", [1]), tmp_path / "out"
    image = nibabel.load(path := find_single_file(bids, "*rest*.dtseries.nii"))
    values, results = image.get_fdata().copy(), []
    layout, atlas = image.header.get_axis(1), tmp_path / "atlas.dlabel.nii"
    table = {index: (name, (0, 0, 0, 1)) for index, name in enumerate(["???", "cortex", "deep"])}
    axes = nibabel.cifti2.LabelAxis(["atlas"], [table]), layout
    nibabel.Cifti2Image(1.0 + layout.volume_mask[None], axes).to_filename(atlas)
    options = ("-t", "rest", *NO_ICA, "--confounds", "none", "--atlas", atlas)
    for residual in 0, 0.01:
        values[:, -8:] = residual * rng.normal(size=(len(values), 8))
        nibabel.Cifti2Image(values, image.header).to_filename(path)
        assert app(bids, output_dir, "participant", *options) == (0, [])
        results.append(read_tsv(find_single_file(output_dir, SERIES_GLOB)))
    assert results[0].isna().all().to_dict() == {"cortex": False, "deep": True}
    pd.testing.assert_frame_equal(*results)


def test_near_zero_table_column_is_uncovered(app, time_series, tmp_path):
    table = read_tsv(path := find_single_file(time_series / "sub-01", "*rest*.tsv"))
    write_tsv(path, table.assign(p3=1e-4 * (table.p3 - 100), p4=table.p4 - 100))
    assert app(time_series, tmp_path / "out", "participant", *REST_RUN) == (0, [])
    is_uncovered = read_tsv(find_single_file(tmp_path / "out", SERIES_GLOB)).isna().all()
    assert list(is_uncovered[is_uncovered].index) == ["p3"]


def test_modulation_scales_each_event(app, time_series, tmp_path):
    onsets, amplitudes = 10 + 35 * np.arange(8), np.array([1, -1, 2, -2] * 2)
    events = pd.DataFrame({"onset": [*onsets, 2], "duration": 16, "trial_type": [*"a" * 8, "cue"]})
    events_path, output_dir = (
        find_single_file(time_series / "sub-01", "*events.tsv"),
        tmp_path / "out",
    )
    write_tsv(events_path, events.assign(modulation=[*amplitudes, None]))
    delays = 2.0 * np.arange(150)[:, None] - onsets
    response = (stats.gamma.cdf(delays, 5) - stats.gamma.cdf(delays - 16, 5)) @ amplitudes
    table = read_tsv(path := find_single_file(time_series / "sub-01", "*blocks*timeseries.tsv"))
    write_tsv(path, table.assign(p10=table.p10 + 2 * response))
    assert app(time_series, output_dir, "participant", *FIRST_SUBJECT) == (0, [])
    z = read_tsv(find_single_file(output_dir, "*contrast-a_stat-z_statmap.tsv")).iloc[0]
    assert (z.idxmax(), z.max() > 4.5) == ("p10", True)
    assert "the modulated events" in read_methods(output_dir)
    write_tsv(events_path, events.assign(modulation=[1, None, *[1] * 7]))
    exit_code, (message,) = app(time_series, output_dir, "participant", *FIRST_SUBJECT)
    assert (exit_code, f"{events_path}, line 3" in message) == (65, True)
