"""Rest-to-task prediction through the command line."""

import json
import shutil

import nibabel
import numpy as np
import pandas as pd
import pytest

from bidsapp.cli.app import main
from tests.helpers import (
    find_single_file,
    find_source_file,
    read_outputs,
    read_sidecar,
    read_tsv,
    write_time_series_dataset,
    write_tsv,
)

GROUP = ("group", "--analysis", "activation", "--test-label", "09", "10", "11")
ALL_MODELS = ("--activation-model", "stack", "glm", "nn", "forest")
REST_GLOB, MAP_GLOB = "*rest*timeseries.tsv", "*contrast-{}*_statmap.tsv"
STACK_GLOB = "*contrast-a*stack_statmap.tsv"


def write_study(root):
    """Write 11 subjects whose task maps are proportional to each parcel's rest amplitude."""
    group_maps = np.random.default_rng(0).normal(size=(2, 24))
    for index, func in enumerate(sorted(write_time_series_dataset(root, range(1, 12)).glob("*/*"))):
        for path in func.glob("*blocks*"):
            path.unlink()
        rng, rest = np.random.default_rng(100 + index), read_tsv(find_single_file(func, REST_GLOB))
        gains = np.exp(rng.normal(0, 0.4, 24))
        write_tsv(find_single_file(func, REST_GLOB), rest * gains)
        for name, values in zip(
            "ab", group_maps * gains + rng.normal(0, 0.2, (2, 24)), strict=True
        ):
            path = func / f"{func.parent.name}_task-x_atlas-toy_contrast-{name}_stat-z_statmap.tsv"
            write_tsv(path, pd.DataFrame([values], columns=rest.columns))
    return root


@pytest.fixture(scope="module")
def trained_study(tmp_path_factory):
    root = tmp_path_factory.mktemp("activation")
    for level in [("participant",), (*GROUP, *ALL_MODELS)]:
        bids = root / "bids" if level[0] == "group" else write_study(root / "bids")
        assert main([str(bids), str(root / "out"), *level, "--nprocs", "1"]) == 0
    return root


@pytest.fixture
def study_copy(trained_study, tmp_path):
    """Copies of the BIDS directory and the output directory of ``trained_study``."""
    return [shutil.copytree(trained_study / name, tmp_path / name) for name in ("bids", "out")]


def test_metrics_tables_match_the_written_maps(trained_study):
    group, held_out = trained_study / "out/group", ["sub-09", "sub-10", "sub-11"]
    metrics = read_tsv(group / "activation_metrics.tsv")
    means = metrics.groupby("model", sort=False).correlation.mean()
    assert means.index.tolist() == [*ALL_MODELS[1:], "group_mean"]
    assert means["stack"] > means["group_mean"] + 0.03
    observed, predicted = (
        pd.concat(
            read_tsv(find_single_file(trained_study / directory / subject, pattern))
            for subject in held_out
        )
        for directory, pattern in {
            "bids": MAP_GLOB.format("b"),
            "out": MAP_GLOB.format("b*forest"),
        }.items()
    )
    matrix = read_tsv(group / "activation_matrices.tsv")
    matrix = matrix.query("model == 'forest' and contrast == 'b' and scale == 'raw'")
    np.testing.assert_allclose(
        matrix[held_out], np.corrcoef(observed, predicted)[:3, 3:], atol=1e-5
    )
    tests = read_tsv(group / "activation_tests.tsv").query("versus == 'group_mean'").iloc[0]
    assert tests.difference == pytest.approx(means["stack"] - means["group_mean"], abs=1e-5)
    assert read_tsv(group / "activation_anova.tsv").df_error.tolist() == [8] * 9
    assert (
        read_tsv(find_single_file(group, "*contrast-a_stat-rsquared*reliability.tsv")).median(
            axis=None
        )
        > 0.2
    )
    expected = read_sidecar(find_single_file(trained_study / "out/sub-09", STACK_GLOB))[
        "OutOfFoldCorrelation"
    ]
    assert expected["Model"] > expected["GroupMean"]


def test_test_subject_data_do_not_affect_the_models(app, trained_study, study_copy):
    bids, output_dir = study_copy
    for path in (bids / "sub-10").rglob("*.tsv"):
        write_tsv(path, 5 - 2 * read_tsv(path).rename(columns={"p0": "p9", "p9": "p0"}))
    assert (
        app(bids, output_dir, "participant")
        == app(bids, output_dir, *GROUP, *ALL_MODELS)
        == (0, [])
    )
    assert "stack: +0." in app.output
    assert read_outputs(output_dir / "group/models") == read_outputs(
        trained_study / "out/group/models"
    )
    assert read_outputs(output_dir / "sub-10") != read_outputs(trained_study / "out/sub-10")


def test_stored_models_reproduce_the_group_level_maps(app, trained_study, tmp_path):
    model = ("--model", trained_study / "out/group/models", "--participant-label", "09")
    assert app(trained_study / "bids", tmp_path, "participant", *model, *ALL_MODELS) == (0, [])
    actual, expected = read_outputs(tmp_path / "sub-09"), read_outputs(trained_study / "out/sub-09")
    maps = [name for name in expected if name.endswith("statmap.tsv")]
    assert (len(maps), [actual[name] for name in maps]) == (14, [expected[name] for name in maps])


def test_missing_data_are_reported_and_remaining_data_are_used(app, study_copy, tmp_path):
    bids, output_dir = study_copy[0], tmp_path / "gaps"
    for subject, pattern in [
        ("01", MAP_GLOB.format("a")),
        ("09", MAP_GLOB.format("b")),
        ("02", REST_GLOB),
    ]:
        find_single_file(bids / f"sub-{subject}", pattern).unlink()
    func = bids / "sub-02/func"
    (func / "sub-02_task-rest_atlas-toy_stat-mean_timeseries.json").unlink()
    for path in (bids / "sub-03/func").glob("*rest*"):
        shutil.copy(path, func / path.name.replace("03_task-rest", "02_task-movie"))
    for subject, n_missing in {"03": 6, "04": 18, "10": 3, "11": 15}.items():
        table = read_tsv(path := find_single_file(bids / f"sub-{subject}", REST_GLOB))
        table.iloc[:, :n_missing] = np.nan
        write_tsv(path, table)
    assert (
        app(bids, output_dir, "participant")
        == app(bids, output_dir, *GROUP, *ALL_MODELS)
        == (0, [])
    )
    assert "sub-04 is left out" in app.log
    coverage = read_tsv(output_dir / "group/activation_coverage.tsv").set_index("subject")
    assert coverage.missing_maps.dropna().to_dict() == {"sub-01": "x/a", "sub-09": "x/b"}
    assert coverage.n_rest_runs["sub-02"] == 0
    assert coverage.rest_coverage[["sub-03", "sub-04"]].tolist() == [0.75, 0.25]
    assert (
        json.loads((output_dir / "group/models/nn/model.json").read_text())["summary"]["n_subjects"]
        == 6
    )
    metrics = read_tsv(output_dir / "group/activation_metrics.tsv").dropna(subset="correlation")
    assert metrics.subject.value_counts().to_dict() == {"sub-10": 10, "sub-09": 5}
    assert read_tsv(find_single_file(output_dir / "sub-10", STACK_GLOB)).isna().sum(axis=None) == 3
    assert not list((output_dir / "sub-11").rglob("*statmap*"))


def test_search_and_learning_curves_use_the_expected_subjects(app, study_copy, monkeypatch):
    bids, output_dir = study_copy
    monkeypatch.setattr("bidsapp.workflows.activation.curves.AVERAGED_MODEL_COUNTS", (1, 10))
    models = ("--activation-model", "glm", "forest", "--activation-search")
    assert app(bids, output_dir, *GROUP, *models, "--activation-curves") == (0, [])
    search_path, model_path = (
        output_dir / "group/desc-forest_search.tsv",
        output_dir / "group/models/forest/model.json",
    )
    metadata, selected = json.loads(model_path.read_text()), read_tsv(search_path).query("chosen")
    assert [metadata["details"]["parameters"][name] for name in selected.parameter] == list(
        selected.value
    )
    assert (len(read_sidecar(search_path)["Subjects"]), metadata["summary"]["n_subjects"]) == (2, 6)
    assert max(read_sidecar(search_path)["Subjects"]) < "sub-09"
    curves = read_tsv(output_dir / "group/activation_curves.tsv").query("model == 'forest'")
    assert set(curves.query("curve == 'averaged'").n_averaged) == {1, 10}
    assert set(curves.n_training) == {5, 6}
    metrics = read_tsv(output_dir / "group/activation_metrics.tsv").query("model == 'forest'")
    full_size = curves.query("curve == 'subjects' and n_training == 6")
    assert full_size.correlation.mean() == pytest.approx(metrics.correlation.mean(), abs=1e-5)
    assert app(bids, output_dir, *GROUP, *models) == (0, [])
    assert not (output_dir / "group/activation_curves.tsv").exists()


def test_paper_preset_logs_its_cost_first_and_sets_its_parameters(app, study_copy):
    bids, output_dir = study_copy
    assert app(bids, output_dir, *GROUP, "--activation-preset", "paper") == (0, [])
    assert app.log.index("forest with the paper preset will take") < app.log.index("Group PCA")
    forest, network = (
        json.loads((output_dir / f"group/models/{name}/model.json").read_text())["details"][
            "parameters"
        ]
        for name in ("forest", "nn")
    )
    assert [forest[key] for key in ("n_trees", "n_predictors", "n_averaged")] == [100, 33, 5]
    assert (network["n_averaged"], network["per_map"]) == (20, True)


@pytest.mark.parametrize(
    ("options", "expected_code", "fragment"),
    [
        (["--participant-label", "01", "02"], 65, "1 training subjects have both"),
        (["--activation-search"], 2, "tunes nn and forest"),
        (["--activation-search", *ALL_MODELS, "--test-fraction", 0.6], 2, "needs 2 on each side"),
        (["--activation-curves", "--test-fraction", 0], 2, "needs held-out subjects"),
    ],
)
def test_infeasible_options_are_rejected_before_fitting(
    app, trained_study, options, expected_code, fragment
):
    exit_code, (message,) = app(trained_study / "bids", trained_study / "out", *GROUP[:3], *options)
    assert (exit_code, fragment in message, "Group PCA" in app.log) == (expected_code, True, False)


def test_map_in_another_space_and_forest_over_memory_limit_are_rejected(app, bids, tmp_path):
    output_dir, group = tmp_path / "out", (*GROUP[:3], "--test-fraction", 0)
    assert app(bids, output_dir, "participant", "--denoising-method", "none") == (0, [])
    paper = ("--activation-preset", "paper", "--activation-curves", "--test-label", "03")
    exit_code, (message,) = app(bids, output_dir, *GROUP[:3], *paper, "--mem-gb", 0.1, "--dry-run")
    assert (exit_code, "forest with the paper preset" in message) == (2, True)
    mask = nibabel.load(find_source_file(bids, "*rest*brain_mask.nii.gz"))
    for subject, shift in enumerate([0, 0, 90], 1):
        func, affine = bids / f"derivatives/fmriprep/sub-0{subject}/func", mask.affine.copy()
        affine[:3, 3] += shift
        name = f"sub-0{subject}_task-other_contrast-a_stat-z_statmap.nii.gz"
        nibabel.Nifti1Image(mask.get_fdata(), affine).to_filename(func / name)
    exit_code, (message,) = app(bids, output_dir, *group)
    assert (exit_code, name in message, "another space" in message) == (65, True, True)
