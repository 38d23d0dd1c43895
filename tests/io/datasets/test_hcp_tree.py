"""The HCP Young Adult layout, as the simulator writes it."""

import json
import shutil

import nibabel
import numpy as np
import pytest

from bidsapp.cli import simulate
from bidsapp.cli.arguments import parse_arguments
from bidsapp.io.datasets.hcp_tree import HcpTree
from bidsapp.io.entities import parse_entities
from tests.helpers import (
    QUICK,
    SERIES_GLOB,
    compute_explained_variance,
    find_single_file,
    read_sidecar,
    read_tsv,
)

FIRST_SUBJECT = ("--participant-label", "100001")
REST_RUN, TASK_RUN = (*FIRST_SUBJECT, "-t", "rest"), (*FIRST_SUBJECT, "-t", "WM")
VOLUME = ("--space", "MNI152NLin6Asym")


@pytest.fixture(scope="module")
def shared_hcp(tmp_path_factory):
    root = tmp_path_factory.mktemp("hcp") / "HCP_1200"
    size = "--subjects 3 --voxel-size 8 --rest-volumes 300 --task-volumes 405 --conditions 2"
    size += " --task-runs 2"
    assert simulate.main([str(root), "--layout", "hcp", "--fix", *size.split()]) == 0
    return root


@pytest.fixture
def hcp(shared_hcp, tmp_path):
    return shutil.copytree(shared_hcp, tmp_path / "hcp")


def load_truth(hcp, task):
    return np.load(find_single_file(hcp, f"sub-100001_task-{task}_dir-LR*truth.npz"))


def test_both_levels_use_cifti_fix_evs_and_precomputed_maps(app, hcp, tmp_path):
    output_dir = tmp_path / "out"
    assert app(hcp, output_dir, "participant") == (0, [])
    func = output_dir / "sub-100001/func"
    series = (
        func / "sub-100001_task-rest_dir-LR_run-1_space-fsLR_atlas-builtin_stat-mean_timeseries.tsv"
    )
    assert read_sidecar(series)["Sources"][0].endswith("_Atlas_MSMAll_hp2000_clean.dtseries.nii")
    sidecar = read_sidecar(series)
    assert (sidecar["RepetitionTime"], len(sidecar["Confounds"])) == (0.72, 3)
    assert [parse_entities(p)["task"] for p in func.glob("*aroma_metrics.tsv")] == ["WM", "WM"]
    simulated = load_truth(hcp, "WM")["activation_maps"][
        1, load_truth(hcp, "WM")["grayordinate_voxels"]
    ]
    observed = nibabel.load(
        find_single_file(func, "*contrast-0bkBody_stat-z_statmap.dscalar.nii")
    ).get_fdata()
    assert np.corrcoef(observed[0], simulated)[0, 1] > 0.4

    assert app(hcp, output_dir, "group", "--test-label", "100001", *QUICK) == (0, [])
    assert "siblings" in app.log
    predicted = find_single_file(func, "*contrast-0BKBODY_stat-z_desc-glm_statmap.dscalar.nii")
    assert read_sidecar(predicted)["Contrast"] == "0BK_BODY"
    precomputed = nibabel.load(
        find_single_file(hcp / "100001", "cope1.feat/zstat1.dtseries.nii")
    ).get_fdata()
    scores = read_tsv(output_dir / "group/activation_metrics.tsv").set_index(["model", "contrast"])
    expected = np.corrcoef(precomputed[0], nibabel.load(predicted).get_fdata()[0])[0, 1]
    assert scores.correlation["glm", "0BKBODY"] == pytest.approx(expected, abs=1e-5)
    assert find_single_file(func, "*RL*label-0bkFaces_desc-attention_relmat.tsv")

    with find_single_file(hcp / "100002", "*LR/EVs/0bk_body.txt").open("a") as file:
        file.write("1\t2\t1\n")
    exit_code, (message,) = app(hcp, output_dir, "group")
    assert (exit_code, "sub-100002_task-WM_dir-LR have changed" in message) == (65, True)


@pytest.mark.parametrize("mask", ["brainmask_fs.2.0.nii.gz", "brainmask_fs.nii.gz", "gone"])
def test_volumes_accept_any_mask_and_rotations_in_degrees(app, hcp, tmp_path, mask):
    run_dir = hcp / "100001/MNINonLinear/Results/tfMRI_WM_LR"
    (run_dir / "brainmask_fs.2.nii.gz").rename(run_dir / mask)
    assert app(hcp, tmp_path / "out", "participant", *TASK_RUN, *VOLUME) == (0, [])
    derivatives = np.abs(np.loadtxt(run_dir / "Movement_Regressors.txt")[1:, 6:])
    expected = derivatives[:, :3].sum(axis=1) + 50 * np.radians(derivatives[:, 3:]).sum(axis=1)
    quality = read_tsv(find_single_file(tmp_path / "out", "*LR*quality_metrics.tsv")).iloc[0]
    assert quality.mean_fd == pytest.approx(expected.mean(), abs=1e-4)
    assert quality.n_parcels_covered == 268
    broadband = read_tsv(
        find_single_file(tmp_path / "out", "*LR*broadband_timeseries.tsv")
    ).to_numpy()
    assert compute_explained_variance(load_truth(hcp, "WM")["artefact_courses"], broadband) < 0.1


def test_tissue_signals_come_from_the_volume_or_are_reported_missing(app, hcp, tmp_path):
    path = find_single_file(hcp / "100001", "*hp2000_clean.nii.gz")
    image, rng = nibabel.load(path), np.random.default_rng(0)
    global_noise = 50 * rng.normal(size=300) * load_truth(hcp, "rest")["space_mask"][..., None]
    nibabel.save(nibabel.Nifti1Image(image.get_fdata() + global_noise, image.affine), path)
    options = ("--confounds", "white_matter", "--no-bandpass")
    assert app(hcp, tmp_path / "a", "participant", *REST_RUN, *VOLUME, *options) == (0, [])
    time_course = global_noise.max(axis=(0, 1, 2)) + global_noise.min(axis=(0, 1, 2))
    assert (
        compute_explained_variance(
            time_course[:, None], read_tsv(find_single_file(tmp_path / "a", SERIES_GLOB)).to_numpy()
        )
        < 0.02
    )
    path.unlink()
    assert app(hcp, tmp_path / "b", "participant", *REST_RUN) == (0, [])
    assert "lack white_matter and csf" in app.log
    sidecar = read_sidecar(find_single_file(tmp_path / "b", SERIES_GLOB))
    assert sidecar["Confounds"] == ["gray_matter"]


def test_filter_file_selects_the_run_before_fix(app, shared_hcp, tmp_path):
    (tmp_path / "f.json").write_text(json.dumps({"bold": {"desc": "preproc", "run": 1}}))
    options = (*FIRST_SUBJECT, "--bids-filter-file", tmp_path / "f.json")
    assert app(shared_hcp, tmp_path / "out", "participant", *options) == (0, [])
    assert "task-rest" in find_single_file(tmp_path / "out", "*aroma_metrics.tsv").name


def test_mixed_registrations_are_rejected(app, hcp, tmp_path):
    for path in list((hcp / "100001").rglob("*MSMAll*.nii")):
        path.rename(str(path).replace("_MSMAll", ""))
    options = ("-t", "rest", "--confounds", "none")
    exit_code, (message,) = app(hcp, tmp_path / "out", "participant", *options)
    assert exit_code == 66
    assert "_MSMAll_hp2000_clean.dtseries.nii exists for sub-100001" in message
    assert app(hcp, tmp_path / "out", "participant", *FIRST_SUBJECT, *options) == (0, [])
    exit_code, (message,) = app(hcp, tmp_path / "out", "group", *options)
    assert (exit_code, "sub-100001_task-rest" in message, "MSMAll" in message) == (65, True, True)


def test_motor_task_adds_an_average_contrast_and_ignores_other_evs(app, hcp, tmp_path):
    results = hcp / "100001/MNINonLinear/Results"
    run_dir = (results / "tfMRI_WM_LR").rename(results / "tfMRI_MOTOR_RL")
    for path in list(run_dir.glob("tfMRI*")):
        path.rename(run_dir / path.name.replace("WM_LR", "MOTOR_RL"))
    for index, name in enumerate(["cue", "lf", "lh", "rf", "rh", "t"]):
        (run_dir / f"EVs/{name}.txt").write_text(f"{10 + 20 * index}\t12\t1\r\n\r\n")
    (run_dir / "EVs/Sync.txt").write_text("23.2")
    result = app(hcp, tmp_path / "out", "participant", *FIRST_SUBJECT, "-t", "motor", *VOLUME)
    assert result == (0, [])
    sidecars = {
        read_sidecar(path)["Contrast"]: read_sidecar(path)
        for path in tmp_path.glob("out/**/*statmap.nii.gz")
    }
    assert sorted(sidecars) == ["avg", "cue", "lf", "lh", "rf", "rh", "t"]
    assert sidecars["avg"]["ConditionWeights"] == dict.fromkeys(["lf", "lh", "rf", "rh", "t"], 0.2)


@pytest.mark.parametrize(
    ("subpath", "options", "expected_code", "fragment"),
    [
        ("100001", (), 2, "is one HCP subject"),
        ("..", ("--participant-label", "7"), 18, "has no sub-7"),
        (".", ("-t", "SOCIAL"), 18, "the tasks WM, rest"),
        (".", ("--space", "fsLR:reg-MSMSulc"), 18, "fsLR:den-91k:reg-MSMAll"),
    ],
)
def test_invalid_selection_gives_one_error(
    app, shared_hcp, tmp_path, subpath, options, expected_code, fragment
):
    exit_code, (message,) = app(shared_hcp / subpath, tmp_path, "participant", *options)
    assert (exit_code, fragment in message) == (expected_code, True)


@pytest.mark.parametrize("suffix", ["", "_hp0_clean"])
def test_precomputed_maps_exclude_negated_contrasts(hcp, tmp_path, suffix):
    directory = find_single_file(hcp / "100001", "*level2*.feat")
    (directory / "Contrasts.txt").write_text("2BK-0BK\nneg_2BK\n0BK-2BK\nAVG-LF\n")
    for cope in (2, 3, 4):
        maps = directory / "GrayordinatesStats"
        shutil.copytree(maps / "cope1.feat", maps / f"cope{cope}.feat", dirs_exist_ok=True)
    directory.rename(directory.with_stem(directory.stem + suffix))
    settings = parse_arguments([str(hcp), str(tmp_path / "out"), "group", *FIRST_SUBJECT])[1]
    paths = [statmap.path for statmap in HcpTree(hcp, settings).find_statmaps()]
    assert [path.parent.name for path in paths] == ["cope1.feat", "cope4.feat"]


def test_fix_cleaned_runs_get_no_motion_confounds(app, shared_hcp, tmp_path):
    assert app(shared_hcp, tmp_path / "out", "participant", *REST_RUN) == (0, [])
    confounds = read_sidecar(find_single_file(tmp_path / "out", SERIES_GLOB))["Confounds"]
    assert sorted(confounds) == ["csf", "gray_matter", "white_matter"]


def test_ap_and_pa_runs_are_reported_as_unsupported(app, tmp_path):
    (tmp_path / "hcp/HCA1/MNINonLinear/Results/rfMRI_REST1_AP").mkdir(parents=True)
    exit_code, (message,) = app(tmp_path / "hcp", tmp_path / "out", "participant")
    assert (exit_code, "rfMRI_REST1_AP, which are not read" in message) == (65, True)
