"""Format the group level's scores for the terminal."""

from pathlib import Path

import pandas as pd

from bidsapp.activation.comparison import BASELINE
from bidsapp.engine.job_records import JobRecord, list_paths
from bidsapp.io.tables import read_output_table
from bidsapp.reports.verdicts import compute_mean_scores
from bidsapp.states.clock import CEILING_SCORE
from bidsapp.states.scores import SCORES
from bidsapp.workflows.activation.outputs import ACTIVATION_METRICS, ACTIVATION_TESTS
from bidsapp.workflows.activation.report.verdicts import MAP_SCORES
from bidsapp.workflows.states.outputs import STATES_METRICS, STATES_ORDERS
from bidsapp.workflows.states.report.findings import list_findings
from bidsapp.workflows.states.report.orders import TIME_ONLY_CEILING_SENTENCE

_TABLES = (
    (STATES_METRICS, "Brain states", ["task", "model"], list(SCORES)),
    (STATES_ORDERS, "On an unseen block order", ["task", "volumes", "model"], ["accuracy"]),
    (ACTIVATION_METRICS, "Task maps from rest", ["model"], MAP_SCORES),
)


def summarise_scores(records: list[JobRecord]) -> str:
    """Return the mean held-out scores and the findings, from the outputs of ``records``."""
    blocks = [
        _format_mean_scores(path, title, keys, scores)
        for spec, title, keys, scores in _TABLES
        for path in list_paths(records, spec)
    ]
    blocks += map(_format_baseline_differences, list_paths(records, ACTIVATION_TESTS))
    blocks += (f"{finding.title}\n{finding.sentence}" for finding in list_findings(records))
    return "\n\n".join(blocks) or "No held-out subject could be scored."


def _format_mean_scores(path: Path, title: str, keys: list[str], scores: list[str]) -> str:
    table = read_output_table(path)
    means = compute_mean_scores(table, keys, scores)
    text = means.to_string(index=False, float_format="{:.3f}".format, na_rep="n/a")
    if "purity" in scores:
        at_ceiling = (means["model"] == "time_only") & (means["accuracy"] >= CEILING_SCORE)
        text += "".join(
            f"\nTask {task}: {TIME_ONLY_CEILING_SENTENCE}" for task in means["task"][at_ceiling]
        )
    return f"{title}, mean over {table['subject'].nunique()} held-out subjects ({path})\n{text}"


def _format_baseline_differences(path: Path) -> str:
    tests = read_output_table(path).query(
        f"contrast.isna() and score == 'correlation' and versus == '{BASELINE}'"
    )
    lines = [f"Correlation minus that of the group mean ({path})"]
    for row in tests.itertuples():
        interval = f" (95% CI {row.ci_low:+.3f} to {row.ci_high:+.3f})" * pd.notna(row.ci_low)
        subjects = f"higher in {row.n_higher} of {row.n_subjects} subjects"
        lines.append(f"{row.model}: {row.difference:+.3f}{interval}, {subjects}")
    return "\n".join(lines)
