"""Both levels with default options on simulated data, compared with the ground truth."""

import shutil
import subprocess

import nibabel
import numpy as np
import pytest
from bids import BIDSLayout

from bidsapp.cli import simulate
from tests.helpers import (
    build_command,
    compute_explained_variance,
    find_single_file,
    read_sidecar,
    read_tsv,
)

HELD_OUT = ["07", "08", "09", "10"]
SPACE = "space-MNI152NLin2009cAsym"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    root = tmp_path_factory.mktemp("study")
    assert simulate.main([str(root / "bids"), "--subjects", "10", "--random-seed", "7"]) == 0
    for level in (["participant"], ["group", "--test-label", *HELD_OUT, "--training-steps", "100"]):
        command = build_command("bids", "out", *level, "--nprocs", 2)
        result = subprocess.run(command, cwd=root, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        assert "Warning" not in result.stderr
    assert "equal_cut" in result.stdout
    return root


def load_truth(study, run):
    return np.load(find_single_file(study / "bids", f"{run}_truth.npz"))


def test_subject_has_exactly_the_documented_outputs(study):
    run_outputs = [
        "desc-aroma_metrics.tsv",
        "desc-ica_mixing.tsv",
        "desc-ica_components.nii.gz",
        "desc-quality_metrics.tsv",
        "atlas-builtin_desc-quality_carpet.npz",
        "atlas-builtin_stat-mean_timeseries.tsv",
        "atlas-builtin_stat-mean_desc-broadband_timeseries.tsv",
        "atlas-builtin_stat-pearsoncorrelation_relmat.tsv",
    ]
    conditions = ["cond1", "cond2", "cond3"]
    task_outputs = ["desc-contrasts_estimates.npz"]
    templates = ("atlas-builtin_desc-{}_states.tsv", "atlas-builtin_desc-{}_events.tsv")
    task_outputs += [name.format(model) for name in templates for model in ("geometric", "decoder")]
    rest_outputs = ["desc-rest_summary.npz"]
    rest_outputs += [name.format(model) for name in templates for model in ("caps", "hmm")]
    task_outputs += [
        f"atlas-builtin_label-{label}_desc-attention_relmat.tsv"
        for label in ["baseline", *conditions]
    ]
    expected = {f"task-rest_run-1_{SPACE}_{suffix}" for suffix in run_outputs + rest_outputs}
    expected |= {f"task-blocks_run-1_{SPACE}_{suffix}" for suffix in run_outputs + task_outputs}
    expected |= {
        f"task-blocks_{SPACE}_contrast-{condition}_stat-z{desc}_statmap.nii.gz"
        for condition in conditions
        for desc in (
            "",
            "_desc-glm",
            "_desc-stack",
            *(f"_desc-stack{end}" for end in ("Lower", "Upper", "Deviation")),
        )
    }
    expected |= {name.split(".")[0] + ".json" for name in expected}
    assert {
        p.name.removeprefix("sub-01_") for p in (study / "out/sub-01/func").iterdir()
    } == expected
    layout = BIDSLayout(study / "out", validate=False, is_derivative=True)
    assert len(layout.get(suffix="states", extension=".tsv", desc="geometric")) == 10


def test_aroma_labels_artefacts_as_noise_and_networks_as_signal(study):
    labels_by_source = {"artefact": [], "network": []}
    for path in (study / "out").rglob("*task-rest*_mixing.tsv"):
        run = path.name.split("_space")[0]
        labels = read_tsv(find_single_file(path.parent, f"{run}*aroma_metrics.tsv")).label
        for source, source_labels in labels_by_source.items():
            for time_course in load_truth(study, run)[f"{source}_courses"][2:].T:
                source_labels.append(
                    labels[np.abs(np.corrcoef(time_course, read_tsv(path).T)[0, 1:]).argmax()]
                )
    assert len(labels_by_source["network"]) == 100
    assert np.mean(np.array(labels_by_source["artefact"]) == "noise") >= 0.9
    assert np.mean(np.array(labels_by_source["network"]) == "signal") >= 0.98


@pytest.mark.parametrize("run", ["sub-01_task-rest_run-1", "sub-02_task-blocks_run-1"])
def test_aroma_removes_artefacts_and_preserves_networks(study, app, tmp_path, run):
    truth, amplitudes = load_truth(study, run), {}
    time_courses = np.hstack([truth["artefact_courses"], truth["network_courses"]])[2:]
    for method in ("none", "nonaggr"):
        selection = ["--participant-label", run[:6], "-t", run.split("_")[1], "--write-denoised"]
        options = ["--denoising-method", method, "--confounds", "none", "--no-bandpass"]
        assert app(study / "bids", tmp_path, "participant", *selection, *options) == (0, [])
        image = nibabel.load(find_single_file(tmp_path, "*denoised_bold.nii.gz"))
        values = image.get_fdata()[truth["space_mask"]]
        design = np.c_[time_courses, np.ones(len(time_courses)), np.arange(len(time_courses))]
        amplitudes[method] = np.linalg.lstsq(design, values.T)[0]
    before, after = amplitudes["none"], amplitudes["nonaggr"]
    assert (after[:5] ** 2).sum() < 0.05 * (before[:5] ** 2).sum()
    retained = (after[5:15] * truth["network_maps"]).sum(axis=1) / (truth["network_maps"] ** 2).sum(
        axis=1
    )
    assert retained.min() > 0.85


@pytest.mark.parametrize(
    ("voxel_size", "repetition_time", "n_volumes"), [(2, 2, 150), (3, 0.72, 500), (4, 2, 200)]
)
def test_aroma_reduces_noise_variance_to_a_third(
    app, tmp_path, voxel_size, repetition_time, n_volumes
):
    size = (
        f"--voxel-size {voxel_size} --repetition-time {repetition_time} --rest-volumes {n_volumes}"
    )
    assert simulate.main([str(tmp_path / "b"), *f"{size} --subjects 1 --task-runs 0".split()]) == 0
    networks, noise_fraction = (
        np.load(find_single_file(tmp_path, "*truth.npz"))["network_courses"][2:],
        {},
    )
    for method in ("none", "nonaggr"):
        options = ["--denoising-method", method, "--confounds", "none", "--no-bandpass"]
        assert app(tmp_path / "b", tmp_path / "out", "participant", *options) == (0, [])
        series = read_tsv(
            find_single_file(tmp_path / "out", "*stat-mean_timeseries.tsv")
        ).to_numpy()
        noise_fraction[method] = 1 - compute_explained_variance(
            np.c_[networks, np.arange(len(series))], series
        )
    assert noise_fraction["nonaggr"] < noise_fraction["none"] / 3
    assert 15 <= len(read_tsv(find_single_file(tmp_path / "out", "*aroma_metrics.tsv"))) <= 17


def test_denoised_parcel_variance_is_mostly_network_signal(study):
    series = read_tsv(
        find_single_file(study / "out/sub-03", "*rest*broadband_timeseries.tsv")
    ).to_numpy()
    truth = load_truth(study, "sub-03_task-rest_run-1")
    assert compute_explained_variance(truth["network_courses"][2:], series) > 0.6
    assert compute_explained_variance(truth["artefact_courses"][2:], series) < 0.1


def test_observed_maps_correlate_with_the_simulated_activation(study):
    matched, mismatched = [], []
    for path in (study / "out").rglob("*stat-z_statmap.nii.gz"):
        truth = load_truth(study, f"{path.name[:6]}_task-blocks_run-1")
        z = nibabel.load(path).get_fdata()[truth["space_mask"]]
        r = np.corrcoef(z, truth["activation_maps"][1:])[0, 1:]
        is_matched = truth["state_names"][1:] == read_sidecar(path)["Contrast"]
        matched += list(r[is_matched])
        mismatched += list(r[~is_matched])
    assert len(matched) == 30
    assert np.mean(matched) > max(np.mean(mismatched), 0) + 0.3


def test_state_and_activation_models_beat_baselines_on_test_subjects(study):
    states = read_tsv(study / "out/group/states_metrics.tsv")
    maps = read_tsv(study / "out/group/activation_metrics.tsv")
    assert set(states.subject) == set(maps.subject) == {f"sub-{label}" for label in HELD_OUT}
    states, maps = (table.groupby("model").mean(numeric_only=True) for table in (states, maps))
    assert (states.loc["geometric"] > states.loc["equal_cut"])[["purity", "ari"]].all()
    assert states.accuracy["decoder"] > 0.85 > 0.5 > states.accuracy["time_only"]
    assert maps.identification["group_mean"] == 0.25
    assert maps.identification["glm"] > 0.6


def test_reported_scores_match_the_written_files(study):
    table = read_tsv(find_single_file(study / "out/sub-08", "*geometric_states.tsv"))
    np.testing.assert_allclose(table.time, 1 + 2 * np.arange(320))
    assert table.state.isna().tolist() == [True] * 2 + [False] * 318
    assert (
        table.filter(like="probability")[2:].to_numpy().argmax(axis=1) + 1 == table.state[2:]
    ).all()
    table["truth"] = "baseline"
    for onset, duration, name in read_tsv(
        find_single_file(study / "bids/sub-08", "*_events.tsv")
    ).to_numpy():
        table.loc[(table.time - 5).between(onset, onset + duration - 1e-6), "truth"] = name
    purity = table.groupby("state").truth.agg(lambda t: t.value_counts().max()).sum() / 318
    reported = read_tsv(study / "out/group/states_metrics.tsv").set_index(["model", "subject"])
    assert reported.purity["geometric", "sub-08"] == pytest.approx(purity)
    assert (
        read_tsv(find_single_file(study / "out/sub-08", "*geometric_events.tsv")).onset[0]
        == 1 + 2 * 2 - 5
    )

    paths = (
        find_single_file(study / "out/sub-08", f"*cond2*{suffix}_statmap.nii.gz")
        for suffix in ("z", "stack")
    )
    maps = [nibabel.load(path).get_fdata() for path in paths]
    mask = (maps[0] != 0) & (maps[1] != 0)
    reported = read_tsv(study / "out/group/activation_metrics.tsv").set_index(
        ["model", "subject", "contrast"]
    )
    expected = np.corrcoef(maps[0][mask], maps[1][mask])[0, 1]
    assert reported.correlation["stack", "sub-08", "cond2"] == pytest.approx(expected, abs=1e-5)


def test_decoder_map_correlates_with_the_simulated_activation(study):
    truth = load_truth(study, "sub-01_task-blocks_run-1")
    image = nibabel.load(
        find_single_file(study / "out/group", "*label-cond2_desc-decoder_statmap.nii.gz")
    )
    voxels = nibabel.affines.apply_affine(
        np.linalg.inv(image.affine) @ truth["space_affine"], np.argwhere(truth["space_mask"])
    )
    values = image.get_fdata()[tuple(voxels.round().astype(int).T)]
    contrast = truth["activation_maps"][2] - truth["activation_maps"].mean(axis=0)
    assert np.corrcoef(values, contrast)[0, 1] > 0.3


def test_sidecars_flag_in_sample_subjects(study):
    for pattern in (
        "*decoder_states.tsv",
        "*hmm_states.tsv",
        "*cond1*glm_statmap.nii.gz",
        "*cond1*attention_relmat.tsv",
    ):
        flags = [
            read_sidecar(find_single_file(study / f"out/sub-{subject}", pattern))["InSample"]
            for subject in ("01", "09")
        ]
        assert flags == [True, False]


def test_copied_models_reproduce_group_outputs_without_events(study, app, tmp_path):
    shutil.copytree(study / "bids/derivatives/fmriprep/sub-09", tmp_path / "new/sub-09")
    shutil.copytree(study / "out/group/models", tmp_path / "models")
    result = app(tmp_path / "new", tmp_path / "out", "participant", "--model", tmp_path / "models")
    assert result == (0, [])
    states = (f"*{model}_states.tsv" for model in ("geometric", "decoder", "hmm"))
    for pattern in (*states, "*cond3*stack_statmap.nii.gz", "*cond3*stackUpper_statmap.nii.gz"):
        actual, expected = (
            find_single_file(root / "out/sub-09", pattern) for root in (tmp_path, study)
        )
        assert actual.name == expected.name
        assert actual.read_bytes() == expected.read_bytes()
    assert (
        read_sidecar(find_single_file(tmp_path / "out", "*label-1_*.tsv"))["GroupedBy"] == "cluster"
    )
    assert not list((tmp_path / "out").rglob("*stat-z_statmap*"))
