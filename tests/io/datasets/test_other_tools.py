"""Parcel time series as XCP-D and giga_connectome write them."""

import shutil

import nibabel
import numpy as np
import pandas as pd
import pytest

from bidsapp.core.space import Parcels
from bidsapp.io.parcel_tables import annotate_parcels
from tests.helpers import EVENTS, find_single_file, read_sidecar, read_tsv, update_json, write_tsv

RUN_PREFIX = "sub-1_task-blocks_run-1"
XCP_PREFIX = f"{RUN_PREFIX}_space-MNI152NLin6Asym"
GIGA_FILENAME = f"{RUN_PREFIX}_seg-MIST12_desc-denoiseSimple_timeseries.tsv"
VALUES = pd.DataFrame(np.random.default_rng(0).normal(size=(150, 12)))
CENSORED = np.isin(np.arange(146), [0, 50, 51])


@pytest.fixture
def func(tmp_path):
    """A derivative's ``func`` directory, in a dataset with a 150-volume raw run and its events."""
    (raw := tmp_path / "bids/sub-1/func").mkdir(parents=True)
    (raw / f"{RUN_PREFIX}_events.tsv").write_text(EVENTS)
    nibabel.save(
        nibabel.Nifti1Image(np.zeros((1, 1, 1, 150)), None), raw / f"{RUN_PREFIX}_bold.nii.gz"
    )
    (func := tmp_path / "bids/derivatives/tool/sub-1/func").mkdir(parents=True)
    return func


@pytest.fixture
def xcp(func):
    """XCP-D output with 4 dummy scans and 3 censored volumes removed, and 1 uncovered parcel."""
    update_json(func.parents[1] / "dataset_description.json", GeneratedBy=[{"Name": "XCP-D"}])
    for atlas in ("Gordon", "Tian"):
        name = f"{XCP_PREFIX}_seg-{atlas}_stat-mean_timeseries"
        write_tsv(func / f"{name}.tsv", VALUES[4:][~CENSORED].add_prefix("p").assign(p3=np.nan))
        update_json(func / f"{name}.json", SamplingFrequency="TR")
    update_json(func / f"{XCP_PREFIX}_desc-denoised_bold.json", RepetitionTime=2.0)
    flags = pd.DataFrame({"framewise_displacement": 1 * CENSORED, "exact_100": np.arange(146) % 2})
    write_tsv(func / f"{RUN_PREFIX}_outliers.tsv", flags)
    return func


@pytest.fixture
def run_participant(app, tmp_path):
    return lambda *options: app(tmp_path / "bids", tmp_path / "out", "participant", *options)


@pytest.mark.parametrize(
    ("name", "text"),
    [("qc.tsv", "sub\tnum_dummy_volumes\n1\t4\n"), ("qc.csv", "sub,nVolsRemoved\n1,4\n"), ("", "")],
)
def test_xcp_d_time_axis_is_restored(run_participant, xcp, tmp_path, name, text):
    if name:
        (xcp / f"{XCP_PREFIX}_desc-linc_{name}").write_text(text)
        find_single_file(tmp_path / "bids", "*.nii.gz").unlink()
    assert run_participant("--atlas", "Tian", "--no-bandpass") == (0, [])
    series = read_tsv(
        path := find_single_file(tmp_path / "out", "*atlas-Tian_stat-mean_timeseries.tsv")
    )
    assert (read_sidecar(path)["StartTime"], read_sidecar(path)["RepetitionTime"]) == (8, 2)
    assert series.p0.isna().tolist() == CENSORED.tolist()
    assert series.p3.isna().all()
    assert series.p0.corr(VALUES[0][4:].reset_index(drop=True)) > 0.98


def test_xcp_d_without_a_dummy_scan_count_warns(app, run_participant, xcp, tmp_path):
    find_single_file(tmp_path / "bids", "*.nii.gz").unlink()
    assert run_participant("--atlas", "Tian") == (0, [])
    assert "Nothing says whether dummy scans were removed" in app.log


@pytest.mark.parametrize(
    "filters", [{"SoftwareFilters": {"Bandpass filter": {}}}, {"Freq Band": [0.01, 0.08]}]
)
def test_xcp_d_filtering_is_read_from_the_image_sidecar(run_participant, xcp, tmp_path, filters):
    update_json(xcp / f"{XCP_PREFIX}_desc-denoised_bold.json", **filters)
    assert run_participant("--atlas", "Tian") == (0, [])
    assert len({path.read_text() for path in tmp_path.glob("out/**/*timeseries.tsv")}) == 1
    assert not list(tmp_path.glob("out/**/*statmap*"))


def test_xcp_d_concatenated_runs_are_ignored(run_participant, xcp, tmp_path):
    for path in list(xcp.iterdir()):
        shutil.copy(path, str(path).replace("_run-1", ""))
    assert run_participant("--atlas", "Tian") == (0, [])
    assert "run-1" in find_single_file(tmp_path / "out", "*stat-mean_timeseries.tsv").name


def write_giga(func, rows, **metadata):
    write_tsv(func / GIGA_FILENAME, rows)
    update_json(
        func / f"{RUN_PREFIX}_desc-denoiseSimple_timeseries.json", SamplingFrequency=0.5, **metadata
    )


def test_giga_connectome_dummy_scans_set_the_start_time(run_participant, func, tmp_path):
    counts = {"NumberOfVolumesDiscardedByNonsteadyStatesDetector": 3}
    write_giga(func, VALUES[3:], **counts, NumberOfVolumesDiscardedByMotionScrubbing=0)
    assert run_participant() == (0, [])
    path = find_single_file(tmp_path / "out", "*atlas-MIST12_stat-mean_timeseries.tsv")
    assert (read_sidecar(path)["StartTime"], read_tsv(path).shape) == (6, (147, 12))


@pytest.mark.parametrize(
    ("metadata", "fragment"),
    [
        ({"NumberOfVolumesDiscardedByMotionScrubbing": 5}, "time axis is unknown"),
        ({}, "5 volumes shorter than"),
    ],
)
def test_removed_volumes_without_indices_are_rejected(run_participant, func, metadata, fragment):
    write_giga(func, VALUES[5:], **metadata)
    exit_code, (message,) = run_participant()
    assert (exit_code, GIGA_FILENAME in message, fragment in message) == (65, True, True)


def test_sidecar_start_time_refers_to_the_first_row(run_participant, func, tmp_path):
    write_giga(func, VALUES[5:], StartTime=11, DummyScans=5)
    assert run_participant() == (0, [])
    assert (
        read_sidecar(find_single_file(tmp_path / "out", "*stat-mean_timeseries.tsv"))["StartTime"]
        == 11
    )


def test_xcp_d_hashes_are_ignored(run_participant, xcp, tmp_path):
    (xcp / f"{XCP_PREFIX}_desc-linc_qc.tsv").write_text("sub\tnum_dummy_volumes_hash-1a+2b\n1\t4\n")
    write_tsv(
        path := find_single_file(xcp, "*outliers.tsv"), read_tsv(path).add_suffix("_hash-1a+2b")
    )
    for path in list(xcp.iterdir()):
        path.rename(str(path).replace("_task-", "_hash-1a+2b_task-"))
    find_single_file(tmp_path / "bids", "*.nii.gz").unlink()
    assert run_participant("--atlas", "Tian") == (0, [])
    path = find_single_file(tmp_path / "out", "*stat-mean_timeseries.tsv")
    assert (read_sidecar(path)["StartTime"], "hash" in path.name) == (8, False)
    assert read_tsv(path).p0.isna().tolist() == CENSORED.tolist()


def test_giga_connectome_columns_are_positional_indices(tmp_path):
    table = pd.DataFrame({"index": range(4), "network": ["Background", "a", "b", "c"]})
    write_tsv(path := tmp_path / "parcels.tsv", table)
    assert list(annotate_parcels(Parcels(("0", "1", "2")), path).networks) == ["a", "b", "c"]


def test_giga_connectome_inherits_the_fmriprep_start_time(run_participant, func, tmp_path):
    write_giga(func, VALUES[3:], NumberOfVolumesDiscardedByNonsteadyStatesDetector=3)
    (source := tmp_path / "bids/derivatives/fmriprep/sub-1/func").mkdir(parents=True)
    update_json(source / f"{XCP_PREFIX}_desc-preproc_bold.json", RepetitionTime=2.0, StartTime=0.9)
    assert run_participant("-d", func.parents[1]) == (0, [])
    assert (
        read_sidecar(find_single_file(tmp_path / "out", "*stat-mean_timeseries.tsv"))["StartTime"]
        == 6.9
    )
