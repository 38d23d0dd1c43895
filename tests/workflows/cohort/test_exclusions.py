"""A failed or excluded run is listed, and does not affect the other runs."""

import shutil

import pytest

from tests.helpers import FIRST_SUBJECT, QUICK, find_single_file, read_tsv

GROUP = ("group", *QUICK, "--state-model", "kmeans", "--activation-model", "glm")


def read_excluded(output_dir):
    return read_tsv(output_dir / "group/excluded.tsv")


def test_group_level_continues_without_failed_runs(app, time_series, tmp_path):
    find_single_file(time_series / "sub-02", "*blocks*timeseries.tsv").write_text("p0\tp1\n1\n")
    for path in list(time_series.glob("sub-03/func/*.tsv")):
        path.unlink()
        path.symlink_to("../../.git/annex/objects/absent")
    dirs = (time_series, output_dir := tmp_path / "out")
    assert app(*dirs, "participant")[0]
    assert find_single_file(output_dir / "sub-02", "*rest*stat-mean_timeseries.tsv")
    assert app(*dirs, *GROUP, "--test-label", "01", reports=True) == (0, [])
    excluded = read_excluded(output_dir)
    expected = {"sub-02_task-blocks", "sub-03_task-blocks", "sub-03_task-rest"}
    assert set(excluded.run[excluded.analysis == "all"].dropna()) == expected
    assert excluded.reason.notna().all()
    assert all(name in (output_dir / "group.html").read_text() for name in expected)
    assert set(read_tsv(output_dir / "group/states_metrics.tsv").subject) == {"sub-01"}


@pytest.mark.parametrize("in_file", [False, True])
def test_excluding_a_run_equals_deleting_it(app, time_series, tmp_path, in_file):
    (path := tmp_path / "exclude.txt").write_text("# motion\nsub-02_task-blocks\n")
    dirs, group = (time_series, output_dir := tmp_path / "out"), (*GROUP, "--test-label", "01")
    assert app(*dirs, "participant") == (0, [])
    assert app(*dirs, *group, "--exclude", path if in_file else "sub-02_task-blocks") == (0, [])
    excluded = read_excluded(output_dir)
    assert "--exclude" in excluded.reason[excluded.run == "sub-02_task-blocks"].iloc[0]

    for path in list(time_series.glob("sub-02/func/*blocks*")):
        path.unlink()
    dirs = (time_series, reference_dir := tmp_path / "expected")
    assert app(*dirs, "participant") == app(*dirs, *group) == (0, [])
    for name in ("group/states_metrics.tsv", "group/activation_metrics.tsv"):
        assert (output_dir / name).read_text() == (reference_dir / name).read_text()


def test_unmatched_exclusion_is_rejected(app, time_series, tmp_path):
    args = (time_series, tmp_path / "out", "participant")
    exit_code, (message,) = app(*args, "--exclude", "sub-02_task-block")
    assert (exit_code, "sub-02_task-blocks" in message) == (2, True)


def test_deleted_runs_are_dropped_from_the_report(app, time_series, tmp_path):
    dirs = (time_series, output_dir := tmp_path / "out")
    assert app(*dirs, "participant") == (0, [])
    shutil.rmtree(time_series / "sub-06")
    assert app(*dirs, *GROUP, reports=True) == (0, [])
    text = (output_dir / "group/quality.tsv").read_text()
    assert ("sub-05" in text, "sub-06" in text) == (True, False)


def test_family_ids_ignore_case_and_whitespace(app, time_series, tmp_path):
    rows = ["Participant_ID\tFamily ID", "sub-01\tVan  Dam", "sub-02\t van dam", "sub-03\tn/a"]
    (time_series / "participants.tsv").write_text("\n".join(rows))
    dirs = (time_series, tmp_path / "out")
    assert app(*dirs, "participant") == app(*dirs, *GROUP, "--cv", 3) == (0, [])
    assert read_tsv(tmp_path / "out/group/split.tsv").fold[:2].nunique() == 1


@pytest.mark.parametrize(
    "options",
    [("--write-denoised",), ("--fd-thresh", 0.5), ("--contrast", "d=face_up - tool")],
)
def test_inapplicable_option_is_rejected(app, time_series, tmp_path, options):
    exit_code, (message,) = app(
        time_series, tmp_path / "out", "participant", *FIRST_SUBJECT, *options
    )
    assert (exit_code, options[0].removeprefix("--") in message) == (2, True)
