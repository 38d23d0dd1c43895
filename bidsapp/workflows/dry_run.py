"""``--dry-run``: report the pending jobs, input errors and memory needs, and write nothing."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from bidsapp.core.progress import track_progress
from bidsapp.engine.execution_plan import plan_execution
from bidsapp.engine.jobs import OutputDataset
from bidsapp.engine.workers import create_worker_pool
from bidsapp.errors import StatecastError
from bidsapp.io import downloads
from bidsapp.io.datasets.records import Run
from bidsapp.io.named_atlases import list_required_files
from bidsapp.settings import NAMED_ATLASES, Resources, Settings
from bidsapp.workflows.cohort.selection import load_cohort
from bidsapp.workflows.participant.check_run import DryRunResult, check_run
from bidsapp.workflows.participant_plan import ParticipantPlan, plan_participants

_RUNS_PER_BATCH = 25


def check_participants(settings: Settings) -> tuple[str, list[StatecastError]]:
    """Return a report with a line per run, and the errors that ``settings`` would cause."""
    plan = plan_participants(settings)
    if not plan.dataset.runs:
        return "Runs: none.", []
    plan.read_annotated_parcels()
    settings, notes = plan.settings, _describe_downloads(plan)
    preprocessing = None if notes else plan.preprocessing
    dataset = OutputDataset(settings.output_dir)
    check = partial(check_run, dataset, settings=settings, preprocessing=preprocessing)
    results = _check_runs(check, plan.dataset.runs, settings.resources.n_workers)
    counts = Counter(map(_get_status, results))
    notes += [f"The model {model.directory} would be applied." for model in plan.models]
    notes.append("Runs: " + ", ".join(f"{n} {status}" for status, n in counts.items()) + ".")
    notes.append(_describe_memory([result.mem_gb for result in results], settings.resources))
    report = "\n".join([_format_table(results), "", *notes])
    return report, [error for result in results for error in result.errors]


def check_group(settings: Settings) -> tuple[str, list[StatecastError]]:
    """Return a report with a line per pending job under ``settings``, and the plan's errors.

    Building the graph runs all of the group level's checks, and raises if one fails.
    """
    from bidsapp.workflows.group_graph import build_group_graph  # Imports scikit-learn.

    plan = plan_execution(build_group_graph(load_cohort(settings), settings))
    lines = [f"{job.stage}: {job.name}, about {job.mem_gb:.1f} GB" for job in plan.pending]
    cached_count = sum(job in plan.cached_records for job in plan.selected_jobs)
    lines += ["", f"Jobs: {len(plan.pending)} to run, {cached_count} up to date."]
    if plan.pending:
        lines.append(_describe_memory([job.mem_gb for job in plan.pending], settings.resources))
    return "\n".join(lines), plan.errors


def _check_runs(
    check: Callable[[Run], DryRunResult], runs: Sequence[Run], n_workers: int
) -> list[DryRunResult]:
    progress = track_progress("Checking runs", runs)
    if (n_workers := min(n_workers, len(runs) // _RUNS_PER_BATCH)) < 2:
        return list(map(check, progress))
    with create_worker_pool(n_workers) as pool:
        results = pool.map(check, runs, chunksize=_RUNS_PER_BATCH)
        return [result for _, result in zip(progress, results, strict=True)]


def _describe_downloads(plan: ParticipantPlan) -> list[str]:
    """Return a note if the atlas is not cached, and else an empty list."""
    run, atlas = plan.dataset.runs[0], plan.settings.preprocessing.atlas
    if not run.is_image or atlas not in NAMED_ATLASES:
        return []
    paths = map(downloads.get_cached_path, list_required_files(atlas, run.is_cifti))
    if all(path.is_file() for path in paths):
        return []
    return [
        f"The atlas {atlas} would be downloaded into {downloads.get_cache_directory()}. "
        f"If the jobs have no network, run `statecast-fetch {atlas}` first."
    ]


def _get_status(result: DryRunResult) -> str:
    return "faulty" if result.errors else "up to date" if result.is_up_to_date else "to run"


def _format_table(results: Sequence[DryRunResult]) -> str:
    rows = [
        (
            r.run.name,
            _get_status(r),
            r.n_volumes,
            r.degrees_of_freedom,
            f"{r.mem_gb:.1f}",
            ", ".join(r.operations),
        )
        for r in results
    ]
    header = ("run", "status", "volumes", "dof", "GB", "work")
    cells = [["-" if cell is None else str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells)


def _describe_memory(job_mem_gb: Sequence[float], resources: Resources) -> str:
    largest = sorted(job_mem_gb, reverse=True)[: resources.n_workers]
    note = f"Memory: about {largest[0]:.1f} GB for the largest job"
    if len(largest) > 1:
        note += f", and {sum(largest):.1f} GB for {len(largest)} at once"
    if resources.mem_gb and largest[0] > resources.mem_gb:
        note += f". That is more than the {resources.mem_gb:.1f} GB that jobs may use"
    return note + "."
