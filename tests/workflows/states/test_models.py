"""The state models, cross-validation and the group tables, through the command line."""

import json

import numpy as np
import pandas as pd
import pytest

from bidsapp.io.checkpoints import CheckpointFile
from bidsapp.registry import STATE_MODELS
from tests.helpers import (
    EVENTS,
    QUICK,
    find_single_file,
    read_outputs,
    read_sidecar,
    read_tsv,
    write_tsv,
)

STATES = ("group", "--analysis", "states", *QUICK)
TEST_SUBJECTS = ("--test-label", "05", "06")


@pytest.fixture
def output_dir(app, time_series, tmp_path):
    assert app(time_series, tmp_path / "out", "participant") == (0, [])
    return tmp_path / "out"


def test_every_model_is_scored_with_baselines_and_applies_to_a_new_subject(
    app, time_series, output_dir, tmp_path
):
    options = ("-t", "blocks", "--n-states", 4, "--state-model", *STATE_MODELS)
    assert app(time_series, output_dir, *STATES, *TEST_SUBJECTS, *options) == (0, [])
    scores = read_tsv(output_dir / "group/states_metrics.tsv")
    baselines = ["untrained", "equal_cut", "equal_cut_3", "time_only", "majority"]
    assert scores.model.tolist() == [*STATE_MODELS, *baselines] * 2
    n_states = scores.set_index("model").n_states
    assert n_states[["decoder", "hmm", "equal_cut"]].tolist() == [3, 3, 4, 4, 4, 4]
    tests = read_tsv(output_dir / "group/states_tests.tsv").set_index(["score", "model", "versus"])
    means = scores.groupby("model").ari.mean()
    gain = means["decoder"] - means["equal_cut"]
    assert tests.difference["ari", "decoder", "equal_cut"] == pytest.approx(gain, abs=1e-6)
    assert set(read_tsv(output_dir / "group/dynamics.tsv").model) == set(STATE_MODELS)
    model = ("--model", output_dir / "group/models", "--participant-label", "06", "-t", "blocks")
    assert app(time_series, tmp_path / "new", "participant", *model) == (0, [])
    actual, expected = (
        read_outputs(directory / "sub-06") for directory in (tmp_path / "new", output_dir)
    )
    matches = [actual[name] == expected[name] for name in actual if name.endswith("states.tsv")]
    assert matches == [True] * len(STATE_MODELS)


def test_decoder_writes_state_names_segments_maps_and_dynamics(app, time_series, output_dir):
    result = app(time_series, output_dir, *STATES, *TEST_SUBJECTS, "--state-model", "decoder")
    assert result == (0, [])
    table = read_tsv(find_single_file(output_dir / "sub-05", "*states.tsv"))
    probabilities = table.set_index(["time", "state"]).rename(
        columns=lambda c: c[len("probability_") :]
    )
    assert probabilities.idxmax(axis=1).tolist() == table.state.tolist()
    assert list(probabilities) == ["baseline", "face_up", "house"]
    segments = read_tsv(find_single_file(output_dir / "sub-05", "*decoder_events.tsv")).query(
        "trial_type == 'face_up'"
    )
    np.testing.assert_allclose(segments[["onset", "duration"]], [[20, 70], [220, 60]], atol=3)
    dynamics = read_tsv(output_dir / "group/dynamics.tsv").set_index(["subject", "state"])
    row = dynamics.loc["sub-05", "face_up"]
    assert (row.visits, row.dwell_time, row.in_sample) == (2, segments.duration.mean(), False)
    assert row.occupancy == pytest.approx((table.state == "face_up").mean())
    pattern = read_tsv(
        find_single_file(output_dir / "group", "*label-faceUp_desc-decoder_statmap.tsv")
    ).iloc[0]
    assert set(pattern.nlargest(4).index) == {"p0", "p1", "p2", "p3"}


def test_cross_validation_holds_out_each_family_once_in_both_analyses(app, time_series, output_dir):
    rows = "".join(f"sub-0{i}\t{family}\n" for i, family in enumerate("abcabc", 1))
    (time_series / "participants.tsv").write_text("participant_id\tfamily\n" + rows)
    options = ("group", "--family-column", "family", "--state-model", "decoder", "hmm")
    assert app(time_series, output_dir, *options, "--n-states", 2, "--cv", 3) == (0, [])
    folds = read_tsv(output_dir / "group/split.tsv").fold.tolist()
    assert (folds[:3] == folds[3:], sorted(folds[:3])) == (True, [1, 2, 3])
    for name, n_rows in ("states", 6), ("activation", 6):
        counts = read_tsv(output_dir / f"group/{name}_metrics.tsv").subject.value_counts()
        assert counts.tolist() == [n_rows] * 6
    predictions = [
        *output_dir.glob("sub-*/func/*blocks*states.tsv"),
        *output_dir.glob("sub-*/func/*glm_statmap.tsv"),
    ]
    assert [read_sidecar(path)["InSample"] for path in predictions] == [False] * 24
    final_model = json.loads((output_dir / "group/models/decoder-blocks/model.json").read_text())
    assert len(final_model["training_sources"]) == 6
    fold_models = read_outputs(output_dir / f"group/folds/fold-{folds[0]}/models")
    result = app(time_series, output_dir, *options, "--n-states", 2, "--test-label", "01", "04")
    assert result == (0, [])
    assert fold_models.items() <= read_outputs(output_dir / "group/models").items()
    assert "Lower --cv" in app(time_series, output_dir, *options, "--cv", 4)[1][0]


def test_rest_only_study_defaults_to_caps_and_hmm(app, time_series, output_dir):
    rest = ("group", "-t", "rest")
    assert app(time_series, output_dir, *rest) == (0, [])
    assert set(read_tsv(output_dir / "group/split.tsv").split) == {"train"}
    occupancy = (
        read_tsv(output_dir / "group/dynamics.tsv").groupby(["model", "run"]).occupancy.sum()
    )
    np.testing.assert_allclose(occupancy[["caps", "hmm"]], [1] * 12, atol=1e-5)
    before = read_outputs(output_dir / "group/models")
    assert app(time_series, output_dir, *rest, "--random-seed", 5) == (0, [])
    after = read_outputs(output_dir / "group/models")
    assert all(after[name] != before[name] for name in before if name.endswith("weights.npz"))
    result = app(time_series, output_dir, *rest, "--state-model", "kmeans", "--n-states", 3)
    assert result == (0, [])
    for options, fragment in [
        (["--state-model", "decoder"], "No task has the events"),
        (["--state-model", "kmeans"], "give --n-states"),
        (["--cv", 2], "nothing to score"),
    ]:
        exit_code, (message,) = app(time_series, output_dir, *rest, *options)
        assert (exit_code, fragment in message) == (65, True)


def test_attention_is_summed_by_parcel_table_network(app, time_series, output_dir, tmp_path):
    names = [f"7Networks_LH_{network}_{i}" for network in ("Vis", "Default") for i in range(12)]
    write_tsv(tmp_path / "parcels.tsv", pd.DataFrame({"index": range(1, 25), "name": names}))
    geometric = (*STATES, *TEST_SUBJECTS, "--state-model", "geometric")
    result = app(time_series, output_dir, *geometric, "--parcel-table", tmp_path / "parcels.tsv")
    assert result == (0, [])
    table = read_tsv(find_single_file(output_dir, "*attention_networks.tsv")).set_index(
        ["state", "network"]
    )
    regions = read_tsv(
        find_single_file(output_dir, "*label-house_desc-attention_statmap.tsv")
    ).iloc[0]
    assert table.share["house", "Vis"] == pytest.approx(regions[:12].sum())
    np.testing.assert_allclose(table.groupby("state").share.sum(), [1] * 3, atol=1e-5)
    result = app(
        time_series, output_dir, *geometric, "--no-attention", "--geometric-preset", "paper"
    )
    assert result == (0, [])
    assert not list(output_dir.rglob("*attention*.tsv"))
    sources = read_sidecar(find_single_file(output_dir / "sub-01", "*states.tsv"))["Sources"]
    assert sources[0].endswith("stat-mean_timeseries.tsv")


def test_interrupted_training_resumes(app, time_series, output_dir, monkeypatch):
    def save_and_interrupt(checkpoint, arrays, save=CheckpointFile.save):
        save(checkpoint, arrays)
        raise KeyboardInterrupt

    args = (time_series, output_dir, *STATES, "--state-model", "geometric", "--training-steps", 55)
    with monkeypatch.context() as patch:
        patch.setattr(CheckpointFile, "save", save_and_interrupt)
        assert app(*args)[0] == 130
    assert app(*args) == (0, [])
    assert "Resuming training after step 50" in app.log
    assert not list(output_dir.rglob("*checkpoint*"))


def test_unequal_runs_are_labelled_and_scored(app, time_series, tmp_path):
    for subject in ("01", "05"):
        path = find_single_file(time_series / f"sub-{subject}", "*blocks*timeseries.tsv")
        write_tsv(path, read_tsv(path)[:110].assign(p20=np.nan))
    for subject in ("02", "06"):
        find_single_file(time_series / f"sub-{subject}", "*events.tsv").write_text(
            EVENTS.replace("house", "n/a")
        )
    output_dir = tmp_path / "out"
    result = app(time_series, output_dir, "participant", "-t", "blocks", "--dummy-scans", 2)
    assert result == (0, [])
    assert app(time_series, output_dir, *STATES, *TEST_SUBJECTS, "-t", "blocks") == (0, [])
    scores = read_tsv(output_dir / "group/states_metrics.tsv").set_index("model")
    assert scores.n_volumes["decoder"].tolist() == [108, 118]
    assert scores.accuracy["time_only"].tolist() == [1, 1]
    assert scores.accuracy["decoder"].min() > scores.accuracy["majority"].max()


def test_too_few_subjects_or_conditions_are_reported(app, time_series, output_dir, tmp_path):
    two_subjects = (*STATES, "-t", "blocks", "--participant-label", "01", "02")
    assert app(time_series, output_dir, *two_subjects) == (0, [])
    assert "gets no decoder" in app.log
    exit_code, (message,) = app(time_series, output_dir, *two_subjects, "--state-model", "decoder")
    assert (exit_code, "only one training subject" in message) == (65, True)
    for path in time_series.rglob("*events.tsv"):
        path.write_text("onset\tduration\ttrial_type\n-10\t400\tfilm\n")
    app(time_series, output_dir, "participant")
    exit_code, (message,) = app(
        time_series, output_dir, *STATES, "-t", "blocks", "--state-model", "decoder"
    )
    assert (exit_code, "one state fills the run" in message) == (65, True)


def test_run_shorter_than_window_is_excluded_whatever_the_hmm_observes(app, time_series, tmp_path):
    path = find_single_file(time_series / "sub-02", "*rest*timeseries.tsv")
    write_tsv(path, read_tsv(path)[:60])
    arguments = time_series, tmp_path / "out"
    models = "--state-model", "kmeans", "hmm", "--hmm-observations", "volumes", "--n-states", 2
    assert app(*arguments, "participant", "-t", "rest") == (0, [])
    assert app(*arguments, "group", "-t", "rest", *models, "--window", 70) == (0, [])
    excluded = read_tsv(tmp_path / "out/group/excluded.tsv")
    assert excluded.run.tolist() == ["sub-02_task-rest"]
    assert "too few for a window of 70" in excluded.reason[0]
