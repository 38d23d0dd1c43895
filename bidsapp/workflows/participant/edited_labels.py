"""AROMA metrics tables in which the user has overridden the labels of some components."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from bidsapp.denoise.aroma import FEATURES, classify_components
from bidsapp.derivative_jobs import DerivativeJob
from bidsapp.errors import DataError, MissingInputError, UsageError, format_list
from bidsapp.io import files, layout, user_files
from bidsapp.io.datasets.records import Run
from bidsapp.io.entities import get_acquisition, get_space, normalise_entities, parse_entities
from bidsapp.io.tables import parse_numeric_column, read_table, require_columns
from bidsapp.workflows.participant.outputs import AROMA_METRICS
from bidsapp.workflows.participant.records import ProcessedRun

logger = logging.getLogger(__name__)

_TOLERANCE = 0.011  # Allows features that a spreadsheet rounded to two decimals.
_HINT = "Correct it, or delete it to return to the rule's labels."
_TABLE_PATTERN = "sub-*_desc-aroma_metrics.[ct]sv"


@dataclass(frozen=True, eq=False)
class LabelEdits:
    """The edits in the metrics table at ``path``, which has ``n_components`` rows."""

    path: Path
    n_components: int
    rows: pd.DataFrame
    """The features and the label of each component whose label differs from the classifier's."""

    @property
    def labels(self) -> dict[str, str]:
        """The edited labels, by component number."""
        return {str(component): label for component, label in self.rows["label"].items()}

    def override_labels(self, metrics: pd.DataFrame) -> pd.DataFrame:
        """Return a copy of ``metrics`` with the edited labels.

        Raises ``DataError`` if ``metrics`` describes other components than the edited table.
        """
        expected = self.rows[list(FEATURES)]
        actual = metrics.reindex_like(expected)
        if len(metrics) != self.n_components or not _is_close(actual, expected):
            raise DataError(
                f"{self.path} has edited labels, but ICA now finds other components. Use the data "
                "and options that it was made with, or move it away to return to the rule's labels."
            )
        metrics = metrics.copy()
        metrics.loc[self.rows.index, "label"] = self.rows["label"]
        metrics.loc[self.rows.index, "reason"] = "edited"
        return metrics


def find_edits(output_dir: Path, run: Run, previous: ProcessedRun | None) -> LabelEdits | None:
    """Return the edits for ``run`` from its table in ``output_dir`` and from ``run.labels``.

    The latter take precedence. ``previous`` is the run's last job record, if any.
    """
    path, in_place = _get_table_path(output_dir, run), None
    if path.is_file():
        in_place = None if previous and _is_unedited(path, previous) else _read_edits(path)
    elif path.is_symlink() and previous and has_user_changes(previous):
        in_place = _read_edits(path)  # An annexed table whose content was dropped still has edits.
    supplied = _read_edits(run.labels) if run.labels else None
    if not (in_place and supplied):
        return in_place or supplied
    if in_place.n_components != supplied.n_components:
        raise DataError(f"{path} and {run.labels} have edits of different components. Keep one.")
    return replace(supplied, rows=supplied.rows.combine_first(in_place.rows))


def has_user_changes(run: ProcessedRun) -> bool:
    """Return whether the metrics table of ``run`` has edited labels or user-added columns."""
    if run.metadata.edited_labels is not None:
        return True
    paths = filter(Path.is_file, run.get_paths(AROMA_METRICS))
    return any(len(_read_user_columns(path).columns) for path in paths)


def has_current_labels(run: ProcessedRun) -> bool:
    """Return whether ``run`` was processed with the labels that its metrics table has now."""
    paths = (path for path in run.get_paths(AROMA_METRICS) if not _is_unedited(path, run))
    edits = next(map(_read_edits, paths), None)
    return (edits.labels if edits else {}) == (run.metadata.edited_labels or {})


def merge_user_columns(job: DerivativeJob, run: Run, metrics: pd.DataFrame) -> pd.DataFrame:
    """Return ``metrics`` with the user-added columns from the tables of ``run``.

    Only tables of the same components are merged. Otherwise, an output table of ``job`` that has
    such columns is backed up.
    """
    output_path = _get_table_path(job.dataset.root, run)
    for path in filter(Path.is_file, filter(None, [output_path, run.labels])):
        user_columns = _read_user_columns(path)
        if _has_same_components(path, metrics):
            metrics = metrics.join(user_columns.drop(columns=metrics.columns, errors="ignore"))
            job.merged_paths.add(path)
        elif path == output_path and len(user_columns.columns):
            user_files.write_backup(path, path.read_bytes(), job.backup_directory)
            job.merged_paths.add(path)
    return metrics


def match_label_tables(paths: Sequence[Path], runs: Sequence[Run]) -> dict[str, Path]:
    """Return the tables in the ``paths`` of ``--aroma-labels``, by the names of their ``runs``.

    Raises ``UsageError`` if a table's run is ambiguous, or if a run has two tables.
    """
    by_scan, matches = {normalise_entities(run.entities): run for run in runs}, dict[str, Path]()
    for path in _list_tables(paths):
        scan = get_acquisition(entities := parse_entities(path))
        if "sub" not in scan and len(runs) > 1:
            raise UsageError(f"{path} does not name its run. Keep the name that statecast gave it.")
        run = by_scan.get(normalise_entities(scan)) if "sub" in scan else runs[0]
        if run and get_space(entities) in (None, run.space):
            if matches.setdefault(run.name, path) != path:
                raise UsageError(f"{path} and {matches[run.name]} are for one run. Keep one.")
        elif path in paths:
            logger.warning("%s is for none of the selected runs.", path)
    if paths and not matches:
        logger.warning("No table in %s is for a selected run.", format_list(paths))
    return matches


def _list_tables(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        if not path.exists():
            raise MissingInputError(f"{path} does not exist. Check --aroma-labels.")
        yield from sorted(path.rglob(_TABLE_PATTERN)) if path.is_dir() else [path]


def _get_table_path(output_dir: Path, run: Run) -> Path:
    scan = layout.format_scan_prefix(run.entities, run.space)
    return output_dir / AROMA_METRICS.template.format(scan=scan)


def _read_edits(path: Path) -> LabelEdits | None:
    """Return the edits in the table at ``path``, or None if it agrees with the classifier."""
    table = read_table(path)
    require_columns(table, ["component", *FEATURES, "label"], path, _HINT)
    components, labels = parse_numeric_column(table, "component", path), table["label"].str.lower()
    if len(lines := table.index[~labels.isin(["noise", "signal"])]):
        raise DataError(f"{path}, line {lines[0]}: the label must be noise or signal. {_HINT}")
    if sorted(components) != list(range(1, len(table) + 1)):
        raise DataError(f"{path} must have one row for each component, from 1. {_HINT}")
    features = {name: parse_numeric_column(table, name, path) for name in FEATURES}
    if not len(table) or any(len(set(np.isfinite(values))) > 1 for values in features.values()):
        raise DataError(f"{path} lacks some of its features. {_HINT}")
    classified = classify_components(pd.DataFrame(features, components.astype(int)))
    rows = classified.assign(label=labels.to_numpy())
    rows = rows[rows["label"] != classified["label"]].sort_index()
    return LabelEdits(path, len(table), rows) if len(rows) else None


def _read_user_columns(path: Path) -> pd.DataFrame:
    """Return the columns that the user added to the table at ``path``, indexed by component."""
    with suppress(DataError, KeyError):  # A damaged table is backed up like any other output.
        table = read_table(path)
        table.index = parse_numeric_column(table, "component", path).astype(int)
        table = table.drop(columns=list(AROMA_METRICS.columns), errors="ignore")
        return table.where(table != "")
    return pd.DataFrame()


def _has_same_components(path: Path, metrics: pd.DataFrame) -> bool:
    with suppress(DataError, KeyError):
        table = read_table(path)
        columns = [parse_numeric_column(table, name, path) for name in ("component", *FEATURES)]
        stored = np.column_stack(columns)[np.argsort(columns[0])]
        return _is_close(stored, metrics[list(FEATURES)].reset_index().to_numpy())
    return False


def _is_close(actual: np.ndarray, expected: np.ndarray) -> bool:
    return actual.shape == expected.shape and np.allclose(actual, expected, 0, _TOLERANCE, True)


def _is_unedited(path: Path, run: ProcessedRun) -> bool:
    """Return whether ``run`` had no edits and wrote exactly this table, which saves parsing it."""
    digests = (output.digest for output in run.outputs)
    return run.metadata.edited_labels is None and files.compute_partial_hash(path) in digests
