"""``--stage`` and ``--shard``. The tests on a real SLURM are in ``tests/integration``."""

from bidsapp.settings import STAGES
from tests.helpers import QUICK, assert_same_outputs, read_job_times

GROUP = ("group", "--cv", 2, *QUICK, "--state-model", "kmeans", "--activation-model", "glm")


def test_sharded_stages_match_a_serial_run(app, time_series, tmp_path):
    serial, output_dir, job_times = tmp_path / "serial", tmp_path / "out", {}
    for level in (["participant"], GROUP):
        level = [*level, "--participant-label", "01", "02", "03", "04"]
        assert app(time_series, serial, *level, reports=True) == (0, [])
        for stage in STAGES[level[0]]:
            for shard in ("3/3", "1/3", "2/3"):
                shard_options = ("--stage", stage, "--shard", shard)
                assert app(time_series, output_dir, *level, *shard_options, reports=True) == (0, [])
                assert " 0 up to date" in app.log or stage == "report"
                assert job_times.items() <= read_job_times(output_dir).items()
                job_times = {
                    name: timestamp
                    for name, timestamp in read_job_times(output_dir).items()
                    if "report" not in name
                }
    assert_same_outputs(output_dir, serial)


def test_stage_reports_missing_dependencies(app, time_series, tmp_path):
    dirs = (time_series, tmp_path / "out")
    assert app(*dirs, "participant", "--shard", "7/7") == (0, [])
    assert app(*dirs, "participant", "--stage", "runs", "--shard", "1/2") == (0, [])
    exit_code, (message,) = app(*dirs, "participant", "--stage", "maps")
    assert (exit_code, "process_run_sub-02_task-blocks" in message) == (66, True)
    assert len(list(tmp_path.rglob("*house*statmap.tsv"))) == 3
    assert app(*dirs, "participant") == app(*dirs, *GROUP, "--stage", "basis") == (0, [])
    exit_code, (message,) = app(*dirs, *GROUP, "--stage", "features", "--random-seed", 1)
    assert (exit_code, "stage basis has not finished with these options" in message) == (66, True)


def test_shard_uses_the_space_of_the_whole_study(app, bids, tmp_path):
    for path in list(bids.glob("derivatives/fmriprep/sub-02/func/*2009cAsym*")):
        path.rename(str(path).replace("2009cAsym", "6Asym"))
    exit_code, messages = app(bids, tmp_path / "out", "participant", "--shard", "2/3")
    assert (exit_code, "No file like" in messages[0]) == (66, True)
    assert not (tmp_path / "out/sub-02/func").exists()
