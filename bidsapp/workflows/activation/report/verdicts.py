"""The verdict on each rest-to-task model."""

from collections.abc import Sequence

import pandas as pd

from bidsapp.activation.comparison import BASELINE
from bidsapp.derivative_jobs import read_single_table
from bidsapp.engine.job_records import JobRecord
from bidsapp.io.models import MapModelDetails, StoredModel
from bidsapp.registry import ACTIVATION_MODELS
from bidsapp.reports.section import Section
from bidsapp.reports.verdicts import Baseline, add_unscored_verdict, add_verdict
from bidsapp.workflows.activation.models import get_map_spec
from bidsapp.workflows.activation.outputs import ACTIVATION_METRICS, ACTIVATION_TESTS
from bidsapp.workflows.cohort.models import list_models_of_other_splits, open_models

MAP_SCORES = ["correlation", "dice", "dice_auc", "identification", "identification_reverse"]


def list_reported_map_models(records: Sequence[JobRecord]) -> set[str]:
    """Return the models that ``records`` score or, without scores, all of the current split."""
    if (metrics := read_single_table(records, ACTIVATION_METRICS)) is not None:
        return set(metrics["model"])
    return ACTIVATION_MODELS.keys() - list_models_of_other_splits(records)


def open_map_models(records: Sequence[JobRecord]) -> list[StoredModel[MapModelDetails]]:
    """Open the models behind the tables in ``records``. Earlier calls may have written others."""
    return open_models(records, list_reported_map_models(records))


def add_map_verdicts(section: Section, records: Sequence[JobRecord]) -> None:
    """Add the verdict on each rest-to-task model in ``records`` to ``section``."""
    metrics, tests = (read_single_table(records, s) for s in (ACTIVATION_METRICS, ACTIVATION_TESTS))
    names = [model.name for model in open_map_models(records)]
    for name in sorted(names, key=lambda name: not get_map_spec(name).is_reported_first):
        _add_model_verdict(section, name, metrics, tests)


def _add_model_verdict(
    section: Section, model: str, metrics: pd.DataFrame | None, tests: pd.DataFrame | None
) -> None:
    title = f"{model}: task maps from rest"
    if metrics is None or tests is None:
        return add_unscored_verdict(section, title, "No held-out subject has rest and task maps.")
    keys = ["task", "contrast", "subject"]
    table = metrics.pivot(index=keys, columns="model", values="correlation").dropna()
    tests = tests[tests["contrast"].isna() & (tests["score"] == "correlation")]
    rows = metrics[metrics["model"] == model].dropna(subset="identification")
    notes = [
        f"An observed map is closest to its own prediction in {rows['identification'].mean():.0%} "
        f"of the cases, where chance gives {(1 / rows['n_subjects']).mean():.0%}."
    ] * (len(rows) > 0)
    if "interval_coverage" in metrics:  # Earlier releases wrote none.
        coverage = metrics["interval_coverage"][metrics["model"] == model].mean()
        text = f"Its 90% prediction intervals contain {coverage:.1%} of the observed values."
        notes += [text] * bool(pd.notna(coverage))
    by_subject = table.groupby("subject").mean()
    baselines = [Baseline(BASELINE, "the average training map")]
    return add_verdict(section, title, model, "correlation", by_subject, baselines, tests, notes)
