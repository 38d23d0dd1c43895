"""``load_model`` and ``save_model``: models that pass between Python and the command line."""

import json

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline

from bidsapp import (
    GroupBasis,
    HiddenMarkovStates,
    StateDecoder,
    TileGLM,
    load_model,
    save_model,
    summarise_runs,
)
from tests.helpers import FIRST_SUBJECT, ROOT, find_single_file, read_sidecar, read_tsv

STORED = ROOT / "tests/stored"
LABELS = np.isin(np.arange(150), np.r_[13:48, 113:143]).astype(int)


def read_series(directory, task):
    return list(map(read_tsv, sorted(directory.rglob(f"*{task}*broadband_timeseries.tsv"))))


@pytest.fixture
def derivatives(app, time_series, tmp_path):
    assert app(time_series, tmp_path / "derivatives", "participant") == (0, [])
    return tmp_path / "derivatives"


@pytest.mark.parametrize(
    "path", sorted(STORED.glob("*/models/*")), ids=lambda p: p.parts[-3] + p.name
)
def test_every_stored_format_loads_and_saves_again(path, tmp_path):
    model = load_model(str(path))
    save_model(model, str(tmp_path / "copy"))
    copy = load_model(tmp_path / "copy")
    np.testing.assert_equal(copy.to_arrays(), model.to_arrays())
    assert copy.get_params() == model.get_params()
    for field in ("preprocessing", "training_sources"):
        assert getattr(copy.stored_model_, field) == getattr(model.stored_model_, field)


@pytest.mark.parametrize(
    ("is_named", "has_derivatives"), [(True, True), (True, False), (False, True), (False, False)]
)
def test_saved_decoder_gives_the_same_labels_on_the_command_line(
    app, time_series, derivatives, tmp_path, is_named, has_derivatives
):
    runs = read_series(derivatives, "blocks")
    runs = [run.iloc[:, ::-1] if is_named else run.to_numpy() for run in runs]
    decoder = StateDecoder(repetition_time=2).fit(runs[1:], [LABELS] * 5)
    options = {"derivatives": str(derivatives)} if has_derivatives else {}
    save_model(decoder, tmp_path / "model", task="blocks", **options)
    args = (time_series, output_dir := tmp_path / "out", "participant", *FIRST_SUBJECT)
    assert app(*args, "--model", tmp_path / "model", reports=True) == (0, [])
    assert ("without its preprocessing" in app.log) != has_derivatives
    path = find_single_file(output_dir, "*decoder_states.tsv")
    assert read_tsv(path).state.tolist() == decoder.predict(runs[0]).tolist()
    assert np.mean(read_tsv(path).state == LABELS) > 0.9
    assert read_sidecar(path)["InSample"] is None
    assert "trained on this subject is unknown" in (output_dir / "sub-01.html").read_text()
    assert load_model(tmp_path / "model").predict(runs[0]).dtype.kind == "i"
    stored = json.loads((tmp_path / "model/model.json").read_text())
    assert stored["format_version"] == 7


@pytest.mark.parametrize("is_named", [True, False])
def test_saved_pipeline_predicts_the_same_maps_on_the_command_line(
    app, time_series, derivatives, tmp_path, rng, is_named
):
    runs = read_series(derivatives, "rest")
    runs = [run.iloc[:, ::-1] if is_named else run.to_numpy() for run in runs]
    summaries, maps = [summarise_runs([run]) for run in runs], rng.normal(size=(5, 2, 24))
    pipeline = make_pipeline(GroupBasis(), TileGLM()).fit(summaries[1:], maps)
    save_model(pipeline, tmp_path / "model", task="motor", contrasts=["left hand", "b"])
    args = (time_series, output_dir := tmp_path / "out", "participant", *FIRST_SUBJECT)
    assert app(*args, "--model", tmp_path / "model", reports=True) == (0, [])
    table = read_tsv(find_single_file(output_dir, "*motor*leftHand*glm_statmap.tsv"))
    actual = (table[runs[0].columns] if is_named else table).to_numpy()[0]
    np.testing.assert_allclose(actual, pipeline.predict(summaries[:1])[0, 0], atol=0.02)
    loaded = load_model(tmp_path / "model")
    features = loaded.basis_.transform(summaries[0])
    np.testing.assert_allclose(loaded.predict(features), pipeline.predict(summaries[:1])[0])


def test_bad_arguments_raise_value_errors_and_overwrite_nothing(tmp_path, rng):
    model = HiddenMarkovStates(n_states=2, observations="volumes")
    with pytest.raises(ValueError, match="not fitted"):
        save_model(model, tmp_path / "a", repetition_time=2)
    model.fit(list(rng.normal(size=(2, 80, 12))))
    with pytest.raises(ValueError, match="repetition_time is none"):
        save_model(model, tmp_path / "a")
    with pytest.raises(ValueError, match="contrasts does not apply"):
        save_model(model, tmp_path / "a", repetition_time=2, contrasts=["a"])
    save_model(model, tmp_path / "a", repetition_time=2)
    with pytest.raises(ValueError, match="not an empty directory"):
        save_model(model, tmp_path / "a", repetition_time=2)
    with pytest.raises(ValueError, match=r"Pass one model directory: .*/a\."):
        load_model(tmp_path)
    with pytest.raises(ValueError, match="expected one of statecast's estimators"):
        save_model("text", tmp_path / "b")


def test_refitted_model_with_numpy_parameters_is_saved_without_stale_names(tmp_path, rng):
    summaries = [summarise_runs([run]) for run in rng.normal(size=(4, 100, 24))]
    basis, maps = GroupBasis().fit(summaries), rng.normal(size=(4, 1, 24))
    features = basis.transform(summaries)
    model = TileGLM(seed=np.int64(3)).fit(features, maps)
    save_model(model, tmp_path / "first", basis=basis, contrasts=["faces"])
    loaded = load_model(tmp_path / "first")
    assert (loaded.seed, loaded.targets_[0].contrast) == (3, "faces")
    save_model(loaded.fit(features, -maps), tmp_path / "second", basis=basis)
    assert load_model(tmp_path / "second").targets_[0].contrast == "map1"
