"""Claims in the scores, the report pages and the methods text must match what ran."""

import json

import numpy as np
import pandas as pd
import pytest

from tests.helpers import FIRST_SUBJECT, find_single_file, read_methods, read_tsv, write_tsv

DECODER = ("group", "--analysis", "states", "--state-model", "decoder")
GLM = ("group", "--analysis", "activation", "--activation-model", "glm")
ORDERS = {"LR": list("abcabc"), "RL": list("acbacb")}


def write_two_orders(root):
    """Write runs of 40 s blocks in two orders. Each condition activates four parcels."""
    rng = np.random.default_rng(0)
    for subject in range(1, 9):
        (func := root / f"sub-0{subject}/func").mkdir(parents=True)
        for direction, order in ORDERS.items():
            prefix = func / f"sub-0{subject}_task-x_dir-{direction}"
            events = {"onset": 40 * np.arange(6) - 5, "duration": 40, "trial_type": order}
            write_tsv(f"{prefix}_events.tsv", pd.DataFrame(events))
            values = np.repeat(order, 20)[:, None] == np.repeat(list("abc"), 4)
            table = pd.DataFrame(values + rng.normal(size=values.shape)).add_prefix("p")
            write_tsv(f"{prefix}_atlas-A_stat-mean_timeseries.tsv", table)
    (root / "task-x_timeseries.json").write_text('{"RepetitionTime": 2}')
    return root


def test_perfect_time_only_baseline_is_reported_with_the_unseen_order_score(app, tmp_path):
    dirs = (write_two_orders(tmp_path / "bids"), output_dir := tmp_path / "out")
    assert app(*dirs, "participant") == app(*dirs, *DECODER, reports=True) == (0, [])
    assert "Task x: This design cannot tell a model from a clock." in app.output
    metrics = read_tsv(output_dir / "group/states_metrics.tsv")
    assert (metrics.query("model == 'time_only'").accuracy == 1).all()
    orders = read_tsv(output_dir / "group/states_orders.tsv")
    assert set(orders.subject) == set(metrics.subject)
    assert orders.run.str.endswith("dir-RL").all()
    scores = orders.groupby(["volumes", "model"])[["accuracy", "n_volumes"]].mean()
    assert scores.loc["all", "time_only"].tolist() == pytest.approx([1 / 3, 120])
    assert scores.loc["differing", "time_only"].tolist() == [0, 80]
    assert scores.accuracy["differing", "decoder"] > 0.9
    page = (output_dir / "group.html").read_text()
    assert "cannot tell a model from a clock" in page
    assert f"trained ones: accuracy {scores.accuracy['differing', 'decoder']:.3f}" in page
    assert "decoder, over 4 runs, all held-out" in page
    dynamics = read_tsv(output_dir / "group/dynamics.tsv")
    assert dynamics.supervised.all()
    assert set(dynamics.subject[~dynamics.in_sample]) == set(metrics.subject)


def test_single_block_order_gives_no_unseen_order_score(app, time_series, tmp_path):
    dirs = (time_series, output_dir := tmp_path / "out")
    assert app(*dirs, "participant") == app(*dirs, *DECODER, reports=True) == (0, [])
    assert "no second order to hold out" in (output_dir / "group.html").read_text()
    assert not (output_dir / "group/states_orders.tsv").exists()


def test_methods_describe_the_split_of_each_analysis(app, time_series, tmp_path):
    dirs = (time_series, output_dir := tmp_path / "out")
    assert app(*dirs, "participant") == app(*dirs, *GLM, "--test-label", "01") == (0, [])
    assert app(*dirs, *DECODER, "--cv", 3) == (0, [])
    *_, states, maps = read_methods(output_dir).partition("\n\n## References")[0].split("\n\n")
    assert "over 6 subjects in 3 folds" in states
    assert "reading the broadband parcel series" in states
    assert "trained on 5 subjects, with 1 more held out" in maps


def test_methods_state_total_and_selected_training_steps(app, time_series, tmp_path):
    dirs = (time_series, output_dir := tmp_path / "out")
    options = ("--training-steps", 300, "--validation-fraction", 0.4, "--window", 12)
    assert app(*dirs, "participant", "-t", "blocks") == (0, [])
    assert app(*dirs, "group", "-t", "blocks", "--state-model", "spdnet", *options) == (0, [])
    summary = json.loads(find_single_file(output_dir, "model.json").read_text())["summary"]
    assert summary["step_kept"] < summary["steps_run"]
    expected = "{steps_run} training steps, keeping the weights of step {step_kept}"
    assert expected.format_map(summary) in read_methods(output_dir)
    assert "reading the cleaned parcel series" in read_methods(output_dir)


def test_methods_state_the_glm_motion_regressors(app, tiny_images, tmp_path):
    result = app(tiny_images, tmp_path / "out", "participant", *FIRST_SUBJECT, "-t", "blocks")
    assert result == (0, [])
    assert "Glover's response, 12 motion terms and a linear trend" in read_methods(tmp_path / "out")


@pytest.mark.parametrize(
    ("options", "is_described"),
    [
        (("--dummy-scans", 20), [False, False]),
        (("--contrast", "difference=face_up-house"), [True, True]),  # Existing maps remain.
    ],
)
def test_outdated_results_are_omitted_from_methods_and_pages(
    app, time_series, tmp_path, options, is_described
):
    dirs = (time_series, output_dir := tmp_path / "out")
    assert app(*dirs, "participant") == app(*dirs, *GLM) == app(*dirs, *DECODER) == (0, [])
    assert "are outdated" not in app.log
    assert app(*dirs, "participant", *options) == (0, [])
    assert app(*dirs, "group", "--reports-only", *FIRST_SUBJECT, reports=True) == (0, [])
    page = (output_dir / "group.html").read_text()
    for text in page, read_methods(output_dir):
        assert [fragment in text for fragment in ("decoder", "predicted from rest")] == is_described
    assert ("are outdated" in page) != all(is_described)


def test_supplied_map_named_like_an_output_is_not_outdated(app, time_series, tmp_path):
    dirs = (time_series, output_dir := tmp_path / "out")
    assert app(*dirs, "participant") == (0, [])
    for path in output_dir.glob("sub-*/func/*statmap.tsv"):
        write_tsv(time_series / path.relative_to(output_dir), 2 * read_tsv(path))
    assert app(*dirs, *GLM) == (0, [])
    assert "predicted from rest" in read_methods(output_dir)
