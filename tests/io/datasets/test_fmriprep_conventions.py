"""fMRIPrep's conventions for CompCor, echoes, cohorts and templates."""

import shutil

import nibabel
import numpy as np
import pytest

from tests.helpers import (
    REST_RUN,
    SERIES_GLOB,
    find_single_file,
    find_source_file,
    read_sidecar,
    read_tsv,
    update_json,
    write_tsv,
)

REST_NO_ICA = (*REST_RUN, "--denoising-method", "none")
MNI = "MNI152NLin2009cAsym"


def rename_files(bids, pattern, old, new, operation=shutil.move):
    for path in list(bids.glob(f"derivatives/fmriprep/{pattern}")):
        operation(path, path.with_name(path.name.replace(old, new)))


@pytest.mark.parametrize("combined_count", [7, 3])
def test_acompcor_uses_the_combined_mask_and_cosines(app, bids, tmp_path, rng, combined_count):
    table = read_tsv(path := find_source_file(bids, "*rest*confounds_timeseries.tsv"))
    masks = ["CSF"] * 5 + ["WM"] * 5 + ["combined"] * combined_count
    metadata = {f"a_comp_cor_{i:02d}": {"Mask": mask} for i, mask in enumerate(masks)}
    table = table.drop(columns=table.filter(regex="comp_cor|cosine").columns)
    table[list(metadata)] = rng.normal(size=(len(table), len(metadata)))
    write_tsv(path, table.assign(cosine00=np.cos(np.linspace(0, np.pi, len(table)))))
    update_json(path.with_suffix(".json"), **metadata)
    args = (bids, tmp_path / "out", "participant", *REST_NO_ICA, "--confounds", "acompcor")
    for options, cosines in ((), []), (("--no-bandpass",), ["cosine00"]):
        assert app(*args, *options) == (0, [])
        confounds = read_sidecar(find_single_file(tmp_path / "out", SERIES_GLOB))["Confounds"]
        assert [name for name in confounds if "comp_cor" in name] == list(metadata)[10:15]
        assert [name for name in confounds if "cosine" in name] == cosines


def test_single_echo_is_used_only_without_a_combined_image(app, bids, tmp_path):
    assert app(bids, tmp_path / "a", "participant", *REST_NO_ICA) == (0, [])
    rename_files(bids, "sub-01/func/*rest*space-MNI*", "_space", "_echo-2_space", shutil.copy)
    assert app(bids, tmp_path / "b", "participant", *REST_NO_ICA) == (0, [])
    assert "echo" not in find_single_file(tmp_path / "b", SERIES_GLOB).name
    for pattern in "*rest_run-1_space-MNI*preproc_bold.nii.gz", "*rest*.dtseries.nii":
        find_source_file(bids, pattern).unlink()
    assert app(bids, tmp_path / "c", "participant", *REST_NO_ICA, "--space", MNI) == (0, [])
    assert (
        find_single_file(tmp_path / "c", SERIES_GLOB).read_text()
        == find_single_file(tmp_path / "a", SERIES_GLOB).read_text()
    )


def test_template_cohorts_are_distinct_spaces(app, bids, tmp_path):
    for subject in (1, 2, 3):
        rename_files(bids, f"sub-0{subject}/func/*{MNI}*", MNI, f"{MNI}_cohort-{subject}")
    exit_code, (message,) = app(bids, tmp_path / "out", "participant", "--space", MNI)
    assert (exit_code, "cohort-1" in message, "cohort-3" in message) == (2, True, True)
    space = ("--space", f"{MNI}:cohort-1")
    assert app(bids, tmp_path / "out", "participant", *REST_NO_ICA, *space) == (0, [])
    assert f"space-{MNI}_cohort-1" in find_single_file(tmp_path / "out", SERIES_GLOB).name


def test_atlas_template_selects_the_input_space(app, bids, tmp_path):
    mask = nibabel.load(find_source_file(bids, "*rest*brain_mask.nii.gz"))
    labels = (mask.get_fdata() > 0) * (1 + np.indices(mask.shape)[1] % 3)
    path = tmp_path / "space-MNI152NLin6Asym_atlas-own_dseg.nii.gz"
    nibabel.save(nibabel.Nifti1Image(labels.astype(np.int16), mask.affine), path)
    app(bids, tmp_path / "a", "participant", *REST_NO_ICA, "--atlas", path)
    assert any("MNI152NLin6Asym" in line and MNI in line for line in app.log.splitlines())
    rename_files(bids, f"sub-01/func/*{MNI}*", MNI, "MNI152NLin6Asym", shutil.copy)
    assert app(bids, tmp_path / "b", "participant", *REST_NO_ICA, "--atlas", path) == (0, [])
    assert "space-MNI152NLin6Asym" in find_single_file(tmp_path / "b", SERIES_GLOB).name
