"""Check that the participant level's results still match their inputs."""

from collections.abc import Sequence

from bidsapp.errors import DataError, format_list
from bidsapp.io.datasets.records import Run
from bidsapp.settings import Settings
from bidsapp.workflows.participant import failures, versions
from bidsapp.workflows.participant.edited_labels import has_current_labels
from bidsapp.workflows.participant.records import FailedRun, ProcessedRun


def check_up_to_date(
    runs: Sequence[Run],
    processed: dict[str, ProcessedRun],
    failed: dict[str, FailedRun],
    settings: Settings,
) -> None:
    """Raise ``DataError`` if ``runs`` changed since their ``processed`` or ``failed`` records.

    The records are by run name. Edited AROMA labels count as a change, and so does an explicit
    ``--rest-task`` in ``settings`` that the records contradict.
    """

    def is_current(run: Run) -> bool:
        if run.name in failed:
            return failures.is_current(failed[run.name], run)
        return _is_unchanged(run, processed[run.name])

    changed = sorted(processed.keys() - {run.name for run in runs})
    changed += [run.name for run in runs if not run.error and not is_current(run)]
    if changed:
        raise DataError(
            f"The input files of {format_list(changed)} have changed since the participant level. "
            "Run `participant` again; it repeats only these."
        )
    if edited := [name for name, record in processed.items() if not has_current_labels(record)]:
        raise DataError(
            f"The AROMA labels of {format_list(edited)} were edited after the participant level. "
            "Run `participant` again to apply them."
        )
    was_rest = {r.metadata.entities["task"]: r.metadata.is_rest for r in processed.values()}
    changed_tasks = [task for task in was_rest if was_rest[task] != settings.design.is_rest(task)]
    if changed_tasks and "rest_task" in settings.explicit:
        raise DataError(
            "--rest-task differs from the participant level for the task "
            f"{format_list(changed_tasks)}. Run `participant` again with the same --rest-task."
        )


def _is_unchanged(run: Run, record: ProcessedRun) -> bool:
    """Return whether the run's files and dataset metadata match, with no sidecar removed."""
    sidecars = {name for name in record.input_names if name.endswith(("bold.json", "series.json"))}
    removed = {n for n in sidecars if "confounds" not in n} - {path.name for path in run.sidecars}
    metadata = record.metadata.dataset_metadata or {}
    has_same_metadata = versions.get_step_version(record) == 1 or metadata == run.metadata
    return not removed and has_same_metadata and record.has_inputs(run.list_files())
