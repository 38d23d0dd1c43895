"""Discovery in stub copies of real fMRIPrep and XCP-D datasets, and parsing of their tables."""

import numpy as np
import pytest

from bidsapp.denoise import confounds
from bidsapp.io import hcp
from bidsapp.io.datasets.discovery import InputFileSet
from bidsapp.io.events import read_events
from bidsapp.io.tables import read_numbers
from bidsapp.settings import Settings
from bidsapp.states.blocks import check_block_design
from tests.helpers import read_tsv


@pytest.fixture
def create_source(real_data, tmp_path):
    def create_from_listing(name):
        for line in (real_data / "fmriprep/file-lists" / f"{name}.txt").read_text().splitlines():
            (tmp_path / line).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / line).write_text("{}")
        return InputFileSet(Settings(tmp_path, tmp_path / "out"))

    return create_from_listing


@pytest.mark.parametrize(
    ("name", "space", "expected"),
    [
        ("ds000001-fmriprep", None, "space-MNI152NLin2009cAsym_res-2_desc-preproc_bold.nii.gz"),
        ("ds000001-fmriprep", "fsLR", "space-fsLR_den-91k_bold.dtseries.nii"),
        ("ds005239", None, "space-T1w_desc-preproc_bold.nii.gz"),
        ("ds005625", None, "space-MNI152NLin2009cAsym_desc-preproc_bold.nii.gz"),
        ("ds005625", "MNI152NLin6Asym:res-2", "res-02_desc-preproc_bold.nii.gz"),
    ],
)
def test_every_run_is_discovered_once_with_associated_files(create_source, name, space, expected):
    dataset = create_source(name).build_dataset(space, None)
    tables = sorted(dataset.root.rglob("*_desc-confounds_timeseries.tsv"))
    assert sorted(run.confounds for run in dataset.runs) == tables != []
    for run in dataset.runs:
        assert run.data.name.endswith(expected)
        assert (run.mask.exists(), bool(run.sidecars), run.denoised_by) == (True, True, None)
        assert (run.volume is not None) == (space == "fsLR")


def test_xcp_d_runs_are_discovered_with_outlier_and_timing_files(create_source):
    runs = create_source("xcp_d-datalad_demo").build_dataset(None, "Glasser").runs
    assert len(runs) == 2
    for run in runs:
        suffixes = [path.name.rpartition("_")[2] for path in run.list_files()]
        assert suffixes == [
            "timeseries.tsv",
            "outliers.tsv",
            "qc.csv",
            "bold.json",
            "timeseries.json",
        ]
        assert all(path.name.startswith(run.name) for path in run.list_files())


def test_derived_confounds_match_fmriprep_columns(real_data):
    paths = list((real_data / "fmriprep/confounds").rglob("*.tsv"))
    assert len(paths) == 4
    for path in paths:
        table, expected = read_numbers(path), read_tsv(path)
        actual = confounds.build_regressors(table, ["36P", "acompcor"])
        np.testing.assert_allclose(actual[2:], expected[list(actual)][2:], rtol=1e-4, atol=1e-6)
        displacement = confounds.compute_framewise_displacement(
            confounds.get_motion_parameters(table)
        )
        # The median, as nilearn edited some values in these tables.
        assert (displacement - expected.framewise_displacement).abs().median() < 1e-5
        assert confounds.count_dummies(table) == expected.filter(like="non_steady").shape[1]


@pytest.mark.parametrize("run", ["WM_LR", "WM_RL", "MOTOR_LR", "MOTOR_RL"])
def test_real_evs_form_valid_block_design(real_data, run):
    events = read_events(real_data / f"hcp-timing/tfMRI_{run}/EVs", "trial_type")
    assert (len(events), events.condition.nunique()) == ((8, 8) if "WM" in run else (20, 6))
    check_block_design(events)


def test_hcp_rotations_are_converted_to_radians(real_data):
    motion = confounds.get_motion_parameters(
        hcp.read_motion(real_data / "hcp-timing/Movement_Regressors.txt")
    )
    assert len(motion) == 176
    assert 0.05 < confounds.compute_framewise_displacement(motion).mean() < 0.3
