"""Processed runs that are no longer in the dataset. Their outputs remain, but are not reported."""

from collections.abc import Collection, Iterable
from pathlib import Path

from bidsapp.io import files

_RECORD_SUFFIX = "_process.json"


def mark_removed_runs(root: Path, subjects: Iterable[str], current_names: Collection[str]) -> None:
    """List the processed runs of ``subjects`` under ``root`` that are not in ``current_names``."""
    for subject in subjects:
        path = _get_path(root, subject)
        processed_names = (
            record_path.name.removesuffix(_RECORD_SUFFIX)
            for record_path in path.parent.glob(f"*{_RECORD_SUFFIX}")
        )
        if removed_names := sorted(name for name in processed_names if name not in current_names):
            files.write_text(path, "\n".join([*removed_names, ""]))
        elif path.exists():
            files.remove_file(path)


def read_removed_runs(root: Path, subject: str) -> list[str]:
    """Return the run names that ``mark_removed_runs`` recorded for ``subject`` under ``root``."""
    path = _get_path(root, subject)
    return files.read_text(path).split() if path.is_file() else []


def _get_path(root: Path, subject: str) -> Path:
    return root / f"sub-{subject}" / "log" / "removed_runs.txt"
