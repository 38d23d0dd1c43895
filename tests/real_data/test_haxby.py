"""Real 4D images in native space, with a user's atlas."""

import shutil

import nibabel
import numpy as np
import pytest
from nilearn.glm.first_level import FirstLevelModel

from tests.helpers import find_single_file, read_tsv


@pytest.mark.filterwarnings("ignore")
def test_z_maps_over_twelve_runs_correlate_with_nilearn(app, extract_dataset, tmp_path):
    subject, func = extract_dataset("haxby-lowres") / "sub001", tmp_path / "bids/sub-1/func"
    runs, mask = sorted(subject.glob("BOLD/*")), subject / "masks/25mm/brain.nii.gz"
    func.mkdir(parents=True)
    (tmp_path / "bids/task-objects_bold.json").write_text('{"RepetitionTime": 2.5}')
    for number, run in enumerate(runs, 1):
        name = func / f"sub-1_task-objects_run-{number}"
        shutil.copy(run / "bold_25mm.nii.gz", f"{name}_desc-preproc_bold.nii.gz")
        shutil.copy(run / "bold_events.tsv", f"{name}_events.tsv")
        shutil.copy(mask, f"{name}_desc-brain_mask.nii.gz")
    options = ["--denoising-method", "none", "--confounds", "none", "--contrast", "d=face-house"]
    atlas = ["--atlas", subject / "masks/25mm/hoc.nii.gz"]
    assert app(tmp_path / "bids", tmp_path / "out", "participant", *options, *atlas) == (0, [])

    model = FirstLevelModel(t_r=2.5, mask_img=mask)
    events = [read_tsv(run / "bold_events.tsv") for run in runs]
    model.fit([run / "bold_25mm.nii.gz" for run in runs], events)
    actual = nibabel.load(find_single_file(tmp_path / "out", "*statmap.nii.gz")).get_fdata()
    expected = model.compute_contrast("face - house").get_fdata()
    assert np.corrcoef(actual[expected != 0], expected[expected != 0])[0, 1] > 0.85
    assert np.argmin(actual) == np.argmin(expected)
