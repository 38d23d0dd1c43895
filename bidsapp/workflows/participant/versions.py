"""The version of each participant step. It changes whenever the step's numbers change.

The preprocessing of raw scans counts as a part of ``process``.
A test pins some numbers of each version.
"""

from collections.abc import Iterable

from bidsapp.core.grouping import group_by_key
from bidsapp.engine.job_records import JobRecord
from bidsapp.errors import DataError, format_list

STEP_VERSIONS = {"process": 2, "zmaps": 2}

VERSION_KEY = "step_version"


def get_step_version(record: JobRecord) -> int:
    """Return the step version in ``record``. Releases that stored none computed version 1."""
    return int(record.cache_key.settings.get(VERSION_KEY, 1))


def check_same_version(step: str, records: Iterable[JobRecord]) -> None:
    """Raise if the ``records`` of ``step`` differ in version, naming the subjects to rerun."""
    by_version, current = group_by_key(records, get_step_version), STEP_VERSIONS[step]
    if len(by_version) < 2:
        return
    outdated = (r for version in by_version.keys() - {current} for r in by_version[version])
    subjects = sorted({record.cache_key.fields["scan"].partition("/")[0] for record in outdated})
    raise DataError(
        f"The derivatives mix versions {format_list(sorted(by_version))} of the step {step}, which "
        f"give different numbers. This release computes version {current}: run `participant` "
        f"again for {format_list(subjects, len(subjects))}."
    )
