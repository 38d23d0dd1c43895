"""Step versions in job records, and the numerical outputs that they identify."""

import json

import nibabel
import numpy as np
import pytest

from bidsapp.workflows.participant.versions import STEP_VERSIONS
from tests.helpers import FIRST_SUBJECT, find_single_file, read_tsv

GLM = ("group", "--analysis", "activation", "--activation-model", "glm")


def rewrite_as_version_1(output_dir, pattern):
    """Rewrite the job records that match ``pattern`` as releases without step versions did."""
    for path in output_dir.glob(pattern):
        record = json.loads(path.read_text())
        del record["recipe"]["settings"]["step_version"]
        record["facts"].get("preprocessing", {}).pop("motion_filter", None)
        record["facts"].pop("signature", None)
        path.write_text(json.dumps(record))


@pytest.mark.parametrize("step", list(STEP_VERSIONS))
def test_mixed_step_versions_are_rejected(app, time_series, tmp_path, step):
    output_dir = tmp_path / "out"
    assert app(time_series, output_dir, "participant") == (0, [])
    rewrite_as_version_1(output_dir, f"sub-0[1-4]/log/*_{step}.json")
    exit_code, (message,) = app(time_series, output_dir, *GLM)
    assert (exit_code, message.endswith("for sub-01, sub-02, sub-03, sub-04.")) == (65, True)
    assert (
        app(time_series, output_dir, "participant") == app(time_series, output_dir, *GLM) == (0, [])
    )


def test_uniform_older_step_version_is_accepted_and_described(app, time_series, tmp_path):
    output_dir = tmp_path / "out"
    assert app(time_series, output_dir, "participant") == (0, [])
    for step in STEP_VERSIONS:
        rewrite_as_version_1(output_dir, f"sub-*/log/*_{step}.json")
    assert app(time_series, output_dir, *GLM, reports=True) == (0, [])
    assert "AR(1) noise" in (output_dir / "logs/CITATION.md").read_text()
    model = ("--model", output_dir / "group/models")
    assert app(time_series, tmp_path / "new", "participant", *FIRST_SUBJECT, *model) == (0, [])
    assert "another release preprocessed" in app.log


def test_pinned_outputs_match_the_step_versions(app, tiny_images, tmp_path):
    """On failure, increment the step's version, update the changelog and pin the new values."""
    output_dir = tmp_path / "out"
    assert app(tiny_images, output_dir, "participant", *FIRST_SUBJECT, "-t", "blocks") == (0, [])
    series = read_tsv(find_single_file(output_dir, "*stat-mean_timeseries.tsv")).to_numpy()
    z = nibabel.load(find_single_file(output_dir, "*cond1_stat-z_statmap.nii.gz")).get_fdata()
    actual = {
        "process": (STEP_VERSIONS["process"], np.nanstd(series), np.nanstd(series[0])),
        "zmaps": (STEP_VERSIONS["zmaps"], z[z != 0].std(), z.max()),
    }
    expected = {"process": (2, 2.5748, 1.3356), "zmaps": (2, 1.3915, 5.6657)}
    assert actual == {step: pytest.approx(row, rel=0.003) for step, row in expected.items()}
