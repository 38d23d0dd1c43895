"""``--dry-run``. ``participant/test_irregular_input.py`` tests its errors for invalid files."""

import re

import pytest

from bidsapp.io import cifti, nifti
from tests.helpers import (
    FIRST_SUBJECT,
    REST_RUN,
    find_single_file,
    find_source_file,
    read_tsv,
    write_tsv,
)


def parse_row(app, name):
    (line,) = (line for line in app.output.splitlines() if line.startswith(name))
    return re.split(r"\s\s+", line)[1:]


@pytest.mark.parametrize("space", ["fsLR", "MNI152NLin2009cAsym"])
def test_dry_run_lists_runs_and_errors_without_reading_image_data(
    app, bids, tmp_path, monkeypatch, space
):
    for module, reader in ((nifti, "read_run"), (cifti, "read_image")):
        monkeypatch.delattr(module, reader)
    write_tsv(confounds := find_source_file(bids, "*rest*timeseries.tsv"), read_tsv(confounds)[:-1])
    (events := find_single_file(bids / "sub-03", "*events.tsv")).write_text("onset\n1\n")
    exit_code, messages = app(bids, tmp_path / "out", "participant", "--dry-run", "--space", space)
    assert exit_code == 65
    assert (str(confounds) in messages[0], str(events) in messages[1]) == (True, True)
    expected_row = ["to run", "158", "30", "0.5", "AROMA, time series, 2 contrasts"]
    assert parse_row(app, "sub-02_task-blocks") == expected_row
    assert "2 faulty" in app.output
    assert "4 to run" in app.output
    assert "GB for the largest job" in app.output
    assert not (tmp_path / "out").exists()


def test_dry_run_reports_job_status_and_actual_degrees_of_freedom(app, tiny_images, tmp_path):
    assert app(tiny_images, tmp_path, "participant", *REST_RUN) == (0, [])
    assert app(tiny_images, tmp_path, "participant", *FIRST_SUBJECT, "--dry-run") == (0, [])
    dof_left = read_tsv(find_single_file(tmp_path, "*quality_metrics.tsv")).dof_left[0]
    assert parse_row(app, "sub-01_task-rest")[:3] == ["up to date", "98", str(dof_left)]
    assert parse_row(app, "sub-01_task-blocks")[0] == "to run"
    exit_code, (message,) = app(
        tiny_images, tmp_path, "participant", *REST_RUN, "--dry-run", "--confounds", "36P"
    )
    assert (exit_code, "36 confounds" in message) == (65, True)


def test_dry_run_validates_the_group_level(app, time_series, tmp_path):
    assert app(time_series, tmp_path / "out", "group", "--dry-run")[0] == 66
    assert app(time_series, tmp_path / "out", "participant") == (0, [])
    assert app(time_series, tmp_path / "out", "group", "--dry-run") == (0, [])
    assert "fit_states_geometric_blocks" in app.output
    assert not (tmp_path / "out/group").exists()
