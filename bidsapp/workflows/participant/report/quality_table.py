"""The runs' quality metrics in one table, with flags for exceeded thresholds and outliers."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from bidsapp.core.mixture import MAD_TO_SD
from bidsapp.io import tables
from bidsapp.reports.section import Section
from bidsapp.workflows.participant.outputs import QUALITY
from bidsapp.workflows.participant.records import ProcessedRun

MAX_MEAN_FD, MAX_CENSORED, MIN_DOF = 0.5, 0.25, 10
OUTLIER_SDS, MIN_RUNS = 3.5, 5
FLAG_RULE = (
    f"A run is flagged if its mean displacement exceeds {MAX_MEAN_FD} mm, over {MAX_CENSORED:.0%} "
    f"of it is censored, fewer than {MIN_DOF} degrees of freedom are left, all or none of its "
    f"components are noise, or a part of its job was refused. Among {MIN_RUNS} or more runs of a "
    f"task, it is also flagged if it is over {OUTLIER_SDS} robust SDs worse than their median. "
    "Of these, only a run without a signal component is left out. Decide on the others, and "
    "pass --exclude."
)

_OUTLIER_CRITERIA = {
    "Mean FD (mm)": (+1, 0.02, "motion"),
    "Censored (%)": (+1, 2, "censoring"),
    "Noise ICs (%)": (+1, 4, "noise"),
    "Coverage (%)": (-1, 1, "coverage"),
    "Mean r": (+1, 0.02, "connectivity"),
    "Volumes": (-1, 5, "length"),
    "Registration": (-1, 0.03, "registration"),
}
"""The sign of a worse value, a minimum SD that keeps near-equal runs unflagged, and the flag."""


def build_table(runs: Sequence[ProcessedRun], flag_outliers: bool) -> pd.DataFrame:
    """Return a row for each of the ``runs``, with its quality metrics and a ``flags`` column.

    With ``flag_outliers``, runs are also compared with the other runs of their task.
    """
    table = pd.DataFrame(map(_read_quality_row, runs))
    flags = dict(_flag_thresholds(table)) | {"refusal": [bool(run.output_errors) for run in runs]}
    flags |= dict(_flag_outliers(_format_columns(table), table["task"])) if flag_outliers else {}
    is_flagged = pd.DataFrame(flags)
    flag_names = [", ".join(is_flagged.columns[row]) or None for row in is_flagged.to_numpy()]
    return table.assign(flags=flag_names)


def add_table(section: Section, table: pd.DataFrame, links: Sequence[str] = ()) -> None:
    """Add the quality ``table`` to ``section``. ``links`` has a URL for each row, if given."""
    displayed = _format_columns(table).dropna(axis=1, how="all")
    displayed["Flags"] = table["flags"].fillna("")
    digits = {name: 2 if name.startswith(("Mean", "Max", "Reg")) else 0 for name in displayed}
    section.add_table(displayed, digits, links, table["flags"].notna())


def _read_quality_row(run: ProcessedRun) -> dict[str, object]:
    metadata, quality = run.metadata, tables.read_numbers(run.get_path(QUALITY))
    entities = metadata.entities
    row = {"subject": f"sub-{entities['sub']}", "task": entities["task"], "run": metadata.run_name}
    if metadata.raw_summary:
        quality["registration_score"] = metadata.raw_summary["score"]
    return row | dict(zip(quality, quality.to_numpy()[0], strict=True))


def _format_columns(table: pd.DataFrame) -> pd.DataFrame:
    columns = {
        "Run": table["run"],
        "Volumes": table["dof_volumes"],
        "Mean FD (mm)": table["mean_fd"],
        "Max FD (mm)": table["max_fd"],
        "Censored (%)": 100 * table["dof_censored"] / table["dof_volumes"],
        "ICs": table["n_components"],
        "Noise ICs (%)": 100 * table["n_noise_components"] / table["n_components"],
        "Coverage (%)": 100 * table["mean_coverage"],
        "Lost parcels": table["n_parcels"] - table["n_parcels_covered"],
        "DoF left": table["dof_left"],
        "Mean r": table.get("mean_correlation", np.nan),
        "Registration": table.get("registration_score", np.nan),
    }
    return pd.DataFrame(columns)


def _flag_thresholds(table: pd.DataFrame) -> Iterator[tuple[str, pd.Series]]:
    yield "high motion", table["mean_fd"] > MAX_MEAN_FD
    yield "much censored", table["dof_censored"] > MAX_CENSORED * table["dof_volumes"]
    yield "few DoF", table["dof_left"] < MIN_DOF
    yield "no noise IC", table["n_noise_components"] == 0
    yield "no signal IC", table["n_noise_components"] == table["n_components"]


def _flag_outliers(displayed: pd.DataFrame, tasks: pd.Series) -> Iterator[tuple[str, pd.Series]]:
    for column, (sign, min_sd, name) in _OUTLIER_CRITERIA.items():
        by_task = displayed[column].groupby(tasks)
        deviations = sign * (displayed[column] - by_task.transform("median"))
        robust_sd = MAD_TO_SD * deviations.abs().groupby(tasks).transform("median")
        is_outlier = deviations > OUTLIER_SDS * np.maximum(robust_sd, min_sd)
        yield f"outlying {name}", is_outlier & (by_task.transform("count") >= MIN_RUNS)
