import json
from pathlib import Path

import pytest

from bidsapp.errors import DataError, EmptySelectionError, MissingInputError, UsageError
from bidsapp.io.datasets.discovery import InputFileSet
from bidsapp.io.datasets.filters import matches_filters
from bidsapp.io.datasets.timing import read_timing
from bidsapp.io.entities import format_entities, parse_entities
from bidsapp.settings import Selection, Settings

PREP = "derivatives/fmriprep/sub-01/func/sub-01_task-a"
BOLD = "desc-preproc_bold.nii.gz"


def create_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def discover_runs(root, atlas=None, **selection):
    settings = Settings(root, root / "out", Selection(**selection))
    return InputFileSet(settings).build_dataset(settings.selection.space, atlas).runs


@pytest.mark.parametrize("start", ["", "derivatives", "derivatives/fmriprep"])
def test_events_match_by_run_number_from_any_input_directory(tmp_path, start):
    for run in range(1, 12):
        create_files(tmp_path, f"sub-01/func/sub-01_task-a_run-{run:02d}_events.tsv")
        create_files(
            tmp_path,
            f"{PREP}_run-{run}_space-MNI152NLin6Asym_{BOLD}",
            f"{PREP}_run-{run}_desc-confounds_regressors.tsv",
        )
    runs = discover_runs(tmp_path / start)
    assert len(runs) == 11
    for run in runs:
        assert f"run-{int(run.entities['run']):02d}_" in run.events.name
        assert run.confounds.name == f"{run.name}_desc-confounds_regressors.tsv"


def test_events_and_sidecars_are_inherited_and_derived_events_are_ignored(tmp_path):
    create_files(
        tmp_path,
        "task-a_events.tsv",
        "old_events.tsv",
        "sub-01/func/sub-01_task-a_run-2_events.tsv",
    )
    create_files(
        tmp_path, f"{PREP}_run-1_{BOLD}", f"{PREP}_run-2_{BOLD}", f"{PREP}_run-1_desc-x_events.tsv"
    )
    (tmp_path / "derivatives/fmriprep/task-a_bold.json").write_text('{"RepetitionTime": 2}')
    (tmp_path / f"{PREP}_run-2_desc-preproc_bold.json").write_text('{"RepetitionTime": 3}')
    runs = discover_runs(tmp_path)
    assert [run.events.name for run in runs] == [
        "task-a_events.tsv",
        "sub-01_task-a_run-2_events.tsv",
    ]
    assert [read_timing(run).repetition_time for run in runs] == [2, 3]


def test_default_space_follows_preference_order(tmp_path):
    spaces = (
        "T1w",
        "MNI152NLin6Asym_res-02",
        "MNI152NLin2009cAsym_res-1",
        "MNI152NLin2009cAsym_res-2",
    )
    create_files(
        tmp_path, f"{PREP}_echo-1_{BOLD}", *(f"{PREP}_space-{space}_{BOLD}" for space in spaces)
    )
    assert [run.data.name for run in discover_runs(tmp_path)] == [
        f"sub-01_task-a_space-{spaces[3]}_{BOLD}"
    ]
    assert spaces[1] in discover_runs(tmp_path, space="MNI152NLin6Asym:res-2")[0].mask.name
    with pytest.raises(EmptySelectionError, match="MNI152NLin6Asym:res-02, T1w"):
        discover_runs(tmp_path, space="fsLR")


def test_run_without_the_selected_space_carries_an_error(tmp_path):
    create_files(
        tmp_path, f"{PREP}_run-1_space-MNI152NLin6Asym_{BOLD}", f"{PREP}_run-2_space-T1w_{BOLD}"
    )
    first, second = discover_runs(tmp_path)
    assert (first.error, type(second.error)) == (None, MissingInputError)
    assert "for sub-01_task-a_run-2" in str(second.error)


def test_flags_and_filter_file_combine(tmp_path):
    for subject in ("1", "10"):
        for session in "ab":
            name = f"sub-{subject}/ses-{session}/func/sub-{subject}_ses-{session}_task-x"
            create_files(tmp_path, f"{name}_{BOLD}", f"{name}_acq-fast_{BOLD}")
    (tmp_path / "filter.json").write_text(json.dumps({"bold": {"acquisition": None}}))
    selected_runs = discover_runs(
        tmp_path,
        participant_label=("1",),
        session_id=("b",),
        bids_filter_file=tmp_path / "filter.json",
    )
    assert [run.name for run in selected_runs] == ["sub-1_ses-b_task-x"]


def test_several_atlases_require_the_atlas_option(tmp_path):
    create_files(
        tmp_path,
        *(f"sub-1/func/sub-1_task-a_seg-{atlas}_stat-mean_timeseries.tsv" for atlas in "AB"),
    )
    assert [run.atlas for run in discover_runs(tmp_path, "B")] == ["B"]
    with pytest.raises(UsageError, match="atlases A, B"):
        discover_runs(tmp_path)


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("bold_space-MNI152NLin2009cAsym_preproc.nii.gz", DataError, r"from fMRIPrep 1\.1\.8"),
        ("desc-hmc_boldref.nii.gz", MissingInputError, "--level full"),
    ],
)
def test_unusable_fmriprep_output_raises_with_the_cause(tmp_path, name, error, message):
    create_files(tmp_path, f"{PREP}_{name}")
    description = {"PipelineDescription": {"Version": "1.1.8"}}
    (tmp_path / "derivatives/fmriprep/dataset_description.json").write_text(json.dumps(description))
    with pytest.raises(error, match=message):
        discover_runs(tmp_path)


def test_combined_magnitude_image_is_selected_and_keeps_its_entities(tmp_path):
    scan, space = f"{PREP}_chunk-2_part-mag", "space-MNI152NLin6Asym"
    create_files(tmp_path, *(f"{PREP}_chunk-2_echo-{n}_part-mag_{space}_{BOLD}" for n in (1, 2)))
    create_files(tmp_path, f"{PREP}_chunk-2_part-phase_{space}_{BOLD}", f"{scan}_{space}_{BOLD}")
    create_files(
        tmp_path,
        f"{scan}_desc-confounds_timeseries.tsv",
        "sub-01/func/sub-01_task-a_chunk-2_events.tsv",
    )
    (run,) = discover_runs(tmp_path)
    assert run.name == "sub-01_task-a_chunk-2_part-mag"
    assert (run.confounds.exists(), run.events.exists()) == (True, True)


def test_templates_precede_cifti_and_91k_precedes_170k(tmp_path):
    cifti_names = [f"{PREP}_space-fsLR_den-{n}k_bold.dtseries.nii" for n in (170, 91)]
    create_files(tmp_path, *cifti_names, f"{PREP}_space-T1w_{BOLD}")
    assert [(run.data, run.volume) for run in discover_runs(tmp_path)] == [
        (tmp_path / cifti_names[1], None)
    ]
    assert discover_runs(tmp_path, "/own.nii.gz")[0].space == "T1w"
    create_files(tmp_path, volume := f"{PREP}_space-MNI152NLin6Asym_res-2_{BOLD}")
    assert discover_runs(tmp_path)[0].data == tmp_path / volume
    (run,) = discover_runs(tmp_path, space="fsLR:den-170k")
    assert (run.data, run.volume) == (tmp_path / cifti_names[0], tmp_path / volume)


def test_hcp_prefers_the_latest_cleaning_and_ignores_other_files(tmp_path):
    prefix = "1/MNINonLinear/Results/rfMRI_REST2_RL/rfMRI_REST2_RL"
    versions = ("", "_hp2000_clean", "_hp2000_clean_rclean_tclean", "_hp2000_clean_vn", "_stats")
    create_files(
        tmp_path, *(f"{prefix}_Atlas{r}{v}.dtseries.nii" for r in ("", "_MSMAll") for v in versions)
    )
    create_files(
        tmp_path,
        f"{prefix}_SBRef.nii.gz",
        f"{prefix}.nii.gz",
        f"{prefix.replace('2_RL', '1_7T_PA')}.nii.gz",
    )
    (run,) = discover_runs(tmp_path)
    assert (run.name, run.volume) == ("sub-1_task-rest_dir-RL_run-2", None)
    assert run.data == tmp_path / f"{prefix}_Atlas_MSMAll{versions[2]}.dtseries.nii"


@pytest.mark.parametrize(
    ("filters", "exact_match", "loose_match"),
    [
        ({"run": 1, "acquisition": "*", "session": None}, True, True),
        ({"run": [2, None]}, False, False),
        ({"task": "wm"}, False, True),
        ({"res": 2}, False, True),
        ({"direction": "*"}, False, False),
        ({"acquisition": ["slow", "a+b"], "subject": "01"}, True, True),
    ],
)
def test_filters_use_pybids_names_and_match_runs_as_numbers(filters, exact_match, loose_match):
    entities = {"sub": "01", "task": "WM", "acq": "a+b", "run": "01", "res": "02"}
    assert matches_filters(entities, filters) == exact_match
    assert matches_filters(entities, filters, exact=False) == loose_match


def test_parse_entities_keeps_order_spelling_and_unknown_keys():
    stem = "sub-01_run-01_task-go-nogo_custom-x_contrast-CS+_stat-z"
    path = Path("ses-a", f"{stem}_statmap.nii.gz")
    parse_entities(path).clear()  # Must not affect the cache.
    assert format_entities(parse_entities(path)) == stem
