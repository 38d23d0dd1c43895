"""The Boutiques descriptor."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

from bidsapp.cli.arguments import parse_arguments
from bidsapp.cli.descriptor import build_descriptor
from tests.helpers import ROOT

BIN_DIR = Path(sys.executable).parent


def test_descriptor_is_up_to_date_and_generates_valid_commands(tmp_path):
    path = ROOT / "boutiques.json"
    assert json.loads(path.read_text()) == build_descriptor(), "Run `make boutiques.json`."
    invocation = {"bids_dir": "in put", "output_dir": "out", "level": "group", "no_cnn": True}
    invocation |= {"participant_label": ["01", "02"], "bandpass": [0.01, 0.1], "cv": 3}
    (tmp_path / "invocation.json").write_text(json.dumps(invocation))
    command = [BIN_DIR / "bosh", "exec", "simulate", path, "-i", tmp_path / "invocation.json"]
    environment = os.environ | {"HOME": str(tmp_path)}
    subprocess.run([BIN_DIR / "bosh", "validate", path], check=True, env=environment)
    line = subprocess.check_output(command, text=True, env=environment).strip().splitlines()[-1]
    level, settings, _ = parse_arguments(shlex.split(line)[1:])
    assert (level, settings.bids_dir.name, settings.training.cnn) == ("group", "in put", False)
    assert (settings.preprocessing.bandpass, settings.training.cv) == ((0.01, 0.1), 3)
