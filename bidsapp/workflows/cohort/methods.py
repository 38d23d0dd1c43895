"""Methods sentences on the exclusions and the split."""

from collections.abc import Iterator, Sequence

import pandas as pd

from bidsapp.core.serialisation import decode
from bidsapp.engine.job_records import JobRecord, filter_by_output
from bidsapp.io.tables import read_output_table
from bidsapp.workflows.cohort.outputs import SPLIT
from bidsapp.workflows.cohort.tables import SplitDescription


def describe_exclusions(exclusions: pd.DataFrame) -> Iterator[str]:
    """Yield a sentence that counts the runs in the table of ``exclusions``, if it has any."""
    if run_count := exclusions["run"].nunique():
        yield (
            f"{run_count} run{'s were' if run_count > 1 else ' was'} left out of one or both "
            "analyses, for the reasons in group/excluded.tsv."
        )


def format_split_sentences(analysis: str, records: Sequence[JobRecord]) -> str:
    """Describe the split that ``analysis`` was scored on, from the group level's ``records``."""
    split = _find_split(analysis, records)
    n_train, n_test = split.train_count, split.test_count
    if not n_test:
        return f"These models were trained on all {n_train} subjects, and none was held out."
    if split.cv:
        text = f"These models were cross-validated over {n_test} subjects in {split.cv} folds"
    else:
        text = f"These models were trained on {n_train} subjects, with {n_test} more held out"
    text += ", with relatives kept together" * split.has_relatives
    text += f" (random seed {split.random_seed})" * (split.random_seed is not None)
    return f"{text}. Nothing was fitted or tuned on held-out subjects."


def _find_split(analysis: str, records: Sequence[JobRecord]) -> SplitDescription:
    """Falls back on the latest split, which is the only one that earlier releases stored."""
    for record in records:
        if (split := record.cache_key.settings.get("split", {})).get("analysis") == analysis:
            return decode(SplitDescription, split)
    latest = filter_by_output(records, SPLIT)[0]
    options, roles = latest.cache_key.settings, read_output_table(latest.get_path(SPLIT))["split"]
    n_train, n_test = (int((roles == role).sum()) for role in ("train", "test"))
    has_relatives, seed = bool(options["family_column"]), options["random_seed"]
    return SplitDescription(analysis, n_train, n_test, options.get("cv"), has_relatives, seed)
