"""Jobs that are killed, exhaust the disk or run concurrently."""

import multiprocessing
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from multiprocessing import forkserver
from pathlib import Path
from unittest.mock import patch

import pytest

from bidsapp.cli.app import main
from bidsapp.engine.allocation import count_allocated_cpus
from bidsapp.io import files
from tests.helpers import (
    EVENTS,
    QUICK,
    assert_same_outputs,
    build_command,
    find_single_file,
    read_job_times,
    read_outputs,
    write_time_series_dataset,
)

requires_workers = pytest.mark.skipif(count_allocated_cpus() < 2, reason="one CPU gives no workers")


@pytest.fixture(scope="module", autouse=True)
def fork_server():
    """A fork server that also preloads the heavy libraries, so that each app starts quickly."""
    forkserver._forkserver._stop()
    heavy_modules = ["torch._dynamo", "sklearn.cluster", "numba", "matplotlib.figure", __name__]
    forkserver.set_forkserver_preload(["bidsapp.workflows.preload", *heavy_modules])
    with patch.dict(os.environ, OPENBLAS_NUM_THREADS="1"):
        forkserver.ensure_running()
    yield
    forkserver._forkserver._stop()


def run_app(arguments, setup):
    if setup:
        setup()
    sys.exit(main(arguments))


def start_app(*arguments, setup=None, reports=False):
    arguments = [*map(str, arguments), "--nprocs", "1", *["--no-reports"] * (not reports)]
    context = multiprocessing.get_context("forkserver")
    (process := context.Process(target=run_app, args=(arguments, setup), daemon=True)).start()
    return process


def kill_before_rename(file_count):
    countdown = iter(range(file_count))

    def replace(path, target, replace=Path.replace):
        if path.suffix == ".partial" and next(countdown, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)
        return replace(path, target)

    Path.replace = replace


def limit_file_size(byte_limit):
    sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_limit, byte_limit))


def wait_for_exit(process):
    process.join(200)
    return process.exitcode


def test_twenty_kills_change_no_output_and_repeat_no_completed_job(tiny_images, tmp_path, rng):
    reference_dir, output_dir, work_option = (
        tmp_path / "clean",
        tmp_path / "out",
        ("-w", tmp_path / "work"),
    )
    for level in (["participant", *work_option], ["group", *QUICK, "--n-states", 3, *work_option]):
        initial_dir = (
            shutil.copytree(reference_dir, tmp_path / level[0])
            if reference_dir.exists()
            else tmp_path / "none"
        )
        initial_dir.mkdir(exist_ok=True)
        assert main([*map(str, [tiny_images, reference_dir, *level, "--nprocs", 1])]) == 0
        start_time, n_kills = time.monotonic(), 0
        assert (
            wait_for_exit(
                start_app(
                    tiny_images, shutil.copytree(initial_dir, output_dir), *level, reports=True
                )
            )
            == 0
        )
        duration = time.monotonic() - start_time
        while n_kills < 10:
            shutil.rmtree(output_dir)
            shutil.copytree(initial_dir, output_dir)
            completed_jobs, exit_code = {}, -signal.SIGKILL
            report_jobs = {
                (name, timestamp)
                for name, timestamp in read_job_times(output_dir).items()
                if "report" in name
            }
            while exit_code == -signal.SIGKILL:
                process = start_app(tiny_images, output_dir, *level, reports=True)
                process.join(rng.uniform(0, 0.4 * duration) if n_kills < 10 else 200)
                process.kill()
                n_kills += (exit_code := wait_for_exit(process)) == -signal.SIGKILL
                assert completed_jobs.items() <= read_job_times(output_dir).items()
                completed_jobs = dict(read_job_times(output_dir).items() - report_jobs)
            assert exit_code == 0
            assert_same_outputs(output_dir, reference_dir)
        shutil.rmtree(output_dir)


@pytest.mark.parametrize("n_files", [0, 3, 5, 11])
def test_kill_during_a_write_leaves_no_stale_files(app, time_series, tmp_path, n_files):
    """This includes outputs of the previous settings, whose job record the kill invalidated."""
    reference_dir, output_dir = tmp_path / "clean", tmp_path / "out"
    options = ("participant", "--participant-label", "01", "-t", "blocks")
    assert app(time_series, output_dir, *options) == (0, [])
    find_single_file(time_series / "sub-01", "*events.tsv").write_text(
        EVENTS.replace("house", "car")
    )
    options += ("--no-bandpass", "-w", tmp_path / "work")
    setup = partial(kill_before_rename, n_files)
    assert wait_for_exit(start_app(time_series, output_dir, *options, setup=setup)) < 0
    assert list(output_dir.rglob(".*.partial"))
    assert (
        app(time_series, output_dir, *options)
        == app(time_series, reference_dir, *options)
        == (0, [])
    )
    assert_same_outputs(output_dir, reference_dir)


@pytest.mark.parametrize("byte_limit", [100, 3000, 20_000])
def test_full_disk_leaves_no_partial_file(app, time_series, tmp_path, byte_limit):
    reference_dir, output_dir = tmp_path / "clean", tmp_path / "out"
    assert app(time_series, reference_dir, "participant") == (0, [])
    assert (
        wait_for_exit(
            start_app(
                time_series, output_dir, "participant", setup=partial(limit_file_size, byte_limit)
            )
        )
        == 73
    )
    assert read_outputs(output_dir).items() <= read_outputs(reference_dir).items()
    assert app(time_series, output_dir, "participant") == (0, [])
    assert_same_outputs(output_dir, reference_dir)


def test_failed_subjects_are_summarised_and_other_subjects_complete(app, time_series, tmp_path):
    find_single_file(time_series / "sub-02", "*rest*.tsv").write_text("")
    (output_dir := tmp_path / "out").mkdir()
    (output_dir / "sub-05").write_text("in the way")
    exit_code, messages = app(time_series, output_dir, "participant")
    error = messages[-1]
    assert (exit_code, "out/sub-05/" in error, "cannot be written" in error) == (1, True, True)
    assert "4 of 6 subjects are complete. Not: sub-02, sub-05" in app.log
    assert len(list(output_dir.rglob("*faceUp*statmap.tsv"))) == 5
    exit_code, (message,) = app(time_series, output_dir, "group")
    assert (exit_code, "results for sub-05_task-blocks, sub-05_task-rest." in message) == (66, True)


def test_sixteen_concurrent_jobs_share_one_output_directory(app, tiny_images, tmp_path):
    """With images, every job writes the atlas. A concurrent reader never sees a partial file."""
    for path in (tiny_images / "derivatives/fmriprep/sub-01").rglob("*rest*.*"):
        for subject in range(1, 17):
            func = tmp_path / f"bids/sub-{subject:02d}/func"
            func.mkdir(parents=True, exist_ok=True)
            (func / path.name.replace("sub-01", func.parent.name)).symlink_to(path)
    bids, reference_dir, output_dir = tmp_path / "bids", tmp_path / "clean", tmp_path / "out"
    options = ("participant", "--denoising-method", "none", "-w", tmp_path / "work")
    assert app(bids, reference_dir, *options) == (0, [])
    shared_files = {path.name: path.read_bytes() for path in reference_dir.glob("[ad]*.*")}
    jobs = [
        start_app(bids, output_dir, *options, "--shard", f"{shard}/16") for shard in range(1, 17)
    ]
    while any(job.is_alive() for job in jobs):
        assert all(
            path.read_bytes() == shared_files[path.name] for path in output_dir.glob("[ad]*.*")
        )
        time.sleep(0.005)
    assert list(map(wait_for_exit, jobs)) == [0] * 16
    assert_same_outputs(output_dir, reference_dir)


def test_writer_whose_partial_file_was_removed_keeps_the_completed_file(tmp_path):
    with files.write_atomically(path := tmp_path / "shared") as stream:
        stream.write(b"slow")
        files.write_text(path, "quick")
        files.remove_partial_files([path])
    contents = [(entry.name, entry.read_text()) for entry in tmp_path.iterdir()]
    assert contents == [("shared", "quick")]


def list_children(pid):
    return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


@requires_workers
@pytest.mark.parametrize(
    ("target", "signal_number", "expected_code", "fragment"),
    [
        ("worker", signal.SIGKILL, 1, "Give the job more memory"),
        ("parent", signal.SIGTERM, 130, "Interrupted"),
        ("parent", signal.SIGKILL, -signal.SIGKILL, ""),
    ],
)
def test_signal_terminates_all_processes_promptly(
    tmp_path, target, signal_number, expected_code, fragment
):
    bids, output_dir = write_time_series_dataset(tmp_path / "bids", range(40)), tmp_path / "out"
    command = build_command(bids, output_dir, "participant", "--nprocs", 2, "-w", tmp_path / "work")
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as parent:
        while not read_job_times(output_dir) and parent.poll() is None:
            time.sleep(0.01)
        helpers = list_children(parent.pid)  # The fork server and the resource tracker.
        workers = [pid for helper in helpers for pid in list_children(helper)]
        os.kill(parent.pid if target == "parent" else int(workers[-1]), signal_number)
        log = parent.communicate(timeout=20)[1]  # The workers hold this pipe too.
    assert parent.returncode == expected_code, log
    assert (fragment in log, "Traceback" in log) == (True, False), log
    time.sleep(0.2)
    assert (len(workers), any(map(is_running, workers + helpers))) == (2, False)
    assert len(read_job_times(output_dir)) < 120
    assert expected_code < 0 or not any((tmp_path / "work").iterdir())


@requires_workers
@pytest.mark.parametrize("cpu_count", [1, 2])
def test_successful_training_prints_only_log_lines(app, time_series, tmp_path, cpu_count):
    assert app(time_series, tmp_path / "out", "participant") == (0, [])
    options = ("--no-reports", "--state-model", "geometric", "--analysis", "states", *QUICK)
    command = build_command(time_series, tmp_path / "out", "group", *options, "--nprocs", cpu_count)
    environment = os.environ | {"PYTHONWARNINGS": "always:This process"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert {line.split()[1] for line in result.stderr.splitlines()} == {"INFO"}, result.stderr
