"""``--effect`` through the command line, on a study with a planted difference between groups."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from bidsapp.cli.app import main
from tests.helpers import find_single_file, read_methods, read_tsv, update_json, write_tsv
from tests.states.simulation import StateSimulator

SUBJECT_COUNT = 11
CAPS = ("group", "--state-model", "caps", "--n-states", 3)


@pytest.fixture(scope="module")
def processed_study(tmp_path_factory):
    """Odd subjects are patients, whose visits at rest last twice as long. The last has no group."""
    root, rng = tmp_path_factory.mktemp("effects"), np.random.default_rng(0)
    for subject in range(1, SUBJECT_COUNT + 1):
        (func := root / f"bids/sub-{subject:02d}/func").mkdir(parents=True)
        for task, length in {"rest": 4 + 4 * (subject % 2), "blocks": 12}.items():
            simulator = StateSimulator(12, 3, 0.2, 1.5, (length - 1, length + 2))
            run, states = simulator.simulate_run(subject + 100 * length, 48 // length)
            path = func / f"sub-{subject:02d}_task-{task}_atlas-toy_timeseries.tsv"
            write_tsv(path, pd.DataFrame(run).add_prefix("p"))
            update_json(path.with_suffix(".json"), RepetitionTime=2.0)
        onsets = np.r_[0, 1 + np.flatnonzero(states[1:] != states[:-1])]
        events = {"onset": 2 * onsets - 5, "duration": 2 * np.diff(onsets, append=len(states))}
        table = pd.DataFrame(events).assign(trial_type=states[onsets])
        write_tsv(func / f"sub-{subject:02d}_task-blocks_events.tsv", table)
    labels = [f"sub-{subject:02d}" for subject in range(1, SUBJECT_COUNT + 1)]
    columns = {"group": ["patient", "control"] * 5 + [None], "age": rng.integers(20, 60, 11)}
    table = pd.DataFrame({"participant_id": labels, **columns, "site": "a"})
    write_tsv(root / "bids/participants.tsv", table.assign(months=12 * table.age))
    arguments = [str(root / "bids"), str(root / "out"), "participant", "--no-reports"]
    assert main([*arguments, "--nprocs", "1"]) == 0
    return root


@pytest.fixture
def study(processed_study, tmp_path):
    """The input and output directories of a mutable copy."""
    root = shutil.copytree(processed_study, tmp_path / "study")
    return root / "bids", root / "out"


def test_group_difference_is_tested_reported_and_removed_again(app, study):
    group_directory, options = study[1] / "group", (*CAPS, "-t", "rest")
    effects = ("--effect", "group", "age", "--permutations", 2000)
    assert app(*study, *options, *effects, reports=True) == (0, [])
    tests = read_tsv(group_directory / "dynamics_tests.tsv")
    dwell = tests.query("effect == 'group' and measure == 'dwell_time'")
    assert (set(dwell.term), set(dwell.n), set(dwell.task)) == (
        {"patient - control"},
        {10},
        {"rest"},
    )
    np.testing.assert_allclose(dwell.estimate, 9, atol=2.5)
    assert dwell.p_corrected.max() < 0.05 < tests.query("effect == 'age'").p_corrected.min()
    subjects = read_tsv(group_directory / "dynamics_subjects.tsv")
    assert subjects.groupby("effect").subject.nunique().to_dict() == {"age": 11, "group": 10}
    excluded = read_tsv(group_directory / "excluded.tsv")
    assert excluded[["subject", "analysis"]].to_numpy().tolist() == [["sub-11", "dynamics"]]
    page = (study[1] / "group.html").read_text()
    assert page.index("for group patient than for group control") < page.index("<h2>Verdict")
    for fragment in ("No effect of age", "desc-subjects", "desc-profiles", "phase-randomised null"):
        assert fragment in page
    assert "for group patient" in app.output
    assert "2,000 permutations" in read_methods(study[1])
    regions = read_tsv(find_single_file(group_directory, "*caps_regions.tsv"))
    networks = read_tsv(find_single_file(group_directory, "*caps_networks.tsv"))
    expected = regions.groupby(["state", "network"], sort=False).value.mean()
    np.testing.assert_allclose(networks["mean"], expected, atol=1e-5)
    assert app(*study, *options) == (0, [])
    assert not list(group_directory.glob("dynamics_*"))
    assert "permutations" not in read_methods(study[1])


def test_tasks_are_compared_under_one_model_that_applies_to_both(app, study, tmp_path):
    assert app(*study, *CAPS, "--analysis", "states", "--effect", "task") == (0, [])
    models = study[1] / "group/models"
    assert [path.name for path in models.iterdir()] == ["caps-blocks+rest"]
    tests = read_tsv(study[1] / "group/dynamics_tests.tsv").query("measure == 'dwell_time'")
    assert (set(tests.term), set(tests.n)) == ({"rest - blocks"}, {11})
    assert (tests.estimate.max() < -5, tests.p_corrected.max() < 0.05) == (True, True)
    application = (study[0], tmp_path / "new", "participant", "--participant-label", "01")
    assert app(*application, "--model", models) == (0, [])
    assert len(list((tmp_path / "new").rglob("*caps_states.tsv"))) == 2
    assert app(*study, *CAPS, "-t", "rest") == (0, [])
    exit_code, (message,) = app(*application, "--model", models)
    assert (exit_code, "would write the same files" in message) == (2, True)


def test_supervised_model_is_tested_on_held_out_subjects_only(app, study):
    options = ("group", "-t", "blocks", "--effect", "age", "--state-model", "decoder")
    assert app(*study, *options, "--test-label", "01", "02", "03", "04", "05") == (0, [])
    assert set(read_tsv(study[1] / "group/dynamics_tests.tsv").n) == {5}
    assert read_tsv(study[1] / "group/excluded.tsv").reason.str.contains("trained on").sum() == 6
    exit_code, (message,) = app(*study, *options, "--test-label", "01", "02")
    assert (exit_code, "held-out subjects only; see --cv" in message) == (65, True)


def test_folds_are_tested_under_the_same_state_names(app, study):
    options = (*CAPS, "-t", "blocks", "--effect", "age")
    assert app(*study, *options, "--test-fraction", 0) == (0, [])
    expected = read_tsv(path := study[1] / "group/dynamics_tests.tsv")
    assert app(*study, *options, "--cv", 2, "--state-model", "decoder") == (0, [])
    actual = read_tsv(path, dtype={"state": str})
    pd.testing.assert_frame_equal(actual[actual.model == "caps"], expected)
    decoder = actual.query("model == 'decoder' and measure == 'occupancy'")
    assert ({"a", "b", "c"} <= set(decoder.state), set(decoder.n)) == (True, {11})


def test_known_motion_is_a_covariate(app, study):
    for index, path in enumerate(sorted(study[1].rglob("*rest*quality_metrics.tsv"))):
        write_tsv(path, read_tsv(path).assign(mean_fd=0.1 + (index * 7 % 5) / 20))
    assert app(*study, *CAPS, "-t", "rest", "--effect", "group", "--covariates", "age") == (0, [])
    assert "adjusted for age and mean framewise displacement" in read_methods(study[1])


@pytest.mark.parametrize(
    ("options", "expected_code", "fragment"),
    [
        ("--effect dose", 65, "has no column dose"),
        ("--effect site", 65, "effect site is constant"),
        ("--effect age --covariates months", 65, "months is collinear with the effect age"),
        ("--effect group --participant-label 01 02 03 04", 65, "Too few subjects to test group"),
        ("--effect session", 65, "needs sessions"),
        ("--effect task --state-model decoder", 65, "states that all tasks share"),
        ("--covariates age", 2, "no --effect"),
    ],
)
def test_invalid_request_fails_before_training(
    app, processed_study, options, expected_code, fragment
):
    directories = processed_study / "bids", processed_study / "out"
    exit_code, (message,) = app(*directories, "group", "-t", "rest", *options.split())
    assert (exit_code, fragment in message) == (expected_code, True), message
    assert not (processed_study / "out/group").exists()


def test_repetition_times_on_both_sides_of_the_mode_train_together(app, study):
    for subject, seconds in {"01": 1.985, "02": 2.015}.items():
        sidecar = find_single_file(study[0] / f"sub-{subject}", "*rest*.json")
        update_json(sidecar, RepetitionTime=seconds)
    assert app(*study, "participant", "-t", "rest", "--participant-label", "01", "02") == (0, [])
    assert app(*study, *CAPS, "-t", "rest") == (0, [])
    description = json.loads((study[1] / "group/models/caps-rest/model.json").read_text())
    assert (description["details"]["repetition_time"], len(description["training_sources"])) == (
        2,
        11,
    )
