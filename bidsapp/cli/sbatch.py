"""``--print-sbatch``: a shell script that submits the jobs as a chain of SLURM job arrays."""

import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from bidsapp.cli.arguments import get_explicit_options, to_flags
from bidsapp.engine.graph import Graph
from bidsapp.errors import UsageError
from bidsapp.settings import Settings
from bidsapp.workflows.cohort.selection import load_cohort
from bidsapp.workflows.group_graph import build_group_graph
from bidsapp.workflows.job_arrays import JobArray, plan_job_arrays
from bidsapp.workflows.participant_plan import build_graph, plan_participants

_SCRIPT_HEADER = """#!/usr/bin/env bash
# Submits statecast's job arrays. Arguments go to every sbatch call, as in:
#   bash this-file --partition=normal --time=4:00:00
set -euo pipefail
# sbatch refuses our --mem beside a request for each CPU or GPU.
ask_memory=yes
for argument; do case $argument in --mem-per-*) ask_memory= ;; esac; done"""
_EXPORT_VISIBLE_GPUS = (  # --cleanenv would drop the scheduler's GPU assignment.
    '[ -z "${CUDA_VISIBLE_DEVICES+set}" ] || export '
    'APPTAINERENV_CUDA_VISIBLE_DEVICES="$CUDA_VISIBLE_DEVICES" '
    'SINGULARITYENV_CUDA_VISIBLE_DEVICES="$CUDA_VISIBLE_DEVICES"; '
)
_FORWARDED_ARGUMENTS = """\"${1+$(printf ' %q' "$@")}\""""


def build_sbatch_script(level: str, settings: Settings) -> str:
    """Return a script that submits ``level`` under ``settings``, and the level after it.

    Planning validates the input, and writes nothing.
    """
    if level == "group":
        graph = build_group_graph(load_cohort(settings), settings)
    else:
        graph = build_graph(plan_participants(settings))
    script = _ScriptBuilder(settings, graph)
    for index, array in enumerate(plan_job_arrays(graph, not settings.no_reports)):
        script.add_array(level, array, "afterok" if index else None)
    if level != "group" and not settings.model:
        script.add_group_planner()
    return "\n\n".join(script.blocks)


class _ScriptBuilder:
    def __init__(self, settings: Settings, graph: Graph) -> None:
        self._settings, self._options = settings, get_explicit_options(settings)
        self._log_directory = settings.output_dir / "logs" / "slurm"
        writable = list(filter(None, [settings.output_dir, settings.resources.work_dir]))
        inputs = _find_paths({**self._options, "print_sbatch": None}.values())
        self._bind_flags = _format_bind_flags([*graph.dataset.links.values(), *inputs], writable)
        mkdir = ["mkdir", "-p", self._log_directory, *writable[1:]]
        self.blocks = [_SCRIPT_HEADER, shlex.join(map(str, mkdir))]

    def add_array(self, level: str, array: JobArray, dependency: str | None) -> None:
        """Submit ``array`` of ``level``, with a ``dependency`` type on the previous job, if any."""
        mem_gb = array.memory_mb * 100 // 1024 / 100
        options = self._options | {"nprocs": array.nprocs, "mem_gb": mem_gb}
        options |= {"stage": array.stage} if array.stage else {}
        if not (has_gpu := options.get("device") == "cuda" and array.is_training):
            options.pop("device", None)
        del options["print_sbatch"]
        command = self._format_command(level, options, has_gpu)
        command += f' --shard="$SLURM_ARRAY_TASK_ID/{array.n_shards}"'
        flags = [f"--array=1-{array.n_shards}", f"--cpus-per-task={array.nprocs}"]
        flags += [_format_memory_flag(f"{array.memory_mb}M"), *["--gres=gpu:1"] * has_gpu]
        self._add_job(array.stage or level, flags, dependency, "%A_%a", shlex.quote(command))

    def add_group_planner(self) -> None:
        """Submit a job that submits the group level. After failures it names missing subjects."""
        options = {name: value for name, value in self._options.items() if name != "aroma_labels"}
        script = shlex.quote(str(self._log_directory / "group.sh"))
        command = f"{self._format_command('group', options)} > {script} && bash {script}"
        self.blocks.append("# The group's jobs depend on those results, so a job submits them.")
        flags = ["--cpus-per-task=1", _format_memory_flag("2G")]
        self._add_job("plan", flags, "afterany", "%j", shlex.quote(command) + _FORWARDED_ARGUMENTS)

    def _format_command(self, level: str, options: dict[str, Any], has_gpu: bool = False) -> str:
        settings = self._settings
        # Without --no-eval, an image that was built from Docker passes its arguments through eval.
        flags = ["--no-eval", "--cleanenv", "--no-home", *["--nv"] * has_gpu, *self._bind_flags]
        positionals = [settings.print_sbatch, settings.bids_dir, settings.output_dir, level]
        tokens = ["singularity", "run", *flags, *positionals, *to_flags(options)]
        return _EXPORT_VISIBLE_GPUS * has_gpu + shlex.join(map(str, tokens))

    def _add_job(
        self, name: str, flags: list[str], dependency: str | None, id_pattern: str, command: str
    ) -> None:
        """``command`` must be quoted. ``id_pattern`` is sbatch's, for the log file's name."""
        log_path = f"{str(self._log_directory).replace('%', '%%')}/{name}-{id_pattern}.log"
        lines = [" ".join(["sbatch", "--parsable", f"--job-name=statecast-{name}", *flags])]
        if dependency:
            lines.append(f'--dependency="{dependency}:${{job%%;*}}" --kill-on-invalid-dep=yes')
        lines += [f'--output={shlex.quote(log_path)} "$@"', f"--wrap={command}"]
        self.blocks.append("job=$(" + " \\\n  ".join(lines) + f')\necho "{name}: job $job"')


def _format_memory_flag(size: str) -> str:
    return f"${{ask_memory:+--mem={size}}}"


def _find_paths(values: Iterable[Any]) -> Iterator[Path]:
    for value in values:
        if isinstance(value, tuple):
            yield from _find_paths(value)
        elif isinstance(value, Path) or (isinstance(value, str) and value.startswith("/")):
            yield from (Path(value), Path(value).resolve())


def _format_bind_flags(inputs: list[Path], writable: list[Path]) -> list[str]:
    """Paths are the same in the container. An input is read-only, even if it holds the output."""
    read_only = [
        path
        for path in dict.fromkeys(inputs)
        if path not in writable and not set(path.parents) & {*inputs, *writable}
    ]
    if invalid := [path for path in read_only + writable if set(str(path)) & set(',:"\\')]:
        raise UsageError(
            f"Singularity cannot bind {invalid[0]}, because of a comma, colon, double quote or "
            "backslash in its path. Rename it."
        )
    flags = [f"--bind={path}:{path}:ro" for path in read_only]
    return flags + [f"--bind={path}:{path}" for path in writable]
