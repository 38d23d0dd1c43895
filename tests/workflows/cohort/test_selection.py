"""The group level's subject selection: relatives, duplicate scans and excluded runs."""

import json
import shutil

import pandas as pd
import pytest

from bidsapp.states import decoder
from tests.helpers import find_single_file, read_tsv, write_time_series_dataset, write_tsv

DECODER = ("group", "--analysis", "states", "--state-model", "decoder")
GLM = ("group", "--analysis", "activation", "--activation-model", "glm")


def read_folds(output_dir):
    return read_tsv(output_dir / "group/split.tsv").set_index("subject").fold


@pytest.mark.parametrize("column", ["family_id", "Family_ID", "rel_family_id"])
def test_relatives_share_outer_and_inner_folds_by_default(app, tmp_path, monkeypatch, column):
    bids, output_dir = write_time_series_dataset(tmp_path / "bids", range(1, 9)), tmp_path / "out"
    families = pd.Series(
        list("abcdABCD"), [f"sub-0{subject}" for subject in range(1, 9)], name=column
    )
    write_tsv(bids / "participants.tsv", families.rename_axis("participant_id").reset_index())
    inner_groups, assign_subject_folds = [], decoder.assign_subject_folds

    def record_groups(subjects, *arguments):
        inner_groups.append(list(subjects))
        return assign_subject_folds(subjects, *arguments)

    monkeypatch.setattr(decoder, "assign_subject_folds", record_groups)
    assert app(bids, output_dir, "participant", "-t", "blocks") == (0, [])
    assert app(bids, output_dir, *DECODER, "-t", "blocks", "--cv", 2) == (0, [])
    assert (read_folds(output_dir).groupby(families.str.lower()).nunique() == 1).all()
    assert ["01", "02", "03", "04"] * 2 in inner_groups
    assert "with relatives kept together" in (output_dir / "logs/CITATION.md").read_text()


def test_duplicate_scans_are_never_split_across_training_and_test(app, time_series, tmp_path):
    """The copy has different units and number formatting, so the files' bytes differ."""
    original, copy = (
        find_single_file(time_series / f"sub-0{n}", "*blocks*timeseries.tsv") for n in (2, 5)
    )
    write_tsv(copy, (100 * read_tsv(original) - 3).round(4))
    output_dir = tmp_path / "out"
    assert app(time_series, output_dir, "participant") == (0, [])
    assert app(time_series, output_dir, *GLM, "--cv", 5) == (0, [])
    assert read_folds(output_dir)["sub-02"] == read_folds(output_dir)["sub-05"]
    assert "sub-02 = sub-05" in app.log
    exit_code, (message,) = app(time_series, output_dir, *DECODER, "--test-label", "02")
    assert (exit_code, "would be trained on: 05" in message) == (2, True)


def test_run_with_only_noise_components_is_excluded_and_listed(app, bids, tmp_path):
    output_dir, options = tmp_path / "out", ("-t", "blocks", "--space", "MNI152NLin2009cAsym")
    group = ("group", "--state-model", "kmeans", "--test-fraction", 0, *options)
    for path in list(bids.rglob("sub-01/func/*blocks*")):
        shutil.copy(path, path.with_name(path.name.replace("run-1", "run-2")))
    assert app(bids, output_dir, "participant", *options) == (0, [])
    for pattern in "sub-01*run-2*aroma_metrics.tsv", "sub-03*aroma_metrics.tsv":
        write_tsv(
            path := find_single_file(output_dir, pattern), read_tsv(path).assign(label="noise")
        )
    assert (
        app(bids, output_dir, "participant", *options)
        == app(bids, output_dir, *group, reports=True)
        == (0, [])
    )
    excluded = ["sub-01_task-blocks_run-2", "sub-03_task-blocks_run-1"]
    assert read_tsv(output_dir / "group/excluded.tsv").run.tolist() == excluded
    metadata = json.loads(find_single_file(output_dir / "group/models", "model.json").read_text())
    assert len(metadata["training_sources"]) == 2
    assert set(read_tsv(output_dir / "group/dynamics.tsv").run).isdisjoint(excluded)
    assert "labelled noise" in (output_dir / "group.html").read_text()
    sources = json.loads(
        find_single_file(output_dir / "sub-01", "*cond1_stat-z_statmap.json").read_text()
    )["Sources"]
    assert ["run-1" in name for name in sources] == [True]
