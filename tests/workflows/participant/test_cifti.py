"""The participant level on fMRIPrep's CIFTI output."""

import shutil

import nibabel
import numpy as np
import pytest
from nibabel import cifti2

from tests.helpers import (
    FIRST_SUBJECT,
    QUICK,
    REST_RUN,
    SERIES_GLOB,
    find_single_file,
    find_source_file,
    read_sidecar,
    read_tsv,
)

CIFTI = ("--space", "fsLR")


def load_array(path):
    return nibabel.load(path).get_fdata()


def test_grayordinate_outputs_match_their_source_voxels(app, tiny_images, tmp_path):
    """The simulator copies each grayordinate from one voxel, and then rounds the volume."""
    options = (*FIRST_SUBJECT, "--write-denoised", "--confounds", "24P", "--no-bandpass")
    for space in ("fsLR", "MNI152NLin2009cAsym"):
        assert app(tiny_images, tmp_path, "participant", *options, "--space", space) == (0, [])
    truth = np.load(find_single_file(tiny_images, "sub-01_task-rest*truth.npz"))
    for pattern, tolerance in {"*rest*denoised_bold": 1, "*cond1*statmap": 0.2}.items():
        volume = load_array(find_single_file(tmp_path, f"{pattern}.nii.gz"))[truth["space_mask"]]
        dense = load_array(find_single_file(tmp_path, f"{pattern}.d*.nii")).squeeze()
        assert np.quantile(np.abs(dense - volume[truth["grayordinate_voxels"]].T), 0.99) < tolerance
    assert len({path.read_text() for path in tmp_path.rglob("*rest*aroma_metrics.tsv")}) == 1
    output, source = (
        find_single_file(tmp_path, "*rest*bold.dtseries.nii"),
        find_source_file(tiny_images, "*rest*.dtseries.nii"),
    )
    assert nibabel.load(output).header.get_axis(1) == nibabel.load(source).header.get_axis(1)
    assert nibabel.load(output).header.get_axis(0).step == 2
    assert nibabel.load(output).nifti_header.get_intent()[0] == "ConnDenseSeries"


def save_dlabel(bids, path):
    """Save a cortical atlas (labels 2, 7 and 9; medial wall included; right hemisphere first).

    Returns the brain model axis of the rest run in ``bids``.
    """
    layout = nibabel.load(find_source_file(bids, "*rest*.dtseries.nii")).header.get_axis(1)
    n_vertices = layout.nvertices["CIFTI_STRUCTURE_CORTEX_LEFT"]
    right, left = (
        cifti2.BrainModelAxis.from_surface(np.arange(n_vertices), n_vertices, f"cortex_{side}")
        for side in ("right", "left")
    )
    values = np.r_[np.full(n_vertices, 9), np.where(np.arange(n_vertices) % 3, 7, 2)]
    table = {
        label: (name, (0, 0, 0, 1)) for label, name in {0: "?", 2: "a", 7: "b", 9: "c"}.items()
    }
    nibabel.save(
        nibabel.Cifti2Image(values[None] * 1.0, (cifti2.LabelAxis(["x"], [table]), right + left)),
        path,
    )
    return layout


def test_dlabel_atlas_selects_cifti_and_averages_covered_vertices(app, bids, tmp_path):
    layout = save_dlabel(bids, atlas := tmp_path / "mine.dlabel.nii")
    image = nibabel.load(path := find_source_file(bids, "*rest*.dtseries.nii"))
    values = image.get_fdata()
    values[:, :300] = 0
    nibabel.save(nibabel.Cifti2Image(values, image.header, image.nifti_header), path)
    result = app(
        bids, tmp_path / "out", "participant", *REST_RUN, "--atlas", atlas, "--write-denoised"
    )
    assert result == (0, [])
    series = read_tsv(
        find_single_file(tmp_path / "out", "*fsLR_atlas-mine_stat-mean_timeseries.tsv")
    )
    denoised = load_array(find_single_file(tmp_path / "out", "*denoised_bold.dtseries.nii"))
    left = (layout.name == "CIFTI_STRUCTURE_CORTEX_LEFT") & values.any(axis=0)
    parcel_masks = [left & (layout.vertex % 3 == 0), left & (layout.vertex % 3 > 0)]
    parcel_masks.append(layout.name == "CIFTI_STRUCTURE_CORTEX_RIGHT")
    assert list(series) == ["a", "b", "c"]
    np.testing.assert_allclose(
        series.T, [denoised[:, mask].mean(axis=1) for mask in parcel_masks], atol=1e-3
    )
    parcels = read_tsv(find_single_file(tmp_path / "out", "atlas-mine*.tsv"))
    assert parcels.hemisphere.tolist() == ["L", "L", "R"]


def test_aroma_without_a_volume_uses_temporal_features_and_warns(app, bids, tmp_path):
    for path in list(bids.rglob("*space-MNI*")):
        path.unlink()
    assert app(bids, tmp_path / "out", "participant", *REST_RUN) == (0, [])
    assert "only its temporal features" in app.log
    metrics = read_tsv(path := find_single_file(tmp_path / "out", "*aroma_metrics.tsv"))
    assert metrics[["edge_fraction", "csf_fraction"]].isna().all(axis=None)
    assert ((metrics.label == "noise") == (metrics.high_frequency_content > 0.35)).all()
    assert "temporal" in read_sidecar(path)["Limitation"]
    assert len(load_array(find_single_file(tmp_path / "out", "*components.dscalar.nii"))) == len(
        metrics
    )


def test_grayordinate_models_apply_to_a_new_subject(app, tiny_images, tmp_path):
    assert app(tiny_images, tmp_path / "a", "participant", *CIFTI) == (0, [])
    assert app(tiny_images, tmp_path / "a", "group", "--test-label", "01", *QUICK) == (0, [])
    scores = read_tsv(tmp_path / "a/group/activation_metrics.tsv")
    assert scores.correlation.notna().tolist() == [True] * 6
    # From two training subjects, glm's correlation is noise around zero.
    assert (scores.correlation[scores.model != "glm"] > 0.05).all()
    attention_map = load_array(
        find_single_file(tmp_path / "a/group", "*label-cond1_desc-attention_statmap.dscalar.nii")
    )
    regions = read_tsv(find_single_file(tmp_path / "a/group", "*attention_regions.tsv")).query(
        "state == 'cond1'"
    )
    assert attention_map.max() == pytest.approx(regions.share.max())
    models = shutil.move(tmp_path / "a/group/models", tmp_path / "moved")
    result = app(tiny_images, tmp_path / "b", "participant", *FIRST_SUBJECT, "--model", models)
    assert result == (0, [])
    for pattern in (
        "*cond2*glm_statmap.dscalar.nii",
        "*fsLR*geometric_states.tsv",
        "*hmm_states.tsv",
    ):
        assert (
            len(
                {
                    find_single_file(tmp_path / name / "sub-01", pattern).read_bytes()
                    for name in "ab"
                }
            )
            == 1
        )


@pytest.mark.parametrize("atlas", ["shen268", "volume.nii.gz"])
def test_volume_atlas_is_rejected_for_cifti(app, tiny_images, tmp_path, monkeypatch, atlas):
    monkeypatch.chdir(tmp_path)
    shutil.copy(find_source_file(tiny_images, "*rest*mask.nii.gz"), "volume.nii.gz")
    exit_code, (message,) = app(tiny_images, "out", "participant", *CIFTI, "--atlas", atlas)
    assert (exit_code, "CIFTI a .dlabel.nii" in message) == (2, True)


@pytest.mark.parametrize("size", [0, 300, 2000, -4])
def test_truncated_cifti_is_reported_and_other_runs_complete(app, bids, tmp_path, size):
    path = find_source_file(bids, "*blocks*.dtseries.nii")
    path.write_bytes(path.read_bytes()[:size])
    exit_code, (message,) = app(bids, tmp_path / "out", "participant", *FIRST_SUBJECT, *CIFTI)
    assert (exit_code, f"{path} is damaged" in message) == (65, True)
    assert find_single_file(tmp_path / "out", SERIES_GLOB)
