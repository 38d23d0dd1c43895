"""A real single-node SLURM, which these tests start on the loopback address. Requires root."""

import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.helpers import (
    FIRST_SUBJECT,
    QUICK,
    assert_same_outputs,
    build_command,
    find_single_file,
    write_mock_singularity,
)

CONFIGURATION = """
ClusterName=statecast
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={directory}/munge.socket
SlurmUser=root
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
MinJobAge=3600
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=main Nodes=ALL Default=YES State=UP
"""
GROUP = (*QUICK, "--state-model", "geometric", "--activation-model", "stack")


def capture_stdout(*command):
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


def wait_until(condition, timeout_seconds):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, capture_stdout("squeue", "--states=all")
        time.sleep(0.3)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(autouse=True)
def slurm(monkeypatch):
    def start_daemon(*command):
        daemon = stack.enter_context(subprocess.Popen(command))
        stack.callback(daemon.terminate)

    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        (slurm_dir := Path(directory)).chmod(0o755)
        host, ports = socket.gethostname().partition(".")[0], (find_free_port(), find_free_port())
        (slurm_dir / "slurm.conf").write_text(
            CONFIGURATION.format(host=host, directory=slurm_dir, ports=ports)
        )
        monkeypatch.setenv("SLURM_CONF", str(slurm_dir / "slurm.conf"))
        monkeypatch.setenv("PATH", f"{slurm_dir}:{os.environ['PATH']}:/usr/sbin")
        monkeypatch.delenv("LOGNAME", raising=False)
        write_mock_singularity(slurm_dir)
        subprocess.run(["mungekey", "--create", f"--keyfile={slurm_dir}/munge.key"], check=True)
        paths = [f"--{name}-file={slurm_dir}/munge.{name}" for name in ("key", "pid", "seed")]
        start_daemon("munged", "--foreground", f"--socket={slurm_dir}/munge.socket", *paths)
        wait_until((slurm_dir / "munge.socket").exists, 10)
        start_daemon("slurmctld", "-D")
        start_daemon("slurmd", "-D")
        wait_until(lambda: "idle" in capture_stdout("sinfo", "--noheader"), 60)
        yield
        capture_stdout("scancel", "--partition=main")


def list_jobs(*fields):
    columns = ",".join(f"{field}:|" for field in fields)
    text = capture_stdout("squeue", "--noheader", "--states=all", "--array", f"--Format={columns}")
    return [tuple(line.split("|")[:-1]) for line in text.splitlines()]


def run_app(*arguments):
    return subprocess.run(build_command(*arguments), capture_output=True, text=True, check=False)


@pytest.fixture
def serial_dir(tiny_images, tmp_path):
    for level in ("participant", "group"):
        assert (
            run_app(tiny_images, tmp_path / "serial", level, *GROUP, "--nprocs", 1).returncode == 0
        )
    return tmp_path / "serial"


@pytest.fixture
def write_plugin_file(tmp_path):
    def write(sbatch_args="--time=10"):
        (path := tmp_path / "slurm.yml").write_text(
            f"plugin: SLURM\nplugin_args:\n  sbatch_args: {sbatch_args}\n  max_tries: 1\n"
        )
        return "--use-plugin", path

    return write


def test_plugin_matches_a_serial_run(tiny_images, tmp_path, serial_dir, write_plugin_file):
    for level in ("participant", "group"):
        result = run_app(tiny_images, tmp_path / "out", level, *GROUP, *write_plugin_file())
        assert result.returncode == 0, result.stderr
    assert "Training steps: 3 of 3" in result.stderr
    assert_same_outputs(tmp_path / "out", serial_dir)
    submitted = list_jobs("Name", "MinMemory", "TimeLimit")
    requested = {re.match(r"[a-z]+_[a-z]+", name)[0]: resources for name, *resources in submitted}
    assert requested["fit_states"] == ["2816M", "10:00"]
    assert 900 < int(requested["process_run"][0][:-1]) < 1200
    assert (
        run_app(tiny_images, tmp_path / "out", "group", *GROUP, *write_plugin_file()).returncode
        == 0
    )
    assert len(list_jobs("Name")) == len(submitted)


def test_sbatch_script_matches_a_serial_run(tiny_images, tmp_path, serial_dir):
    result = run_app(
        tiny_images, tmp_path / "out", "participant", *GROUP, "--print-sbatch", "x.sif"
    )
    assert not (tmp_path / "out").exists()
    (tmp_path / "chain.sh").write_text(result.stdout)
    subprocess.run(["bash", tmp_path / "chain.sh", "--time=9"], cwd=tmp_path, check=True)
    wait_until(lambda: not capture_stdout("squeue", "--noheader"), 600)
    assert set(list_jobs("State", "TimeLimit")) == {("COMPLETED", "9:00")}
    assert [name for (name,) in list_jobs("Name")].count("statecast-participant") == 3
    assert_same_outputs(tmp_path / "out", serial_dir)


def test_job_uses_the_cpus_and_memory_of_its_allocation(time_series, tmp_path):
    command = build_command(time_series, tmp_path / "out", "participant", "--dry-run")
    sbatch = ["sbatch", "--wait", "-c1", "--mem=300M", f"--output={tmp_path / 'log'}"]
    subprocess.run([*sbatch, "--wrap", " ".join(command)], check=True)
    assert "for the largest job. That is more than the 0.3 GB" in (tmp_path / "log").read_text()


def test_threads_map_to_cpus_and_a_cancelled_job_is_reported(
    time_series, tmp_path, write_plugin_file
):
    options = (
        "participant",
        *FIRST_SUBJECT,
        "--omp-nthreads",
        2,
        *write_plugin_file("--hold --mem=700M"),
    )
    # Report jobs would be held as well.
    command = build_command(time_series, tmp_path / "out", *options, "--no-reports")
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: len(list_jobs("Name")) == 2, 60)
        assert set(list_jobs("NumCPUs", "MinMemory")) == {("2", "700M")}
        for job_id, name in list_jobs("JobID", "Name"):
            capture_stdout(*(["scancel"] if "blocks" in name else ["scontrol", "release"]), job_id)
        log = process.communicate(timeout=120)[1]
    assert (process.returncode, "Traceback" in log) == (1, False)
    assert "process_run_sub-01_task-blocks ended without a result" in log
    assert find_single_file(tmp_path / "out", "*rest*relmat.tsv")


def test_interruption_cancels_the_jobs(time_series, tmp_path, write_plugin_file):
    command = build_command(
        time_series, tmp_path / "out", "participant", *FIRST_SUBJECT, *write_plugin_file("--hold")
    )
    with subprocess.Popen(command) as process:
        wait_until(lambda: len(list_jobs("Name")) == 2, 60)
        time.sleep(1)
        process.send_signal(signal.SIGTERM)
    assert (process.returncode, set(list_jobs("State"))) == (130, {("CANCELLED",)})


def test_rejected_submission_is_reported(time_series, tmp_path, write_plugin_file):
    result = run_app(
        time_series, tmp_path / "out", "participant", *write_plugin_file("--partition=none")
    )
    assert (result.returncode, "Invalid partition" in result.stderr) == (2, True), result.stderr
