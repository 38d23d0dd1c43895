"""nipype's plugins for schedulers, which submit each node as a job."""

import getpass
import logging
import os
import re
import shlex
import shutil
import subprocess
import time
from pathlib import Path
from typing import Any, ClassVar
from xml.etree import ElementTree

from nipype import Node, Workflow
from nipype.pipeline.plugins.base import SGELikeBatchManagerBase

from bidsapp.engine.allocation import compute_request_mb
from bidsapp.engine.nodes import OutcomeCallback
from bidsapp.errors import StatecastError, UsageError
from bidsapp.io.plugin_file import Plugin

logger = logging.getLogger(__name__)

_DEFAULT_MAX_JOBS = 200


class _SchedulerPlugin(SGELikeBatchManagerBase):
    """The base of the SLURM and SGE plugins.

    nipype's plugins ignore a node's ``mem_gb`` and ``n_procs``, miss failed commands, and hang on
    an SGE job that has left the queue.
    """

    submit_command: ClassVar[str]
    cancel_command: ClassVar[str]
    template: ClassVar[str]

    def __init__(self, arguments: dict[str, Any]) -> None:
        super().__init__(self.template, arguments)
        self._arguments = arguments
        self._user_flags = shlex.split(arguments.get(f"{self.submit_command}_args", ""))
        self._queued_ids, self._query_time = set[int](), 0.0

    def run(self, *args: Any, **kwargs: Any) -> None:
        """Pass ``args`` and ``kwargs`` to nipype's ``run``, and cancel unfinished jobs on exit."""
        try:
            super().run(*args, **kwargs)
        finally:
            if self._pending and shutil.which(self.cancel_command):
                _run_subprocess(self.cancel_command, *map(str, self._pending))

    def _list_flags(self, node: Node) -> list[str]:
        raise NotImplementedError

    def _parse_job_id(self, output: str) -> int:
        raise NotImplementedError

    def _read_queue(self) -> set[int] | None:
        """The IDs of the unfinished jobs, or None if the query failed."""
        raise NotImplementedError

    def _report_crash(self, node: Node, result: Any = None) -> None:
        """A no-op, as the base method reads the result file, which a killed job does not write."""

    def _submit_batchtask(self, scriptfile: str, node: Node) -> int:
        """The user's flags come last, so that they take precedence."""
        flags = self._list_flags(node)
        for _ in range(1 + self._arguments.get("max_tries", 2)):
            result = _run_subprocess(self.submit_command, *flags, *self._user_flags, scriptfile)
            if not result.returncode:
                self._queued_ids.add(job_id := self._parse_job_id(result.stdout))
                self._pending[job_id] = node.output_dir()
                return job_id
            time.sleep(self._arguments.get("retry_timeout", 2))
        raise UsageError(
            f"{self.submit_command} rejected {' '.join(flags)} ({' '.join(result.stderr.split())})."
            f" Correct {self.submit_command}_args or max_jobs in the file of --use-plugin."
        )

    def _is_pending(self, taskid: int) -> bool:
        """One query serves all jobs. While queries fail, the last result remains valid."""
        if time.monotonic() > self._query_time + 1:
            if (queued_ids := self._read_queue()) is not None:
                self._queued_ids = queued_ids
            self._query_time = time.monotonic()
        return taskid in self._queued_ids


class _SlurmPlugin(_SchedulerPlugin):
    submit_command, cancel_command, template = "sbatch", "scancel", "#!/bin/bash"

    def _list_flags(self, node: Node) -> list[str]:
        flags = ["--parsable", f"--job-name={node.name}", f"--cpus-per-task={node.n_procs}"]
        if not re.search(r"--mem\b", " ".join([*self._user_flags, self._template])):
            flags.append(f"--mem={compute_request_mb(node.mem_gb)}M")
        return [*flags, f"--output={_get_log_path(node)}"]

    def _parse_job_id(self, output: str) -> int:
        return int(output.split()[-1].partition(";")[0])

    def _read_queue(self) -> set[int] | None:
        flags = ["--noheader", "--all", "--format=%A", f"--user={os.getuid()}"]
        result = _run_subprocess("squeue", *flags)
        return None if result.returncode else set(map(int, result.stdout.split()))


class _SgePlugin(_SchedulerPlugin):
    submit_command, cancel_command, template = "qsub", "qdel", "#!/bin/sh\n#$ -V\n#$ -S /bin/sh"

    def _list_flags(self, node: Node) -> list[str]:
        return ["-N", node.name, "-j", "y", "-o", str(_get_log_path(node))]

    def _parse_job_id(self, output: str) -> int:
        if not (match := re.search(r"^(?:Your job )?(\d+)\b", output, re.MULTILINE)):
            raise UsageError(f"qsub printed no job ID ({output.strip()}). Check qsub_args.")
        return int(match[1])

    def _read_queue(self) -> set[int] | None:
        """A job in an error state would wait for an administrator, so it is deleted."""
        user = self._arguments.get("username") or getpass.getuser()
        try:
            root = ElementTree.fromstring(_run_subprocess("qstat", "-xml", "-u", user).stdout)
        except ElementTree.ParseError:
            return None
        states = {
            int(job.findtext("JB_job_number", "0")): job.findtext("state", "")
            for job in root.iter("job_list")
        }
        for job_id in self._pending:
            if "E" in states.get(job_id, ""):
                _run_subprocess("qdel", str(job_id))
        return {job_id for job_id, state in states.items() if not {"E", "z"} & set(state)}


def _run_subprocess(*command: str) -> subprocess.CompletedProcess[str]:
    """Without the user's ``SQUEUE_*`` variables, which could filter squeue's output."""
    variables = {name: text for name, text in os.environ.items() if not name.startswith("SQUEUE_")}
    return subprocess.run(command, capture_output=True, text=True, check=False, env=variables)


def run_on_cluster(workflow: Workflow, plugin: Plugin, report_outcome: OutcomeCallback) -> None:
    """Submit each node of ``workflow`` to the scheduler of ``plugin``, and wait for all of them.

    Calls ``report_outcome(name, outcome)`` as each node ends. Raises ``UsageError`` if jobs cannot
    be submitted.
    """
    lost_jobs = []

    def handle_status(node: Node, status: str) -> None:
        if status == "exception":
            lost_jobs.append(node.name)
            report_outcome(node.name, _create_lost_job_error(node))
        elif status == "end":
            outputs = node.result.outputs
            for level, message in outputs.messages:
                logger.log(level, "%s", message)
            report_outcome(node.name, outputs.outcome)

    plugin_class = _SlurmPlugin if plugin.name == "SLURM" else _SgePlugin
    _check_can_submit(plugin_class.submit_command, workflow.base_dir)
    arguments = {"max_jobs": _DEFAULT_MAX_JOBS} | plugin.arguments
    try:
        workflow.run(plugin_class(arguments | {"status_callback": handle_status}))
    except RuntimeError:
        if not lost_jobs:
            raise


def _check_can_submit(command: str, work_directory: str) -> None:
    if not shutil.which(command):
        raise UsageError(
            f"--use-plugin needs {command}, which is not on the PATH. In a container, use "
            "--print-sbatch, or --stage and --shard."
        )
    if not re.fullmatch(r"[\w/.+@=,:-]+", work_directory):
        raise UsageError(
            f"nipype puts the work directory {work_directory} into commands unquoted. Give -w a "
            "directory that all nodes can access, without spaces or other special characters."
        )


def _get_log_path(node: Node) -> Path:
    return Path(node.base_dir, f"{node.name}.log")


def _create_lost_job_error(node: Node) -> StatecastError:
    """A step returns its errors as outcomes, so this job was killed or never started."""
    path = _get_log_path(node)
    last_lines = path.read_text(errors="replace").splitlines()[-1:] if path.is_file() else []
    return StatecastError(
        f"The job {node.name} ended without a result"
        + "".join(f" ({line.strip()})" for line in last_lines)
        + ". It may have exceeded its time or memory limit: give --time or --mem in the file of "
        "--use-plugin. All nodes need access to this installation, the data and the work directory."
    )
