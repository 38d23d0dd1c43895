"""The group level's tables of the split, the exclusions and the stored models."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from bidsapp.core.split import Splits
from bidsapp.derivative_jobs import DerivativeJob, declare_table_step, read_analysis_records
from bidsapp.engine.job_records import JobRecord
from bidsapp.engine.jobs import JobStep, OutputDataset, Step
from bidsapp.io import models, tables
from bidsapp.io.datasets.records import Run
from bidsapp.settings import Settings
from bidsapp.workflows.cohort.models import find_model_directory
from bidsapp.workflows.cohort.outputs import MODEL_LIST, SPLIT


class Exclusion(NamedTuple):
    """A row of ``EXCLUDED``: the ``reason`` why ``analysis`` omits a ``subject``'s data.

    ``task`` and ``run`` are None where the exclusion covers all tasks or all runs.
    """

    subject: str
    task: str | None
    run: str | None
    analysis: str
    reason: str

    @classmethod
    def for_run(cls, run: Run, reason: object, analysis: str = "all") -> Exclusion:
        """Return the exclusion of ``run`` from ``analysis`` for ``reason``, a text or an error."""
        return cls(f"sub-{run.subject}", run.task, run.name, analysis, str(reason))

    @classmethod
    def for_subject(cls, label: str, reason: str, analysis: str = "all") -> Exclusion:
        """Return the exclusion of the subject ``label`` from ``analysis`` for ``reason``."""
        return cls(f"sub-{label}", None, None, analysis, reason)


def write_split(
    dataset: OutputDataset, splits: Splits, subjects: Sequence[str], settings: Settings
) -> Step[None]:
    """Declare the table of ``subjects`` in ``splits``, made under ``settings``, in ``dataset``."""

    def build_row(subject: str) -> tuple[str, str, int | None]:
        split = splits.get_subject_split(subject)
        role = "test" if subject in split.test else "train" if subject in split.train else "unused"
        return f"sub-{subject}", role, split.fold

    table = pd.DataFrame(map(build_row, subjects), columns=["subject", "split", "fold"])
    names = ("test_fraction", "test_label", "cv", "family_column")
    options = {name: getattr(settings.training, name) for name in names}
    options |= {"random_seed": settings.random_seed, "digest": tables.compute_table_hash(table)}
    job = DerivativeJob(dataset, "split", {}, options, [])
    content = table if splits.folds else table.drop(columns="fold")
    return JobStep(job, lambda: job.write_output(SPLIT, content))


@dataclass(frozen=True)
class SplitDescription:
    """How the subjects of one ``analysis`` were split, for the methods text. Fields are stored.

    ``train_count`` and ``test_count`` count subjects, and ``cv`` folds. ``has_relatives`` tells
    whether a family has several subjects. ``random_seed`` is None for an explicit split.
    """

    analysis: str
    train_count: int
    test_count: int
    cv: int | None
    has_relatives: bool
    random_seed: int | None


def describe_split(
    analysis: str, splits: Splits, subjects: Collection[str], settings: Settings
) -> SplitDescription:
    """Describe ``splits`` of the ``subjects`` that ``analysis`` can use under ``settings``."""
    held_out = {subject for split in splits.all for subject in split.test}
    return SplitDescription(
        analysis,
        train_count=sum(subject in subjects for subject in splits.final.train),
        test_count=sum(subject in subjects for subject in held_out),
        cv=len(splits.folds),
        has_relatives=len(set(splits.families.values())) < len(splits.families),
        random_seed=None if settings.training.test_label else settings.random_seed,
    )


def write_model_list(dataset: OutputDataset, splits: Splits, fits: list[JobRecord]) -> Step[None]:
    """Declare the list of the models in ``dataset``, marking those of other ``splits``.

    ``fits`` are the records of this call's training jobs.
    """
    current_paths, split = set(map(find_model_directory, fits)), splits.final
    records = {find_model_directory(r): r for r in read_analysis_records(dataset.root, "group")}
    rows = []
    for path in sorted(
        path for path in records if path and (path / models.DESCRIPTION_NAME).is_file()
    ):
        prefixes = {name.partition("_")[0] for name in records[path].input_names}
        subjects = {name.removeprefix("sub-") for name in prefixes if name.startswith("sub-")}
        status = "current" if path in current_paths or subjects == set(split.train) else "earlier"
        rows.append((path.name, status, len(subjects), len(subjects.intersection(split.test))))
    table = pd.DataFrame(rows, columns=list(MODEL_LIST.columns))
    return declare_table_step(dataset, "models", {}, MODEL_LIST, table)
