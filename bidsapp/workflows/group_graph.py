"""The group level: split the subjects, then add each analysis that the data allow."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from bidsapp.core import split
from bidsapp.core.split import Split, Splits
from bidsapp.derivative_jobs import create_graph, declare_table_step
from bidsapp.engine.graph import Graph, bind_step
from bidsapp.engine.jobs import OutputDataset, Step
from bidsapp.errors import DataError
from bidsapp.io.derivatives import get_dataset_links
from bidsapp.settings import Settings
from bidsapp.workflows.activation.graph import add_activation
from bidsapp.workflows.activation.outputs import FEATURES
from bidsapp.workflows.activation.records import SubjectFeatures
from bidsapp.workflows.activation.subject_features import extract_features
from bidsapp.workflows.activation.training import fit_model
from bidsapp.workflows.cohort.families import find_families
from bidsapp.workflows.cohort.outputs import EXCLUDED
from bidsapp.workflows.cohort.selection import Cohort
from bidsapp.workflows.cohort.tables import Exclusion, write_model_list, write_split
from bidsapp.workflows.option_checks import check_group_contrasts, check_options
from bidsapp.workflows.states.graph import add_states
from bidsapp.workflows.states.training import fit_states
from bidsapp.workflows.validation.graph import build_validation_graph

logger = logging.getLogger(__name__)

_ANALYSES = {"states": add_states, "activation": add_activation}


def build_group_graph(cohort: Cohort, settings: Settings) -> Graph:
    """Check ``settings`` against the ``cohort``, and return the group level's graph."""
    if settings.model:
        return build_validation_graph(cohort, settings)
    check_options(settings, cohort.dataset.runs[0].is_image)
    check_group_contrasts(map(cohort.get_record, cohort.list_task_runs()), settings)
    splits = _split_subjects(cohort, settings)
    graph = create_graph("group", settings, get_dataset_links(cohort.dataset))
    exclusions = _add_analyses(graph, cohort, splits, settings)
    for fold in splits.all:
        sizes = len(fold.train), len(fold.test), fold.label and f" in {fold.label}"
        logger.info("Training on %d subjects, holding out %d%s", *sizes)
    graph.add_job(
        bind_step(write_split, splits, cohort.list_processed_subjects(), settings), stage="basis"
    )
    features = graph.list_records(extract_features)
    fits = [*graph.list_records(fit_states), *graph.list_records(fit_model)]
    graph.add_job(bind_step(write_exclusions, exclusions, features), stage="score")
    graph.add_job(bind_step(write_model_list, splits, fits), stage="score")
    return graph


def write_exclusions(
    dataset: OutputDataset, exclusions: Sequence[Exclusion], features: Sequence[SubjectFeatures]
) -> Step[None]:
    """Declare the table of ``exclusions`` in ``dataset``, and of subjects without ``features``."""
    reason = "The rest data cover under half of the others' locations."
    uncovered = (record.metadata.subject for record in features if not record.get_paths(FEATURES))
    rows = {*exclusions, *(Exclusion.for_subject(s, reason, "activation") for s in uncovered)}
    sorted_rows = sorted(rows, key=lambda row: [cell or "" for cell in row])
    table = pd.DataFrame(sorted_rows, columns=Exclusion._fields, dtype=object)
    return declare_table_step(dataset, "excluded", {}, EXCLUDED, table)


def _add_analyses(
    graph: Graph, cohort: Cohort, splits: Splits, settings: Settings
) -> list[Exclusion]:
    """Return all exclusions. Raises if the data rule out a requested analysis, or all of them."""
    training, exclusions, skip_reasons = settings.training, list(cohort.exclusions), {}
    for analysis in dict.fromkeys(training.analysis or _ANALYSES):
        try:
            exclusions += _ANALYSES[analysis](graph, cohort, splits, settings)
        except DataError as error:
            skip_reasons[analysis] = f"No {analysis} analysis. {error}"
    requests = {
        "states": training.state_model or training.effect,
        "activation": training.activation_model,
    }
    is_requested = training.analysis or any(map(requests.get, skip_reasons))
    if skip_reasons and (is_requested or len(skip_reasons) == len(_ANALYSES)):
        raise DataError(" ".join(skip_reasons.values()))
    for reason in skip_reasons.values():
        logger.info("%s", reason)
    return exclusions


def _split_subjects(cohort: Cohort, settings: Settings) -> Splits:
    """Split the subjects that have events or task maps.

    If none has, all subjects are in the training set, unless an option requests a split.
    """
    dataset, training, seed = cohort.dataset, settings.training, settings.random_seed
    labelled = {run.subject for run in cohort.list_task_runs()}
    labelled |= {statmap.entities["sub"] for statmap in dataset.statmaps}
    subjects = [subject for subject in dataset.subjects if subject in labelled]
    if not subjects and training.cv:
        raise DataError(
            f"No run in {dataset.root} has events, and there are no *_statmap files, so --cv has "
            "nothing to score. Leave it out, or name the raw dataset with --raw-dir at both levels."
        )
    all_families = find_families(cohort, subjects, training.family_column)
    families = {subject: all_families[subject] for subject in subjects or dataset.subjects}
    if not subjects and not settings.explicit & {"test_fraction", "test_label"}:
        splits = Splits(Split(tuple(dataset.subjects), ()))
    elif training.cv:
        splits = split.create_cv_splits(families, training.cv, seed)
    elif training.test_label:
        splits = Splits(split.create_explicit_split(families, training.test_label))
    else:
        splits = Splits(split.create_random_split(families, training.test_fraction, seed))
    return replace(splits, families=all_families)
