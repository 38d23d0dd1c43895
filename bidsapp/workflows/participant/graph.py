"""The participant level: preprocess raw scans, process each run, and combine z-maps."""

from functools import partial

from bidsapp.derivative_jobs import create_graph
from bidsapp.engine.graph import Graph, JobSpec, bind_step
from bidsapp.io import derivatives
from bidsapp.io.datasets.records import Dataset, group_by_subject_and_task
from bidsapp.io.entities import format_entities
from bidsapp.io.preprocessing_record import PreprocessingRecord
from bidsapp.settings import Settings
from bidsapp.workflows.participant.check_run import estimate_memory_gb
from bidsapp.workflows.participant.observed_maps import combine_runs
from bidsapp.workflows.participant.preprocess_run import preprocess_run
from bidsapp.workflows.participant.preprocess_t1w import estimate_t1w_memory_gb, preprocess_t1w
from bidsapp.workflows.participant.process_run import process_run
from bidsapp.workflows.participant.records import ProcessMetadata, RegistrationMetadata


def build_participant_graph(
    dataset: Dataset, settings: Settings, preprocessing: PreprocessingRecord
) -> tuple[Graph, dict[str, JobSpec[ProcessMetadata]]]:
    """Return the graph for ``dataset`` under ``settings``, and the job of each run by its name.

    ``preprocessing`` describes the settings.
    """
    graph = create_graph("participant", settings, derivatives.get_dataset_links(dataset))
    t1w_jobs, run_jobs = _add_t1w_jobs(graph, dataset, settings), {}
    for run in dataset.runs:
        mem_gb, registrations = estimate_memory_gb(run, settings), []
        add_job = partial(graph.add_job, stage="runs", partition=run.subject, label=run.name)
        if run.raw_files:
            anatomy = t1w_jobs[run.subject].record if run.raw_files.t1w else None
            job = add_job(bind_step(preprocess_run, run, settings, anatomy), mem_gb=mem_gb)
            registrations = [anatomy, job.record] if anatomy else [job.record]
        process = bind_step(process_run, run, settings, preprocessing, registrations)
        run_jobs[run.name] = add_job(process, mem_gb=mem_gb)
    task_runs = [run for run in dataset.runs if run.events or run.error]
    task_runs = [run for run in task_runs if not settings.design.is_rest(run.task)]
    for entities, runs in group_by_subject_and_task(task_runs):
        call = bind_step(combine_runs, entities, [run_jobs[run.name].record for run in runs])
        graph.add_job(
            call, stage="maps", partition=entities["sub"], label=format_entities(entities)
        )
    return graph, run_jobs


def _add_t1w_jobs(
    graph: Graph, dataset: Dataset, settings: Settings
) -> dict[str, JobSpec[RegistrationMetadata]]:
    paths = {run.subject: run.raw_files.t1w for run in dataset.runs if run.raw_files}
    return {
        subject: graph.add_job(
            bind_step(preprocess_t1w, subject, path, settings),
            stage="runs",
            partition=subject,
            label=f"sub-{subject}",
            mem_gb=estimate_t1w_memory_gb(path),
        )
        for subject, path in paths.items()
        if path
    }
