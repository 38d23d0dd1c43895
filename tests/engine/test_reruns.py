"""A rerun executes exactly the jobs that depend on a change."""

import shutil

import pytest

from bidsapp.cli.app import main
from tests.helpers import (
    EVENTS,
    QUICK,
    assert_same_outputs,
    find_single_file,
    read_job_times,
    read_tsv,
    write_time_series_dataset,
    write_tsv,
)

GROUP = ("group", "--test-label", "05", "06", *QUICK, "--state-model", "decoder", "kmeans")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    root = tmp_path_factory.mktemp("study")
    write_time_series_dataset(root / "bids")
    for level in (["participant"], GROUP):
        arguments = root / "bids", root / "out", *level, "--nprocs", 1, "--no-reports"
        assert main(list(map(str, arguments))) == 0
    return root


@pytest.fixture
def rerun(study, tmp_path, app):
    """A function that runs both levels on a copy of ``study`` and returns the executed jobs."""
    shutil.copytree(study, tmp_path, dirs_exist_ok=True, copy_function=shutil.copy)

    def run(*group_options):
        before = read_job_times(tmp_path / "out")
        for level in (["participant"], [*GROUP, *group_options]):
            assert app(tmp_path / "bids", tmp_path / "out", *level) == (0, [])
        return {name[:-5] for name, _ in read_job_times(tmp_path / "out").items() - before.items()}

    return run


def test_copied_study_reruns_no_job_and_modifies_no_file(rerun, tmp_path):
    def read_mtimes():
        return {p: p.stat().st_mtime_ns for p in tmp_path.glob("out/**/*") if p.is_file()}

    assert rerun() == set()
    before = read_mtimes()
    assert (rerun(), read_mtimes()) == (set(), before)


@pytest.mark.parametrize(
    ("pattern", "job"),
    [
        ("sub-02*rest*summary.npz", "sub-02_task-rest_process"),
        ("sub-02*house_stat-z_statmap.tsv", "sub-02_task-blocks_zmaps"),
        ("sub-05*decoder_states.json", "sub-05_task-blocks_decoder"),
        ("stack/weights.npz", "desc-stack_fit"),
        ("states_metrics.tsv", "desc-states_scores"),
    ],
)
@pytest.mark.parametrize("corrupt", [lambda p: p.unlink(), lambda p: p.write_bytes(b"cut")])
def test_deleted_or_corrupt_output_reruns_only_its_job(
    rerun, study, tmp_path, pattern, job, corrupt
):
    corrupt(find_single_file(tmp_path / "out", pattern))
    assert rerun() == {job}
    for backup in list(tmp_path.glob("out/*/log/*.replaced-*")):
        assert backup.read_bytes() == b"cut"
        backup.unlink()
    shutil.copy(study / "out/dataset_description.json", tmp_path / "out")
    assert_same_outputs(tmp_path / "out", study / "out")


def test_changed_test_subject_reruns_no_training(rerun, tmp_path):
    write_tsv(path := find_single_file(tmp_path / "bids/sub-05", "*rest*.tsv"), read_tsv(path) ** 2)
    subject_jobs = {f"sub-05_{job}" for job in ("task-rest_process", "features", "stack", "glm")}
    assert rerun() == subject_jobs | {"desc-activation_scores"}


def test_changed_training_events_do_not_refit_the_basis(rerun, tmp_path):
    find_single_file(tmp_path / "bids/sub-01", "*events.tsv").write_text(
        EVENTS.replace("130", "140")
    )
    jobs = rerun()
    assert {"task-blocks_desc-decoder_fit", "desc-glm_fit", "sub-01_features"} <= jobs
    assert {"desc-basis_fit", "sub-02_features", "sub-01_task-rest_process"}.isdisjoint(jobs)


def test_changed_window_reruns_only_windowed_models(rerun):
    label_jobs = {f"sub-0{subject}_task-blocks_kmeans" for subject in range(1, 7)}
    table_jobs = {"desc-states_scores", "desc-states_dynamics"}
    assert rerun("--window", 14) == {"task-blocks_desc-kmeans_fit", *label_jobs, *table_jobs}


def test_subject_without_preprocessed_runs_is_reported(rerun, tmp_path, app):
    (tmp_path / "bids/sub-07/anat").mkdir(parents=True)
    assert rerun() == {"excluded"}
    assert read_tsv(tmp_path / "out/group/excluded.tsv").subject.tolist() == ["sub-07"]
    assert "no preprocessed run that passes the filters: sub-07" in app.log
