"""Usage errors, exit codes and start-up imports of the command line."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from bidsapp.cli import simulate
from bidsapp.cli.app import main
from bidsapp.cli.parser import build_parser
from tests.helpers import ROOT


@pytest.mark.parametrize(
    ("arguments", "expected_code", "fragment"),
    [
        ("nowhere out participant", 66, "nowhere is not a directory"),
        ("bids/sub-01 out participant", 66, "raw dataset"),
        ("bids out participant -d nowhere", 66, "nowhere is not a directory"),
        ("bids out participant --participant-label 01 99", 18, "has no sub-99"),
        ("bids out participant -t motor", 18, "the tasks blocks, rest"),
        ("bids out participant --session-id 2", 18, "passes the filters"),
        ("bids out participant --atlas other", 18, "on the atlas toy"),
        ("bids out participant --contrast d=house-hose", 2, "The events name face_up, house"),
        ("bids out participant --model bids", 66, "holds no model.json"),
        ("bids bids participant", 2, "is the input dataset"),
        ("bids file/out participant", 73, "cannot be written"),
        ("bids out group", 66, "with `participant` first"),
    ],
)
def test_invalid_arguments_give_one_error_and_the_documented_exit_code(
    app, time_series, monkeypatch, arguments, expected_code, fragment
):
    monkeypatch.chdir(time_series.parent)
    Path("file").touch()
    exit_code, (message,) = app(*arguments.split())
    assert exit_code == expected_code
    assert fragment in message
    assert not Path("out").exists()


@pytest.mark.parametrize(
    "option",
    [
        *("--bandpass 0.1 0.01", "--test-fraction 1", "--window x", "--fd-thresh nan"),
        *("--shard 1/2", "--stage fit --shard 0/2", "--stage fit --shard 3/2", "--stage runs"),
        "--print-sbatch a.sif --stage fit",
    ],
)
def test_invalid_option_values_are_usage_errors(option):
    assert main(["in", "out", "group", *option.split()]) == 2


def test_simulator_rejects_a_non_empty_directory(time_series):
    assert simulate.main([str(time_series)]) == 2


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", ROOT / "run.py", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--participant-label" in result.stdout
    assert not re.search("numpy|nipype|torch", result.stderr)


def test_every_option_is_documented():
    manual = (ROOT / "docs/usage.md").read_text()
    flags = set(re.findall(r"--[a-z][\w-]+", build_parser().format_help()))
    assert {flag for flag in flags if flag not in manual} == set()


def test_graph_modules_import_no_heavy_library():
    modules = ", ".join(f"bidsapp.workflows.{name}" for name in ("dry_run", "levels"))
    heavy_modules = {"torch", "numba", "sklearn", "matplotlib"}
    script = f"import sys, {modules}; print({heavy_modules} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
