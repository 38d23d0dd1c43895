"""Models that users stored must give the same results in every later release.

Each directory in ``tests/stored`` holds models trained on a dataset from ``tests.helpers``, and
their outputs for its subject 7. Never regenerate one: a new format adds a directory. In format 4,
the blend of ``stack`` was set to equal weights, so that every residual model affects the output.
"""

import hashlib
import shutil
from functools import partial
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
from scipy import signal

from bidsapp.denoise import temporal
from bidsapp.io.models import FORMAT_VERSION, open_model
from tests.helpers import (
    ROOT,
    find_single_file,
    read_tsv,
    update_json,
    write_cifti_dataset,
    write_time_series_dataset,
)

STORED = ROOT / "tests/stored"
FORMAT_7_MODELS = "--activation-model stack glm --state-model geometric decoder caps leida hmm"
"""Named, as its stack lost to the group mean."""


def read_table(path):
    return read_tsv(path) if path.suffix == ".tsv" else pd.DataFrame(nibabel.load(path).get_fdata())


@pytest.mark.parametrize(
    ("name", "write_dataset", "n_outputs"),
    [
        ("format-1", write_time_series_dataset, 3),
        ("format-2", write_cifti_dataset, 3),
        ("format-3", write_time_series_dataset, 11),
        ("format-4", write_cifti_dataset, 8),
        ("format-5", write_time_series_dataset, 7),
        ("format-6", write_time_series_dataset, 3),
        ("format-7", write_time_series_dataset, 16),
    ],
)
def test_stored_model_reproduces_its_stored_outputs(
    app, tmp_path, monkeypatch, name, write_dataset, n_outputs
):
    """The input series must match: step version 1 used scipy's default band-pass padding."""
    options = FORMAT_7_MODELS.split() if name == "format-7" else []
    if name < "format-7":
        monkeypatch.setattr(temporal, "filter_zero_phase", partial(signal.sosfiltfilt, axis=0))
    bids, stored = write_dataset(tmp_path / "bids", [7]), STORED / name
    assert app(bids, tmp_path / "out", "participant", "--model", stored / "models", *options) == (
        0,
        [],
    )
    expected = list(stored.glob("sub-07*"))
    assert len(expected) == n_outputs
    for path in expected:
        pd.testing.assert_frame_equal(
            read_table(find_single_file(tmp_path / "out", path.name)), read_table(path), atol=0.01
        )


@pytest.mark.parametrize(
    ("name", "corrupt", "fragment"),
    [
        ("weights.npz", lambda content: content[:-9], "damaged or was altered"),
        (
            "model.json",
            lambda c: c.replace(b'"format_version": 5', b'"format_version": 99'),
            "Upgrade",
        ),
        ("model.json", lambda content: content[:50], "not valid JSON"),
        ("model.json", lambda c: c.replace(b'"rest_tasks"', b'"x"'), "was altered"),
        ("model.json", lambda c: c.replace(b"0.009", b"0.008"), "was altered"),
        ("model.json", lambda c: c.replace(b"description_sha256", b"x"), "was altered"),
        ("model.json", lambda c: c.replace(b'"weights.npz"', b'"model.json"'), "is damaged"),
        ("model.json", lambda c: c.replace(b'"ridge"', b'"rige"'), "is damaged"),
    ],
)
def test_corrupt_model_is_rejected(app, time_series, tmp_path, name, corrupt, fragment):
    model = shutil.copytree(STORED / "format-5/models/glm", tmp_path / "model")
    (model / name).write_bytes(corrupt((model / name).read_bytes()))
    exit_code, (message,) = app(time_series, tmp_path / "new", "participant", "--model", model)
    assert (exit_code, fragment in message) == (65, True)


@pytest.mark.parametrize(
    ("old", "new", "fragment"),
    [('"rest_tasks"', '"x"', "lacks rest_tasks"), ('"ridge"', '"rige"', "is damaged")],
)
def test_corrupt_metadata_without_a_checksum_is_rejected(app, tmp_path, old, new, fragment):
    model = shutil.copytree(STORED / "format-5/models/glm", tmp_path / "model")
    update_json(path := model / "model.json", format_version=4, description_sha256=None)
    path.write_text(path.read_text().replace(old, new))
    bids = write_time_series_dataset(tmp_path / "bids", [7])
    exit_code, (message,) = app(bids, tmp_path / "new", "participant", "--model", model)
    assert (exit_code, fragment in message) == (65, True)


class PicklePayload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_pickle_in_a_model_is_never_executed(app, time_series, tmp_path):
    """This holds even if the checksums match."""
    model = shutil.copytree(STORED / "format-5/models/glm", tmp_path / "model")
    np.savez(
        weights := model / "weights.npz", space_names=np.array([PicklePayload(tmp_path / "ran")])
    )
    checksums = {"weights.npz": hashlib.sha256(weights.read_bytes()).hexdigest()}
    update_json(model / "model.json", files=checksums, format_version=4, description_sha256=None)
    exit_code, (message,) = app(time_series, tmp_path / "new", "participant", "--model", model)
    assert (exit_code, str(weights) in message, (tmp_path / "ran").exists()) == (65, True, False)


def test_checksum_ignores_line_endings(tmp_path):
    path = shutil.copytree(STORED / "format-5/models/glm", tmp_path / "model") / "model.json"
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert open_model(path.parent).name == "glm"


def test_current_format_has_a_stored_fixture():
    assert (STORED / f"format-{FORMAT_VERSION}").is_dir()
