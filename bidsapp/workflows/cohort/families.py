"""Group the subjects that no split may separate: relatives, and those with duplicate scans."""

import logging
from collections.abc import Sequence

from bidsapp.core.grouping import group_by_key
from bidsapp.errors import format_list
from bidsapp.io.datasets.locate import is_hcp
from bidsapp.io.datasets.participants import read_families
from bidsapp.workflows.cohort.selection import Cohort

logger = logging.getLogger(__name__)


def find_families(cohort: Cohort, subjects: Sequence[str], column: str | None) -> dict[str, str]:
    """Return the family of each subject in ``cohort``, as the first label among its members.

    ``column`` is ``--family-column``, which must have a row for each of ``subjects``.
    """
    dataset = cohort.dataset
    family_ids = read_families(dataset, subjects, column)
    if not family_ids and is_hcp(dataset.root):
        logger.warning(
            "Many HCP subjects are siblings, and relatives across the split inflate the scores. "
            "List families in the column family_id of %s, or pass --family-column.",
            dataset.root / "participants.tsv",
        )
    relatives = group_by_key(filter(family_ids.get, dataset.subjects), family_ids.__getitem__)
    families = {subject: {subject} for subject in dataset.subjects}
    for members in (*relatives.values(), *_find_duplicates(cohort)):
        merged = set[str]().union(*(families[subject] for subject in members))
        families |= dict.fromkeys(merged, merged)
    return {subject: min(members) for subject, members in families.items()}


def _find_duplicates(cohort: Cohort) -> list[tuple[str, ...]]:
    """Return the groups of subjects that share a scan, by the digest of its file or its data."""
    by_digest: dict[str, set[str]] = {}
    for run in cohort.dataset.runs:
        metadata = cohort.get_record(run).metadata
        for digest in filter(None, (metadata.source_digest, metadata.signature)):
            by_digest.setdefault(digest, set()).add(run.subject)
    groups = sorted({tuple(sorted(group)) for group in by_digest.values() if len(group) > 1})
    if groups:
        logger.warning(
            "These subjects have the same scan, and stay on one side of every split: %s.",
            format_list(" = ".join(f"sub-{subject}" for subject in group) for group in groups),
        )
    return groups
