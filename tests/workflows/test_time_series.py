"""Both levels on parcel time series, which are fast enough to test the app's own logic."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from tests.helpers import (
    EVENTS,
    QUICK,
    find_single_file,
    read_outputs,
    read_sidecar,
    read_tsv,
    write_time_series_dataset,
    write_tsv,
)

GROUP = ("group", "--test-label", "05", "06", *QUICK)


@pytest.fixture
def output_dir(app, time_series, tmp_path):
    assert app(time_series, tmp_path / "out", "participant") == (0, [])
    return tmp_path / "out"


@pytest.fixture
def trained_dir(app, time_series, output_dir):
    assert app(time_series, output_dir, *GROUP) == (0, [])
    return output_dir


def read_mtimes(output_dir):
    return {path: path.stat().st_mtime_ns for path in output_dir.glob("sub-*/func/*")}


def test_z_maps_detect_active_parcels_and_use_a_bids_label(output_dir):
    path = find_single_file(
        output_dir, "sub-01_task-blocks_atlas-toy_contrast-faceUp_stat-z_statmap.tsv"
    )
    assert set(read_tsv(path).iloc[0].nlargest(4).index) == {"p0", "p1", "p2", "p3"}
    assert read_sidecar(path)["Contrast"] == "face_up"


def test_rerun_rebuilds_only_changed_runs(app, time_series, trained_dir):
    before = read_mtimes(trained_dir)
    assert (
        app(time_series, trained_dir, "participant")
        == app(time_series, trained_dir, *GROUP)
        == (0, [])
    )
    assert read_mtimes(trained_dir) == before
    find_single_file(trained_dir / "sub-02", "*rest*relmat.tsv").unlink()
    find_single_file(time_series / "sub-03", "*events.tsv").write_text(
        EVENTS.replace("house", "car")
    )
    assert app(time_series, trained_dir, "participant") == (0, [])
    rebuilt = {
        path.name[:16]
        for path, mtime in read_mtimes(trained_dir).items()
        if before.get(path) != mtime
    }
    assert rebuilt == {"sub-02_task-rest", "sub-03_task-bloc"}
    assert not list((trained_dir / "sub-03").rglob("*house_stat-z_statmap*"))


def test_changed_test_subjects_leave_models_byte_identical(
    app, time_series, trained_dir, tmp_path, rng
):
    for path in time_series.glob("sub-05/func/*timeseries.tsv"):
        table = read_tsv(path)
        write_tsv(path, table + rng.normal(size=table.shape))
    find_single_file(time_series / "sub-06", "*events.tsv").write_text(
        EVENTS.replace("house", "car")
    )
    other_dir = tmp_path / "other"
    assert (
        app(time_series, other_dir, "participant") == app(time_series, other_dir, *GROUP) == (0, [])
    )
    assert len(read_outputs(trained_dir / "group/models")) == 18
    assert read_outputs(other_dir / "group/models") == read_outputs(trained_dir / "group/models")
    assert (
        len({(path / "group/states_metrics.tsv").read_text() for path in (trained_dir, other_dir)})
        == 2
    )


def test_test_fraction_0_scores_nothing_and_removes_stale_scores(app, time_series, trained_dir):
    assert app(time_series, trained_dir, "group", "--test-fraction", 0, *QUICK) == (0, [])
    assert not list(trained_dir.glob("group/*metrics*"))
    assert set(read_tsv(trained_dir / "group/split.tsv").split) == {"train"}


def test_families_are_held_out_together(app, time_series, output_dir):
    rows = "".join(f"sub-0{i}\t{family}\r\n" for i, family in enumerate("abcabc", 1))
    (time_series / "participants.tsv").write_text("\ufeffparticipant_id\tfamily \r\n" + rows)
    result = app(
        time_series, output_dir, "group", "--family-column", "family", "--analysis", "activation"
    )
    assert result == (0, [])
    split = read_tsv(output_dir / "group/split.tsv").split.tolist()
    assert (split[:3] == split[3:], split.count("test")) == (True, 2)


def test_supplied_maps_are_used_as_observed_maps(app, time_series, tmp_path, rng):
    for func in time_series.glob("sub-0[1-5]/func"):
        table = pd.DataFrame(rng.normal(size=(1, 24)), columns=[f"p{i}" for i in range(24)])
        name = f"{func.parent.name}_task-motor_atlas-toy_contrast-lh_stat-effect_statmap.tsv"
        write_tsv(func / name, table.iloc[:, ::-1])
    for path in list(time_series.rglob("*blocks*")):
        path.unlink()
    output_dir = tmp_path / "out"
    assert (
        app(time_series, output_dir, "participant")
        == app(time_series, output_dir, "group", "--test-label", "05")
        == (0, [])
    )
    assert "came with the dataset" in (output_dir / "logs/CITATION.md").read_text()
    model_names = {path.name for path in output_dir.glob("group/models/*")}
    assert model_names == {"stack", "glm", "caps-rest", "hmm-rest"}
    assert read_tsv(output_dir / "group/split.tsv").split.tolist() == ["train"] * 4 + [
        "test",
        "unused",
    ]
    assert find_single_file(
        output_dir, "sub-06_task-motor_atlas-toy_contrast-lh_stat-effect_desc-glm_statmap.tsv"
    )
    maps = pd.concat(map(read_tsv, sorted(time_series.rglob("*statmap.tsv"))))
    scores = read_tsv(output_dir / "group/activation_metrics.tsv").set_index("model")
    assert scores.correlation["group_mean"] == pytest.approx(
        maps[:4].mean().corr(maps.iloc[4]), abs=1e-5
    )


def test_band_passed_input_is_not_refiltered_and_gets_no_z_maps(app, time_series, tmp_path):
    filters = {"Bandpass filter": {"Low-pass cutoff (Hz)": 0.1}}
    for path in time_series.rglob("*.json"):
        path.write_text(json.dumps({"SamplingFrequency": 0.5, "SoftwareFilters": filters}))
    assert app(time_series, tmp_path / "out", "participant", "--participant-label", "01") == (0, [])
    assert "already band-passed" in app.log
    assert len({p.read_text() for p in (tmp_path / "out").rglob("*blocks*timeseries.tsv")}) == 1
    assert not list((tmp_path / "out").rglob("*statmap*"))


def test_removed_volumes_are_restored_as_na_states(app, time_series, tmp_path):
    path, censored = (
        find_single_file(time_series / "sub-05", "*blocks*timeseries.tsv"),
        np.arange(150) % 40 == 9,
    )
    write_tsv(path, read_tsv(path)[~censored])
    write_tsv(path.with_name("sub-05_task-blocks_outliers.tsv"), pd.DataFrame({"fd": censored * 1}))
    output_dir = tmp_path / "out"
    assert (
        app(time_series, output_dir, "participant")
        == app(time_series, output_dir, *GROUP)
        == (0, [])
    )
    for model in ("geometric", "decoder"):
        states = read_tsv(find_single_file(output_dir / "sub-05", f"*{model}_states.tsv")).state
        assert states.isna().tolist() == censored.tolist()


def test_event_related_design_gets_maps_and_logs_missing_blocks(app, time_series, tmp_path):
    trials = "".join(f"{onset}\t1\tflash\n" for onset in range(10, 280, 14))
    for path in time_series.rglob("*events.tsv"):
        path.write_text("onset\tduration\ttrial_type\n" + trials)
    output_dir = tmp_path / "out"
    assert (
        app(time_series, output_dir, "participant")
        == app(time_series, output_dir, "group")
        == (0, [])
    )
    assert "no sustained blocks" in app.log
    assert len(list(output_dir.rglob("*flash*glm_statmap.tsv"))) == 6
    assert len(list(output_dir.rglob("*blocks*hmm_states.tsv"))) == 6
    assert app(time_series, output_dir, "group", "--state-model", "decoder")[0] == 65


def test_model_applies_its_settings_to_another_study(app, time_series, tmp_path):
    band, output_dir, new_bids = ("--bandpass", 0.02, 0.1), tmp_path / "out", tmp_path / "new"
    assert (
        app(time_series, output_dir, "participant", *band)
        == app(time_series, output_dir, *GROUP)
        == (0, [])
    )
    write_time_series_dataset(new_bids, [1])
    for path in new_bids.rglob("*timeseries.tsv"):
        write_tsv(path, read_tsv(path).iloc[::-1, ::-1])
    args = (new_bids, tmp_path / "applied", "participant", "--model", output_dir / "group/models")
    assert app(*args) == (0, [])
    sidecar = read_sidecar(find_single_file(args[1], "*rest*mean_timeseries.tsv"))
    assert sidecar["Settings"]["bandpass"] == [0.02, 0.1]
    assert read_sidecar(find_single_file(args[1], "*decoder_states.tsv"))["InSample"] is False
    for conflict in (["--bandpass", 0.009, 0.08], ["--no-bandpass"], ["--window", 20]):
        exit_code, (message,) = app(*args, *conflict)
        assert (exit_code, "conflicts with the model" in message) == (2, True)
    find_single_file(new_bids, "*blocks*timeseries.json").write_text('{"RepetitionTime": 2.5}')
    assert app(*args) == (0, [])
    assert app.log.count("repetition time of 2.5 s") == 2
    exit_code, messages = app(*args, "--state-model", "geometric", "decoder")
    assert exit_code == 65
    assert ["repetition time of 2.5 s" in message for message in messages] == [True] * 2


def test_group_level_reports_missing_inconsistent_and_changed_subjects(
    app, time_series, output_dir
):
    def get_error(*options):
        exit_code, (message,) = app(time_series, output_dir, "group", *options)
        return exit_code, message

    assert get_error("--no-bandpass")[0] == 2
    assert "--window" in get_error("--window", 200, "--analysis", "states")[1]
    find_single_file(time_series / "sub-03", "*events.tsv").write_text(
        EVENTS.replace("house", "car")
    )
    assert "sub-03_task-blocks have changed" in get_error()[1]
    app(time_series, output_dir, "participant", "--participant-label", "03", "--no-bandpass")
    exit_code, message = get_error()
    assert (exit_code, "sub-03_task-blocks, sub-03_task-rest went through" in message) == (65, True)
    shutil.rmtree(output_dir / "sub-03")
    exit_code, message = get_error()
    assert (exit_code, "lacks participant-level results for sub-03" in message) == (66, True)


def test_model_stores_the_rest_task_and_condition_column(app, time_series, tmp_path):
    for path in list(time_series.rglob("*task-rest*")):
        path.rename(path.with_name(path.name.replace("task-rest", "task-movie")))
    for path in time_series.rglob("*events.tsv"):
        path.write_text(EVENTS.replace("trial_type", "block"))
    output_dir, design = tmp_path / "out", ("--rest-task", "movie", "--condition-column", "block")
    assert (
        app(time_series, output_dir, "participant", *design)
        == app(time_series, output_dir, *GROUP)
        == (0, [])
    )
    model = ("--model", output_dir / "group/models", "--participant-label", "06")
    assert app(time_series, tmp_path / "new", "participant", *model) == (0, [])
    assert (
        read_outputs(tmp_path / "new/sub-06").keys() == read_outputs(output_dir / "sub-06").keys()
    )


def test_sessions_are_pooled_unless_one_is_selected(app, time_series, tmp_path):
    for path in list(time_series.glob("sub-*/func/*")):
        for session in ("ses-a", "ses-b"):
            func = path.parents[1] / session / "func"
            func.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, func / path.name.replace("_task", f"_{session}_task"))
        path.unlink()
    output_dir, name = tmp_path / "out", "task-blocks_atlas-toy_contrast-faceUp_stat-z_statmap.tsv"
    assert app(time_series, output_dir, "participant") == (0, [])
    assert app(time_series, output_dir, *GROUP, "--n-states", 5) == (0, [])
    states = read_tsv(find_single_file(output_dir / "sub-05/ses-b", "*geometric_states.tsv"))
    assert states.state.nunique() == 5
    assert app(time_series, output_dir, *GROUP, "--session-id", "a")[0] == 66
    assert app(time_series, output_dir, "participant", "--session-id", "a") == (0, [])
    pooled = read_tsv(output_dir / f"sub-01/func/sub-01_{name}").p0[0]
    assert pooled == pytest.approx(
        2**0.5 * read_tsv(output_dir / f"sub-01/ses-a/func/sub-01_ses-a_{name}").p0[0], rel=0.02
    )


def test_denoising_options_are_ignored_and_recorded_as_none(app, time_series, output_dir):
    options = ("--denoising-method", "aggr", "--confounds", "36P")
    result = app(time_series, output_dir, "participant", "--participant-label", "01", *options)
    assert result == (0, [])
    assert app(time_series, output_dir, "group", "--analysis", "activation", *options) == (0, [])
    series = find_single_file(output_dir / "sub-01", "*rest*mean_timeseries.tsv")
    settings = read_sidecar(series)["Settings"]
    assert (settings["denoising_method"], settings["confounds"]) == ("none", ["none"])
