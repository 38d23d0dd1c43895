"""AROMA component labels that a user edits and passes back."""

import re

import numpy as np
import pytest

from tests.helpers import (
    QUICK,
    REST_RUN,
    SERIES_GLOB,
    find_single_file,
    read_sidecar,
    read_tsv,
    write_tsv,
)

AROMA_ONLY = (*REST_RUN, "--confounds", "none", "--no-bandpass")


@pytest.fixture
def metrics_path(app, tiny_images, tmp_path):
    assert app(tiny_images, tmp_path / "out", "participant", *AROMA_ONLY) == (0, [])
    return find_single_file(tmp_path / "out", "*aroma_metrics.tsv")


def swap_labels(path, target=None):
    """Swap the labels of the first noise and the first signal component; return their indices."""
    table = read_tsv(path)
    rows = [table.index[table.label == label][0] for label in ("noise", "signal")]
    table.loc[rows, "label"] = ["Signal ", "noise"]
    write_tsv(target or path, table.round(3)[::-1])
    return rows


def compute_amplitudes(output_dir):
    """Return each ICA component's residual amplitude in the parcel time series."""
    mixing, series = (
        read_tsv(find_single_file(output_dir, "*mixing.tsv")),
        read_tsv(find_single_file(output_dir, SERIES_GLOB)),
    )
    design = np.c_[mixing, np.ones(len(mixing)), np.arange(len(mixing))]
    return np.linalg.norm(np.linalg.lstsq(design, series.dropna(axis=1))[0][:-2], axis=1)


def test_in_place_edit_changes_only_the_edited_components(app, tiny_images, metrics_path):
    output_dir, before = metrics_path.parents[2], compute_amplitudes(metrics_path.parents[2])
    assert "csf_fraction > 0.1" in read_sidecar(metrics_path)["Rule"]
    restored, removed = swap_labels(metrics_path)
    assert app(tiny_images, output_dir, "participant", *AROMA_ONLY) == (0, [])
    after, table = compute_amplitudes(output_dir), read_tsv(metrics_path)
    assert max(before[restored] / after[restored], after[removed] / before[removed]) < 0.05
    np.testing.assert_allclose(
        np.delete(after, [restored, removed]),
        np.delete(before, [restored, removed]),
        rtol=0.05,
        atol=2,
    )
    assert np.flatnonzero(table.reason == "edited").tolist() == sorted([restored, removed])
    mtime = metrics_path.stat().st_mtime_ns
    assert app(tiny_images, output_dir, "participant", *AROMA_ONLY) == (0, [])
    assert metrics_path.stat().st_mtime_ns == mtime
    metrics_path.unlink()
    assert app(tiny_images, output_dir, "participant", *AROMA_ONLY) == (0, [])
    np.testing.assert_array_equal(compute_amplitudes(output_dir), before)


@pytest.mark.parametrize("name", ["labels.tsv", "directory"])
def test_edited_copy_is_accepted_as_file_or_directory(
    app, tiny_images, metrics_path, tmp_path, name
):
    (tmp_path / "directory").mkdir()
    _, removed = swap_labels(
        metrics_path,
        tmp_path / name / metrics_path.name if name == "directory" else tmp_path / name,
    )
    options = ("--aroma-labels", tmp_path / name)
    assert app(tiny_images, tmp_path / "new", "participant", *AROMA_ONLY, *options) == (0, [])
    assert (
        compute_amplitudes(tmp_path / "new")[removed]
        < 0.05 * compute_amplitudes(tmp_path / "out")[removed]
    )


@pytest.mark.parametrize("options", [("--ica-dimensionality", 8), ("--dummy-scans", 30)])
def test_edits_are_preserved_and_rejected_if_components_change(
    app, tiny_images, metrics_path, options
):
    swap_labels(metrics_path)
    edited_text, output_dir = metrics_path.read_text(), metrics_path.parents[2]
    exit_code, (message,) = app(tiny_images, output_dir, "participant", *AROMA_ONLY, *options)
    assert (exit_code, "ICA now finds other components" in message) == (65, True)
    result = app(tiny_images, output_dir, "participant", *AROMA_ONLY, "--denoising-method", "none")
    assert result == (0, [])
    assert metrics_path.read_text() == edited_text


def test_applied_edits_persist_across_a_run_without_ica(app, tiny_images, metrics_path):
    swap_labels(metrics_path)
    for method in ("nonaggr", "none", "aggr"):
        options = (*AROMA_ONLY, "--denoising-method", method)
        assert app(tiny_images, metrics_path.parents[2], "participant", *options) == (0, [])
    assert (read_tsv(metrics_path).reason == "edited").sum() == 2


@pytest.mark.parametrize(
    ("pattern", "replacement", "fragment"),
    [("noise", "nose", "must be noise or signal"), (r"0\.\d+", "", "lacks some of its features")],
)
def test_invalid_edit_is_rejected_and_preserved(
    app, tiny_images, metrics_path, pattern, replacement, fragment
):
    metrics_path.write_text(text := re.sub(pattern, replacement, metrics_path.read_text(), count=1))
    exit_code, (message,) = app(tiny_images, metrics_path.parents[2], "participant", *AROMA_ONLY)
    assert (exit_code, fragment in message, metrics_path.read_text()) == (65, True, text)


def test_group_level_rejects_unapplied_edits(app, tiny_images, metrics_path):
    swap_labels(metrics_path)
    exit_code, (message,) = app(tiny_images, metrics_path.parents[2], "group", *REST_RUN, *QUICK)
    assert (exit_code, "labels of sub-01_task-rest_run-1 were edited" in message) == (65, True)
