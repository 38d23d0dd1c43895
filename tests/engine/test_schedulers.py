"""Plugin files, nipype's configuration, and the SGE plugin against mock commands."""

import os
import subprocess

import pytest
from nipype import Workflow, config

from tests.helpers import FIRST_SUBJECT, REST_RUN, SERIES_GLOB, build_command, find_single_file


@pytest.fixture
def run_on_sge(app, time_series, tmp_path, monkeypatch):
    """A function that runs the app with the script ``qsub``, and a queue that is always empty."""

    def run(qsub):
        for name, script in {"qsub": qsub, "qstat": "echo '<job_info/>'", "qdel": ":"}.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
        (path := tmp_path / "plugin.yml").write_text("plugin: SGE\nplugin_args: {max_tries: 1}")
        return app(time_series, tmp_path / "out", "participant", *REST_RUN, "--use-plugin", path)

    return run


def test_sge_job_absent_from_the_queue_counts_as_completed(run_on_sge, tmp_path):
    qsub = 'for script; do :; done; sh "$script" >&2; echo "Your job $$ (x) has been submitted"'
    assert run_on_sge(qsub) == (0, [])
    assert find_single_file(tmp_path / "out", SERIES_GLOB)


def test_qsub_error_output_is_reported(run_on_sge):
    exit_code, (message,) = run_on_sge("echo 'unknown queue' >&2; exit 1")
    assert (exit_code, "unknown queue" in message) == (2, True)


def test_user_nipype_configuration_is_ignored(time_series, tmp_path):
    options = "remove_node_directories = true\nstop_on_first_rerun = true\nwrite_provenance = true"
    (tmp_path / "nipype.cfg").write_text(f"[execution]\n{options}\n[monitoring]\nenabled = true\n")
    command = build_command(time_series, tmp_path / "out", "participant", *REST_RUN, "--no-reports")
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (result.returncode, "Traceback" in result.stderr) == (0, False)
    assert find_single_file(tmp_path / "out", SERIES_GLOB)


def test_nipype_version_check_is_disabled(app, time_series, tmp_path, monkeypatch):
    original, values = Workflow.run, []

    def record_and_run(*args, **kwargs):
        values.append((config.getboolean("execution", "check_version"), os.getenv("NIPYPE_NO_ET")))
        return original(*args, **kwargs)

    monkeypatch.setattr(Workflow, "run", record_and_run)
    assert app(time_series, tmp_path / "out", "participant", *REST_RUN) == (0, [])
    assert set(values) == {(False, "1")}


@pytest.mark.parametrize(
    ("text", "fragment"),
    [
        ("plugin: [", "not valid YAML"),
        ("SLURM", "takes plugin and plugin_args"),
        ("plugin: SLURMGraph", "Choose from SLURM"),
        ("plugin: SLURM\nplugin_args: {sbatch: -p x}", "has the argument sbatch"),
        ("plugin: MultiProc\nplugin_args: {n_procs: 0}", "must be a positive number"),
        ("plugin: SLURM", "needs sbatch"),
    ],
)
def test_invalid_plugin_file_is_rejected(app, time_series, tmp_path, monkeypatch, text, fragment):
    monkeypatch.setenv("PATH", str(tmp_path))
    (path := tmp_path / "plugin.yml").write_text(text)
    exit_code, (message,) = app(time_series, tmp_path / "out", "participant", "--use-plugin", path)
    assert (exit_code, fragment in message) == (2, True)


def test_fmriprep_plugin_file_is_accepted(app, time_series, tmp_path):
    text = "plugin: LegacyMultiProc\r\nplugin_args: {maxtasksperchild: 1, memory_gb: 0.25}\r\n"
    (path := tmp_path / "plugin.yml").write_text("\ufeff" + text)
    args = (time_series, tmp_path / "out", "participant", *FIRST_SUBJECT, "--use-plugin", path)
    assert app(*args, "--dry-run") == (0, [])
    assert "more than the 0.2 GB" in app.output
    assert app(*args) == (0, [])
    assert find_single_file(tmp_path / "out", "*house*statmap.tsv")
