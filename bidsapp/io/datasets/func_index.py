"""An index of the selected subjects' run and map files, built from file names alone."""

import re
from pathlib import Path

from bidsapp.errors import MissingInputError
from bidsapp.io.datasets.filters import (
    check_subjects,
    get_flag_filters,
    matches_filters,
    read_filters,
    select_files,
)
from bidsapp.io.datasets.records import DataFile
from bidsapp.io.entities import Entities, get_acquisition, parse_entities
from bidsapp.settings import Selection

_IMAGE_PATTERN = re.compile(r"sub-.+_bold(\.dtseries)?\.nii(\.gz)?")
_TIME_SERIES_PATTERN = re.compile(r"sub-.+_(atlas|seg)-.+_timeseries\.tsv")
_STATMAP_PATTERN = re.compile(r"sub-.+_statmap\.(nii|nii\.gz|dscalar\.nii|tsv)")


class FuncFileIndex:
    """The files in the ``func`` directories under ``root`` of the subjects in ``selection``.

    Runs are BOLD images if ``has_images`` is true, and else parcel time series. ``is_raw`` is as in
    ``read_filters``. Only the requested subjects' directories are listed: building a ``BIDSLayout``
    is 20 times slower.
    """

    def __init__(self, root: Path, selection: Selection, has_images: bool, is_raw: bool) -> None:
        self.root, self.selection = root, selection
        self.filters = read_filters(selection, is_raw)
        self._run_pattern = _IMAGE_PATTERN if has_images else _TIME_SERIES_PATTERN
        labels = selection.participant_label
        directories = [root / f"sub-{label}" for label in dict.fromkeys(labels)]
        if not all(directory.is_dir() for directory in directories):
            available = [path.name.removeprefix("sub-") for path in root.glob("sub-*/")]
            check_subjects(root, labels, available)
        self._paths = [
            path
            for directory in directories or root.glob("sub-*/")
            for func_directory in (directory / "func", *directory.glob("ses-*/func"))
            for path in _list_directory(func_directory)
        ]

    def find_run_files(self) -> list[DataFile]:
        """Return the run files that satisfy all filters, or raise ``EmptySelectionError``."""
        return select_files(self._find_files(self._run_pattern), self.filters, self.root)

    def list_scans(self) -> list[Entities]:
        """Return the acquisition entities of every run file, regardless of the filters."""
        paths = (path for path in self._paths if self._run_pattern.fullmatch(path.name))
        return [get_acquisition(parse_entities(path)) for path in paths]

    def find_statmap_files(self) -> list[DataFile]:
        """Return the statistical maps of the selected sessions and tasks."""
        filters, files = get_flag_filters(self.selection), self._find_files(_STATMAP_PATTERN)
        if "session" in filters:  # A map that pools sessions has none in its name.
            filters["session"].append(None)
        return [file for file in files if matches_filters(file.entities, filters)]

    def _find_files(self, pattern: re.Pattern[str]) -> list[DataFile]:
        paths = sorted(path for path in self._paths if pattern.fullmatch(path.name))
        return [DataFile(path, parse_entities(path)) for path in paths]


def _list_directory(directory: Path) -> list[Path]:
    """Raise if ``directory`` is unreadable, so that its subject is not silently omitted."""
    try:
        return list(directory.iterdir())
    except FileNotFoundError, NotADirectoryError:
        return []
    except OSError as error:
        raise MissingInputError(
            f"{directory} cannot be opened: {error.strerror}. Ask for access, or leave the subject "
            "out."
        ) from None
