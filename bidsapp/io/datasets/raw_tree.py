"""Runs in a raw BIDS dataset, with their echoes, single-band reference and T1w."""

import logging
from dataclasses import replace
from pathlib import Path

from bidsapp.core.grouping import group_by_key
from bidsapp.errors import DataError, format_list
from bidsapp.io.datasets.bids_tree import VOLUME_EXTENSIONS, BidsTree, get_echo_group
from bidsapp.io.datasets.filters import matches_filters, read_t1w_filters
from bidsapp.io.datasets.locate import is_raw_image
from bidsapp.io.datasets.records import DataFile, Echo, RawFiles, Run
from bidsapp.io.entities import Entities, get_func_directory, parse_entities
from bidsapp.io.template import TEMPLATE_SPACE
from bidsapp.settings import Settings

logger = logging.getLogger(__name__)


class RawTree(BidsTree):
    """The files of the raw dataset at ``root`` that ``settings`` select.

    A run is listed once, under its first echo, and in the space that it will be resampled to.
    """

    is_raw = True

    def __init__(self, root: Path, settings: Settings) -> None:
        super().__init__(root, settings)
        self._t1w_filters = read_t1w_filters(settings.selection)
        self._echo_files: dict[Path, list[DataFile]] = {}
        self._t1w_paths: dict[str, Path | None] = {}

    def find_run_files(self) -> list[DataFile]:
        """Return a file for each magnitude BOLD run that satisfies the filters."""
        files = [file for file in self._index.find_run_files() if is_raw_image(file.entities)]
        groups = group_by_key(files, lambda file: get_echo_group(file.entities)).values()
        self._echo_files = {echoes[0].path: echoes for echoes in groups}
        return [
            DataFile(path, {**_remove_echo(echoes[0].entities), "space": TEMPLATE_SPACE})
            for path, echoes in self._echo_files.items()
        ]

    def list_scans(self) -> list[Entities]:
        """Return the acquisition entities of every run, regardless of the filters."""
        return [_remove_echo(scan) for scan in super().list_scans() if is_raw_image(scan)]

    def _complete_image_run(self, run: Run, file: DataFile) -> Run:
        files = self._echo_files[file.path]
        if len({echo.entities.get("echo") for echo in files}) < len(files) or (
            len(files) > 1 and not all("echo" in echo.entities for echo in files)
        ):
            raise DataError(f"{format_list(f.path for f in files)} are one scan. Keep one version.")
        echoes = tuple(
            Echo(echo.path, tuple(self._files.find_inherited(echo.entities, "_bold.json")))
            for echo in files
        )
        field_maps = (self.root / get_func_directory(run.entities)).with_name("fmap")
        raw_files = RawFiles(
            echoes,
            self._find_sbref(files[0].entities),
            self._find_t1w(run.subject),
            has_field_maps=any(field_maps.glob("sub-*.nii*")),
        )
        sidecars = dict.fromkeys(path for echo in echoes[1:] for path in echo.sidecars)
        others = (path for path in sidecars if path not in echoes[0].sidecars)
        return replace(run, sidecars=(*others, *echoes[0].sidecars), raw_files=raw_files)

    def _find_sbref(self, entities: Entities) -> Path | None:
        endings = [f"_sbref{extension}" for extension in VOLUME_EXTENSIONS]
        return next(iter(self._files.find_for_scan(entities, *endings)), None)

    def _find_t1w(self, subject: str) -> Path | None:
        """Return the first T1w of any session that satisfies the filter file's ``t1w`` entry."""
        if subject not in self._t1w_paths:
            patterns = (
                f"{parent}/sub-*_T1w{extension}"
                for parent in ("anat", "ses-*/anat")
                for extension in VOLUME_EXTENSIONS
            )
            directory = self.root / f"sub-{subject}"
            paths = [
                path
                for path in sorted(path for pattern in patterns for path in directory.glob(pattern))
                if is_raw_image(entities := parse_entities(path))
                and matches_filters(entities, self._t1w_filters)
            ]
            if len(paths) > 1:
                message = (
                    'Of %d T1w images, %s is used. A filter file\'s "t1w" entry selects another.'
                )
                logger.info(message, len(paths), paths[0])
            self._t1w_paths[subject] = next(iter(paths), None)
        return self._t1w_paths[subject]


def _remove_echo(entities: Entities) -> dict[str, str]:
    return {key: value for key, value in entities.items() if key != "echo"}
