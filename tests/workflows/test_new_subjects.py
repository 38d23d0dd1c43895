"""A copy of ``group/models``, applied to new subjects and scored on another dataset."""

import html
import shutil

import numpy as np
import pandas as pd
import pytest
from nibabel import cifti2, load

from bidsapp import load_model, save_model
from bidsapp.cli.app import main
from tests.helpers import (
    N_PARCELS,
    ROOT,
    find_single_file,
    read_outputs,
    read_sidecar,
    read_tsv,
    update_json,
    write_cifti_dataset,
    write_time_series_dataset,
    write_tsv,
)

NAMES = [f"p{index}" for index in range(N_PARCELS)]
REST_GLOB = "*rest*timeseries.tsv"


def draw_gains(subject):
    """Return the amplitude of each parcel in ``subject``, and the generator for further draws."""
    rng = np.random.default_rng(100 + subject)
    return np.exp(rng.normal(0, 0.3, N_PARCELS)), rng


def write_study(root, subjects):
    """Write ``subjects`` whose effect maps are proportional to each parcel's rest amplitude."""
    group_maps = np.random.default_rng(0).normal(size=(2, N_PARCELS))
    write_time_series_dataset(root, subjects)
    for subject in subjects:
        func, (gains, rng) = root / f"sub-{subject:02d}/func", draw_gains(subject)
        path = find_single_file(func, REST_GLOB)
        write_tsv(path, read_tsv(path) * gains)
        maps = group_maps * gains + rng.normal(0, 0.2, group_maps.shape)
        for name, values in zip(("story", "math"), maps, strict=True):
            name = f"sub-{subject:02d}_task-lang_atlas-toy_contrast-{name}_stat-effect_statmap.tsv"
            write_tsv(func / name, pd.DataFrame([values], columns=NAMES))
    return root


@pytest.fixture(scope="module")
def trained_root(tmp_path_factory):
    """Holds the training ``bids``, its output ``out``, and a copy of the ``models``."""
    root = tmp_path_factory.mktemp("new_subjects")
    table = pd.DataFrame(np.random.default_rng(0).uniform(5, 50, (24, 3)), columns=list("xyz"))
    table.loc[:11, "x"] *= -1
    write_tsv(root / "parcels.tsv", table.assign(name=NAMES))
    common = [write_study(root / "bids", range(1, 7)), root / "out", "--nprocs", 1, "--no-reports"]
    assert main([*common, "participant"]) == 0
    options = ["--state-model", "decoder", "--test-fraction", 0]
    assert main([*common, "group", "--parcel-table", root / "parcels.tsv", *options]) == 0
    shutil.copytree(root / "out/group/models", root / "models")
    (root / "parcels.tsv").unlink()
    return root


@pytest.fixture
def models(trained_root):
    return trained_root / "models"


def read_map(directory, contrast, desc):
    path = find_single_file(directory, f"*lang*contrast-{contrast}_*desc-{desc}_statmap.tsv")
    return read_tsv(path).to_numpy()[0], read_sidecar(path)


def test_new_subject_gets_intervals_a_contrast_and_a_page(app, models, tmp_path):
    bids, output_dir = write_study(tmp_path / "bids", [8]), tmp_path / "out"
    options = ("--model", models, "--contrast", "net=story - math", "-t", "rest")
    assert app(bids, output_dir, "participant", *options) == (0, [])
    assert "glm is worse than the group mean" in app.log
    assert not list(output_dir.rglob("*glm*"))
    story, math, net = (read_map(output_dir, name, "stack")[0] for name in ("story", "math", "net"))
    np.testing.assert_allclose(net, story - math, atol=1e-4)
    lower, upper, deviation = (
        read_map(output_dir, "net", f"stack{name}")[0] for name in ("Lower", "Upper", "Deviation")
    )
    mean_math, mean_story, *_ = load_model(models / "stack").group_mean_[-2:]
    np.testing.assert_allclose(deviation, net - (mean_story - mean_math), atol=1e-4)
    np.testing.assert_allclose(upper - net, net - lower, atol=1e-4)
    assert (upper > lower).all()
    assert app(bids, output_dir, "participant", *options, reports=True) == (0, [])
    page = html.unescape((output_dir / "sub-08.html").read_text())
    fragments = ["research software", "Trained on 6 subjects", "for the group mean", "Peaks: stack"]
    fragments += ["dominance is not predicted", "Validity (r)", f"{net.max():.2f}"]
    assert [fragment for fragment in fragments if fragment not in page] == []
    figure = find_single_file(output_dir, "*contrast-net*maps_figure.svg").read_text()
    assert all(text in figure for text in ("From above", "Group mean", "Deviation", "Uncertainty"))


def test_expected_accuracy_falls_with_the_usable_duration(app, models, tmp_path):
    bids = write_study(tmp_path / "bids", [8, 9])
    table = read_tsv(path := find_single_file(bids / "sub-09", REST_GLOB))
    table.iloc[1::2] = np.nan
    write_tsv(path, table)
    options = ("--model", models, "--activation-model", "stack", "glm", "-t", "rest")
    assert app(bids, tmp_path / "out", "participant", *options, "--no-bandpass")[0] == 2
    assert app(bids, tmp_path / "out", "participant", *options) == (0, [])
    assert "ExpectedCorrelation" not in read_map(tmp_path / "out/sub-08", "math", "glm")[1]
    full, half = (read_map(tmp_path / f"out/sub-0{s}", "math", "stack")[1] for s in (8, 9))
    assert (full["UsableDuration"], half["UsableDuration"]) == (300, 150)
    assert full["ExpectedCorrelation"] == full["OutOfFoldCorrelation"]
    expected = half["ExpectedCorrelation"]
    assert expected["GroupMean"] < expected["Model"] < full["ExpectedCorrelation"]["Model"]


def test_scan_outside_the_range_loses_its_outputs_unless_the_check_is_skipped(
    app, models, tmp_path, rng
):
    bids, output_dir = write_study(tmp_path / "bids", [8, 9]), tmp_path / "out"
    arguments = (bids, output_dir, "participant", "--model", models)
    for path in (bids / "sub-09").rglob("*timeseries.tsv"):
        write_tsv(path, read_tsv(path).set_axis(rng.permutation(NAMES), axis=1))
    assert app(*arguments, "--skip-range-check") == (0, [])
    assert (
        "expected at least" in read_map(output_dir / "sub-09", "math", "stack")[1]["OutOfRange"][0]
    )
    exit_code, messages = app(*arguments)
    assert (exit_code, ["outside the training range" in m for m in messages]) == (65, [True] * 2)
    for pattern in "*decoder_states.tsv", "*math*stack_statmap.tsv":
        assert find_single_file(output_dir, pattern).name.startswith("sub-08")
    assert app(*arguments, "--participant-label", "09", reports=True)[0] == 65
    assert "outside the training range" in (output_dir / "sub-09.html").read_text()


def test_model_without_a_range_refuses_white_noise(app, tmp_path, rng):
    bids = write_time_series_dataset(tmp_path / "bids", [7])
    write_tsv(
        find_single_file(bids, REST_GLOB), pd.DataFrame(rng.normal(size=(150, 24)), None, NAMES)
    )
    model = ("--model", ROOT / "tests/stored/format-5/models/stack", "-t", "rest")
    exit_code, (message,) = app(bids, tmp_path / "out", "participant", *model)
    assert (exit_code, "white noise" in message) == (65, True)


@pytest.mark.parametrize(
    ("options", "expected_code", "fragment"),
    [
        (["--contrast", "x=story - reading"], 2, "The model predicts blocks/"),
        (["--contrast", "x=face_up - house"], 2, "only effect maps"),
        (["--contrast", "math=story - math"], 2, "another map's name"),
        (["--contrast", "x=story", "--analysis", "states"], 2, "no selected model predicts maps"),
        (["--activation-model", "forest"], 18, "has no forest model"),
        (["-t", "blocks"], 65, "needs a repetition time of 2 s"),
    ],
)
def test_call_that_no_model_fits_is_rejected(
    app, models, tmp_path, options, expected_code, fragment
):
    bids = write_time_series_dataset(tmp_path / "bids", [8])
    update_json(find_single_file(bids, "*blocks*timeseries.json"), RepetitionTime=2.5)
    exit_code, (message,) = app(bids, tmp_path / "out", "participant", "--model", models, *options)
    assert (exit_code, fragment in message) == (expected_code, True)


def test_model_of_parcel_series_accepts_images_with_its_atlas(app, models, tmp_path):
    bids, output_dir = write_cifti_dataset(tmp_path / "bids", [8]), tmp_path / "out"
    arguments = (bids, output_dir, "participant", "--model", models)
    exit_code, (message,) = app(*arguments)
    assert (exit_code, "Pass that atlas as --atlas" in message) == (2, True)
    image, gains = load(path := find_single_file(bids, "*rest*.nii"), mmap=False), draw_gains(8)[0]
    cifti2.Cifti2Image(image.get_fdata() * gains.repeat(4), image.header).to_filename(path)
    layout = image.header.get_axis(1)
    labels = {index: (f"region{index}", (0, 0, 0, 1)) for index in range(N_PARCELS + 1)}
    values, axes = np.arange(96)[None] // 4 + 1.0, (cifti2.LabelAxis(["toy"], labels), layout)
    cifti2.Cifti2Image(values, axes).to_filename(atlas := tmp_path / "atlas-toy_dseg.dlabel.nii")
    options = ("--atlas", atlas, "--denoising-method", "none", "--confounds", "none")
    assert app(*arguments, *options, "-t", "rest", reports=True) == (0, [])
    assert find_single_file(output_dir, "*contrast-story*atlas-toy*maps_figure.svg")
    assert app(*arguments, *options) == (0, [])
    series_dir = write_study(tmp_path / "series", [8])
    assert app(series_dir, tmp_path / "expected", *arguments[2:]) == (0, [])
    directories = output_dir, tmp_path / "expected"
    np.testing.assert_allclose(*(read_map(d, "story", "stack")[0] for d in directories), atol=0.15)
    actual, expected = (read_tsv(find_single_file(d, "*decoder_states.tsv")) for d in directories)
    assert np.mean(actual.state == expected.state) > 0.9


def test_group_scores_stored_models_on_held_out_subjects_only(app, trained_root, models, tmp_path):
    bids, output_dir = write_study(tmp_path / "bids", [1, 7, 8, 9, 10]), tmp_path / "out"
    for path in (bids / "sub-01").rglob("*timeseries.tsv"):  # A copy with other bytes.
        write_tsv(path, 2 * read_tsv(path))
    path = find_single_file(bids / "sub-10", REST_GLOB)
    write_tsv(path, 100 * read_tsv(path))
    arguments, before = (bids, output_dir, "group", "--model", models), read_outputs(models)
    assert app(bids, output_dir, "participant") == app(*arguments) == (0, [])
    assert (read_outputs(models), (output_dir / "group/models").exists()) == (before, False)
    excluded = read_tsv(output_dir / "group/excluded.tsv").set_index("subject").reason
    assert ("training run" in excluded["sub-01"], "units" in excluded["sub-10"]) == (True, True)
    states = read_tsv(output_dir / "group/states_metrics.tsv").set_index("model")
    assert sorted(set(states.subject)) == ["sub-07", "sub-08", "sub-09", "sub-10"]
    assert states.accuracy["decoder"].mean() > states.accuracy["majority"].mean() + 0.2
    maps = read_tsv(output_dir / "group/activation_metrics.tsv").query("contrast == 'story'")
    assert sorted(set(maps.subject)) == ["sub-07", "sub-08", "sub-09"]
    row = maps.query("subject == 'sub-07'").set_index("model")
    observed = read_tsv(find_single_file(bids / "sub-07", "*story*")).to_numpy()[0]
    training_mean = pd.concat(map(read_tsv, (trained_root / "bids").rglob("*story*"))).mean()
    assert row.correlation["group_mean"] == pytest.approx(
        np.corrcoef(observed, training_mean)[0, 1]
    )
    lower, upper = (
        read_map(output_dir / "sub-07", "story", f"stack{n}")[0] for n in ("Lower", "Upper")
    )
    is_inside = (lower <= observed) & (observed <= upper)
    assert row.interval_coverage["stack"] == pytest.approx(is_inside.mean(), abs=1e-5)
    assert app(*arguments, "--reports-only", "--participant-label", "07", reports=True) == (0, [])
    page = (output_dir / "group.html").read_text()
    fragments = ["External validation", "the commonest state", "the average training map"]
    assert [text for text in (*fragments, "States: blocks") if text not in page] == []
    exit_code, (message,) = app(*arguments, "--participant-label", "01")
    assert (exit_code, "No subject is held out" in message) == (65, True)
    exit_code, (message,) = app(trained_root / "bids", trained_root / "out", *arguments[2:])
    assert (exit_code, "another OUTPUT_DIR" in message) == (2, True)


def test_card_and_range_survive_a_round_trip_through_python(models, tmp_path):
    card, model = (models / "stack/README.md").read_text(), load_model(models / "stack")
    fragments = ["| Subjects | 6 |", "| bandpass | 0.009 0.08 |", "research software"]
    fragments += [f"r = {model.summary()['held_out']['model']:.3f}", "participant --model"]
    assert [fragment for fragment in fragments if fragment not in card] == []
    assert "worse than the group mean" in (models / "glm/README.md").read_text()
    for name in "stack", "decoder-blocks":
        save_model(load_model(models / name), tmp_path / name)
        for file in "README.md", "parcels.tsv":
            assert (tmp_path / name / file).read_text() == (models / name / file).read_text()
