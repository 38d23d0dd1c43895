"""The script that ``--print-sbatch`` prints, run against mock commands."""

import os
import re
import shlex
import subprocess

from bidsapp.cli.arguments import get_explicit_options, parse_arguments, to_flags
from tests.helpers import QUICK

GROUP = ("group", "--cv", 2, *QUICK, "--state-model", "kmeans", "--activation-model", "glm")


def test_explicit_options_round_trip_through_flags():
    args = shlex.split(
        "in out participant --participant_label sub-01 02 -t a --contrast 'd=-a + `b c`' e=f "
        "--ica-dimensionality auto --dummy-scans 0 --no-cnn --mem-mb 2048 --write-denoised "
        "--atlas a.nii --aroma-labels x y -d fmriprep=z --shard 2/3 --condition-column=-x"
    )
    for extra_args in (["--no-bandpass"], ["--bandpass", "0", "0.1"]):
        settings = parse_arguments(args + extra_args)[1]
        assert parse_arguments(args[:3] + to_flags(get_explicit_options(settings)))[1] == settings


def test_sbatch_script_quotes_paths_and_orders_stages(app, time_series, tmp_path):
    bids = time_series.rename(tmp_path / "it's $(touch oops) 100%")
    output_dir, sbatch_option = bids / "derivatives/out", ("--print-sbatch", tmp_path / "a b.sif")
    (sbatch := tmp_path / "sbatch").write_text('#!/bin/sh\nprintf "%s\\n" "$@" >&2; echo "$$;c"')
    sbatch.chmod(0o755)

    def submit_jobs(*options):
        assert app(bids, output_dir, *options, *sbatch_option) == (0, [])
        result = subprocess.run(
            ["bash", "-c", app.output, "chain", "--comment=a b"],
            env={"PATH": f"{tmp_path}:{os.environ['PATH']}"},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            check=True,
        )
        jobs = [block.splitlines() for block in result.stderr.split("--parsable\n")[1:]]
        jobs = [dict(argument.split("=", 1) for argument in job) for job in jobs]
        return jobs, re.findall(r"job (\d+)", result.stdout)

    (array, planner), _ = submit_jobs("participant", "--nprocs", 8, "--no-bandpass")
    assert (array["--array"], array["--cpus-per-task"]) == ("1-6", "3")
    wrapped_args = shlex.split(array["--wrap"])
    assert {str(bids), f"--bind={bids}:{bids}:ro", f"--bind={output_dir}:{output_dir}"} < set(
        wrapped_args
    )
    script_args = shlex.split(planner["--wrap"])[-2:]
    assert script_args == [f"{output_dir}/logs/slurm/group.sh", "--comment=a b"]
    assert app(bids, output_dir, "participant") == (0, [])
    jobs, job_ids = submit_jobs(*GROUP, "--device", "cuda")
    stages = [job["--job-name"].removeprefix("statecast-") for job in jobs]
    assert stages == ["basis", "features", "fit", "apply", "score", "report"]
    dependencies = [job["--dependency"] for job in jobs[1:]]
    assert dependencies == [f"afterok:{job_id}" for job_id in job_ids[:-1]]
    assert [stage for stage, job in zip(stages, jobs, strict=True) if "--gres" in job] == ["fit"]
    assert not (tmp_path / "oops").exists()


def test_sbatch_script_forwards_contrasts_memory_and_gpus(app, time_series, tmp_path):
    contrast, dirs = "d=face_up - `house`", (time_series, tmp_path / "out")
    scripts = {
        "sbatch": 'for arg; do echo "$arg" >&2; wrap=${arg#--wrap=}; done; sh -c "$wrap" >&2',
        "singularity": 'printf "%s\\n" "$@"; env',
    }
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\necho 1")
        (tmp_path / name).chmod(0o755)
    assert app(*dirs, "participant", "--contrast", contrast) == (0, [])
    options = (*GROUP, "--contrast", contrast, "--device", "cuda")
    assert app(*dirs, *options, "--print-sbatch", "a.sif") == (0, [])
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": "3"}
    for flag, requests_memory in ("--time=1", True), ("--mem-per-cpu=1G", False):
        script = ["bash", "-c", app.output, "chain", flag]
        lines = subprocess.check_output(
            script, env=environment, stderr=subprocess.STDOUT, text=True
        )
        lines = lines.splitlines()
        assert any(line.startswith("--mem=") for line in lines) == requests_memory
        assert {f"{tool}ENV_CUDA_VISIBLE_DEVICES=3" for tool in ("APPTAINER", "SINGULARITY")} < {
            *lines
        }
        assert {"--no-eval", contrast} < {line.removeprefix("--contrast=") for line in lines}
