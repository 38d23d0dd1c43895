"""The output dataset, as read by pybids and the BIDS validator."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from bids import BIDSLayout

from bidsapp.cli.app import main
from tests.helpers import QUICK

BIN_DIR = Path(sys.executable).parent


@pytest.fixture(scope="module", params=["MNI152NLin2009cAsym", "fsLR"])
def derivatives(tiny_images, tmp_path_factory, request):
    output_dir = tmp_path_factory.mktemp("derivatives")
    for level in (
        ["participant", "--write-denoised", "--space", request.param],
        ["group", *QUICK, "--state-model", "geometric", "--activation-model", "glm"],
    ):
        assert main(list(map(str, [tiny_images, output_dir, *level, "--nprocs", 1]))) == 0
    return output_dir


def test_pybids_indexes_the_outputs(derivatives):
    layout = BIDSLayout(derivatives, validate=False, is_derivative=True)
    assert layout.get_subjects() == ["01", "02", "03"]
    query = {"subject": "02", "task": "rest", "desc": "broadband", "extension": ".tsv"}
    (series,) = layout.get(suffix="timeseries", **query)
    assert (series.entities["atlas"], series.get_metadata()["RepetitionTime"]) == ("builtin", 2)
    indexed = set(layout.get(return_type="filename"))
    assert {str(path) for path in derivatives.glob("sub-*/func/*")} <= indexed
    assert len(layout.get(suffix="statmap", desc="glm", extension=".json")) == 6


def test_outputs_pass_the_bids_validator(derivatives, tmp_path):
    environment = os.environ | {"DENO_DIR": str(tmp_path), "DENO_NO_UPDATE_CHECK": "1"}
    command = [BIN_DIR / "bids-validator-deno", derivatives, "--json"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    issues = json.loads(result.stdout)["issues"]["issues"]
    errors = [issue for issue in issues if issue["severity"] == "error"]
    assert (errors, result.returncode) == ([], 0)
