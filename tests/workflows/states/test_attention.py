"""The attention contrasts, their reliability and the selected lag, through the command line."""

import json

import numpy as np

from tests.helpers import EVENTS, find_single_file, read_outputs, read_tsv, write_tsv

GEOMETRIC = (
    "group",
    "--analysis",
    "states",
    "--state-model",
    "geometric",
    "--test-label",
    "05",
    "06",
)


def test_only_the_planted_state_has_attention_that_replicates(app, time_series, tmp_path):
    """The first four parcels respond to ``face_up``. Nothing tells ``house`` from the baseline."""
    arguments = time_series, tmp_path / "out"
    assert app(*arguments, "participant", "-t", "blocks") == (0, [])
    assert app(*arguments, *GEOMETRIC, "-t", "blocks", "--training-steps", 60) == (0, [])
    regions = read_tsv(find_single_file(tmp_path, "*attention_regions.tsv")).query(
        "state == 'face_up'"
    )
    assert set(regions.nlargest(4, "estimate").region) == {"p0", "p1", "p2", "p3"}
    assert regions.eval("ci_low < estimate < ci_high").all()
    lower, mean, upper = (
        read_tsv(
            find_single_file(tmp_path, f"*faceUp_desc-attentionContrast{name}_relmat.tsv"),
            index_col=0,
        )
        for name in ("Lower", "", "Upper")
    )
    np.testing.assert_allclose((lower + upper) / 2, mean, atol=1e-5)
    np.testing.assert_allclose(mean.sum(), regions.estimate, atol=1e-4)
    reliability = read_tsv(find_single_file(tmp_path, "*attention_reliability.tsv"))
    assert reliability.set_index(["state", "level"]).r["face_up", "region"] > 0.8


def test_auto_lag_is_selected_on_training_subjects_and_used_for_scoring(app, time_series, tmp_path):
    """The training subjects' events are logged 4 s early, and the held-out ones' 4 s late."""
    for path in time_series.rglob("*events.tsv"):
        path.write_text(EVENTS)
        events, is_held_out = read_tsv(path), path.name[:6] in ("sub-05", "sub-06")
        write_tsv(path, events.assign(onset=events.onset + (4 if is_held_out else -4)))
    arguments = time_series, tmp_path / "out"
    assert app(*arguments, "participant", "-t", "blocks") == (0, [])
    options = ("-t", "blocks", "--training-steps", 0, "--hemodynamic-lag", "auto")
    assert app(*arguments, *GEOMETRIC, *options) == (0, [])
    details = json.loads(find_single_file(tmp_path, "model.json").read_text())["details"]
    assert details["hemodynamic_lag"] in (9, 10)
    before = read_outputs(tmp_path / "out/group")
    assert app(*arguments, *GEOMETRIC, *options[:-1], details["hemodynamic_lag"]) == (0, [])
    assert read_outputs(tmp_path / "out/group") == before
